"""Commits batches together with the positions that produced them, and paces the readers.

Invariants:
- A commit syncs the journals, then stores their ends and the sources' state in one transaction.
  Sinks see only committed frames, and a restart drops the frames of a commit that did not finish.
- A failed commit keeps everything staged, and readers get no room until one succeeds.
"""

import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from enum import Enum
from pathlib import Path
from typing import Any

from forwarder.errors import ForwarderError, describe
from forwarder.journal import frames
from forwarder.journal.cursors import Cursor, Cursors
from forwarder.journal.database import Database, encode_changes
from forwarder.journal.folder import is_state_folder, lock_folder
from forwarder.journal.recovery import CommittedEnds, last_intact_end
from forwarder.journal.reserve import Reserve
from forwarder.journal.segments import Journal, Position
from forwarder.journal.staging import Body, Staging, Unit, merged_changes
from forwarder.model import Batch, Stream
from forwarder.telemetry import Stats

_COMMIT_AT_BYTES = 2 << 20
_RESERVE_SIZE = 16 << 20
_RETRY_COMMIT_AFTER = 0.5
_STUCK_AFTER = 15.0


class Priority(Enum):
    """The share of a journal that a reader may fill. The rest is headroom for higher ones."""

    BULK = 0.6
    URGENT = 0.8  # metrics are taken from it, or it is about to vanish
    QUIET = 0.85  # it writes so little that no flood, even an urgent one, may hold it up
    SMALL_AND_URGENT = 0.93  # with the delivered part of a segment, this is the whole cap


