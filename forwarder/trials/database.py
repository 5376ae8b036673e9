"""`trials.db`: a row for each trial, blocks of curves, and pending entries (the table `news`).

Commits are not synced. They survive a crash of ours; a power cut can cost the last few.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec

from forwarder.errors import ForwarderError
from forwarder.trials.curves import Block, Point, thin, to_blocks
from forwarder.trials.record import Trial

VERSION = 1
_SMALL_BLOCK = 128  # points; a last block under this size is extended, not followed
_LONG_CURVE = 20_000  # points; a full table thins longer curves before it drops any trial
_MAX_PARTIAL = 1000  # experiments that are remembered to have lost trials

_SCHEMA = f"""
    BEGIN;
    CREATE TABLE trial (id TEXT PRIMARY KEY, experiment TEXT, heard_ns INTEGER, record BLOB);
    CREATE INDEX trial_by_experiment ON trial (experiment);
    CREATE INDEX trial_by_age ON trial (heard_ns);
    CREATE TABLE block (
        number INTEGER PRIMARY KEY, trial TEXT, metric TEXT, span INTEGER, data BLOB);
    CREATE INDEX block_by_curve ON block (trial, metric);
    CREATE TABLE news (number INTEGER PRIMARY KEY, through INTEGER, entries BLOB);
    CREATE TABLE progress (journal TEXT, through INTEGER);
    PRAGMA user_version = {VERSION};
    COMMIT;
"""
_LATER_TABLES = (
    "CREATE TABLE alias (id TEXT PRIMARY KEY, heir TEXT)",
    "CREATE INDEX alias_by_heir ON alias (heir)",
    "CREATE TABLE experiment (path TEXT PRIMARY KEY, short TEXT, name TEXT)",
    "CREATE INDEX experiment_by_short ON experiment (short)",
)
_DROPPED_TABLE = """
    CREATE TABLE IF NOT EXISTS dropped (
        experiment TEXT, namespace TEXT, UNIQUE (experiment, namespace))
