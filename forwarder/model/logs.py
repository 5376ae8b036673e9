"""The log stream: records, packed a batch at a time.

A batch's `data` is one MessagePack array: stamp, record, stamp, record, ... A stamp is
`seconds << 32 | nanoseconds`, the eight bytes of a Forward EventTime. A pod's record ends with
`"kubernetes": NaN`. No record holds any other NaN, and those bytes cannot occur inside text or
numbers, so one split and join both splices in the pod's metadata and makes Forward entries.
To change a batch's records, use `LogBatch.rebuilt`, which keeps all of this true.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar, Literal, Self, get_args

import msgspec
import stringzilla

from forwarder.model.origin import Origin
from forwarder.model.times import SECOND
from forwarder.model.values import clean

Severity = Literal[
    "DEFAULT", "DEBUG", "INFO", "NOTICE", "WARNING", "ERROR", "CRITICAL", "ALERT", "EMERGENCY"
]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
Payload = dict[str, Any] | str

POD_PLACEHOLDER = math.nan

# A record's flags say how to get its payload back.
TEXT = 1
OWN_STREAM = 2  # the payload's `stream` equals ours
MOVED = {"severity": 4, "stream": 8, "kubernetes": 16}  # kept as `<key>_original`
AMENDED_TEXT = 32  # an object only because a processor added fields to a line of text
_TEXT_KEYS = frozenset(("message", "severity", "stream", "rank"))

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder().decode
split_packed = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode  # `data`, into undecoded items
_POD_KEY = _encode("kubernetes")
POD_RECORD_END = _POD_KEY + _encode(POD_PLACEHOLDER)
_UINT64 = b"\xcf"
POD_RECORD_JOINT = POD_RECORD_END + _UINT64  # where one ends and the next one's stamp begins
_ENTRY_START = b"\x92\xd7\x00"  # a pair, whose first half is an EventTime
_ARRAY16, _ARRAY32 = b"\xdc", b"\xdd"


def to_stamp(time_ns: int) -> int:
    """Times outside EventTime's range, 1970 to 2106, become the nearest one inside it."""
    seconds, nanoseconds = divmod(time_ns, SECOND)
    return min(max(seconds, 1), 0xFFFFFFFF) << 32 | nanoseconds


def from_stamp(stamp: int) -> int:
    return (stamp >> 32) * SECOND + (stamp & 0xFFFFFFFF)


def header_size(array: bytes) -> int:
    """How many bytes of a batch's `data` come before its first stamp."""
    return {_ARRAY16: 3, _ARRAY32: 5}.get(array[:1], 1)


def array_header(records: int) -> bytes:
    return _ARRAY32 + (2 * records).to_bytes(4)


