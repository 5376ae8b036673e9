"""Gives each matching log a follower, once, however many names it has or gets."""

import os
import time
from collections import ChainMap
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Annotated

from msgspec.structs import replace

from forwarder.errors import ForwarderError
from forwarder.files.config import LinesConfig
from forwarder.files.log_file import is_file_of
from forwarder.files.rotated_names import FolderIndex, Listed
from forwarder.files.saved_log import SavedLog, load_saved_logs
from forwarder.files.scheduler import Scheduler
from forwarder.plugin import Source, SourceContext, doc
from forwarder.sources.file.matching import (
    Match,
    has_become_text,
    has_its_folder,
    holds_text,
    log_of,
    match_files,
)
from forwarder.sources.file.plain_log import PlainLog, list_log, warn_not_text

_RESCAN_INTERVAL = 0.5
_RESCAN_SHARE = 0.05  # of the time, at most, so a huge tree is scanned less often
_HAS_RUN = "has_run"  # a key of the saved state; the others are absolute paths


class FileSourceConfig(LinesConfig, frozen=True, kw_only=True):
    path: Annotated[
        list[str],
        doc(
            "Files, folders or globs; `**` crosses folders. Rotations are followed, but those from "
            "before the first start are read only if they match."
        ),
    ]


class FileSource(Source[FileSourceConfig]):
    Config = FileSourceConfig
    holds_runs = False  # a log that crashes is a trial, even if no metrics are asked for

    def __init__(self, config: FileSourceConfig, context: SourceContext) -> None:
        super().__init__(config, context)
        self.scheduler: Scheduler[PlainLog] = Scheduler(config, context, self.discover)
        self._matched: dict[str, Match] = {}
        self._saved = load_saved_logs(context, "/")
        # If the state was lost, old rotations may hold unread lines: repeat rather than skip.
        self._has_run = bool(context.load(_HAS_RUN)) or context.runtime.store.has_lost_state
        self._not_text: dict[str, Match] = {}
        self._indexes: dict[str, FolderIndex] | None = None
        self._next_scan = 0.0

    def check(self) -> str:
        paths = self._match()
        for path in paths:
            if not os.access(path, os.R_OK):
                raise ForwarderError(f"cannot read {path}; give the forwarder's user read access")
        return f"{len(paths)} files match" if paths else "no file matches yet"

    def run(self) -> None:
        if not self._match():
            nothing = f"no file matches {', '.join(self.config.path)}"
            if self.context.once and not any(map(has_its_folder, self.config.path)):
                raise ForwarderError(f"{nothing}; correct `path`")
            self.context.warn("no_files", f"{nothing}; check `path` if one should")
        self.scheduler.run()

    def close(self) -> None:
        self.scheduler.close()

    def tag_of(self, path: str, root: str) -> str:
        return ".".join(("file", self.context.name, *os.path.relpath(path, root).split(os.sep)))

    def root_of(self, root: str) -> str:
        """The folder that the user follows, given the one above a path's first wildcard."""
        return root

    def discover(self, now: float) -> None:
        if now < self._next_scan:
            return
        started = time.monotonic()
        self._indexes = {}
        try:
            self._scan(self._match())
        finally:
            self._indexes = None
        for follower in self.scheduler.followers.values():
            follower.settle(now)
        pause = max(_RESCAN_INTERVAL, (time.monotonic() - started) / _RESCAN_SHARE)
        self._next_scan = time.monotonic() + pause

    def _match(self) -> dict[str, Match]:
        self._matched = match_files(self.config.path, self.context.runtime, self._matched)
        return self._matched

    def _index_of(self, folder: str) -> FolderIndex:
        """During a scan, the logs of one folder share its listing."""
        index = self._indexes.get(folder) if self._indexes is not None else None
        if index is None or not index.is_current():
            index = FolderIndex(folder)
            if self._indexes is not None:
                self._indexes[folder] = index
        return index

    def _scan(self, matched: dict[str, Match]) -> None:
        followers = self.scheduler.followers
        known = ChainMap[str, object](followers, self._saved)  # type: ignore[arg-type]
        self._follow_moves(matched, {path: log.saved for path, log in followers.items()})
        roots = (
            {log_of(path, known): match.root for path, match in matched.items()}
            if self._saved
            else {}
        )
        for path in list(self._saved):
            folder = os.path.dirname(path)
            # A folder that is missing may be a mount that is late, so its positions are kept.
            if path in roots or (os.path.isdir(folder) and not os.path.exists(path)):
                self._follow(path, roots.get(path, folder))
        for follower in followers.values():
            follower.refresh()
        claimed = _files_of(followers.values())
        self._not_text = {p: m for p, m in self._not_text.items() if p in matched}
        for path, match in sorted(matched.items(), key=lambda item: (item[1].is_linked, item[0])):
            if (match.device, match.inode) in claimed or self._not_text.get(path) == match:
                continue
            if (current := log_of(path, known)) in followers:
                continue
            was_not_text = path in self._not_text
            if not self._is_text(path, match):
                continue
            follower = self._follow(current, match.root)
            is_old = attrgetter("rotated") if was_not_text else partial(self._is_history, current)
            follower.refresh(skip=is_old)
            claimed |= _files_of([follower])
        if not self._has_run:
            self._has_run = True
            for follower in followers.values():
                follower.stage([])
            self.context.save({_HAS_RUN: True})

    def _is_text(self, path: str, match: Match) -> bool:
        """A file that is not text is reported once, and looked at again whenever it changes."""
        if self._not_text.pop(path, None):
            is_text = has_become_text(path)
        elif not (is_text := holds_text(path) is not False):
            warn_not_text(self.context, path)
        if not is_text:
            self._not_text[path] = match
        return is_text

    def _is_history(self, current: str, file: Listed) -> bool:
        """Whether a file is from before the first start, and `path` does not ask for it."""
        return not self._has_run and (file.path if file.rotated else current) not in self._matched

    def _is_followed(self, path: str) -> bool:
        status, followers = os.stat(path), self.scheduler.followers
        return path in followers or (status.st_dev, status.st_ino) in _files_of(followers.values())

    def _follow_moves(self, matched: dict[str, Match], followed: dict[str, SavedLog]) -> None:
        """A log whose folder was renamed, or whose link went, goes on under its new path."""
        states = followed | self._saved
        missing = {
            saved.checkpoints[-1].signature[0]: path
            for path, saved in states.items()
            if saved.checkpoints and path not in matched
        }
        for path, match in matched.items() if missing else ():
            old = missing.get(match.inode)
            if old is None or path in states or os.path.dirname(old) == os.path.dirname(path):
                continue
            with suppress(OSError):
                if is_file_of(states[old].checkpoints[-1], path):
                    del missing[match.inode]
                    self._saved.pop(old, None)
                    if follower := self.scheduler.followers.pop(old, None):
                        follower.close()
                    self._move_state(old, path, states[old])

    def _move_state(self, old: str, new: str, saved: SavedLog) -> None:
        stored = self.context.load_one(old, SavedLog) or saved
        self._saved[new] = replace(saved, spooled=stored.spooled)
        self.context.save({old: None, new: replace(self._saved[new], decoder=stored.decoder)})

    def _follow(self, path: str, root: str) -> PlainLog:
        saved, tag = self._saved.pop(path, None), self.tag_of(path, root)
        list_files = partial(list_log, path, self._index_of, self._is_followed)
        follower = PlainLog(
            path,
            self.root_of(root),
            tag,
            list_files,
            self.config,
            self.context,
            saved,
            among_runs=self.holds_runs,
        )
        self.scheduler.followers[path] = follower
        return follower


def _files_of(logs: Iterable[PlainLog]) -> set[tuple[int, int]]:
    """The device and inode of each file that these logs list."""
    files = (file for log in logs for file in log.files.files if file.path)
    return {(file.device, file.checkpoint.signature[0]) for file in files}
