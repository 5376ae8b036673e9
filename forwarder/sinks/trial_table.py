"""Feeds the trial table from the metric journal. Every agent has this sink."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from forwarder.component.sink import Outcome
from forwarder.model import MetricBatch
from forwarder.plugin import Context, ForwarderError, Sink, SinkConfig
from forwarder.trials.batches import identify_batch
from forwarder.trials.folding import Entry
from forwarder.trials.node import LocalNode
from forwarder.trials.series import trial_series
from forwarder.trials.settings import TrialsConfig
from forwarder.trials.status import FILE_KINDS, SILENT_AFTER_NS
from forwarder.trials.table import TrialTable
from forwarder.trials.writers import Writers

if TYPE_CHECKING:
    from prometheus_client import Metric

_MAX_EARLIER = 500


class TrialTableSinkConfig(SinkConfig, frozen=True, kw_only=True):
    trials: TrialsConfig = TrialsConfig()


class TrialTableSink(Sink[TrialTableSinkConfig, MetricBatch]):
    Config = TrialTableSinkConfig
    stream = "metrics"
    reads_katib_form = True

    def __init__(self, config: TrialTableSinkConfig, context: Context) -> None:
        super().__init__(config, context)
        store = context.runtime.store
        self.table = TrialTable(store.folder / "trials.db", store.id, config.trials, context.warn)
        # A journal that was cut short numbers new samples below those that the table has seen.
        self.table.through = min(self.table.through, store.journals["metrics"].end.number)
        self._writers = Writers()
        self.node = LocalNode(self.table, store.id, context.runtime.cluster, self._writers)
        with suppress(ForwarderError):  # the table has warned of its trouble
            self._watch_earlier_writers()

    def send(self, batch: MetricBatch) -> None:
        list(self.send_many([batch]))

    def send_many(self, batches: Sequence[MetricBatch]) -> Iterator[Outcome]:
        through, now = self.table.through, time.time_ns()
        entries = []
        for batch in batches:
            # After a crash the cursor can be behind the table. An update alone has no number of
            # its own, but those at the very end do no harm if they are applied again in order.
            seen, count = through - batch.first, len(batch)
            if seen > 0 and seen >= count:
                continue
            samples = batch.samples[seen:] if seen > 0 else batch.samples
            entry = Entry(identify_batch(batch, self.context.runtime), now, samples, batch.update)
            entries.append(entry)
            self._watch_writer(entry)
            through = batch.first + count
        if entries:
            self.table.add(entries, through)
            self._writers.search()
        return iter([None] * len(batches))

    def series(self) -> Iterator["Metric"]:
        return trial_series(self.node.recent())

    def close(self) -> None:
        self.table.close()

    def _watch_earlier_writers(self) -> None:
        """Or a run that ended just before a restart would seem to be running again."""
        since_ns = time.time_ns() - SILENT_AFTER_NS
        recent = [trial for trial in self.table.recent(_MAX_EARLIER) if trial.updated_ns > since_ns]
        for trial in reversed(recent):
            for member in trial.members.values() if trial.kind in FILE_KINDS else ():
                if member.path.startswith("/"):
                    self._writers.watch(member.path, trial.id)
        self._writers.search()

    def _watch_writer(self, entry: Entry) -> None:
        identity, update = entry.identity, entry.update
        if identity.kind in FILE_KINDS and identity.path.startswith("/"):
            alive_ns = entry.samples[-1].time_ns if entry.samples else update and update.alive_ns
            if entry.heard_ns - (alive_ns or 0) < SILENT_AFTER_NS:
                self._writers.watch(identity.path, identity.id)
