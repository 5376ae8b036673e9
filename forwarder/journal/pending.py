"""The batches that one sink has taken from its journal and has not yet delivered."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from forwarder.config import Selection
from forwarder.journal.cursors import Cursor
from forwarder.journal.reader import Frame, GapReason, JournalReader, gap_reason
from forwarder.journal.segments import Position
from forwarder.memory import MemoryBudget
from forwarder.model import Batch, LogBatch, Severity

_MAX_PIECES = 2000


@dataclass(eq=False, slots=True)
class Piece:
    """Consecutive records of one frame, so the record at index `i` is number `batch.first + i`."""

    batch: Batch
    start: Position  # of the frame
    written_ns: int
    overhead: int = 0  # bytes of memory that `size` leaves out
    done: bool = False
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = self.batch.size


class Pending:
    """One thread changes it. Any may call `backlog` and `resume_at`."""

    def __init__(
        self,
        cursor: Cursor,
        selection: Selection,
        min_severity: Severity | None,
        memory: MemoryBudget,
        on_gap: Callable[[int, GapReason], None],
        *,
        reads_katib_form: bool = False,
    ) -> None:
        self._reads_katib_form = reads_katib_form
        self._cursor, self._selection, self._min_severity = cursor, selection, min_severity
        self._memory, self._on_gap = memory, on_gap
        self._reader = JournalReader(cursor.journal, cursor.position, on_gap)
        self._pieces: list[Piece] = []
        self._read_to = cursor.position, cursor.skip  # moves only once the pieces are in the list

    def fill(self, limit: int) -> None:
        """Reads frames until it holds `limit` bytes, or the agent's memory budget is spent."""
        self._skip_deleted()
        pieces, size = self._pieces, self._account()
        for _ in range(_MAX_PIECES):
            if pieces and (size >= limit or len(pieces) >= _MAX_PIECES or self._memory.is_spent()):
                break
            if (frame := self._reader.read()) is None:
                break
            if routed := self._route(frame):
                pieces += routed
                size += sum([piece.size + piece.overhead for piece in routed])
                self._memory.hold(self, size)
        self._reader.close()  # an open segment would keep its disk space after it is deleted
        if self._reader.position != self._read_to[0]:
            self._read_to = self._reader.position, 0

    def _route(self, frame: Frame) -> list[Piece]:
        """The records of a frame that the sink's rules select, and that it has not had."""
        batch, overhead = frame.batch, frame.end.offset - frame.start.offset
        if not self._selection.selects(batch.origin):
            return []
        if isinstance(batch, LogBatch):
            overhead -= len(batch.data)
        elif batch.is_katib_form and not self._reads_katib_form:
            return []
        if self._cursor.skip and frame.start == self._cursor.position:
            batch = batch.slice(self._cursor.skip, len(batch))
        runs: list[Batch] = [batch]
        if self._min_severity and isinstance(batch, LogBatch):
            runs = [*batch.runs_at_least(self._min_severity)]
        share = overhead // max(len(runs), 1)
        return [
            Piece(run, frame.start, frame.written_ns, share) for run in runs if not run.is_empty
        ]

    def _skip_deleted(self) -> None:
        """Drops what the journal has dropped, so that the cursor passes it and it counts once."""
        journal = self._cursor.journal
        start = journal.start
        if gone := [piece for piece in self._pieces if piece.start.offset < start]:
            del self._pieces[: len(gone)]
            if count := sum(len(piece.batch) for piece in gone if not piece.done):
                self._on_gap(count, gap_reason(journal, gone[0].start.offset))
        self._reader.skip_deleted()

    def next_window(self, limit: int, largest_piece: int) -> list[Piece]:
        """The pieces to send next. Any accepted out of order count too: a crash repeats them."""
        pieces = self._pieces
        while pieces and pieces[0].size > largest_piece and len(pieces[0].batch) > 1:
            self.halve(pieces[0])
        window: list[Piece] = []
        size = 0
        for piece in pieces:
            size += piece.size
            if window and size > limit:
                break
            if not piece.done:
                window.append(piece)
        return window

    def halve(self, piece: Piece) -> None:
        index, count = self._pieces.index(piece), len(piece.batch)
        self._pieces[index : index + 1] = [
            Piece(piece.batch.slice(low, high), piece.start, piece.written_ns, piece.overhead // 2)
            for low, high in ((0, count // 2), (count // 2, count))
        ]

    def drop_delivered(self) -> None:
        pieces = self._pieces
        del pieces[: next((i for i, piece in enumerate(pieces) if not piece.done), len(pieces))]
        self._account()

    def resume_at(self) -> tuple[Position, int]:
        """Where a restart should go on: a frame, and how many of its records to skip."""
        read_to, unsent = self._snapshot()
        if not unsent:
            return read_to
        return unsent[0].start, unsent[0].batch.first - unsent[0].start.number

    def backlog(self) -> tuple[int, float]:
        """How many records are unsent, and how many seconds the oldest has been in the journal.

        Of those that were read, it counts the ones that the sink's rules select. The rest of the
        journal counts in full.
        """
        (position, skip), unsent = self._snapshot()
        records = self._cursor.journal.end.number - position.number - skip
        records += sum(len(piece.batch) for piece in unsent if piece.start < position)
        return records, max(0.0, time.time() - unsent[0].written_ns / 1e9) if unsent else 0.0

    def _snapshot(self) -> tuple[tuple[Position, int], list[Piece]]:
        read_to = self._read_to  # first, so that no piece can slip between the two
        return read_to, [piece for piece in self._pieces[:] if not piece.done]

    def _account(self) -> int:
        size = sum([piece.size + piece.overhead for piece in self._pieces])
        self._memory.hold(self, size)
        return size

    def close(self) -> None:
        self._reader.close()
        self._memory.hold(self, 0)
