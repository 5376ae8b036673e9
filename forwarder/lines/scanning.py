"""Runs the patterns that every line needs over a whole read at once."""

from collections.abc import Callable, Iterable
from functools import lru_cache

import msgspec
import stringzilla

from forwarder.lines.bulk import BulkPattern, join_lines, lines_holding, within_line
from forwarder.lines.launchers import PREFIX, describe
from forwarder.lines.markers import marker_pattern, severity_of_word
from forwarder.lines.progress import BAR_SIGNS
from forwarder.lines.trace_rules import ENDINGS, MAY_MATTER, RULES, SIGNS
from forwarder.model import Severity
from forwarder.text import ESCAPES

# A line's marker, and four quick checks: whether it may be blank or begin a record of several
# lines, whether it may be a JSON object, whether it may belong to a message above it, and whether
# it may hold a carriage return, or the sign of a trace or a bar.
Clue = tuple[Severity | None, bool, bool, bool, bool]


class Scan(msgspec.Struct, gc=False):
    """Columns, with one item for each line."""

    prefixes: list[str]  # a launcher's, or empty
    saids: list[str]  # the text behind that
    bodies: list[str]  # the same without colour codes
    clues: list[Clue]


_FEW_LINES = 3
_UNMARKED = frozenset("-+^")
_SIGNS_OF_MARKED = ("\r", *ENDINGS)  # the others matter only in a line with no marker
_SIGNS = (*_SIGNS_OF_MARKED, *SIGNS, *BAR_SIGNS)
# Each line is behind a newline, and so is the end of the last.
_PREFIX_OR_NONE = within_line(rf"\n(?!\z)({PREFIX})?+")
_PREFIX = within_line(rf"\n{PREFIX}")
_COLOURS = within_line(ESCAPES)
_OBJECT = r'[\ufeff \t\r]*+\{[ \t\r]*+["}]'
_BLANK = r"[\h\x0b\f\r\x1c-\x1f\x85\u2028\u2029]*+$"  # as `str.isspace` sees it
# The rules are not tried on such a line: in a long one they take quadratic time, and outside ASCII
# they mean less here than to `re`.
_UNUSUAL = r"(?![\x00-\t\x0b-\x7f]{0,1999}+$)"
_BEGINS = "|".join((_UNUSUAL, *(pattern for rule in RULES for pattern in rule.starts)))
# The answer for a line is one character, which `(*:x)` sets, and then its marker's word:
#   {  it may be a JSON object, so its marker is not looked for
#   ^  it may be blank, or begin a record of several lines
#   +  it may only belong to a message above it
#   -  none of these
_START = rf"(?={_BLANK}(*:^)|(?={MAY_MATTER})(?:(?:{_BEGINS})(*:^)|(*:+))|(*:-))"
_CLUES = within_line(rf"\n(?!\z)(?:{_OBJECT}(*:{{)|{_START}(?:{marker_pattern('(?|')})?+)")


def scan(texts: list[str], is_prefix: Callable[[str, str], bool]) -> Scan:
    """`is_prefix` has the last word on a bare number, given that and its line."""
    joined = join_lines(texts)
    prefixes, saids = [""] * len(texts), texts
    if _PREFIX.occurs_in(joined):
        prefixes = _answers(_PREFIX_OR_NONE, b"$1\n", joined)
        if any(describe(prefix).is_label for prefix in set(prefixes)):
            pairs = zip(prefixes, texts, strict=True)
            prefixes = [prefix if is_prefix(prefix, text) else "" for prefix, text in pairs]
        saids = list(map(str.removeprefix, texts, prefixes))
        joined = join_lines(saids)
    bodies = saids
    if b"\x1b" in joined:
        joined = _COLOURS.replace(b"", joined)
        plain = zip(saids, stringzilla.Str(joined)[1:-1].split_iter("\n"), strict=True)
        bodies = [str(body) if "\x1b" in said else said for said, body in plain]
    answers = _answers(_CLUES, b"$*MARK$1\n", joined)
    clues = list(map(_clue, answers))
    for index in _lines_with_signs(joined, answers):
        clues[index] = _clue(answers[index], True)
    return Scan(prefixes, saids, bodies, clues)


def _answers(pattern: BulkPattern, template: bytes, joined: bytes) -> list[str]:
    return pattern.collect(template, joined).decode().split("\n")[:-1]


@lru_cache(maxsize=256)
def _clue(answer: str, has_sign: bool = False) -> Clue:
    start, word = answer[0], answer[1:]
    level = severity_of_word(word) if word else None
    return level, start in "^{", start == "{", start != "-", has_sign


def _lines_with_signs(joined: bytes, answers: list[str]) -> Iterable[int]:
    """A search of the whole read is made only where it can spare several lines theirs."""
    if len(answers) <= _FEW_LINES:
        return range(len(answers))
    signs = _SIGNS_OF_MARKED if _UNMARKED.isdisjoint(answers) else _SIGNS
    present = filter(stringzilla.Str(joined).__contains__, signs)
    return {index for sign in present for index in lines_holding(sign, joined)}
