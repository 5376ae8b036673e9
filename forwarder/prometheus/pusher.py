"""Cuts the metric stream into requests, and keeps what the ordering rules need across restarts."""

import sqlite3
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from forwarder.component.sink import Outcome
from forwarder.model import MetricBatch
from forwarder.model.series import MAX_NAME_LENGTH, origin_labels
from forwarder.model.times import MILLISECOND
from forwarder.plugin import Context, Rejected
from forwarder.prometheus.points import Newest, Point, Series, SeriesPoints, space_out
from forwarder.prometheus.receiver import Receiver
from forwarder.prometheus.upload import Upload

SAMPLES_PER_REQUEST = 2000
_REMEMBERED_SERIES = 20_000  # for a forgotten one, the receiver alone judges the order
# Prometheus 3 refuses more than 10 minutes. Version 2 takes it, then refuses the present as old.
_MAX_AHEAD_MS = 8 * 60_000
_SERIES_PREFIX = "series/"
_AHEAD = "its time is in the future; check the clock of the machine that wrote it"
_CROWDED = "Prometheus holds one sample a millisecond, and this metric has more; log it less often"
_LONG_NAME = f"its name is over {MAX_NAME_LENGTH} characters; shorten it"


class _Progress(msgspec.Struct):
    """In the journal's numbers: all before `done` is settled; all before `sending` was begun."""

    done: int = 0
    sending: int = 0


class Pusher:
    """`labels` are added to every series."""

    def __init__(self, receiver: Receiver, context: Context, labels: dict[str, str]) -> None:
        self._context, self._labels = context, labels
        self._upload = Upload(receiver, context)
        self._progress = context.load("progress", _Progress).get("progress") or _Progress()
        saved = sorted(context.load(_SERIES_PREFIX, Newest).items(), key=lambda pair: pair[1].ms)
        self._newest = {key.removeprefix(_SERIES_PREFIX): newest for key, newest in saved}
        self._unsaved: dict[str, Any] = {}
        # The request being sent: the journal's number after it, and its points that are in order.
        self._in_progress: tuple[int, list[SeriesPoints]] | None = None

    def push(self, batches: Sequence[MetricBatch]) -> Iterator[Outcome]:
        for index, batch in enumerate(batches):
            self._finish_request()
            while batch.samples and batch.first + len(batch) > self._progress.done:
                self._begin_request(batches[index:])
                self._finish_request()
            yield self._outcome(batch)

    def _outcome(self, batch: MetricBatch) -> Outcome:
        refused = self._upload.refused
        numbers = range(batch.first, batch.first + len(batch)) if refused else ()
        reasons = {n - batch.first: refused.pop(n) for n in numbers if n in refused}
        return Rejected("samples were refused", reasons) if reasons else None

    def _gather(self, batches: Sequence[MetricBatch]) -> tuple[int, list[SeriesPoints]]:
        """The next request's end and points. One that a crash cut short is made again as it was."""
        progress, groups = self._progress, dict[str, SeriesPoints]()
        end, room = progress.done, SAMPLES_PER_REQUEST
        for batch in batches:
            start = max(batch.first, progress.done)
            stop = min(batch.first + len(batch), start + room)
            if progress.done < progress.sending and (groups or start < progress.sending):
                stop = min(stop, progress.sending)
            if stop <= start:
                continue
            by_name: dict[tuple[str, int | None], list[Point]] = {}
            samples = batch.samples[start - batch.first : stop - batch.first]
            for number, sample in enumerate(samples, start):
                if not sample.provisional:
                    point = Point(number, sample, sample.time_ns // MILLISECOND)
                    by_name.setdefault((sample.name, sample.rank), []).append(point)
            labels = origin_labels(batch.origin) | self._labels
            for (name, rank), points in by_name.items():
                if len(name) > MAX_NAME_LENGTH:
                    self._upload.refuse(points, _LONG_NAME)
                    continue
                own = {"name": name} if rank is None else {"name": name, "rank": str(rank)}
                series = Series(batch.origin, labels | own)
                groups.setdefault(series.key, SeriesPoints(series, [])).points.extend(points)
            end, room = stop, room - len(samples)
            if not room:
                break
        return end, list(groups.values())

    def _begin_request(self, batches: Sequence[MetricBatch]) -> None:
        end, groups = self._gather(batches)
        upload, progress = self._upload, self._progress
        future_ms = int(time.time() * 1000) + _MAX_AHEAD_MS
        in_order: list[SeriesPoints] = []
        late: list[SeriesPoints] = []
        for series, points in groups:
            points.sort(key=lambda point: point.sample.time_ns)
            newest = self._newest.get(series.key)
            start = _count_before(points, newest.sample.time_ns // MILLISECOND) if newest else 0
            stop = max(start, _count_before(points, future_ms))
            upload.refuse(points[stop:], _AHEAD)
            for into, part, after in (
                (late, points[:start], None),
                (in_order, points[start:stop], newest),
            ):
                placed, crowded = space_out(part, after, future_ms)
                upload.refuse(crowded, _CROWDED)
                into.append(SeriesPoints(series, placed))
        was_begun = end <= progress.sending
        # Late points go apart, as only a receiver with an out-of-order window takes them.
        upload.add(late, maybe_stored=False)
        upload.add(in_order, maybe_stored=was_begun)
        self._in_progress = end, in_order
        progress.sending = max(end, progress.sending)
        self._save()

    def _finish_request(self) -> None:
        if self._in_progress is None:
            return
        upload, progress = self._upload, self._progress
        while not upload.is_done:
            upload.advance()
        progress.done, groups = self._in_progress
        self._in_progress = None
        for series, points in groups:
            if last := next((p for p in reversed(points) if p.number not in upload.refused), None):
                self._remember(series.key, Newest(last.ms, last.sample))
        self._save()

    def _remember(self, key: str, newest: Newest) -> None:
        self._newest.pop(key, None)
        self._newest[key] = self._unsaved[_SERIES_PREFIX + key] = newest
        if len(self._newest) > _REMEMBERED_SERIES:
            oldest = next(iter(self._newest))
            del self._newest[oldest]
            self._unsaved[_SERIES_PREFIX + oldest] = None

    def _save(self) -> None:
        # On a full disk, delivery must go on: it is what frees the space.
        with suppress(sqlite3.Error):
            self._context.save(self._unsaved | {"progress": self._progress})
            self._unsaved.clear()


def _count_before(points: list[Point], ms: int) -> int:
    return bisect_left(points, ms, key=lambda point: point.ms)
