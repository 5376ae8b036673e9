"""This node's trials. One thread adds to it, and any may read.

Entries that trickle in are stored as pending, one row for each call. They are folded into records
and curves when enough have gathered or somebody asks. So a slow stream costs little, and nothing
waits in memory alone.
"""

import shutil
import sqlite3
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from forwarder.errors import ForwarderError
from forwarder.trials.curve_view import Curve, CurveView, read_curve
from forwarder.trials.database import Database, decode_trial
from forwarder.trials.experiments import place_stored_trials
from forwarder.trials.folding import Entry, Warn, fold
from forwarder.trials.record import Trial
from forwarder.trials.settings import TrialsConfig

_FOLD_AT = 8_000  # samples, or what takes as much memory
_SCAN_ROWS = 200
_FULL_DISK = 8 << 20  # bytes free, which one transaction may need
# A plain DatabaseError is corruption. Its subclasses are a full disk, a closed file and the like.
_DAMAGE = (sqlite3.DatabaseError, msgspec.DecodeError, msgspec.ValidationError)

_encode = msgspec.msgpack.Encoder().encode
_decode_entries = msgspec.msgpack.Decoder(list[Entry]).decode

T = TypeVar("T")


class TrialTable:
    def __init__(self, path: Path, journal_id: str, config: TrialsConfig, warn: Warn) -> None:
        self._path, self._journal_id, self._config, self._warn = path, journal_id, config, warn
        self._lock = threading.Lock()
        self._database: Database | None = None
        self._pending: list[Entry] = []
        self._weight = 0
        self.through = 0  # the journal's number for the first sample that is not here
        try:
            self._use(lambda database: None)
        except ForwarderError as error:
            if shutil.disk_usage(path.parent).free > _FULL_DISK:
                raise
            warn("table_behind", str(error))  # the agent must start: delivery frees the space

    def add(self, entries: list[Entry], through: int) -> None:
        """All of them or, if it raises, none."""
        weight = sum(map(_weight, entries))

        def add(database: Database) -> None:
            if self._weight + weight >= _FOLD_AT:
                self._fold(database, entries, through)
                return
            database.add_pending(_encode(entries), through)
            self._pending += entries
            self._weight += weight
            self.through = through

        self._use(add)

    def trials(self, experiment: str | None = None) -> Iterator[Trial]:
        """A few rows at a time, so that a long list neither fills memory nor holds up `add`."""
        self._catch_up()
        after = 0

        def read(database: Database) -> list[tuple[int, bytes]]:
            return database.records(experiment, after, _SCAN_ROWS)

        while rows := self._use(read):
            after = rows[-1][0]
            yield from (decode_trial(record) for _, record in rows)

    def find(self, ids: list[str]) -> list[Trial]:
        self._catch_up()
        return self._use(lambda database: [t for id in ids if (t := database.trial(id))])

    def heirs(self, ids: list[str]) -> dict[str, str]:
        """For those of the ids that were merged away, the trial that each became part of."""
        return self._use(lambda database: {id: new for id in ids if (new := database.heir(id))})

    def partial_experiments(self) -> set[tuple[str, str]]:
        return self._use(Database.partial_experiments)

    def recent(self, limit: int) -> Iterator[Trial]:
        self._catch_up()
        return map(decode_trial, self._use(lambda database: database.recent(limit)))

    def curve(self, id: str, metric: str, limit: int, view: CurveView) -> Curve:
        return self._use(lambda database: read_curve(database.blocks(id, metric), limit, view))

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()

    def _catch_up(self) -> None:
        try:
            self._use(lambda db: self._fold(db, [], self.through) if self._pending else None)
        except ForwarderError as error:  # on a full disk, what is stored can still be shown
            self._warn("table_behind", str(error))

    def _fold(self, database: Database, entries: list[Entry], through: int) -> None:
        config = self._config
        with database.transaction():
            database.clear_pending(self._journal_id, through)
            fold(database, self._pending + entries, self._warn)
            dropped = database.enforce_limits(config.max_trials, config.max_size)
        self._pending, self._weight, self.through = [], 0, through
        if dropped:
            self._warn(
                "table_full",
                "the trial table is full, and drops the trials that have been silent "
                "longest; raise trials.max_trials or trials.max_size to keep more",
            )

    def _use(self, work: Callable[[Database], T]) -> T:
        with self._lock:
            try:
                try:
                    return work(self._database or self._open())
                except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
                    if type(error) not in _DAMAGE:
                        raise
                    self._set_aside(error)
                    return work(self._open())
            except (sqlite3.Error, OSError) as error:
                raise ForwarderError(
                    f"cannot use {self._path} ({error}); check its permissions and free space"
                ) from None

    def _open(self) -> Database:
        database = self._database = Database(self._path)
        try:
            database.upgrade(place_stored_trials)
            self.through = database.progress(self._journal_id)
            self._pending = [entry for row in database.pending() for entry in _decode_entries(row)]
        except BaseException:  # used as it is, its next fold would clear what was not loaded
            self._database = None
            database.close()
            raise
        self._fold(database, [], self.through)
        return database

    def _set_aside(self, error: Exception) -> None:
        """The table is only a view of the metrics, so its loss must not stop their delivery."""
        if self._database:
            self._database.close()
        self._database = None
        aside = self._path.with_suffix(".damaged")
        self._path.replace(aside)
        Path(f"{self._path}-wal").unlink(missing_ok=True)
        self._warn(
            "table_damaged",
            f"the trial table is damaged ({error}), and starts again empty. "
            f"The old one is {aside}; check the disk",
        )


def _weight(entry: Entry) -> int:
    """Its memory, in samples of some 100 bytes."""
    weight = 10 + len(entry.samples)
    if update := entry.update:
        weight += len(update.error or "") // 100 + 2 * len(update.params or ())
        weight += sum(len(each.text) // 100 + 5 for each in update.failures or ())
        weight += 3 * len(update.last_lines)
    return weight
