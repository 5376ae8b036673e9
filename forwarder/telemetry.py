"""The forwarder's own monitoring: counts, losses, problems and warnings."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from forwarder.model import Batch, MetricBatch, Stream

log = logging.getLogger("forwarder")

BUILT_IN = "_"  # starts the names of the agent's own sinks, and no configured name
REPEAT_WARNING_AFTER = 60.0
_WARNINGS_PER_REASON = 20  # in that time, so that a flood of distinct ones cannot fill our own log
_MAX_MESSAGE_LENGTH = 4096
_MAX_ACTIVITIES = 4096


@dataclass
class Stats:
    """One source's, one sink's or one other part's figures."""

    role: Literal["source", "sink", "agent"]
    name: str
    type: str = ""
    records: Counter[Stream] = field(default_factory=Counter)  # read, or delivered
    bytes: int = 0
    retries: int = 0
    lost: Counter[str] = field(default_factory=Counter)
    warnings: Counter[str] = field(default_factory=Counter)
    processed: Counter[str] = field(default_factory=Counter)  # of a processor: dropped, changed
    problem: str | None = None  # what keeps it from working right now
    is_dead: Callable[[], bool] = lambda: False  # of a sink
    backlog_bytes: int = 0  # of a source: seen and not yet read
    backlog: Callable[[], tuple[int, float]] = lambda: (0, 0.0)  # of a sink: records, seconds
    _logged: dict[str, tuple[float, set[str]]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def warn(self, reason: str, message: str) -> None:
        """Counts under `reason`, a label value, and logs unless it was just said."""
        with self._lock:
            self.warnings[reason] += 1
        self._log(logging.WARNING, reason, message)

    def lose(self, count: int, reason: str, message: str) -> None:
        with self._lock:
            self.lost[reason] += count
        self._log(logging.ERROR, reason, f"lost {count} ({reason}): {message}")

    def log_total_losses(self) -> None:
        """Logs each reason's total, since repeated messages were left out of the log."""
        for reason, count in self.lost.items():
            log.error("%s: lost %d in all (%s)", self._title, count, reason)

    def set_problem(self, problem: str | None) -> None:
        if problem:
            self._log(logging.ERROR, "problem", problem)
        elif self.problem:
            log.info("%s: working again", self._title)
        self.problem = problem

    @property
    def is_part(self) -> bool:
        """Whether users know it as a part of the agent, and not as a source or a sink."""
        return self.role == "agent" or (self.role == "sink" and self.name.startswith(BUILT_IN))

    @property
    def _title(self) -> str:
        return self.name.removeprefix(BUILT_IN) if self.is_part else f"{self.role} {self.name}"

    def _log(self, level: int, reason: str, message: str) -> None:
        now, message = time.monotonic(), message[:_MAX_MESSAGE_LENGTH]
        with self._lock:
            since, said = self._logged.get(reason, (now, set()))
            if now - since > REPEAT_WARNING_AFTER:
                since, said = now, set()
            if message in said or len(said) >= _WARNINGS_PER_REASON:
                return
            said.add(message)
            self._logged[reason] = since, said
        log.log(level, "%s: %s", self._title, message)


@dataclass
class Activity:
    """How much one container has written, and when it last did (Unix seconds)."""

    namespace: str
    pod: str
    container: str
    records: int = 0
    bytes: int = 0
    last_log: float | None = None
    last_metric: float | None = None


class Telemetry:
    def __init__(self) -> None:
        self.started, self._started_monotonic = time.time(), time.monotonic()
        self.stats: dict[tuple[str, str], Stats] = {}
        self.activities: dict[tuple[str, str], Activity] = {}  # by pod UID and container
        self._lock = threading.Lock()

    @property
    def uptime(self) -> float:
        """Rates are worked out from it, so it does not follow a step of the clock."""
        return time.monotonic() - self._started_monotonic

    def register(
        self, role: Literal["source", "sink", "agent"], name: str, type: str = ""
    ) -> Stats:
        return self.stats.setdefault((role, name), Stats(role, name, type))

    def count_read(self, stats: Stats, batch: Batch) -> None:
        count = len(batch)
        if not count or (isinstance(batch, MetricBatch) and batch.is_katib_form):
            return
        is_log = batch.stream == "logs"
        size = batch.size if is_log else 0
        with self._lock:
            stats.records[batch.stream] += count
            stats.bytes += size
            if (pod := batch.origin.pod) is None:
                return
            key = pod.uid, pod.container
            # Moved to the end, so that the longest silent is the one dropped.
            activity = self.activities.pop(key, None) or Activity(
                pod.namespace, pod.name, pod.container
            )
            self.activities[key] = activity
            if len(self.activities) > _MAX_ACTIVITIES:
                del self.activities[next(iter(self.activities))]
            if is_log:
                activity.records += count
                activity.bytes += size
                activity.last_log = time.time()
            else:
                activity.last_metric = time.time()

    def snapshot_activities(self) -> dict[tuple[str, str], Activity]:
        with self._lock:
            return dict(self.activities)
