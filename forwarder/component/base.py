"""What sources and sinks have in common."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from forwarder.config import Settings

if TYPE_CHECKING:
    from prometheus_client import Metric


class ComponentSpec(NamedTuple):
    type: str
    build: Any  # the class of a source, a processor or a sink
    config: Any


class Component:
    """A source or a sink. Its constructor must not wait for the network, which may be down."""

    Config: ClassVar[type[Settings]]

    def check(self) -> str:
        """For `forwarder check --connect`: tries the real thing without moving any data.

        Returns what it found, or raises `ForwarderError` with the cause and the remedy.
        """
        return "nothing to try"

    def series(self) -> Iterable["Metric"]:
        """Metric families to add to `/metrics`. Called from the HTTP server's threads."""
        return ()

    def close(self) -> None:
        """Releases files and connections."""
