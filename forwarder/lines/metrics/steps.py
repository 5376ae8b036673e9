"""The forms in which a line says how far training is."""

import re
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import msgspec

from forwarder.lines import numbers
from forwarder.lines.metrics import words

BOOSTING_ROUND = "a boosting round"
_MAX_MATCHES = 100
_COUNTERS = ("epoch", "epochs", "batch", "step", "total", "global_step")


class StepForm(msgspec.Struct, frozen=True):
    """`pattern` is matched in lower case. Its groups are named after the fields of `Counts`."""

    name: str
    needle: str  # text that every match holds
    pattern: re.Pattern[str]
    example: str  # with ` loss=1` behind it, it gives step 12
    counters: Callable[[tuple[Any, ...]], Any]  # picks `_COUNTERS` from a match's groups


class Counts(msgspec.Struct, gc=False):
    """The counters of one line, as they are printed."""

    epoch: int | None = None
    epochs: int | None = None
    step: int | None = None
    total: int | None = None  # of `step`
    global_step: int | None = None
    form: str = ""  # the one that gave `step`
    in_epoch: bool = False  # `step` surely starts again with each epoch
    is_held_out: bool = False  # `step` may count the batches of a validation
    is_fraction: bool = False  # the epoch is one, such as 0.5
    conflict: bool = False  # a counter has two values
    forms: list[str] = []


def _word(word: str) -> str:
    """The word by itself or as in `train/epoch`, but not as in `ms/step` or `per epoch`."""
    alone = rf"(?<![\w/-]{word})(?<!per {word})(?<!max {word})(?<!global {word})"
    owned = "|".join(f"(?<={owner}[_/]{word})" for owner in ("train", "training", "current"))
    return f"{word}(?:{alone}|{owned})"


# `(?>x|)` means `(?:x)?+`, and `re` runs it faster.
def _count(group: str) -> str:
    return (
        rf"(?P<{group}>\d{{1,18}}+(?>(?=,)(?:,\d{{3}}(?!\d)){{0,5}}|))(?>\.0++|)(?![a-z_%]|[.,]?\d)"
    )


def _form(name: str, needle: str, pattern: str, example: str) -> StepForm:
    compiled = re.compile(f"{pattern}()", re.ASCII)  # the empty group stands in for those it lacks
    indexes = (compiled.groupindex.get(counter, compiled.groups) - 1 for counter in _COUNTERS)
    return StepForm(name, needle, compiled, example, itemgetter(*indexes))


_JOIN = r"""(?>_num|_idx|)['"\]]?+\s*+[:=#]?+\s*+['"\[(]?+\s*+"""
_OF = r"(?>\s*+(?:/|of )\s*+(?P<{}>\d{{1,18}}+(?:,\d{{3}}){{0,5}}+)|)"
_ROUNDED_TO_ZERO = r"0\.0\}"  # how Hugging Face prints the start of a long epoch
# DeepSpeed's engine has an epoch of its own, which seldom is the program's.
_EPOCH = rf"(?!{_ROUNDED_TO_ZERO}|\d++/micro_step)" + _count("epoch") + _OF.format("epochs")
_TOTAL = _OF.format("total")
_STEP = _count("step") + _TOTAL
_BATCH = r"\s*+(?P<batch>\d{1,18}+)\s*+/\s*+(?P<total>\d{1,18}+)"
_PHASE = r"(?>\(train\)|)"

# Where two forms give the same counter, the earlier one wins.
STEP_FORMS = (
    _form(
        "global step", "global", rf"global[_ ]?step{_JOIN}{_count('global_step')}", "global_step=12"
    ),
    _form(
        "fairseq's updates",
        "num_updates",
        rf"num_updates{_JOIN}{_count('global_step')}",
        "epoch 002 | num_updates 12 |",
    ),
    _form(
        "DeepSpeed's epoch and step",
        "samplespersec",
        rf"\] \d++/{_count('global_step')}, \w*samplespersec",
        "[INFO] 0/12, SamplesPerSec=9.5",
    ),
    _form("step", "step", _word("step") + _JOIN + _STEP, "Epoch [4/9], Step [0/4],"),
    _form(
        "iteration",
        "iter",
        rf"{_word('iter')}(?>ation|s(?=:)|){_PHASE}{_JOIN}{_STEP}",
        " iteration       12/    1000 |",
    ),
    _form(
        "epoch and batch",
        "epoch",
        rf"{_word('epoch')}{_PHASE}{_JOIN}{_EPOCH}[\]:,| ]++[\[(]?+{_BATCH}",
        "Epoch(train) [2][ 2/10]",
    ),
    _form("epoch", "epoch", rf"{_word('epoch')}(?>\(\w++\)|){_JOIN}{_EPOCH}", "Epoch[12]"),
    _form(
        "batch",
        "batch",
        rf"{_word('batch')}(?!=\d++(?![\d/])){_JOIN}(?:\d++-)?+{_count('batch')}{_TOTAL}",
        "[Epoch 2/5] [Batch 2/10]",
    ),
    _form(
        "timm's epoch and batch",
        "train: ",
        rf"train: {_EPOCH} \[{_BATCH}",
        "Train: 2 [   2/10 ( 20%)]",
    ),
    _form(
        "ESPnet's epoch and batch",
        "epoch:train:",
        r" (?P<epoch>\d{1,18}+)epoch:train:\d++-(?P<batch>\d{1,18}+)batch:",
        "INFO: 1epoch:train:1-12batch:",
    ),
    _form(
        "torchtune's step",
        "|loss: ",
        r"^\d++\|(?P<global_step>\d{1,18}+)\|loss: ",
        "1|12|Loss: 0.5:",
    ),
    _form("ep", "ep ", _word("ep") + " ++" + _EPOCH, "Ep 12 |"),
    _form("it", "it ", rf"it(?<![^\s\[|]it)(?<![a-z] it) ++{_STEP}", "it 12:"),
    _form("update", "update", _word("update") + _JOIN + _STEP, "update 12/100 |"),
    _form("episode", "episode", _word("episode") + _JOIN + _STEP, "Episode 12\t"),
    _form("round", "round", _word("round") + _JOIN + _STEP, "Round 12:"),
    _form(
        "Optuna's trial",
        "trial",
        rf"trial(?: (?=\d++ finished)|#(?<=finished trial#)){_count('step')}",
        "Trial 12 finished with",
    ),
    _form("two counters in brackets", "][", rf"\[ *+{_EPOCH}\]\[{_BATCH}\]", "[2/5][2/10]"),
    _form(
        "epoch, batch in brackets",
        "[",
        rf"\[(?<!\S\[)(?<![:=] \[){_count('epoch')}, ++{_count('batch')}\]",
        "[1,    12]",
    ),
    _form("a count in brackets", "[", rf"\[(?<!\w\[){_BATCH}\]", "[   12/  600]"),
    _form(
        BOOSTING_ROUND,
        "[",
        rf"\[(?:(?=\d++\]\t)|(?<!.\[)(?=\d++\] (?: |\w++(?:'s |-\w++:)))){_count('step')}",
        "[12]\t",
    ),
    _form("CatBoost's round", ":\t", rf"^{_count('step')}:\t", "12:\t"),
)
# A line with one of these words and a count is read even if it names no metric, since later lines
# may need its step. Other forms, and JSON's keys, are noted only from a line that gave a sample.
CONTEXT_WORDS = ("poch", "POCH", "tep", "STEP", "Iter", "iter", "ITER", "Train: ")
CONTEXT_COUNT = r"""[\w()]{0,12}?[^\w"]{0,20}+\d|ation(?: is)?+:"""
gives_context = re.compile(f"(?:{'|'.join(CONTEXT_WORDS)})(?:{CONTEXT_COUNT})").search

