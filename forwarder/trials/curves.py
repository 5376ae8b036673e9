"""Curves: packed into blocks, and thinned without losing their spikes."""

import math
import struct
from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from forwarder.model import Sample
from forwarder.trials.record import Summary

POINT_SIZE = 24
BLOCK_POINTS = 8192
NO_STEP = -(2**63)
_value = itemgetter(0)

Point = tuple[int, int, float]  # time in nanoseconds, step, value


class Block(NamedTuple):
    """Three little-endian columns of 64-bit numbers: times, steps, values."""

    span: int  # the samples that it stands for: more than it holds, once thinned
    data: bytes

    @classmethod
    def pack(
        cls, times: Sequence[int], steps: Sequence[int], values: Sequence[float], span: int = 0
    ) -> "Block":
        whole, real = struct.Struct(f"<{len(times)}q"), struct.Struct(f"<{len(times)}d")
        return cls(span or len(times), whole.pack(*times) + whole.pack(*steps) + real.pack(*values))

    @property
    def points(self) -> int:
        return len(self.data) // POINT_SIZE

    def extended(self, later: "Block") -> "Block":
        columns = [
            block.data[column * block.points * 8 : (column + 1) * block.points * 8]
            for column in range(3)
            for block in (self, later)
        ]
        return Block(self.span + later.span, b"".join(columns))

    def values(self) -> tuple[float, ...]:
        return struct.unpack_from(f"<{self.points}d", self.data, 16 * self.points)

    def point(self, index: int) -> Point:
        data, column = self.data, 8 * self.points
        return (
            *struct.unpack_from("<q", data, 8 * index),
            *struct.unpack_from("<q", data, column + 8 * index),
            *struct.unpack_from("<d", data, 2 * column + 8 * index),
        )

    def all_points(self) -> Iterable[Point]:
        count = self.points
        wholes = struct.unpack_from(f"<{2 * count}q", self.data)
        return zip(wholes[:count], wholes[count:], self.values(), strict=True)


def pack_samples(samples: list[Sample]) -> tuple[Block, Summary]:
    """Samples of one metric. This is the hot path: each line is one pass in C, or nearly."""
    times = [sample.time_ns for sample in samples]
    steps = [NO_STEP if sample.step is None else sample.step for sample in samples]
    values = [sample.value for sample in samples]
    try:
        block = Block.pack(times, steps, values)
    except struct.error:  # a plug-in's mistake, which would come back at every start
        return pack_samples([_within_64_bits(sample) for sample in samples])
    newest, last = max(times), samples[-1]
    if last.time_ns != newest:
        last = samples[-1 - times[::-1].index(newest)]
    summary = Summary(last.value, *_extremes(values), last.step, newest, len(samples))
    return block, summary


def _within_64_bits(sample: Sample) -> Sample:
    step = sample.step if sample.step is not None and sample.step < 2**63 else None
    return Sample(min(sample.time_ns, 2**63 - 1), sample.name, sample.value, step)


def _extremes(values: Sequence[float]) -> tuple[float, float]:
    if math.isnan(values[0]):  # min and max skip a NaN anywhere but in first place
        values = [value for value in values if not math.isnan(value)] or values
    return min(values), max(values)


def thin(blocks: Iterable[Block], span: int, limit: int) -> list[Point]:
    """At most `limit` points, which is 4 or more, from blocks whose spans add up to `span`.

    It keeps the first, the last, and the least and greatest of each of equal stretches between.
    One block is in memory at a time.
    """
    if span <= limit:
        return [point for block in blocks for point in block.all_points()]
    stretches = (limit - 2) // 2
    # A point's place is its block's number and its index there.
    extremes: dict[int, list[tuple[float, tuple[int, int], Point]]] = {}
    kept: dict[tuple[int, int], Point] = {}
    last: dict[tuple[int, int], Point] = {}
    before = 0
    for number, block in enumerate(blocks):
        values, count, start = block.values(), block.points, 0
        while start < count:
            stretch = (before * count + start * block.span) * stretches // (span * count)
            boundary = ((stretch + 1) * span - before * stretches) * count
            stop = min(count, -(-boundary // (stretches * block.span)))
            part = values[start:stop]
            found = extremes.setdefault(stretch, [])
            for value in _extremes(part):
                index = start if math.isnan(value) else start + part.index(value)
                found.append((value, (number, index), block.point(index)))
            real = [each for each in found if not math.isnan(each[0])] or found[:1]
            extremes[stretch] = [min(real, key=_value), max(real, key=_value)]  # the first of ties
            start = stop
        before += block.span
        kept = kept or {(number, 0): block.point(0)}
        last = {(number, count - 1): block.point(count - 1)}
    kept |= {place: point for pair in extremes.values() for _, place, point in pair} | last
    return [kept[place] for place in sorted(kept)]


def to_blocks(points: Sequence[Point], span: int) -> list[Block]:
    """Points that stand for `span` samples, which the blocks share out."""
    blocks = []
    for start in range(0, len(points), BLOCK_POINTS):
        stop = min(start + BLOCK_POINTS, len(points))
        share = span * stop // len(points) - span * start // len(points)
        times, steps, values = zip(*points[start:stop], strict=True)
        blocks.append(Block.pack(times, steps, values, share))
    return blocks


def combine(parts: Sequence[Sequence[Point]], limit: int) -> list[Point]:
    """One curve, in order of time, from those of several nodes."""
    points = list(parts[0]) if len(parts) == 1 else list({p: None for part in parts for p in part})
    points.sort(key=lambda point: point[0])
    if len(points) <= limit:
        return points
    return thin(to_blocks(points, len(points)), len(points), limit)
