"""Reads and writes Kubernetes objects of any kind, as plain dicts.

Calls block, and may come from any thread.
"""

import json
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from forwarder.errors import ForwarderError

if TYPE_CHECKING:
    from httpx2 import Response

    from forwarder.kube.connection import Connection

Object = dict[str, Any]

_TIMEOUT = 15.0
_PAGE_SIZE = 100
_WATCH_SECONDS = 300
_JSON = "application/json"
_METADATA_ONLY = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}"
_BUILT_IN = {
    "v1": ("Event", "Node", "PersistentVolume", "PersistentVolumeClaim", "Pod"),
    "apps/v1": ("DaemonSet", "ReplicaSet"),
    "batch/v1": ("Job",),
    "coordination.k8s.io/v1": ("Lease",),
}
_REMEDIES = {
    401: "; check the service account's token or the kubeconfig",
    403: "; grant it in the forwarder's RBAC rules",
}


class ApiError(ForwarderError):
    """A failed request. `status` is 0 with no answer, and 404 for a kind that is not installed."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message + _REMEDIES.get(status, ""))
        self.status = status

    @property
    def is_transient(self) -> bool:
        """The same request may well succeed later."""
        return self.status in (0, 401, 408, 429) or self.status >= 500


class Api:
    def __init__(self, connection: "Connection", timeout: float = _TIMEOUT) -> None:
        self._connection, self._timeout = connection, timeout
        self.server = connection.server
        self._plurals = {
            (version, kind): f"{kind.lower()}s"
            for version, kinds in _BUILT_IN.items()
            for kind in kinds
        }

    def with_timeout(self, seconds: float) -> "Api":
        """The same server, for a caller that cannot wait as long for each answer."""
        return Api(self._connection, seconds)

    def get(
        self,
        api_version: str,
        kind: str,
        name: str,
        namespace: str | None = None,
        *,
        metadata_only: bool = False,
    ) -> Object:
        path = self._path(api_version, kind, namespace, name)
        return self.request("GET", path, accept=_METADATA_ONLY if metadata_only else _JSON)

    def list(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        *,
        fields: str = "",
        labels: str = "",
    ) -> list[Object]:
        """Lists one namespace or all. `fields` and `labels` are selectors."""
        pages = self.pages(api_version, kind, namespace, fields=fields, labels=labels)
        return [item for page in pages for item in page["items"]]

    def pages(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        *,
        fields: str = "",
        labels: str = "",
        at: str = "",
    ) -> Iterator[Object]:
        """Lists a page at a time. With `at`, it lists what there was at that resourceVersion."""
        path = self._path(api_version, kind, namespace)
        query = {"fieldSelector": fields, "labelSelector": labels, "limit": _PAGE_SIZE}
        position = {"resourceVersion": at, "resourceVersionMatch": at and "Exact"}
        while True:
            page = self.request("GET", path, query=query | position)
            page["items"] = page.get("items") or []
            for item in page["items"]:  # lists of built-in kinds leave these out
                item.setdefault("apiVersion", api_version)
                item.setdefault("kind", kind)
            yield page
            if not (token := page.get("metadata", {}).get("continue")):
                return
            position = {"continue": token}

    def watch(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        *,
        since: str,
        fields: str = "",
        hangup: "Hangup | None" = None,
    ) -> Iterator[tuple[str, Object]]:
        """Yields OPENED, then each change's type and object, for a few minutes. See `Watch`."""
        query = {
            "watch": "true",
            "resourceVersion": since,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
            "fieldSelector": fields,
        }
        path = self._path(api_version, kind, namespace)
        with (
            self._open("GET", path, query, longer=_WATCH_SECONDS) as response,
            (hangup or Hangup()).attached(response),
        ):
            yield "OPENED", {}
            for line in _lines(response):
                event = _parse(line)
                found = event.get("object") or {}
                if event.get("type") == "ERROR":
                    raise _refusal(found.get("code") or 500, found)
                yield event.get("type", ""), found

    def create(self, new: Object) -> Object:
        path = self._path(new["apiVersion"], new["kind"], new["metadata"].get("namespace"))
        return self.request("POST", path, body=new)

    def replace(self, changed: Object) -> Object:
        """Overwrites an object. A 409 means that it changed since its `resourceVersion`."""
        where = changed["metadata"].get("namespace"), changed["metadata"]["name"]
        path = self._path(changed["apiVersion"], changed["kind"], *where)
        return self.request("PUT", path, body=changed)

    def patch(
        self,
        api_version: str,
        kind: str,
        name: str,
        namespace: str | None,
        changes: Object,
        *,
        subresource: str | None = None,
    ) -> Object:
        """Applies a JSON merge patch. With `metadata.resourceVersion` in it, a race gives 409."""
        path = self._path(api_version, kind, namespace, name, subresource)
        return self.request("PATCH", path, body=changes)

    def delete(
        self,
        api_version: str,
        kind: str,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
    ) -> Object:
        """Deletes an object and its dependents. With `uid`, a newer namesake gives a 409."""
        options: Object = {"propagationPolicy": "Background"}
        if uid:
            options["preconditions"] = {"uid": uid}
        return self.request("DELETE", self._path(api_version, kind, namespace, name), body=options)

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: Object | None = None,
        accept: str = _JSON,
    ) -> Object:
        with self._open(method, path, query or {}, body, accept) as response:
            return _parse(response.read())

    def _path(self, api_version: str, kind: str, namespace: str | None, *rest: str | None) -> str:
        group = _join("apis" if "/" in api_version else "api", *api_version.split("/", 1))
        if (api_version, kind) not in self._plurals:
            self._discover(api_version, group)
        if not (plural := self._plurals.get((api_version, kind))):
            raise ApiError(404, f"the cluster has no kind {kind} in {api_version}")
        scope = ("namespaces", namespace) if namespace else ()
        return group + _join(*scope, plural, *(part for part in rest if part is not None))

    def _discover(self, api_version: str, group: str) -> None:
        try:
            resources = self.request("GET", group).get("resources") or ()
        except ApiError as error:
            if error.status != 404:
                raise
            return
        for resource in resources:
            if "/" not in resource["name"]:
                self._plurals[api_version, resource["kind"]] = resource["name"]

    @contextmanager
    def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: Object | None = None,
        accept: str = _JSON,
        longer: float = 0.0,
    ) -> Iterator["Response"]:
        headers = {"Accept": accept}
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        with self._connection.stream(
            method,
            path,
            params={key: value for key, value in query.items() if value},
            headers={"Content-Type": _JSON} | headers,
            content=None if body is None else json.dumps(body),
            timeout=(self._timeout, self._timeout + longer, self._timeout, self._timeout),
        ) as response:
            if response.status_code >= 300:
                raise _refusal(response.status_code, _status_of(response))
            yield response


