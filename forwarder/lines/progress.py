"""Progress bars: lines that are drawn again after a carriage return."""

import re
from itertools import islice, pairwise

from forwarder.text import strip_colours

_BAR = re.compile(r"\d%\||[━█]{3}|\[[=>.#]{5,}+ *+\]|[\d?] ?(?:it/s|s/it)|\d[mu]?s/step")
BAR_SIGNS = ("%|", "━", "█", "[=", "[>", "[.", "[#", "it/s", "s/it", "s/step")  # a bar has one
_TQDM_END = re.compile(r"\[[\d:]++(?:<[\d:?]++)?, (?:[^\[\]]|\[[^\[\]]*+\])*+\] *+")
_FILLER = re.compile(r"[\d\s.=>#\-|/\\\x08█▉▊▋▌▍▎▏━╸╺]+")
_HAS_COUNT = re.compile(r"[\d|/\\.-]")
_DIGIT, _ZEROS = re.compile("[0-9]"), re.compile("0+")
_LOOK_AT = 400  # characters of a frame


def looks_like_bar(text: str) -> bool:
    text = text[:_LOOK_AT]
    for sign in BAR_SIGNS:  # finding none is much faster than finding no match
        if sign in text:
            return _BAR.search(text) is not None
    return False


def split_after_bar(frame: str) -> tuple[str, str]:
    """tqdm ends no line, so whatever is printed next starts right behind it."""
    end = frame.partition("]")[2] and _TQDM_END.search(frame, 0, 4 * _LOOK_AT)
    rest = frame[end.end() :] if end else ""
    return (frame[: -len(rest)], rest) if _is_visible(rest) else (frame, "")


def last_frame(text: str) -> str | None:
    """What is left on the screen, or None if the line's carriage returns are only strays."""
    drawn = text.split("\r")
    last = list(islice(filter(_is_visible, reversed(drawn)), 6))[::-1]
    if not last:
        return None
    if len(last) > 1 and text.startswith("\r"):
        return last[-1].strip("\x08")
    ends = last if len(last) <= 5 else [*islice(filter(_is_visible, drawn), 2), *last[-3:]]
    plain = [strip_colours(frame[:_LOOK_AT]) for frame in ends]
    is_redrawn = (
        looks_like_bar(plain[-1])
        or any(map(looks_like_bar, plain[1:]))
        or any(_same_but_for_numbers(a, b) for a, b in pairwise(plain))
    )
    return last[-1].strip("\x08") if is_redrawn else None


def _is_visible(frame: str) -> bool:
    return bool(strip_colours(frame).strip(" \x08"))


def may_end_in_a_cut_frame(text: str, *, flushed: bool) -> bool:
    """Of a line that never got its end. A whole frame ends as those before it do.

    If its writer `flushed` it, a number that is printed with any count of digits is whole too.
    """
    ends = [_DIGIT.sub("0", frame.rstrip().rpartition(" ")[2]) for frame in text.split("\r")[-3:]]
    if len(ends) == 1 or ends[-1] in ("", ends[-2]) or ends[-1].endswith("]"):
        return False
    is_like = _ZEROS.sub("0", ends[-1]) == _ZEROS.sub("0", ends[-2])
    return not (flushed and is_like and ends[0] != ends[1])


def _same_but_for_numbers(first: str, second: str) -> bool:
    if not (_HAS_COUNT.search(first) and _HAS_COUNT.search(second)):
        return False
    return _FILLER.sub("", second).startswith(_FILLER.sub("", first)) and (
        bool(_FILLER.sub("", first)) or not _FILLER.sub("", second)
    )
