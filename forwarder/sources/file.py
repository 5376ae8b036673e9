"""The `file` source: plain text and JSON lines, followed across rotation."""

import glob
import os
import re
import time
from typing import Annotated

from forwarder.errors import ForwarderError
from forwarder.follow.lines import LinesConfig, LogFollower, SavedLog
from forwarder.follow.turns import Turns
from forwarder.formats.encodings import is_binary
from forwarder.formats.metric_lines import MetricRequest
from forwarder.formats.terminal import valid_text
from forwarder.plugin import Origin, Source, SourceContext, doc
from forwarder.tail.rotated_names import FolderIndex, Listed, base_name
from forwarder.tail.sequence import LINGER

_RESCAN_INTERVAL = 0.5
_RESCAN_SHARE = 0.05  # of the time, at most, so a huge tree is scanned less often
_SNIFF_LENGTH = 4096


class FileSourceConfig(LinesConfig, frozen=True, kw_only=True):
    path: Annotated[
        list[str], doc("Files, folders or globs; `**` crosses folders. Rotations are followed.")
    ]


class _PlainLog(LogFollower):
    def __init__(self, path: str, tag: str, source: "FileSource", saved: SavedLog | None) -> None:
        context = source.context
        origin = Origin(source=context.name, tag=valid_text(tag), path=valid_text(path))
        request = MetricRequest.from_config(context.runtime.metrics)
        super().__init__(path, self._list, origin, request, "auto", source.config, context, saved)
        self._source, self._is_new = source, saved is None
        self._unlisted_since: float | None = None

    def _list(self, inodes: tuple[int, ...]) -> list[Listed]:
        folder, name = os.path.split(self.key)
        return self._source.index_of(folder).sequence(name, inodes)

    def skips(self, listed: Listed) -> bool:
        """Rotations from before we first saw the log are read only if the config names them."""
        return self._is_new and listed.path not in self._source.matched

    def refresh(self) -> None:
        super().refresh()
        self._is_new = self._is_new and self.failed

    def has_ended(self, now: float) -> bool:
        self._unlisted_since = None if self.files.is_listed else self._unlisted_since or now
        return self._unlisted_since is not None and now - self._unlisted_since > LINGER

    def is_about_to_vanish(self) -> bool:
        return bool(self.files.held_deleted())

    def can_rest(self) -> bool:
        return self._unlisted_since is None


class FileSource(Source[FileSourceConfig]):
    Config = FileSourceConfig

    def __init__(self, config: FileSourceConfig, context: SourceContext) -> None:
        super().__init__(config, context)
        self.turns: Turns[_PlainLog] = Turns(config, context, self.discover)
        self.matched: dict[str, str] = {}  # each path, and the folder that its tag is relative to
        self._saved: dict[str, SavedLog] = context.load(kind=SavedLog)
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
            self.context.warn("no_files", f"{nothing}; check `path` if one should")
        self.turns.run()

    def close(self) -> None:
        self.turns.close()

    def tag_of(self, path: str, root: str) -> str:
        return ".".join(("file", self.context.name, *os.path.relpath(path, root).split(os.sep)))

    def index_of(self, folder: str) -> FolderIndex:
        """During a scan, the logs of one folder share its listing."""
        index = self._indexes.get(folder) if self._indexes is not None else None
        if index is None or not index.is_current():
            index = FolderIndex(folder)
            if self._indexes is not None:
                self._indexes[folder] = index
        return index

    def _match(self) -> dict[str, str]:
        runtime = self.context.runtime
        own_state = os.path.join(os.path.realpath(runtime.store.folder), "")
        own_outputs = {os.path.join(p.parent, base_name(p.name)) for p in runtime.outputs}
        matched = {}
        for pattern in self.config.path:
            pattern = os.path.abspath(os.path.expanduser(pattern))
            if os.path.isfile(pattern):
                root, pattern = os.path.dirname(pattern), glob.escape(pattern)
            elif os.path.isdir(pattern):
                root, pattern = pattern, os.path.join(glob.escape(pattern), "**")
            else:
                root = os.path.dirname(re.split(r"[*?\[]", pattern)[0])
            for path in glob.iglob(pattern, recursive=True):
                if path not in self.matched:
                    folder, name = os.path.split(os.path.realpath(path))
                    is_ours = os.path.join(folder, base_name(name)) in own_outputs
                    if is_ours or f"{folder}/".startswith(own_state) or not os.path.isfile(path):
                        continue
                matched[path] = root
        return matched

    def discover(self, now: float) -> None:
        if now < self._next_scan:
            return
        started = time.monotonic()
        self.matched, self._indexes = self._match(), {}
        try:
            self._scan()
        finally:
            self._indexes = None
        pause = max(_RESCAN_INTERVAL, (time.monotonic() - started) / _RESCAN_SHARE)
        self._next_scan = time.monotonic() + pause

    def _scan(self) -> None:
        followers = self.turns.followers
        roots = {_current_name(path): root for path, root in self.matched.items()}
        for path in list(self._saved):
            # A folder that is missing may be a mount that is late, so its positions are kept.
            if path in roots or (os.path.isdir(os.path.dirname(path)) and not os.path.exists(path)):
                self._follow(path, roots.get(path, os.path.dirname(path)))
        for follower in followers.values():
            follower.refresh()
        claimed = {file.path for follower in followers.values() for file in follower.files.files}
        for path, root in sorted(self.matched.items()):
            current = _current_name(path)
            if path not in claimed and current not in followers and self._is_text(path):
                self._follow(current, root).refresh()

    def _follow(self, path: str, root: str) -> _PlainLog:
        follower = _PlainLog(path, self.tag_of(path, root), self, self._saved.pop(path, None))
        self.turns.followers[path] = follower
        return follower

    def _is_text(self, path: str) -> bool:
        if path.endswith(".gz"):
            return True
        try:
            with open(
                path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)
            ) as file:
                head = file.read(_SNIFF_LENGTH)
        except OSError:
            return True  # its follower reports the error
        if binary := is_binary(head):
            self.context.warn("not_text", f"{path} is not text, so it is left out; narrow `path`")
        return not binary


def _current_name(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, base_name(name))
