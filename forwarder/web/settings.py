"""The `http` section."""

from typing import Annotated

from forwarder.settings import Address, Settings, doc

DEFAULT_LISTEN = Address("127.0.0.1", 2020)


class HttpConfig(Settings, frozen=True, kw_only=True):
    listen: Annotated[Address, doc("Where to serve the HTTP routes.")] = DEFAULT_LISTEN
