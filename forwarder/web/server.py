"""Serves the HTTP routes."""

from collections.abc import Callable

from forwarder.plugin.component import Component
from forwarder.plugin.runtime import Runtime
from forwarder.trials.settings import TrialsConfig
from forwarder.web.settings import HttpConfig


class WebServer:
    def __init__(
        self,
        config: HttpConfig,
        trials: TrialsConfig,
        runtime: Runtime,
        components: Callable[[], list[Component]],
        is_ready: Callable[[], bool],
        is_healthy: Callable[[], bool],
    ) -> None:
        pass

    def start(self) -> None:
        pass

    def stop(self) -> None:
        pass
