"""Reads a line exactly as Katib's file collector does, quirks included.

A Trial must get the same values with and without Katib's sidecar. So, unlike our own metric
forms, this one takes `val/loss=1` for `loss`, reads `1,234` as 1, and looks inside tracebacks and
at every frame of a progress bar. Its samples are for Katib and the trial's score alone.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from forwarder.config import Invalid, Pattern
from forwarder.lines.columns import Lines
from forwarder.model import Batch, KatibTrial, MetricBatch, Origin, Sample
from forwarder.model.logs import from_stamp
from forwarder.model.times import MAX_TIME_NS, SECOND, own_time, parse_time

# Katib's default filter. A word with no `=` matches too, so that no text is searched twice.
_DEFAULT_FILTER = re.compile(
    r"([\w|-]++)(?:[\t\n\f\r ]*+=[\t\n\f\r ]*+([+-]?\d*(?:\.\d+)?(?:[Ee][+-]?\d+)?))?", re.ASCII
)
_is_number = re.compile(r"[+-]?(?:\d++\.?\d*+|\.\d++)(?:[Ee][+-]?\d++)?", re.ASCII).fullmatch
_is_go_time = re.compile(r"[\d-]{10}T[\d:]{8}(?:[.,]\d+)?(?:Z|[+-]\d\d:\d\d)", re.ASCII).fullmatch


def read_lines(origin: Origin, lines: Lines) -> list[Batch]:
    """A batch of samples in Katib's form, if the origin reports to Katib and the lines have any."""
    if origin.katib is None:
        return []
    read, texts = _Reader(origin.katib).read, lines.texts
    indexes = range(len(texts)) if origin.katib.is_json else _naming(origin.katib, texts)
    samples = [sample for index in indexes for sample in read(texts[index], lines.stamps[index])]
    return [MetricBatch(origin, samples)] if samples else []


def _naming(trial: KatibTrial, texts: list[str]) -> list[int]:
    """The indexes of the lines that hold a metric's name. Katib filters no others."""
    names = trial.metric_names
    return sorted({index for name in names for index, text in enumerate(texts) if name in text})


class _Reader:
    def __init__(self, trial: KatibTrial) -> None:
        self._names, self._is_json = trial.metric_names, trial.is_json
        self._filters: list[Any] = [] if trial.patterns else [_DEFAULT_FILTER]
        for pattern in trial.patterns:
            with suppress(Invalid):  # the metric extractor warns of it
                self._filters.append(Pattern(pattern).compile())

    def read(self, line: str, stamp: int) -> list[Sample]:
        if self._is_json:
            payload = _json_object(line)
            pairs = [(name, payload.get(name)) for name in self._names]
        else:
            pairs = list(self._pairs(line))
        values = [
            (name, float(text))
            for name, text in pairs
            if isinstance(text, str) and _is_number(text)
        ]
        if not values:
            return []
        if self._is_json:
            stated = _json_time(payload.get("timestamp"))
        else:
            first, space, _ = line.partition(" ")
            stated = _go_time(first) if space else None
        if stated is not None:
            return [Sample(stated, name, value, katib_form="timed") for name, value in values]
        time_ns = own_time(line) or from_stamp(stamp)
        return [Sample(time_ns, name, value, katib_form="untimed") for name, value in values]

    def _pairs(self, line: str) -> Iterator[tuple[str, str]]:
        for each in self._filters:
            # Only a `--pattern` has a group for the step.
            first, second = [n for n in range(3) if n + 1 != each.groupindex.get("step")][:2]
            for groups in each.findall(line):
                name, value = groups[first], groups[second]
                if value and name and name.strip() in self._names:
                    yield name.strip(), value.strip()


def _json_object(line: str) -> dict[str, Any]:
    try:
        payload = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return payload if isinstance(payload, dict) else {}


def _go_time(text: str) -> int | None:
    return parse_time(text) if _is_go_time(text) else None


def _json_time(value: object) -> int | None:
    if isinstance(value, str):
        return _go_time(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    if not 0 <= value < MAX_TIME_NS // SECOND:
        return None
    # Katib takes the digits after the point as a count of nanoseconds.
    seconds, _, fraction = f"{Decimal(repr(value)):f}".partition(".")
    return min(int(seconds) * SECOND + int(fraction or 0), MAX_TIME_NS)
