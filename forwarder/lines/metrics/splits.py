"""Keeps a validation's `loss` off the curve of training's `loss`, where both have that name."""

import re
from functools import lru_cache
from typing import Any

from forwarder.lines.metrics import words

TRAIN = "train"
_PRECEDENCE = ("", "test", "val", TRAIN)  # a later one takes a name over from an earlier one
_NEAR = 300  # characters
_KEYS = ("split", "phase", "mode", "stage", "subset", "event", "message", "msg")
_WORD = rf"(?:train(?:ing)?|{words.HELD_OUT.pattern})"
# Not as a part of a name or a path, as in `val/acc`, `test-error` or `eval=True`.
_labels = re.compile(rf"(?<![\w/.-])({_WORD})(?![\w/=]|[-.]\w)").finditer
_field = re.compile(rf"(?:{'|'.join(_KEYS[:5])})['\"]?+ ?[=:] ?['\"]?+({_WORD})(?![\w/])").search
_is_label = re.compile(rf"({_WORD})(?:[_ ](?:step|epoch|end|metrics|results))*+").fullmatch
# PyTorch's ImageNet example, and its many descendants, mark a validation's result with only a star.
_starred = re.compile(r"(?<!\S)\* ++(?:acc|prec)@1 ").search
_names_split = re.compile(_WORD).search


def may_be_in(lower: str) -> bool:
    """A quick check for a held-out split, which most lines fail, those with `val_loss` too."""
    return (
        ("val" in lower and lower.count("val") > lower.count("val_"))
        or ("test" in lower and lower.count("test") > lower.count("test_"))
        or "dev" in lower
    )


def is_starred(lower: str) -> bool:
    return "* " in lower and bool(_starred(lower, 0, _NEAR))


def in_text(text: str, lower: str, start: int) -> str:
    """The word that says what the pair at `start` was measured on, or none."""
    near = max(0, start - _NEAR)
    found = _field(lower, near, start + _NEAR)
    if not found:
        *_, found = None, *_labels(lower, near, start)
    if found:
        return text[found.start(1) : found.end(1)]
    return "val" if is_starred(lower) else ""


def in_object(fields: dict[str, Any]) -> str:
    for key in _KEYS:
        if isinstance(value := fields.get(key), str) and (label := _is_label(value[:40].lower())):
            return value[: label.end(1)]
    return ""


@lru_cache(maxsize=512)
def depends_on_split(name: str) -> bool:
    """`loss` does, but neither `lr` nor `val_loss`."""
    lower = name.lower()
    return bool(words.MEASURE.search(lower)) and not _names_split(lower)


def kind_of(word: str) -> str:
    return next((kind for kind in (TRAIN, "test") if word.lower().startswith(kind)), "val")


def owner(earlier: str, kind: str) -> str:
    return max(earlier, kind, key=_PRECEDENCE.index)
