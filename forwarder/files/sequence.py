"""One log as a sequence of files: gzipped, rotated, then current.

The oldest file with unread bytes is always the one read, which also covers a late write to a
renamed file.
"""

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace

from forwarder.errors import describe
from forwarder.files.gunzip import BadGzip
from forwarder.files.identity import Lister, identify
from forwarder.files.log_file import LogCheckpoint, LogFile, Replaced, signature_of
from forwarder.files.rotated_names import Listed
from forwarder.telemetry import Stats

LINGER = 5.0  # seconds that a rotated or deleted file stays open for a late write
_PEEK_OVERLAP = 4096
_BYTES_PER_LINE = 150  # to estimate a loss, when the lines themselves cannot be seen
_unread: Callable[[LogFile], int] = attrgetter("unread")


class Chunk(NamedTuple):
    data: bytes
    starts_file: bool
    follows_gap: bool
    file: LogFile
    before: LogCheckpoint

    def rewind(self) -> None:
        """Makes these bytes unread again. `refresh` must follow."""
        self.file.checkpoint = self.before


class FileSequence:
    """Reads a log's current and rotated files as one stream, oldest first. Raises `OSError`."""

    def __init__(self, list_files: Lister, saved: list[LogCheckpoint], stats: Stats) -> None:
        self._list_files, self._stats = list_files, stats
        self.files = [LogFile(checkpoint) for checkpoint in saved]
        self._open_or_unread: list[LogFile] = []
        self._ends_in_gap = False
        self.counts_vanishing = False  # its writer may have gone on while it was closed
        self.changed = False  # the checkpoints differ from those last taken

    def take_checkpoints(self) -> list[LogCheckpoint]:
        self.changed = False
        return [file.checkpoint for file in self.files]

    @property
    def unread(self) -> int:
        return sum(map(_unread, self._open_or_unread))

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
            and (file.path is None or file.inode != file.checkpoint.signature[0])
        ]

    def refresh(self, skip: Callable[[Listed], bool] = lambda listed: False) -> None:
        """New files for which `skip` is true count as read."""
        for _ in range(5):
            with suppress(Replaced):  # it was rotated under us, so list again
                self._match_listing(skip)
                return

    def start_with(self, path: str, descriptor: int | None) -> None:
        """Takes over a file that was opened, or only seen, as it appeared. Before any `refresh`."""
        file = LogFile(LogCheckpoint(os.fsencode(path)), path)
        if descriptor is not None:
            file.checkpoint.signature = os.fstat(descriptor).st_ino, -1, 0
            file.take(descriptor)
        self.files.append(file)

    def read(self, limit: int) -> Chunk | None:
        """The next bytes, or None if there are none now."""
        for _ in range(2 * len(self.files) + 3):
            files = self._open_or_unread
            if len(files) > 1:
                # Newest first: a write to a newer file is then never seen before one to an older.
                for each in reversed(files):
                    if each.descriptor is not None and not each.compressed:
                        each.measure()
            file = next(filter(_unread, files), files[-1] if files else None)
            if file is None or (file.compressed and not file.unread):
                return None
            before = replace(file.checkpoint)
            starts_file = before.offset == before.hole
            if (
                starts_file
                and not (file.checkpoint.head_length or file.compressed)
                and file.descriptor
            ):
                file.measure()
                if file.checkpoint.head_length:
                    self.refresh()  # while it looked empty, it may have been copied and truncated
                    continue
            try:
                data = file.read(limit)
            except Replaced:
                file.close()
                file.checkpoint.signature = (file.checkpoint.signature[0], -1, 0)
                self.refresh()
                continue
            except BadGzip as error:
                lines = file.unread_lines_after(error)
                why = error.strerror or ""
                if lines is None:
                    file.checkpoint.size = file.checkpoint.offset
                    why += ", and how many lines that was cannot be known, so one is counted"
                self._lose(file, "unreadable", why, lines)
                continue
            if data:
                self.changed = True
                data = file.without_hole(data) if starts_file else data
                return Chunk(data, starts_file, starts_file and before.follows_gap, file, before)
            if not any(map(_unread, files)):
                return None
        return None

    def peek_ahead(self, limit: int) -> tuple[bytes, int]:
        """Unread bytes that no earlier call has shown, and how much there is up to their end."""
        before = 0
        for file in self._open_or_unread:
            if file.descriptor is not None and not file.compressed:
                file.measure()
                start = max(file.peeked_to - _PEEK_OVERLAP, file.checkpoint.offset)
                if max(file.peeked_to, start) < file.checkpoint.size:
                    data = file.peek(start, limit)
                    file.peeked_to = start + len(data)
                    return data, before + file.peeked_to - file.checkpoint.offset
            before += file.unread
        return b"", 0

    def close_finished(self, now: float, *, ended: bool = False) -> None:
        """Stops polling read files that nothing should write to. With `ended`, the current too.

        The last two stay open while they exist, so that a write to one is seen even then.
        """
        for file in self._open_or_unread:
            if file.unread:
                continue
            file.quiet_since = file.quiet_since or now
            superseded = file is not self.files[-1] and now - file.quiet_since > LINGER
            file.is_dormant = ended or superseded or file.compressed
        self._forget_unlisted()

    def abandon(self, file: LogFile, advice: str) -> None:
        """Closes a deleted file. Its unread bytes are lost, unless a gzipped copy has them."""
        if file.path is None:
            self._lose(file, "deleted_unread", advice, file.count_unread_lines())
        file.close()
        self._forget_unlisted()

    def spare_descriptors(self) -> None:
        """Closes what can be opened again. `refresh` then has to notice any growth."""
        for file in self.files:
            # Opening a half-read gzip file again would mean inflating it again.
            if not (file.compressed and file.unread and file.checkpoint.offset):
                file.close_if_listed()
        self._forget_unlisted()

    def skip_all(self) -> None:
        for file in self.files:
            file.close()
            file.skip_to_end()
        self._forget_unlisted()
        self.changed = False

    def start_afresh(self) -> None:
        """The current file is read from its start, and the rotated ones count as read."""
        self.close()
        self.files, self._open_or_unread = [], []
        self.refresh(skip=attrgetter("rotated"))

    def close(self) -> None:
        for file in self.files:
            file.close()

    def _forget_unlisted(self) -> None:
        last_two = self.files[-2:]
        for file in self.files:
            if file.is_dormant and file.descriptor is not None:
                if not file.compressed:
                    file.measure()
                file.is_dormant = not file.unread
                still_there = file.path and file.inode == file.checkpoint.signature[0]
                if file.is_dormant and (file.compressed or not still_there or file not in last_two):
                    file.close()
        kept = [file for file in self.files if file.path or file.descriptor is not None]
        self.changed |= len(kept) != len(self.files)
        self.files = kept
        self._open_or_unread = [
            file for file in kept if file.unread or not (file.descriptor is None or file.is_dormant)
        ]

    def _lose(self, file: LogFile, reason: str, why: str, lines: int | None = None) -> None:
        lines = max(1, lines or file.unread // _BYTES_PER_LINE)
        amount = f"about {file.unread} bytes" if file.unread > 1 else "the rest"
        path = os.fsdecode(file.checkpoint.path)
        self._stats.lose(lines, reason, f"{amount} of {path} could not be read: {why}")
        file.checkpoint.size = file.checkpoint.offset
        self._note_gap_after(file)

    def _note_gap_after(self, file: LogFile) -> None:
        later = self.files[self.files.index(file) + 1 :]
        if later:
            later[0].checkpoint.follows_gap = True
        self._ends_in_gap, self.changed = not later, True

    def _match_listing(self, skip: Callable[[Listed], bool]) -> None:
        known = self.files
        pairs = identify(self._list_files, known)
        listed_files = [file for _, file in pairs]
        gone = [file for file in known if file not in listed_files]
        newcomers = [file for file in listed_files if file not in known]
        current = listed_files[-1] if pairs and not pairs[-1][0].listed.rotated else None
        rotated_unseen = any(found.listed.rotated and file in newcomers for found, file in pairs)
        self.files = sorted(known + newcomers, key=lambda file: file is current)
        if newcomers and self._ends_in_gap:
            newcomers[0].checkpoint.follows_gap, self._ends_in_gap = True, False
        for (listed, _), file in pairs:
            file.path = listed.path
        try:
            for file in gone:
                file.path = None
                self._note_gone(file, rotated_unseen and file is known[-1], is_last=not pairs)
            for (listed, status), file in pairs:
                self._update(file, listed, status, file in newcomers and skip(listed))
        finally:
            self._forget_unlisted()

    def _update(self, file: LogFile, listed: Listed, status: os.stat_result, skip: bool) -> None:
        checkpoint, signature = file.checkpoint, signature_of(status)
        path = os.fsencode(listed.path)
        grown, renamed = checkpoint.signature != signature, checkpoint.path != path
        file.path, checkpoint.path, checkpoint.signature = listed.path, path, signature
        file.device = status.st_dev
        checkpoint.rotated, checkpoint.stamp = listed.rotated, listed.stamp
        self.changed |= renamed
        if not (grown or (file.unread and file.descriptor is None)):
            if not listed.rotated and not LogFile.descriptors_are_scarce():
                file.open()
            return
        try:
            file.measure()
        except (Replaced, OSError):
            checkpoint.signature = (signature[0], -1, 0)  # so that the next listing tries again
            raise
        if skip:
            file.skip_to_end()
        if LogFile.descriptors_are_scarce():
            file.close_if_listed()

    def _note_gone(self, file: LogFile, rotated_unseen: bool, *, is_last: bool) -> None:
        checkpoint = file.checkpoint
        if (
            checkpoint.size
            and not checkpoint.rotated
            and (file.descriptor is None or file.is_deleted())
        ):
            self._note_gap_after(file)  # it was not rotated, but written afresh
        if file.descriptor is not None:
            if not file.compressed:
                file.measure()
        elif is_last and self.counts_vanishing and not checkpoint.rotated:
            self._lose(
                file,
                "vanished",
                "it was deleted while the forwarder was stopped or out of descriptors, before its "
                "container was seen to end, so it may have had more lines than are counted",
            )
        elif file.unread or (rotated_unseen and not checkpoint.rotated and checkpoint.head_length):
            self._lose(
                file,
                "rotated_away",
                "it was deleted or truncated while it was not open here; keep more or larger "
                "rotated files (the kubelet's containerLogMaxFiles and containerLogMaxSize)",
            )


def explain(error: OSError) -> str:
    """An error in reading a log, with its remedy."""
    advice = {
        "EACCES": "give the forwarder's user or group read access",
        "EMFILE": "raise the limit on open files",
        "ENFILE": "raise the limit on open files",
    }.get(errno.errorcode.get(error.errno or 0, ""), "it is tried again")
    return f"{describe(error)}; {advice}"
