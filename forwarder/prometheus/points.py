"""Gives each sample the millisecond at which Prometheus can take it."""

import math
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from forwarder.model import Origin, Sample
from forwarder.model.series import STEP_SERIES, VALUE_SERIES
from forwarder.model.times import MILLISECOND
from forwarder.protobuf_fields import pairs_field

MAX_SHIFT_MS = 5 * 60_000


class Series:
    """One metric of one origin: its values, and beside them its steps. `key` is stored."""

    def __init__(self, origin: Origin, labels: dict[str, str]) -> None:
        self.origin = origin
        self.labels = {name: value for name, value in labels.items() if value}
        named = dict(sorted((self.labels | {"__name__": VALUE_SERIES}).items()))
        self.key = blake2b(pairs_field(1, named), digest_size=12).hexdigest()


class Point(msgspec.Struct, gc=False):
    number: int  # the sample's, in the journal
    sample: Sample
    ms: int

    @property
    def time_ns(self) -> int:
        """The sample's own time, unless the point had to move."""
        own = self.sample.time_ns
        return own if own // MILLISECOND == self.ms else self.ms * MILLISECOND


class SeriesPoints(NamedTuple):
    """Points of one series, in order of time."""

    series: Series
    points: list[Point]

    def values(self) -> dict[str, list[tuple[Point, float]]]:
        """The values and, if there are any, the steps, by the name that each goes under."""
        # One NaN among the many marks a series as stale, so all become the ordinary one.
        values = [
            (p, math.nan if math.isnan(p.sample.value) else p.sample.value) for p in self.points
        ]
        steps = [(p, float(p.sample.step)) for p in self.points if p.sample.step is not None]
        return {VALUE_SERIES: values} | ({STEP_SERIES: steps} if steps else {})


class Newest(msgspec.Struct, array_like=True, gc=False):
    """The newest point of a series that was sent. It is stored."""

    ms: int
    sample: Sample


def space_out(
    points: list[Point], newest: Newest | None, future_ms: int
) -> tuple[list[Point], list[Point]]:
    """Moves points that share a millisecond to the next free ones, and drops exact repeats.

    Returns those that have a place, and those that would have to move too far, or to `future_ms`.
    """
    placed: list[Point] = []
    crowded: list[Point] = []
    last_ms, last = (newest.ms, newest.sample) if newest else (-(2**63), None)
    for point in points:
        if point.ms <= last_ms:
            if point.sample == last:
                continue
            if last_ms - point.ms >= MAX_SHIFT_MS or last_ms + 1 >= future_ms:
                crowded.append(point)
                continue
            point.ms = last_ms + 1
        placed.append(point)
        last_ms, last = point.ms, point.sample
    return placed, crowded
