"""Finds what belongs with a plain log: its job's other stream, and its run's folders."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from forwarder.files import lightning
from forwarder.files.run_layout import (
    LOG_NAME,
    RUNS_FOLDER,
    TABLE_NAME,
    VERSION_FOLDER,
    count_logs,
    folders_in,
    has_table,
    holds_events,
    is_one_run,
    is_split,
    names_in,
    runs_in,
)

# What the same job's standard output is called, given the name of its standard error.
_STDOUT_NAMES = (
    (re.compile(r"(?i)(?:^|(?<=[._-])|(?<=std))err(?:or)?s?(?=$|[._-])"), ("out", "log", "output")),
    (re.compile(r"(?<=\.)e(?=\d+$)"), ("o",)),
)
# Seconds by which a log may end before its run's metrics do, or after them, as when it hangs.
_MAX_LAG, _MAX_LEAD = 10, 3600


def stdout_beside(path: str) -> str:
    """`job.out` for `job.err`, if there is one, since the two are one run."""
    folder, name = os.path.split(path)
    for pattern, words in _STDOUT_NAMES:
        for other in (pattern.sub(word, name) for word in words):
            if other != name and os.path.isfile(os.path.join(folder, other)):
                return os.path.join(folder, other)
    return path


def runs_of_log(folder: str, root: str) -> tuple[str, list[str]]:
    """A log's run folder, and the folders of that run's event files, if it has any."""
    if holds_events(folder) and (folder != root or is_one_run(root)):
        return folder, [folder]
    home = folder
    if folder != root and os.path.basename(folder) in ("log", "logs"):
        home = os.path.dirname(folder)
    # A folder that gathers the logs of many runs says nothing about which of them wrote the events.
    if (folder in (root, f"{root}/logs") or home != folder) and count_logs(folder) > 1:
        return home, []
    runs = runs_in(home, lambda each: is_one_run(each) if each == root else holds_events(each))
    return home, runs or (runs_in(home, has_table) if count_logs(folder) <= 1 else [])


def run_named_by(logs: tuple[str, str], home: str) -> tuple[str, list[str]]:
    """Among several runs, the one whose folder has the log's name, or its Lightning version.

    `logs` are a run's standard output and perhaps its standard error.
    """
    places = [home, *(f"{home}/{name}" for name in names_in(home) if RUNS_FOLDER.fullmatch(name))]
    stem = PurePosixPath(logs[0]).stem
    named = [] if is_split(stem) else _existing(places, stem)
    found = [each for each in named if _only_run(each) and _lead(logs, each) <= _MAX_LEAD]
    # Most logs have no runs near them, and their ends need not be read.
    may_have_versions = named or places[1:] or any(map(VERSION_FOLDER.fullmatch, names_in(home)))
    shown = map(lightning.version_of, logs if may_have_versions and not found else ())
    if version := next(filter(None, shown), None):
        # A logger that is given a name puts its versions in a folder of that name.
        places += [f"{place}/{name}" for place in places[1:] for name in folders_in(place)]
        versions = _existing(named, version) or _existing(places, version)
        found = [each for each in versions if _ended_together(logs, each)]
        if found and _is_claimed_by_another(found[0], logs):
            found = []
    return (found[0], _only_run(found[0])) if len(found) == 1 else (home, [])


def _only_run(folder: str) -> list[str]:
    return runs_in(folder, holds_events) or runs_in(folder, has_table)


def _existing(places: list[str], name: str) -> list[str]:
    return list(filter(os.path.isdir, (f"{place}/{name}" for place in places)))


def _is_claimed_by_another(version: str, logs: tuple[str, str]) -> bool:
    """Versions count from 0 again in a new folder, and a copy loses the times that show it."""
    folder, name = os.path.dirname(logs[0]), os.path.basename(version)
    others = (f"{folder}/{each}" for each in names_in(folder) if LOG_NAME.fullmatch(each))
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
    folders = [run, *(f"{run}/{name}" for name in folders_in(run))]
    metrics = (
        f"{folder}/{name}"
        for folder in folders
        for name in names_in(folder)
        if "tfevents" in name or TABLE_NAME.fullmatch(name)
    )
    try:
        return max(map(os.path.getmtime, logs)) - max(map(os.path.getmtime, [*metrics] or [run]))
    except (OSError, ValueError):
        return math.nan
