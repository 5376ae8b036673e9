"""What moves through the forwarder. Journals store these types: add fields only with defaults."""

from typing import Literal

from forwarder.model.katib import KatibTrial
from forwarder.model.logs import SEVERITIES, LogBatch, Payload, Severity
from forwarder.model.metrics import MetricBatch, Sample, TrialStatus, TrialUpdate
from forwarder.model.origin import Origin, PodRef

Batch = LogBatch | MetricBatch
Stream = Literal["logs", "metrics"]

__all__ = [
    "SEVERITIES",
    "Batch",
    "KatibTrial",
    "LogBatch",
    "MetricBatch",
    "Origin",
    "Payload",
    "PodRef",
    "Sample",
    "Severity",
    "Stream",
    "TrialStatus",
    "TrialUpdate",
]
