"""Packs entries into WriteLogEntriesRequest messages, and remembers whose each entry is."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from forwarder.protobuf_fields import Memo, field_start, framed, integer_field
from forwarder.sinks.cloud_logging.entries import Entries

REQUEST_SIZE = 1 << 19  # far under the 10 MB limit, so that a window is several requests
_POOL_BELOW = 100  # entries; for fewer, a call costs more than repeating the resource in each
_MAX_POOLED_ENTRIES = 1000
_PARTIAL_SUCCESS, _DRY_RUN = integer_field(5, True), integer_field(6, True)
_ENTRY_STARTS = Memo(lambda size: field_start(4, size))


class Request:
    def __init__(self, defaults: bytes = b"") -> None:
        self._parts = [defaults, _PARTIAL_SUCCESS]
        self.size = self.count = 0
        self.members: list[tuple[int, Sequence[int]]] = []  # a batch, and each entry's record

    def add(self, batch: int, entries: list[bytes], records: Sequence[int]) -> None:
        self._parts.append(framed(_ENTRY_STARTS, entries))
        self.size += len(self._parts[-1])
        self.count += len(entries)
        self.members.append((batch, records))

    def take_message(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)

    def owners(self) -> list[tuple[int, int]]:
        """The batch and record of each entry."""
        return [(batch, record) for batch, records in self.members for record in records]


def dry_run(entry: bytes) -> bytes:
    return _DRY_RUN + field_start(4, len(entry)) + entry


class Packer:
    """A large batch has requests of its own, which name its resource once. Small ones share."""

    def __init__(self) -> None:
        self._pool = Request()

    def add(self, batch: int, entries: Entries) -> Iterator[Request]:
        """Yields the requests that are complete."""
        encoded, records, resource = entries
        if resource and len(encoded) >= _POOL_BELOW:
            for part in _parts(encoded, len(encoded)):
                request = Request(resource.for_request)
                request.add(batch, encoded[part], records[part])
                yield request
            return
        if resource:
            encoded = [entry + resource.for_entry for entry in encoded]
        for part in _parts(encoded, _MAX_POOLED_ENTRIES):
            taken = encoded[part]
            if (
                self._pool.size + sum(map(len, taken)) > REQUEST_SIZE
                or self._pool.count + len(taken) > _MAX_POOLED_ENTRIES
            ):
                yield from self.flush()
            self._pool.add(batch, taken, records[part])

    def flush(self) -> Iterator[Request]:
        if self._pool.count:
            full, self._pool = self._pool, Request()
            yield full


def _parts(entries: list[bytes], max_count: int) -> Iterator[slice]:
    if 0 < len(entries) <= max_count and sum(map(len, entries)) <= REQUEST_SIZE:
        yield slice(None)
        return
    offsets = [0, *accumulate(map(len, entries))]
    start = 0
    while start < len(entries):
        stop = bisect_right(offsets, offsets[start] + REQUEST_SIZE) - 1
        stop = min(max(stop, start + 1), start + max_count)
        yield slice(start, stop)
        start = stop
