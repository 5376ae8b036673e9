"""The trials of all nodes as one list: merged, ranked, filtered and sorted."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from forwarder.model import TrialStatus
from forwarder.text import natural
from forwarder.trials.columns import Columns
from forwarder.trials.curve_view import Curve, CurveView, combine
from forwarder.trials.curves import Point
from forwarder.trials.node import Answer, Lookup, Nodes, Question, Silence, Survey
from forwarder.trials.objective import Objective, score, shared_objective
from forwarder.trials.query import STATUSES, Column, Query
from forwarder.trials.record import Trial
from forwarder.trials.status import is_stalled, status_of

_WHOLE = CurveView()


@dataclass(slots=True)
class Row:
    trial: Trial  # cut down, as a survey gives it
    status: TrialStatus
    objective: str | None
    score: float | None
    rank: int | None = None  # in its experiment; 1 is the best
    stalled: bool = False


@dataclass
class Experiment:
    name: str
    namespace: str
    objective: Objective | None
    rows: list[Row]
    partial: bool = False  # some of its trials are known to be missing


class Catalog:
    """For one request. `silent` gathers the nodes that did not answer."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._matches: set[str] = set()
        self.silent: dict[str, Silence] = {}
        self.columns = Columns()  # of the last query that had `lists_columns`

    def experiments(self, query: Query) -> list[Experiment]:
        survey = Survey(
            experiment=query.experiment,
            params=query.names_in("params"),
            metrics=query.names_in("metrics"),
            search=query.search,
            columns=query.lists_columns,
        )
        answers = self._ask(survey)
        self._matches = {id for answer in answers for id in answer.matches}
        if query.lists_columns:
            self.columns = Columns()
            for namespace, columns in (each for a in answers for each in a.columns.items()):
                if query.namespace in (None, namespace):
                    self.columns.absorb(columns)
        groups: dict[tuple[str, str], list[Trial]] = defaultdict(list)
        for trial in _merged(answers).values():
            if query.namespace in (None, trial.namespace):
                groups[trial.experiment, trial.namespace].append(trial)
        experiments = [_ranked(*key, trials, query) for key, trials in sorted(groups.items())]
        partial = {key for answer in answers for key in answer.partial}
        for each in experiments:
            each.partial = (each.name, each.namespace) in partial or any(
                _was_lost(row.trial) for row in each.rows
            )
        return experiments

    def select(self, query: Query) -> list[Row]:
        """Ranks are among all of an experiment's trials, whatever the filters leave."""
        rows = [row for experiment in self.experiments(query) for row in experiment.rows]
        if query.statuses:
            rows = [row for row in rows if row.status in query.statuses]
        if query.search.strip():
            rows = [row for row in rows if row.trial.id in self._matches]
        return _sorted(rows, query)

    def look_up(
        self, ids: list[str], points: int = 0, curves: Iterable[str] = (), view: CurveView = _WHOLE
    ) -> tuple[dict[str, Trial], dict[str, dict[str, Curve]]]:
        """Whole trials by id and, with `points`, their curves by id and metric."""
        answers = self._ask(Lookup(ids=ids, points=points, curves=tuple(curves), view=view))
        parts: dict[str, dict[str, list[list[Point]]]] = defaultdict(lambda: defaultdict(list))
        own_parts = [(answer, {t.id: _givers_only(t) for t in answer.trials}) for answer in answers]
        trials = _merged(answers)
        for answer, own in own_parts:
            for id, by_name in answer.curves.items():
                for name, curve in by_name.items():
                    if trials[id].compare_givers(name, own[id], own[id].givers.get(name)) == 0:
                        parts[id][name].append(curve)
        resumed = {each for answer in answers for each in answer.resumed}
        combined: dict[str, dict[str, Curve]] = defaultdict(dict)
        for id, parts_by_name in parts.items():
            for name, each in parts_by_name.items():
                whole = combine(each, points, view)
                combined[id][name] = Curve(whole.points, whole.resumed or (id, name) in resumed)
        heirs = {old: new for answer in answers for old, new in answer.heirs.items()}
        found = {id: heirs.get(id, id) for id in ids}
        return (
            {id: trials[now] for id, now in found.items() if now in trials},
            {id: combined[now] for id, now in found.items() if now in combined},
        )

    def _ask(self, question: Question) -> list[Answer]:
        answers, silences = self._nodes.ask(question)
        self.silent |= {silence.node: silence for silence in silences}
        return list({answer.instance: answer for answer in answers}.values())


def _merged(answers: list[Answer]) -> dict[str, Trial]:
    trials: dict[str, Trial] = {}
    # In an order that every node agrees on.
    for answer in sorted(answers, key=lambda each: each.instance):
        for trial in answer.trials:
            if (known := trials.setdefault(trial.id, trial)) is not trial:
                known.absorb(trial)
    return trials


def _givers_only(trial: Trial) -> Trial:
    """A copy that still says who gave one node's curves, after the nodes' trials are merged."""
    return replace(trial, givers=dict(trial.givers), members=dict(trial.members))


def _was_lost(trial: Trial) -> bool:
    """Whether a pod of it went with its node, which had that pod's metrics."""
    members = trial.members.values()
    return any(m.exit and m.exit.kind == "node_lost" and not m.last_ns for m in members)


def _ranked(name: str, namespace: str, trials: list[Trial], query: Query) -> Experiment:
    current = (trial for trial in trials if not trial.is_superseded)
    objective = shared_objective(current, query.objective, query.goal)
    metric = objective.metric if objective else None
    rows = [Row(trial, status_of(trial), metric, score(trial, objective)) for trial in trials]
    sign = -1 if objective and objective.goal == "maximize" else 1
    now = time.time_ns()
    for row in rows:
        row.stalled = row.status == "RUNNING" and is_stalled(row.trial, now)
    scored = (row for row in rows if row.score is not None and math.isfinite(row.score))
    contest = [row for row in scored if row.status != "FAILED" and not row.trial.is_superseded]
    contest.sort(key=lambda row: (sign * (row.score or 0.0), row.trial.start_ns, row.trial.id))
    for rank, row in enumerate(contest, 1):
        row.rank = rank
    return Experiment(name, namespace, objective, rows)


_SORT_KEYS: dict[str, Callable[[Row], Any]] = {
    "name": lambda row: natural(row.trial.name.casefold()),
    "experiment": lambda row: natural(row.trial.experiment.casefold()),
    "status": lambda row: STATUSES.index(row.status),
    "start_time": lambda row: row.trial.start_ns or None,
    "update_time": lambda row: row.trial.updated_ns or None,
    "rank": lambda row: row.rank,
}


def _sorted(rows: list[Row], query: Query) -> list[Row]:
    """In either direction, numbers come first, then text, then trials with no value."""
    column = Column.parse(query.sort_field)
    key = (lambda row: column.of(row.trial)) if column else _SORT_KEYS[query.sort_field]
    rows.sort(key=lambda row: (row.trial.name, row.trial.id))  # so that pages never overlap
    numbers, texts, missing = [], [], []
    for row in rows:
        if (value := key(row)) is None:
            missing.append(row)
        elif isinstance(value, str):
            texts.append((value, row))
        else:
            numbers.append((value, row))
    ordered = (
        sorted(group, key=lambda pair: pair[0], reverse=query.sort.startswith("-"))
        for group in (numbers, texts)
    )
    return [row for group in ordered for _, row in group] + missing
