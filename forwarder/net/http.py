"""The HTTP client that every part of the forwarder uses.

It follows no redirect, uses no proxy, keeps no cookie and unpacks no answer. httpx is imported by
the first client that is made, so an agent that calls nobody does not pay for it in memory.
"""

import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlencode

from forwarder import __version__
from forwarder.config.tls import ClientTls
from forwarder.errors import ForwarderError, describe

if TYPE_CHECKING:
    import httpx2

_MAX_BODY = 1 << 20
_MAX_EXCERPT = 300


class HttpError(ForwarderError):
    """No whole answer came. The message gives the cause, and `advice` the likely remedy."""

    def __init__(self, cause: str, advice: str, *, timed_out: bool = False) -> None:
        super().__init__(cause)
        self.advice, self.timed_out = advice, timed_out


class Response(NamedTuple):
    """An answer of any status."""

    status: int
    reason: str
    headers: Mapping[str, str]  # looked up in any case
    body: bytes

    @property
    def excerpt(self) -> str:
        """The start of the body as one line, to quote in a message."""
        return " ".join(self.body.decode(errors="replace").split())[:_MAX_EXCERPT]

    @property
    def retry_after(self) -> float:
        """The seconds that the server asks us to wait, or 0."""
        text = self.headers.get("Retry-After", "")
        try:
            if text.isdecimal():
                return float(text)
            return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
        except (ValueError, OverflowError):
            return 0.0


class HttpClient:
    """Calls one server, from any thread, and keeps its connections open between calls.

    `url` is `http://`, `https://` or `unix:PATH`, and a request's path is added to its path.
    `timeout` bounds each wait for the network, and not the whole exchange.
    """

    def __init__(
        self,
        url: str,
        *,
        timeout: float,
        connect_timeout: float | None = None,
        tls: ClientTls | None = None,
    ) -> None:
        import httpx2

        unix_path = url.removeprefix("unix:") if url.startswith("unix:") else None
        self._url = "http://localhost" if unix_path else url
        self._timeouts = httpx2.Timeout(timeout, connect=connect_timeout or timeout).as_dict()
        context = _FreshTls(ssl.PROTOCOL_TLS_CLIENT)
        context.settings = tls or ClientTls()
        # The bare transport, since httpx's client logs whole URLs, and a query may hold a key.
        self._transport = httpx2.HTTPTransport(verify=context, uds=unix_path)

    def request(
        self,
        method: str,
        path: str = "",
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        max_size: int = _MAX_BODY,
    ) -> Response:
        """Reads up to `max_size` bytes of the answer. Raises `HttpError` if none comes."""
        received = bytearray()
        with self.stream(method, path, query=query, headers=headers, body=body) as reply:
            for chunk in reply.iter_raw():
                received += chunk
                if len(received) > max_size:
                    break
        del received[max_size:]
        return Response(reply.status_code, reply.reason_phrase, reply.headers, bytes(received))

    @contextmanager
    def stream(
        self,
        method: str,
        path: str = "",
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> Iterator["httpx2.Response"]:
        """An answer whose body is still to be read. `query` leaves out what is None."""
        import httpx2

        try:
            request = httpx2.Request(
                method,
                _target(httpx2.URL(self._url), path, query or {}),
                headers=_encoded(headers or {}),
                content=body,
                extensions={"timeout": self._timeouts},
            )
            request.headers.setdefault("User-Agent", f"forwarder/{__version__}")
            with closing(self._transport.handle_request(request)) as reply:
                yield reply
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, UnicodeError):
            raise HttpError("the address is not a URL", "write http://HOST:PORT") from None
        except httpx2.TransportError as error:
            raise _explain(error) from None

    def close(self) -> None:
        """Closes the connections. A later request opens a new one."""
        self._transport.close()


class _FreshTls(ssl.SSLContext):
    """Loads the certificates for each new connection, so that renewed ones take effect."""

    settings: ClientTls

    def wrap_socket(self, sock: socket.socket, *_: Any, **options: Any) -> ssl.SSLSocket:
        name = self.settings.server_name or options["server_hostname"]
        return self.settings.context().wrap_socket(sock, server_hostname=name)


def _target(base: "httpx2.URL", path: str, query: Mapping[str, Any]) -> "httpx2.URL":
    start, _, base_query = base.raw_path.decode().partition("?")
    path, _, path_query = path.partition("?")
    given = {key: value for key, value in query.items() if value is not None}
    parts = (base_query, path_query, urlencode(given, doseq=True, errors="replace"))
    target = start.rstrip("/") + path if path else start
    if joined := "&".join(filter(None, parts)):
        target += f"?{joined}"
    return base.copy_with(raw_path=target.encode())


def _encoded(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    for name, value in headers.items():
        if not value.isprintable():  # httpx's own error would print the secret
            cause = f"the value for the {name} header is not one line of text"
            raise HttpError(cause, "correct it")
    return [(name.encode(), value.strip().encode()) for name, value in headers.items()]


def _explain(error: "httpx2.TransportError") -> HttpError:
    import httpx2

    cause: BaseException = error
    while not isinstance(cause, OSError) and (earlier := cause.__cause__ or cause.__context__):
        cause = earlier
    if isinstance(cause, ssl.SSLCertVerificationError):
        advice = "its certificate is not trusted; check tls.ca_file and tls.server_name"
    elif isinstance(cause, ssl.SSLError) and cause.reason == "WRONG_VERSION_NUMBER":
        advice = "it does not speak TLS; start `url` with http://"
    elif isinstance(cause, ssl.SSLError):
        advice = (
            "TLS failed; if it wants a client certificate, check tls.cert_file and tls.key_file"
        )
    elif isinstance(error, httpx2.ConnectError | httpx2.TimeoutException):
        advice = "check the address in `url`, and that the receiver is up"
    else:
        advice = "it hung up; check the scheme and port of `url`, and any client certificate"
    if isinstance(error, httpx2.TimeoutException):
        return HttpError("timed out", advice, timed_out=True)
    return HttpError(describe(cause) if isinstance(cause, OSError) else str(error), advice)