_fractional_epoch = re.compile(
    rf"{_word('epoch')}{_JOIN}(?:\d++\.\d*?[1-9]|{_ROUNDED_TO_ZERO})", re.ASCII
).search
_KEYS = {"step": "step", "iteration": "step", "iter": "step", "epoch": "epoch"}
_KEYS |= {"global_step": "global_step", "num_updates": "global_step", "_step": "step"}
_OWNERS = ("", "train/", "trainer/", "metrics/", "extra/", "fields/")
JSON_KEYS = {
    spelling: counter
    for owner in _OWNERS
    for key, counter in _KEYS.items()
    for spelling in (owner + key, owner + key.title())
}
_KEY_ORDER = {key: index for index, key in enumerate(JSON_KEYS)}


def counts_in_text(lower: str) -> Counts | None:
    counts = None
    for form in STEP_FORMS:
        if form.needle in lower and (match := form.pattern.search(lower)):
            counts = counts or Counts()
            _take(counts, form, match)
    if (counts is None or counts.epoch is None) and "epoch" in lower and _fractional_epoch(lower):
        counts = counts or Counts()
        counts.is_fraction = True
    return counts


def counts_in_object(flat: dict[str, Any]) -> Counts | None:
    keys = [key for key in flat if key in JSON_KEYS]
    if not keys:
        return None
    counts = Counts(form="JSON", forms=["a JSON field"])
    for key in sorted(keys, key=_KEY_ORDER.__getitem__):
        counter, number = JSON_KEYS[key], numbers.as_step(flat[key])
        if getattr(counts, counter) is None:
            setattr(counts, counter, number)
        if counter == "epoch" and number is None:
            counts.is_fraction = numbers.as_value(flat[key]) is not None
    return counts


def _take(counts: Counts, form: StepForm, match: re.Match[str]) -> None:
    text, groups = match.string, match.groups("")
    if text.find(form.needle, match.end()) >= 0 and form.needle.isalpha():
        counts.conflict |= _conflicts(form, match)
    if "," in match[0]:
        if "," in groups[0] and "." not in text:  # with no decimal point near, 1,000 may be 1.0
            return
        groups = tuple(group.replace(",", "") for group in groups)
    epoch, epochs, batch, step, total, global_step = form.counters(groups)
    step = step or batch
    if epoch and counts.epoch is None:
        counts.epoch, counts.epochs = int(epoch), int(epochs) if epochs else None
    elif global_step and counts.global_step is None:
        counts.global_step = int(global_step)
    elif not step or counts.step is not None:
        return
    if step and counts.step is None:
        step, total = int(step), int(total) if total else None
        if batch and total and not epoch and (step, total) == (counts.epoch, counts.epochs):
            return  # `Epoch [3/10]` also has the shape of a count in brackets
        counts.step, counts.total = step, total
        counts.form, counts.in_epoch = form.name, bool(batch)
        if total and (at := match.start()):
            counts.is_held_out = words.has_held_out(text, max(0, at - 30), at)
    counts.forms.append(form.name)


def _conflicts(form: StepForm, first: re.Match[str]) -> bool:
    """Which of two steps a value belongs to would be a guess. That of the best so far is none."""
    text, match = first.string, first
    for _ in range(_MAX_MATCHES):
        if not (later := form.pattern.search(text, match.end())):
            return False
        if later[1] != first[1]:
            return "best" not in text[first.end() : later.start()]
        match = later
    return True