class Hangup:
    """Ends a watch from another thread."""

    def __init__(self) -> None:
        self._socket: socket.socket | None = None
        self._closed = False

    @contextmanager
    def attached(self, response: "Response") -> Iterator[None]:
        self._socket = response.extensions["network_stream"].get_extra_info("socket")
        if self._closed:
            self.close()
        try:
            yield
        finally:
            self._socket = None  # it goes back to the pool

    def close(self) -> None:
        self._closed = True
        if open_socket := self._socket:
            with suppress(OSError):  # the plain socket's method leaves TLS state to its reader
                socket.socket.shutdown(open_socket, socket.SHUT_RDWR)


def _lines(response: "Response") -> Iterator[bytes]:
    """Splits at newlines alone. `iter_lines` would also split at a U+0085 in an annotation."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(bytes.strip, lines)


def _join(*parts: str) -> str:
    """Builds a path. Names can come from owner references, so none may lead to another path."""
    for part in parts:
        if part in ("", ".", "..") or "/" in part:
            raise ApiError(404, f"{part!r} cannot be the name of anything")
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def _parse(data: bytes) -> Object:
    with suppress(ValueError):
        if isinstance(found := json.loads(data), dict):
            return found
    raise ApiError(0, "the API server's answer was cut short or is not JSON")


def _status_of(response: "Response") -> Object:
    try:
        return _parse(response.read())
    except ApiError:
        return {"message": response.reason_phrase}


def _refusal(code: int, status: Object) -> ApiError:
    return ApiError(code, f"the API server answered {code}: {status.get('message', '')}")
