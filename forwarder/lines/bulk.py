"""Runs a pattern over all the lines of a read in one call.

PCRE2 compiles a pattern to machine code, which is several times faster than `re`, but calling it
costs more than a short match does. So it gets the lines as one text, each behind a newline, and a
substitution leaves one answer for each. It finds the next newline without stepping through a line.
"""

from contextlib import suppress
from itertools import repeat
from typing import AnyStr, Generic

import pcre2
import stringzilla
from pcre2._cy import SubstituteOption, substitute  # `Pattern.sub` always keeps the unmatched text

_REPLACE = int(SubstituteOption.GLOBAL | SubstituteOption.UNSET_EMPTY)
_COLLECT = _REPLACE | int(SubstituteOption.REPLACEMENT_ONLY)


class BulkPattern(Generic[AnyStr]):
    """In a template, `$1` is a group, and `$*MARK` is the last `(*:name)` that the match passed."""

    def __init__(self, pattern: AnyStr) -> None:
        compiled = pcre2.compile(pattern, pcre2.ASCII | pcre2.MULTILINE, jit=False)
        # Where no machine code may be made, as under MemoryDenyWriteExecute, it is only slower.
        with suppress(pcre2.LibraryError):
            compiled.jit_compile()
        self._code = compiled._pcre2_code

    def replace(self, template: AnyStr, text: AnyStr) -> AnyStr:
        result: AnyStr = substitute(self._code, template, text, 0, _REPLACE)[0]
        return result

    def collect(self, template: AnyStr, text: AnyStr) -> AnyStr:
        """The template, filled in for each match, without the text between the matches."""
        result: AnyStr = substitute(self._code, template, text, 0, _COLLECT)[0]
        return result


def within_line(pattern: str) -> BulkPattern[str]:
    """Compiles a pattern that was written for one line, so that it cannot run into the next."""
    return BulkPattern("(*LF)" + pattern.replace("[^", r"[^\n"))


def split_lines(text: str | bytes, errors: str = "strict") -> list[str]:
    """Of a text that starts and ends with a newline. `str.split` would step through each line."""
    lines = stringzilla.Str(text).split_iter("\n")
    return list(map(stringzilla.Str.decode, lines, repeat("utf-8"), repeat(errors)))[1:-1]
