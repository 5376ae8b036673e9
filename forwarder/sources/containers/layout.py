"""The kubelet's layout: ROOT/NAMESPACE_POD_UID/CONTAINER/INSTANCE.log, and its rotations."""

import os
import re
from typing import NamedTuple, Self

from forwarder.files.rotated_names import FolderIndex, Listed

_LOG_NAME = re.compile(r"([0-9]{1,9})\.log")


class LogName(NamedTuple):
    """One run of one container."""

    pod_folder: str
    container: str
    instance: int

    @classmethod
    def from_key(cls, key: str) -> Self:
        pod_folder, container, instance = key.split("/")[-3:]
        return cls(pod_folder, container, int(instance))

    @property
    def key(self) -> str:
        return f"{self.pod_folder}/{self.container}/{self.instance}"

    @property
    def pod(self) -> list[str]:
        """Namespace, name and UID."""
        return self.pod_folder.split("_")


def current_log_at(relative: str) -> LogName | None:
    parts = relative.split("/")
    match = _LOG_NAME.fullmatch(parts[-1])
    if len(parts) != 3 or not match or not is_pod_folder(parts[0]) or not parts[1].isprintable():
        return None
    return LogName(parts[0], parts[1], int(match[1]))


def default_tag(namespace: str, pod: str, container: str) -> str:
    return f"kube.{namespace}.{pod}.{container}"


def is_pod_folder(name: str) -> bool:
    return name.count("_") == 2 and name.isprintable()


def subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [
                e.name for e in entries if e.is_dir(follow_symlinks=False) and e.name.isprintable()
            ]
    except FileNotFoundError:
        return []


def instances_in(index: FolderIndex) -> list[int]:
    return sorted(int(match[1]) for base in index.bases if (match := _LOG_NAME.fullmatch(base)))


class RunFiles:
    """Lists one run's files, oldest first, and notes what that shows of their folder."""

    def __init__(self, folder: str, instance: int) -> None:
        self._folder, self._name = folder, f"{instance}.log"
        self.index: FolderIndex | None = None  # a fresh listing, to be used once
        self.folder_exists = True
        self.is_linked = self.has_had_files = False

    def __call__(self, known: object = ()) -> list[Listed]:
        files = self._list()
        self.has_had_files |= bool(files)
        return files

    def _list(self) -> list[Listed]:
        index, self.index = self.index or FolderIndex(self._folder), None
        self.folder_exists, self.is_linked = index.exists, self._name in index.links
        if not self.is_linked:
            listed = index.sequence(self._name)
            return [file for file in listed if os.path.basename(file.path) not in index.links]
        # Docker keeps the files in its own folder, and rotates them there.
        folder, target = os.path.split(os.path.realpath(os.path.join(self._folder, self._name)))
        if not target.endswith(".log"):
            raise OSError(f"it links to {folder}/{target}, which is no container log")
        return FolderIndex(folder).sequence(target)


def log_links(index: FolderIndex) -> dict[str, bool]:
    """The current logs in a container's folder that are links, and whether each leads to a file."""
    paths = (os.path.join(index.folder, name) for name in index.links if _LOG_NAME.fullmatch(name))
    return {path: os.path.exists(path) for path in paths}


def explain_broken_link(path: str) -> str:
    return (
        f"{path} links to {os.path.realpath(path)}, which cannot be seen here. Docker keeps logs "
        "in its own folder: set the chart's `dockerLogsDir` to it (usually "
        "/var/lib/docker/containers), or mount it at the same path"
    )
