"""Keeps up with one kind of object: lists, then watches, and lists again when it must."""

import logging
import threading
import time
from collections.abc import Callable

from forwarder.backoff import Backoff
from forwarder.errors import describe
from forwarder.kube.api import Api, ApiError, Hangup, Object

log = logging.getLogger("forwarder")

_BACKOFF = Backoff(0.1, 15.0, jitter=0.5)  # the longest is how often a missing kind is looked for
_HEALTHY_WATCH = 1.0


class Watch:
    """Tells its callbacks about every object and change. It calls from its own thread, in order:

    - `on_change(change, object)`: the change is LISTED for each object of a list, and then ADDED,
      MODIFIED or DELETED.
    - `on_listed(uids)` after each whole list. What was known and is not in it has been deleted.
    - `on_error(error)` on each failure, and with None once it works again. It always retries, so
      a kind that is missing (404) is picked up when it appears.
    """

    def __init__(
        self,
        api: Api,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        *,
        fields: str = "",
        on_change: Callable[[str, Object], None],
        on_listed: Callable[[set[str]], None] = lambda _uids: None,
        on_error: Callable[[ApiError | None], None] = lambda _error: None,
    ) -> None:
        self._api, self._what = api, (api_version, kind, namespace)
        self._fields = fields
        self._on_change, self._on_listed, self._on_error = on_change, on_listed, on_error
        self._version = ""
        self._failing = False
        self._stopping, self._hangup = threading.Event(), Hangup()
        self._thread = threading.Thread(target=self.run, name=f"watch {kind}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Ends the watch. A callback that is under way may still finish; no new one begins."""
        self._stopping.set()
        self._hangup.close()

    def run(self) -> None:
        """Watches in the caller's thread, until `stop`."""
        retries = 0
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                self._version = self._version or self._list()
                self._follow()
            except ApiError as error:
                if self._stopping.is_set():
                    return
                if error.status in (404, 410) or "too large resource" in str(error).lower():
                    self._version = ""
                if error.status != 410:
                    self._fail(error)
            except Exception as error:
                log.debug("watching %s", self._what[1], exc_info=True)
                self._version = ""
                self._fail(ApiError(0, f"cannot follow {self._what[1]}s ({describe(error)})"))
            if not self._failing and time.monotonic() - began > _HEALTHY_WATCH:
                retries = 0
            self._stopping.wait(_BACKOFF.delay(retries))
            retries += 1

    def _list(self) -> str:
        """Reports the objects that exist, and returns the resourceVersion to watch from."""
        uids, version = set(), ""
        for page in self._api.pages(*self._what, fields=self._fields):
            version = page["metadata"].get("resourceVersion", "")
            for item in page["items"]:
                if self._stopping.is_set():
                    return ""
                uids.add(item["metadata"].get("uid", ""))
                self._on_change("LISTED", item)
        if not self._stopping.is_set():
            self._on_listed(uids)
        return version

    def _follow(self) -> None:
        changes = self._api.watch(
            *self._what, since=self._version, fields=self._fields, hangup=self._hangup
        )
        for change, found in changes:
            if self._stopping.is_set():
                return
            if self._failing:
                self._failing = False
                self._on_error(None)
            if change == "BOOKMARK":
                self._on_bookmark(found["metadata"]["resourceVersion"])
            elif change != "OPENED":
                self._on_change(change, found)
            self._version = found.get("metadata", {}).get("resourceVersion") or self._version

    def _on_bookmark(self, version: str) -> None:
        """For a subclass that stores its position: nothing has changed up to `version`."""

    def _fail(self, error: ApiError) -> None:
        self._failing = True
        self._on_error(error)
