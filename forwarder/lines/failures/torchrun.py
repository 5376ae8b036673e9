"""Reads the report that ends a failed torchrun job, which says how each of its ranks ended."""

import re
from datetime import datetime, timedelta

from forwarder.lines.failures.exits import exit_failure
from forwarder.lines.patterns import lazy
from forwarder.model.failure import Failure

_ROOT_CAUSE = "Root Cause (first observed failure):"
_ENTRY = lazy(r"^\[\d+\]:$", re.MULTILINE)
_FIELD = lazy(r"^ +(time|rank|exitcode) *: (-?[\d_:-]{1,19})", re.MULTILINE)
# torchrun kills a rank that ignores SIGTERM after 30 s. A kill that began it all comes sooner.
_CLEANUP_AFTER = timedelta(seconds=10)


def read_report(rule: str, text: str) -> list[tuple[Failure, str]]:
    """Each rank's end and its entry's text, starting with the one that torchrun saw first."""
    others, _, root = text.partition(_ROOT_CAUSE)
    found: list[tuple[Failure, str]] = []
    began = None
    for entry in (*_ENTRY.split(root)[1:], *_ENTRY.split(others)[1:]):
        fields = dict(reversed(_FIELD.findall(entry)))
        try:
            failure = exit_failure(rule, int(fields["exitcode"]), int(fields["rank"]))
            ended = datetime.fromisoformat(fields["time"])
        except (KeyError, ValueError):
            continue
        began = began or ended
        if ended - began > _CLEANUP_AFTER:
            failure.role = "terminated"
        elif not found and failure.role == "terminated":  # so the signal was not torchrun's
            failure.role = "killed"
        found.append((failure, entry))
    return found
