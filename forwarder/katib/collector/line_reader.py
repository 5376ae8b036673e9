"""Follows the metrics file that the training writes, and echoes it."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from forwarder.files.folders import FileInfo, LocalFolder
from forwarder.files.metric_file import MetricFileReader
from forwarder.history.finding import HEAD_LENGTH, holds_history, is_history_name
from forwarder.history.reading import all_samples
from forwarder.history.rows import BadHistory
from forwarder.lines.metrics.request import MetricRequest
from forwarder.model import Batch, MetricBatch, Origin

log = logging.getLogger("forwarder")

_MAX_WARNINGS = 20
_MAX_GROWTH = 16 << 20


class LineReader:
    def __init__(
        self, path: Path, request: MetricRequest, echo: Callable[[bytes], None], origin: Origin
    ) -> None:
        self._path, self._folder = path, LocalFolder(path)
        self._file = MetricFileReader(
            self._folder, origin, request, self._warn, on_bytes=echo, is_history=self._is_history
        )
        self._warned: set[str] = set()
        self.untimed = False

    @property
    def seen_names(self) -> tuple[str, ...]:
        return self._file.decoder.seen_names

    def read(self, *, final: bool) -> Iterator[Batch]:
        """What is new, which is echoed as it is."""
        file, info = self._file, self._folder.stat("")
        while file.open(final=final):
            yield from file.read(final=final)
            self.untimed |= file.decoder.untimed > 0
            # A writer that is faster than we are must not keep us here.
            is_outrun = info and file.saved.checkpoint.offset > info.size + _MAX_GROWTH
            if is_outrun or not file.has_more:
                break
        if final:
            yield from file.finish()
            self.untimed |= file.decoder.untimed > 0
        if final and info and self._is_history():
            yield from self._history(info)

    def _is_history(self) -> bool:
        return is_history_name(self._path.name) and holds_history(self._folder, "")

    def _history(self, info: FileInfo) -> Iterator[Batch]:
        try:
            with self._path.open("rb") as file:
                chunks = iter(partial(file.read, HEAD_LENGTH), b"")
                skip = partial(self._warn, "bad_row")
                for samples in all_samples(self._path.name, chunks, info.modified_ns, skip):
                    self.untimed = True
                    yield MetricBatch(self._file.origin, samples)
        except BadHistory as error:
            log.warning("cannot read %s: %s", self._path, error.strerror)

    def _warn(self, reason: str, message: str) -> None:
        if message not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(message)
            log.warning("%s", message)
