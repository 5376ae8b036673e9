"""Follows a log in a plain file. Nothing says when its writer ends, so it ends with its files."""

import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from forwarder.files.config import LinesConfig
from forwarder.files.identity import Lister
from forwarder.files.log_file import LogFile
from forwarder.files.log_follower import LogFollower, Writer
from forwarder.files.rotated_names import FolderIndex, Listed
from forwarder.files.run_folders import trial_of_log
from forwarder.files.saved_log import SavedLog
from forwarder.files.sequence import LINGER
from forwarder.lines.metrics.request import MetricRequest
from forwarder.model import Batch, MetricBatch, TrialUpdate
from forwarder.plugin import Origin, SourceContext
from forwarder.sources.file.matching import has_become_text, holds_text
from forwarder.text import valid_text

_SETTLE_EVERY = 2.0  # how often a growing log looks for the event files of its run
_SETTLE_EVERY_IF_QUIET = 30.0


class PlainLog(LogFollower):
    """A log whose key is the path of its current file."""

    def __init__(
        self,
        path: str,
        root: str,
        tag: str,
        list_files: Lister,
        config: LinesConfig,
        context: SourceContext,
        saved: SavedLog | None,
        *,
        among_runs: bool = False,
    ) -> None:
        """`root` is the followed folder. `among_runs` says that the user looks for trials in it."""
        origin = Origin(source=context.name, tag=valid_text(tag), path=valid_text(path))
        request = MetricRequest.from_config(context.runtime.metrics)
        super().__init__(path, list_files, origin, request, "auto", config, context, saved)
        self._is_text = (
            True if any(checkpoint.offset for checkpoint in self.saved.checkpoints) else None
        )
        self._unlisted_since: float | None = None
        self._root, self._request, self._among_runs = root, request, among_runs
        self._options = config.line_options
        self._settled_at = self._grew_at = -float("inf")
        self._state_trial()

    def settle(self, now: float) -> None:
        """Joins the trial of event files, or of a standard output, that has appeared meanwhile."""
        is_growing = now - self._grew_at < _SETTLE_EVERY_IF_QUIET
        if now - self._settled_at < (_SETTLE_EVERY if is_growing else _SETTLE_EVERY_IF_QUIET):
            return
        is_first, self._settled_at = self._settled_at < 0, now
        has_changed = not is_first and (is_growing or self.is_trial) and self._state_trial()
        ref = self.origin.trial_ref
        if (has_changed or is_first) and self.is_trial and ref and ref.former_ids:
            self.context.stage([MetricBatch(self.origin, [], TrialUpdate())], {})

    def _state_trial(self) -> bool:
        """Returns whether it has changed."""
        ref = trial_of_log(self.origin, self._root, self.context.runtime.node_name)
        self.expects_samples = ref.expected  # its run has event files
        self.may_be_trial = self._among_runs or self.wants_metrics or self.expects_samples
        origin = replace(self.origin, trial_ref=replace(ref, expected=self.may_be_trial))
        if origin == self.origin:
            return False
        self.origin = origin
        self.decoder.retarget(origin, self._request, self._options)
        return True

    def outgoing(self, batches: list[Batch]) -> list[Batch]:
        if batches:
            self._grew_at = time.monotonic()
            # These may be the first lines of another run, which must not speak for the last one.
            if self.expects_samples and self._state_trial():
                batches = [replace(batch, origin=self.origin) for batch in batches]
        return super().outgoing(batches)

    def written_ns(self) -> int | None:
        try:
            return os.stat(self.key).st_mtime_ns
        except OSError:
            return None

    def report_end(self, now: float) -> list[Batch]:
        """A plain log ends only when its files have been deleted."""
        return [MetricBatch(self.origin, [], TrialUpdate(deleted=True))]

    def writer(self, now: float) -> Writer:
        if self._is_text is None:  # it was empty when it was found
            self._is_text = holds_text(self.key)
            if self._is_text is False:
                warn_not_text(self.context, self.key)
        elif not self._is_text and has_become_text(self.key):
            self.files.start_afresh()
            self._is_text = True
        if self._is_text is False:
            return Writer.EXCLUDED
        self._unlisted_since = None if self.files.is_listed else self._unlisted_since or now
        if self._unlisted_since is None:
            return Writer.ALIVE
        return Writer.ENDED if now - self._unlisted_since > LINGER else Writer.ENDING


def list_log(
    path: str,
    index_of: Callable[[str], FolderIndex],
    is_followed: Callable[[str], bool],
    known: list[LogFile],
) -> list[Listed]:
    """The files of the log at `path`, oldest first.

    If `path` is a link, its current file is the target, unless another log has that already. The
    files that it led to before are its rotations, wherever they are.
    """
    folder, name = os.path.split(path)
    index = index_of(folder)
    listed = index.sequence(name, [file.inode or file.checkpoint.signature[0] for file in known])
    earlier = [os.fsdecode(file.checkpoint.path) for file in known]
    if name in index.links:
        target = os.path.realpath(listed.pop().path)
        if os.path.exists(target) and (target in earlier or not is_followed(target)):
            rotations = index_of(os.path.dirname(target)).sequence(os.path.basename(target))[:-1]
            listed += [*(it._replace(only_if_known=True) for it in rotations), Listed(target)]
    elsewhere = (it for it in earlier if os.path.dirname(it) != folder and os.path.exists(it))
    return [*(Listed(it, True, None, True) for it in elsewhere), *listed]


def warn_not_text(context: SourceContext, path: str) -> None:
    context.warn("not_text", f"{path} is not text, so it is left out; narrow `path`")
