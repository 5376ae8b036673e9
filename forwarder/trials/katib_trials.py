"""Katib's Trials as the API server has them. They outlive the nodes that they ran on."""

import logging
import math
import threading
import time
from collections.abc import Iterable
from typing import Any

from forwarder.component.pipeline import Pipeline
from forwarder.katib.trial_spec import API_VERSION, trial_for_pod
from forwarder.kube.api import ApiError, Object
from forwarder.kube.cluster import Cluster
from forwarder.model import TrialStatus
from forwarder.model.times import MAX_TIME_NS, parse_time
from forwarder.model.trial import trial_id
from forwarder.trials.record import Summary, Trial

log = logging.getLogger("forwarder")

_TIMEOUT = 5.0
_KEEP_FOR = 10.0
_KEEP_ABSENCE_FOR = 120.0  # most clusters have no Katib
_MAX_TRIALS = 10_000
_STATUSES: dict[str, TrialStatus] = {
    "Succeeded": "SUCCEEDED",
    "Failed": "FAILED",
    "EarlyStopped": "STOPPED",
    "Killed": "STOPPED",
    "MetricsUnavailable": "UNKNOWN",
}


class KatibTrials:
    """They are listed only while somebody looks, so that an idle agent costs the API nothing."""

    def __init__(self, cluster: Cluster, processors: Pipeline) -> None:
        self._cluster, self._processors = cluster, processors
        self._lock = threading.Lock()
        self._trials: list[Trial] = []
        self._list_at = 0.0

    def trials(self) -> list[Trial]:
        """If the API server does not answer, they are the last that it gave."""
        with self._lock:
            if self._cluster.synced and (began := time.monotonic()) >= self._list_at:
                keep_for = _KEEP_FOR
                try:
                    listed = self._cluster.api.with_timeout(_TIMEOUT).list(API_VERSION, "Trial")
                    self._trials = [_trial(each, self._processors) for each in self._newest(listed)]
                except ApiError as error:
                    keep_for = _KEEP_FOR if error.is_transient else _KEEP_ABSENCE_FOR
                self._list_at = time.monotonic() + max(keep_for, 5 * (time.monotonic() - began))
            return self._trials

    def _newest(self, listed: list[Object]) -> list[Object]:
        if len(listed) > _MAX_TRIALS > len(self._trials):
            log.warning(
                "the cluster has %d Katib Trials, and only the newest %d are shown once their "
                "nodes have gone; delete old Experiments",
                len(listed),
                _MAX_TRIALS,
            )
        by_age = sorted(listed, key=lambda each: each["metadata"].get("creationTimestamp") or "")
        return by_age[-_MAX_TRIALS:]


def mark_superseded(ours: Iterable[Trial], listed: list[Trial]) -> None:
    """Marks the trials that began before all that Katib now has in an Experiment of that name."""
    if len(listed) >= _MAX_TRIALS:  # the oldest may only be missing from the list
        return
    began: dict[tuple[str, str], int] = {}
    for trial in listed:
        key = trial.namespace, trial.experiment
        began[key] = min(began.get(key, MAX_TIME_NS), trial.start_ns or MAX_TIME_NS)
    ids = {trial.id for trial in listed}
    for trial in ours:
        if trial.kind == "katib" and trial.id not in ids:
            first_ns = began.get((trial.namespace, trial.experiment), 0)
            trial.is_superseded = 0 < trial.start_ns < first_ns < MAX_TIME_NS


def _trial(found: Object, processors: Pipeline) -> Trial:
    katib, status = trial_for_pod(found, {}), found.get("status") or {}
    namespace = found["metadata"].get("namespace", "")
    holding = {c.get("type") for c in status.get("conditions") or () if c.get("status") == "True"}
    ended_ns = parse_time(status.get("completionTime") or "") or 0
    observed = {
        str(each.get("name")): _summary(each, ended_ns)
        for each in (status.get("observation") or {}).get("metrics") or ()
    }
    observed = {name: each for name, each in observed.items() if not math.isnan(each.least)}
    strategy = katib.strategy(katib.objective)
    objective = observed.get(katib.objective)
    return Trial(
        id=trial_id("katib", namespace, katib.experiment, katib.name),
        name=katib.name,
        experiment=katib.experiment,
        kind="katib",
        source="katib",
        namespace=namespace,
        start_ns=parse_time(status.get("startTime") or "") or 0,
        objective=katib.objective or None,
        goal=katib.goal,
        strategy=strategy,
        params=processors.params(dict(katib.params)),
        metrics=observed,
        tuner_status=next((ours for name, ours in _STATUSES.items() if name in holding), None),
        tuner_score=objective.by(strategy) if objective else None,
    )


def _summary(metric: Object, time_ns: int) -> Summary:
    latest, least, greatest = (_number(metric.get(key)) for key in ("latest", "min", "max"))
    return Summary(latest, least, greatest, None, time_ns, 0)


def _number(text: Any) -> float:
    try:
        return float(text)
    except (TypeError, ValueError):  # `unavailable`
        return math.nan
