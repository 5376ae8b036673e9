"""The `pod_resources` source: each training pod's CPU, memory, network, disk and GPU use."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import field

from forwarder.config import Rule
from forwarder.kube.deaths import WHOLE_POD
from forwarder.kube.pods import Pod
from forwarder.kube.training import is_training, require_cluster
from forwarder.plugin import Duration, ForwarderError, Source, SourceConfig, SourceContext, doc
from forwarder.sources.pod_resources.cgroups import Cgroups
from forwarder.sources.pod_resources.gpus import READ_EVERY, STALE_AFTER, Gpus, GpuUse, gpu_limit
from forwarder.sources.pod_resources.last_output import LastOutput
from forwarder.sources.pod_resources.processes import Processes
from forwarder.sources.pod_resources.tracker import Tracker
from forwarder.sources.pod_resources.usage import was_killed

if TYPE_CHECKING:
    from prometheus_client import Metric

_TICK = 1.0
_CLEAN_UP_EVERY = 60.0
_HOST = Path("/host")


class PodResourcesConfig(SourceConfig, frozen=True, kw_only=True):
    """Exports `training_pod_*` on `/metrics` for this node's training pods."""

    extra_pods: Annotated[
        list[Rule], doc("Other pods to measure, such as the training operator's.")
    ] = field(default_factory=list)
    exclude: Annotated[list[Rule], doc("Pods and containers not to measure.")] = field(
        default_factory=list
    )
    keep_ended: Annotated[Duration, doc("How long an ended pod's series stay.")] = Duration(300)
    cgroup_path: Annotated[
        Path | None, doc("The node's cgroups. Unset: `/host/sys/fs/cgroup`, else `/sys/fs/cgroup`.")
    ] = None
    proc_path: Annotated[
        Path | None,
        doc("The node's /proc, for network and GPU. Unset: `/host/proc`, else `/proc`."),
    ] = None
    gpu_file: Annotated[
        Path | None,
        doc("Where the chart's GPU reader leaves its figures. Unset, NVML is read directly."),
    ] = None


