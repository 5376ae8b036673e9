"""Lists and reads a folder on this machine that the operator named. Its symlinks are followed."""

import errno
import os
import stat
from collections.abc import Callable
from pathlib import Path

from forwarder.files.folders.base import (
    MAX_DEPTH,
    MAX_ENTRIES,
    MAX_FILES,
    File,
    FileInfo,
    Folder,
    Listing,
    too_deep,
    too_many,
)
from forwarder.text import valid_text

GONE = (FileNotFoundError, NotADirectoryError)
_LISTABLE = os.O_RDONLY | os.O_DIRECTORY
_MAX_PROBLEMS = 10


def _info(path: str, status: os.stat_result) -> FileInfo:
    return FileInfo(path, status.st_size, status.st_mtime_ns, status.st_ino)


def leads_to_folder(entry: os.DirEntry[str]) -> bool:
    """`is_dir` would raise for a link that loops, or that leads where we may not look."""
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def not_regular(location: str) -> OSError:
    return OSError(errno.EINVAL, "Not a regular file", location)


class LocalFile(File):
    def __init__(self, path: str, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor

    def info(self) -> FileInfo:
        return _info(self._path, os.fstat(self._descriptor))

    def read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset)
        # FUSE and network file systems may return less than there is.
        while 0 < len(data) < size and (
            more := os.pread(self._descriptor, size - len(data), offset + len(data))
        ):
            data += more
        return data

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)


class LocalFolder(Folder):
    def __init__(self, path: str | Path) -> None:
        self.location = os.path.abspath(os.path.expanduser(path))

    def walk(
        self, wanted: Callable[[str], bool] = lambda name: True, max_depth: int = MAX_DEPTH
    ) -> Listing:
        return Walk(self, wanted, max_depth, follows_links=True).run(
            lambda: os.open(self.location, os.O_PATH)
        )

    def stat(self, path: str) -> FileInfo | None:
        try:
            status = os.stat(self.locate(path))
        except GONE:
            return None
        if not stat.S_ISREG(status.st_mode):
            raise not_regular(self.locate(path))
        return _info(path, status)

    def open(self, path: str) -> File:
        self.stat(path)  # merely opening a FIFO or a device has effects
        return LocalFile(path, os.open(self.locate(path), os.O_RDONLY | os.O_NONBLOCK))


class _Full(Exception):
    pass


class Walk:
    """One listing. It descends by descriptor, so that no folder can be swapped for a symlink."""

    def __init__(
        self,
        folder: Folder,
        wanted: Callable[[str], bool],
        max_depth: int,
        *,
        follows_links: bool,
        max_files: int = MAX_FILES,
        max_entries: int = MAX_ENTRIES,
    ) -> None:
        self._folder, self._wanted, self._max_depth = folder, wanted, max_depth
        self._follows_links = follows_links
        self._max_files, self._max_entries = max_files, max_entries
        self._listing = Listing()
        self._entries = 0
        self._links: list[tuple[str, int]] = []
        self._seen: set[tuple[int, int]] = set()

    def run(self, open_root: Callable[[], int]) -> Listing:
        try:
            root = open_root()
            try:
                self._visit_root(root)
            finally:
                os.close(root)
        except GONE:
            self._listing.exists = False
        except OSError as error:
            self._failed("", error)
        except _Full as full:
            self._listing.problems.append(str(full))
        self._listing.files.sort()
        return self._listing

    def _visit_root(self, root: int) -> None:
        status = os.fstat(root)
        if stat.S_ISREG(status.st_mode):
            self._add("", status)
            return
        if not stat.S_ISDIR(status.st_mode):
            raise OSError(errno.EINVAL, "Neither a folder nor a regular file")
        self._visit(os.open(".", _LISTABLE, dir_fd=root), "", 0)
        # Links come last, so that what is also there under its own name is listed under that.
        for path, depth in self._links:
            try:
                status = os.stat(path, dir_fd=root)
                if (status.st_dev, status.st_ino) in self._seen:
                    continue
                if stat.S_ISDIR(status.st_mode) and self._may_enter(path, depth):
                    self._visit(os.open(path, _LISTABLE, dir_fd=root), path + "/", depth + 1)
                elif stat.S_ISREG(status.st_mode) and self._wanted(os.path.basename(path)):
                    self._add(path, status)
            except OSError as error:
                self._failed(path, error)

    def _visit(self, descriptor: int, prefix: str, depth: int) -> None:
        try:
            status = os.fstat(descriptor)
            if (status.st_dev, status.st_ino) in self._seen and self._links:
                return
            self._seen.add((status.st_dev, status.st_ino))
            for name in sorted(self._scan(descriptor, prefix, depth)):
                if self._may_enter(prefix + name, depth):
                    try:
                        inner = os.open(name, _LISTABLE | os.O_NOFOLLOW, dir_fd=descriptor)
                        self._visit(inner, f"{prefix}{name}/", depth + 1)
                    except OSError as error:
                        self._failed(prefix + name, error)
        finally:
            os.close(descriptor)

    def _scan(self, descriptor: int, prefix: str, depth: int) -> list[str]:
        """Adds one folder's files, and returns the names of its folders."""
        folders = []
        with os.scandir(descriptor) as entries:
            for entry in entries:
                self._entries += 1
                if self._entries > self._max_entries:
                    raise _Full(too_many(self._folder.location, self._max_entries, "entries"))
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.name)
                elif entry.is_symlink():
                    if self._follows_links:
                        self._links.append((prefix + entry.name, depth))
                elif self._wanted(entry.name):
                    try:
                        status = entry.stat(follow_symlinks=False)
                    except OSError as error:
                        self._failed(prefix + entry.name, error)
                        continue
                    if stat.S_ISREG(status.st_mode):
                        self._add(prefix + entry.name, status)
        return folders

    def _may_enter(self, path: str, depth: int) -> bool:
        if depth >= MAX_DEPTH:
            self._problem(too_deep(self._folder.locate(path)))
        return depth < min(self._max_depth, MAX_DEPTH)

    def _add(self, path: str, status: os.stat_result) -> None:
        if len(self._listing.files) >= self._max_files:
            raise _Full(too_many(self._folder.location, self._max_files, "files to follow"))
        self._seen.add((status.st_dev, status.st_ino))
        self._listing.files.append(_info(path, status))

    def _failed(self, path: str, error: OSError) -> None:
        if not isinstance(error, GONE):
            self._problem(
                f"cannot read {self._folder.locate(path)} ({error.strerror}); "
                "check the path, its permissions and its mount"
            )

    def _problem(self, message: str) -> None:
        if len(self._listing.problems) < _MAX_PROBLEMS:
            self._listing.problems.append(valid_text(message))