class Store:
    """The state folder, as the sources write to it and the sinks read from it."""

    def __init__(self, folder: Path, max_size: int, stats: Stats) -> None:
        self.folder, self._stats = folder, stats
        self._staging = Staging()
        self._committing = threading.Lock()
        self._failures, self._retry_at = 0, 0.0
        self._is_on_reserve = False
        self.room_freed = threading.Event()
        self.wanted_streams: set[Stream] = set()  # those that a sink takes; no other is journalled
        was_used = is_state_folder(folder)
        with ExitStack() as cleanup:
            cleanup.callback(os.close, lock_folder(folder))
            try:
                self._open(max_size, cleanup)
                self._recover(was_used)
            except (OSError, sqlite3.Error) as error:
                raise ForwarderError(
                    f"cannot open the state in {folder} ({describe(error)}); "
                    "check its permissions and free space"
                ) from None
            self._cleanup = cleanup.pop_all()
        self._reserve.fill()

    def _open(self, max_size: int, cleanup: ExitStack) -> None:
        folder = self.folder
        self._database = Database(folder / "state.db")
        self._committed = CommittedEnds(folder)
        self._reserve = Reserve(folder, min(_RESERVE_SIZE, max_size // 8))
        for close in self._database.close, self._committed.close, self._reserve.release:
            cleanup.callback(close)
        self.journals: dict[Stream, Journal] = {
            "logs": Journal(folder / "logs", "logs", max_size - max_size // 4),
            "metrics": Journal(folder / "metrics", "metrics", max_size // 4),
        }
        self._commit_at = {
            stream: min(_COMMIT_AT_BYTES, journal.capacity // 8)
            for stream, journal in self.journals.items()
        }
        self._cursors = {
            stream: Cursors(journal, self._database, self._stats)
            for stream, journal in self.journals.items()
        }

    def _recover(self, was_used: bool) -> None:
        saved = {s: self.get("journal", s, Position) or Position() for s in self.journals}
        is_confirmed = self._committed.confirms(saved)
        for stream, journal in self.journals.items():
            end = saved[stream]
            journal.truncate(end if is_confirmed else max(end, last_intact_end(journal)))
        saved_id = self.get("journal", "id", str)
        self.id: str = saved_id or secrets.token_hex(6)
        self._went_back = self._ends() != saved or (was_used and not saved_id)
        # Once true, a source cannot take a missing position to mean that it never ran.
        self.has_lost_state = self._went_back or bool(self.get("journal", "lost_state", bool))
        if self._went_back:
            self._stats.warn(
                "state_behind",
                f"{self.folder / 'state.db'} was missing or behind the journals, as after damage "
                "or a power cut; their records are kept, and some may be sent twice",
            )
        if self._went_back or not saved_id:
            facts = {"id": self.id, "lost_state": self.has_lost_state}
            self.stage("journal", (), facts | {str(s): end for s, end in self._ends().items()})
            self.commit()
        self._committed.write(self._ends())

    def _ends(self) -> dict[Stream, Position]:
        return {stream: journal.end for stream, journal in self.journals.items()}

    def keys(self, owner: str, prefix: str = "") -> list[str]:
        """An owner's keys that start with `prefix`, staged ones included."""
        with self._committing:
            exists = dict.fromkeys(self._database.keys(owner, prefix), True)
            for (staged_owner, key), value in self._staging.changes().items():
                if staged_owner == owner and key.startswith(prefix):
                    exists[key] = value is not None
        return [key for key in exists if exists[key]]

    def get(self, owner: str, key: str, kind: Any = Any) -> Any:
        """One value, staged or stored, decoded as `kind`. None if there is none."""
        with self._committing:
            try:
                value = self._staging.latest((owner, key))
            except KeyError:
                return self._database.get(owner, key, kind)
        return None if value is None else self._database.decode(value, kind, owner, key)

    def load(self, owner: str, prefix: str = "", kind: Any = Any) -> dict[str, Any]:
        """An owner's values whose keys start with `prefix`, staged ones included."""
        values = ((key, self.get(owner, key, kind)) for key in self.keys(owner, prefix))
        return {key: value for key, value in values if value is not None}

    def owners(self) -> list[str]:
        """Those that have committed values."""
        return self._database.owners()

    def save(self, owner: str, changes: Mapping[str, Any]) -> None:
        """Stores values at once, apart from any batch. None deletes a key."""
        self._database.write(encode_changes(owner, changes), durable=False)

    def stage(self, owner: str, batches: Iterable[Batch], changes: Mapping[str, Any]) -> None:
        """Adds batches and the state that follows them to the next commit, as one unit."""
        staging = self._staging
        bodies = [
            Body(batch.stream, frames.encode_body(batch), len(batch))
            for batch in batches
            if batch.stream in self.wanted_streams
        ]
        staging.add(Unit(bodies, encode_changes(owner, changes)))
        if staging.changed_bytes >= _COMMIT_AT_BYTES or any(
            staging.sizes[body.stream] >= self._commit_at[body.stream] for body in bodies
        ):
            self.commit()

    def commit(self, *, last_try: bool = False) -> bool:
        """Makes all that is staged durable. False if the disk refused: the rest stays staged."""
        with self._committing:
            if not self._failures:
                return self._commit_oldest(None) is not None
            if not last_try and time.monotonic() < self._retry_at:
                return False
            # In growing steps, as the disk may never have room for all of it at once.
            committed = self._commit_oldest(1)
            while committed:
                self._failures = 1  # so that it is not stuck
                committed = self._commit_oldest(2 * committed)
            if committed is None:
                return False
            self._failures = 0
            self._stats.set_problem(None)
            self._reserve.fill()
            return True

    def _commit_oldest(self, count: int | None) -> int | None:
        """Commits that many units, or all. Returns how many there were, or None if it failed."""
        if not (units := self._staging.take(count)):
            return 0
        bodies: dict[Stream, list[tuple[bytes, int]]] = {}
        for unit in units:
            for stream, data, records in unit.bodies:
                bodies.setdefault(stream, []).append((data, records))
        try:
            ends = {stream: self.journals[stream].write(bodies[stream]) for stream in bodies}
            changes = merged_changes(units) | encode_changes("journal", ends)
            self._database.write(changes, durable=True)
        except (OSError, sqlite3.Error, MemoryError) as error:
            self._staging.put_back(units)
            self._roll_back(error)
            return None
        if ends:
            self._committed.write(self._ends() | ends)
        self._staging.written(units)
        for stream, end in ends.items():
            self.journals[stream].publish(end)
        for stream in ends:
            self._cursors[stream].trim()
        return len(units)

    def _roll_back(self, error: Exception) -> None:
        self._retry_at = time.monotonic() + _RETRY_COMMIT_AFTER
        self._failures += 1
        self._stats.set_problem(
            f"cannot write to {self.folder} ({describe(error)}); reading is paused and goes on by "
            "itself once that is mended. If the disk is full, free space or lower journal.max_size"
        )
        for stream, journal in self.journals.items():
            with suppress(OSError):
                journal.truncate(journal.end)
                self._cursors[stream].trim()

    def release_reserve(self) -> None:
        """Frees space for the last commits. On a full disk, only urgent readers may use it."""
        self._reserve.release()
        if self._failures:
            self._is_on_reserve, self._retry_at = True, 0.0

    def uncommitted(self) -> Iterator[Batch]:
        """The batches that are still only in memory."""
        return (frames.decode_body(body.stream, body.data, 0) for body in self._staging.bodies())

    def has_room(self, stream: Stream, priority: Priority) -> bool:
        if self._failures and not self.commit():
            return False
        if self._is_on_reserve and priority in (Priority.BULK, Priority.QUIET):
            return False
        journal = self.journals[stream]
        waiting = journal.end.offset - self._cursors[stream].needed_by_live_sinks()
        return waiting + self._staging.sizes[stream] < journal.capacity * priority.value

    def is_full(self) -> bool:
        return not all(self.has_room(stream, Priority.BULK) for stream in self.journals)

    def is_stuck(self) -> bool:
        """Whether the disk has refused every commit for a while."""
        return self._failures * _RETRY_COMMIT_AFTER > _STUCK_AFTER

    def open_cursors(self, sinks: Mapping[str, Stream]) -> dict[str, Cursor]:
        """Gives each sink its cursor, in place of any that were open."""
        self.wanted_streams = set(sinks.values())
        may_be_stale, self._went_back = self._went_back, False
        return {
            cursor.sink: cursor
            for stream, cursors in self._cursors.items()
            for cursor in cursors.open(
                [name for name in sinks if sinks[name] == stream], may_be_stale=may_be_stale
            )
        }

    def advance(self, cursor: Cursor, position: Position, skip: int = 0) -> None:
        cursors = self._cursors[cursor.journal.stream]
        cursor.position, cursor.skip = position, skip
        cursors.save([cursor])
        if cursors.deletable():
            with self._committing:
                cursors.trim()
        self.room_freed.set()

    def close(self) -> None:
        with self._committing, self._cleanup:
            self._reserve.release()
            for stream, cursors in self._cursors.items():
                self.journals[stream].seal()
                cursors.trim()
                cursors.save(cursors.all)  # a full disk may have refused them before
