"""Applies pending samples and updates to the trials' records and curves."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import attrgetter

import msgspec

from forwarder.katib.observation import Observation
from forwarder.model import MetricBatch, Origin, PodRef, Sample, TrialUpdate
from forwarder.model.trial import Medium
from forwarder.trials.curves import BLOCK_POINTS, pack_samples
from forwarder.trials.database import Database
from forwarder.trials.experiments import settle_experiment
from forwarder.trials.identity import Identity
from forwarder.trials.member import Member, member_key
from forwarder.trials.record import Giver, Trial

MAX_METRICS = 2000
MAX_NAME_LENGTH = 1024

Warn = Callable[[str, str], None]


class Entry(msgspec.Struct, array_like=True):
    """One batch of the metric journal, with its trial worked out. It is stored."""

    identity: Identity
    heard_ns: int
    samples: list[Sample]
    update: TrialUpdate | None

    @property
    def starts_trial(self) -> bool:
        """Any pod may end or print a traceback. That alone does not make it a trial."""
        if (update := self.update) is None or self.samples or update.params:
            return bool(self.samples or update)
        has_crashed = any(failure.is_fatal for failure in update.failures or ())
        return self.identity.expected and bool(update.status or update.error or has_crashed)

    @property
    def deletes(self) -> bool:
        return self.update is not None and self.update.deleted


def fold(database: Database, entries: Iterable[Entry], warn: Warn) -> None:
    """A trial's entries are applied together, but never past one that merges or deletes trials."""
    by_trial: dict[str, list[Entry]] = defaultdict(list)

    def flush() -> None:
        for each in by_trial.values():
            _fold_trial(database, each, warn)
        by_trial.clear()

    for entry in entries:
        if entry.deletes or not by_trial.keys().isdisjoint(entry.identity.former_ids):
            flush()
        if entry.deletes:
            # A log whose event files went first says that it is on its own again.
            for id in filter(None, (database.heir(entry.identity.id), entry.identity.id)):
                _delete_member(database, id, entry)
        else:
            by_trial[entry.identity.id].append(entry)
    flush()


def _fold_trial(database: Database, entries: list[Entry], warn: Warn) -> None:
    former_ids = {id for entry in entries for id in entry.identity.former_ids}
    former = [found for id in sorted(former_ids) if (found := database.trial(id))]
    trial = database.trial(entries[0].identity.id)
    if trial is None and not former and not any(entry.starts_trial for entry in entries):
        return
    trial = trial or Trial.of(entries[0].identity)
    for other in former:
        _merge(database, trial, other)
    given: dict[Giver, dict[str, list[Sample]]] = defaultdict(lambda: defaultdict(list))
    for identity, run in groupby(entries, key=lambda entry: entry.identity):
        key = member_key(identity)
        if key not in trial.members and not identity.pod_uid:
            for id in identity.former_ids:  # its deletion may come under one of these
                database.delete(id, heir=trial.id)
        member = trial.join(identity)
        medium: Medium = identity.medium or ("events" if identity.folder else "log")
        for entry in run:
            if identity.reports:
                _observe(member, entry)
            samples = entry.samples if entry.samples and not entry.samples[0].katib_form else []
            trial.note(member, samples, entry.update, entry.heard_ns)
            for rank, of_rank in groupby(samples, key=attrgetter("rank")):
                by_name = given[Giver(key, medium, rank or 0)]
                for sample in of_rank:
                    by_name[identity.prefix + sample.name].append(sample)
    if not trial.start_ns and any(m.status != "PENDING" for m in trial.members.values()):
        trial.note_start(entries[0].heard_ns)
    for giver, by_name in given.items():
        for name, samples in by_name.items():
            _extend_curve(database, trial, giver, name, samples, warn)
    settle_experiment(database, trial)
    database.put(trial, entries[-1].heard_ns)


def _merge(database: Database, trial: Trial, other: Trial) -> None:
    """Takes over a trial that has turned out to be part of this one. Its id still leads here."""
    for name in other.metrics.keys() & trial.metrics.keys():
        if comparison := trial.compare_givers(name, other, other.giver_of(name)):
            database.delete_curve(other.id if comparison < 0 else trial.id, name)
    trial.absorb(other)
    database.delete(other.id, heir=trial.id)


def _observe(member: Member, entry: Entry) -> None:
    identity = entry.identity
    pod = PodRef(namespace=identity.namespace, name=identity.pod, uid="", container="")
    origin = Origin(source="", run=identity.run, path=identity.path, pod=pod, katib=identity.katib)
    member.observation = member.observation or Observation()
    member.observation.add(MetricBatch(origin, entry.samples, entry.update))


def _delete_member(database: Database, id: str, entry: Entry) -> None:
    """The user deleted its files, so what they gave is void."""
    if (trial := database.trial(id)) is None:
        return
    trial.join(entry.identity)
    # Once a run's folder has gone, its source cannot tell which of the folders in it were its own.
    inside = (k for k, m in trial.members.items() if m.path.startswith(f"{entry.identity.path}/"))
    keys = {member_key(entry.identity), *(key for key in inside if key.startswith("events"))}
    for key in keys:  # that it crashed stays true of the files that remain
        gone = trial.members[key]
        trial.members[key] = Member(failures=gone.failures, error_ns=gone.error_ns, deleted=True)
    if all(member.deleted for member in trial.members.values()):
        database.delete(trial.id)
        return
    for name in trial.metrics.keys() | trial.givers.keys():
        giver = trial.giver_of(name)
        if giver and (giver.member in keys or giver[:2] == ("", entry.identity.medium)):
            trial.drop_metric(name)
            database.delete_curve(trial.id, name)
    settle_experiment(database, trial)
    database.put(trial, entry.heard_ns)


def _extend_curve(
    database: Database, trial: Trial, giver: Giver, name: str, samples: list[Sample], warn: Warn
) -> None:
    """A curve has one giver, since ranks, replicas and files would each draw it differently."""
    comparison = trial.compare_givers(name, trial, giver)
    if comparison < 0:
        return
    if comparison > 0:
        trial.drop_metric(name)
        database.delete_curve(trial.id, name)
    known = trial.metrics.get(name)
    if known is None and name not in trial.givers:
        if max(len(trial.metrics), len(trial.givers)) >= MAX_METRICS or len(name) > MAX_NAME_LENGTH:
            warn(
                "too_many_metrics",
                f"trial {trial.name} has over {MAX_METRICS} metrics, or a name of over "
                f"{MAX_NAME_LENGTH} characters. The trial table leaves those out; sinks get them",
            )
            return
        trial.givers[name] = giver
    trial.drawing.pop(name, None)
    if samples[-1].provisional:
        trial.drawing[name] = pack_samples(samples[-1:])[1]
    samples = [sample for sample in samples if not sample.provisional]
    for start in range(0, len(samples), BLOCK_POINTS):
        block, summary = pack_samples(samples[start : start + BLOCK_POINTS])
        database.append(trial.id, name, block, is_first=known is None)
        known = trial.metrics[name] = known.merged(summary) if known else summary
