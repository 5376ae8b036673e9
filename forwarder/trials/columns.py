"""The parameters and metrics that a set of trials has, and which parameters vary among them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from forwarder.trials.query import Column
from forwarder.trials.record import Trial

_MAX_NAMES = 5000  # of each group
_BOOKKEEPING = ("epoch", "train/epoch", "hp_metric")  # Lightning and Hugging Face add them


class Columns(msgspec.Struct):
    """Peers exchange it: add fields only with defaults."""

    params: dict[str, int] = {}  # how many trials have each
    metrics: dict[str, int] = {}
    constants: dict[str, Any] | None = None  # the same in every trial that has parameters

    def add(self, trial: Trial) -> None:
        self.params = _counted(self.params, trial.params.keys())
        self.metrics = _counted(self.metrics, trial.metrics.keys())
        self._keep_constants(trial.params or None)

    def absorb(self, other: "Columns") -> None:
        self.params = _counted(self.params, other.params)
        self.metrics = _counted(self.metrics, other.metrics)
        self._keep_constants(other.constants)

    def names(self, group: str) -> list[str]:
        """Those of `params` or `metrics`, the commonest first, and last those that tell little."""
        counts = self.params if group == "params" else self.metrics
        dull = (self.constants or {}) if group == "params" else _BOOKKEEPING
        return sorted(counts, key=lambda name: (name in dull, -counts[name], name))

    def all(self) -> list[Column]:
        return [
            Column(group, name) for group in ("params", "metrics") for name in self.names(group)
        ]

    def varying(self) -> list[str]:
        return [name for name in self.names("params") if name not in (self.constants or {})]

    def _keep_constants(self, values: dict[str, Any] | None) -> None:
        known = self.constants
        if known is None:
            self.constants = values
        elif values is not None and not known.items() <= values.items():
            self.constants = {k: v for k, v in known.items() if (k, v) in values.items()}


def _counted(counts: dict[str, int], names: Iterable[str] | Mapping[str, int]) -> dict[str, int]:
    counter = counts if isinstance(counts, Counter) else Counter(counts)
    if len(counter) < _MAX_NAMES:
        counter.update(names)
    return counter
