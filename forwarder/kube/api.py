"""The Kubernetes API on plain dicts, for any kind. Calls block, and may come from any thread.

Built on `http.client`: the lightest kept client alone would take most of the agent's memory.
"""

import json
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from forwarder import __version__
from forwarder.errors import ForwarderError, describe
from forwarder.kube.credentials import Credentials

Object = dict[str, Any]

_TIMEOUT = 15.0
_PAGE_SIZE = 100
_WATCH_SECONDS = 300
_JSON = "application/json"
_METADATA_ONLY = f"{_JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{_JSON}"
_BUILT_IN = {
    "v1": ("Event", "Node", "PersistentVolume", "PersistentVolumeClaim", "Pod"),
    "apps/v1": ("ReplicaSet",),
    "batch/v1": ("Job",),
    "coordination.k8s.io/v1": ("Lease",),
}
_REMEDIES = {
    401: "; check the service account's token or the kubeconfig",
    403: "; grant it in the forwarder's RBAC rules",
}


class ApiError(ForwarderError):
    """`status` is the HTTP status, or 0 with no answer. A kind that is not installed is a 404."""

    def __init__(self, status: int, message: str, reason: str = "") -> None:
        super().__init__(message + _REMEDIES.get(status, ""))
        self.status, self.reason = status, reason

    @property
    def is_transient(self) -> bool:
        """The same request may well succeed later."""
        return self.status in (0, 401, 408, 429) or self.status >= 500


class Api:
    def __init__(self, credentials: Credentials, timeout: float = _TIMEOUT) -> None:
        self._credentials, self._timeout = credentials, timeout
        self.server = credentials.server
        self._url = urlsplit(credentials.server)
        self._plurals = {
            (version, kind): f"{kind.lower()}s"
            for version, kinds in _BUILT_IN.items()
            for kind in kinds
        }

    def with_timeout(self, seconds: float) -> "Api":
        """The same server, for a caller that cannot wait as long for each answer."""
        return Api(self._credentials, seconds)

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
        """With no namespace, from all of them. `fields` and `labels` are selectors."""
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
    ) -> Iterator[Object]:
        path = self._path(api_version, kind, namespace)
        query = {"fieldSelector": fields, "labelSelector": labels, "limit": _PAGE_SIZE}
        while True:
            page = self.request("GET", path, query=query)
            page["items"] = page.get("items") or []
            for item in page["items"]:  # lists of built-in kinds leave these out
                item.setdefault("apiVersion", api_version)
                item.setdefault("kind", kind)
            yield page
            if not (token := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = token

    def watch(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        *,
        since: str,
        fields: str = "",
        labels: str = "",
        hangup: "Hangup | None" = None,
    ) -> Iterator[tuple[str, Object]]:
        """OPENED, then each change's type and object, for a few minutes. See `watch.Watch`."""
        query = {
            "watch": "true",
            "resourceVersion": since,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": _WATCH_SECONDS,
            "fieldSelector": fields,
            "labelSelector": labels,
        }
        path = self._path(api_version, kind, namespace)
        with self._open("GET", path, query, stream=hangup or Hangup()) as response:
            yield "OPENED", {}
            while line := response.readline():
                if not line.strip():
                    continue
                event = _parse(line)
                found = event.get("object") or {}
                if event.get("type") == "ERROR":
                    raise _refusal(found.get("code") or 500, found)
                yield event.get("type", ""), found

    def create(self, new: Object) -> Object:
        path = self._path(new["apiVersion"], new["kind"], new["metadata"].get("namespace"))
        return self.request("POST", path, body=new)

    def replace(self, changed: Object, *, subresource: str | None = None) -> Object:
        """A 409 means that someone changed it since its `metadata.resourceVersion`."""
        where = changed["metadata"].get("namespace"), changed["metadata"]["name"], subresource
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
        """A JSON merge patch. Put `metadata.resourceVersion` in it to get a 409 on a race."""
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
        """Its dependents go too. With `uid`, a newer object of that name gives a 409."""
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
            raise ApiError(404, f"the cluster has no kind {kind} in {api_version}", "NotFound")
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
        stream: "Hangup | None" = None,
    ) -> Iterator[HTTPResponse]:
        target = self._url.path.rstrip("/") + path
        if given := {key: value for key, value in query.items() if value}:
            target += f"?{urlencode(given)}"
        headers = {"Accept": accept, "User-Agent": f"forwarder/{__version__}"}
        if body is not None:
            headers["Content-Type"] = "application/merge-patch+json" if method == "PATCH" else _JSON
        connection = None
        try:
            if token := self._token():
                headers["Authorization"] = f"Bearer {token}"
            connection = self._connect()
            link = connection.sock
            if stream:
                stream.attach(link)
            connection.request(method, target, None if body is None else json.dumps(body), headers)
            with connection.getresponse() as response:
                if response.status == 401:
                    self._credentials.refused()
                if response.status >= 300:
                    raise _refusal(response.status, _status_of(response))
                if stream:
                    link.settimeout(_WATCH_SECONDS + _TIMEOUT)
                yield response
        except (OSError, HTTPException) as error:
            raise ApiError(
                0, f"cannot reach the API server at {self.server} ({describe(error)})"
            ) from None
        finally:
            if connection:
                connection.close()

    def _token(self) -> str:
        try:
            token = str(self._credentials.token() or "").strip()
        except ForwarderError as error:
            raise ApiError(0, str(error)) from None
        if not (token.isascii() and token.isprintable()):  # http.client's own error would quote it
            raise ApiError(0, "the API server's token holds odd characters; check the kubeconfig")
        return token

    def _connect(self) -> HTTPConnection:
        host, port = self._url.hostname or "", self._url.port
        if self._url.scheme == "https":
            tls = self._credentials.tls()
            connection: HTTPConnection = HTTPSConnection(
                host, port or 443, timeout=self._timeout, context=tls
            )
        else:
            connection = HTTPConnection(host, port or 80, timeout=self._timeout)
        connection.connect()
        return connection


class Hangup:
    """Ends a watch from another thread."""

    def __init__(self) -> None:
        self._link: socket.socket | None = None
        self._closed = False

    def attach(self, link: socket.socket) -> None:
        # A quiet watch cannot tell a server that vanished from one with no news. The kernel can.
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in (("TCP_KEEPIDLE", 15), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 3)):
            if hasattr(socket, option):
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        self._link = link
        if self._closed:
            self.close()

    def close(self) -> None:
        self._closed = True
        if self._link:
            with suppress(OSError):  # the plain socket's method leaves TLS state to its reader
                socket.socket.shutdown(self._link, socket.SHUT_RDWR)


def _join(*parts: str) -> str:
    """Names can come from a pod's owner references, so none may lead to another path."""
    for part in parts:
        if part in ("", ".", "..") or "/" in part:
            raise ApiError(404, f"{part!r} cannot be the name of anything", "NotFound")
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def _parse(data: bytes) -> Object:
    with suppress(ValueError):
        if isinstance(found := json.loads(data), dict):
            return found
    raise ApiError(0, "the API server's answer was cut short or is not JSON")


def _status_of(response: HTTPResponse) -> Object:
    try:
        return _parse(response.read())
    except ApiError:
        return {"message": response.reason}


def _refusal(code: int, status: Object) -> ApiError:
    message = f"the API server answered {code}: {status.get('message', '')}"
    return ApiError(code, message, status.get("reason", ""))
