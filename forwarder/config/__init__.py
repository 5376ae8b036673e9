"""The configuration file."""

from forwarder.config.loading import load_config
from forwarder.config.sections import ComponentSpec, Config, JournalConfig

__all__ = ["ComponentSpec", "Config", "JournalConfig", "load_config"]
