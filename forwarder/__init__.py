"""A node agent for ML platforms. The public Python API is `forwarder.plugin` alone."""

__version__ = "1.0.0"
