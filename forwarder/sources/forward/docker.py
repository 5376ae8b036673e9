"""Reads what Docker's `fluentd` log driver sends as the container output that it is.

The driver sends a record for each line, and for each 16 KiB of a long one. Each container gets a
line decoder, which joins those parts and the lines of a trace. What a decoder holds is saved in the
same commit as the records, so an acknowledged line is never only in memory.
"""

import time
from collections.abc import Iterable
from itertools import groupby
from typing import Any, cast

import msgspec

from forwarder.lines.columns import STREAM_KEYS, STREAM_NAMES
from forwarder.lines.decoder import DecoderState, LineDecoder
from forwarder.lines.metrics.request import MetricRequest
from forwarder.lines.output import Output
from forwarder.lines.severity import payload_severity
from forwarder.model import Batch, Origin, Payload, Severity
from forwarder.model.values import clean
from forwarder.plugin import SourceContext

_PREFIX = "docker/"  # of keys in the saved state
_MAX_CONTAINERS = 256
_MAX_HELD_BYTES = 16 << 20
_LINE_KEYS = {"log", "source", "partial_message", "partial_id", "partial_ordinal", "partial_last"}

Timed = tuple[int, dict[str, Any]]


def is_from_docker(payload: Payload) -> bool:
    """One that has a severity has been through an agent already."""
    return (
        isinstance(payload, dict)
        and isinstance(payload.get("container_id"), str)
        and isinstance(payload.get("log"), str)
        and payload.get("source") in ("stdout", "stderr")
        and "severity" not in payload
    )


class _Saved(msgspec.Struct):
    origin: Origin
    fields: dict[str, Any]
    decoder: DecoderState


class _DriverOutput(Output):
    """Records keep the driver's form: the text is `log`, beside the container's fields."""

    fields: dict[str, Any] = {}

    def add_text(
        self,
        stamp: int,
        stream: str,
        text: str,
        level: Severity,
        rank: int | None,
        why: str,
        joined_by: str | None = None,
    ) -> None:
        record = {"message": text} | ({} if rank is None else {"rank": rank})
        self.add_object(stamp, stream, record, level, why)

    def add_payload(
        self,
        stamp: int,
        stream: str,
        text: str,
        payload: dict[str, Any],
        default: Severity,
        rank: int | None,
        prefix: str,
        search: int,
    ) -> None:
        if search:
            self.search(stamp, text, rank, payload, search, stream)
        self.add_text(stamp, stream, prefix + text, payload_severity(payload) or default, rank, "")

    def add_object(
        self, stamp: int, stream: str, payload: dict[str, Any], level: Severity, why: str
    ) -> None:
        line = {"source": STREAM_NAMES[stream], "log": payload.pop("message")}
        super().add_object(stamp, stream, payload | self.fields | line, level, why)


class DockerLogs:
    def __init__(self, context: SourceContext, request: MetricRequest) -> None:
        self._context, self._request = context, request
        self._decoders: dict[str, LineDecoder] = {}  # the one that was idle longest comes first
        self._held_bytes: dict[str, int] = {}  # of those that have a saved state
        for key, saved in context.load(_PREFIX, _Saved).items():
            self._decoders[key] = self._new_decoder(saved.origin, saved.decoder)
            _output_of(self._decoders[key]).fields = saved.fields
            self._held_bytes[key] = 0

    def add(self, origin: Origin, records: Iterable[Timed]) -> None:
        for fields, run in groupby(records, _fields_of):
            key = f"{_PREFIX}{origin.tag}/{fields['container_id']!s:.64}"
            decoder = self._decoders.pop(key, None) or self._new_decoder(origin, None)
            self._decoders[key], _output_of(decoder).fields = decoder, fields
            self._emit(key, decoder.feed_parts(_part_of(*timed) for timed in run))
            while (
                len(self._decoders) > _MAX_CONTAINERS
                or sum(self._held_bytes.values()) > _MAX_HELD_BYTES
            ):
                self._drop(next(iter(self._decoders)))

    def expire(self) -> None:
        """Sends what has waited in vain for further lines."""
        for key in list(self._held_bytes):
            if batches := self._decoders[key].expire(time.time_ns(), time.monotonic_ns()):
                self._emit(key, batches)
                self._context.commit()

    def _new_decoder(self, origin: Origin, saved: DecoderState | None) -> LineDecoder:
        warn = self._context.warn
        return LineDecoder(origin, self._request, warn, "container", saved, output=_DriverOutput)

    def _drop(self, key: str) -> None:
        decoder = self._decoders[key]
        if decoder.is_waiting:
            decoder.output.warn("too_many_unfinished", "an unfinished record goes out as it is")
        self._emit(key, decoder.finish(time.time_ns()))
        del self._decoders[key]

    def _emit(self, key: str, batches: list[Batch]) -> None:
        decoder, state = self._decoders[key], dict[str, Any]()
        if decoder.is_waiting:
            saved = _Saved(decoder.output.origin, _output_of(decoder).fields, decoder.snapshot())
            packed = msgspec.msgpack.encode(saved)
            state[key], self._held_bytes[key] = msgspec.Raw(packed), len(packed)
        elif self._held_bytes.pop(key, None) is not None:
            state[key] = None
        self._context.emit(*batches, state=state)


def _output_of(decoder: LineDecoder) -> _DriverOutput:
    return cast(_DriverOutput, decoder.output)


def _fields_of(timed: Timed) -> dict[str, Any]:
    fields = {key: value for key, value in timed[1].items() if key not in _LINE_KEYS}
    return cast(dict[str, Any], clean(fields))


def _part_of(time_ns: int, record: dict[str, Any]) -> tuple[int, str, bytes, bool]:
    is_last = record.get("partial_message") != "true" or record.get("partial_last") == "true"
    data = record["log"].encode(errors="replace")
    # With a terminal, a line keeps the first half of its CRLF.
    return time_ns, STREAM_KEYS[record["source"]], data.removesuffix(b"\r" * is_last), is_last
