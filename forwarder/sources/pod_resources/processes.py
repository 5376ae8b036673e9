"""What only the node's /proc tells: whose a process is, and the traffic of its network."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from forwarder.kube.cgroup_paths import Owner, owner_in
from forwarder.sources.pod_resources.cgroups import read_text


class Traffic(NamedTuple):
    received: int
    transmitted: int


class Processes:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._pid_by_pod: dict[str, int] = {}

    @property
    def has_pods(self) -> bool:
        return bool(self._pid_by_pod)

    def owner(self, pid: int) -> Owner | None:
        return owner_in(read_text(f"{self.root}/{pid}/cgroup") or "")

    def search(self) -> None:
        """Picks one process of each pod: the lowest PID, which is likely to last the longest."""
        pids: list[int] = []
        with suppress(OSError):
            pids = [int(name) for name in os.listdir(self.root) if name.isdecimal()]
        self._pid_by_pod = {
            owner.pod_uid: pid for pid in sorted(pids, reverse=True) if (owner := self.owner(pid))
        }

    def traffic(self, pod_uid: str) -> Traffic | None:
        if (pid := self._pid_by_pod.get(pod_uid)) is None:
            return None
        text = read_text(f"{self.root}/{pid}/net/dev")
        owner = self.owner(pid)  # afterwards, since the PID may have been reused
        if text is None or owner is None or owner.pod_uid != pod_uid:
            return None
        # `splitlines` would also split at some characters that an interface's name may have.
        devices = (line.rpartition(":") for line in text.rstrip("\n").split("\n")[2:])
        rows = [counts.split() for name, _, counts in devices if name.strip() != "lo"]
        return Traffic(sum(int(row[0]) for row in rows), sum(int(row[8]) for row in rows))
