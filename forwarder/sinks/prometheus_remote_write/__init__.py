"""The `prometheus_remote_write` sink: every sample at its own time, by Remote Write 1.0."""

from forwarder.sinks.prometheus_remote_write.sink import RemoteWriteSink

__all__ = ["RemoteWriteSink"]
