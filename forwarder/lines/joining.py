"""Holds the lines that may belong together, and sends them out when their record is complete."""

from abc import ABC, abstractmethod

from forwarder.lines import traces
from forwarder.lines.columns import NO_STREAM, STDERR
from forwarder.lines.launchers import behind_prefix
from forwarder.lines.output import Output, own_stamp
from forwarder.lines.payloads import parse_clean_object
from forwarder.lines.spool import Spool
from forwarder.lines.trace_rules import DONE, JSON_RULE, WARNING_RULE
from forwarder.lines.traces import MAX_TRACE_SIZE, MULTILINE, PHASES, Held
from forwarder.lines.writers import MAX_HELD, Writer, Writers, is_stale
from forwarder.model import Severity
from forwarder.text import strip_colours

Verdict = tuple[Severity, str]  # a severity, and the rule that gave it

_MAX_INTERRUPTIONS = 8


class Joiner(ABC):
    """The half of `RecordDecoder` that deals with records of several lines."""

    def __init__(self, output: Output, spool: Spool | None) -> None:
        self.output, self._spool = output, spool
        self.writers = Writers()
        self._holding = self.writers.holding

    @abstractmethod
    def _decode_again(self, stamp: int, stream: str, text: str, assumed: Verdict | None) -> None:
        """Decodes a line that was held, and turned out to be no part of the record."""

    @property
    def is_waiting(self) -> bool:
        return bool(self._holding)

    def expire(self, monotonic_ns: int, longest_wait: float) -> None:
        """Sends what has not grown for its phase's wait, counted from an earlier call."""
        for writer in self._holding[:]:
            if (held := writer.held) is None:
                continue
            if held.idle_since is None:
                held.idle_since = monotonic_ns
            elif monotonic_ns - held.idle_since >= (PHASES[held.phase].wait or longest_wait) * 1e9:
                self._close(writer)

    def flush(self) -> None:
        while self._holding:
            self._close(self._holding[0])

    def _begin(self, writer: Writer, held: Held) -> None:
        while writer.held:
            self._close(writer)
        if len(self._holding) >= MAX_HELD:
            self._close(self._holding[0])
        held.rank, held.last_stamp, held.size = writer.rank, held.stamp, len(held.lines[0])
        self.writers.hold(writer, held)
        held.prove(traces.proven_rule(held.phase))

    def _continues(self, writer: Writer, stamp: int, text: str, body: str) -> bool:
        """Takes a line that continues what its writer holds. Otherwise, sends what it ends."""
        while held := writer.held:
            is_unfinished = PHASES[held.phase].wait is None
            if (is_unfinished or not is_stale(held, stamp)) and self._take(
                writer, stamp, text, body
            ):
                return True
            # Another thread's message does not end a trace that is known to go on.
            held.foreign_lines += 1
            is_interrupted = is_unfinished and held.has_header and not traces.find_start(body)
            if is_interrupted and held.foreign_lines <= _MAX_INTERRUPTIONS:
                return False
            self._close(writer)
        if not self._holding:
            return False
        if not body:
            return self._is_blank_of_a_ranks_trace(writer, stamp, text)
        return self._continues_a_ranks_message(writer, stamp, text, body)

    def _is_blank_of_a_ranks_trace(self, writer: Writer, stamp: int, text: str) -> bool:
        """torch leaves its prefix off the blank lines of a traceback."""
        owners = [
            (held.last_stamp, place, other)
            for place, other in enumerate(self._holding)
            if other.rank is not None and other.stream == writer.stream
            if (held := other.held) and held.rule and held.lines and held.lines[-1].startswith(text)
        ]
        return bool(owners) and self._take(max(owners)[-1], stamp, text, "")

    def _continues_a_ranks_message(self, writer: Writer, stamp: int, text: str, body: str) -> bool:
        """A prefix that a logger wrote stands only on the first line of its message."""
        other = self._holding[-1]
        if writer.process or other.rank is None or other.stream != writer.stream:
            return False
        held = other.held
        if (
            not held
            or held.phase not in ("lead", "warning")
            or held.maybe
            or not traces.find_start(body)
        ):
            return False
        if is_stale(held, stamp) or not self._take(other, stamp, text, body):
            return False
        self.writers.hold(writer, self.writers.release(other))
        return True

    def _take(self, writer: Writer, stamp: int, text: str, body: str) -> bool:
        held, stream = writer.held, writer.stream
        assert held is not None
        phase = traces.next_phase(
            held, body, stream == STDERR, None if stream == NO_STREAM else stamp
        )
        if phase is None:
            return False
        is_proven = phase and PHASES[phase].proven and held.rule != WARNING_RULE
        if not is_proven and len(text) > traces.MAX_LINE_IN_DOUBT:
            return False
        held.last_stamp, held.idle_since, held.foreign_lines = stamp, None, 0
        if phase and phase != held.phase:
            held.phase = phase
            held.prove(traces.proven_rule(phase))
        if is_proven:
            while held.maybe:
                self._append(writer, held, *held.maybe.pop(0))
            self._append(writer, held, stamp, text)
        else:
            held.maybe.append((stamp, text))
        if phase == DONE:
            self._close(writer)
        return True

    def _append(self, writer: Writer, held: Held, stamp: int, line: str) -> None:
        if held.size + len(line) > MAX_TRACE_SIZE:
            held.pieces += 1
            self._send(writer, held, (held.pieces, False))
            held.stamp = stamp
        held.lines.append(line)
        held.size += len(line) + 1

    def _make_way(self, writer: Writer, stamp: int) -> None:
        for other in self.writers.ended_by(writer, stamp):
            if other.held:
                self._close(other)

    def _close(self, writer: Writer) -> None:
        if writer is not self._holding[0] and writer.held:
            self._make_way(writer, writer.held.stamp)
        if writer.held is None:
            return
        held = self.writers.release(writer)
        self._send(writer, held, (held.pieces + 1, True) if held.pieces else None)
        if held.rule:
            writer.last = None
        is_warning = held.rule == WARNING_RULE and held.phase == DONE
        for stamp, line in held.maybe:
            assumed: Verdict | None = ("WARNING", WARNING_RULE) if is_warning else None
            self._decode_again(stamp, writer.stream, line, assumed)

    def _send(self, writer: Writer, held: Held, piece: tuple[int, bool] | None) -> None:
        text = held.take_text(self._spool)
        try:
            self._send_text(writer, held, text, piece)
        except Exception as error:
            self.output.add_failed(held.stamp, writer.stream, text, held.severity, error)

    def _send_text(
        self, writer: Writer, held: Held, text: str, piece: tuple[int, bool] | None
    ) -> None:
        output, stream, level, rank = self.output, writer.stream, held.severity, held.rank
        said = text
        if writer.process or rank is not None:
            said = "\n".join(map(behind_prefix, text.split("\n")))
        is_json = held.rule == JSON_RULE or held.phase == MULTILINE
        if is_json and not piece and (payload := parse_clean_object(said)) is not None:
            prefix = text[: len(text) - len(behind_prefix(text))] if writer.process else ""
            search = held.rule == JSON_RULE
            output.add_payload(held.stamp, stream, said, payload, level, rank, prefix, search)
            return
        if held.rule == JSON_RULE and not piece:
            first, *others = text.split("\n")
            output.add_text(held.stamp, stream, first, level, rank, held.why)
            held.maybe[:0] = [(held.stamp, line) for line in others]
            return
        stamp = own_stamp(stream, strip_colours(said)) or held.stamp
        if piece:
            output.add_piece(stamp, stream, text, level, piece)
        else:
            output.add_text(stamp, stream, text, level, rank, held.why, held.rule)
