"""Tells whether the program that writes a run's files is still there.

To a reader, a hung run and a finished one are equally silent. But a hung one still has its log
open, which /proc shows for the processes that we may look at. PyTorch opens an event file for each
write, but puts its host and its pid in the file's name.
"""

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

# `busy` is a process that is alive, and has gone on to write another run.
Presence = Literal["present", "busy", "gone", "unknown"]

_SEARCH_EVERY = 0.5
_SEARCHES = 4  # for each file; its writer may be on another machine
_MAX_PATHS = 4096


@dataclass(slots=True)
class _Writer:
    real_path: str
    trial: str
    pid: str | None  # from an event file's name
    link: str | None = None  # to the open file, in /proc; empty once that is closed
    searches_left: int = _SEARCHES
    closed_at: float = 0.0  # when its file was found to be closed


class Writers:
    """`watch` and `search` are for one thread. Any may call `presence`."""

    def __init__(self) -> None:
        self._writers: dict[str, _Writer] = {}
        self._trials_by_pid: dict[str, str] = {}
        self._search_at = 0.0

    def watch(self, path: str, trial: str) -> None:
        """`path` is a log, or a folder of event files, that has just grown."""
        writer = self._writers.get(path)
        if writer is None or (self.presence(path) == "gone" and _written_since(writer)):
            if len(self._writers) >= _MAX_PATHS:
                oldest = self._writers.pop(next(iter(self._writers)))
                self._trials_by_pid.pop(oldest.pid or "", None)
            writer = self._writers[path] = _Writer(os.path.realpath(path), trial, _pid_in(path))
        writer.trial = trial
        if writer.pid:
            self._trials_by_pid[writer.pid] = trial

    def search(self) -> None:
        """Looks through /proc for the files that are newly watched, but not too often."""
        wanted = [w for w in self._writers.values() if w.searches_left and w.link is None]
        if not wanted or (began := time.monotonic()) < self._search_at:
            return
        links = dict(_open_for_writing({writer.real_path for writer in wanted}))
        for writer in wanted:
            writer.link = links.get(writer.real_path)
            writer.searches_left -= 1
        self._search_at = began + max(_SEARCH_EVERY, 20 * (time.monotonic() - began))

    def presence(self, path: str, trial: str | None = None) -> Presence:
        if (writer := self._writers.get(path)) is None:
            return "unknown"
        if trial not in (None, writer.trial) and os.path.isfile(path):
            return "gone"  # the log has gone on to another run
        if writer.link and _written_path(writer.link) != writer.real_path:
            # Another process may have inherited it.
            writer.link = dict(_open_for_writing({writer.real_path})).get(writer.real_path, "")
            writer.closed_at = time.time()
        if writer.link:
            return "present"
        if writer.pid and os.path.exists(f"/proc/{writer.pid}"):
            return "unknown" if self._trials_by_pid.get(writer.pid) == writer.trial else "busy"
        return "gone" if writer.pid or writer.link == "" else "unknown"


def _written_since(writer: _Writer) -> bool:
    """A file's last lines are often read only after its writer has gone."""
    with suppress(OSError):
        return (
            os.path.isdir(writer.real_path) or os.path.getmtime(writer.real_path) > writer.closed_at
        )
    return False


def _pid_in(folder: str) -> str | None:
    """Of the process that began the folder's newest event file, if that was on this machine."""
    pattern = re.compile(rf".*tfevents\.(\d+)\.{re.escape(socket.gethostname())}\.(\d+)\..*")
    found = [match.groups() for match in map(pattern.fullmatch, _listing(folder)) if match]
    return max(found)[1] if found else None


def _open_for_writing(paths: set[str]) -> Iterator[tuple[str, str]]:
    for pid in filter(str.isdigit, _listing("/proc")):
        for number in _listing(f"/proc/{pid}/fd"):
            link = f"/proc/{pid}/fd/{number}"
            if (path := _written_path(link)) in paths:
                with suppress(OSError):
                    if os.lstat(link).st_mode & 0o200:
                        yield path, link


def _written_path(link: str) -> str:
    """The file behind a descriptor or, for an event file, its folder."""
    try:
        path = os.readlink(link)
    except OSError:
        return ""
    folder, name = os.path.split(path)
    return folder if "tfevents" in name else path


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (OSError, ValueError):
        return []
