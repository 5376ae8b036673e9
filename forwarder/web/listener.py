"""Opens the socket that the routes are served on."""

import errno
import logging
import os
import socket
from pathlib import Path

from forwarder.errors import ForwarderError, describe
from forwarder.settings import Address
from forwarder.web.settings import DEFAULT_LISTEN

log = logging.getLogger("forwarder")


def listen(address: Address, *, quiet: bool) -> socket.socket:
    try:
        return _bind(address)
    except OSError as error:
        # By identity: an operator who wrote the default address means that one.
        if address is DEFAULT_LISTEN and error.errno == errno.EADDRINUSE:
            listener = _bind(Address(address.host, 0))
            level = logging.DEBUG if quiet else logging.WARNING
            log.log(level, "%s is busy, so HTTP is on %s", address, bound_address(listener))
            return listener
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else describe(error)
        raise ForwarderError(
            f"cannot listen on {address} ({reason}); "
            "set http.listen to a free address of this machine, or turn it off with `http: null`"
        ) from None


def bound_address(listener: socket.socket) -> Address:
    name = listener.getsockname()
    return Address(unix_path=name) if isinstance(name, str) else Address(*name[:2])


def local_url(address: Address) -> str:
    """How a program on this machine reaches a server that listens there."""
    if address.unix_path:
        return str(address)
    host = "127.0.0.1" if address.host in ("0.0.0.0", "::") else address.host
    return f"http://{Address(host, address.port)}/"


def _bind(address: Address) -> socket.socket:
    if address.unix_path:
        return _bind_unix(Path(address.unix_path))
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    family, *_, where = min(found, key=lambda each: each[0] != socket.AF_INET)
    return socket.create_server(where, family=family, dualstack_ipv6=address.host == "::")


def _bind_unix(path: Path) -> socket.socket:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink()
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
        path.chmod(0o600)
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
