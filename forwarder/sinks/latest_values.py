"""The latest value of every metric, for `training_metric` on /metrics.

A run's series stay while its container is known to run, and for `metrics.expire_after` once it
has ended. A run with no known end is dropped after a day of silence. At a cap, the runs that are
least likely to matter give way; what still does not fit is counted.
"""

import math
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
import orjson
from msgspec.structs import replace

from forwarder.model import MetricBatch, Origin, Sample, TrialUpdate
from forwarder.model.series import (
    MAX_NAME_LENGTH,
    STEP_SERIES,
    TIME_SERIES,
    VALUE_SERIES,
    origin_labels,
    placeless_name,
)
from forwarder.model.times import SECOND
from forwarder.plugin import Context, Sink, SinkConfig

if TYPE_CHECKING:
    from prometheus_client import Metric

SILENT_RUNS_EXPIRE_AFTER = 24 * 3600.0
_CLOCK_SKEW = 60.0
_FINAL_STATUSES = ("SUCCEEDED", "FAILED", "STOPPED")
_ADVICE = {
    "pod": "{0} has over {1.max_series_per_pod} series, so /metrics leaves some out; "
    "ask for fewer metrics, or raise metrics.max_series_per_pod",
    "total": "there are over {1.max_series} series, so /metrics leaves some out; "
    "ask for fewer metrics, or raise metrics.max_series",
    "name_length": f"{{0}} has a metric whose name is over {MAX_NAME_LENGTH} characters, "
    "which /metrics leaves out; shorten it",
}


class _Run(msgspec.Struct, omit_defaults=True):
    """The series that differ only in `name` and `rank`. It is stored."""

    labels: dict[str, str]
    owner: str  # the pod, or else the run: what `max_series_per_pod` applies to
    pod_uid: str = ""
    path: str = ""
    latest: dict[str, Sample] = {}
    heard_at: float = 0.0  # by the monotonic clock, but in Unix time where it is stored
    drained: bool = False  # until the next sample
    finished: bool = False  # its trial has a final status, though samples may still trail in

    @property
    def ended(self) -> bool:
        return self.drained or self.finished

    def newest(self) -> float:
        return max((sample.time_ns for sample in self.latest.values()), default=0) / SECOND


def _identify(origin: Origin) -> tuple[str, str]:
    """A run's key and owner. A pod's job and trial may be learnt late, so they are in neither."""
    pod, run = origin.pod, origin.run or ""
    file = "" if run else origin.path or ""
    place = (pod.namespace, pod.name, pod.container) if pod else (file or placeless_name(origin),)
    experiment = origin.experiment if run or not pod else None
    key = orjson.dumps([each or "" for each in (origin.source, run, *place, experiment)]).decode()
    if pod:
        return key, f"pod {pod.namespace}/{pod.name}"
    # Senders choose their own tags, so all those of a source share one cap.
    return key, f"{run or file or origin.trial or 'the output'} of source {origin.source}"