"""
_OF_CURVE = "FROM block WHERE trial = ? AND metric = ?"

_encode = msgspec.msgpack.Encoder().encode
decode_trial = msgspec.msgpack.Decoder(Trial).decode


class Database:
    """For one thread at a time."""

    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            self._db.executescript("""
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                PRAGMA secure_delete = OFF;
                PRAGMA temp_store = MEMORY;
                PRAGMA cache_size = -512; -- KiB; a larger one saves some writes, but no CPU
                PRAGMA journal_size_limit = 8388608;
            """)
            version = self._number("PRAGMA user_version")
            if version > VERSION:
                raise ForwarderError(
                    f"{path} has format version {version}, newer than the {VERSION} that this "
                    "forwarder reads; upgrade the forwarder, or delete it to forget past trials"
                )
            if not version:
                self._db.executescript(_SCHEMA)
        except BaseException:
            self._db.close()
            raise

    def upgrade(self, fill: Callable[["Database"], None]) -> None:
        """Adds the tables that format 1 lacked, if it must, and has `fill` fill them."""
        if not self._number("SELECT count(*) FROM sqlite_master WHERE name = 'alias'"):
            with self.transaction():
                for statement in _LATER_TABLES:
                    self._db.execute(statement)
                fill(self)
        self._db.execute(_DROPPED_TABLE)

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._db:
            self._db.execute("BEGIN")
            yield

    def _number(self, query: str, *arguments: object) -> int:
        return int(self._db.execute(query, arguments).fetchone()[0] or 0)

    def progress(self, journal: str) -> int:
        """The number of the first sample of that journal that is not here."""
        folded = self._db.execute("SELECT journal, through FROM progress").fetchone()
        if folded is None or folded[0] != journal:
            return 0
        return max(int(folded[1]), self._number("SELECT max(through) FROM news"))

    def add_pending(self, entries: bytes, through: int) -> None:
        self._db.execute("INSERT INTO news VALUES (NULL, ?, ?)", (through, entries))

    def pending(self) -> list[bytes]:
        return [row[0] for row in self._db.execute("SELECT entries FROM news ORDER BY number")]

    def clear_pending(self, journal: str, through: int) -> None:
        self._db.execute("DELETE FROM news")
        self._db.execute(
            "REPLACE INTO progress (rowid, journal, through) VALUES (1, ?, ?)", (journal, through)
        )

    def trial(self, id: str) -> Trial | None:
        row = self._db.execute("SELECT record FROM trial WHERE id = ?", (id,)).fetchone()
        return decode_trial(row[0]) if row else None

    def records(self, experiment: str | None, after: int, limit: int) -> list[tuple[int, bytes]]:
        """Row numbers and encoded trials, from past the row `after`."""
        only = "" if experiment is None else "AND experiment = :experiment"
        return self._db.execute(
            f"SELECT rowid, record FROM trial WHERE rowid > :after {only} ORDER BY rowid LIMIT :n",
            {"experiment": experiment, "after": after, "n": limit},
        ).fetchall()

    def recent(self, limit: int) -> list[bytes]:
        """The encoded trials that were heard of last."""
        query = "SELECT record FROM trial ORDER BY heard_ns DESC LIMIT ?"
        return [row[0] for row in self._db.execute(query, (limit,))]

    def heir(self, id: str) -> str | None:
        """The trial that this one was merged into."""
        row = self._db.execute("SELECT heir FROM alias WHERE id = ?", (id,)).fetchone()
        return row[0] if row else None

    def experiment_name(self, path: str) -> str | None:
        row = self._db.execute("SELECT name FROM experiment WHERE path = ?", (path,)).fetchone()
        return row[0] if row else None

    def experiment_paths(self, short: str) -> list[str]:
        """The folders that would all be called `short`. Those with no trial left are forgotten."""
        self._db.execute(
            "DELETE FROM experiment WHERE short = ? AND NOT EXISTS "
            "(SELECT 1 FROM trial WHERE trial.experiment = experiment.name)",
            (short,),
        )
        rows = self._db.execute("SELECT path FROM experiment WHERE short = ?", (short,))
        return [row[0] for row in rows]

    def rewrite(self, trial: Trial) -> None:
        """Like `put`, for a change that is no sign of life."""
        query = "UPDATE trial SET experiment = ?, record = ? WHERE id = ?"
        self._db.execute(query, (trial.experiment, _encode(trial), trial.id))

    def name_experiment(self, path: str, short: str, name: str) -> None:
        old = self.experiment_name(path)
        self._db.execute("REPLACE INTO experiment VALUES (?, ?, ?)", (path, short, name))
        query = "SELECT record FROM trial WHERE experiment = ?"
        for (record,) in self._db.execute(query, (old,)).fetchall() if old != name else ():
            if (trial := decode_trial(record)).experiment_path == path:
                trial.experiment = name
                self.rewrite(trial)

    def put(self, trial: Trial, heard_ns: int) -> None:
        self._db.execute(
            "INSERT INTO trial VALUES (:id, :experiment, :heard_ns, :record) ON CONFLICT DO UPDATE "
            "SET experiment = :experiment, heard_ns = :heard_ns, record = :record",
            {
                "id": trial.id,
                "experiment": trial.experiment,
                "heard_ns": heard_ns,
                "record": _encode(trial),
            },
        )

    def delete(self, id: str, heir: str | None = None) -> None:
        """Its curves and its id go to the trial `heir`, if there is one."""
        self._db.execute("DELETE FROM trial WHERE id = ?", (id,))
        if heir:
            self._db.execute("UPDATE block SET trial = ? WHERE trial = ?", (heir, id))
            self._db.execute("UPDATE alias SET heir = ? WHERE heir = ?", (heir, id))
            self._db.execute("REPLACE INTO alias VALUES (?, ?)", (id, heir))
        self._db.execute("DELETE FROM alias WHERE heir = ?", (id,))
        self._db.execute("DELETE FROM block WHERE trial = ?", (id,))

    def delete_curve(self, id: str, metric: str) -> None:
        self._db.execute(f"DELETE {_OF_CURVE}", (id, metric))

    def append(self, id: str, metric: str, block: Block, *, is_first: bool = False) -> None:
        if not is_first and block.points < _SMALL_BLOCK:
            query = f"SELECT number, span, iif(span < ?, data, NULL) {_OF_CURVE} ORDER BY 1 DESC"
            last = self._db.execute(f"{query} LIMIT 1", (_SMALL_BLOCK, id, metric)).fetchone()
            if last and last[2]:
                self._db.execute(
                    "UPDATE block SET span = ?, data = ? WHERE number = ?",
                    (*Block(*last[1:]).extended(block), last[0]),
                )
                return
        self._db.execute("INSERT INTO block VALUES (NULL, ?, ?, ?, ?)", (id, metric, *block))

    def curve(self, id: str, metric: str, limit: int) -> list[Point]:
        span = self._number(f"SELECT sum(span) {_OF_CURVE}", id, metric)
        rows = self._db.execute(f"SELECT span, data {_OF_CURVE} ORDER BY number", (id, metric))
        return thin(map(Block._make, rows), span, limit)

    def blocks(self, id: str, metric: str) -> list[Callable[[], Block]]:
        """For each block of a curve, in order of arrival, a function that reads it."""
        rows = self._db.execute(f"SELECT number {_OF_CURVE} ORDER BY number", (id, metric))
        return [partial(self._block, number) for (number,) in rows]

    def _block(self, number: int) -> Block:
        query = "SELECT span, data FROM block WHERE number = ?"
        return Block(*self._db.execute(query, (number,)).fetchone())

    def size(self) -> int:
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self._number("PRAGMA page_size")

    def enforce_limits(self, max_trials: int, max_size: int) -> int:
        """Returns how many trials were dropped."""
        dropped = max(0, self._number("SELECT count(*) FROM trial") - max_trials)
        for id in self._oldest(dropped):
            self._drop(id)
        if self.size() <= max_size:
            return dropped
        target = max_size * 0.9  # so that this is not done again for every block
        self._thin_curves(_LONG_CURVE, target)
        while self.size() > target and len(oldest := self._oldest(2)) == 2:
            self._drop(oldest[0])
            dropped += 1
        length = _LONG_CURVE
        while self.size() > target and (length := length // 2) >= 8:  # one trial fills it alone
            self._thin_curves(length, target)
        return dropped

    def partial_experiments(self) -> set[tuple[str, str]]:
        """Those, with their namespaces, of which a limit has dropped a trial."""
        return set(self._db.execute("SELECT experiment, namespace FROM dropped"))

    def _drop(self, id: str) -> None:
        if trial := self.trial(id):
            place = trial.experiment, trial.namespace
            row = self._db.execute("REPLACE INTO dropped VALUES (?, ?)", place).lastrowid or 0
            if row > _MAX_PARTIAL:
                older = "SELECT rowid FROM dropped ORDER BY rowid DESC LIMIT 1 OFFSET ?"
                self._db.execute(f"DELETE FROM dropped WHERE rowid <= ({older})", (_MAX_PARTIAL,))
        self.delete(id)

    def _oldest(self, count: int) -> list[str]:
        rows = self._db.execute("SELECT id FROM trial ORDER BY heard_ns, rowid LIMIT ?", (count,))
        return [row[0] for row in rows]

    def _thin_curves(self, longer_than: int, target: float) -> None:
        curves = self._db.execute(
            "SELECT trial, metric, sum(span), sum(length(data)) / 24 AS points FROM block "
            "GROUP BY trial, metric HAVING points > ? ORDER BY points DESC",
            (longer_than,),
        ).fetchall()
        for id, metric, span, _ in curves:
            if self.size() <= target:
                return
            points = self.curve(id, metric, longer_than // 2)
            self.delete_curve(id, metric)
            for block in to_blocks(points, span):
                self.append(id, metric, block, is_first=True)
