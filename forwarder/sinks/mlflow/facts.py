"""Brings a run's name, parameters, tags and status in line with its trial.

A trial's pods may be on several nodes, and each node knows only its own. So each leaves its pods'
states in tags of the run, and works the trial's status out from all that are there.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import orjson
from msgspec.structs import replace

from forwarder.model.times import MILLISECOND
from forwarder.model.trial import pod_trial_id
from forwarder.sinks.mlflow.api import MAX_PARAM_LENGTH, MAX_TAG_LENGTH, Api, pairs, values_of
from forwarder.sinks.mlflow.points import legal_key, with_checksum
from forwarder.sinks.mlflow.runs import TRIAL_TAG, run_name
from forwarder.trials.member import Member
from forwarder.trials.pace import Pace
from forwarder.trials.record import Trial
from forwarder.trials.status import cause_of, error_of, status_of

_STATUSES = {
    "PENDING": "SCHEDULED",
    "RUNNING": "RUNNING",
    "SUCCEEDED": "FINISHED",
    "UNKNOWN": "FINISHED",  # MLflow has no word for it, and it would otherwise run for ever
    "FAILED": "FAILED",
    "STOPPED": "KILLED",
}
OPEN_STATUSES = ("PENDING", "RUNNING")
_MEMBER_TAG = "forwarder.member."
_CHANGED_PARAM_TAG = "forwarder.param."
_MAX_ROUNDS = 4


def fingerprint(trial: Trial) -> bytes:
    """Changes when there is something new to tell. The trial's statuses must be inferred."""
    members = {key: member.status for key, member in trial.members.items()}
    return msgspec.msgpack.encode(
        [trial.name, _params(trial), _tags(trial), _end_ms(trial), members]
    )


def update_run(api: Api, run_id: str, own: Trial, warn: Callable[[str, str], None]) -> None:
    """Another node may write between our read and our write, so it reads again until all agrees."""
    refused: set[str] = set()
    for _ in range(_MAX_ROUNDS):
        run = api.get("runs/get", run_id=run_id)["run"]
        tags, params, info = values_of(run, "tags"), values_of(run, "params"), run["info"]
        trial = replace(own, members=dict(own.members))
        trial.absorb(replace(own, members=_members_in(tags), metrics={}, folders=[]))
        wanted = _tags(trial) | _member_tags(own, trial)
        new_params = {}
        for key, value in _params(trial).items():
            if key not in params:
                new_params[key] = value
            elif params[key] != value:  # MLflow never lets a parameter change
                wanted[legal_key(_CHANGED_PARAM_TAG + key)] = value[:MAX_TAG_LENGTH]
        new_tags = {key: value for key, value in wanted.items() if value and tags.get(key) != value}
        old_tags = [key for key, value in wanted.items() if not value and key in tags]
        state: dict[str, Any] = {
            "status": _STATUSES[status_of(trial)],
            "run_name": run_name(trial.name),
        }
        state |= {"end_time": end_ms} if (end_ms := _end_ms(trial)) else {}
        is_stale = any(str(info.get(key)) != str(value) for key, value in state.items())
        if not (is_stale or old_tags or (new_params.keys() | new_tags.keys()) - refused):
            return
        for kind, values in (("params", new_params), ("tags", new_tags)):
            items = pairs({key: value for key, value in values.items() if key not in refused})
            for index, reason in api.log(run_id, kind, items).items():
                refused.add(items[index]["key"])
                warn("not_logged", f"trial {trial.name} lacks {items[index]['key']}: {reason}")
        for key in old_tags:
            api.post("runs/delete-tag", run_id=run_id, key=key)
        if is_stale:
            api.post("runs/update", run_id=run_id, **state)


def _params(trial: Trial) -> dict[str, str]:
    params: dict[str, str] = {}
    for name, value in sorted(trial.params.items(), key=lambda pair: legal_key(pair[0]) != pair[0]):
        key = legal_key(name)
        params[with_checksum(key, name) if key in params else key] = str(value)[:MAX_PARAM_LENGTH]
    return params


def _tags(trial: Trial) -> dict[str, str]:
    """An empty value means that the run must not have the tag."""
    cause = cause_of(trial)
    tags: dict[str, Any] = {
        "status": status_of(trial),
        "experiment": trial.experiment,
        "namespace": trial.namespace,
        "objective": trial.objective,
        "goal": trial.goal,
        "cause": cause and cause.summary,
        "cause_kind": cause and cause.kind,
        "cause_rank": cause and cause.rank,
        "cause_pod": cause and cause.pod,
        "error": cause and error_of(trial),
    }
    texts = {key: "" if value is None else str(value) for key, value in tags.items()}
    return {f"forwarder.{key}": text[-MAX_TAG_LENGTH:] for key, text in texts.items()} | {
        TRIAL_TAG: trial.id
    }


def _end_ms(trial: Trial) -> int:
    if status_of(trial) in OPEN_STATUSES:
        return 0
    members = trial.members.values()
    last_ns = max((max(member.last_ns, member.crashed_ns) for member in members), default=0)
    last_ns = last_ns or max((member.told_ns for member in members), default=0)
    return max(last_ns, trial.start_ns) // MILLISECOND


def _member_tags(own: Trial, whole: Trial) -> dict[str, str]:
    """Those of our members that other nodes need, unless one of them had a later word."""
    return {
        _MEMBER_TAG + key: _packed(member)
        for key, member in own.members.items()
        if member.pod_uid
        and own.id != pod_trial_id(member.pod_uid)
        and whole.members[key] is member
    }


def _packed(member: Member) -> str:
    """As much of a member as fits in a tag. Its texts go first, and its last failures next."""
    brief = replace(member, last_lines=(), observation=None, pace=Pace(), traceback="", path="")
    for length, count in ((1500, 4), (0, 4), (0, 1), (0, 0)):
        failures = [
            replace(f, text=f.text[-length:] if length else "") for f in member.failures[:count]
        ]
        exit = member.exit and replace(member.exit, text="")
        brief = replace(brief, failures=tuple(failures), exit=exit, cause=member.cause[:1000])
        if len(text := orjson.dumps(msgspec.to_builtins(brief)).decode()) <= MAX_TAG_LENGTH:
            break
    return text


def _members_in(tags: dict[str, str]) -> dict[str, Member]:
    members = {}
    for key, text in tags.items():
        if key.startswith(_MEMBER_TAG):
            with suppress(msgspec.DecodeError):  # somebody edited it
                members[key.removeprefix(_MEMBER_TAG)] = msgspec.json.decode(text, type=Member)
    return members
