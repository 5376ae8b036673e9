"""Applies the rules for causes of death to one record."""

import re
from functools import lru_cache

from forwarder.lines.failures import python, torchrun
from forwarder.lines.failures.exits import exit_failure, signal_named
from forwarder.lines.failures.rules import ENDINGS, KINDS, Ending
from forwarder.lines.launchers import behind_prefix
from forwarder.lines.markers import marked_severity
from forwarder.lines.patterns import lazy
from forwarder.model.failure import Failure
from forwarder.text import strip_colours

_REPORT, _TRACEBACK = ENDINGS[:2]
_MAX_TEXT = 32_000
_MAX_SUMMARY = 300
_SPAWNED = lazy(r"^-- Process (\d+) terminated with the following error", re.MULTILINE)
_SPAWNED_EXIT = lazy(
    r"ProcessExitedException: process (\d+) terminated with (?:signal (\w+)|exit code (\d+))"
)
_RAY_HEADER = lazy(r"^Failure # \d+ \(occurred at .*", re.MULTILINE)
_EXCEPTION = lazy(r"[\w.]*(?:Error|Exception): ")
_LONG_COMMAND = lazy(r"(?<=Error: Command ')(.{120}).+(?=' (?:died with|returned|timed out))")
_MARGIN = lazy(
    r"^(?! *[+|] ).{1,100}?"  # an exception group has a margin of its own
    r'(?=(?:  \+ Exception Group )?Traceback \(most recent call last\):\r?\n.{1,100}?  File ")',
    re.MULTILINE,
)
_LATE_HEADER = lazy(r"Traceback(?<=.Traceback)")  # a quick check for a margin
_TIME = lazy(r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.,]++(?:Z|[+-][\d:]++)?\]? ")
_SOURCE_PLACE = lazy(r"\[(?:enforce fail at )?\S+\.(?:cc|cpp|h):\d+\] ?|\[PG [^]]*\] ?")


def read_record(text: str, rank: int | None = None, line_before: str = "") -> list[Failure]:
    """What a record says about a death. `rank` is that of the process that printed it."""
    shown = shortened(strip_colours(text))
    for ending in ENDINGS:
        if ending.needle in text and (match := ending.pattern.search(bare := bare_text(shown))):
            if ending is _REPORT:
                found = [_with_own_words(*each) for each in torchrun.read_report(ending.name, bare)]
            elif ending is _TRACEBACK:
                found = _from_traceback(bare, rank, behind_prefix(strip_colours(line_before)))
            else:
                found = [_from_groups(ending, match, rank)]
            for failure in found[:1]:
                failure.text = shown
            return found
    return []


def read_error(text: str) -> Failure:
    """For the error of a trial that is known to have failed, such as Ray's or a plug-in's."""
    text = _RAY_HEADER.split(text)[-1].strip() or text  # its last try
    if found := read_record(text) or _from_traceback(strip_colours(text), None, ""):
        failure = found[0]
        if failure.role in ("logged", "printed", "stopped"):
            failure.role = "crash"
        return failure
    lines = text.strip().split("\n")
    summary = lines[-1] if _EXCEPTION.match(lines[-1]) else lines[0]
    return _classified(Failure(rule="error", role="crash", kind="exception", summary=summary))


def shortened(text: str) -> str:
    if len(text) <= _MAX_TEXT:
        return text
    quarter = _MAX_TEXT // 4
    return f"{text[:quarter]}\n…\n{text[-3 * quarter + 3 :]}"


@lru_cache(maxsize=1)  # each rule that is tried needs it, and then the watcher does
def bare_text(text: str) -> str:
    """As the program wrote it, without what a launcher or a log's reader put before each line.

    The text must be `shortened`.
    """
    lines = _without_margin(text).split("\n")
    return "\n".join(behind_prefix(line.rstrip("\r")) for line in lines)


