"""The `katib` sink, and reporting to Katib from the command line."""

from forwarder.sinks.katib.one_shot import report_samples
from forwarder.sinks.katib.sink import KatibSink, KatibSinkConfig

__all__ = ["KatibSink", "KatibSinkConfig", "report_samples"]
