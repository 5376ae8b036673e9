"""Reads one journal from a position, stepping over whatever is damaged or deleted."""

import errno
import os
from collections.abc import Callable
from typing import Literal, NamedTuple

from forwarder.journal import frames
from forwarder.journal.segments import Journal, Position
from forwarder.model import Batch

GapReason = Literal["journal_full", "journal_damaged"]
_SEARCH_BLOCK = 1 << 12
_READ_AHEAD = 64 << 10  # for small frames; a large one is read directly


def gap_reason(journal: Journal, offset: int) -> GapReason:
    """Why the frame at `offset` cannot be read."""
    return "journal_full" if offset < journal.dropped_to else "journal_damaged"


class Frame(NamedTuple):
    batch: Batch
    start: Position
    end: Position
    written_ns: int


class JournalReader:
    """Reads frames in order, for one thread. `on_gap` hears of skipped records, and why."""

    def __init__(
        self,
        journal: Journal,
        position: Position,
        on_gap: Callable[[int, GapReason], None] = lambda count, reason: None,
    ) -> None:
        self.position = position
        self._journal, self._on_gap = journal, on_gap
        self._file: int | None = None
        self._file_start = -1
        self._ahead, self._ahead_offset = b"", 0
        self._read_ahead = _READ_AHEAD

    def read(self) -> Frame | None:
        """The next frame, or None at the journal's end."""
        if (found := self._seek_header()) is None:
            return None
        header, body = found
        start = self.position
        end_offset = start.offset + frames.HEADER_SIZE + header.length
        self.position = Position(end_offset, header.first + header.records)
        batch = frames.decode_body(self._journal.stream, body, header.first)
        return Frame(batch, start, self.position, header.written_ns)

    def skip_deleted(self) -> None:
        """Accounts for segments that were deleted unread, without taking a frame."""
        if self.position.offset < self._journal.start:
            self._seek_header()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file, self._file_start = None, -1

    def _seek_header(self) -> tuple[frames.Header, bytes] | None:
        end = self._journal.end
        offset = self.position.offset
        while offset < end.offset:
            start, limit = self._journal.segment_around(offset)
            if start is None or not self._open(start):
                offset = limit
            elif found := self._frame_at(offset, limit):
                self._move_to(Position(offset, found[0].first))
                return found
            else:
                offset = self._next_magic(offset + 1, limit)
        self._move_to(end)
        return None

    def _move_to(self, position: Position) -> None:
        missing = position.number - self.position.number
        reason = gap_reason(self._journal, self.position.offset)
        self.position = position
        if missing > 0:
            self._on_gap(missing, reason)

    def _open(self, start: int) -> bool:
        if start != self._file_start:
            self.close()
            try:
                self._file = os.open(self._journal.path(start), os.O_RDONLY)
            except FileNotFoundError:
                return False
            self._file_start, self._read_ahead = start, _READ_AHEAD
        return True

    def _read_at(self, offset: int, size: int) -> bytes:
        """Reads through a read-ahead buffer, which is safe as committed bytes never change."""
        start = offset - self._ahead_offset
        if start >= 0 and start + size <= len(self._ahead):
            return self._ahead[start : start + size]
        assert self._file is not None
        length = min(self._read_ahead, self._journal.end.offset - offset)
        try:
            if size >= length:
                return os.pread(self._file, size, offset - self._file_start)
            self._ahead = os.pread(self._file, length, offset - self._file_start)
            self._ahead_offset = offset
            return self._ahead[:size]
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            self._read_ahead = 0  # so that a bad sector costs only the frames that it touches
            return self._read_at(offset, size) if size < length else b""

    def _frame_at(self, offset: int, limit: int) -> tuple[frames.Header, bytes] | None:
        header = frames.Header.parse(self._read_at(offset, min(frames.HEADER_SIZE, limit - offset)))
        if header is None or offset + frames.HEADER_SIZE + header.length > limit:
            return None
        body = self._read_at(offset + frames.HEADER_SIZE, header.length)
        return (header, body) if header.is_valid_for(body, offset) else None

    def _next_magic(self, offset: int, limit: int) -> int:
        while offset < limit:
            block = self._read_at(offset, min(_SEARCH_BLOCK + len(frames.MAGIC), limit - offset))
            if (index := block.find(frames.MAGIC)) >= 0:
                return offset + index
            offset += _SEARCH_BLOCK
        return limit
