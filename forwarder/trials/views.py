"""Trials, experiments and curves as users see them in JSON."""

import time
from collections import Counter
from typing import Any

import msgspec

from forwarder.model.times import SECOND, format_time
from forwarder.model.values import json_number
from forwarder.trials.catalog import Experiment, Row
from forwarder.trials.columns import Columns
from forwarder.trials.curve_view import Curve
from forwarder.trials.curves import NO_STEP
from forwarder.trials.effects import effect
from forwarder.trials.query import Column
from forwarder.trials.record import Trial
from forwarder.trials.status import (
    cause_of,
    cause_of_member,
    error_of,
    is_stalled,
    last_lines_of,
    status_of,
)

_MAX_PLOTTED = 400
_BEST_PLOTTED = 20


def _time(time_ns: int) -> str | None:
    return format_time(time_ns) if time_ns else None


def _value(value: Any) -> Any:
    if isinstance(value, list):
        return [_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _value(item) for key, item in value.items()}
    if isinstance(value, float):
        return json_number(value)
    return value if value is None or isinstance(value, int | str) else str(value)


def trial_view(trial: Trial, row: Row | None) -> dict[str, Any]:
    members, metrics = trial.members.values(), sorted(trial.metrics.items())
    return {
        "id": trial.id,
        "name": trial.name,
        "experiment": trial.experiment,
        "namespace": trial.namespace or None,
        "kind": trial.kind,
        "source": trial.source,
        "status": status_of(trial),
        "params": {name: _value(value) for name, value in trial.params.items()},
        "metrics": {name: json_number(summary.latest) for name, summary in metrics},
        "min": {name: json_number(summary.least) for name, summary in metrics},
        "max": {name: json_number(summary.greatest) for name, summary in metrics},
        "step": max((each.step for _, each in metrics if each.step is not None), default=None),
        "objective": row.objective if row else None,
        "score": _value(row.score) if row else None,
        "rank": row.rank if row else None,
        "error": error_of(trial),
        "cause": msgspec.to_builtins(cause_of(trial)),
        "stalled": is_stalled(trial, time.time_ns()),
        "last_lines": last_lines_of(trial),
        "replicas": _replicas(trial),
        "start_time": _time(trial.start_ns),
        "update_time": _time(trial.updated_ns),
        "pods": sorted({member.pod for member in members if member.pod}),
        "nodes": sorted({member.node for member in members if member.node}),
    }


def _replicas(trial: Trial) -> list[dict[str, Any]]:
    members = sorted(trial.members.values(), key=lambda m: (m.order, m.start_ns, m.pod))
    return [
        {
            "pod": member.pod,
            "container": member.container or None,
            "node": member.node or None,
            "replica": member.replica or None,
            "primary": member.primary,
            "status": member.status or "UNKNOWN",
            "cause": msgspec.to_builtins(cause_of_member(member)),
        }
        for member in members
        if member.pod
    ]


def experiment_view(experiment: Experiment) -> dict[str, Any]:
    rows, objective = experiment.rows, experiment.objective
    best = next((row for row in rows if row.rank == 1), None)
    return {
        "name": experiment.name,
        "namespace": experiment.namespace or None,
        "kinds": sorted({row.trial.kind for row in rows}),
        "trials": len(rows),
        "partial": experiment.partial,
        "stalled": sum(row.stalled for row in rows),
        "statuses": dict(Counter(row.status for row in rows)),
        "objective": objective._asdict() if objective else None,
        "best": best
        and {"id": best.trial.id, "name": best.trial.name, "score": _value(best.score)},
        "update_time": _time(max(row.trial.updated_ns or row.trial.start_ns for row in rows)),
    }


def curves_view(curves: dict[str, Curve]) -> dict[str, Any]:
    return {
        name: {
            "time": [time_ns / SECOND for time_ns, _, _ in points],
            "step": [None if step == NO_STEP else step for _, step, _ in points],
            "value": [json_number(value) for *_, value in points],
            **({"resumed": True} if resumed else {}),
        }
        for name, (points, resumed) in sorted(curves.items())
    }


def columns_view(columns: Columns) -> dict[str, Any]:
    return {
        "params": columns.names("params"),
        "metrics": columns.names("metrics"),
        "constants": _value(columns.constants or {}),
    }


def parameters_view(rows: list[Row], columns: list[Column]) -> dict[str, Any]:
    """Each parameter's effect, and an even sample of the trials to plot. `rows` are by rank."""
    ranked = [row for row in rows if row.rank]
    scores = [row.score or 0.0 for row in ranked]
    effects = {
        each.name: effect([each.of(row.trial) for row in ranked], scores) for each in columns
    }
    plotted = ranked + [row for row in rows if row.status == "FAILED"]
    every = len(plotted) // _MAX_PLOTTED + 1
    return {
        "parameters": [
            {"name": name, "effect": effects[name]}
            for name in sorted(effects, key=lambda name: -(effects[name] or 0))
        ],
        "trials": [
            {
                "id": row.trial.id,
                "name": row.trial.name,
                "rank": row.rank,
                "score": _value(row.score),
                "params": _value(row.trial.params),
            }
            for row in plotted[:_BEST_PLOTTED] + plotted[_BEST_PLOTTED::every]
        ],
        "total": len(plotted),
    }
