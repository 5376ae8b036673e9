"""The readers of the metric journal that every agent has, whatever its `sinks` are."""

from forwarder.config import ComponentSpec, Config


def built_in_sinks(config: Config) -> dict[str, ComponentSpec]:
    """Their names start with `_`, which a user's cannot."""
    return {}
