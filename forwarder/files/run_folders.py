"""Works out from a folder's layout which trial a run's event files, or a log, belong to."""

import math
import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import PurePosixPath

from msgspec.structs import replace

from forwarder.files import lightning
from forwarder.files.folders.local import leads_to_folder
from forwarder.model import Origin, Sample
from forwarder.model.trial import TrialRef, trial_id

_SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|eval(uation|_\w+)?|test|dev|metrics", re.I)
_THROWAWAY = ("test", "dev")  # also what people call a whole run
_HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")  # add_hparams names its folder after the time
# Folders that a run makes inside its own, for its event files alone.
_EVENTS_FOLDER = re.compile(
    r"(?:tb|tensorboard|tboard|tf)(?:[_-]?(?:logs?|events?|data|dir))?|events?|summar(?:y|ies)",
    re.I,
)
_RUNS_FOLDER = re.compile(rf"runs|logs?|lightning_logs|{_EVENTS_FOLDER.pattern}", re.I)
_VERSION_FOLDER = re.compile(r"version_\d+")
_TRAINER_FILE = re.compile(r"checkpoint-\d+|trainer_state\.json|training_args\.bin")
_TABLE_NAME = re.compile(
    r"(?:metrics|history|train\w*(?:log|history)|results)\.csv|trainer_state\.json"
)
_LOG_NAME = re.compile(r".*\.(?:log|out)")
_PART_OF_RUN = re.compile(r"(?:rank|worker|node)[_-]?\d+|(?:std|\b|_)(?:out|err)\b|\.\w+$")
# What the same job's standard output is called, given the name of its standard error.
_STDOUT_NAMES = (
    (re.compile(r"(?i)(?:^|(?<=[._-])|(?<=std))err(?:or)?s?(?=$|[._-])"), ("out", "log", "output")),
    (re.compile(r"(?<=\.)e(?=\d+$)"), ("o",)),
)
_MAX_RUNS_OF_TRIAL = 64
# Seconds by which a log may end before its run's metrics do, or after them, as when it hangs.
_MAX_LAG, _MAX_LEAD = 10, 3600


def is_split(name: str) -> bool:
    """Whether a folder of that name holds a part of a run, as `validation` does."""
    return _SPLIT.fullmatch(name) is not None


def trial_of_run(origin: Origin, samples: Sequence[Sample], node: str) -> TrialRef:
    """For one folder of event files. Its first samples tell whether `add_scalars` made it."""
    run = PurePosixPath(origin.run or "").parts
    path = (origin.path or "").rstrip("/").removesuffix("/.")
    root = path.rsplit("/", len(run))[0] if path else ""
    depth = len(run) - _inner_depth(root, run, samples)
    trial, inner = run[:depth], run[depth:]
    folder = "/".join((root, *trial))
    ids = [trial_id("events", node, folder if path else f"{origin.source}:{folder}")]
    if len(trial) > 1 and _EVENTS_FOLDER.fullmatch(trial[-1]):
        trial = trial[:-1]
    elif len(trial) > 1 and (attempts := _trainer_attempts(os.path.dirname(folder))):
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
        prefix="".join(f"{part}/" for part in inner if not _HPARAMS_FOLDER.fullmatch(part)),
        folder=folder if path else "",
    )


def trial_of_table(origin: Origin, node: str) -> TrialRef:
    """For a CSV file or a trainer's state, which join the event files in or below their folder."""
    alone = trial_of_run(origin, (), node)
    runs = (
        _runs_in(alone.folder, _holds_events)
        if origin.run != "."
        else _trainer_attempts(f"{alone.folder}/runs")
    )
    ids = [*dict.fromkeys((*(trial_id("events", node, run) for run in runs), alone.id))]
    return replace(
        alone, id=ids[0], former_ids=tuple(ids[1:]), medium="table", encloses_events=len(ids) > 1
    )


def trial_of_log(origin: Origin, root: str, node: str) -> TrialRef:
    """For a plain log under the followed folder `root`. It can change as other files appear."""
    own_path = origin.path or ""
    path = _stdout_beside(own_path)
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
    home, runs = _runs_of_log(os.path.dirname(path), root)
    names_trial, group = runs != [home] and home != root, ""
    if not runs:
        home, runs = _run_named_by((path, own_path), home)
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


def _runs_of_log(folder: str, root: str) -> tuple[str, list[str]]:
    """A log's run folder, and the folders of that run's event files, if it has any."""
    if _holds_events(folder) and (folder != root or _is_one_run(root)):
        return folder, [folder]
    home = folder
    if folder != root and os.path.basename(folder) in ("log", "logs"):
        home = os.path.dirname(folder)
    # A folder that gathers the logs of many runs says nothing about which of them wrote the events.
    if (folder in (root, f"{root}/logs") or home != folder) and _count_logs(folder) > 1:
        return home, []
    runs = _runs_in(home, lambda each: _is_one_run(each) if each == root else _holds_events(each))
    return home, runs or (_runs_in(home, _has_table) if _count_logs(folder) <= 1 else [])


def _run_named_by(logs: tuple[str, str], home: str) -> tuple[str, list[str]]:
    """Among several runs, the one whose folder has the log's name, or its Lightning version.

    `logs` are a run's standard output and perhaps its standard error.
    """
    places = [home, *(f"{home}/{name}" for name in _names_in(home) if _RUNS_FOLDER.fullmatch(name))]
    stem = PurePosixPath(logs[0]).stem
    named = [] if is_split(stem) else _existing(places, stem)
    found = [each for each in named if _only_run(each) and _lead(logs, each) <= _MAX_LEAD]
    # Most logs have no runs near them, and their ends need not be read.
    may_have_versions = named or places[1:] or any(map(_VERSION_FOLDER.fullmatch, _names_in(home)))
    shown = map(lightning.version_of, logs if may_have_versions and not found else ())
    if version := next(filter(None, shown), None):
        # A logger that is given a name puts its versions in a folder of that name.
        places += [f"{place}/{name}" for place in places[1:] for name in _folders_in(place)]
        versions = _existing(named, version) or _existing(places, version)
        found = [each for each in versions if _ended_together(logs, each)]
        if found and _is_claimed_by_another(found[0], logs):
            found = []
    return (found[0], _only_run(found[0])) if len(found) == 1 else (home, [])


