"""Keeps the bulk of a log's long unfinished lines in the state folder, each byte written once."""

import secrets

from forwarder.plugin import SourceContext

_PREFIX = "spool/"  # of keys in the saved state


class StoredSpool:
    """A decoder's `Spool`. Its changes wait here, to be staged with the log's position."""

    def __init__(self, context: SourceContext, stored: list[int]) -> None:
        self._context = context
        self._stored = set(stored)
        self._parts: dict[int, bytes | None] = dict.fromkeys(stored)  # None if it is stored

    @property
    def handles(self) -> list[int]:
        return list(self._parts)

    @property
    def has_new_parts(self) -> bool:
        return any(self._parts.values())

    def put(self, data: bytes) -> int:
        handle = secrets.randbits(63)  # so that it stays unique when a log's key changes
        self._parts[handle] = data
        return handle

    def take(self, handles: list[int]) -> bytes:
        load = self._context.load_one
        return b"".join(self._parts.pop(it) or load(f"{_PREFIX}{it}", bytes) for it in handles)

    def snapshot(self) -> dict[int, bytes | None]:
        return self._parts.copy()

    def restore(self, snapshot: dict[int, bytes | None]) -> None:
        self._parts = snapshot

    def changes(self) -> dict[str, bytes | None]:
        """What to stage. A part that was put and taken since the last time is never written."""
        if not (self._stored or self._parts):
            return {}
        taken = dict.fromkeys(self._stored - self._parts.keys())
        new = {handle: data for handle, data in self._parts.items() if data}
        return {f"{_PREFIX}{handle}": data for handle, data in (taken | new).items()}

    def mark_staged(self) -> None:
        self._stored, self._parts = set(self._parts), dict.fromkeys(self._parts)

    def revert(self) -> None:
        """Goes back to what was last staged."""
        self._parts = dict.fromkeys(self._stored)
