"""Collects one log's finished records and samples, and packs them into batches."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from forwarder.lines.columns import NO_STREAM, STREAM_NAMES
from forwarder.lines.metrics.request import MetricRequest, Warn
from forwarder.lines.metrics.state import MetricState
from forwarder.lines.payloads import move_own_keys
from forwarder.lines.severity import find_severity
from forwarder.model import Batch, LogBatch, MetricBatch, Origin, Sample, Severity
from forwarder.model.logs import POD_PLACEHOLDER, TEXT, from_stamp, to_stamp
from forwarder.model.times import own_time
from forwarder.text import strip_colours

if TYPE_CHECKING:
    from forwarder.lines.metrics.extractor import MetricExtractor

# How a line is searched for samples: as it stands, or without a last frame that may be cut,
# or so and provisionally, since its writer may yet redraw it. Zero is for not at all.
WHOLE, CUT, STALLED = 1, 2, 3
# Objects are packed and freed while they are still in the CPU's cache.
_PACK_EVERY = 64


class _Text(msgspec.Struct, gc=False, omit_defaults=True):
    message: str
    severity: str
    stream: str | None = None
    rank: int | None = None
    kubernetes: float | None = None


class Output:
    """`why` names the rule that gave a severity. It and `joined_by` are for `forwarder explain`."""

    def __init__(
        self, origin: Origin, request: MetricRequest, warn: Warn, saved: MetricState | None = None
    ) -> None:
        self._warn = warn
        self.extractor: MetricExtractor | None = None
        self._saved = saved
        self.untimed = 0  # samples from lines with no time of their own
        self._items: list[Any] = []  # stamp, record, stamp, record
        self._flags: list[int] = []
        self._packed: list[LogBatch] = []  # the records before those
        self._searches: list[tuple[Any, ...]] = []
        self.samples: list[Sample] = []
        self.retarget(origin, request)

    def retarget(self, origin: Origin, request: MetricRequest) -> None:
        self.origin = origin
        self._pod = POD_PLACEHOLDER if origin.pod else None
        if not request:
            self.extractor = None
        elif self.extractor is None or self.extractor.request != request:
            # Its rules take a tenth of the agent's start, and many nodes are asked for no metric.
            from forwarder.lines.metrics.extractor import MetricExtractor

            self.extractor = MetricExtractor(request, self._warn, self.where, self.metric_state)

    @property
    def metric_state(self) -> MetricState | None:
        """What was saved is kept while nothing is asked for, since a pod's request comes late."""
        return self.extractor.state if self.extractor else self._saved

    @property
    def where(self) -> str:
        return self.origin.path or self.origin.tag or self.origin.source

    def warn(self, reason: str, message: str) -> None:
        self._warn(reason, f"{self.where}: {message}")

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
        self._items.append(stamp)
        self._items.append(_Text(text, level, STREAM_NAMES[stream], rank, self._pod))
        self._flags.append(TEXT)

    def add_object(
        self, stamp: int, stream: str, payload: dict[str, Any], level: Severity, why: str
    ) -> None:
        """The payload must be clean, and becomes the record. It keeps its own values.

        It is not packed before the next call, so the caller may still add to it.
        """
        if len(self._flags) >= _PACK_EVERY:
            self._pack()
        flags, name = 0, STREAM_NAMES[stream]
        if (
            "stream" in payload
            or "kubernetes" in payload
            or payload.get("severity", level) != level
        ):
            flags = move_own_keys(payload, level, name)
        payload["severity"] = level
        if name:
            payload["stream"] = name
        if self._pod:
            payload["kubernetes"] = POD_PLACEHOLDER
        self._items.append(stamp)
        self._items.append(payload)
        self._flags.append(flags)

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
        """A line that is a JSON object, behind a launcher's prefix if it has one."""
        level, why = find_severity(payload) or (default, "")
        if search:
            self.search(stamp, text, rank, payload, search, stream)
        if not stream:
            stamp = own_stamp(stream, payload) or stamp
        if prefix:
            payload.setdefault("launcher_prefix", strip_colours(prefix).strip())
            if rank is not None:
                payload.setdefault("rank", rank)
        self.add_object(stamp, stream, payload, level, why)

    def add_failed(
        self, stamp: int, stream: str, text: str, level: Severity, error: Exception
    ) -> None:
        self.blame(error, "it goes out as plain text")
        self.add_text(stamp, stream, text, level, None, "a failed rule")

    def add_piece(
        self, stamp: int, stream: str, text: str, level: Severity, piece: tuple[int, bool]
    ) -> None:
        number, is_last = piece
        marked = {"message": text, "piece": number, "last_piece": is_last}
        self.add_object(stamp, stream, marked, level, "")
        if number == 1:
            self.warn("too_long", "a line or trace past its limit comes in pieces")

    def candidates(self, texts: list[str]) -> Sequence[int]:
        """The indexes of the lines that are worth searching for metrics."""
        try:
            return self.extractor.candidates(texts) if self.extractor else ()
        except Exception:  # the line at fault is reported when it is searched
            return range(len(texts))

    def search(
        self,
        stamp: int,
        text: str,
        rank: int | None,
        payload: dict[str, Any] | None = None,
        how: int = WHOLE,
        stream: str | None = None,
    ) -> None:
        """Queues a line for `take_batches` to search. The rules run faster in one stretch."""
        if self.extractor:
            if payload is not None:
                payload = payload.copy()  # without the envelope that it is about to get
            self._searches.append((stamp, text, rank, payload, how, stream))

    def _take_samples(
        self,
        stamp: int,
        text: str,
        rank: int | None,
        payload: dict[str, Any] | None,
        how: int,
        stream: str | None,
    ) -> None:
        """If the stream is a plain file's, the line's own time counts."""
        if not (extractor := self.extractor):
            return
        try:
            if payload is None:
                found = extractor.from_text(text, rank, finished=how == WHOLE)
            else:
                found = extractor.from_object(payload, text, rank)
            if not found:
                return
            time_ns = None
            if stream == NO_STREAM:
                time_ns = own_time(strip_colours(text[:200]) if payload is None else payload)
                self.untimed += len(found) if time_ns is None else 0
            time_ns, provisional = time_ns or from_stamp(stamp), how == STALLED
            for name, value, step in found:
                self.samples.append(Sample(time_ns, name, value, step, rank, provisional))
        except Exception as error:
            self.blame(error, "it gives no samples")

    def blame(self, error: Exception, outcome: str) -> None:
        advice = "this is a bug in forwarder, so please report it"
        self.warn(
            "rule_failed", f"a rule failed on a line, so {outcome} ({error!r:.200}); {advice}"
        )

    def take_batches(self) -> list[Batch]:
        batches: list[Batch] = []
        if self._flags:
            self._pack()
        if self._packed:
            batches.append(LogBatch.joined(self.origin, self._packed))
            self._packed = []
        for search in self._searches:
            self._take_samples(*search)
        self._searches.clear()
        if self.samples:
            batches.append(MetricBatch(self.origin, self.samples))
            self.samples = []
        return batches

    def _pack(self) -> None:
        self._packed.append(LogBatch.pack(self.origin, self._items, self._flags))
        self._items, self._flags = [], []


def own_stamp(stream: str, line: str | dict[str, Any]) -> int | None:
    """No runtime has timed a plain file's lines, so their own times count."""
    time_ns = own_time(line) if stream == NO_STREAM else None
    return None if time_ns is None else to_stamp(time_ns)
