"""Turns the PATHs into a list of things to read."""

import logging
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from forwarder.errors import ForwarderError, UsageError
from forwarder.files.folders import FileInfo, Folder, LocalFolder, is_url, open_folder
from forwarder.files.rotated_names import FolderIndex, base_name, oldest_first
from forwarder.history import trainer_state
from forwarder.history.finding import run_folder_of
from forwarder.history.reading import latest_copy
from forwarder.sources.path.contents import Contents, Surveyor, is_under
from forwarder.sources.path.kinds import Kind
from forwarder.text import natural, valid_text
from forwarder.tfevents.names import is_event_file

if TYPE_CHECKING:
    from forwarder.tfevents.hparams import HparamsFiles

log = logging.getLogger("forwarder")


class Input(NamedTuple):
    """One file, or a stream if it has no folder."""

    source: str  # the PATH as it was given
    folder: Folder | None = None
    info: FileInfo = FileInfo("", 0, 0, 0)
    kind: Kind | None = None  # None leaves it to the content
    beside_ray_results: bool = False
    run: str | None = None  # of a history
    hparams: "HparamsFiles | None" = None  # of the event files that were found with it

    @property
    def location(self) -> str:
        return self.folder.locate(self.info.path) if self.folder else self.source

    @property
    def title(self) -> str:
        """For messages."""
        title = posixpath.join(self.source, self.info.path) if self.info.path else self.source
        return "standard input" if title == "-" else valid_text(title)


@dataclass
class Plan:
    sequences: list[list[Input]] = field(default_factory=list)  # one log's rotations, or one file
    failures: list[ForwarderError] = field(default_factory=list)
    passed_over: int = 0

    @property
    def has_stream(self) -> bool:
        return any(sequence[0].folder is None for sequence in self.sequences)

    @property
    def size(self) -> int:
        return sum(each.info.size for sequence in self.sequences for each in sequence)


def make_plan(paths: Sequence[str]) -> Plan:
    plan = Plan()
    inputs: list[Input] = []
    for path in dict.fromkeys(paths):
        if is_stream(path):
            inputs.append(Input(path))
            continue
        if not path:
            raise UsageError("a PATH is empty; name a file, a folder, a URL or -")
        folder = open_folder(path)
        source = folder.location if is_url(path) and "@" in path else path  # without a password
        contents = Surveyor(folder).survey(final=True)
        plan.failures += map(ForwarderError, contents.problems)
        if contents.ray_train_note:
            log.warning("%s", contents.ray_train_note)
        if not contents.exists:
            kind = ForwarderError if folder.is_remote else UsageError
            plan.failures.append(kind(f"{valid_text(source)} does not exist; check the path"))
        elif contents.single_file:
            inputs.append(Input(source, folder, contents.single_file))
        else:
            found = _inputs_in(source, folder, contents)
            plan.passed_over += contents.file_count - len(found)
            inputs += found
    plan.sequences = _sequences(inputs)
    return plan


def is_stream(path: str) -> bool:
    """Also a pipe that has a name, as `<(kubectl logs POD)` does."""
    return path == "-" or (
        os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    )


def _inputs_in(source: str, folder: Folder, contents: Contents) -> list[Input]:
    with_results = {posixpath.dirname(info.path) for info in contents.ray_results}
    inputs = [Input(source, folder, info, Kind.RAY_RESULTS) for info in contents.ray_results]
    if contents.event_files:
        from forwarder.tfevents.hparams import HparamsFiles  # loads Protocol Buffers

        hparams = HparamsFiles(folder, contents.event_files)
        inputs += [
            Input(
                source,
                folder,
                info,
                Kind.EVENTS,
                posixpath.dirname(info.path) in with_results,
                hparams=hparams,
            )
            for info in contents.event_files
        ]
    inputs += [
        Input(source, folder, latest_copy(folder, history.files), Kind.HISTORY, run=history.run)
        for history in contents.histories
    ]
    taken = {each.info for each in inputs}
    # What a Ray trial prints is what it reports, and each value counts once.
    inputs += [
        Input(source, folder, info)
        for info in (*contents.container_logs, *contents.text_logs)
        if not is_under(info.path, with_results) and info not in taken
    ]
    return sorted(inputs, key=lambda each: natural(each.info.path).split("/"))


def _sequences(inputs: Iterable[Input]) -> list[list[Input]]:
    """A file that several PATHs lead to is read once, and so are a trainer state's copies."""
    logs: dict[tuple[str, str], dict[str, Input]] = defaultdict(dict)
    real_folder = cache(os.path.realpath)
    for each in inputs:
        folder, name = posixpath.split(each.location)
        if each.folder and not each.folder.is_remote:
            folder = real_folder(folder)
        if each.folder and name == trainer_state.NAME:
            copies = logs[run_folder_of(posixpath.join(folder, name)), name]
            copies[name] = max(copies.get(name, each), each, key=lambda copy: copy.info.size)
            continue
        if each.folder is None:
            base = name
        elif is_event_file(name):
            base = _without_wrapping(name)
        else:
            base = base_name(name)
        logs[folder, base].setdefault(name, each)
    sequences = []
    for (_, base), by_name in logs.items():
        if is_event_file(base):
            sequences.append([by_name.get(base) or by_name[min(by_name)]])
        elif base in by_name or base.endswith(".log"):
            sequence = [by_name[name] for name in oldest_first(base, list(by_name))]
            sequences.append([*_behind_link(sequence[0]), *sequence])
        else:  # `rank.0` and `rank.1` are two logs
            sequences += [[each] for each in by_name.values()]
    return sequences


def _without_wrapping(name: str) -> str:
    """The event file that this is a copy of: gzipped, or under rsync's `.NAME.x1Y2z3`."""
    temporary = re.fullmatch(r"\.(.*tfevents.*)\.[A-Za-z0-9]{6}", name)
    return temporary[1] if temporary else name.removesuffix(".gz")


def _behind_link(link: Input) -> list[Input]:
    """Docker rotates a container's log in its own folder, behind the kubelet's symlink."""
    if not (link.info.path and os.path.islink(link.location)):
        return []
    folder, target = os.path.split(os.path.realpath(link.location))
    if not target.endswith("-json.log"):
        return []
    older = [LocalFolder(each.path) for each in FolderIndex(folder).sequence(target)[:-1]]
    return [Input(link.source, file, info) for file in older if (info := file.stat(""))]
