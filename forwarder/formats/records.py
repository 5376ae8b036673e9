"""Turns whole lines, or ready payloads, into a batch of records and a batch of samples."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from forwarder.formats import severity as levels
from forwarder.formats import traces
from forwarder.formats.framing import NO_STREAM, STDERR, STDOUT, Lines
from forwarder.formats.metric_lines import Found, MetricExtractor, MetricRequest, Warn
from forwarder.formats.payloads import (
    add_envelope,
    clean,
    decode_quickly,
    parse_object,
    parse_odd_object,
)
from forwarder.formats.progress import last_frame, looks_like_bar
from forwarder.formats.terminal import strip_colours, valid_text
from forwarder.formats.times import own_time
from forwarder.model import (
    SEVERITIES,
    Batch,
    LogBatch,
    MetricBatch,
    Origin,
    Payload,
    Sample,
    Severity,
    TrialUpdate,
)
from forwarder.model.logs import POD_PLACEHOLDER, TEXT, from_stamp, to_stamp

_MAX_ERROR_LENGTH = 16_000
_CANONICAL = frozenset(SEVERITIES)
_CALM = {word: level for word, level in levels.BY_WORD.items() if level not in levels.ALARMING}
# Matches a level marker, with its word as the last group, or else any line that needs care.
_match_notable = re.compile(
    rf"(?:{levels.MARKER})|(?![a-z]++\ [a-z]++\ )(?:{traces.START}|[\ \t\ufeff]++\{{|\S*:\d+:\ )",
    re.VERBOSE | re.ASCII,
).match


class _Text(msgspec.Struct, gc=False, omit_defaults=True):
    message: str
    severity: str
    stream: str | None = None
    kubernetes: float | None = None


class StreamState(msgspec.Struct, omit_defaults=True):
    held: list[traces.Held] = []
    after_warning: bool = False  # Python follows a warning with its line of source


class _Stream:
    __slots__ = ("busy", "default", "joiner", "name", "state")

    def __init__(self, name: str | None, state: StreamState, decoder: "RecordDecoder") -> None:
        self.name, self.state = name, state
        self.default: Severity = "ERROR" if name == "stderr" else "INFO"
        self.joiner = traces.TraceJoiner(state.held, partial(decoder._add_joined, self))
        self.busy = bool(state.held or state.after_warning)


class RecordDecoder:
    """`states` is kept up to date, and is what to save."""

    def __init__(
        self,
        origin: Origin,
        request: MetricRequest,
        warn: Warn,
        states: dict[str, StreamState] | None = None,
    ) -> None:
        self._warn = warn
        self._streams = {
            key: _Stream(name, (states or {}).get(key) or StreamState(), self)
            for key, name in ((STDOUT, "stdout"), (STDERR, "stderr"), (NO_STREAM, None))
        }
        self._held = [stream.state.held for stream in self._streams.values()]
        self.extractor: MetricExtractor | None = None
        self.untimed = 0
        self._items: list[Any] = []
        self._flags = bytearray()
        self._samples: list[Sample] = []
        self._error: str | None = None
        self.retarget(origin, request)

    def retarget(self, origin: Origin, request: MetricRequest) -> None:
        self.origin = origin
        self._pod = POD_PLACEHOLDER if origin.pod else None
        if not request:
            self.extractor = None
        elif self.extractor is None or self.extractor.request != request:
            where = origin.path or origin.tag or origin.source
            self.extractor = MetricExtractor(request, self._warn, where)

    @property
    def states(self) -> dict[str, StreamState]:
        return {key: stream.state for key, stream in self._streams.items() if stream.busy}

    @property
    def is_waiting(self) -> bool:
        return any(self._held)

    def decode_lines(self, lines: Lines) -> None:
        """The hot loop. Ordinary lines are finished here; the others go to `_decode_with_care`."""
        streams, pod, texts = self._streams, self._pod, lines.texts
        add, flag = self._items.append, self._flags.append
        odd = lines.has_controls
        index = -1
        for stamp, key, text in zip(lines.stamps, lines.streams, texts, strict=True):
            index += 1
            stream = streams[key]
            if stream.busy or (odd and (index in lines.pieces or "\r" in text or "\x1b" in text)):
                pass
            elif text[:1] == "{":
                try:
                    record = decode_quickly(text)
                    if (
                        record.get("severity") in _CANONICAL
                        and pod
                        and key
                        and "stream" not in record
                        and "kubernetes" not in record
                    ):
                        record["stream"] = stream.name
                        record["kubernetes"] = pod
                        add(stamp)
                        add(record)
                        flag(0)
                    else:
                        self._add_object(stream, stamp, record)
                    continue
                except (ValueError, TypeError):
                    pass
            elif text[-2:] != "):":
                if (match := _match_notable(text)) is not None:
                    level = _CALM.get(match[match.lastindex or 0])
                elif key == STDERR and looks_like_bar(text):
                    level = "INFO"
                else:
                    level = None if "Warning: " in text else stream.default
                if level:
                    add(stamp)
                    add(_Text(text, level, stream.name, pod))
                    flag(TEXT)
                    continue
            if index in lines.pieces:
                self._end_traces(stream)
                self._add_joined(
                    stream, traces.Joined(stamp, text, None, piece=lines.pieces[index])
                )
                texts[index] = ""
            else:
                texts[index] = self._decode_with_care(stream, stamp, text)
        if self.extractor:
            self._extract(self.extractor, lines)

    def decode_payloads(
        self,
        payloads: Iterable[tuple[int, Payload]],
        stream: str | None = None,
        trusted: bool = False,
    ) -> list[Batch]:
        """Each payload is a record by itself. A trusted one keeps its own envelope."""
        target = self._streams[{"stdout": STDOUT, "stderr": STDERR}.get(stream or "", NO_STREAM)]
        for time_ns, payload in payloads:
            stamp = to_stamp(time_ns)
            if isinstance(payload, str):
                text = valid_text(payload)
                if (parsed := parse_object(text)) is None:
                    self._add_text(target, stamp, text, _text_severity(strip_colours(text)))
                    if self.extractor:
                        self._add_samples(from_stamp(stamp), self.extractor.from_text(text))
                    continue
                payload = parsed
            record = clean(payload)
            if self.extractor:
                self._add_samples(from_stamp(stamp), self.extractor.from_object(record))
            self._add_sent_object(target, stamp, record, trusted and not self._pod)
        return self.take_batches()

    def expire(self, now_ns: int, unfinished_wait_ns: float) -> None:
        for stream in self._streams.values():
            if stream.busy:
                stream.joiner.expire(now_ns, unfinished_wait_ns)
                stream.busy = bool(stream.state.held or stream.state.after_warning)

    def flush(self) -> None:
        for stream in self._streams.values():
            self._end_traces(stream)

    def take_batches(self) -> list[Batch]:
        batches: list[Batch] = []
        if self._flags:
            batches.append(LogBatch.pack(self.origin, self._items, self._flags))
            self._items, self._flags = [], bytearray()
        if self._samples or self._error:
            update = TrialUpdate(error=self._error) if self._error else None
            batches.append(MetricBatch(self.origin, self._samples, update))
            self._samples, self._error = [], None
        return batches

    def _end_traces(self, stream: _Stream) -> None:
        stream.joiner.flush()
        stream.busy = stream.state.after_warning = False

    def _decode_with_care(self, stream: _Stream, stamp: int, text: str) -> str:
        """Returns the text in which to look for metrics: none in a trace, as it quotes code."""
        state = stream.state
        after_warning, state.after_warning = state.after_warning, False
        frame = last_frame(text) if "\r" in text else None
        text = text if frame is None else frame
        plain = strip_colours(text)
        searchable = text
        if state.held and stream.joiner.offer(stamp, text, plain):
            searchable = ""
        elif "{" in text and (payload := parse_odd_object(text)) is not None:
            self._add_object(stream, stamp, clean(payload))
        else:
            level = levels.marked_severity(plain)
            if phase := stream.joiner.begin(stamp, text, plain, level):
                searchable = text if phase in ("lead", "java_header") or frame else ""
            elif not level and after_warning and plain.startswith("  "):
                self._add_text(stream, stamp, text, "WARNING")
                searchable = ""
            else:
                state.after_warning = levels.is_python_warning(plain)
                level = level or _text_severity(plain) or ("INFO" if frame else None)
                self._add_text(stream, stamp, text, level)
        stream.busy = bool(state.held or state.after_warning)
        return searchable

    def _add_text(self, stream: _Stream, stamp: int, text: str, level: Severity | None) -> None:
        self._items += stamp, _Text(text, level or stream.default, stream.name, self._pod)
        self._flags.append(TEXT)

    def _add_object(
        self, stream: _Stream, stamp: int, payload: dict[str, Any], level: Severity | None = None
    ) -> None:
        level = level or levels.payload_severity(payload) or stream.default
        self._flags.append(add_envelope(payload, level, stream.name, bool(self._pod)))
        self._items += stamp, payload

    def _add_sent_object(
        self, stream: _Stream, stamp: int, record: dict[str, Any], keep_envelope: bool
    ) -> None:
        """Senders put a text line under `message` or `log`, so its marker counts too."""
        level = levels.payload_severity(record)
        if not level and isinstance(text := record.get("message", record.get("log")), str):
            level = _text_severity(strip_colours(text))
        envelope = {}
        if keep_envelope:
            envelope = {key: record.pop(key) for key in ("stream", "kubernetes") if key in record}
            level = level or ("ERROR" if envelope.get("stream") == "stderr" else None)
        self._add_object(stream, stamp, record, level)
        record.update(envelope)

    def _add_joined(self, stream: _Stream, joined: traces.Joined) -> None:
        if joined.piece:
            marked = {
                "message": joined.text,
                "piece": joined.piece[0],
                "last_piece": joined.piece[1],
            }
            self._add_object(stream, joined.stamp, marked, joined.severity or stream.default)
            if joined.piece[0] == 1:
                where = self.origin.path or self.origin.tag
                self._warn("too_long", f"{where}: a line or trace past its limit comes in pieces")
        else:
            self._add_text(stream, joined.stamp, joined.text, joined.severity)
        if joined.is_trace and self.extractor:
            self._error = strip_colours(joined.text[-_MAX_ERROR_LENGTH:])

    def _extract(self, extractor: MetricExtractor, lines: Lines) -> None:
        for index in extractor.candidates(lines.texts):
            text = lines.texts[index]
            payload = parse_object(text) if "{" in text else None
            found = (
                extractor.from_text(text)
                if payload is None
                else extractor.from_object(payload, text)
            )
            if not found:
                continue
            time_ns = None
            if lines.streams[index] == NO_STREAM:
                time_ns = own_time(text if payload is None else payload)
                self.untimed += len(found) if time_ns is None else 0
            self._add_samples(time_ns or from_stamp(lines.stamps[index]), found)

    def _add_samples(self, time_ns: int, found: Found) -> None:
        self._samples += [Sample(time_ns, *sample) for sample in found]


def _text_severity(plain: str) -> Severity | None:
    if level := levels.marked_severity(plain):
        return level
    if "Traceback (most recent call last):\n" in plain:
        return "ERROR"
    if levels.is_python_warning(plain):
        return "WARNING"
    return "INFO" if looks_like_bar(plain) else None
