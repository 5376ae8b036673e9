"""`collect --mlflow`: sends finished runs to MLflow, as an agent with that sink would."""

import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from forwarder.agent.main import Agent
from forwarder.cli.collect.plan import is_stream
from forwarder.component.base import ComponentSpec
from forwarder.config import Invalid, Pattern, Secret
from forwarder.config.metrics import MetricsConfig
from forwarder.config.sections import Config
from forwarder.errors import ForwarderError, UsageError
from forwarder.kube.settings import KubernetesConfig
from forwarder.sinks.mlflow import MlflowSink
from forwarder.sinks.mlflow.config import MlflowConfig
from forwarder.sources.path.source import sources_for_paths

log = logging.getLogger("forwarder")

_KEYS = {
    "url": "--mlflow",
    "bearer_token": "MLFLOW_TRACKING_TOKEN",
    "username": "MLFLOW_TRACKING_USERNAME",
    "password": "MLFLOW_TRACKING_PASSWORD",
}


class MlflowExport:
    """Credentials and the experiment come from the variables that MLflow's own client reads."""

    def __init__(
        self, url: str, paths: Sequence[str], names: Sequence[str], patterns: Sequence[str]
    ) -> None:
        if any(map(is_stream, paths)):
            raise UsageError(
                "--mlflow cannot read standard input or a pipe; save it to a file, and name that"
            )
        token, username, password = (
            os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("TOKEN", "USERNAME", "PASSWORD")
        )
        try:
            self._sink = MlflowConfig(
                url=url,
                bearer_token=Secret(token) if token and not username else None,
                username=username or None,
                password=Secret(password) if password and username else None,
                experiment=os.environ.get("MLFLOW_EXPERIMENT_NAME") or None,
                metrics=list(names),
            )
        except Invalid as error:
            raise UsageError(_in_our_terms(f"--mlflow {error}")) from None
        self._paths = paths
        self._metrics = MetricsConfig(
            names=list(names or ([] if patterns else ["*"])), patterns=list(map(Pattern, patterns))
        )

    def send(self) -> list[ForwarderError]:
        """Reads the paths again, now as trials with parameters and ends. Returns any failure."""
        with tempfile.TemporaryDirectory(prefix="forwarder-") as folder:
            try:
                config = Config(
                    state_dir=Path(folder),
                    http=None,
                    kubernetes=KubernetesConfig(enabled=False),
                    metrics=self._metrics,
                    sources=sources_for_paths(self._paths),
                    sinks={"mlflow": ComponentSpec("mlflow", MlflowSink, self._sink)},
                )
                agent = Agent(config, once=True, temporary=True)
                agent.run()
            except ForwarderError as error:
                return [ForwarderError(line) for line in _in_our_terms(str(error)).splitlines()]
        if lost := agent.runtime.telemetry.stats["sink", "mlflow"].lost.total():
            return [ForwarderError(f"MLflow refused {lost} samples; see above")]
        log.info("MLflow at %s has the runs", self._sink.printable_url)
        return []


def _in_our_terms(message: str) -> str:
    """The sink's advice names keys of a config, which this command does not have."""
    for key, ours in _KEYS.items():
        message = message.replace(f"`{key}`", ours)
    return message
