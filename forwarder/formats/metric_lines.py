"""Takes the metrics that were asked for out of text lines and JSON payloads."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, Self

import msgspec

from forwarder.formats import numbers
from forwarder.formats.payloads import flatten
from forwarder.formats.severity import is_level_key
from forwarder.formats.terminal import strip_colours, valid_text
from forwarder.model import KatibTrial
from forwarder.settings import Invalid, Pattern
from forwarder.settings.metrics import MetricsConfig

Warn = Callable[[str, str], None]
Found = list[tuple[str, float, int | None]]  # name, value, step

MAX_NAME_LENGTH = 255
MAX_NAMES = 256
MAX_PATTERNS = 16
_MAX_SEEN_NAMES = 50
_MAX_NEEDLES = 8
_MAX_MATCHES_PER_PATTERN = 1000
_STEP_RANKS = {"step": 0, "global_step": 1, "iteration": 2, "epoch": 3}
_STEP_KEYS = [spelling for key in _STEP_RANKS for spelling in (key, key.title())]
_MESSAGE_KEYS = ("message", "msg")
_BOOKKEEPING = {*_STEP_RANKS, "time", "timestamp", "ts", "lineno", "pid", "process", "thread"}

_PLAIN_NAME = r"[\w@](?:[\w@/+-]|\.(?=\w))*+"
# A quote, `np.float32(` or `tensor(`, but not the start of a longer vector.
_WRAPPER = r"(?:[A-Za-z][\w.]{0,20}+\((?:\[(?=[^\]\s,]++\]))?+|[\"'])?+"
_is_plain_name = re.compile(_PLAIN_NAME).fullmatch
_ambiguous_tail = re.compile(numbers.AMBIGUOUS_TAIL).match
_has_nested_dict = re.compile(r"""['"]: ?\{""").search
_dict_marks = re.compile(r"""['"]([^'"]{1,255}+)['"]: ?\{|\{|\}""").finditer


class MetricRequest(msgspec.Struct, frozen=True, dict=True):
    """`names` may be globs. With no names, everything that `patterns` capture is taken."""

    names: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    pattern_only: tuple[str, ...] = ()  # taken by the patterns alone, as with Katib's filters
    survey: bool = True  # note other names that appear, until the first one asked for does

    @classmethod
    def from_config(cls, config: MetricsConfig) -> Self:
        return cls(tuple(config.names), tuple(map(str, config.patterns)), survey=False)

    @classmethod
    def for_trial(cls, trial: KatibTrial) -> Self:
        names = trial.metric_names
        return cls(names, trial.patterns, names if trial.patterns else ())

    def merged(self, other: "MetricRequest") -> Self:
        return type(self)(
            tuple(dict.fromkeys(self.names + other.names)),
            tuple(dict.fromkeys(self.patterns + other.patterns)),
            self.pattern_only + other.pattern_only,
            self.survey or other.survey,
        )

    def __bool__(self) -> bool:
        return bool(self.names or self.patterns)

    def wants(self, name: str) -> bool:
        return self._matcher(name)

    @cached_property
    def _matcher(self) -> Callable[[str], bool]:
        exact = set(self.names)
        globs = [fnmatch.translate(name) for name in self.names if "*" in name or "?" in name]
        match = re.compile("|".join(globs) or "(?!)").match
        return lru_cache(maxsize=512)(lambda name: name in exact or match(name) is not None)


@lru_cache(maxsize=64)
def _pair_finder(names: tuple[str, ...]) -> re.Pattern[str]:
    """Groups: quoted name, bare name, number, ambiguous tail, foreign tail."""
    odd = [n for n in names if not _is_plain_name(n.replace("*", "x").replace("?", "x"))]
    bare = "|".join([*map(re.escape, sorted(odd, key=len, reverse=True)), _PLAIN_NAME])
    return re.compile(
        rf"""(?:['"]([^'"=:,]{{1,255}}+)['"]|(?<![\w@/+-])(?<!\w\.)({bare}))\s*+[=:]\s*+"""
        rf"{_WRAPPER}({numbers.NUMBER})(?:({numbers.AMBIGUOUS_TAIL})|(?=({numbers.FOREIGN_TAIL})))?"
    )


def _needles(request: MetricRequest) -> list[str] | None:
    """Text that any line with a wanted name holds, however JSON nests or escapes that name."""
    literals = {max(re.split(r"\[.*?\]|[^A-Za-z0-9_]", name), key=len) for name in request.names}
    needles = [a for a in literals if not any(b != a and b in a for b in literals)]
    return None if "" in needles or not 0 < len(needles) <= _MAX_NEEDLES else needles


class MetricExtractor:
    def __init__(self, request: MetricRequest, warn: Warn, where: str) -> None:
        self.request, self._warn, self._where = request, warn, where
        self.seen_names: dict[str, None] = {}
        self._surveying = request.survey and bool(request.names)
        self._needles = _needles(request)
        self._pairs = _pair_finder(request.names)
        self._takes: dict[str, bool] = {}
        self._patterns = []
        for pattern in request.patterns[:MAX_PATTERNS]:
            try:
                self._patterns.append(Pattern(pattern).compile())
            except Invalid as error:
                warn("bad_pattern", f"{where}: {error}")

    def candidates(self, texts: Sequence[str]) -> Iterable[int]:
        """The indexes of the lines that may hold a wanted metric."""
        if self._needles is None or self._surveying:
            return range(len(texts))
        if len(self._needles) == 1:
            needle = self._needles[0]
            return [index for index, text in enumerate(texts) if needle in text]
        return sorted({i for n in self._needles for i, text in enumerate(texts) if n in text})

    def from_text(self, text: str) -> Found:
        text = strip_colours(text)
        pairs = self._nested_pairs(text) if "{" in text else self._pairs.findall(text)
        values: list[tuple[str, float]] = []
        step, step_rank = None, len(_STEP_RANKS)
        takes = self._takes
        for quoted, bare, number, ambiguous, foreign in pairs:
            name = bare or quoted
            rank = _STEP_RANKS.get(name.lower(), step_rank)
            is_count = rank < step_rank and not ambiguous and foreign[:1] in "/"  # as in 3/10
            if is_count and (whole := numbers.as_step(number)) is not None:
                step, step_rank = whole, rank
            if foreign or not (takes[name] if name in takes else self._decide(name)):
                continue
            if ambiguous:
                self._refuse(name, number + ambiguous)
            elif name not in self.request.pattern_only:
                values.append((name, numbers.to_float(number)))
        if self._patterns:
            values += [pair for pair in self._captured(text) if not _is_among(pair, values)]
        return self._noted([(name, value, step) for name, value in values])

    def from_object(self, payload: dict[str, Any], line: str = "") -> Found:
        flat = flatten(payload)
        steps = (numbers.as_step(flat[key]) for key in _STEP_KEYS if key in flat)
        step = next((step for step in steps if step is not None), None)
        found: Found = []
        takes = self._takes
        for name, item in flat.items():
            if takes.get(name) is False or name in self.request.pattern_only:
                continue
            if (value := numbers.as_value(item)) is not None:
                if name in takes or self._decide(name):
                    found.append((valid_text(name), value, step))
            elif isinstance(item, str) and _is_ambiguous(item) and self._decide(name):
                self._refuse(name, item)
        own = {name for name, _, _ in found}
        for key in _MESSAGE_KEYS:
            if isinstance(message := payload.get(key), str):
                found += [
                    (name, value, step if inner is None else inner)
                    for name, value, inner in self.from_text(valid_text(message))
                    if name not in own
                ]
        if self._patterns:
            taken = {name for name, _, _ in found}
            found += [(n, value, step) for n, value in self._captured(line) if n not in taken]
        return self._noted(found)

    def _decide(self, name: str) -> bool:
        """A glob passes over steps, times and levels; their exact names take them."""
        request = self.request
        bookkeeping = name.lower() in _BOOKKEEPING or is_level_key(name)
        takes = name in request.names or (
            not bookkeeping and len(name) <= MAX_NAME_LENGTH and request.wants(name)
        )
        if len(name) <= MAX_NAME_LENGTH:
            if len(self._takes) > 1024:
                self._takes.clear()
            self._takes[name] = takes
            if self._surveying and len(self.seen_names) < _MAX_SEEN_NAMES and not bookkeeping:
                self.seen_names[valid_text(name)] = None
        return takes

    def _noted(self, found: Found) -> Found:
        if self._surveying and any(name == self.request.names[0] for name, _, _ in found):
            self._surveying = False
        return found

    def _nested_pairs(self, text: str) -> list[Any]:
        """In a printed dict, `{'val': {'loss': 1}}` is `val/loss`, as it is in JSON."""
        if not _has_nested_dict(text):
            return self._pairs.findall(text)
        pairs, prefixes, start = [], [""], 0
        for mark in (*_dict_marks(text), None):
            end = mark.start() if mark else len(text)
            for quoted, *rest in self._pairs.findall(text, start, end):
                pairs.append((quoted and prefixes[-1] + quoted, *rest))
            if mark and mark[0] != "}":
                prefixes.append((prefixes[-1] + (f"{mark[1]}/" if mark[1] else ""))[:512])
            elif len(prefixes) > 1:
                prefixes.pop()
            start = mark.end() if mark else end
        return pairs

    def _captured(self, text: str) -> list[tuple[str, float]]:
        values: dict[int, tuple[str, float]] = {}  # by position, so two patterns count one once
        for pattern in self._patterns:
            matches = zip(pattern.finditer(text), range(_MAX_MATCHES_PER_PATTERN), strict=False)
            for match, _ in matches:
                name, number = (match[1] or "").strip(), match[2] or ""
                if not 0 < len(name) <= MAX_NAME_LENGTH or not number:
                    continue
                if self.request.names and not self._decide(name):
                    continue
                tail = _ambiguous_tail(text, match.end(2))
                if tail or _is_ambiguous(number):
                    self._refuse(name, number + (tail[0] if tail else ""))
                elif (value := numbers.as_value(number)) is not None:
                    values.setdefault(match.start(2), (name, value))
        return [values[position] for position in sorted(values)]

    def _refuse(self, name: str, number: str) -> None:
        self._warn(
            "ambiguous_number",
            f"{self._where}: skipped {name}={number[:40]}, an ambiguous number; print it with "
            "a decimal point and no separator or suffix, as in 1234.5",
        )


_is_ambiguous = re.compile(rf"\s*{numbers.NUMBER}(?:{numbers.AMBIGUOUS_TAIL})\s*").fullmatch


def _is_among(pair: tuple[str, float], values: list[tuple[str, float]]) -> bool:
    """The built-in forms read a whole number where a pattern may have cut it, so they win."""
    return any(pair[0] == name for name, _ in values)
