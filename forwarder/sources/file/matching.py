"""Which files the source's `path` means."""

import glob
import os
import re
import stat
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from forwarder.component.runtime import Runtime
from forwarder.files.folders.local import leads_to_folder
from forwarder.files.gunzip import GZIP_MAGIC, plain_head
from forwarder.files.rotated_names import base_name
from forwarder.lines.encodings import is_binary, to_text

_SNIFF_LENGTH = 4096


class Match(NamedTuple):
    root: str  # the folder that its tag is relative to
    device: int
    inode: int
    is_linked: bool
    written: tuple[int, int]  # its size and time


def match_files(patterns: list[str], runtime: Runtime, known: dict[str, Match]) -> dict[str, Match]:
    """Regular files, but none of our own. `known` is the last result, which spares work."""
    own_state = os.path.join(os.path.realpath(runtime.store.folder), "")
    own_outputs = {os.path.join(path.parent, base_name(path.name)) for path in runtime.outputs}
    matched = {}
    for root, pattern in map(_rooted, patterns):
        for path in _expand(pattern):
            try:
                status = os.stat(path)
            except OSError:
                continue
            if not stat.S_ISREG(status.st_mode):
                continue
            written = status.st_size, status.st_mtime_ns
            if (before := known.get(path)) and before.inode == status.st_ino:
                is_same = before.written == written
                matched[path] = before if is_same else before._replace(written=written)
                continue
            real = os.path.realpath(path)
            if not real.startswith(own_state) and unrotated(real) not in own_outputs:
                is_linked = real != os.path.join(
                    os.path.realpath(root), os.path.relpath(path, root)
                )
                matched[path] = Match(root, status.st_dev, status.st_ino, is_linked, written)
    return matched


def has_its_folder(pattern: str) -> bool:
    """It is a glob or a folder that could well be empty, rather than a name with a typo."""
    root, expanded = _rooted(pattern)
    return bool(re.search(r"[*?\[]", expanded)) and os.path.isdir(root)


def _expand(pattern: str) -> Iterator[str]:
    """As `glob` does, but `**` enters each folder once, however the links run."""
    head, stars, rest = f"{pattern}/".partition("/**/")
    if not stars:
        yield from glob.iglob(pattern)
        return
    for top in glob.iglob(head or "/"):
        for folder in _folders_under(top):
            yield from _expand(os.path.join(glob.escape(folder), rest.rstrip("/") or "*"))


def _folders_under(top: str) -> Iterator[str]:
    waiting, seen = deque([top]), set()
    while waiting:
        folder = waiting.popleft()
        with suppress(OSError):
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            with os.scandir(folder) as entries:
                for entry in entries:
                    if not entry.name.startswith(".") and leads_to_folder(entry):
                        # Links wait until last, so that a folder is found by its own name.
                        (waiting.append if entry.is_symlink() else waiting.appendleft)(entry.path)
            yield folder


def _rooted(pattern: str) -> tuple[str, str]:
    pattern = os.path.abspath(os.path.expanduser(pattern))
    if os.path.isfile(pattern):
        return os.path.dirname(pattern), glob.escape(pattern)
    if os.path.isdir(pattern):
        return pattern, os.path.join(glob.escape(pattern), "**")
    return os.path.dirname(re.split(r"[*?\[]", pattern)[0]), pattern


def unrotated(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, base_name(name))


def log_of(path: str, known_logs: Collection[str]) -> str:
    """The current file of the log that `path` belongs to.

    `workerlog.0` and `workerlog.1` are two logs, unless there is or was a `workerlog`.
    """
    base = unrotated(path)
    is_rotation = base in known_logs or path.endswith(".gz") or os.path.exists(base)
    return base if is_rotation and path not in known_logs else path


def holds_text(path: str) -> bool | None:
    """None while it is empty or cannot be read."""
    return not is_binary(head) if (head := _head_of(path)) else None


def has_become_text(path: str) -> bool:
    """The stricter test, since a binary file that is half written can pass `holds_text`."""
    head = _head_of(path)
    has_line = b"\n" in head or len(head) == _SNIFF_LENGTH
    return has_line and "\0" not in to_text(head) and not is_binary(head)


def _head_of(path: str) -> bytes:
    try:
        with open(
            path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
        ) as file:
            head = file.read(_SNIFF_LENGTH)
    except OSError:
        return b""
    if path.endswith(".gz"):
        return plain_head(head)[:_SNIFF_LENGTH] if head.startswith(GZIP_MAGIC) else b""
    return head
