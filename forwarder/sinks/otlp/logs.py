"""Turns a batch into a ResourceLogs message, as bytes.

Message classes would cost several times as much as all the rest of the agent's work on a record.
Protobuf takes a message's fields in any order, so a record is its columns' bytes, joined.
"""

import re
from collections.abc import Callable
from itertools import repeat
from typing import Any

import msgspec
import stringzilla
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, ResourceLogs, ScopeLogs

from forwarder.model import LogBatch, Origin, Payload, Severity
from forwarder.model.columns import in_parts, read_columns
from forwarder.model.times import SECOND
from forwarder.protobuf_fields import Lanes, Memo, bytes_field, field_start, framed
from forwarder.protobuf_json import ANY_VALUE
from forwarder.sinks.otlp.resources import SCOPE

SEVERITY_NUMBERS: dict[Severity, int] = {
    "DEFAULT": 0,
    "DEBUG": 5,
    "INFO": 9,
    "NOTICE": 10,
    "WARNING": 13,
    "ERROR": 17,
    "CRITICAL": 21,
    "ALERT": 23,
    "EMERGENCY": 24,
}
_STRING_VALUE, _KVLIST_VALUE = 1, 6
_FIXED64 = 1
_TIME_TAG = bytes([LogRecord.TIME_UNIX_NANO_FIELD_NUMBER << 3 | _FIXED64])
_OBSERVED_TAG = bytes([LogRecord.OBSERVED_TIME_UNIX_NANO_FIELD_NUMBER << 3 | _FIXED64])
_TRACE_ID = re.compile(r"(?!0+$)[0-9a-fA-F]{32}")  # all zeros means that there is none
_SPAN_ID = re.compile(r"(?!0+$)[0-9a-fA-F]{16}")
_TRACE_ID_START = field_start(LogRecord.TRACE_ID_FIELD_NUMBER, 16)
_SPAN_ID_START = field_start(LogRecord.SPAN_ID_FIELD_NUMBER, 8)


def _body_start(field: int, size: int) -> bytes:
    value = field_start(field, size)
    return field_start(LogRecord.BODY_FIELD_NUMBER, len(value) + size) + value


_TEXT_STARTS = Memo(lambda size: _body_start(_STRING_VALUE, size))
_OBJECT_STARTS = Memo(lambda size: _body_start(_KVLIST_VALUE, size))
_RECORD_STARTS = Memo(lambda size: field_start(ScopeLogs.LOG_RECORDS_FIELD_NUMBER, size))
_SCOPE = ScopeLogs(scope=SCOPE).SerializeToString()


class LogEncoder:
    def __init__(self, attributes_of: Callable[[Origin], dict[str, Any]]) -> None:
        self._attributes_of = attributes_of
        self._heads = Memo(_record_head, 1024)
        self._resources = Memo(self._resource, 256)

    def encode(self, batch: LogBatch) -> bytes:
        """Gives an export request with one resource. Several of those, joined, are one request."""
        scope_logs = [_SCOPE, *map(self._records, in_parts(batch))]
        size = sum(map(len, scope_logs))
        start = self._resources[bytes(batch.origin.packed)]
        start += field_start(ResourceLogs.SCOPE_LOGS_FIELD_NUMBER, size)
        return b"".join([field_start(1, len(start) + size), start, *scope_logs])

    def _records(self, batch: LogBatch) -> bytes:
        stamps, severities, streams, payloads, ranks = read_columns(batch)
        path = None if batch.origin.pod else batch.origin.path
        heads = map(self._heads.__getitem__, zip(severities, streams, ranks, repeat(path)))
        times = _fixed_times(stamps)
        columns = [heads, times, repeat(_OBSERVED_TAG, len(times)), times]
        columns += ANY_VALUE.payloads(payloads, _TEXT_STARTS, _OBJECT_STARTS)
        if stringzilla.contains(batch.data, b"trace_id"):
            columns.append(map(_trace_fields, payloads))
        return framed(_RECORD_STARTS, list(map(b"".join, zip(*columns, strict=True))))

    def _resource(self, packed_origin: bytes) -> bytes:
        attributes = self._attributes_of(msgspec.msgpack.decode(packed_origin, type=Origin))
        return bytes_field(ResourceLogs.RESOURCE_FIELD_NUMBER, ANY_VALUE.object(attributes))


def _fixed_times(stamps: list[int]) -> list[bytes]:
    """Nanoseconds since 1970, in eight bytes each."""
    lanes = Lanes(stamps)
    low_half = lanes.each(0xFFFFFFFF)
    return list(lanes.split((lanes.bits >> 32 & low_half) * SECOND + (lanes.bits & low_half)))


def _record_head(of: tuple[Severity, str | None, int | None, str | None]) -> bytes:
    """The fields that many records share, the severity and the attributes, and the time's tag."""
    severity, stream, rank, path = of
    record = LogRecord()
    if number := SEVERITY_NUMBERS[severity]:
        record.MergeFrom(LogRecord(severity_number=number, severity_text=severity))  # type: ignore[arg-type]
    for key, text in (("log.iostream", stream), ("log.file.path", path)):
        if text:
            record.attributes.add(key=key).value.string_value = text
    if rank is not None:
        record.attributes.add(key="rank").value.int_value = rank
    return record.SerializeToString() + _TIME_TAG


def _trace_fields(payload: Payload) -> bytes:
    """Links a record to its trace, when it has the IDs under OpenTelemetry's own keys."""
    if isinstance(payload, str):
        return b""
    trace, span = payload.get("trace_id"), payload.get("span_id")
    if not (type(trace) is str and _TRACE_ID.fullmatch(trace)):
        return b""
    if not (type(span) is str and _SPAN_ID.fullmatch(span)):
        return _TRACE_ID_START + bytes.fromhex(trace)
    return _TRACE_ID_START + bytes.fromhex(trace) + _SPAN_ID_START + bytes.fromhex(span)
