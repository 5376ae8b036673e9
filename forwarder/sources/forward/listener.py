"""The listening socket, and the TLS certificate that goes with it."""

import errno
import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from forwarder.errors import ForwarderError, describe
from forwarder.plugin import Address, Context
from forwarder.sources.forward.config import ForwardConfig
from forwarder.sources.forward.sender import Sender

if TYPE_CHECKING:
    from ssl import SSLContext

_BACKLOG = 1024
_RELOAD_TLS_EVERY = 60.0
_REMEDIES = {
    errno.EADDRINUSE: "stop what is listening there, or change `listen`",
    errno.EACCES: "choose a port above 1023, or a folder that can be written",
}


class Listener:
    def __init__(self, config: ForwardConfig, context: Context) -> None:
        self._config, self._context = config, context
        self._tls = config.tls.context() if config.tls else None
        self._tls_loaded = time.monotonic()
        try:
            self.socket = _listen(config.listen)
        except (OSError, UnicodeError) as error:
            code = getattr(error, "errno", None) or 0
            cause = os.strerror(code) if code > 0 else describe(error)
            remedy = _REMEDIES.get(code, "set `listen` to an address of this machine")
            raise ForwarderError(f"cannot listen on {config.listen} ({cause}); {remedy}") from None
        self.socket.setblocking(False)

    def accept(self) -> Sender | None:
        try:
            accepted, peer = self.socket.accept()
        except (BlockingIOError, ConnectionError):
            return None
        name = peer[0] if isinstance(peer, tuple) else "a local sender"
        try:
            return Sender(accepted, name, self._config, self._current_tls())
        except OSError as error:
            accepted.close()
            if error.filename:  # a secret's file; any other error is the peer's leaving
                raise
            return None

    def _current_tls(self) -> "SSLContext | None":
        if self._config.tls and time.monotonic() - self._tls_loaded > _RELOAD_TLS_EVERY:
            self._tls_loaded = time.monotonic()
            try:
                self._tls = self._config.tls.context()
            except ForwarderError as error:
                self._context.warn("tls_reload", f"{error}; the earlier certificate stays in use")
        return self._tls

    def close(self) -> None:
        if self.socket.fileno() >= 0 and (path := self._config.listen.unix_path):
            with suppress(OSError):
                os.unlink(path)
        self.socket.close()


def _listen(address: Address) -> socket.socket:
    if address.unix_path:
        _remove_if_stale(address.unix_path)
        return socket.create_server(address.unix_path, family=socket.AF_UNIX, backlog=_BACKLOG)
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    family, *_, place = min(found, key=lambda each: each[0] != socket.AF_INET)
    both = address.host == "::" and socket.has_dualstack_ipv6()
    return socket.create_server(place, family=family, backlog=_BACKLOG, dualstack_ipv6=both)


def _remove_if_stale(path: str) -> None:
    """A socket that a killed process left behind."""
    if Path(path).is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(path) == errno.ECONNREFUSED:
                os.unlink(path)
