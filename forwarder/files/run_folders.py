"""Works out from a folder's layout which trial a run's event files, or a log, belong to."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath

from msgspec.structs import replace

from forwarder.files.log_runs import run_named_by, runs_of_log, stdout_beside
from forwarder.files.run_layout import (
    EVENTS_FOLDER,
    HPARAMS_FOLDER,
    THROWAWAY,
    has_events,
    has_splits,
    holds_events,
    is_split,
    names_in,
    runs_in,
    trainer_attempts,
)
from forwarder.model import Origin, Sample
from forwarder.model.trial import TrialRef, trial_id


def trial_of_run(origin: Origin, samples: Sequence[Sample], node: str) -> TrialRef:
    """For one folder of event files. Its first samples tell whether `add_scalars` made it."""
    run = PurePosixPath(origin.run or "").parts
    path = (origin.path or "").rstrip("/").removesuffix("/.")
    root = path.rsplit("/", len(run))[0] if path else ""
    depth = len(run) - _inner_depth(root, run, samples)
    trial, inner = run[:depth], run[depth:]
    folder = "/".join((root, *trial))
    ids = [trial_id("events", node, folder if path else f"{origin.source}:{folder}")]
    if len(trial) > 1 and EVENTS_FOLDER.fullmatch(trial[-1]):
        trial = trial[:-1]
    elif len(trial) > 1 and (attempts := trainer_attempts(os.path.dirname(folder))):
        home = os.path.dirname(os.path.dirname(folder))  # where its `trainer_state.json` is
        ids, trial = [trial_id("events", node, each) for each in (*attempts, home)], trial[:-2]
    root_name = PurePosixPath(root).name or origin.source
    return TrialRef(
        id=ids[0],
        former_ids=tuple(ids[1:]),
        kind="events",
        medium="events",
        name=trial[-1] if trial else root_name,
        experiment=origin.experiment or "/".join(trial[:-1]) or root_name,
        experiment_path=_resolved("/".join((root, *trial[:-1]))) if path else "",
        prefix="".join(f"{part}/" for part in inner if not HPARAMS_FOLDER.fullmatch(part)),
        folder=folder if path else "",
    )


def trial_of_table(origin: Origin, node: str) -> TrialRef:
    """For a CSV file or a trainer's state, which join the event files in or below their folder."""
    alone = trial_of_run(origin, (), node)
    runs = (
        runs_in(alone.folder, holds_events)
        if origin.run != "."
        else trainer_attempts(f"{alone.folder}/runs")
    )
    ids = [*dict.fromkeys((*(trial_id("events", node, run) for run in runs), alone.id))]
    return replace(
        alone, id=ids[0], former_ids=tuple(ids[1:]), medium="table", encloses_events=len(ids) > 1
    )


def trial_of_log(origin: Origin, root: str, node: str) -> TrialRef:
    """For a plain log under the followed folder `root`. It can change as other files appear."""
    own_path = origin.path or ""
    path = stdout_beside(own_path)
    own_ids = dict.fromkeys(trial_id("file", node, origin.source, p) for p in (path, own_path))
    first, *others = own_ids
    is_folder_name = PurePosixPath(origin.source).name == os.path.basename(root)
    alone = TrialRef(
        id=first,
        former_ids=tuple(others),
        kind="file",
        name="/".join(PurePosixPath(path).parts[-2:]).lstrip("/"),
        experiment=PurePosixPath(origin.source).name or origin.source,
        experiment_path=_resolved(root) if is_folder_name else "",
    )
    home, runs = runs_of_log(os.path.dirname(path), root)
    names_trial, group = runs != [home] and home != root, ""
    if not runs:
        home, runs = run_named_by((path, own_path), home)
        # As its event files will say, whichever is read first.
        names_trial, group = True, os.path.dirname(home).removeprefix(root).lstrip("/")
    if not runs:
        return alone
    ids = [trial_id("events", node, run) for run in runs]
    parent = os.path.dirname(home)
    return replace(
        alone,
        id=ids[0],
        former_ids=(*ids[1:], *own_ids),
        name=os.path.basename(home),
        experiment=group or os.path.basename(parent) or origin.source,
        experiment_path=_resolved(parent) if home != root else "",
        expected=True,
        encloses_events=names_trial,
    )


def trial_of_ray(origin: Origin) -> TrialRef:
    """For a Ray Tune trial's folder."""
    name, experiment, path = (
        origin.trial or "",
        origin.experiment or origin.source,
        origin.path or "",
    )
    above, found, _ = path.rpartition(f"/{experiment}/")  # a trial's folder may be nested
    place = (origin.pod.namespace,) if origin.pod else (origin.source, path)
    return TrialRef(
        id=trial_id("ray", *place, experiment, name),
        kind="ray",
        medium="table",
        name=name,
        experiment=experiment,
        experiment_path=_resolved(f"{above}/{experiment}") if found and not origin.pod else "",
        folder=path,
        expected=True,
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
        if run[-depth:-1] == tag and ("://" in root or has_events(above(depth))):  # tensorboardX
            return depth
        if run[-1].startswith("_".join((*tag, ""))) and has_events(above(1)):  # PyTorch
            return 1
    if HPARAMS_FOLDER.fullmatch(run[-1]):
        # Once, it describes its parent. In a loop, each further call is a trial of its own.
        sessions = sorted(filter(HPARAMS_FOLDER.fullmatch, names_in(above(1))))
        return int(sessions[:1] == [run[-1]] and has_events(above(1)))
    if len(run) == 1 and run[0] in THROWAWAY and root.startswith("/"):
        return int(has_splits(root) or has_events(root))
    return int(is_split(run[-1]))


def _resolved(folder: str) -> str:
    return os.path.realpath(folder) if folder.startswith("/") else folder