class LatestValuesSink(Sink[SinkConfig, MetricBatch]):
    stream = "metrics"

    def __init__(self, config: SinkConfig, context: Context) -> None:
        super().__init__(config, context)
        self._settings = context.runtime.metrics
        self.tick_interval = min(max(self._settings.expire_after / 4, 0.1), 15.0)
        self._lock = threading.Lock()
        self._runs: dict[str, _Run] = context.load(kind=_Run)
        self._unsaved: set[str] = set()
        self._series_of: Counter[str] = Counter()
        self._total = 0
        self._overflow = dict.fromkeys(_ADVICE, 0)
        self._scraped_at = -math.inf
        self._yielding: list[tuple[float, str]] | None = None
        self._keys_of: dict[str, set[str]] = {}  # by owner, so that a pod's end scans no others
        for key, run in self._runs.items():
            self._keys_of.setdefault(run.owner, set()).add(key)
            self._count(run, len(run.latest))
            # Nothing could scrape an ended run while we were down.
            silence = 0.0 if run.ended else max(0.0, time.time() - run.heard_at)
            run.heard_at = time.monotonic() - silence

    def send(self, batch: MetricBatch) -> None:
        self.send_many([batch])

    def send_many(self, batches: Sequence[MetricBatch]) -> Iterator[None]:
        with self._lock:
            now, self._yielding = time.monotonic(), None
            for batch in batches:
                if batch.samples:
                    self._take_samples(batch, now)
                if batch.update:
                    self._take_update(batch.origin, batch.update, now)
        self._save()
        return iter([None] * len(batches))

    def tick(self) -> None:
        with self._lock:
            now = time.monotonic()
            for key, run in list(self._runs.items()):
                running = self._is_running(run)
                if running is False and not run.ended:
                    run.drained, run.heard_at = True, now
                    self._unsaved.add(key)
                lifetime: float = self._settings.expire_after
                if not run.ended:
                    lifetime = max(lifetime, SILENT_RUNS_EXPIRE_AFTER)
                if running:
                    run.heard_at = now
                elif now - run.heard_at > lifetime:
                    self._drop(key)
        self._save()

    def series(self) -> Iterable["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        values = GaugeMetricFamily(VALUE_SERIES, "The latest value of a training metric.")
        steps = GaugeMetricFamily(STEP_SERIES, "The step of that value.")
        times = GaugeMetricFamily(TIME_SERIES, "When that value was written, in Unix time.")
        overflow = CounterMetricFamily(
            "forwarder_series_overflow",
            "Times that a limit kept a series out of training_metric.",
            labels=["limit"],
        )
        with self._lock:
            self._scraped_at = time.monotonic()
            runs = [(run.labels, list(run.latest.values())) for run in self._runs.values()]
            for limit, count in self._overflow.items():
                overflow.add_metric([limit], count)
        for run_labels, samples in runs:
            for sample in samples:
                labels = {"name": sample.name, **run_labels}
                if sample.rank is not None:
                    labels["rank"] = str(sample.rank)
                values.add_sample(VALUE_SERIES, labels, sample.value)
                times.add_sample(TIME_SERIES, labels, sample.time_ns / SECOND)
                if sample.step is not None:
                    steps.add_sample(STEP_SERIES, labels, sample.step)
        return values, steps, times, overflow

    def _open_run(self, origin: Origin, now: float) -> tuple[str, _Run]:
        key, owner = _identify(origin)
        if key not in self._runs and origin.trial and placeless_name(origin):
            # Older state has a source's last trial under a key that names no trial.
            former = _identify(replace(origin, trial=None, tag=""))[0]
            if former in self._runs and self._runs[former].labels.get("trial") == origin.trial:
                self._drop(former)
        run = self._runs.get(key) or self._runs.setdefault(key, _Run({}, owner))
        self._keys_of.setdefault(run.owner, set()).add(key)
        run.labels = run.labels | origin_labels(origin)
        run.pod_uid = origin.pod.uid if origin.pod else ""
        run.path, run.heard_at = origin.path or "", now
        self._unsaved.add(key)
        return key, run

    def _take_samples(self, batch: MetricBatch, now: float) -> None:
        key, run = self._open_run(batch.origin, now)
        run.drained = False
        future_ns = (time.time() + _CLOCK_SKEW) * SECOND
        for (name, rank), sample in {(s.name, s.rank): s for s in batch.samples}.items():
            series = name if rank is None else f"{name}\0{rank}"
            if known := run.latest.get(series):
                # An older file of the run may be read later. A wrong clock must not pin a value,
                # nor must a frame: its finished line has the time at which the bar began.
                if known.provisional or not sample.time_ns < known.time_ns < future_ns:
                    run.latest[series] = sample
            elif limit := self._make_room(run, sample):
                self._count_overflow(limit, run, 1)
            else:
                run.latest[series] = sample
                self._count(run, 1)
        if not run.latest:
            self._drop(key)

    def _take_update(self, origin: Origin, update: TrialUpdate, now: float) -> None:
        final = update.status in _FINAL_STATUSES
        if origin.run or placeless_name(origin):
            # A final status is kept even for an unknown run, as its samples may follow.
            if final or _identify(origin)[0] in self._runs:
                _, run = self._open_run(origin, now)
                run.drained |= update.drained
                if update.status not in (None, "UNKNOWN"):
                    run.finished = final
        elif final or update.drained:
            for key in self._keys_of.get(_identify(origin)[1], ()) if origin.pod else self._runs:
                if _covers(origin, run := self._runs[key]):
                    run.drained, run.heard_at = True, now
                    self._unsaved.add(key)

    def _is_running(self, run: _Run) -> bool | None:
        """What the API server says of the run's container. None if that decides nothing."""
        cluster = self.context.runtime.cluster
        if run.finished or not (run.pod_uid and cluster and cluster.synced):
            return None
        pod = cluster.pod(run.pod_uid)
        if pod is None or pod.deleted or pod.phase in ("Succeeded", "Failed"):
            return False
        container = pod.containers.get(run.labels.get("container", ""))
        return True if container and container.running else None

    def _make_room(self, run: _Run, sample: Sample) -> str | None:
        """Returns the limit that keeps a new series out, if one does."""
        if len(sample.name) > MAX_NAME_LENGTH:
            return "name_length"
        while self._series_of[run.owner] >= self._settings.max_series_per_pod:
            alone = self._series_of[run.owner] == len(run.latest)
            if alone or not self._evict_for(run, sample, "pod"):
                return "pod"
        while self._total >= self._settings.max_series:
            if not self._evict_for(run, sample, "total"):
                return "total"
        return None

    def _evict_for(self, newcomer: _Run, sample: Sample, limit: str) -> bool:
        """Drops a run that ended and was scraped since, else one much older than the sample."""
        if self._yielding is None:
            self._yielding = sorted(
                (0.0 if self._is_spent(run) else run.newest(), key)
                for key, run in self._runs.items()
                if run.latest and not self._is_running(run)
            )
        stale_before = min(sample.time_ns / SECOND, time.time()) - self._settings.expire_after
        for index, (newest, key) in enumerate(self._yielding):
            if newest >= stale_before:
                break
            run = self._runs.get(key)
            if run is None or run is newcomer or (limit == "pod" and run.owner != newcomer.owner):
                continue
            if self._is_spent(run) or run.newest() < stale_before:
                if not self._is_spent(run):
                    self._count_overflow(limit, run, len(run.latest))
                self._drop(key)
                del self._yielding[index]
                return True
        return False

    def _is_spent(self, run: _Run) -> bool:
        return run.ended and run.heard_at < self._scraped_at

    def _count(self, run: _Run, change: int) -> None:
        self._total += change
        self._series_of[run.owner] += change
        if not self._series_of[run.owner]:
            del self._series_of[run.owner]

    def _count_overflow(self, limit: str, run: _Run, count: int) -> None:
        self._overflow[limit] += count
        self.context.warn("series_overflow", _ADVICE[limit].format(run.owner, self._settings))

    def _drop(self, key: str) -> None:
        run = self._runs.pop(key)
        self._keys_of[run.owner].remove(key)
        if not self._keys_of[run.owner]:
            del self._keys_of[run.owner]
        self._count(run, -len(run.latest))
        self._unsaved.add(key)

    def _save(self) -> None:
        """Before the cursor moves. On a full disk it is left for later, and /metrics goes on."""
        if self._unsaved:
            with suppress(sqlite3.Error):
                self.context.save({key: _as_stored(self._runs.get(key)) for key in self._unsaved})
                self._unsaved.clear()


def _as_stored(run: _Run | None) -> _Run | None:
    return run and replace(run, heard_at=time.time() - (time.monotonic() - run.heard_at))


def _covers(origin: Origin, run: _Run) -> bool:
    """Whether the end of an origin that names no run is the end of this run."""
    if origin.source != run.labels.get("source"):
        return False
    if pod := origin.pod:
        return (pod.uid, pod.container) == (run.pod_uid, run.labels.get("container"))
    return not run.pod_uid and f"{run.path}/".startswith(
        f"{(origin.path or run.path).rstrip('/')}/"
    )
