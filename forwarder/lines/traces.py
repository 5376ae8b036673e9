"""Decides which lines belong together, by running the tables of `trace_rules.py`.

What joins depends only on the lines and their times, so the result is the same however they are
cut into reads. Only what nothing follows has to wait for a clock.
"""

import re
from functools import cache

import msgspec

from forwarder.lines.markers import marked_severity
from forwarder.lines.patterns import lazy
from forwarder.lines.payloads import may_be_object
from forwarder.lines.progress import looks_like_bar
from forwarder.lines.spool import HELD_IN_MEMORY, Spool, Spooled
from forwarder.lines.trace_rules import (
    COMMON_PHASES,
    ENDINGS,
    HEADING,
    MAY_MATTER,
    MESSAGE,
    METRIC,
    PROGRESS,
    RULES,
    SIGNS,
    WARNING_RULE,
    Moves,
    Phase,
    Rule,
)
from forwarder.model import Severity
from forwarder.model.logs import from_stamp

MAX_TRACE_SIZE = 1 << 20  # characters; a longer trace is cut into marked pieces
_MAX_BLANKS = 2
_MAX_IN_DOUBT = 24
MAX_LINE_IN_DOUBT = 4000  # characters
_LOOK_AT = 2000  # characters of a line
_ONE_WRITE_NS = 50_000_000  # the runtime's times for the lines of one write are closer than this

MULTILINE = "multiline"  # the phase of a record that the user's own rule joins
PHASES = COMMON_PHASES | {name: phase for rule in RULES for name, phase in rule.phases.items()}
PHASES[MULTILINE] = Phase(wait=2.0)
RULE_OF = {name: rule for rule in RULES for name in rule.phases}

_OWN_MESSAGE = lazy(
    rf"{METRIC}|\[?\d++[-:/]\d|[A-Z][a-z]{{2}} ++\d++ \d\d:|\[\d++\]\t|\{{'|-{{20}}|\++ "
    rf"|{PROGRESS}"
)
_may_be_bar = re.compile(r" ++(?:\d++[%/]|\w++: ++\d++%)").match
# What a program says as it goes on: "done", "Retrying in 5 s", "wait for the others...".
_tells_of_progress = re.compile(r"(?![Mm]issing)[A-Za-z]++(?<=ing)\b|\w++[.!]?$|.*\.\.\.$").match
_announces_more = re.compile(r"[:,;(\[{] *$|ray::.*\(pid=").search
_raises_one_line = re.compile(r"""\braise [\w.]++\(f?(["'])[^\\]{0,200}[^\\}]\1\)""").search
_is_raise = re.compile(r"\b(?:raise|assert)\b").search
_is_terse = re.compile(
    r"(?:OS|Key|Index|Name|Attribute|Type|Syntax|ZeroDivision|Recursion|Memory|Timeout|Permission"
    r"|\w+NotFound|Connection\w*|BrokenPipe|Unicode\w+|EOF|Overflow)Error\b|[\w.]++$"
).match
_DIGITS_TO_ZERO = str.maketrans("123456789", "000000000")


class Held(msgspec.Struct, omit_defaults=True):
    """The lines of a record that may not be complete yet."""

    phase: str
    stamp: int
    lines: list[str]
    severity: Severity = "ERROR"
    prefix: str = ""  # text before the first line that later ones may repeat, such as a date
    maybe: list[tuple[int, str]] = []  # lines in doubt, which join only if the record goes on
    size: int = 0
    pieces: int = 0
    foreign_lines: int = 0
    idle_since: int | None = None
    last_stamp: int = 0
    rule: str | None = None  # None until a rule is proven
    marked: Severity | None = None  # by the first line
    rank: int | None = None
    wordy: bool = False  # the exception's message may have further lines
    ends_program: bool = False  # the trace's first frame is the program's first
    has_header: bool = False
    why: str = ""  # the rule that gave the severity
    spooled: Spooled | None = None  # its earlier lines

    def prove(self, rule: Rule | None) -> None:
        self.has_header |= self.phase in ("header", "box")
        if rule is None or self.rule:
            return
        self.rule = rule.name
        if self.marked is None and (rule.is_trace or rule.name == WARNING_RULE):
            self.severity, self.why = ("ERROR" if rule.is_trace else "WARNING"), rule.name

    def take_text(self, spool: Spool | None) -> str:
        earlier = self.spooled.take(spool).decode() if self.spooled else ""
        text = earlier + "\n".join(self.lines) if self.lines else earlier[:-1]
        self.lines, self.size = [], 0
        return text

    def spool_lines(self, spool: Spool) -> None:
        if sum(map(len, self.lines)) > HELD_IN_MEMORY:
            # The last few tell what an exception's message is like.
            kept = 3 if sum(map(len, self.lines[-3:])) < _LOOK_AT else 0
            cut = len(self.lines) - kept
            self.spooled = self.spooled or Spooled()
            self.spooled.put(spool, ("\n".join(self.lines[:cut]) + "\n").encode())
            del self.lines[:cut]


class _Table(msgspec.Struct, frozen=True):
    """Moves as one expression, in which the number of the group that matched gives the phase."""

    pattern: re.Pattern[str]
    phases: tuple[str, ...]


