"""Finds the level marker in a text line.

A marker counts after any run of times, numbers, brackets and names. A sentence ends that run, so a
level word inside a sentence is no marker.
"""

import re
from typing import NamedTuple

from forwarder.lines.patterns import lazy
from forwarder.lines.severity import BY_WORD
from forwarder.model import Severity


class Marker(NamedTuple):
    name: str
    pattern: str  # its one group is the level's word
    example: str
    severity: Severity


UPPER_CASE = (
    "INFO(?:RMATION)?|WARN(?:ING)?|ERR(?:OR)?|DEBUG|TRACE|NOTICE|CRIT(?:ICAL)?|FATAL|SEVERE|PANIC"
    "|ALERT|EMERG(?:ENCY)?|FINE(?:R|ST)?|SUCCESS|DBG|INF|WRN|FTL|TRC"
)
_LOWER_CASE = "info|warn(?:ing)?|err(?:or)?|debug|trace|notice|crit(?:ical)?|fatal|alert|emerg"
_ANY_CASE = f"(?i:{_LOWER_CASE})"
_A_VALUE = r"[-+]?[\d.]++(?:e[-+]?\d++)?%?(?:$|[,;]| \S+[:=]| \|)"

# These are tried where the run of times, numbers, brackets and names reaches a level's word.
_AFTER_THE_RUN = (
    Marker(
        "level in capitals",
        rf"({UPPER_CASE})(?![\w='-]|,?$| =|\.\w|/(?![A-Z][a-z]))",
        "2026-01-05 10:00:00,123 [main] train.data WARNING slow",
        "WARNING",
    ),
    Marker("level between dashes", rf"(?<=-)({UPPER_CASE})-", "10:00:00-DEBUG-tick", "DEBUG"),
    Marker("glog", r"([IWEF])\d{3,8} \d\d:\d\d", "W0105 10:00:00.123456 7 a.cc:3] x", "WARNING"),
    Marker(
        "level in brackets",
        rf"(?<![A-Za-z][\[<(])(?:(?<=[\[<(:])|(?<=[\[<(] ))({_ANY_CASE}) *+[\]>)]",
        "[Sun Dec 04 04:47:44.1 2005] [core:notice] up",
        "NOTICE",
    ),
    Marker(
        "level and colon", rf"({_ANY_CASE}):(?: (?!{_A_VALUE})|$)", "srun: error: gone", "ERROR"
    ),
    Marker(
        "level in a column",
        rf"(?<=[\dZ|,\]-][\t ])({_ANY_CASE})(?:\t|  | [-|] )",
        "2026-01-05T10:00:00.123Z\twarn\tcontroller\tslow",
        "WARNING",
    ),
    Marker("logfmt", rf'(?:level|lvl|severity)="?({_ANY_CASE}|panic)\b', "1 level=info", "INFO"),
    Marker(
        "Optuna",
        r"(?:(?<=\[)|(?<=\[NeMo ))([DIWEFC]) (?:\d|[\w./]++:\d)",
        "[I 2026-01-05 10:00] x",
        "INFO",
    ),
    Marker("TensorFlow", r"(?<=: )([IWEF]) \S+:\d++\]", "10:00:00.1: W a/b.cc:9] x", "WARNING"),
    Marker("Ray's core", r"(?<=\d )([DIWEC]) \d++ \d++\]", "[10:00:00,8 W 64 64] x", "WARNING"),
    Marker("logcat", r"(?<=[ \d]\d )([DIWEF]) [\w.]++ *+: ", "16:13:38.8 17 23 D Disk: x", "DEBUG"),
    Marker("Ruby", r"^([DIWEF]), \[\d{4}-", "W, [2026-01-05T10:00:00.1 #1]  x", "WARNING"),
    Marker("Postgres", r"(LOG):  ", "2026-02-03 08:11:02.140 UTC [27] LOG:  ready", "INFO"),
)
# These are tried from the line's start, if that found nothing.
_WHOLE_LINE = (
    Marker(
        "Monolog",
        rf"\[[^\]]{{8,40}}+\] [\w-]++\.({UPPER_CASE}): ",
        "[2026-02-03 08:11:02] app.INFO: cache warmed [] []",
        "INFO",
    ),
    Marker(
        "logfmt",
        r'(?:[\w.]++=(?:"[^"]{0,80}+"|[^ "]{0,80}+) ){0,4}?'
        rf'(?:level|lvl|severity)="?({_ANY_CASE}|panic)\b',
        'time="2026-01-05T10:00:00Z" caller=main.go:1 level=debug msg=tick',
        "DEBUG",
    ),
    Marker(".NET", r"(trce|dbug|fail): [\w.]++\[\d++\]", "fail: Api.Queue[0]", "ERROR"),
)
MARKERS = _AFTER_THE_RUN + _WHOLE_LINE
_BY_WORD: dict[str, Severity] = {
    **BY_WORD,
    "LOG": "INFO",
    "trce": "DEBUG",
    "dbug": "DEBUG",
    "fail": "ERROR",
}

