"""One sink's thread: reads a window of batches, sends it, and moves the cursor on acceptance."""

import logging
import threading
import time
from typing import Any

from forwarder.backoff import Backoff
from forwarder.component.sink import Outcome, Rejected, Retry, Sink, SinkConfig
from forwarder.errors import describe
from forwarder.journal.cursors import Cursor
from forwarder.journal.pending import Pending, Piece
from forwarder.journal.reader import GapReason
from forwarder.journal.set_aside import set_aside

log = logging.getLogger("forwarder")

DEAD_AFTER = 60.0
DEAD_AFTER_ONCE = 15.0
_BACKOFF = Backoff(0.1, 5.0)
_MAX_REQUESTED_BACKOFF = 120.0
_SLOW_WINDOW = 2.0  # seconds; windows shrink to stay under it, so that a stop never waits long
_SAVE_CURSOR_EVERY = 0.25
_GAP_ADVICE = {
    "journal_full": "the journal reached its cap while this sink was dead or absent; "
    "bring the destination back, or raise journal.max_size",
    "journal_damaged": "a part of the journal is damaged or missing, and was skipped; "
    "check the disk, and that nothing else deletes files in state_dir",
}


class Delivery:
    def __init__(self, sink: Sink[Any, Any], cursor: Cursor) -> None:
        self.sink = sink
        config: SinkConfig = sink.config
        self._context, self._stats = sink.context, sink.context.stats
        runtime = sink.context.runtime
        self._store, self._cursor = runtime.store, cursor
        self._pending = Pending(
            cursor,
            config,
            config.min_severity,
            runtime.memory,
            self._count_gap,
            reads_katib_form=sink.reads_katib_form,
        )
        self._window = self._max_in_flight = int(config.max_in_flight)
        self._sends_one_at_a_time = type(sink).send_many is Sink.send_many
        self._in_flight: list[Piece] = []  # the newest first
        default_dead_after = DEAD_AFTER_ONCE if self._context.once else DEAD_AFTER
        self._dead_after = default_dead_after if config.dead_after is None else config.dead_after
        self._waiting_since: float | None = None
        self._failures = 0
        self._next_tick = 0.0
        self._deadline = float("inf")
        self._wake = threading.Event()
        self._finishing = threading.Event()
        self.thread = threading.Thread(target=self._run, name=f"sink {cursor.sink}", daemon=True)
        cursor.journal.listen(self._wake)
        if not self._context.once:  # a finished input can wait: `--once` fails instead of dropping
            cursor.is_dead = self.is_dead
        self._stats.backlog = self.backlog = self._pending.backlog
        self._stats.is_dead = self.is_dead

    def is_dead(self) -> bool:
        since = self._waiting_since
        return since is not None and time.monotonic() - since > self._dead_after

    def is_caught_up(self) -> bool:
        return self._cursor.position == self._cursor.journal.end

    def finish(self, deadline: float) -> None:
        """Sends what is left, unless the sink fails, and starts nothing after `deadline`."""
        self._deadline = deadline
        self._finishing.set()
        self._wake.set()

    def abandon(self) -> int:
        """Saves the progress of a thread that is still sending. Returns the records in flight."""
        self._store.advance(self._cursor, *self._pending.resume_at())
        in_flight = self._in_flight[-1:] if self._sends_one_at_a_time else self._in_flight[:]
        return sum(len(piece.batch) for piece in in_flight)

    def _run(self) -> None:
        while time.monotonic() < self._deadline:
            last_try = self._finishing.is_set()
            try:
                retry = self.step()
            except Exception as error:  # out of descriptors, say; the cursor has not moved
                log.debug("sink %s", self._context.name, exc_info=True)
                retry = Retry(f"cannot read the journal ({describe(error)})")
                self._stats.set_problem(str(retry))
            if retry:
                if last_try:
                    break
                self._finishing.wait(self._backoff(retry))
            elif self.is_caught_up():
                if last_try:
                    break
                self._wake.wait(self.sink.tick_interval)
        self._tick(force=True)
        self._pending.close()

    def step(self) -> Retry | None:
        """Sends one window. Returns the failure, if the sink should be left alone for a while."""
        self._wake.clear()
        if self._finishing.is_set():
            self._wake.set()
        self._pending.fill(self._window)
        window = self._pending.next_window(self._window, self._max_in_flight)
        retry = self._send(window) if window else None
        self._save_cursor()
        self._tick()
        return retry

    def _send(self, window: list[Piece]) -> Retry | None:
        started = saved = time.monotonic()
        self._waiting_since = self._waiting_since or started
        retry: Retry | None = None
        self._in_flight = waiting = window[::-1]
        try:
            for outcome in self.sink.send_many([piece.batch for piece in window]):
                retry = self._record_outcome(waiting.pop(), outcome) or retry
                now = time.monotonic()
                if now > self._deadline and self._sends_one_at_a_time:
                    break  # nothing is in flight, so stopping here repeats nothing
                if now - saved > _SAVE_CURSOR_EVERY:
                    self._save_cursor()
                    saved = time.monotonic()
            if len(waiting) == len(window):
                retry = Retry("the sink gave no outcome; its send_many must yield one")
        except Rejected as error:
            retry = self._record_outcome(waiting.pop(), error) or retry if waiting else retry
        except BaseException as error:  # sys.exit too
            log.debug("sink %s", self._context.name, exc_info=True)
            retry = error if isinstance(error, Retry) else Retry(describe(error))
        waiting.clear()
        if time.monotonic() - started > _SLOW_WINDOW:
            self._window = max(self._window // 4, 1 << 16)
        elif not retry:
            self._window *= 2
        self._window = min(self._window, self._max_in_flight)
        self._stats.retries += retry is not None
        self._stats.set_problem(f"{retry}; retrying" if retry else None)
        if not retry:
            self._waiting_since = None
        return retry

    def _record_outcome(self, piece: Piece, outcome: Outcome) -> Retry | None:
        if isinstance(outcome, Retry):
            return outcome
        batch = piece.batch
        self._failures, self._waiting_since = 0, time.monotonic()
        refused = {}
        if outcome is not None:
            if not outcome.records and len(batch) > 1:
                self._pending.halve(piece)
                return None
            refused = dict(outcome.records or dict.fromkeys(range(len(batch)), str(outcome)))
        for index, reason in sorted(refused.items()):
            set_aside(self._context, batch.slice(index, index + 1), reason)
        piece.done = True
        self._stats.records[batch.stream] += len(batch) - len(refused)
        self._stats.bytes += piece.size
        return None

    def _save_cursor(self) -> None:
        self._pending.drop_delivered()
        if (at := self._pending.resume_at()) != (self._cursor.position, self._cursor.skip):
            self._store.advance(self._cursor, *at)

    def _count_gap(self, count: int, reason: GapReason) -> None:
        self._context.lost(count, reason, _GAP_ADVICE[reason])

    def _backoff(self, retry: Retry) -> float:
        self._failures += 1
        return max(_BACKOFF.delay(self._failures - 1), min(retry.after, _MAX_REQUESTED_BACKOFF))

    def _tick(self, *, force: bool = False) -> None:
        interval, now = self.sink.tick_interval, time.monotonic()
        if interval is None or (now < self._next_tick and not force):
            return
        self._next_tick = now + interval * 0.9
        try:
            self.sink.tick()
        except BaseException as error:
            log.debug("sink %s", self._context.name, exc_info=True)
            self._context.warn("tick_failed", describe(error))
