"""Tells the user of `forwarder run PATH --metric NAME` that a name gives no samples."""

import shlex
import time

from forwarder.lines.metrics.request import MetricRequest
from forwarder.plugin import Context, MetricBatch, Sink, SinkConfig

_PATIENCE = 5.0  # seconds, once some lines have been read and none wait


class MissingMetricsConfig(SinkConfig, frozen=True, kw_only=True):
    paths: tuple[str, ...]


class MissingMetrics(Sink[MissingMetricsConfig, MetricBatch]):
    """It needs a fresh state, since it knows nothing of what an earlier start has read."""

    Config = MissingMetricsConfig
    stream = "metrics"
    tick_interval = 1.0

    def __init__(self, config: MissingMetricsConfig, context: Context) -> None:
        super().__init__(config, context)
        self._missing = [MetricRequest((name,)) for name in context.runtime.metrics.names]
        self._caught_up_at: float | None = None

    def send(self, batch: MetricBatch) -> None:
        if self._missing:
            ref = batch.origin.trial_ref
            names = {sample.name for sample in batch.samples}
            names |= {ref.prefix + name for name in names} if ref else set()
            self._missing = [each for each in self._missing if not any(map(each.wants, names))]

    def tick(self) -> None:
        stats = list(self.context.runtime.telemetry.stats.values())
        sources = [each for each in stats if each.role == "source"]
        has_read = any(source.records.total() for source in sources)
        if not has_read or any(source.backlog_bytes for source in sources):
            self._caught_up_at = None
        elif self._caught_up_at is None:
            self._caught_up_at = time.monotonic()
        elif time.monotonic() - self._caught_up_at >= _PATIENCE:
            self._warn()

    def close(self) -> None:
        if self.context.once:
            self._warn()

    def _warn(self) -> None:
        missing, self._missing = self._missing, []
        if missing:
            names = ", ".join(f"`{each.names[0]}`" for each in missing)
            self.context.warn(
                "metric_not_found",
                f"nothing read so far has {names}. A name must match whole and by case; "
                f"`forwarder collect {shlex.join(self.config.paths)}` shows those that are there",
            )