# The run is made of words, with anything that has no letters between them.
_BETWEEN = r"[-0-9 :.,/+|\[\](){}<>#@*_$~%\t]*+"
_WORD = "|".join(
    (
        # A name, such as `train.data` or `GPU`, is anything but a plain word before a space.
        r"(?![A-Za-z][a-z]*+ |NO )[A-Za-z][\w.$/@#=+-]*+(?<!Warning)(?<!Error)",
        # A plain word is a name too if a separator, a bracket or a time follows it,
        r"[A-Za-z]++(?= (?:[- |:\[(]|\d++(?:[-:/.]\d| ?[-:|\]])))",
        # or if it is alone after a time or a bracket, as a host's or a logger's name is,
        r"(?<=[\dZ\])] )(?!(?i:an?|the|no|got|with|on|in|at) )[A-Za-z]++(?= [A-Za-z])",
        # or if it is part of a date or a time, or counts processes.
        r"(?:[A-Z][a-z][a-z](?= (?:[A-Z][a-z][a-z] | ?\d++ \d))|(?i:rank|worker|node)(?= \d))",
        r"(?<=\d)Z",
        # Anything may stand in brackets.
        r"[^\[\]()]{1,48}+[\])]",
    )
)
_TITLE_CASE = "|".join(word.capitalize() for word in _LOWER_CASE.split("|"))
_LEVEL_AHEAD = (
    rf"(?:{UPPER_CASE}|LOG|{_LOWER_CASE}|{_TITLE_CASE})(?![\w.]|-[a-z]++[-\]])"
    r"|[DIWEFC](?:\d{3,8} \d\d:|,? )|level=|lvl=|severity="
)
# Neither indented code or settings, nor a row of metrics.
_NO_PREFIX = r"[ \t][ \t]*+[a-z]|[a-z_/][a-z_/]*+=(?!\d++ [A-Z])"
_RUN = (
    rf"(?!{_NO_PREFIX})(?:[JFMASOND][aepuco][nbrylgptvc](?= ++\d++ \d))?+{_BETWEEN}"
    rf"(?:T\d[\d:.,]*+Z?{_BETWEEN})?+"
    rf"(?:(?!{_LEVEL_AHEAD})(?:{_WORD}){_BETWEEN}){{0,12}}+(?={_LEVEL_AHEAD})"
)


def _any_of(markers: tuple[Marker, ...]) -> str:
    return "|".join(marker.pattern for marker in markers)


_NO_SENTENCE = "(?![A-Za-z][a-z]*+ [a-z]++ )"  # a quick check


def marker_pattern(group: str = "(?:") -> str:
    """`group` opens each list of rules. With PCRE2's `(?|`, they all fill the same group."""
    after_the_run = f"{_RUN}{group}{_any_of(_AFTER_THE_RUN)})"
    return f"{_NO_SENTENCE}{group}{after_the_run}|{_any_of(_WHOLE_LINE)})"


# Compiling it takes as long as 10,000 lines do, and most logs need only `scanning.py`.
_MARKER = lazy(marker_pattern(), re.ASCII)


def marked_severity(text: str) -> Severity | None:
    """Of a line without colour codes or a launcher's prefix."""
    match = _MARKER.match(text)
    return severity_of_word(match[match.lastindex or 0]) if match else None


def severity_of_word(word: str) -> Severity:
    return _BY_WORD.get(word) or _BY_WORD[word.upper()]


def marker_in(text: str) -> Marker | None:
    match = _MARKER.match(text)
    return MARKERS[match.lastindex - 1] if match and match.lastindex else None
