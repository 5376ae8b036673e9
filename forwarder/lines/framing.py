"""Cuts UTF-8 bytes into whole lines: CRI records, Docker's json-file records, or plain text.

Fragments join within their stream, as bytes, since the runtime cuts even inside a character.
The lines are the same however the bytes are cut into reads.
"""

from collections.abc import Iterator
from typing import Literal

import msgspec

from forwarder.lines.columns import NO_STREAM, STDOUT, Lines, Odd
from forwarder.lines.progress import may_end_in_a_cut_frame
from forwarder.lines.runtimes import Records, starts_record, unwrap
from forwarder.lines.spool import HELD_IN_MEMORY, Spool, Spooled
from forwarder.lines.unfinished_bars import (
    END_SIZE,
    HEAD_SIZE,
    has_only_cr_line_ends,
    is_bar,
    last_frames,
    launchers_prefix,
    start_of_last_frames,
)
from forwarder.model.logs import to_stamp
from forwarder.model.times import SECOND

Framing = Literal["auto", "container"]

MAX_LINE_SIZE = 4 << 20
_PIECE_SIZE = 1 << 20
_MAX_RAW_TAIL = 1 << 20
_FRAGMENT_SIZE = 16 << 10  # at which the runtimes cut a line
_TRIM_BARS_AT = 64 << 10
_UNTIMED_GAP_NS = 1000  # Katib's database keeps microseconds
_CLOCK_STEP_NS = 10 * SECOND


class Unfinished(msgspec.Struct, omit_defaults=True):
    stamp: int
    data: bytearray
    pieces: int = 0
    idle_since: int | None = None
    spooled: Spooled | None = None  # what follows the head of `data`
    last_stamp: int = 0
    is_cut: bool = False  # it ends where the runtime's buffer did


class FramerState(msgspec.Struct, omit_defaults=True):
    tail: bytearray = bytearray()  # after the file's last newline
    tail_idle_since: int | None = None
    spilled: tuple[str, bool] | None = None  # a huge tail's stream, and whether it ends a line
    unfinished: dict[str, Unfinished] = {}
    last_untimed_ns: int = 0
    saved_with_crlf: bool | None = None
    tail_spooled: Spooled | None = None


