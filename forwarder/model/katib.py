"""What a Katib Trial asks of one of its pods."""

from typing import Literal

import msgspec


class KatibTrial(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Travels with the samples, so that they can be reported after the pod is gone."""

    name: str
    uid: str
    experiment: str
    objective: str
    additional_metrics: tuple[str, ...] = ()
    goal: Literal["minimize", "maximize"] | None = None
    params: dict[str, str] = {}
    collector: Literal["stdout", "file", "tfevents"] = "stdout"
    path: str | None = None  # of the metrics file or event folder, as the container sees it
    patterns: tuple[str, ...] = ()
    container: str = ""
    reports: bool = False  # a primary pod, without Katib's own sidecar

    @property
    def metric_names(self) -> tuple[str, ...]:
        return (self.objective, *self.additional_metrics)
