"""Tells which of Lightning's `version_N` folders a log belongs to."""

import os
import re
from functools import lru_cache

_SLURM_LOG = re.compile(r"slurm-(\d+)\.\w+")  # under Slurm, the version is the job's id
# As tqdm and rich show it in the bar. `1.23e+6` has been rounded, and `0_3` is of two loggers.
_VERSION = re.compile(rb"v_num[=:]\s*+(\d{1,18}+)(?:\.0++)?+(?![\w.])")
_NEW_TRAINER = b"GPU available: "
_TAIL = 256 << 10  # room for the tracebacks of many ranks behind the last bar
# Versions count from 0 again in a new folder, so the times must fit too. These are in seconds.
_RUN_MAY_OUTLAST_LOG, _LOG_MAY_OUTLAST_RUN = 10, 3600


def folder_name(log: str) -> str | None:
    """The `version_N` that a log's own name or its last progress bar gives."""
    if job := _SLURM_LOG.fullmatch(os.path.basename(log)):
        return f"version_{job[1]}"
    try:
        status = os.stat(log)
        return _shown_in_bar(log, status.st_size, status.st_mtime_ns)
    except (OSError, ValueError):
        return None


def ended_together(log: str, folder: str) -> bool:
    """Whether the log and the run's metrics were last written at about the same time."""
    try:
        names = [name for name in os.listdir(folder) if "tfevents" in name or name == "metrics.csv"]
        written = max(os.stat(os.path.join(folder, name)).st_mtime for name in names)
        return -_RUN_MAY_OUTLAST_LOG <= os.stat(log).st_mtime - written <= _LOG_MAY_OUTLAST_RUN
    except (OSError, ValueError):
        return False


@lru_cache(maxsize=4096)
def _shown_in_bar(log: str, size: int, _written_ns: int) -> str | None:
    with open(log, "rb") as file:
        file.seek(max(0, size - _TAIL))
        tail = file.read(_TAIL)
    start = tail.rfind(b"v_num")
    shown = _VERSION.match(tail, start) if start > tail.rfind(_NEW_TRAINER) else None
    return f"version_{int(shown[1])}" if shown else None
