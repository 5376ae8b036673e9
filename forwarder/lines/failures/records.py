"""Reads single records out of a packed batch, so that the rest need not be unpacked."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec
import orjson
import stringzilla

from forwarder.model import LogBatch
from forwarder.model.logs import (
    AMENDED_TEXT,
    POD_RECORD_JOINT,
    from_stamp,
    header_size,
    split_packed,
)

_PAIR = b"\x92"
_decode_pair = msgspec.msgpack.Decoder(tuple[int, dict[Any, Any]]).decode


class Record(NamedTuple):
    time_ns: int
    text: str
    rank: int | None
    is_text: bool  # as against an object that a structured logger wrote
    stream: str | None


class Records(Sequence[Record]):
    def __init__(self, batch: LogBatch) -> None:
        self._batch, self._indexes = batch, range(len(batch))
        self._header = header_size(batch.data)
        self._start = _starts(batch, self._header)
        self._known: dict[int, Record] = {}

    def __len__(self) -> int:
        return len(self._indexes)

    def __getitem__(self, index: int) -> Record:  # type: ignore[override]
        if (record := self._known.get(index)) is None:
            record = self._known[index] = self._decode(self._indexes[index])
        return record

    def holding(self, offsets: Iterable[int]) -> set[int]:
        """The indexes of the records at these offsets in the batch's data."""
        return {
            bisect_right(self._indexes, offset - self._header, 1, key=self._start) - 1
            for offset in offsets
        }

    def last_on(self, stream: str | None, indexes: range) -> Record | None:
        """The last of these records that is on that stream."""
        name = stream.encode() if isinstance(stream, str) else b""
        for index in reversed(indexes):
            if name in self._packed(index) and self[index].stream == stream:
                return self[index]
        return None

    def _packed(self, index: int) -> bytes:
        start, header = self._start, self._header
        return self._batch.data[header + start(index) : header + start(index + 1)]

    def _decode(self, index: int) -> Record:
        stamp, fields = _decode_pair(_PAIR + self._packed(index))
        time_ns = from_stamp(stamp)
        stream, rank = fields.pop("stream", None), fields.pop("rank", None)
        rank = rank if type(rank) is int else None
        for key in ("severity", "kubernetes"):
            fields.pop(key, None)
        text = fields.get("message", fields.get("log"))
        is_line = len(fields) == 1 or "log" in fields or "piece" in fields
        if isinstance(text, str) and (is_line or self._batch.flags[index] & AMENDED_TEXT):
            return Record(time_ns, text, rank, True, stream)
        traces = (v for v in fields.values() if isinstance(v, str) and "Traceback (most" in v)
        text = next(traces, None) or orjson.dumps(fields).decode()
        return Record(time_ns, text, rank, False, stream)


def _starts(batch: LogBatch, header: int) -> Callable[[int], int]:
    """For an index, where that record's stamp begins behind the header, or else the data ends."""
    # A search for the ends of a pod's records is much faster than skipping over their fields.
    body = stringzilla.Str(batch.data)[header:]
    pieces = body.split(POD_RECORD_JOINT) if batch.origin.pod else ()
    if batch.is_cut_into_records(len(pieces)):
        return cache(partial(_start_of_piece, pieces, body))
    return list(accumulate(map(len, split_packed(batch.data)), initial=0))[::2].__getitem__


def _start_of_piece(pieces: Any, body: Any, index: int) -> int:
    """A joint holds the first byte of the stamp that follows it."""
    if index == len(pieces):
        return len(body)
    return int(pieces[index].offset_within(body)) - 1 if index else 0
