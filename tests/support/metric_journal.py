"""Reads back what a source has committed to the metric journal."""

import os
from pathlib import Path

from forwarder.journal.reader import JournalReader


class MetricJournal:
    """Make it before anything is staged: a stream with no sink is not journalled."""

    def __init__(self, runtime):
        self._store = runtime.store
        self._cursor = runtime.store.open_cursors({"out": "metrics"})["out"]
        self._batches = []

    @property
    def batches(self):
        self._store.commit()
        reader = JournalReader(self._cursor.journal, self._cursor.position)
        while frame := reader.read():
            self._batches.append(frame.batch)
            self._store.advance(self._cursor, frame.end)
        reader.close()
        return self._batches

    @property
    def values(self):
        return [sample.value for batch in self.batches for sample in batch.samples]

    @property
    def updates(self):
        return [batch.update for batch in self.batches if batch.update]


def open_files_under(folder):
    """What this process has open there."""
    found = []
    for link in Path("/proc/self/fd").iterdir():
        try:
            found.append(os.readlink(link))
        except OSError:
            continue
    return [path for path in found if path.startswith(str(folder))]