def _table(moves: Moves) -> _Table:
    pattern = "|".join(f"(?:{pattern})()" for pattern in moves) or "(?!)"
    return _Table(lazy(pattern), ("", *moves.values()))


@cache
def _next_moves(phase: str) -> _Table:
    return _table(PHASES[phase].later | PHASES[phase].next)


@cache
def _later_moves(phase: str) -> _Table:
    return _table(PHASES[phase].later)


_STARTS = _table({pattern: to for rule in RULES for pattern, to in rule.starts.items()})
_ANYWHERE = _table({pattern: to for rule in RULES for pattern, to in rule.anywhere.items()})
may_matter = re.compile(MAY_MATTER).match


def find_start(body: str, *, anywhere: bool = True) -> tuple[str, str] | None:
    """The phase that a first line leads to, and the text that stands before what it matched."""
    if may_matter(body) and (match := _STARTS.pattern.match(body, 0, _LOOK_AT)):
        return _STARTS.phases[match.lastindex or 0], ""
    if body.endswith(ENDINGS):
        tail = max(0, len(body) - 80)
    elif anywhere and any(map(body.__contains__, SIGNS)):
        tail = 0
    else:
        return None
    if match := _ANYWHERE.pattern.search(body, tail, tail + _LOOK_AT):
        return _ANYWHERE.phases[match.lastindex or 0], body[: match.start()][:_LOOK_AT]
    return None


def proven_rule(phase: str) -> Rule | None:
    return RULE_OF.get(phase) if PHASES[phase].proven else None


def rule_started_by(body: str) -> Rule | None:
    start = find_start(body)
    return proven_rule(start[0]) if start else None


def in_one_write(earlier: int, later: int) -> bool:
    return from_stamp(later) - from_stamp(earlier) <= _ONE_WRITE_NS


def is_own_message(body: str) -> bool:
    """Whether a line plainly stands by itself, so that it never joins as mere text."""
    return bool(
        _OWN_MESSAGE.match(body)
        or marked_severity(body)
        or may_be_object(body)
        or looks_like_bar(body)
        or find_start(body)
    )


def next_phase(held: Held, body: str, on_stderr: bool, stamp: int | None) -> str | None:
    """Where a line takes what is held: "" if the line is in doubt, and None if it is no part.

    `stamp` is None unless the runtime timed the line.
    """
    phase, in_doubt = PHASES[held.phase], len(held.maybe)
    if len(body) > _LOOK_AT:
        body = body[:_LOOK_AT]
    if held.prefix:
        body = _behind_margin(held, body)
    if in_doubt >= _MAX_IN_DOUBT:
        return None
    if not body or body.isspace():
        return "" if phase.later and in_doubt < phase.patience + _MAX_BLANKS else None
    table = _later_moves(held.phase) if in_doubt else _next_moves(held.phase)
    if match := table.pattern.match(body):
        if (
            ("%" in body or "━" in body or "[=" in body)
            and _may_be_bar(body)
            and looks_like_bar(body)
        ):
            return None
        target = table.phases[match.lastindex or 0]
    elif held.phase == "lead":
        return _header_behind_margin(held, body)
    elif not (phase.text or phase.patience) or is_own_message(body):
        return None
    elif phase.text and not phase.patience:
        target = phase.text
    elif phase.text and stamp and not in_one_write(held.last_stamp, stamp):
        return None
    elif phase.text and not in_doubt and not _tells_of_progress(body):
        target = phase.text
    else:
        return "" if in_doubt < phase.patience else None
    if held.phase == HEADING:
        held.severity = held.marked = marked_severity(body) or held.severity
        held.why = "a marker on its next line"
    if held.phase == "header":
        held.ends_program = body.endswith(("in <module>", "in _run_module_as_main"))
    if target != MESSAGE:
        return target
    if held.phase in ("header", "frames", "boxed", "chained"):
        held.wordy = (on_stderr or held.ends_program) and _may_be_wordy(held, body)
    return "announced" if _announces_more(body) else "message" if held.wordy else "raised"


def _may_be_wordy(held: Held, exception: str) -> bool:
    """Nothing marks the end of a Python exception's message, but the code that raised it tells."""
    source = next((line for line in reversed(held.lines[-2:]) if _is_raise(line[:_LOOK_AT])), None)
    if source is None:
        return not _is_terse(exception)
    return ": " in exception and not _raises_one_line(source[:_LOOK_AT])


def _behind_margin(held: Held, body: str) -> str:
    """Some loggers repeat their prefix on each line of a trace."""
    margin = held.prefix
    if _alike(body[: len(margin)].rstrip(), margin.rstrip()):
        return body[len(margin) :]
    held.prefix = ""
    return body


def _header_behind_margin(held: Held, body: str) -> str | None:
    if not body.endswith("):") or not held.lines or not (start := find_start(body)):
        return None
    phase, margin = start
    if phase != "header" or margin.translate(_DIGITS_TO_ZERO) not in _shape(held.lines[0]):
        return None
    held.prefix = margin
    return phase


def _shape(line: str) -> str:
    return line[:_LOOK_AT].translate(_DIGITS_TO_ZERO)


def _alike(first: str, second: str) -> bool:
    return _shape(first) == _shape(second)
