"""Which trial an origin belongs to, and under what name its metrics go there."""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Literal

import msgspec

from forwarder.kube.pods import METRICS_ANNOTATION, TFEVENTS_ANNOTATION, Pod
from forwarder.model import KatibTrial, Origin, Sample

Kind = Literal["katib", "ray", "pod", "events", "file"]

_SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|eval(uation|_\w+)?|test|dev|metrics", re.I)
_THROWAWAY = ("test", "dev")  # also what people call a whole run
_HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")  # add_hparams names its folder after the time
_ASKS_FOR_METRICS = (METRICS_ANNOTATION, TFEVENTS_ANNOTATION)
_RAY_ID_LENGTH = 8


class RunFolder(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a trial's event files are."""

    source: str
    path: str
    pod_uid: str = ""
    container: str = ""
    inner: str = ""  # in a pod, the run inside the trial


class Identity(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    name: str
    experiment: str
    kind: Kind
    source: str
    namespace: str = ""
    node: str = ""
    prefix: str = ""  # of metric names: the run inside the trial, and a slash
    folder: RunFolder | None = None
    pod: str = ""
    pod_uid: str = ""
    container: str = ""
    primary: bool = False  # Katib takes the trial's metrics from this container
    expected: bool = False  # it is a trial even if it dies before its first sample
    katib: KatibTrial | None = None


def trial_id(*parts: str) -> str:
    text = "\0".join(parts).encode(errors="backslashreplace")
    return hashlib.blake2b(text, digest_size=8).hexdigest()


def pod_trial_id(pod_uid: str) -> str:
    return trial_id("pod", pod_uid)


def identify(origin: Origin, samples: Sequence[Sample], node: str, pod: Pod | None) -> Identity:
    """The id depends on nothing stored, so it is the same on every node and after a restart."""
    if origin.pod:
        return _in_pod(origin, node, pod)
    path, run = origin.path or "", origin.run
    if origin.trial:
        experiment = origin.experiment or origin.source
        return Identity(
            id=trial_id("ray", origin.source, path, experiment, origin.trial),
            name=origin.trial,
            experiment=experiment,
            kind="ray",
            source=origin.source,
            node=node,
            folder=RunFolder(origin.source, path) if path and run else None,
            expected=True,
        )
    if run is not None:
        return _in_event_folder(origin, PurePosixPath(run).parts, samples, node)
    if path.startswith("/") and _holds_runs(folder := PurePosixPath(path).parent):
        return Identity(
            id=trial_id("events", node, str(folder)),
            name=folder.name,
            experiment=folder.parent.name or origin.source,
            kind="file",
            source=origin.source,
            node=node,
            expected=True,
        )
    return Identity(
        id=trial_id("file", node, origin.source, path or origin.tag),
        name="/".join(PurePosixPath(path).parts[-2:]).lstrip("/") or origin.tag or origin.source,
        experiment=origin.experiment or PurePosixPath(origin.source).name or origin.source,
        kind="file",
        source=origin.source,
        node=node,
    )


def _in_pod(origin: Origin, node: str, pod: Pod | None) -> Identity:
    assert origin.pod
    ref, run = origin.pod, origin.run
    katib = origin.katib or (pod.katib if pod else None)
    name, experiment = origin.trial, origin.experiment
    kind: Kind
    if name and run and _is_ray_id(run, name) and not (katib and katib.name == name):
        kind, katib = "ray", None
    elif name or katib:
        kind = "katib"
        name, experiment = (katib.name, katib.experiment) if katib else (name, experiment)
    else:
        kind = "pod"
    name = name or ref.name
    experiment = experiment or origin.training_job or ref.owner_name or ref.namespace
    key = trial_id(kind, ref.namespace, experiment, name)
    asks = pod is not None and any(each in pod.annotations for each in _ASKS_FOR_METRICS)
    prefix = "" if kind == "ray" or run in (None, ".") else f"{run}/"
    folder = RunFolder(origin.source, origin.path or "", ref.uid, ref.container, prefix)
    return Identity(
        id=pod_trial_id(ref.uid) if kind == "pod" else key,
        name=name,
        experiment=experiment,
        kind=kind,
        source=origin.source,
        namespace=ref.namespace,
        node=ref.host or node,
        prefix=prefix,
        folder=folder if run is not None and origin.path else None,
        pod=ref.name,
        pod_uid=ref.uid,
        container=ref.container,
        primary=origin.katib is not None,
        expected=kind != "pod" or asks or origin.training_job is not None,
        katib=katib,
    )


def _is_ray_id(run: str, trial: str) -> bool:
    """A Ray trial's name holds its id, which is its run. A Katib trial's runs are folders."""
    return run in trial and len(run) >= _RAY_ID_LENGTH and not _SPLIT.fullmatch(run)


def _in_event_folder(
    origin: Origin, run: tuple[str, ...], samples: Sequence[Sample], node: str
) -> Identity:
    path = (origin.path or "").rstrip("/").removesuffix("/.")
    root = path.rsplit("/", len(run))[0] if path else ""
    depth = len(run) - _inner_depth(root, run, samples)
    trial, inner = run[:depth], run[depth:]
    root_name = PurePosixPath(root).name or origin.source
    folder = "/".join((root, *trial))
    return Identity(
        id=trial_id("events", node, folder if path else f"{origin.source}:{folder}"),
        name=trial[-1] if trial else root_name,
        experiment=origin.experiment or "/".join(trial[:-1]) or root_name,
        kind="events",
        source=origin.source,
        node=node,
        prefix="".join(f"{part}/" for part in inner if not _HPARAMS_FOLDER.fullmatch(part)),
        folder=RunFolder(origin.source, folder) if path else None,
    )


def _inner_depth(root: str, run: tuple[str, ...], samples: Sequence[Sample]) -> int:
    """How many of a run's last folders were made by the writer, inside its trial's folder.

    A parent with event files of its own proves nothing: TensorBoard's hparams guide puts one
    above all the trials.
    """
    if not run:
        return 0

    def above(depth: int) -> str:
        return "/".join((root, *run[:-depth]))

    if samples and samples[0].name == samples[-1].name:
        # add_scalars("accuracy", {"test": ...}) writes one tag to a folder named after it.
        tag = tuple(samples[0].name.split("/"))
        depth = len(tag) + 1
        if run[-depth:-1] == tag and ("://" in root or _has_events(above(depth))):  # tensorboardX
            return depth
        if run[-1].startswith("_".join((*tag, ""))) and _has_events(above(1)):  # PyTorch
            return 1
    if _HPARAMS_FOLDER.fullmatch(run[-1]):
        # Once, it describes its parent. In a loop, each further call is a trial of its own.
        sessions = sorted(filter(_HPARAMS_FOLDER.fullmatch, _names_in(above(1))))
        return int(sessions[:1] == [run[-1]] and _has_events(above(1)))
    if len(run) == 1 and run[0] in _THROWAWAY and root.startswith("/"):
        others = set(filter(_SPLIT.fullmatch, _names_in(root))) - set(_THROWAWAY)
        return int(bool(others) or _has_events(root))
    return int(_SPLIT.fullmatch(run[-1]) is not None)


def _holds_runs(folder: PurePosixPath) -> bool:
    """Whether it is the folder of a trial with event files, so that a log in it is that trial's."""
    splits = (str(folder / name) for name in _names_in(str(folder)) if _SPLIT.fullmatch(name))
    return _has_events(str(folder)) or any(map(_has_events, splits))


def _has_events(folder: str) -> bool:
    return any("tfevents" in name for name in _names_in(folder))


def _names_in(folder: str) -> list[str]:
    """Only those that say something about runs."""
    try:
        status = os.stat(folder)
        return _list(folder, (status.st_ino, status.st_mtime_ns, status.st_nlink))
    except (OSError, ValueError):
        return []


@lru_cache(maxsize=64)  # each of a folder's thousands of logs asks about it
def _list(folder: str, _version: tuple[int, ...]) -> list[str]:
    names = os.listdir(folder)
    events = [name for name in names if "tfevents" in name][:1]
    return events + [n for n in names if _SPLIT.fullmatch(n) or _HPARAMS_FOLDER.fullmatch(n)]
