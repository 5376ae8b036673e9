"""The API for writing a source or a sink. Everything outside this module is internal."""

from forwarder.errors import ForwarderError
from forwarder.model import LogBatch, MetricBatch, Origin, Sample, TrialUpdate
from forwarder.plugin.context import Context, SourceContext
from forwarder.plugin.sink import Rejected, Retry, Sink, SinkConfig
from forwarder.plugin.source import Source, SourceConfig
from forwarder.settings import Address, Duration, Invalid, Secret, Size, doc

__all__ = [
    "Address",
    "Context",
    "Duration",
    "ForwarderError",
    "Invalid",
    "LogBatch",
    "MetricBatch",
    "Origin",
    "Rejected",
    "Retry",
    "Sample",
    "Secret",
    "Sink",
    "SinkConfig",
    "Size",
    "Source",
    "SourceConfig",
    "SourceContext",
    "TrialUpdate",
    "doc",
]
