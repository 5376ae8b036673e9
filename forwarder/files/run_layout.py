"""Tells what a folder holds of a training run, from the names in it."""

import os
import re
from collections.abc import Callable
from functools import lru_cache

from forwarder.files.folders.local import leads_to_folder

_SPLIT = re.compile(r"train(ing)?|val(id(ation)?)?|eval(uation|_\w+)?|test|dev|metrics", re.I)
THROWAWAY = ("test", "dev")  # also what people call a whole run
HPARAMS_FOLDER = re.compile(r"\d{10}\.\d+")  # add_hparams names its folder after the time
# Folders that a run makes inside its own, for its event files alone.
EVENTS_FOLDER = re.compile(
    r"(?:tb|tensorboard|tboard|tf)(?:[_-]?(?:logs?|events?|data|dir))?|events?|summar(?:y|ies)",
    re.I,
)
RUNS_FOLDER = re.compile(rf"runs|logs?|lightning_logs|{EVENTS_FOLDER.pattern}", re.I)
VERSION_FOLDER = re.compile(r"version_\d+")
_TRAINER_FILE = re.compile(r"checkpoint-\d+|trainer_state\.json|training_args\.bin")
TABLE_NAME = re.compile(
    r"(?:metrics|history|train\w*(?:log|history)|results)\.csv|trainer_state\.json"
)
LOG_NAME = re.compile(r".*\.(?:log|out)")
_PART_OF_RUN = re.compile(r"(?:rank|worker|node)[_-]?\d+|(?:std|\b|_)(?:out|err)\b|\.\w+$")
_MAX_RUNS_OF_TRIAL = 64


def is_split(name: str) -> bool:
    """Whether a folder of that name holds a part of a run, as `validation` does."""
    return _SPLIT.fullmatch(name) is not None


def runs_in(home: str, is_run: Callable[[str], bool]) -> list[str]:
    """The folders of the run in `home` or just below it, if there is only one."""
    found = [home] if is_run(home) else []
    for name in filter(RUNS_FOLDER.fullmatch, names_in(home)):
        below = os.path.join(home, name)
        if attempts := trainer_attempts(below):
            return attempts
        children = (os.path.join(below, child) for child in folders_in(below))
        found += [below] if is_run(below) else filter(is_run, children)
    return found if len(found) == 1 else []


def trainer_attempts(runs: str) -> list[str]:
    """The Hugging Face Trainer makes a new folder in `runs` each time that it resumes."""
    home, name = os.path.split(runs)
    if name != "runs" or not any(map(_TRAINER_FILE.fullmatch, names_in(home))):
        return []
    folders = (os.path.join(runs, child) for child in folders_in(runs))
    return list(filter(has_events, folders))[:_MAX_RUNS_OF_TRIAL]


def holds_events(folder: str) -> bool:
    """Whether it has event files, of its own or in folders such as `train` and `validation`."""
    splits = (os.path.join(folder, name) for name in names_in(folder) if is_split(name))
    return has_events(folder) or any(map(has_events, splits))


def is_one_run(root: str) -> bool:
    """Whether the followed folder is itself a run. A lone `test` in it is a run of its own."""
    return has_events(root) or (has_splits(root) and holds_events(root))


def has_splits(folder: str) -> bool:
    return any(is_split(name) and name not in THROWAWAY for name in names_in(folder))


def has_events(folder: str) -> bool:
    return any("tfevents" in name for name in names_in(folder))


def has_table(folder: str) -> bool:
    return any(map(TABLE_NAME.fullmatch, names_in(folder)))


def count_logs(folder: str) -> int:
    """The logs of one run's ranks and of its two streams count as one."""
    names = filter(LOG_NAME.fullmatch, names_in(folder))
    return len({_PART_OF_RUN.sub("", name) for name in names})


def folders_in(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            found = (entry.name for entry in entries if leads_to_folder(entry))
            return sorted(name for name, _ in zip(found, range(_MAX_RUNS_OF_TRIAL), strict=False))
    except (OSError, ValueError):
        return []


def names_in(folder: str) -> list[str]:
    """Only those that say something about runs."""
    try:
        status = os.stat(folder)
        return _list(folder, (status.st_ino, status.st_mtime_ns, status.st_nlink, status.st_size))
    except (OSError, ValueError):
        return []


@lru_cache(maxsize=64)  # each of a folder's thousands of logs asks about it
def _list(folder: str, _version: tuple[int, ...]) -> list[str]:
    names = sorted(os.listdir(folder))
    folders = _SPLIT, HPARAMS_FOLDER, RUNS_FOLDER, VERSION_FOLDER
    patterns = (*folders, _TRAINER_FILE, TABLE_NAME, LOG_NAME)
    events = [name for name in names if "tfevents" in name][-1:]  # the newest
    return events + [n for each in patterns for n in [*filter(each.fullmatch, names)][:300]]
