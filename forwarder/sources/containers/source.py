"""Finds containers' logs as they come and go, and gives each a follower."""

import os
import stat
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from forwarder.config import Selection
from forwarder.errors import ForwarderError
from forwarder.files.rotated_names import FolderIndex
from forwarder.files.saved_log import load_saved_logs
from forwarder.files.scheduler import Scheduler
from forwarder.files.sequence import explain
from forwarder.files.watcher import Watcher
from forwarder.kube.pods import Pod
from forwarder.plugin import Source, SourceContext
from forwarder.sources.containers.container_log import LOG_PREFIX, REREAD_PREFIX, ContainerLog
from forwarder.sources.containers.layout import (
    LogName,
    current_log_at,
    explain_broken_link,
    instances_in,
    is_pod_folder,
    log_links,
    subfolders,
)
from forwarder.sources.containers.lost_pods import report_lost_pod
from forwarder.sources.containers.settings import ContainersConfig
from forwarder.sources.containers.volumes import PodVolumes

_RESCAN_INTERVAL = 20.0
_RESCAN_UNWATCHED = 0.4  # a pod's folder can come and go in half a second
_MAX_OPENED = 64
_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY
_RESCAN_SHARE = 0.1  # of the time, at most


class ContainersSource(Source[ContainersConfig]):
    Config = ContainersConfig

    def __init__(self, config: ContainersConfig, context: SourceContext) -> None:
        super().__init__(config, context)
        self.scheduler: Scheduler[ContainerLog] = Scheduler(config, context, self.discover)
        self.scheduler.on_done = self._forget
        self._root = os.path.abspath(config.path)
        self._cluster = context.runtime.cluster
        self._watcher = Watcher(Path(self._root), self._on_path_change, context.warn)
        self._saved = load_saved_logs(context, LOG_PREFIX)
        self._by_folder: dict[str, list[ContainerLog]] = defaultdict(list)
        self._by_uid: dict[str, list[ContainerLog]] = defaultdict(list)
        self._changed_folders: set[str | None] = set()  # filled by the watcher's thread
        self._opened: deque[tuple[LogName, str, int | None]] = deque()
        self._changed_pods: deque[Pod] = deque()  # and by the cluster's
        self._links: dict[str, dict[str, bool]] = {}  # by pod folder; see `log_links`
        self._next_rescan = self._next_link_check = self._next_watch = 0.0

    def check(self) -> str:
        pods = self._pod_folders()
        links: dict[str, bool] = {}
        for pod in pods:
            for index in self._indexes_of(pod).values():
                links |= log_links(index)
        if problem := _link_problem([links]):
            raise ForwarderError(problem)
        notes = [explain_broken_link(path) for path in links if not links[path]][:1]
        return ", but ".join([f"{len(pods)} pods have logs in {self._root}", *notes])

    def run(self) -> None:
        if self.context.once:
            self._pod_folders()
        with ExitStack() as cleanup:
            cleanup.callback(self._watcher.stop)
            if self._cluster:
                cleanup.callback(self._cluster.subscribe(self._changed_pods.append))
                report = partial(report_lost_pod, self.config, self.context)
                cleanup.callback(self._cluster.lost_pods.subscribe(report))
            if self._cluster and self.config.volumes.enabled:
                rules = Selection(include=self.config.include, exclude=self.config.exclude)
                volumes = PodVolumes(self.config.volumes, self.context, rules.selects)
                cleanup.enter_context(volumes.running())
            self.scheduler.run()
        if self.context.once and (problem := _link_problem(self._links.values())):
            raise ForwarderError(problem)

    def close(self) -> None:
        self.scheduler.close()
        while self._opened:
            if (descriptor := self._opened.pop()[2]) is not None:
                os.close(descriptor)

    def _pod_folders(self) -> list[str]:
        try:
            os.scandir(self._root).close()
            return [name for name in subfolders(self._root) if is_pod_folder(name)]
        except FileNotFoundError:
            raise ForwarderError(
                f"{self._root} does not exist; mount it, or correct `path`"
            ) from None
        except OSError as error:
            raise ForwarderError(f"cannot list {self._root}: {explain(error)}") from None

    def _on_path_change(self, path: str | None) -> None:
        """Opens a new log in the watcher's thread, as it may be gone before the next poll."""
        relative = (path or "").removeprefix(self._root).strip("/")
        name = current_log_at(relative)
        is_new = name and LOG_PREFIX + name.key not in self.scheduler.followers
        if name and path and is_new and os.path.isfile(path) and not os.path.islink(path):
            descriptor = None  # without one, it can at least be missed
            if len(self._opened) < _MAX_OPENED:
                with suppress(OSError):
                    descriptor = os.open(path, _OPEN_FLAGS)
            self._opened.append((name, path, descriptor))
        self._changed_folders.add(relative.partition("/")[0] or None)

    def _take_opened(self) -> None:
        name, path, descriptor = self._opened.popleft()
        key = LOG_PREFIX + name.key
        is_known = key in self.scheduler.followers or key in self._saved
        if descriptor is not None and (is_known or not stat.S_ISREG(os.fstat(descriptor).st_mode)):
            os.close(descriptor)
        elif not is_known:
            self._follow(name)
            self.scheduler.followers[key].files.start_with(path, descriptor)
            self._scan_pod(name.pod_folder)

    def discover(self, now: float) -> None:
        while self._opened:
            self._take_opened()
        if now >= self._next_rescan or None in self._changed_folders:
            self._rescan()
        while self._changed_folders:
            if (name := self._changed_folders.pop()) is None:
                self._next_rescan = 0.0
            elif is_pod_folder(name):
                self._scan_pod(name)
        while self._changed_pods:
            pod = self._changed_pods.popleft()
            for uid in {pod.uid, pod.log_uid}:
                for log in self._by_uid.get(uid, [])[:]:
                    self._update_pod(log)
        if now >= self._next_link_check:
            self._next_link_check = time.monotonic() + 1
            for log in self.scheduler.followers.values():
                # Docker rotates where we do not watch.
                if log.listing.is_linked and not log.is_drained:
                    log.refresh()

    def _rescan(self) -> None:
        started = time.monotonic()
        self._changed_folders.clear()
        wants_watch = not self.context.once and started >= self._next_watch
        if wants_watch and not self._watcher.is_working and not self._watcher.start():
            self._next_watch = started + (_RESCAN_INTERVAL if os.path.isdir(self._root) else 0)
        try:
            listed, problem = self._pod_folders(), None
        except ForwarderError as error:
            listed, problem = [], str(error)
        else:
            # Only now, as a root that is missing may be a mount that is late.
            for key in list(self._saved):
                self._follow(LogName.from_key(key), rereads=key.startswith(REREAD_PREFIX))
        for name in {*listed, *self._by_folder}:
            self._scan_pod(name)
        self.context.stats.set_problem(problem or _link_problem(self._links.values()))
        interval = _RESCAN_INTERVAL if self._watcher.is_working else _RESCAN_UNWATCHED
        finished = time.monotonic()
        self._next_rescan = finished + max(interval, (finished - started) / _RESCAN_SHARE)

    def _indexes_of(self, pod_folder: str) -> dict[str, FolderIndex]:
        """A listing for each container of a pod, up to any that cannot be listed."""
        folder = os.path.join(self._root, pod_folder)
        indexes = {}
        try:
            for container in subfolders(folder):
                indexes[container] = FolderIndex(os.path.join(folder, container))
        except OSError as error:
            self.context.warn("read_failed", f"cannot list {folder}: {explain(error)}")
            if self.context.once:
                self.scheduler.unlisted.add(folder)
        return indexes

    def _note_links(self, pod_folder: str, indexes: Iterable[FolderIndex]) -> None:
        """Warns of a link that never led anywhere. One that did lost its container to Docker."""
        before = self._links.pop(pod_folder, {})
        for index in indexes:
            for path, works in log_links(index).items():
                self._links.setdefault(pod_folder, {})[path] = works or before.get(path, False)
                if not (works or path in before):
                    self.context.warn("broken_link", explain_broken_link(path))

    def _scan_pod(self, pod_folder: str) -> None:
        indexes = self._indexes_of(pod_folder)
        self._note_links(pod_folder, indexes.values())
        for container, index in indexes.items():
            for instance in instances_in(index):
                self._follow(LogName(pod_folder, container, instance))
        earlier: dict[str, ContainerLog] = {}
        logs = sorted(self._by_folder.get(pod_folder, ()), key=lambda log: (log.name, log.key))
        for log in logs:
            container = log.name.container
            if (last := earlier.get(container)) and last.name.instance < log.name.instance:
                log.predecessor = last
            log.has_successor = any(
                other.name.container == container and other.name > log.name for other in logs
            )
            earlier[container] = log
            log.listing.index = indexes.get(container)
            log.refresh()

    def _follow(self, name: LogName, *, rereads: bool = False) -> None:
        key = (REREAD_PREFIX if rereads else LOG_PREFIX) + name.key
        if key in self.scheduler.followers:
            return
        log = ContainerLog(key, name, self.config, self.context, self._saved.pop(key, None))
        self.scheduler.followers[key] = log
        self._by_folder[name.pod_folder].append(log)
        self._by_uid[log.uid].append(log)
        if self._cluster:
            self._cluster.hold(log.uid, f"{self.context.name}/{key}")
            self._update_pod(log)

    def _update_pod(self, log: ContainerLog) -> None:
        log.update_pod()
        if log.needs_rereader:
            self._follow(log.name, rereads=True)

    def _forget(self, log: ContainerLog) -> None:
        for index, key in ((self._by_folder, log.name.pod_folder), (self._by_uid, log.uid)):
            index[key].remove(log)
            if not index[key]:
                del index[key]
        if self._cluster:
            self._cluster.release(log.uid, f"{self.context.name}/{log.key}")


def _link_problem(groups: Iterable[dict[str, bool]]) -> str | None:
    """If there are links and none of them works, Docker's folder is not mounted."""
    links = {path: works for group in groups for path, works in group.items()}
    return explain_broken_link(min(links)) if links and not any(links.values()) else None
