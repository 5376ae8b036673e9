"""Unpacks a batch into columns, so that an encoder can work on a whole column at a time."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import stringzilla

from forwarder.model.logs import (
    AMENDED_TEXT,
    POD_RECORD_END,
    POD_RECORD_JOINT,
    TEXT,
    LogBatch,
    Payload,
    Severity,
    array_header,
    header_size,
    to_stamp,
)


class _Text(msgspec.Struct, gc=False):
    message: str
    severity: Severity
    stream: str | None = None
    rank: Any = None


class _Ranked(msgspec.Struct, gc=False):
    rank: Any = None


_decode: Any = msgspec.msgpack.Decoder().decode
_decode_texts: Any = msgspec.msgpack.Decoder(list[int | _Text]).decode
_decode_ranks: Any = msgspec.msgpack.Decoder(list[int | _Ranked]).decode
_NOTHING_MOVED = bytes((0, TEXT, AMENDED_TEXT))
_PART_RECORDS = 300  # so few stay in a core's cache while they are unpacked and encoded


class Columns(NamedTuple):
    stamps: list[int]
    severities: list[Severity]
    streams: list[str | None]
    payloads: list[Payload]
    ranks: list[int | None]  # of text records; an object's `rank` is in its payload

    def row(self, index: int) -> "Columns":
        return Columns._make([column[index]] for column in self)


def in_parts(batch: LogBatch) -> Iterator[LogBatch]:
    """Cuts a pod's large batch at the ends of records, which it finds without unpacking them."""
    data, parts = batch.data, len(batch) // _PART_RECORDS
    if parts < 2 or not batch.is_cut_into_records(stringzilla.count(data, POD_RECORD_JOINT) + 1):
        yield batch
        return
    start, done = header_size(data), 0
    while done < len(batch):
        found = data.find(POD_RECORD_JOINT, start + len(data) // parts)
        items = data[start : found + len(POD_RECORD_END) if found >= 0 else None]
        count = stringzilla.count(items, POD_RECORD_JOINT) + 1
        array = array_header(count) + items
        yield LogBatch(batch.origin, batch.flags[done : done + count], array, batch.first + done)
        start, done = start + len(items), done + count


def read_columns(batch: LogBatch) -> Columns:
    """What `batch.payloads()` gives. Batches in which no key was moved are read directly."""
    if batch.flags.count(TEXT) == len(batch):
        return _read_texts(batch)
    if batch.origin.pod and not batch.flags.strip(_NOTHING_MOVED):
        return _read_unmoved(batch)
    times, *others = zip(*batch.payloads(), strict=True)
    ranks = [None] * len(batch)
    if TEXT in batch.flags and b"\xa4rank" in batch.data:
        pairs = zip(_decode_ranks(batch.data)[1::2], batch.flags, strict=True)
        ranks = [each.rank if flags == TEXT else None for each, flags in pairs]
    return Columns._make([list(map(to_stamp, times)), *map(list, others), ranks])


def _read_texts(batch: LogBatch) -> Columns:
    items = _decode_texts(batch.data)
    texts = items[1::2]
    return Columns(
        items[::2],
        [each.severity for each in texts],
        [each.stream for each in texts],
        [each.message for each in texts],
        [each.rank for each in texts],
    )


def _read_unmoved(batch: LogBatch) -> Columns:
    items = _decode(batch.data)
    payloads, ranks = items[1::2], [None] * len(batch)
    severities, streams, _ = (
        list(map(dict.pop, payloads, repeat(key), repeat(None)))
        for key in ("severity", "stream", "kubernetes")
    )
    if TEXT in batch.flags:
        for index, flags in enumerate(batch.flags):
            if flags == TEXT:
                record = payloads[index]
                payloads[index], ranks[index] = record["message"], record.get("rank")
    return Columns._make([items[::2], severities, streams, payloads, ranks])
