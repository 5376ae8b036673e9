"""Tells a line that shows a run getting further from the last lines of a dying one."""

import re
from collections.abc import Collection
from typing import Literal

from forwarder.lines.failures.python import Rest
from forwarder.lines.launchers import behind_prefix
from forwarder.lines.markers import marked_severity
from forwarder.lines.metrics.words import MEASURE
from forwarder.lines.patterns import folded, lazy
from forwarder.lines.progress import looks_like_bar
from forwarder.text import strip_colours

# As in `step=7`, XGBoost's `[7]` and `[7/100]`, but not a date in brackets.
_STEP = lazy(
    r"(?i)(?:(?:step|epoch|iter(?:ation)?|batch|loss|acc(?:uracy)?)s?\W{1,4}|trial )\d"
    r"|^\[\d+(?:\]\s|[/,] *\d)"
)
# A quick check for its words. Patterns that begin with plain text are much faster.
_STEP_WORDS = tuple(
    lazy(rf"{word}[a-z]*+\W{{1,4}}\d")
    for word in ("step", "epoch", "iter", "batch", "loss", "acc", "trial")
)
_FAREWELL = lazy(
    r"(?i)\b(?:final|best|last|summary|sav(?:ing|ed)|exit|shutting|stopp|abort|clean"
    r"|interrupt|crash|fail|error|exception|terminat|kill)"
)
_TOTALS = lazy(r"(?i)\btotal (?:steps|epochs|iterations)|\bper (?:step|epoch|iteration)")
_NAMED_VALUE = lazy(r"(?i)\b(?:best|last|error)[\w ]{0,30}?[=: ] *-?\d")
# Trackers sum a run up once they have uploaded it, however long that takes.
_NOT_THE_RUN = lazy(r"wandb:|COMET [A-Z]+:|srun:|slurmstepd")
# What a job's script, its shell or its orphaned workers print once the program has gone.
_CLOSING = lazy(
    r"(?i)\b(?:done|finish|complet|end(?:ed)?\b|job|status|code|elapsed|duration|copy|sync|upload)"
    r"|warn|\d:\d\d:\d\d|^(?:real|user|sys)\s|^\++ |^\S*make\b|^[\W\d]*$|[$#] $"
)
# As `add_note` says where an exception was raised.
_NOTE = lazy(
    r"(?i)\W*(?:while|when|during|raised|occurred|happened|this (?:happened|occurred)|note|hint"
    r"|context)\b|(?:at|in|on) (?!.*\d\.\d)"
)
# Lightning's bar, as rich draws it, wraps its values in a column at the right.
_REST_OF_BAR = lazy(r" {24,}+\S.{0,200}?\w: ++\S")
_DIVERGED = lazy(r"(?i)[=: ]-?(?:nan|inf)\b")
_NAME_BEFORE_NUMBER = lazy(r"(?<!\w)(\w++)\W{1,20}\d")
_LOOK_AT = 2000
_FEW_NAMES = 64  # it is quicker to look for each than to collect the line's own


def sign_in(text: str, names: Collection[str]) -> Literal["progress", "maybe"] | None:
    """`progress` for a line with a step or a metric, and `maybe` if a dying run prints the like.

    `names` are those of `last_words_of` the run's metrics.
    """
    text = behind_prefix(strip_colours(text[-_LOOK_AT:]))
    if _NOT_THE_RUN.match(text):
        return None
    if looks_like_bar(text) or _REST_OF_BAR.match(text):
        return "maybe"
    step = _step_in(text)
    if not (step or _has_metric(text, names)):
        return None
    if "\n" in text or marked_severity(text) in ("WARNING", "ERROR", "CRITICAL"):
        return "maybe"
    if _TOTALS.search(text) and not MEASURE.search(text.lower()):
        return "maybe"
    if step:  # behind which `best_acc=0.9` or `train-error:0.1` is one more metric
        text = text[: step.end()] + _NAMED_VALUE.sub("", text[step.end() :])
    return "maybe" if _FAREWELL.search(text) else "progress"


def _step_in(text: str) -> re.Match[str] | None:
    lower = folded(text)
    may_have = text.startswith("[") or any(word.search(lower) for word in _STEP_WORDS)
    return _STEP.search(text) if may_have else None


def _has_metric(text: str, names: Collection[str]) -> bool:
    if len(names) <= _FEW_NAMES and not any(map(text.__contains__, names)):
        return False
    return any(word in names for word in _NAME_BEFORE_NUMBER.findall(text))


def may_follow_death(text: str) -> bool:
    text = strip_colours(text[-_LOOK_AT:])
    said = _CLOSING.search(text) or _FAREWELL.search(text) or _NOT_THE_RUN.match(text)
    return bool(said or marked_severity(text))


def may_be_in_message(text: str, rest: Rest) -> bool:
    """Whether a line right after an exception can be more of its message."""
    text = behind_prefix(strip_colours(text[:_LOOK_AT]))
    if marked_severity(text) or looks_like_bar(text):
        return False
    if rest == "wrapped" or _NOTE.match(text):
        return True
    if rest != "notes" and (not text[:1].strip() or _DIVERGED.search(text)):
        return True
    return rest == "expected" and any(map(str.isdigit, text))


def last_words_of(metrics: Collection[str]) -> set[str]:
    """A line may print `train/top-1` without its group, so only the end of a name is sought."""
    return {word for name in metrics for word in re.findall(r"\w+", name)[-1:]}