def _without_margin(text: str) -> str:
    """`kubectl logs --timestamps`, `ts` and Compose put their own text before every line.

    A margin with a level is a logger's, so the program had caught what it quotes.
    """
    before_traceback = _LATE_HEADER.search(text) and _MARGIN.search(text)
    margin = before_traceback or _TIME.match(text.rpartition("\n")[2])
    if not margin or marked_severity(margin[0]):
        return text
    shape = r"\d+".join(map(re.escape, re.split(r"\d+", margin[0])))
    return re.sub(f"^{shape}", "", text, flags=re.MULTILINE)


def _from_groups(ending: Ending, match: re.Match[str], rank: int | None) -> Failure:
    groups = match.groupdict()
    if named := groups.get("rank"):
        # A launcher names the rank that it reports on. A process knows its own from its prefix.
        rank = rank if ending.role == "timeout" and rank is not None else int(named[:9])
    if summary := groups.get("summary"):
        failure = Failure(
            rule=ending.name, role=ending.role, kind=ending.kind, summary=summary, rank=rank
        )
        return _classified(failure, match.string[match.start() :])
    if words := groups.get("signal"):
        failure = exit_failure(ending.name, -(signal_named(words) or 0) or None, rank)
        if words == "Out Of Memory":
            who = failure.summary.partition(" exited")[0]
            failure.role, failure.kind = "killed", "out_of_memory"
            failure.summary = f"{who} was killed for lack of memory"
        return failure
    return exit_failure(ending.name, int(groups["code"][:9]) if groups.get("code") else None, rank)


def _from_traceback(text: str, rank: int | None, line_before: str) -> list[Failure]:
    if not (raised := python.exceptions(text)):
        return []
    role = python.role_of(text, line_before)
    if ended := _SPAWNED_EXIT.search(raised[-1].line):
        code = int(ended[3][:9]) if ended[3] else -(signal_named(ended[2]) or 0)
        return [exit_failure("torch's spawn", code, int(ended[1][:9]))] if role == "crash" else []
    if "-- Process " in text and (spawned := _SPAWNED.search(text)):
        rank = int(spawned[1][:9])
    failures = [
        _classified(
            Failure(rule=_TRACEBACK.name, role="crash", kind="exception", summary=line, rank=rank),
            message,
        )
        for line, message in raised
    ]
    # Cleaning up after a lack of memory, or on a broken connection, often raises in its turn.
    failure = next((each for each in failures if each.kind != "exception"), failures[-1])
    if failure.role == "echo":
        failure = next((each for each in failures if each.role == "crash"), failure)
    if "ExceptionGroup" in raised[0].line and len(raised) > 1 and failure.kind == "exception":
        leaf = next((each for each in raised if "ExceptionGroup" not in each.line), raised[1])
        failure.summary = _one_line(f"{raised[0].line}: {leaf.line}")
    if role == "logged" or failure.role == "crash":
        failure.role = role
    return [failure]


def _with_own_words(failure: Failure, entry: str) -> Failure:
    """Under torch's `@record`, a rank's entry in the report holds its traceback."""
    traceback = entry.partition("traceback : ")[2].replace("\n  ", "\n")
    for own in _from_traceback(traceback, failure.rank, ""):
        own.role = "crash" if own.role in ("logged", "printed") else own.role
        return own
    return failure


def _classified(failure: Failure, message: str = "") -> Failure:
    message = (message or failure.summary)[:_MAX_TEXT]
    for rule in KINDS:
        if match := rule.pattern.search(message):
            failure.role, failure.kind = rule.role or failure.role, rule.kind
            if awaited := match.groupdict().get("awaited"):
                failure.awaited_rank = int(awaited[:9])
            break
    failure.summary = _one_line(failure.summary)
    return failure


def _one_line(text: str) -> str:
    text = _LONG_COMMAND.sub(r"\1…", text[:_MAX_TEXT], count=1)
    text = " ".join(_SOURCE_PLACE.sub("", text[: 4 * _MAX_SUMMARY]).split())
    return text if len(text) <= _MAX_SUMMARY else text[: _MAX_SUMMARY - 1] + "…"
