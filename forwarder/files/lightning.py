"""Tells which of Lightning's `version_N` folders a log belongs to."""

import os
import re
import stat
from functools import lru_cache

from forwarder.lines.failures.rules import ENDINGS

_SLURM_LOG = re.compile(r"slurm-(\d+)\.\w+")  # under Slurm, the version is the job's id
# As tqdm and rich show it in the bar. `1.23e+6` has been rounded, and `0_3` is of two loggers.
_VERSION = re.compile(r"v_num[=:]\s*+([0-9]{1,18}+)(?:\.0++)?+(?![\w.])")
_NEW_TRAINER, _FINISHED = "GPU available: ", "`Trainer.fit` stopped"
_TRAINERS_FRAME = "_call_and_handle_interrupt"
_TAIL = 256 << 10  # room for the tracebacks of many ranks behind the last bar


def version_of(log: str) -> str | None:
    """The `version_N` that a log's own name or its last progress bar gives."""
    if job := _SLURM_LOG.fullmatch(os.path.basename(log)):
        return f"version_{job[1]}"
    try:
        if not stat.S_ISREG((status := os.stat(log)).st_mode):  # opening a pipe would block
            return None
        return _shown_in_bar(log, status.st_size, status.st_mtime_ns)
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=4096)
def _shown_in_bar(log: str, size: int, _written_ns: int) -> str | None:
    with open(log, "rb") as file:
        file.seek(max(0, size - _TAIL))
        output = file.read(_TAIL).decode(errors="replace").rpartition(_NEW_TRAINER)[2]
    shown = _VERSION.match(output, output.rfind("v_num"))
    return f"version_{int(shown[1])}" if shown and not _fails_outside_training(output) else None


def _fails_outside_training(output: str) -> bool:
    """As when a sweep cannot build its next model. That is no fault of the last one."""
    afterwards = output.partition(_FINISHED)[2]
    return (
        any(ending.needle in afterwards for ending in ENDINGS)
        or ("Traceback" in output and _TRAINERS_FRAME not in output)
        or ".py: error: " in output
    )
