"""The `containers` source: what the runtime writes under /var/log/pods."""

from forwarder.sources.containers.source import ContainersSource

__all__ = ["ContainersSource"]
