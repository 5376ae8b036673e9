"""One log as a sequence of files: gzipped, rotated, then current.

Each listing is matched against the files already known. An open file is known by its inode,
which cannot be reused while we hold it. Any other is known by its content. The oldest file with
unread bytes is always the one read, which also covers a late write to a renamed file.
"""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from forwarder.errors import describe
from forwarder.tail.log_file import LogFile, Mark, Replaced, Unreadable, signature_of
from forwarder.tail.rotated_names import Listed
from forwarder.telemetry import Stats

LINGER = 5.0  # seconds that a rotated or deleted file stays open for a late write
_COMPARED = 4096
_BYTES_PER_LINE = 150  # to estimate a loss, when the lines themselves cannot be seen


class Chunk(NamedTuple):
    data: bytes
    starts_file: bool


class FileSequence:
    """`list_files` gets the inodes of the known files. OSErrors are the caller's to report."""

    def __init__(
        self, list_files: Callable[[tuple[int, ...]], list[Listed]], saved: list[Mark], stats: Stats
    ) -> None:
        self._list_files, self._stats = list_files, stats
        self.files = [LogFile(mark) for mark in saved]
        self._open_or_unread: list[LogFile] = []
        self.changed = False  # the marks differ from those last taken

    def take_marks(self) -> list[Mark]:
        self.changed = False
        return [file.mark for file in self.files]

    @property
    def unread(self) -> int:
        return sum([file.unread for file in self._open_or_unread])

    @property
    def is_listed(self) -> bool:
        return any(file.path for file in self.files)

    @property
    def only_open_file(self) -> LogFile | None:
        """The current file, if its growth is the only thing to look out for."""
        files = self._open_or_unread
        if len(files) == 1 and files[0].descriptor is not None and not files[0].compressed:
            return files[0]
        return None

    @property
    def is_parked(self) -> bool:
        return not self._open_or_unread

    def held_deleted(self) -> list[LogFile]:
        """Files with unread bytes that only our descriptor keeps on the disk."""
        return [
            file
            for file in self._open_or_unread
            if file.unread
            and file.descriptor is not None
            and (file.path is None or file.inode != file.mark.signature[0])
        ]

    def refresh(self, skip: Callable[[Listed], bool] = lambda listed: False) -> None:
        """New files for which `skip` is true count as read."""
        for _ in range(5):
            with suppress(Replaced):  # it was rotated under us, so list again
                self._match_listing(skip)
                return

    def read(self, limit: int) -> Chunk | None:
        """The next bytes, or None if there are none now."""
        for _ in range(len(self.files) + 3):
            files = self._open_or_unread
            if len(files) > 1:
                # Newest first: a write to a newer file is then never seen before one to an older.
                for each in reversed(files):
                    if each.descriptor is not None and not each.compressed:
                        each.measure()
            file = next((file for file in files if file.unread), files[-1] if files else None)
            if file is None or (file.compressed and not file.unread):
                return None
            starts_file = file.mark.offset == 0
            try:
                data = file.read(limit)
            except Replaced:
                file.close()
                file.mark.signature = (0, 0, 0)
                self.refresh()
                continue
            except Unreadable as error:
                self._lose(file, "unreadable", str(error))
                continue
            if data:
                self.changed = True
                return Chunk(data, starts_file)
            if not any(other.unread for other in files):
                return None
        return None

    def close_finished(self, now: float, *, ended: bool = False) -> None:
        """Closes read files that nothing will write to. With `ended`, the current one too."""
        for file in self._open_or_unread:
            if file.unread:
                continue
            file.quiet_since = file.quiet_since or now
            superseded = file is not self.files[-1] and now - file.quiet_since > LINGER
            if ended or superseded or file.compressed:
                self._close(file)
        self._forget_unlisted()

    def let_go(self, file: LogFile, advice: str) -> None:
        """Closes a deleted file. Its unread bytes are lost, unless a gzipped copy has them."""
        file.close()
        if file.path is None:
            self._lose(file, "deleted_unread", advice)
        self._forget_unlisted()

    def spare_descriptors(self) -> None:
        """Closes what can be opened again. `refresh` then has to notice any growth."""
        for file in self._open_or_unread:
            if file.path and not (file.compressed and file.unread and file.mark.offset):
                self._close(file)
        self._forget_unlisted()

    def skip_all(self) -> None:
        for file in self.files:
            file.close()
            file.skip_to_end()
        self._forget_unlisted()
        self.changed = False

    def close(self) -> None:
        for file in self.files:
            file.close()

    def _close(self, file: LogFile) -> None:
        if (
            file.descriptor is not None
            and not file.compressed
            and file.inode != file.mark.signature[0]
        ):
            file.measure()
            if file.unread:
                return
        file.close()

    def _forget_unlisted(self) -> None:
        kept = [file for file in self.files if file.path or file.descriptor is not None]
        self.changed |= len(kept) != len(self.files)
        self.files = kept
        self._open_or_unread = [f for f in kept if f.unread or f.descriptor is not None]

    def _lose(self, file: LogFile, reason: str, why: str) -> None:
        lines = max(1, file.unread // _BYTES_PER_LINE)
        amount = f"about {file.unread} bytes" if file.unread > 1 else "the rest"
        path = os.fsdecode(file.mark.path)
        self._stats.lose(lines, reason, f"{amount} of {path} could not be read: {why}")
        file.mark.size = file.mark.offset
        self.changed = True

    def _match_listing(self, skip: Callable[[Listed], bool]) -> None:
        inodes = tuple(file.inode or file.mark.signature[0] for file in self.files)
        found = [
            (listed, status) for listed in self._list_files(inodes) if (status := _stat(listed))
        ]
        matched = self._match_by_inode(found)
        strangers = {
            index: LogFile(Mark(signature=signature_of(status)), listed.path)
            for index, (listed, status) in enumerate(found)
            if index not in matched
        }
        try:
            self._match_by_content(found, strangers, matched)
            for index, stranger in strangers.items():
                listed = found[index][0]
                if not listed.only_if_known and not self._is_fresh_copy(
                    stranger, listed, found, matched
                ):
                    matched[index] = LogFile(Mark())
        finally:
            for stranger in strangers.values():
                stranger.close()
        known, was_current = self.files, self.files[-1:]
        gone = [file for file in known if file not in matched.values()]
        newcomers = [matched[index] for index in sorted(matched) if matched[index] not in known]
        current = matched.get(len(found) - 1) if found and not found[-1][0].rotated else None
        self.files = sorted(known + newcomers, key=lambda file: file is current)
        for file in gone:
            file.path = None
        try:
            for index, file in matched.items():
                self._place(file, *found[index], skip(found[index][0]) and file in newcomers)
            for file in gone:
                self._note_gone(
                    file, file in was_current and any(f.mark.rotated for f in newcomers)
                )
        finally:
            self._forget_unlisted()

    def _match_by_inode(self, found: list[tuple[Listed, os.stat_result]]) -> dict[int, LogFile]:
        matched: dict[int, LogFile] = {}
        for file in self.files:
            for index, (listed, status) in enumerate(found):
                if index in matched:
                    continue
                if file.descriptor is not None and file.inode == status.st_ino:
                    unchanged = file.compressed or file.mark.signature == signature_of(status)
                    if unchanged or file.holds(file.mark):
                        matched[index] = file
                    else:
                        file.close()  # truncated: a copy may have its bytes
                    break
                same_stamp = listed.stamp and listed.stamp == file.mark.stamp
                if same_stamp or file.mark.signature == signature_of(status):
                    matched[index] = file
                    break
        return matched

    def _match_by_content(
        self,
        found: list[tuple[Listed, os.stat_result]],
        strangers: dict[int, LogFile],
        matched: dict[int, LogFile],
    ) -> None:
        for file in self.files:
            mark = file.mark
            if file in matched.values() or (file.descriptor is not None and not file.is_deleted()):
                continue
            if file.descriptor is not None and not file.compressed:
                file.measure()
            for index, stranger in strangers.items():
                listed, status = found[index]
                same_inode = status.st_ino == mark.signature[0]
                # A rotated file becomes current again only if the kubelet renames it back.
                possible = same_inode or (listed.rotated and not mark.stamp) or not mark.rotated
                if possible and mark.head_length and stranger.holds(mark):
                    if not stranger.compressed and not listed.rotated:
                        file.close()  # replaced by a longer copy, which is the one to follow
                    matched[index] = file
                    strangers.pop(index).close()
                    break

    @staticmethod
    def _is_fresh_copy(
        stranger: LogFile,
        listed: Listed,
        found: list[tuple[Listed, os.stat_result]],
        matched: dict[int, LogFile],
    ) -> bool:
        """Copy-and-truncate is between its two steps, so the original still has these bytes."""
        original = matched.get(len(found) - 1)
        if not listed.rotated or found[-1][0].rotated or original is None or original.path is None:
            return False
        size = stranger.mark.signature[1]
        length = min(size, _COMPARED)
        return not listed.path.endswith(".gz") and all(
            stranger.peek(at, length) == original.peek(at, length) for at in (0, size - length)
        )

    def _place(self, file: LogFile, listed: Listed, status: os.stat_result, skip: bool) -> None:
        mark, signature = file.mark, signature_of(status)
        path = os.fsencode(listed.path)
        grown, renamed = mark.signature != signature, mark.path != path
        file.path, mark.path, mark.signature = listed.path, path, signature
        mark.rotated, mark.stamp = listed.rotated, listed.stamp
        self.changed |= renamed
        if not (grown or (file.unread and file.descriptor is None)):
            if not listed.rotated and not LogFile.descriptors_are_scarce():
                file.open()
            return
        try:
            file.measure()
        except (Replaced, OSError):
            mark.signature = (signature[0], -1, 0)  # so that the next listing tries again
            raise
        if skip:
            file.skip_to_end()
        if LogFile.descriptors_are_scarce():
            self._close(file)

    def _note_gone(self, file: LogFile, outran_us: bool) -> None:
        if file.descriptor is not None:
            if not file.compressed:
                file.measure()
        elif file.unread or (outran_us and not file.mark.rotated and file.mark.head_length):
            self._lose(
                file,
                "rotated_away",
                "it was deleted or truncated while it was not open here; keep more or larger "
                "rotated files (the kubelet's containerLogMaxFiles and containerLogMaxSize)",
            )


def _stat(listed: Listed) -> os.stat_result | None:
    try:
        status = os.stat(listed.path)
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(listed.path):
            return None
        raise Replaced from None
    return status if stat.S_ISREG(status.st_mode) else None


def explain(error: OSError) -> str:
    """An error in reading a log, with its remedy."""
    advice = {
        "EACCES": "give the forwarder's user or group read access",
        "EMFILE": "raise the limit on open files",
        "ENFILE": "raise the limit on open files",
    }.get(errno.errorcode.get(error.errno or 0, ""), "it is tried again")
    return f"{describe(error)}; {advice}"
