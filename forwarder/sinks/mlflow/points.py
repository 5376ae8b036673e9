"""Gives samples the keys and steps that they have in MLflow."""

import math
import re
import sys
from collections.abc import Callable
from typing import NamedTuple
from zlib import crc32

import msgspec

from forwarder.model import Sample
from forwarder.model.times import MILLISECOND
from forwarder.sinks.mlflow.api import Object
from forwarder.trials.identity import Identity

_MAX_KEY_LENGTH = 250
_LATER_REPLICA = re.compile(r"[1-9][0-9]*$")  # to Katib, every pod of a job may be a primary one


class Point(NamedTuple):
    number: int  # the sample's, in the journal
    key: str
    value: float
    ms: int
    step: int
    may_be_untimed: bool  # a plain file's line may have only the time of its reading
    has_step: bool
    printed_by: str  # the pod's UID, if it is from a pod's output, which no other pod repeats

    def as_metric(self) -> Object:
        return {
            "key": self.key,
            "value": stored(self.value),
            "timestamp": self.ms,
            "step": self.step,
        }


def stored(value: float | str) -> float | str:
    """A value as MLflow's database holds it, and as JSON can carry it."""
    if math.isnan(number := float(value)):
        return "NaN"
    return max(-sys.float_info.max, min(number, sys.float_info.max))


def legal_key(name: str) -> str:
    """MLflow takes only some characters, and only what is a plain relative path."""
    parts = re.sub(r"[^/\w.\- ]", "_", name).split("/")
    key = "/".join(re.sub(r"^\.(?=\.|$)", "_", part) or "_" for part in parts)
    return key if len(key) <= _MAX_KEY_LENGTH else with_checksum(key, name)


def with_checksum(key: str, name: str) -> str:
    """Tells apart two names that would otherwise have one key."""
    return f"{key[: _MAX_KEY_LENGTH - 9]}-{crc32(name.encode(errors='replace')):08x}"


class Keys(msgspec.Struct):
    """One run's metrics. Each key takes its points from one writer only. It is stored."""

    by_writer: dict[str, str] = {}
    counts: dict[str, int] = {}  # of the samples with no step, which are numbered from 0
    counted_for: dict[str, str] = {}  # the pod that printed the last of those

    def point(self, identity: Identity, sample: Sample, number: int) -> Point:
        key, step = self._key(identity, sample), sample.step
        untimed = not identity.pod_uid and identity.medium != "events" and identity.kind != "ray"
        # The kubelet names a log's folder after the pod. A file on a volume may outlive its pod.
        is_output = not identity.path or identity.pod_uid in identity.path
        pod = identity.pod_uid if is_output else ""
        ms = max(sample.time_ns // MILLISECOND, 0)
        return Point(number, key, sample.value, ms, step or 0, untimed, step is not None, pod)

    def with_steps(self, points: list[Point], next_step: Callable[[Point], int]) -> list[Point]:
        """Numbers those that have no step. A pod may follow one that ran on another node, so
        `next_step` says where its first point belongs in the run."""
        numbered = []
        for point in points:
            if not point.has_step:
                step = self.counts.get(point.key, 0)
                if point.printed_by not in ("", self.counted_for.get(point.key)):
                    step = max(step, next_step(point))
                    self.counted_for[point.key] = point.printed_by
                self.counts[point.key] = step + 1
                point = point._replace(step=step)
            numbered.append(point)
        return numbered

    def _key(self, identity: Identity, sample: Sample) -> str:
        name = identity.prefix + sample.name
        # Other nodes write to the same run, so these must not depend on who came first.
        if any(identity.order) or _LATER_REPLICA.search(identity.replica):
            name += f"/{identity.replica or identity.container}"
        if sample.rank:
            name += f"/rank{sample.rank}"
        # A pod's retry goes on with the same curve, and so does a Ray trial's.
        is_file = not identity.pod_uid and identity.kind != "ray"
        place = identity.path if is_file else f"{identity.replica}/{identity.container}"
        writer = f"{name}\0{identity.medium}\0{place}"
        if writer not in self.by_writer:
            taken, key = set(self.by_writer.values()), legal_key(name)
            rivals = (other for other, theirs in self.by_writer.items() if theirs == key)
            if any(other.startswith(f"{name}\0") for other in rivals):
                key = legal_key(f"{name}/{identity.medium}")
            self.by_writer[writer] = with_checksum(key, writer) if key in taken else key
        return self.by_writer[writer]
