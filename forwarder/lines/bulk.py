"""Runs a pattern over all the lines of a read in one call.

PCRE2 compiles a pattern to machine code, which is several times faster than `re`, but calling it
costs more than a short match does. So it gets the lines as one text, each behind a newline, and a
substitution leaves one answer for each. It finds the next newline without stepping through a line.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat

import pcre2
import stringzilla
from pcre2._cy import SubstituteOption, substitute  # `Pattern.sub` always keeps the unmatched text

_NO_UTF_CHECK = 0x40000000
_REPLACE = int(SubstituteOption.GLOBAL | SubstituteOption.UNSET_EMPTY) | _NO_UTF_CHECK
_COLLECT = _REPLACE | int(SubstituteOption.REPLACEMENT_ONLY)
_COLLECT_FIRST = _COLLECT & ~int(SubstituteOption.GLOBAL)


class BulkPattern:
    """In a template, `$1` is a group, and `$*MARK` is the last `(*:name)` that the match passed.

    One that starts with `(*UTF)` must be given valid UTF-8, as from `join_lines`.
    """

    def __init__(self, pattern: bytes) -> None:
        compiled = pcre2.compile(pattern, pcre2.ASCII | pcre2.MULTILINE, jit=False)
        # Where no machine code may be made, as under MemoryDenyWriteExecute, it is only slower.
        with suppress(pcre2.LibraryError):
            compiled.jit_compile()
        self._code = compiled._pcre2_code

    def occurs_in(self, lines: bytes) -> bool:
        return bool(substitute(self._code, b"+", lines, 0, _COLLECT_FIRST)[0])

    def replace(self, template: bytes, lines: bytes) -> bytes:
        result: bytes = substitute(self._code, template, lines, 0, _REPLACE)[0]
        return result

    def collect(self, template: bytes, lines: bytes) -> bytes:
        """The template, filled in for each match, without the text between the matches."""
        result: bytes = substitute(self._code, template, lines, 0, _COLLECT)[0]
        return result


def within_line(pattern: str) -> BulkPattern:
    """Compiles a pattern that was written for one line, so that it cannot run into the next."""
    return BulkPattern(("(*UTF)(*LF)" + pattern.replace("[^", r"[^\n")).encode())


def join_lines(texts: Sequence[str]) -> bytes:
    """Each line behind a newline, with one more at the end."""
    if all(map(str.isascii, texts)):
        joined = "\n".join(["", *texts, ""]).encode()
    else:  # one wide character would widen the whole text
        joined = b"\n".join([b"", *map(str.encode, texts), b""])
    if stringzilla.count(joined, "\n") == len(texts) + 1:
        return joined
    # A sender's or Docker's record may hold newlines, which are then white space like any other.
    return join_lines([text.replace("\n", "\r") for text in texts])


def lines_holding(needle: str, joined: bytes) -> Iterator[int]:
    """The indexes of those lines, by one SIMD search of what `join_lines` gave."""
    index, start = -1, 0
    while (found := stringzilla.find(joined, needle, start)) >= 0:
        index += stringzilla.count(joined, "\n", start, found)
        yield index
        start = stringzilla.find(joined, "\n", found)


def split_lines(joined: bytes, errors: str = "strict") -> list[str]:
    """The reverse of `join_lines`. `str.split` would step through each line."""
    lines = stringzilla.Str(joined).split_iter("\n")
    options = () if errors == "strict" else (repeat("utf-8"), repeat(errors))
    return list(map(stringzilla.Str.decode, lines, *options))[1:-1]