def _only_run(folder: str) -> list[str]:
    return _runs_in(folder, _holds_events) or _runs_in(folder, _has_table)


def _existing(places: list[str], name: str) -> list[str]:
    return list(filter(os.path.isdir, (f"{place}/{name}" for place in places)))


def _is_claimed_by_another(version: str, logs: tuple[str, str]) -> bool:
    """Versions count from 0 again in a new folder, and a copy loses the times that show it."""
    folder, name = os.path.dirname(logs[0]), os.path.basename(version)
    others = (f"{folder}/{each}" for each in _names_in(folder) if _LOG_NAME.fullmatch(each))
    return any(
        other not in logs
        and lightning.version_of(other) == name
        and _ended_together([other], version)
        for other in others
    )


def _ended_together(logs: Sequence[str], run: str) -> bool:
    return -_MAX_LAG <= _lead(logs, run) <= _MAX_LEAD


def _lead(logs: Sequence[str], run: str) -> float:
    """By how many seconds the logs were written later than the run's metrics. NaN if unknown."""
    folders = [run, *(f"{run}/{name}" for name in _folders_in(run))]
    metrics = (
        f"{folder}/{name}"
        for folder in folders
        for name in _names_in(folder)
        if "tfevents" in name or _TABLE_NAME.fullmatch(name)
    )
    try:
        return max(map(os.path.getmtime, logs)) - max(map(os.path.getmtime, [*metrics] or [run]))
    except (OSError, ValueError):
        return math.nan


def _runs_in(home: str, is_run: Callable[[str], bool]) -> list[str]:
    """The folders of the run in `home` or just below it, if there is only one."""
    found = [home] if is_run(home) else []
    for name in filter(_RUNS_FOLDER.fullmatch, _names_in(home)):
        below = os.path.join(home, name)
        if attempts := _trainer_attempts(below):
            return attempts
        children = (os.path.join(below, child) for child in _folders_in(below))
        found += [below] if is_run(below) else filter(is_run, children)
    return found if len(found) == 1 else []


def _trainer_attempts(runs: str) -> list[str]:
    """The Hugging Face Trainer makes a new folder in `runs` each time that it resumes."""
    home, name = os.path.split(runs)
    if name != "runs" or not any(map(_TRAINER_FILE.fullmatch, _names_in(home))):
        return []
    folders = (os.path.join(runs, child) for child in _folders_in(runs))
    return list(filter(_has_events, folders))[:_MAX_RUNS_OF_TRIAL]


def _stdout_beside(path: str) -> str:
    """`job.out` for `job.err`, if there is one, since the two are one run."""
    folder, name = os.path.split(path)
    for pattern, words in _STDOUT_NAMES:
        for other in (pattern.sub(word, name) for word in words):
            if other != name and os.path.isfile(os.path.join(folder, other)):
                return os.path.join(folder, other)
    return path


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
        return int(_has_splits(root) or _has_events(root))
    return int(is_split(run[-1]))


def _resolved(folder: str) -> str:
    return os.path.realpath(folder) if folder.startswith("/") else folder


def _holds_events(folder: str) -> bool:
    """Whether it has event files, of its own or in folders such as `train` and `validation`."""
    splits = (os.path.join(folder, name) for name in _names_in(folder) if is_split(name))
    return _has_events(folder) or any(map(_has_events, splits))


def _is_one_run(root: str) -> bool:
    """Whether the followed folder is itself a run. A lone `test` in it is a run of its own."""
    return _has_events(root) or (_has_splits(root) and _holds_events(root))


def _has_splits(folder: str) -> bool:
    return any(is_split(name) and name not in _THROWAWAY for name in _names_in(folder))


def _has_events(folder: str) -> bool:
    return any("tfevents" in name for name in _names_in(folder))


def _has_table(folder: str) -> bool:
    return any(map(_TABLE_NAME.fullmatch, _names_in(folder)))


def _count_logs(folder: str) -> int:
    """The logs of one run's ranks and of its two streams count as one."""
    names = filter(_LOG_NAME.fullmatch, _names_in(folder))
    return len({_PART_OF_RUN.sub("", name) for name in names})


def _folders_in(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            found = (entry.name for entry in entries if leads_to_folder(entry))
            return sorted(name for name, _ in zip(found, range(_MAX_RUNS_OF_TRIAL), strict=False))
    except (OSError, ValueError):
        return []


def _names_in(folder: str) -> list[str]:
    """Only those that say something about runs."""
    try:
        status = os.stat(folder)
        return _list(folder, (status.st_ino, status.st_mtime_ns, status.st_nlink, status.st_size))
    except (OSError, ValueError):
        return []


@lru_cache(maxsize=64)  # each of a folder's thousands of logs asks about it
def _list(folder: str, _version: tuple[int, ...]) -> list[str]:
    names = sorted(os.listdir(folder))
    folders = _SPLIT, _HPARAMS_FOLDER, _RUNS_FOLDER, _VERSION_FOLDER
    patterns = (*folders, _TRAINER_FILE, _TABLE_NAME, _LOG_NAME)
    events = [name for name in names if "tfevents" in name][-1:]  # the newest
    return events + [n for each in patterns for n in [*filter(each.fullmatch, names)][:300]]