class PodResourcesSource(Source[PodResourcesConfig]):
    Config = PodResourcesConfig

    def __init__(self, config: PodResourcesConfig, context: SourceContext) -> None:
        super().__init__(config, context)
        self._cluster = require_cluster(context.runtime.cluster)
        self._cgroups = Cgroups(config.cgroup_path or _on_host("sys/fs/cgroup"))
        self._processes = Processes(config.proc_path or _on_host("proc"))
        self._tracker = Tracker(self._cgroups, self._processes, self._choose, config.keep_ended)
        self._output = LastOutput(context)
        self._changes: deque[Pod] = deque()
        self._gpus = Gpus(self._processes)
        self._gpu_use: tuple[float, GpuUse] | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def _choose(self, pod: Pod) -> list[str]:
        config, wanted = self.config, is_training(pod)
        if not (wanted or config.extra_pods):
            return []
        origins = {name: pod.origin(self.context.name, name, None) for name in pod.containers}
        return [
            name
            for name, origin in origins.items()
            if (wanted or any(rule.matches(origin) for rule in config.extra_pods))
            and not any(rule.matches(origin) for rule in config.exclude)
        ]

    def run(self) -> None:
        if self.context.once:
            return
        self._cgroups.search()
        threading.Thread(target=self._follow_gpus, name="gpus", daemon=True).start()
        unsubscribe = self._cluster.subscribe(self._on_change, first=True)
        try:
            with self._lock:
                self._tracker.update(self._cluster.pods(), time.time())
            self._follow()
        finally:
            unsubscribe()

    def _follow(self) -> None:
        cleaned_at = time.monotonic()
        unseen: set[str] = set()
        while True:
            with self._lock:
                self._refresh(everything=False)
                if time.monotonic() - cleaned_at >= _CLEAN_UP_EVERY:
                    cleaned_at = time.monotonic()
                    unseen = self._clean_up(unseen)
            if not self.context.sleep(_TICK):
                break
        with self._lock:
            self._clean_up(set())

    def _on_change(self, pod: Pod) -> None:
        # Read at once: a death is written, and the pod's cgroup removed, before the next tick.
        has_exits = any(status.exits for status in pod.containers.values())
        if has_exits and self._choose(pod) and (folder := self._cgroups.pod_folder(pod)):
            self._raise_peak(pod.uid, WHOLE_POD, self._cgroups.peak(folder) or 0)
        self._changes.append(pod)
        if any(was_killed(status) for status in pod.containers.values()):
            with self._lock:
                self._refresh(everything=False)

    def _raise_peak(self, uid: str, container_id: str, peak: int) -> None:
        if peak > self._cluster.memory_peaks.get((uid, container_id), 0):
            self._cluster.memory_peaks[uid, container_id] = peak

    def _refresh(self, *, everything: bool) -> None:
        now = time.time()
        changed = [self._changes.popleft() for _ in range(len(self._changes))]
        # Notices can overtake each other, so the cache has the last word.
        self._tracker.update(
            {pod.uid: self._cluster.pod(pod.uid) or pod for pod in changed}.values(), now
        )
        self._tracker.read(now, everything=everything)
        for uid, usage in self._tracker.pods.items():
            if usage.read_at == now:
                self._raise_peak(uid, WHOLE_POD, usage.peak)
                for container in usage.containers.values():
                    for container_id, peak in container.peaks.items():
                        self._raise_peak(uid, container_id, peak)
                    for container_id, kills in container.oom_kills.items():
                        self._cluster.oom_kills[uid, container_id] = kills

    def _clean_up(self, unseen_before: set[str]) -> set[str]:
        """Forgets ended pods, and returns running ones with no cgroup. Twice, that is a fault."""
        if self._cluster.synced:
            self._output.save(self._tracker.pods)
        for figures in (self._cluster.memory_peaks, self._cluster.oom_kills):
            for key in [key for key in list(figures) if not self._may_be_asked_for(*key)]:
                figures.pop(key, None)
        unseen = {usage.pod.uid for usage in self._tracker.unseen()}
        if unseen & unseen_before:
            self.context.warn("no_cgroup", self._no_cgroups())
        return unseen

    def _may_be_asked_for(self, uid: str, container_id: str) -> bool:
        if (pod := self._cluster.pod(uid)) is None:
            return False
        return container_id == WHOLE_POD or any(
            status.has_instance(container_id) for status in pod.containers.values()
        )

    def _no_cgroups(self) -> str:
        return (
            f"found no cgroups of pods under {self._cgroups.root}, so CPU, memory and disk figures "
            "are missing; mount the node's /sys/fs/cgroup at /host/sys/fs/cgroup, "
            "or set cgroup_path"
        )

    def _follow_gpus(self) -> None:
        """Polls the GPUs in a thread of its own, since a call to a failing GPU can hang."""
        lacked_gpus = False
        while not self._closed.is_set():
            use = self._read_gpus()
            self._gpu_use = time.monotonic(), use
            is_lacking = (
                not use.count and self._are_gpus_asked_for and _has_gpu_pods(self._cluster.pods())
            )
            if use.count and use.problem:
                self.context.warn("gpu", use.problem)
            elif is_lacking and lacked_gpus:  # once may be a reader that is still starting
                self.context.warn("gpu", _no_gpus(use))
            lacked_gpus = is_lacking
            self._closed.wait(READ_EVERY)

    def _read_gpus(self) -> GpuUse:
        from forwarder.sources.pod_resources.gpu_file import read_gpu_file

        return read_gpu_file(self.config.gpu_file) if self.config.gpu_file else self._gpus.read()

    @property
    def _are_gpus_asked_for(self) -> bool:
        return bool(self.config.gpu_file or os.environ.get("NVIDIA_VISIBLE_DEVICES"))

    def series(self) -> list["Metric"]:
        from forwarder.sources.pod_resources.series import families

        read_at, gpu_use = self._gpu_use or (0.0, None)
        if time.monotonic() - read_at > STALE_AFTER:
            gpu_use = None
        with self._lock:
            self._refresh(everything=True)
            groups = list(self._tracker.by_name().values())
            return families(groups, gpu_use, self._output, time.time())

    def check(self) -> str:
        self._cgroups.search()
        if not self._cgroups.has_pods:
            raise ForwarderError(self._no_cgroups())
        self._processes.search()
        network = "yes" if self._processes.has_pods else f"no pods in {self._processes.root}"
        cgroups = f"cgroup v{2 if self._cgroups.is_v2 else 1} at {self._cgroups.root}"
        return f"{cgroups}; network: {network}; GPUs: {self._check_gpus()}"

    def _check_gpus(self) -> str:
        use = self._read_gpus()
        if use.count:
            return f"{use.count}, but {use.problem}" if use.problem else str(use.count)
        has_gpu_pods = _has_gpu_pods(self._cluster.list_pods())
        if self._are_gpus_asked_for and has_gpu_pods:
            raise ForwarderError(_no_gpus(use))
        if self._are_gpus_asked_for:
            return f"asked for, but none is seen, since {use.problem}. No pod here has one"
        return (
            "0, though pods here have some; set the chart's `gpu.enabled`" if has_gpu_pods else "0"
        )

    def close(self) -> None:
        self._closed.set()


def _on_host(path: str) -> Path:
    return _HOST / path if os.path.isdir(_HOST / path) else Path("/", path)


def _has_gpu_pods(pods: Iterable[Pod]) -> bool:
    containers = (each for pod in pods if not pod.deleted for each in pod.containers.values())
    return any(each.running and gpu_limit(each.limits) for each in containers)


def _no_gpus(use: GpuUse) -> str:
    return (
        f"pods on this node have GPUs, but none is seen, since {use.problem}; see the GPU reader's "
        "pod, and the chart's `gpu.nodeSelector`, `gpu.driverDir` and `runtimeClassName`"
    )
