"""Builds the records of ordinary lines with no Python code for each line.

One regular expression sorts a line into a class, and each class has a builder that turns the text
into a finished record. A builder raises one of `NOT_ORDINARY` for a line that needs care.
"""

import re
from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec

from forwarder.formats import severity, traces
from forwarder.formats.payloads import MAX_CONTAINERS
from forwarder.formats.progress import looks_like_bar
from forwarder.formats.shapes import Builder, ShapeLearner
from forwarder.model import Severity
from forwarder.model.logs import POD_PLACEHOLDER, TEXT

NOT_ORDINARY = (ValueError, TypeError, KeyError)

# Classes are the numbers of the groups below.
JSON, _INFO, _DEBUG, _WARNING, _UNMARKED, _OTHER, NEEDS_CARE = range(1, 8)
CALM_CLASSES = frozenset((_INFO, _DEBUG, _WARNING, _UNMARKED))  # their builders never raise
FLAGS_BY_CLASS = bytes(0 if kind == JSON else TEXT for kind in range(256))
_CLASSES = rf"""
    (\{{) (?!(?s:.){{{MAX_CONTAINERS}}})
  | (?:{severity.CLOCK}(?:[a-z_.]++\ -\ )?+)?+ (?:(INFO)|(DEBUG)|(WARNING)) [\ :] REST
  | ([A-DF-Za-z]) (?: [a-z]++\ [a-z]++\ [a-z] REST             # a sentence
                    | (?:[a-z_/]++=[-+.0-9e]++\ ?+)++\Z )      # only numbers with their names
  | () (?!\{{) REST
  | ()
"""
_NO_HEADER = r"(?<!\):)"  # a Python traceback's header is known by its end
_classify = re.compile(_CLASSES.replace("REST", rf"(?s:.*+){_NO_HEADER}"), re.VERBOSE).match
_classify_with_controls = re.compile(
    _CLASSES.replace("REST", rf"[^\r\x1b]*+\Z{_NO_HEADER}"), re.VERBOSE
).match
_match_notable = re.compile(
    rf"(?:{severity.MARKER})|{traces.START}|[\ \t\ufeff]++\{{", re.VERBOSE | re.ASCII
).match
_CALM = {word: level for word, level in severity.BY_WORD.items() if level not in severity.ALARMING}
_class_of = attrgetter("lastindex")


def classify(texts: list[str], has_controls: bool) -> Iterator[int]:
    return map(_class_of, map(_classify_with_controls if has_controls else _classify, texts))


@cache
def text_builder(level: Severity, stream: str | None, from_pod: bool) -> Builder:
    fields: list[Any] = [("message", str), ("severity", str, level)]
    if stream:
        fields.append(("stream", str, stream))
    if from_pod:
        fields.append(("kubernetes", float, POD_PLACEHOLDER))
    return msgspec.defstruct("Text", fields, gc=False)


class Builders:
    """For one stream of one log. `by_class` has None where a line always needs care."""

    def __init__(self, stream: str | None, default: Severity, from_pod: bool) -> None:
        self._stream, self._default, self._from_pod = stream, default, from_pod
        self._learner = ShapeLearner(stream, default, from_pod)
        self._unmarked = self.text(default)
        self.by_class: list[Builder | None] = [None] * (NEEDS_CARE + 1)
        self.by_class[_INFO] = self.text("INFO")
        self.by_class[_DEBUG] = self.text("DEBUG")
        self.by_class[_WARNING] = self.text("WARNING")
        self.by_class[_UNMARKED] = self._unmarked if default == "INFO" else self._bar_or_unmarked
        self.by_class[_OTHER] = self._other

    def text(self, level: Severity) -> Builder:
        return text_builder(level, self._stream, self._from_pod)

    def note_miss(self, payload: dict[str, Any]) -> None:
        if better := self._learner.note_miss(payload):
            self.by_class[JSON] = better

    def _bar_or_unmarked(self, text: str) -> Any:
        return self.text("INFO")(text) if looks_like_bar(text) else self._unmarked(text)

    def _other(self, text: str) -> Any:
        if match := _match_notable(text):
            return self.text(_CALM[match[match.lastindex or 0]])(text)
        if "Warning: " in text:
            raise ValueError
        return self._unmarked(text) if self._default == "INFO" else self._bar_or_unmarked(text)
