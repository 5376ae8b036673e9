"""Follows each trial in the metric stream, and keeps its run up to date."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from forwarder.component.sink import Outcome
from forwarder.errors import describe
from forwarder.lines.metrics.request import MetricRequest
from forwarder.model import MetricBatch
from forwarder.model.times import MAX_TIME_NS, MILLISECOND, SECOND
from forwarder.plugin import Context, Rejected, Retry, Sink
from forwarder.sinks.mlflow.api import Api, Refused, values_of
from forwarder.sinks.mlflow.config import MlflowConfig
from forwarder.sinks.mlflow.facts import OPEN_STATUSES, fingerprint, update_run
from forwarder.sinks.mlflow.points import Keys, Point, stored
from forwarder.sinks.mlflow.runs import find_or_create_run
from forwarder.trials.batches import identify_batch
from forwarder.trials.folding import Entry
from forwarder.trials.identity import Identity
from forwarder.trials.record import Trial
from forwarder.trials.status import infer_statuses, status_of

# The server is slow, and a sink that gives no outcome for long is taken for dead.
_SAMPLES_AT_ONCE, _TRIALS_AT_ONCE = 2000, 10
_REMEMBER_FOR_NS = 30 * 86400 * SECOND
_CACHED_HISTORIES = 8  # runs
_RUN, _SENDING, _ACTIVITY = "run/", "sending/", "activity/"  # of keys in the saved state


class _Run(msgspec.Struct):
    """What the sink knows of one trial and its run. It is stored."""

    trial: Trial
    keys: Keys = msgspec.field(default_factory=Keys)
    id: str = ""
    through: int = 0  # in the journal's numbers, all before this is settled
    told: bytes = b""  # a digest of the facts that the run has
    # The run was there already, with these metrics, so older points may be in it.
    inherited: set[str] = set()
    found_ms: int = 0


class _Activity(NamedTuple):
    heard_ns: int
    is_open: bool


class MlflowSink(Sink[MlflowConfig, MetricBatch]):
    Config = MlflowConfig
    stream = "metrics"
    tick_interval = 10.0

    def __init__(self, config: MlflowConfig, context: Context) -> None:
        super().__init__(config, context)
        self._api = Api(config)
        self._wants = MetricRequest(tuple(config.metrics)).wants if config.metrics else None
        self._histories: dict[str, dict[str, set[tuple[int, float | str]]]] = {}

    def check(self) -> str:
        self._api.post("experiments/search", max_results=1)
        return f"{self._api.name} is an MLflow server, and lets us search its experiments"

    def close(self) -> None:
        self._api.close()

    def send(self, batch: MetricBatch) -> None:
        if outcome := next(self.send_many([batch])):
            raise outcome

    def send_many(self, batches: Sequence[MetricBatch]) -> Iterator[Outcome]:
        """Takes only the first few batches. The rest come again."""
        if len(batches[0]) > _SAMPLES_AT_ONCE:
            return iter([Rejected("the batch is too large")])
        by_trial: dict[str, list[tuple[Identity, MetricBatch]]] = defaultdict(list)
        taken, room = [], _SAMPLES_AT_ONCE
        for batch in batches:
            if (room := room - len(batch)) < 0 or len(by_trial) >= _TRIALS_AT_ONCE:
                break
            identity = identify_batch(batch, self.context.runtime)
            by_trial[identity.id].append((identity, batch))
            taken.append((identity.id, batch))
        refused: dict[int, str] = {}
        unsent: dict[str, Retry] = {}
        for index, (trial_id, parts) in enumerate(by_trial.items()):
            try:
                refused |= self._send_trial(trial_id, parts)
            except Exception as error:
                if not index:
                    raise
                # Earlier trials are settled, and would not name their refusals a second time.
                retry = error if isinstance(error, Retry) else Retry(describe(error))
                unsent = dict.fromkeys(list(by_trial)[index:], retry)
                break
        return (unsent.get(trial_id) or _outcome(batch, refused) for trial_id, batch in taken)

    def tick(self) -> None:
        """A run can end in silence, or with its pod, and then no batch says so."""
        for key, (heard_ns, is_open) in self.context.load(_ACTIVITY, _Activity).items():
            trial_id = key.removeprefix(_ACTIVITY)
            if time.time_ns() - heard_ns > _REMEMBER_FOR_NS:
                self._save(dict.fromkeys((key, _RUN + trial_id)))
            elif is_open and (run := self._load(trial_id)) and self._digest(run) != run.told:
                self._deliver(run, [], 0)
                self._keep(run, heard_ns)

    def _send_trial(
        self, trial_id: str, parts: list[tuple[Identity, MetricBatch]]
    ) -> dict[int, str]:
        """Returns why samples were refused, by number. If it raises, nothing here has changed."""
        now = time.time_ns()
        if (run := self._load(trial_id) or self._take_over(parts[0][0])) is None:
            entries = (Entry(who, now, batch.samples, batch.update) for who, batch in parts)
            if not any(entry.starts_trial for entry in entries):
                return {}
            run = _Run(Trial.of(parts[0][0]))
        points = [point for part in parts for point in self._apply(run, *part, now)]
        sending = self.context.load(_SENDING + trial_id).get(_SENDING + trial_id, 0)
        if points and run.through > sending:
            self._save({_SENDING + trial_id: run.through})
        refused = self._deliver(run, points, sending)
        self._keep(run, now, {_SENDING + trial_id: None} if run.through >= sending else {})
        return refused

    def _apply(self, run: _Run, identity: Identity, batch: MetricBatch, now: int) -> list[Point]:
        # An update alone has no number of its own, but does no harm if it is applied again.
        if (seen := max(run.through - batch.first, 0)) and seen >= len(batch):
            return []
        if not (batch.update and batch.update.deleted):  # the run is there to outlive its files
            run.trial.note(run.trial.join(identity), batch.samples[seen:], batch.update, now)
        run.through, wants = batch.first + len(batch), self._wants
        return [
            run.keys.point(identity, sample, number)
            for number, sample in enumerate(batch.samples[seen:], batch.first + seen)
            if not sample.provisional
            and (wants is None or wants(sample.name) or wants(identity.prefix + sample.name))
        ]

    def _deliver(self, run: _Run, points: list[Point], sending: int) -> dict[int, str]:
        """Points before `sending` were in a request that may have been stored."""
        outcome = None
        try:
            if not run.id:
                self._open(run)
            points = run.keys.with_steps(points, partial(self._step_after_earlier, run.id))
            points = self._without_repeats(run, points, sending)
            refused = self._api.log(run.id, "metrics", [point.as_metric() for point in points])
            outcome = {points[index].number: reason for index, reason in refused.items()}
            if (digest := self._digest(run)) != run.told:
                update_run(self._api, run.id, self._inferred(run), self.context.warn)
                run.told = digest
            return outcome
        except Refused as error:
            if error.is_missing and run.id:
                saved = self._load(run.trial.id)
                self._save({_RUN + run.trial.id: saved and replace(saved, id="")})
                raise Retry(f"the run of trial {run.trial.name} is gone; making it anew") from None
            run.told = self._digest(run)
            if error.is_deleted and run.id:
                said = f"the run of trial {run.trial.name} was deleted in MLflow, and gets no more"
                self.context.warn("run_deleted", said)
                return {}
            self.context.warn("not_logged", f"trial {run.trial.name}: {error}")
            return {point.number: str(error) for point in points} if outcome is None else outcome

    def _open(self, run: _Run) -> None:
        trial, now = run.trial, time.time_ns()
        experiment, start_ms = self.config.experiment or trial.experiment, (trial.start_ns or now)
        found = find_or_create_run(
            self._api, experiment, trial.id, trial.name, start_ms // MILLISECOND
        )
        run.id, run.told = found["info"]["run_id"], b""
        run.inherited, run.found_ms = set(values_of(found, "metrics")), now // MILLISECOND

    def _step_after_earlier(self, run_id: str, point: Point) -> int:
        """Only earlier points count, so that a log which is read again gets the same steps."""
        history = self._api.history(run_id, point.key)
        earlier = (each for each in history if int(each.get("timestamp", 0)) < point.ms)
        return max((int(each.get("step", 0)) + 1 for each in earlier), default=0)

    def _without_repeats(self, run: _Run, points: list[Point], sending: int) -> list[Point]:
        """Not every store of MLflow's knows a repeat, and none does if its time differs."""
        histories = self._histories.pop(run.id, {})
        if points and points[0].number < sending:
            histories.clear()
        new = []
        for point in points:
            is_old = point.may_be_untimed or point.ms <= run.found_ms
            if point.number < sending or (point.key in run.inherited and is_old):
                if point.key not in histories:
                    histories[point.key] = {
                        (int(each.get("step", 0)), stored(each.get("value", 0)))
                        for each in self._api.history(run.id, point.key)
                    }
                if (point.step, stored(point.value)) in histories[point.key]:
                    continue
            new.append(point)
        if histories and len(new) < len(points):
            self._histories[run.id] = histories
            if len(self._histories) > _CACHED_HISTORIES:
                del self._histories[next(iter(self._histories))]
        return new

    def _inferred(self, run: _Run) -> Trial:
        trial = deepcopy(run.trial)
        now = MAX_TIME_NS if self.context.once else time.time_ns()  # a finished input is silent
        infer_statuses(trial, now, self.context.runtime.cluster)
        return trial

    def _digest(self, run: _Run) -> bytes:
        return blake2b(fingerprint(self._inferred(run)), digest_size=8).digest()

    def _take_over(self, identity: Identity) -> _Run | None:
        """The run of files that have turned out to be this trial's. A run cannot move to another
        experiment, so a pod's is not taken: the trial's other nodes would not find it there."""
        for former_id in () if identity.pod_uid else identity.former_ids:
            if run := self._load(former_id):
                run.trial.id = identity.id
                self._keep(
                    run, time.time_ns(), dict.fromkeys((_RUN + former_id, _ACTIVITY + former_id))
                )
                return run
        return None

    def _load(self, trial_id: str) -> _Run | None:
        return self.context.load(_RUN + trial_id, _Run).get(_RUN + trial_id)

    def _keep(self, run: _Run, heard_ns: int, more: dict[str, Any] | None = None) -> None:
        activity = _Activity(heard_ns, status_of(self._inferred(run)) in OPEN_STATUSES)
        self._save({_RUN + run.trial.id: run, _ACTIVITY + run.trial.id: activity, **(more or {})})

    def _save(self, changes: dict[str, Any]) -> None:
        # On a full disk, delivery must go on: it is what frees the space.
        with suppress(sqlite3.Error):
            self.context.save(changes)


def _outcome(batch: MetricBatch, refused: dict[int, str]) -> Outcome:
    reasons = {at: refused[n] for at in range(len(batch)) if (n := batch.first + at) in refused}
    return Rejected("samples were refused", reasons) if reasons else None
