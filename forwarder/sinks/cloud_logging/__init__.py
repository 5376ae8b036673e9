"""The `cloud_logging` sink: entries as GKE's own agent writes them, over gRPC."""

from forwarder.sinks.cloud_logging.sink import CloudLoggingSink

__all__ = ["CloudLoggingSink"]
