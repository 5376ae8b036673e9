"""Bytes of a log in, batches out. `run` and `collect` share it."""

from collections.abc import Iterable

import msgspec

from forwarder.lines import katib_form
from forwarder.lines.columns import Lines
from forwarder.lines.encodings import Transcoder
from forwarder.lines.framing import (
    MAX_LINE_SIZE,
    Framer,
    FramerState,
    Framing,
)
from forwarder.lines.metrics.request import MetricRequest, Warn
from forwarder.lines.metrics.state import MetricState
from forwarder.lines.output import STALLED, Output
from forwarder.lines.records import RecordDecoder
from forwarder.lines.runtimes import without_header
from forwarder.lines.spool import Spool
from forwarder.lines.writers import WriterState
from forwarder.model import Batch, Origin
from forwarder.model.logs import to_stamp

UNFINISHED_WAIT = 300.0
_UNFINISHED_TRACE_WAIT = 30.0
_LINES_PER_BATCH = 3072


class DecoderState(Transcoder, omit_defaults=True):
    """All that was read and is in no batch yet. It is saved with the file's position."""

    framer: FramerState = msgspec.field(default_factory=FramerState)
    streams: dict[str, WriterState] = {}
    seen_names: tuple[str, ...] = ()
    has_labels: bool = False
    metrics: MetricState | None = None


class LineDecoder:
    """Times are the caller's, in nanoseconds. `now_ns` is the wall clock, and only stamps lines."""

    def __init__(
        self,
        origin: Origin,
        request: MetricRequest,
        warn: Warn,
        framing: Framing = "auto",
        saved: DecoderState | None = None,
        *,
        max_line_size: int = MAX_LINE_SIZE,
        unfinished_wait: float = UNFINISHED_WAIT,
        spool: Spool | None = None,
        output: type[Output] = Output,
    ) -> None:
        self._state = state = saved or DecoderState()
        self._sniffs = framing == "auto"
        self._framer = Framer(framing, state.framer, max_line_size, spool)
        self._records = records = RecordDecoder(
            origin, request, warn, spool=spool, saved=state.metrics, output=output
        )
        records.writers.has_labels = state.has_labels
        records.writers.restore(state.streams)
        self._wait = unfinished_wait
        self.output, self.retarget, self.configure = (
            records.output,
            records.retarget,
            records.configure,
        )

    @property
    def untimed(self) -> int:
        """How many samples came from lines with no time of their own."""
        return self.output.untimed

    @property
    def seen_names(self) -> tuple[str, ...]:
        """Names that had a number beside them, if the request asks for a survey."""
        extractor = self.output.extractor
        names = (*self._state.seen_names, *(extractor.seen_names if extractor else ()))
        return tuple(dict.fromkeys(names))[:100]

    @property
    def is_waiting(self) -> bool:
        """Something is held, so `expire` has work to do."""
        return self._framer.is_waiting or bool(self._state.undecoded) or self._records.is_waiting

    def sees_metrics_in(self, data: bytes) -> bool:
        """A quick look at bytes that have not been fed, and that may start or end anywhere."""
        if not data or (extractor := self.output.extractor) is None:
            return False
        # What these lines say must not become the context of those that are fed next.
        scout = Output(self.output.origin, extractor.request, lambda reason, message: None)
        texts = data.decode(errors="replace").replace('\\"', '"').split("\n")
        for index in scout.candidates(texts):
            scout.search(0, without_header(texts[index]), None)
            if scout.take_batches():
                return True
        return False

    def feed(self, data: bytes, now_ns: int, *, new_file: bool = False) -> list[Batch]:
        """With `new_file`, `data` starts the next file of a rotated sequence."""
        if self._sniffs:
            if new_file and not self._state.undecoded:
                self._state.encoding = None
            data = self._state.to_utf8(data)
        return self._decode(self._framer.feed(data, now_ns, new_file=new_file))

    def feed_parts(self, parts: Iterable[tuple[int, str, bytes, bool]]) -> list[Batch]:
        """Takes what a runtime has unwrapped: a time, a stream, bytes, and whether a line ends."""
        lines = Lines.empty()
        for time_ns, stream, data, final in parts:
            self._framer.add_fragment(stream, to_stamp(time_ns), data, final, lines)
        return self._decode(lines)

    def expire(self, now_ns: int, monotonic_ns: int | None = None) -> list[Batch]:
        """Call it when there is nothing to read. It gives up on what has waited too long.

        Waits are timed by `monotonic_ns`. Leave it out only if `now_ns` can never be set.
        """
        clock_ns = now_ns if monotonic_ns is None else monotonic_ns
        if self.output.extractor:
            for stamp, stream, frames in self._framer.drawing():
                self._records.decode_frames(stamp, stream, frames, STALLED)
        batches = self._decode(self._framer.expire(now_ns, clock_ns, self._wait * 1e9))
        if not self._framer.has_torn_line:
            self._records.expire(clock_ns, min(self._wait, _UNFINISHED_TRACE_WAIT))
        return batches + self.output.take_batches()

    def finish(self, now_ns: int) -> list[Batch]:
        """The writer has ended, so whatever is held is complete."""
        rest = self._state.to_utf8(b"", final=True) if self._state.undecoded else b""
        batches = self._decode(self._framer.feed(rest, now_ns))
        batches += self._decode(self._framer.finish(now_ns))
        self._records.flush()
        return batches + self.output.take_batches()

    def snapshot(self) -> DecoderState:
        """The live state, not a copy: encode it before the next call."""
        state, writers, output = self._state, self._records.writers, self.output
        state.streams, state.has_labels = writers.save(), writers.has_labels
        state.seen_names, state.metrics = self.seen_names, output.metric_state
        return state

    def _decode(self, lines: Lines) -> list[Batch]:
        batches: list[Batch] = []
        for start in range(0, len(lines.texts), _LINES_PER_BATCH):
            part = lines.part(start, start + _LINES_PER_BATCH)
            batches += katib_form.read_lines(self.output.origin, part)
            self._records.decode_lines(part)
            batches += self.output.take_batches()
        return batches
