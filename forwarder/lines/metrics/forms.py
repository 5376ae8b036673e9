"""The forms in which a metric is printed: what joins its name and value, and what wraps a value."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

import msgspec

from forwarder.lines import numbers
from forwarder.lines.metrics import words


class Form(msgspec.Struct, frozen=True):
    name: str
    pattern: str
    example: str  # it gives `loss` as 0.5
    is_prose: bool = False  # sentences have this shape too, so a whole number needs a step near it


JOINS = (
    Form("name=value", r"\s*+=\s*+", "epoch=2 loss=0.5"),
    Form("name: value", r"[.\]]?+\s*+[:：]\s*+", "accuracy: 0.75 - loss: 0.5"),
    Form(
        "name at step N: value",
        r" (?:at|after|for|in|on|@) (?i:step|epoch|iter(?:ation)?+|batch|round) \d++"
        r"(?: is|:| =) ++",
        "loss at step 200: 0.5",
    ),
    Form(
        "name is value",
        r" (?:is|was|of(?= [-\d])|->|=>):?+ ++",
        "step: 5, loss is 0.5",
        is_prose=True,
    ),
    Form("name value", r"(?<! of) ++|\t", "iter 10: loss 0.5 (0.7), time 12ms", is_prose=True),
    Form("name(value)", r"[(\[](?=[^\s,]{1,30}?[)\]])", "step 5 loss(0.5)", is_prose=True),
)
WRAPPERS = (
    Form("a quoted value", "[\"']", "{'loss': '0.5'}"),
    Form(
        "a tensor or NumPy value",
        r"(?:\w{1,10}+\.){0,2}+[A-Za-z]{0,10}?(?i:tensor|array|float|int|decimal)\d*+\('?+"
        r"(?:\[++(?=[^\]\s,]{1,40}+\]))?+",
        "loss=tensor([0.5], grad_fn=<MeanBackward0>)",
    ),
    Form(
        "a list of equal values",
        r"\[(?=(?P<first>[^\s,\]]{0,20}?[.e][^\s,\]]{0,20}+)(?:, ?+(?P=first))*+\])",
        "step=10, loss=[0.5, 0.5]",
    ),
    Form("a tuple of one value", r"\((?=[^\s,()]{1,40}+,\))", "step=10, loss=(0.5,)"),
    Form("a count with its percentage", r"\d++/\d++ ?+\( *+(?=[\d.]++ ?%)", "loss: 1/200 (0.5%)"),
)
TABLE_CELL = Form("a table's cell", "", "│ loss │ 0.5 │")
JSON_FIELD = Form("a JSON field", "", '{"loss": 0.5}')
USER_PATTERN = Form("a pattern", "", "")

# The end of a name such as `mAP@.5:.95`, which has the shape of a value.
THRESHOLDS = r":(?:(?:(?<=@\.5:)|(?<=@0\.5:)|(?<=@0\.50:))0?\.95|(?<=50:)95)(?![\d%]|\.\d)"
_NAME = rf"[\w@][\w@/+-]*+(?>\.\w[\w@/+-]*+(?:\.\w[\w@/+-]*+)*+|)(?>{THRESHOLDS}|)"
# What belongs to a name behind its last word: `time (ms): 9`, `Accuracy on the test set: 91%`.
_NOTE = (
    r" ?+\([A-Za-z%][^()=:]{0,30}+\)|(?:(?<=ccuracy)|(?<=[Ll]oss)) (?:of|on|over) "
    r"(?!(?i:step|epoch|iter|batch|round)\w*+ \d)[A-Za-z][\w ]{0,60}+(?=:)"
)
_PLAIN_END = r"(?=$|, | \w++[:=])"  # only spares the search for a unit or a tail
_MAX_WORDS = 6
_MAX_PREFIX = 256  # longer than any name that is taken
_MAX_DEPTH = 32
_is_plain_name = re.compile(_NAME).fullmatch
_last_word = re.compile(r"(?:^|[\t\[(|,;:])([A-Za-z][\w/-]*+(?:'s)?+|(?i:avg|val)\.)$").search
_follows_word = re.compile(r"(?<=[A-Za-z] )|(?<=[A-Za-z][.\d] )").match
_is_counter = re.compile(r"(?:epoch|step|iter|batch|rank|fold)[_-]?\d++").fullmatch
_has_nested_dict = re.compile(r"""\{(?:(?<=['"]:\{)|(?<=['"]: \{))""").search
_dict_marks = re.compile(r"""['"]([^'"]{1,255}+)['"]: ?\{|\{|\}""").finditer
_has_thousands = re.compile(r"[-+]?[1-9]\d{0,2}(?:,\d{3})++(?:\.\d++)?").fullmatch
_has_decimal_point = re.compile(r"[A-Za-z]['\"]?[:= ] *+['\"-]?\d++\.\d").search
_is_expression = re.compile(r" ?\*+ ?[\w(]| if ").match
_ends_field = re.compile(r" ?(?:[|,;)\]\t]|$)|  | - ").match
_is_setting_of = re.compile(
    r"(?i:weight|coefficient|factor|scale|smoothing|threshold|patience) (?:of|for|on) (?:the )?$"
).search
_is_index = re.compile(r" ?[:=]| ?/ ?\d| of \d").match

AMBIGUOUS = "an ambiguous number; print it with a decimal point and no separator or suffix"


class Pair(msgspec.Struct, gc=False):
    """A name beside a number. `whole` is the name with all its words, and `name` the last one."""

    name: str
    whole: str
    number: str
    form: Form
    unit: str = ""
    problem: str = ""  # why the number is no value
    is_doubtful: bool = False  # it may well be a part of a sentence or an address
    start: int = 0  # in the line


class PairFinder:
    """Finds the pairs of a line. Names with a space or a bracket are looked for as spelled."""

    def __init__(self, names: Collection[str]) -> None:
        names = list(filter(None, names))
        odd = (n for n in names if not _is_plain_name(n.replace("*", "x").replace("?", "x")))
        bare = "|".join([*map(re.escape, sorted(odd, key=len, reverse=True)), _NAME])
        # `re` runs `(?:x|)` faster than `(?:x)?`, and `(?>x|)` faster than `(?:x)?+`.
        self._pair = re.compile(
            rf"""(?:['"](?P<quoted>[^'"=:,]{{1,255}}+)['"](?=\s*+[:=])"""
            rf"|(?<![\w@/+-])(?<!\w\.)(?P<bare>{bare})(?!{THRESHOLDS})(?:(?P<note>{_NOTE})|))"
            rf"(?:{'|'.join(f'({form.pattern})' for form in JOINS)})"
            rf"(?:(?![-\d]\d*+\.)(?:{'|'.join(form.pattern for form in WRAPPERS)})|)"
            rf"(?P<number>{numbers.NUMBER})"
            rf"(?:{_PLAIN_END}|(?P<unit>{numbers.UNIT})|(?P<ambiguous>{numbers.AMBIGUOUS_TAIL})"
            rf"|(?=(?P<foreign>{numbers.FOREIGN_TAIL}))|)"
        )
        self._next_name = re.compile("|".join(map(re.escape, names)) or "(?!)").search

    def find(self, text: str, *, any_name: bool, limit: int) -> list[Pair]:
        """Without `any_name`, text in which none of the names begins is skipped."""
        if "{" in text and _has_nested_dict(text):
            nested = (
                _pair(match, prefix)
                for prefix, start, end in _stretches(text)
                for match in self._pair.finditer(text, start, end)
            )
            return list(islice(nested, limit))
        if any_name:
            return list(map(_pair, islice(self._pair.finditer(text), limit)))
        pairs: list[Pair] = []
        at, pair_at = 0, self._pair.match
        while (name := self._next_name(text, at)) and len(pairs) < limit:
            at = name.start()
            match = pair_at(text, at) or (at and text[at - 1] in "'\"" and pair_at(text, at - 1))
            if match:
                pairs.append(_pair(match))
            at = match.end() if match else at + 1
        return pairs


def _pair(match: re.Match[str], prefix: str = "") -> Pair:
    groups, text, (at, end) = match.groups(""), match.string, match.span()
    quoted, name, note = groups[:3]
    number, unit, ambiguous, foreign = groups[-4:]
    index = 0
    while not (join := groups[3 + index]):
        index += 1
    form = JOINS[index]
    whole = name = name or prefix + quoted
    problem, is_doubtful = "", False
    if not quoted and _follows_word(text, at):
        any_word = "=" not in join and "_" not in name and "/" not in name
        whole = _words_before(text[max(0, at - 100) : at - 1], any_word) + name
        is_doubtful = form.is_prose and bool(_follows_word(text, at + len(name) - len(whole)))
        if _is_setting_of(text, max(0, at - 25), at):
            problem = "a setting, such as its weight"
    if foreign:
        problem = "cut short" if foreign == "…" else "a part of something else, such as a time"
    elif ambiguous:
        number += ambiguous
        # A line that has decimal points elsewhere does not write them as commas.
        if _has_thousands(number) and _has_decimal_point(text, max(0, at - 200), end + 200):
            number = number.replace(",", "")
        else:
            problem = AMBIGUOUS
    elif join == " = " and _is_expression(text, end):
        problem = "the start of an expression"
    elif "." not in number and not unit and number.lstrip("+-").isdigit():
        if form.is_prose and _is_index(text, end):
            problem = "an index or a count"
        is_doubtful |= join == ":" or (form.is_prose and not _ends_field(text, end))
    return Pair(name, whole + note, number, form, unit.strip(), problem, is_doubtful, at)


def _words_before(lead: str, any_word: bool) -> str:
    """The earlier words of a name: `lm ` for `| lm loss: 9.5`, but none for `saved loss=1`."""
    found = ""
    for text in lead.rsplit(" ", _MAX_WORDS)[: -_MAX_WORDS - 1 : -1]:
        if not (match := _last_word(text)) or (word := match[1].lower()) in words.CONNECTIVES:
            break
        if not (any_word or word.endswith("'s") or _is_qualifier(word)):
            break
        if numbers.is_unit(match[1]) or _is_counter(word):
            break
        found = f"{match[1]} {found}"
        if match.start(1):
            break
    return found


def _is_qualifier(word: str) -> bool:
    return (
        word in words.AVERAGES
        or word in ("train", "training", "best")
        or bool(words.HELD_OUT.fullmatch(word))
    )


def _stretches(text: str) -> Iterator[tuple[str, int, int]]:
    """In a printed dict, `{'val': {'loss': 1}}` is `val/loss`, as it is in JSON."""
    prefixes, start = [""], 0
    for mark in _dict_marks(text):
        yield prefixes[-1], start, mark.start()
        if mark[0] != "}":
            if len(prefixes) > _MAX_DEPTH:
                return
            prefixes.append((prefixes[-1] + (f"{mark[1]}/" if mark[1] else ""))[:_MAX_PREFIX])
        elif len(prefixes) > 1:
            prefixes.pop()
        start = mark.end()
    yield prefixes[-1], start, len(text)
