"""The `katib` sink, and reporting to Katib from the command line."""

from forwarder.sinks.katib.one_shot import report_samples

__all__ = ["report_samples"]
