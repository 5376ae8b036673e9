"""The readers of the metric journal that every agent has, whatever its `sinks` are."""

from forwarder.component.base import ComponentSpec
from forwarder.config import Size
from forwarder.config.sections import Config
from forwarder.plugin import SinkConfig
from forwarder.sinks.latest_values import LatestValuesSink
from forwarder.sinks.trial_table import TrialTableSink, TrialTableSinkConfig

_WINDOW = Size(128 << 10)  # they wait for no network, so a larger one would only cost memory


def built_in_sinks(config: Config) -> dict[str, ComponentSpec]:
    """The built-in sinks by name. Each name starts with `_`, which a user's cannot."""
    table = TrialTableSinkConfig(trials=config.trials, max_in_flight=_WINDOW)
    return {
        "_latest_values": ComponentSpec(
            "latest_values", LatestValuesSink, SinkConfig(max_in_flight=_WINDOW)
        ),
        "_trials": ComponentSpec("trial_table", TrialTableSink, table),
    }
