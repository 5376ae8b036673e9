"""Picks the samples that the `--metric` names stand for, and explains the names never found."""

import difflib
from collections.abc import Iterable, Sequence

from forwarder.cli.cells import table_cell
from forwarder.files.run_layout import is_split
from forwarder.lines.metrics.request import MetricRequest
from forwarder.model import MetricBatch, Origin

_MAX_SEEN = 1000
_MAX_SHOWN = 30
_MAX_REMEMBERED = 10_000


class Selection:
    def __init__(self, names: Sequence[str], patterns: Sequence[str] = ()) -> None:
        self.names = tuple(dict.fromkeys(names))
        self.missing = list(self.names)
        self.request = MetricRequest.from_options(self.names, patterns)
        self._single = {name: MetricRequest((name,)) for name in self.names}
        self._seen: dict[str, None] = {}
        self._verdicts: dict[tuple[str | None, str | None, str], bool] = {}

    def take(self, batch: MetricBatch) -> MetricBatch:
        """The samples that were asked for."""
        if not self.names:
            return batch
        origin = batch.origin
        tags = dict.fromkeys(sample.name for sample in batch.samples)
        wanted = {tag for tag in tags if self._wants(origin, tag)}
        return MetricBatch(origin, [sample for sample in batch.samples if sample.name in wanted])

    def note_seen(self, names: Iterable[str]) -> None:
        for name in names:
            if len(self._seen) < _MAX_SEEN:
                self._seen[name] = None

    def note_found(self, name: str) -> None:
        if name in self.missing:
            self.missing.remove(name)
            # A decoder notes other names only until the first one of its request appears.
            names = tuple(dict.fromkeys((*self.missing, *self.names)))
            self.request = MetricRequest(names, self.request.patterns, survey=bool(self.missing))

    def explain_missing(self) -> str:
        missing = ", ".join(f"`{table_cell(name)}`" for name in self.missing)
        missing += " was" if len(self.missing) == 1 else " were"
        if not self._seen:
            return f"{missing} never found, nor was any other metric; check the PATH"
        first = self.missing[0].lower()

        def likeness(name: str) -> float:
            return (first in name.lower()) + difflib.SequenceMatcher(None, first, name).ratio()

        shown = sorted(sorted(self._seen, key=likeness, reverse=True)[:_MAX_SHOWN])
        more = ", and more" if len(shown) < len(self._seen) else ""
        seen = ", ".join(map(table_cell, shown)) + more
        return f"{missing} never found. These names were seen: {seen}. Check --metric"

    def _wants(self, origin: Origin, tag: str) -> bool:
        key = origin.path, origin.run, tag
        if key not in self._verdicts:
            if len(self._verdicts) > _MAX_REMEMBERED:
                self._verdicts.clear()
            is_event = origin.run is not None and origin.trial is None
            full = f"{origin.run}/{tag}" if is_event and origin.run != "." else tag
            matches = [
                name
                for name, request in self._single.items()
                if request.wants(tag) or (is_event and self._is_in_run(name, tag, full, origin))
            ]
            for name in matches:
                self.note_found(name)
            # A sweep has the same tags in every run, and a name needs at most a split before it.
            folder = (origin.run or "").rpartition("/")[2]
            self.note_seen([f"{folder}/{tag}" if is_event and is_split(folder) else tag])
            self._verdicts[key] = bool(matches)
        return self._verdicts[key]

    def _is_in_run(self, name: str, tag: str, full: str, origin: Origin) -> bool:
        """`train/loss` is also the tag `loss` in a folder `train`, as for the `katib` sink."""
        if "/" not in name:
            return False
        from forwarder.katib import tags  # its package is slow to import

        exact = tags.match(name, tag, ".", origin.path) is tags.Match.EXACT
        return exact or self._single[name].wants(full)
