"""Finds the pod that a kernel's OOM kill or an NVIDIA Xid error hit."""

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from forwarder.kube.cgroup_paths import Owner, owner_in
from forwarder.kube.cluster import Cluster
from forwarder.kube.pods import Pod
from forwarder.model import Origin
from forwarder.model.times import SECOND

# The kernel names the victim's cgroup in one line, and reports the kill by PID in the next.
_OOM_VICTIM = re.compile(r"oom-kill:.*?,task_memcg=([^,]*),task=.*,pid=(\d+)")
_OOM_GROUP = re.compile(r"Tasks? in (\S+) (?:killed as a result|are going to be killed)")
_OOM_KILLED = re.compile(r"(?:[\w ()]+: )?Killed process (\d+) ")
_XID = re.compile(r"NVRM: Xid \([^)]*\): (\d{1,9}),(?: pid=(\d+))?(?:, name=([^,]*))?")
_PID_HOLDS_FOR_NS = 60 * SECOND  # after that, another process may have the number


class KernelEvents:
    def __init__(self, source: str, cluster: Cluster | None, proc: Path) -> None:
        self._source, self._cluster, self._proc = source, cluster, proc
        self._victim: tuple[str, Owner | None] = "", None

    def annotate(self, record: dict[str, Any], time_ns: int) -> Origin | None:
        """Adds what a kernel line tells to its record. Returns the origin of the container hit."""
        message, owner = record["message"], None
        if match := _OOM_VICTIM.match(message):
            record["kernel_event"], owner = "oom_kill", owner_in(match[1])
            self._victim = match[2], owner
        elif match := _OOM_GROUP.match(message):
            record["kernel_event"], owner = "oom_kill", owner_in(match[1])
        elif match := _OOM_KILLED.match(message):
            record["kernel_event"] = "oom_kill"
            owner = self._victim[1] if self._victim[0] == match[1] else None
        elif match := _XID.match(message):
            record.update(kernel_event="xid", xid=int(match[1]))
            if match[2] and time.time_ns() - time_ns < _PID_HOLDS_FOR_NS:
                owner = self._owner_of(match[2], match[3])
            if owner is None and (pods := self._gpu_pods(time_ns)):
                record["gpu_pods"] = pods
        if owner is None:
            return None
        record.update(pod_id=owner.pod_uid, container_id=owner.container_id)
        return self._origin(owner)

    def _owner_of(self, pid: str, name: str | None) -> Owner | None:
        with suppress(OSError, UnicodeError):
            if name is None or (self._proc / pid / "comm").read_text().rstrip("\n") == name:
                return owner_in((self._proc / pid / "cgroup").read_text())
        return None

    def _origin(self, owner: Owner) -> Origin | None:
        if not (pod := self._cluster and self._cluster.pod(owner.pod_uid)):
            return None
        for name, status in pod.containers.items():
            if status.has_instance(owner.container_id) or len(pod.containers) == 1:
                return pod.origin(self._source, name, None)
        return None

    def _gpu_pods(self, time_ns: int) -> list[str]:
        pods = self._cluster.pods() if self._cluster else []
        return sorted(f"{pod.namespace}/{pod.name}" for pod in pods if _had_gpu(pod, time_ns))


def _had_gpu(pod: Pod, time_ns: int) -> bool:
    # A container's end is known to the second.
    return 0 < pod.start_ns <= time_ns and any(
        any(resource.startswith("nvidia.com/") for resource in status.limits)
        and (status.running or any(e.finished_ns + SECOND > time_ns for e in status.exits.values()))
        for status in pod.containers.values()
    )
