"""Follows the journal, and commits its cursor together with the records."""

import os
import time
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec.structs import replace

from forwarder.errors import describe
from forwarder.lines.metrics.request import MetricRequest
from forwarder.lines.records import RecordDecoder
from forwarder.plugin import (
    ForwarderError,
    Invalid,
    Origin,
    Source,
    SourceConfig,
    SourceContext,
    doc,
)
from forwarder.sources.journald.kernel import KernelEvents
from forwarder.sources.journald.libsystemd import DAMAGED, USUAL_FOLDERS, Journal, is_root
from forwarder.sources.journald.records import is_kernel, to_record

_BATCH_ENTRIES, _BATCH_BYTES = 1000, 1 << 20
_WAIT = 0.5
_PAUSE = 0.05  # so that a busy journal is read in batches, and not an entry at a time
_REOPEN_EVERY = 60.0  # a folder of journals that appears later is found only by opening
_WAIT_FOR_PODS = 5.0
_UNIT_TYPES = ("service", "scope", "slice", "socket", "timer", "mount", "target", "path", "swap")


class JournaldConfig(SourceConfig, frozen=True, kw_only=True):
    """Reads systemd's journal. With neither `units` nor `kernel`, it reads every entry."""

    path: Annotated[
        Path,
        doc(
            "A folder of journal files, or the root of a file system that has them in "
            "`var/log/journal` or `run/log/journal`."
        ),
    ] = Path("/")
    units: Annotated[list[str], doc("Read only these units. `.service` may be left off.")] = []
    kernel: Annotated[
        bool | None, doc("Read the kernel's messages. Unset, it is true unless `units` is set.")
    ] = None
    start_at: Annotated[
        Literal["beginning", "end"], doc("Where to start when there is no saved cursor.")
    ] = "beginning"
    proc_path: Annotated[
        Path | None,
        doc("The node's /proc, to find an Xid error's pod. Unset: `/host/proc`, else `/proc`."),
    ] = None

    def __post_init__(self) -> None:
        for unit in self.units:
            if not unit or any(sign in unit for sign in "*?[, "):
                raise Invalid(f"{unit!r} is not a unit; list whole names, as in [kubelet]", "units")