class LogBatch(msgspec.Struct):
    """Records of one origin, in order."""

    stream: ClassVar[Literal["logs"]] = "logs"

    origin: Origin
    flags: bytes
    data: bytes
    first: int = 0  # the journal's number for the first record; the same after a retry or restart

    @classmethod
    def pack(cls, origin: Origin, items: list[Any], flags: Iterable[int], first: int = 0) -> Self:
        """From alternating stamps and finished records, which are taken on trust."""
        return cls(origin, bytes(flags), _encode(items), first)

    @classmethod
    def joined(cls, origin: Origin, parts: Sequence["LogBatch"]) -> Self:
        """One batch of all the parts' records, which are not unpacked for it."""
        if len(parts) == 1:
            return cls(origin, parts[0].flags, parts[0].data)
        flags = b"".join([part.flags for part in parts])
        bodies = [memoryview(part.data)[header_size(part.data) :] for part in parts]
        return cls(origin, flags, b"".join([array_header(len(flags)), *bodies]))

    def __len__(self) -> int:
        return len(self.flags)

    @property
    def is_empty(self) -> bool:
        return not self.flags

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes to send."""
        return len(self.data) + len(self.flags) * len(self.origin.packed_kubernetes)

    def records(self) -> list[tuple[int, dict[str, Any]]]:
        """Each record with its time in nanoseconds, envelope included."""
        items = _decode(self.data)
        records = items[1::2]
        if kubernetes := self.origin.kubernetes:
            for record in records:
                record["kubernetes"] = kubernetes
        return list(zip(map(from_stamp, items[::2]), records, strict=True))

    def payloads(self) -> list[tuple[int, Severity, str | None, Payload]]:
        """Time, severity, stream and what the program wrote: its text, or its object.

        The object has none of our envelope, and its own keys have their names back.
        """
        items = _decode(self.data)
        from_pod = self.origin.pod is not None
        result = []
        for stamp, record, flags in zip(items[::2], items[1::2], self.flags, strict=True):
            if flags == TEXT:
                payload, severity = record["message"], record["severity"]
                stream = record.get("stream")
            else:
                payload, severity = record, record.pop("severity")
                if not isinstance(stream := record.get("stream"), str):
                    stream = None  # a trusted sender's can be anything, and then stays its own
                elif not flags & OWN_STREAM:
                    del record["stream"]
                if from_pod:
                    del record["kubernetes"]
                if flags:
                    _restore_moved_keys(record, flags)
            result.append(
                ((stamp >> 32) * SECOND + (stamp & 0xFFFFFFFF), severity, stream, payload)
            )
        return result

    def is_cut_into_records(self, pieces: int) -> bool:
        """Whether the pieces that a split at each `POD_RECORD_JOINT` gives are a pod's records."""
        return pieces == len(self) and bool(self.origin.pod) and self.data.endswith(POD_RECORD_END)

    def forward_entries(self) -> bytes:
        """The body of a PackedForward frame."""
        if self.origin.pod is None:
            items: list[Any] = split_packed(self.data)
            items[::2] = [_ENTRY_START + bytes(stamp)[len(_UINT64) :] for stamp in items[::2]]
            return b"".join(items)
        entries: list[Any] = list(stringzilla.Str(self.data).split_iter(POD_RECORD_JOINT))
        if not self.is_cut_into_records(len(entries)):
            return b"".join(
                _ENTRY_START + to_stamp(time_ns).to_bytes(8) + _encode(record)
                for time_ns, record in self.records()
            )
        record_end = _POD_KEY + self.origin.packed_kubernetes
        start = header_size(self.data) + len(_UINT64)
        entries[0] = _ENTRY_START + bytes(entries[0])[start:]
        entries[-1] = bytes(entries[-1])[: -len(POD_RECORD_END)] + record_end
        return (record_end + _ENTRY_START).join(entries)

    def rebuilt(self, changes: Mapping[int, dict[str, Any] | None]) -> Self:
        """A batch in which the records at these indexes are replaced, or left out if None.

        A record may have any keys and values, in any order. A pod's `kubernetes` stays the
        origin's, and a `severity` that is missing or unknown stays what it was.
        """
        if not changes:
            return self
        packed = split_packed(self.data)
        items: list[Any] = []
        flags = []
        for index, flag in enumerate(self.flags):
            record: Any = packed[2 * index + 1]
            if index in changes:
                if (changed := changes[index]) is None:
                    continue
                record, flag = self._finished(changed, record, flag)
            items += packed[2 * index], record
            flags.append(flag)
        return self.pack(self.origin, items, flags, self.first)

    def _finished(
        self, changed: dict[str, Any], was: msgspec.Raw, flags: int
    ) -> tuple[dict[str, Any], int]:
        """A changed record in the form that is stored, with the flags that still hold for it."""
        from_pod = self.origin.pod is not None
        record = clean(changed | {"kubernetes": None} if from_pod else changed)
        if from_pod:
            del record["kubernetes"]
        if record.get("severity") not in SEVERITIES:
            record["severity"] = _decode(was)["severity"]
        if record.get("stream", "stdout") not in ("stdout", "stderr"):
            flags = flags & ~TEXT | OWN_STREAM
        # Only a launcher's prefix gives a text record its rank.
        is_plain = record.keys() <= _TEXT_KEYS and (
            "rank" not in record
            or (type(record["rank"]) is int and record["rank"] == _decode(was).get("rank"))
        )
        if flags & TEXT and not (is_plain and isinstance(record.get("message"), str)):
            is_same_line = record.get("message") == _decode(was)["message"]
            flags = flags & ~TEXT | (AMENDED_TEXT if is_same_line else 0)
        for key, flag in MOVED.items():
            if f"{key}_original" not in record:
                flags &= ~flag
        if from_pod:
            record["kubernetes"] = POD_PLACEHOLDER
        return record, flags

    def slice(self, start: int, stop: int) -> Self:
        items = split_packed(self.data)[2 * start : 2 * stop]
        return self.pack(self.origin, items, self.flags[start:stop], self.first + start)

    def at_least(self, severity: Severity) -> Self:
        """The records of that severity or a higher one."""
        wanted = SEVERITIES[SEVERITIES.index(severity) :]
        records = enumerate(_decode(self.data)[1::2])
        return self.rebuilt({i: None for i, record in records if record["severity"] not in wanted})

    def runs_at_least(self, severity: Severity) -> list[Self]:
        """The same records, as batches of consecutive ones, so that each keeps its number."""
        wanted = SEVERITIES[SEVERITIES.index(severity) :]
        items, runs, start = _decode(self.data), [], 0
        for is_kept, run in groupby(record["severity"] in wanted for record in items[1::2]):
            stop = start + len(list(run))
            if is_kept:
                kept, flags = items[2 * start : 2 * stop], self.flags[start:stop]
                runs.append(self.pack(self.origin, kept, flags, self.first + start))
            start = stop
        return runs


def _restore_moved_keys(record: dict[str, Any], flags: int) -> None:
    for key, flag in MOVED.items():
        if flags & flag:
            moved = f"{key}_original"
            while f"{moved}_original" in record:
                moved += "_original"
            record[key] = record.pop(moved)