class Framer:
    def __init__(
        self, framing: Framing, state: FramerState, max_line_size: int, spool: Spool | None = None
    ) -> None:
        self.state, self._limit, self._spool = state, max_line_size, spool
        self._plain_stream = STDOUT if framing == "container" else NO_STREAM
        self._short = min(max_line_size, END_SIZE)  # a line that is surely all in memory
        self._now = 0
        if framing == "container":
            state.saved_with_crlf = False
        state.tail_idle_since = None
        for line in state.unfinished.values():
            line.idle_since = None

    @property
    def is_waiting(self) -> bool:
        return bool(self.state.tail or self.state.unfinished)

    @property
    def has_torn_line(self) -> bool:
        """The file ends inside a line that may continue a trace, as a bar cannot."""
        return bool(self.state.tail) and b"\r" not in self.state.tail[-END_SIZE:-1]

    def feed(self, data: bytes, now_ns: int, *, new_file: bool = False) -> Lines:
        state, self._now, lines = self.state, now_ns, Lines.empty()
        state.tail_idle_since = None
        if new_file and state.tail and starts_record(data):
            data = b"\n" + data  # the last file ended in a torn record
        end = data.rfind(b"\n") + 1
        if end:
            self._read(b"".join((b"\n", self._take_tail(), memoryview(data)[:end])), lines)
        state.tail += memoryview(data)[end:]
        size = len(state.tail) + (state.tail_spooled.size if state.tail_spooled else 0)
        if size > min(_MAX_RAW_TAIL, max(self._limit, _TRIM_BARS_AT)):
            self._read(b"\n" + self._take_tail() + b"\n", lines, spills=True)
        state.tail_spooled = self._spool_middle(state.tail, state.tail_spooled)
        for line in state.unfinished.values():
            line.spooled = self._spool_middle(line.data, line.spooled)
        return lines

    def expire(self, now_ns: int, monotonic_ns: int, wait_ns: float) -> Lines:
        """Gives up on lines that have not grown since a call at least `wait_ns` ago."""
        state, self._now, lines = self.state, now_ns, Lines.empty()
        if state.tail:
            state.tail_idle_since = state.tail_idle_since or monotonic_ns
            if monotonic_ns - state.tail_idle_since >= wait_ns:
                return self.finish(now_ns, "stalled")
            return lines
        for stream, line in list(state.unfinished.items()):
            line.idle_since = line.idle_since or monotonic_ns
            if monotonic_ns - line.idle_since >= wait_ns:
                self._give_up(stream, "stalled", lines)
        return lines

    def finish(self, now_ns: int, why: Literal["cut", "stalled"] = "cut") -> Lines:
        state, self._now, lines = self.state, now_ns, Lines.empty()
        tail = self._take_tail()
        if state.saved_with_crlf is None and has_only_cr_line_ends(tail):
            self._read(b"\n" + tail.removesuffix(b"\r").replace(b"\r", b"\n") + b"\n", lines)
        elif tail:
            self._read(b"\n" + tail + b"\n", lines, spills=True)
            if (
                line := state.unfinished.get(state.spilled[0] if state.spilled else "")
            ) is not None:
                line.is_cut = False
        state.spilled = None
        for stream in sorted(state.unfinished, key=lambda stream: state.unfinished[stream].stamp):
            self._give_up(stream, why, lines)
        return lines

    def drawing(self) -> Iterator[tuple[int, str, str]]:
        """The stamp, stream and last frames of each bar that has grown since the last `expire`."""
        state = self.state
        if not self._now:  # nothing has been read since the state was saved
            return
        is_plain = not (starts_record(state.tail) or state.spilled) or state.spilled == ("", True)
        if state.tail and state.tail_idle_since is None and is_plain:
            start = state.unfinished[NO_STREAM].data if state.spilled else state.tail
            if frames := last_frames(start, state.tail):
                yield to_stamp(self._now), self._plain_stream, frames
            return
        for stream, line in state.unfinished.items():
            if line.idle_since is None and (frames := last_frames(line.data, line.data)):
                yield line.last_stamp, stream, frames

    def _read(self, whole: bytes, lines: Lines, *, spills: bool = False) -> None:
        """`whole` starts and ends with a newline. With `spills`, it is a record's first part."""
        state = self.state
        if state.saved_with_crlf is None and not spills:
            state.saved_with_crlf = whole[whole.index(b"\n", 1) - 1] == ord("\r")
        if state.saved_with_crlf and not spills:
            whole = whole.replace(b"\r\n", b"\n")
        if state.spilled:
            (stream, final), end = state.spilled, whole.index(b"\n", 1)
            state.spilled = state.spilled if spills else None
            self.add_fragment(stream, 0, whole[1:end], final and not spills, lines)
            whole = whole[end:]
        try:
            records, is_simple = unwrap(whole), len(whole) <= self._limit and not spills
        except UnicodeDecodeError:  # perhaps only a character that two fragments share
            records, is_simple = unwrap(whole, "surrogateescape"), False
        if is_simple and not state.unfinished and all(records.streams) and all(records.ends_line):
            lines.extend(*records[:3])  # there is nothing to stamp or to join
        else:
            self._join(records, lines, is_simple, spills)

    def _join(self, records: Records, lines: Lines, is_simple: bool, spills: bool) -> None:
        """Stamps the lines that are no records, and joins fragments."""
        state, (stamps, streams, texts, _) = self.state, lines
        for stamp, stream, text, final in zip(*records, strict=True):
            if not stream:
                stamp, stream = self._untimed_stamp(), self._plain_stream
                if is_simple and not stream:
                    text = text.removesuffix("\r")
            if final and is_simple and stream not in state.unfinished:
                stamps.append(stamp)
                streams.append(stream)
                texts.append(text)
                continue
            if spills:
                state.spilled, final = (stream, final), False
            self.add_fragment(stream, stamp, text.encode(errors="surrogateescape"), final, lines)

    def _untimed_stamp(self) -> int:
        """The time of reading. It increases from line to line, unless the clock was set back."""
        state = self.state
        time_ns = state.last_untimed_ns + _UNTIMED_GAP_NS
        if not 0 < time_ns - self._now < _CLOCK_STEP_NS:
            time_ns = self._now
        state.last_untimed_ns = time_ns
        return to_stamp(time_ns)

    def add_fragment(self, stream: str, stamp: int, data: bytes, final: bool, lines: Lines) -> None:
        """Adds to a stream's unfinished line, and moves what that completes to `lines`."""
        unfinished, stamp = self.state.unfinished, stamp or self._untimed_stamp()
        if (line := unfinished.get(stream)) is None:
            line = unfinished[stream] = Unfinished(stamp, bytearray())
        line.data += data
        line.last_stamp, line.idle_since, line.is_cut = stamp, None, len(data) == _FRAGMENT_SIZE
        size = len(line.data) + (line.spooled.size if line.spooled else 0)
        if size > self._short or line.pieces:
            self._shorten(stream, line, size, b"\r" in data, final, lines)
        if final and stream == NO_STREAM and line.data.endswith(b"\r"):
            del line.data[-1]
        if final:
            del unfinished[stream]
            odd = Odd("piece", (line.pieces + 1, True)) if line.pieces else None
            lines.add(line.stamp, stream, line.data, odd)

    def _shorten(
        self, stream: str, line: Unfinished, size: int, is_redrawn: bool, final: bool, lines: Lines
    ) -> None:
        """Drops a long bar's old frames, and sends what is past the limit in pieces."""
        is_long = size > (self._limit if final else min(self._limit, _TRIM_BARS_AT))
        if is_long and is_redrawn and not line.pieces and is_bar(line.data):
            self._drop_old_frames(stream, line, lines)
        piece_size = min(self._limit, _PIECE_SIZE)
        if final or size > (piece_size if line.pieces else self._limit):
            self._unspool(line.data, line.spooled)
        while len(line.data) > (piece_size if line.pieces else self._limit):
            ends = range(piece_size, piece_size - 4, -1)
            cut = next((end for end in ends if line.data[end] >> 6 != 2), piece_size)
            line.pieces += 1
            lines.add(line.stamp, stream, line.data[:cut], Odd("piece", (line.pieces, False)))
            del line.data[:cut]

    def _give_up(self, stream: str, why: Literal["cut", "stalled"], lines: Lines) -> None:
        """A last line often has no newline. Only a bar, or a full buffer, may end in mid-number."""
        line = self.state.unfinished[stream]
        end = line.data[-END_SIZE:].decode(errors="replace")
        is_cut = line.is_cut or may_end_in_a_cut_frame(end, flushed=stream != NO_STREAM)
        self.add_fragment(stream, line.stamp, b"", True, lines)
        if is_cut:
            lines.odd.setdefault(len(lines.texts) - 1, Odd(why))

    def _drop_old_frames(self, stream: str, line: Unfinished, lines: Lines) -> None:
        """A bar can be redrawn for days without a newline. Only its last frames are kept."""
        self._unspool(line.data, line.spooled)
        start = start_of_last_frames(line.data)
        lines.add(line.last_stamp, stream, line.data[:start], Odd("old frames"))
        del line.data[len(launchers_prefix(line.data)) : start]

    def _take_tail(self) -> bytes:
        state = self.state
        self._unspool(state.tail, state.tail_spooled)
        tail, state.tail = bytes(state.tail), bytearray()
        return tail

    def _spool_middle(self, data: bytearray, spooled: Spooled | None) -> Spooled | None:
        """A line's head and its end stay in memory, since they tell what kind it is."""
        if self._spool and len(data) > HELD_IN_MEMORY:
            spooled = spooled or Spooled()
            spooled.put(self._spool, bytes(data[HEAD_SIZE:-END_SIZE]))
            del data[HEAD_SIZE:-END_SIZE]
        return spooled if spooled and spooled.size else None

    def _unspool(self, data: bytearray, spooled: Spooled | None) -> None:
        if spooled:
            data[HEAD_SIZE:HEAD_SIZE] = spooled.take(self._spool)