class JournaldSource(Source[JournaldConfig]):
    Config = JournaldConfig

    def __init__(self, config: JournaldConfig, context: SourceContext) -> None:
        super().__init__(config, context)
        proc = config.proc_path or Path("/host/proc" if os.path.isdir("/host/proc") else "/proc")
        self._kernel = KernelEvents(context.name, context.runtime.cluster, proc)
        self._reads_kernel = not config.units if config.kernel is None else config.kernel
        self._cursor: str | None = context.load("cursor").get("cursor")
        self._is_first_open = True

    def check(self) -> str:
        count = self._count_files()
        with closing(Journal(self.config.path)) as journal:
            journal.select(self._alternatives())
            if journal.last_cursor() is None:
                return f"none of {count} journal files has an entry for it yet; check `units`"
        return f"reads {count} journal files under {self.config.path}"

    def run(self) -> None:
        if cluster := self.context.runtime.cluster:
            cluster.wait_until_synced(_WAIT_FOR_PODS)
        while not self.context.stopping:
            self._count_files()
            with closing(Journal(self.config.path)) as journal:
                self._position(journal)
                self._follow(journal)
            if self.context.once:
                return

    def _count_files(self) -> int:
        """Raises unless all can be read, since libsystemd passes over the others in silence."""
        path = self.config.path
        folders = [path / each for each in USUAL_FOLDERS] if is_root(path) else [path]
        files = [f for each in folders for at in ("", "*/") for f in each.glob(f"{at}*.journal*")]
        if not files:
            raise ForwarderError(
                f"there are no journal files in {' or '.join(map(str, folders))}; set `path` to "
                "the node's /var/log/journal or /run/log/journal, and mount it"
            )
        if denied := [file for file in files if file.exists() and not os.access(file, os.R_OK)]:
            raise ForwarderError(f"cannot read {denied[0]}; join the group systemd-journal")
        return len(files)

    def _alternatives(self) -> list[list[str]]:
        names = [
            unit if unit.rpartition(".")[2] in _UNIT_TYPES else f"{unit}.service"
            for unit in self.config.units
        ]
        return [
            *([f"_SYSTEMD_UNIT={name}"] for name in names),
            *(["_PID=1", f"UNIT={name}"] for name in names),
            *([["_TRANSPORT=kernel"]] if names and self._reads_kernel else []),
        ]

    def _position(self, journal: Journal) -> None:
        if self._cursor is None and self.config.start_at == "end":
            self._cursor = journal.last_cursor() or ""
            self.context.save({"cursor": self._cursor})
        elif self._cursor and not journal.seek(self._cursor) and journal.next():
            self._report_gap(self._cursor, journal.cursor())
        journal.select(self._alternatives())
        journal.seek(self._cursor or None)

    def _report_gap(self, last_read: str, oldest: str) -> None:
        """In a cursor, `s` is the ID of journald's sequence, and `i` the entry's number in it."""
        old, new = (dict(part.split("=") for part in c.split(";")) for c in (last_read, oldest))
        missed = int(new["i"], 16) - int(old["i"], 16) - 1
        if old["s"] != new["s"] or missed <= 0:
            return
        advice = "raise SystemMaxUse or RuntimeMaxUse in journald.conf"
        if not self.config.units:
            self.context.lost(missed, "rotated_away", f"journald deleted them unread; {advice}")
        elif self._is_first_open:
            said = f"journald deleted {missed} entries that may include unread ones"
            self.context.warn("rotated_away", f"{said}; {advice}")

    def _follow(self, journal: Journal) -> None:
        """Reads until it is time to open the journal afresh."""
        context, reopen_at = self.context, time.monotonic() + _REOPEN_EVERY
        self._is_first_open = False
        while not context.stopping:
            if self._read(journal):
                continue
            if context.once or not context.sleep(_PAUSE) or time.monotonic() > reopen_at:
                return
            try:
                journal.wait(_WAIT)
            except OSError:  # inotify has run out, so opening it again is the way to see new files
                context.sleep(_WAIT)
                return

    def _read(self, journal: Journal) -> bool:
        """Emits the next entries. Returns whether there were any."""
        entries: list[tuple[Origin, tuple[int, dict[str, Any]]]] = []
        cursor, size, count = None, 0, 0
        while count < _BATCH_ENTRIES and size < _BATCH_BYTES and journal.next():
            count += 1
            try:
                cursor = journal.cursor()  # first, so that a damaged entry is counted only once
                time_ns, fields = journal.time_ns(), journal.fields()
            except OSError as error:
                if error.errno not in DAMAGED:
                    raise
                advice = "check the files with `journalctl --verify`"
                self.context.lost(1, "unreadable", f"a journal entry: {describe(error)}; {advice}")
                continue
            size += sum(map(len, fields.values()))
            if self._reads_kernel or not is_kernel(fields):
                record = to_record(fields)
                entries.append(
                    (self._origin(record, time_ns, is_kernel(fields)), (time_ns, record))
                )
        if cursor:
            batches = []
            for origin, group in groupby(entries, itemgetter(0)):
                decoder = RecordDecoder(origin, MetricRequest(), self.context.warn)
                batches += decoder.decode_payloads(timed for _, timed in group)
            self.context.emit(*batches, state={"cursor": cursor})
            self._cursor = cursor
        return count > 0

    def _origin(self, record: dict[str, Any], time_ns: int, from_kernel: bool) -> Origin:
        name = self.context.name
        if from_kernel:
            hit = self._kernel.annotate(record, time_ns)
            return replace(hit or Origin(source=name), tag=f"{name}.kernel")
        unit = record.get("unit", "other").removesuffix(".service")
        return Origin(source=name, tag=f"{name}.{unit}")
