"""Moves the keys that Google's agents know from a payload into its entry.

A key is removed only once its value is known to be good, so a malformed one stays where it was.
The keys that choose a project, a log or a resource are never lifted: no pod may pose as another.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from forwarder.lines.severity import payload_severity
from forwarder.model import Severity
from forwarder.model.times import SECOND, parse_time
from forwarder.protobuf_fields import bytes_field, integer_field, pairs_field, text_field
from forwarder.sinks.cloud_logging.resources import MAX_LABELS, POD_LABEL_PREFIX

_PREFIX = "logging.googleapis.com/"
_INSERT_ID, _LABELS, _TRACE = (_PREFIX + key for key in ("insertId", "labels", "trace"))
_MAX_LIFTED = 100_000  # bytes; every piece of a split entry repeats them
_MAX_ID_LENGTH = 1024
_MAX_LABEL_KEY, _MAX_LABEL_VALUE = 512, 64_000  # the service cuts longer ones short
_EARLIEST_NS = 946_684_800 * SECOND  # before 2000 it is a duration, or a clock that was never set
_INTEGER = re.compile(r"-?\d{1,19}", re.ASCII)
_LATENCY = re.compile(r"\s*(\d{1,11})(?:\.(\d+))?\s*s\s*", re.ASCII)
_TRACE_ID = re.compile(r"[0-9a-fA-F]{32}")
_STACK_KEYS = ("exc_info", "exc_text", "traceback", "stack", "stacktrace", "error.stack_trace")

Encode = Callable[[Any], bytes]


class _Malformed(Exception):
    pass


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise _Malformed
    return value


def _whole(value: Any, bits: int = 64) -> int:
    """JSON for protobuf writes 64-bit integers as strings."""
    if (type(value) is str and _INTEGER.fullmatch(value)) or (
        type(value) is float and value.is_integer()
    ):
        value = int(value)
    if not -(1 << bits - 1) <= _expect(value, int) < 1 << bits - 1:
        raise _Malformed
    return int(value)


def _text(number: int) -> Encode:
    return lambda value: text_field(number, _expect(value, str))


def _integer(number: int, bits: int = 64) -> Encode:
    return lambda value: integer_field(number, _whole(value, bits))


def _boolean(number: int) -> Encode:
    return lambda value: integer_field(number, _expect(value, bool))


def _latency(value: Any) -> bytes:
    if not (match := _LATENCY.fullmatch(_expect(value, str))):
        raise _Malformed
    nanos = int((match[2] or "")[:9].ljust(9, "0"))
    return bytes_field(14, integer_field(1, int(match[1])) + integer_field(2, nanos))


_HTTP_REQUEST = {
    "requestMethod": _text(1),
    "requestUrl": _text(2),
    "requestSize": _integer(3),
    "status": _integer(4, bits=32),
    "responseSize": _integer(5),
    "userAgent": _text(6),
    "remoteIp": _text(7),
    "referer": _text(8),
    "cacheHit": _boolean(9),
    "cacheValidatedWithOriginServer": _boolean(10),
    "cacheLookup": _boolean(11),
    "cacheFillBytes": _integer(12),
    "serverIp": _text(13),
    "latency": _latency,
    "protocol": _text(15),
}
_OPERATION = {"id": _text(1), "producer": _text(2), "first": _boolean(3), "last": _boolean(4)}
_SOURCE_LOCATION = {"file": _text(1), "line": _integer(2), "function": _text(3)}

# A lifter gives the entry's field, and what is left for the payload.
Lifter = Callable[[Any], tuple[bytes, dict[str, Any] | None]]


def _message(number: int, schema: dict[str, Encode], value: Any) -> tuple[bytes, dict[str, Any]]:
    fields, unknown = b"", {}
    for key, item in _expect(value, dict).items():
        if key not in schema:
            unknown[key] = item
        elif item is not None:
            fields += schema[key](item)
    return bytes_field(number, fields) if fields else b"", unknown


def _scalar(encode: Encode) -> Lifter:
    return lambda value: (encode(value), None)


# By LogEntry field number. Where two spellings meet, the second stays in the payload.
_LIFTERS: dict[str, tuple[int, Lifter]] = {
    "httpRequest": (7, partial(_message, 7, _HTTP_REQUEST)),
    _PREFIX + "http_request": (7, partial(_message, 7, _HTTP_REQUEST)),
    _PREFIX + "operation": (15, partial(_message, 15, _OPERATION)),
    _PREFIX + "sourceLocation": (23, partial(_message, 23, _SOURCE_LOCATION)),
    _PREFIX + "spanId": (27, _scalar(_text(27))),
    _PREFIX + "trace_sampled": (30, _scalar(_boolean(30))),
    _PREFIX + "traceSampled": (30, _scalar(_boolean(30))),
}
TIME_KEYS = frozenset(("timestamp", "timestampSeconds", "timeNanos", "time"))
SEVERITY_KEYS = frozenset(("severity", _PREFIX + "severity"))
FIELD_KEYS = frozenset((*_LIFTERS, _INSERT_ID, _LABELS, _TRACE, *_STACK_KEYS))
_SPECIAL_KEYS = TIME_KEYS | SEVERITY_KEYS | FIELD_KEYS


def special_keys_in(payloads: list[dict[str, Any]]) -> set[str]:
    """Those that may have something to lift, in any of the payloads."""
    keys = set().union(*payloads) & _SPECIAL_KEYS
    if "timestamp" in keys and dict not in {type(each.get("timestamp")) for each in payloads}:
        keys.remove("timestamp")  # common as text, which neither of Google's agents lifts
    return keys


def lift_time(payload: dict[str, Any], latest_ns: int) -> int | None:
    """The first good time, in the order of Google's Fluentd plug-in."""
    for keys, read in _TIME_READERS:
        if keys[0] in payload:
            try:
                time_ns = read(payload)
            except _Malformed:
                continue
            if time_ns and _EARLIEST_NS <= time_ns <= latest_ns:
                for key in keys:
                    payload.pop(key, None)
                return time_ns
    return None


def _seconds_and_nanos(seconds: Any, nanos: Any) -> int | None:
    return _whole(seconds) * SECOND + _whole(nanos) if 0 <= _whole(nanos) < SECOND else None


def _timestamp(payload: dict[str, Any]) -> int | None:
    value = payload["timestamp"]
    if type(value) is not dict or not value.keys() <= {"seconds", "nanos"}:
        return None
    return _seconds_and_nanos(value.get("seconds"), value.get("nanos", 0))


_TIME_READERS: list[tuple[tuple[str, ...], Callable[[dict[str, Any]], int | None]]] = [
    (("timestamp",), _timestamp),
    (
        ("timestampSeconds", "timestampNanos"),
        lambda p: _seconds_and_nanos(p["timestampSeconds"], p.get("timestampNanos", 0)),
    ),
    (("timeNanos",), lambda p: _whole(p["timeNanos"])),
    (("time",), lambda p: parse_time(p["time"]) if type(p["time"]) is str else None),
]


@dataclass(slots=True)
class Lifted:
    fields: bytes = b""  # of a LogEntry
    insert_id: bytes | None = None

    def add(self, field: bytes) -> None:
        if len(self.fields) + len(field) > _MAX_LIFTED:
            raise _Malformed
        self.fields += field


def lift_fields(payload: dict[str, Any], project: str, own_labels: dict[str, str]) -> Lifted:
    lifted, filled = Lifted(), set()
    for key in [key for key in payload if key in FIELD_KEYS]:
        value, rest = payload[key], None
        try:
            if key in _LIFTERS:
                number, lift = _LIFTERS[key]
                if number in filled:
                    continue
                field, rest = lift(value)
                lifted.add(field)
                filled.add(number)
            elif key == _TRACE:
                is_bare = _TRACE_ID.fullmatch(_expect(value, str))
                lifted.add(
                    text_field(22, f"projects/{project}/traces/{value}" if is_bare else value)
                )
            elif key == _LABELS:
                lifted.add(_labels(value, own_labels))
            elif key == _INSERT_ID and 0 < len(_expect(value, str)) <= _MAX_ID_LENGTH:
                lifted.insert_id = value.encode()
            else:
                continue
        except _Malformed:
            continue
        if rest:
            payload[key] = rest
        else:
            del payload[key]
    return lifted


def _labels(labels: Any, own: dict[str, str]) -> bytes:
    if len(_expect(labels, dict)) + len(own) > MAX_LABELS:
        raise _Malformed
    for key, value in labels.items():
        if (
            key in own
            or key.startswith((POD_LABEL_PREFIX, "logging.gke.io/", "compute.googleapis.com/"))
            or not 0 < len(key.encode()) <= _MAX_LABEL_KEY
            or len(_expect(value, str).encode()) > _MAX_LABEL_VALUE
        ):
            raise _Malformed
    return pairs_field(11, labels)


def drop_severity(payload: dict[str, Any], severity: Severity) -> None:
    """Removes the keys that spell the entry's severity another way, such as `warn` or 400."""
    for key in SEVERITY_KEYS:
        if key in payload and payload_severity({key: payload[key]}) == severity:
            del payload[key]


def expose_stack_trace(payload: dict[str, Any]) -> None:
    """Error Reporting reads only `stack_trace`, `exception` and `message`, if one is there."""
    if "stack_trace" not in payload and "exception" not in payload:
        for key in _STACK_KEYS:
            if type(trace := payload.get(key)) is str and "\n" in trace:
                payload["stack_trace"] = trace
                return
