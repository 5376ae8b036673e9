"""Watches one log's finished records for crashes, and for progress that takes them back.

It reads records after the processors, so nothing that they drop or redact reaches a trial.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec
import stringzilla

from forwarder.lines.failures.python import (
    MAX_MESSAGE_LINES,
    Rest,
    is_python_log_warning,
    may_introduce_traceback,
    ran_as_module,
    rest_of_message,
)
from forwarder.lines.failures.reading import bare_text, read_record, shortened
from forwarder.lines.failures.records import Record, Records
from forwarder.lines.failures.rules import ENDINGS, follows_another
from forwarder.lines.failures.signs import (
    last_words_of,
    may_be_in_message,
    may_follow_death,
    sign_in,
)
from forwarder.lines.launchers import behind_prefix
from forwarder.lines.markers import marked_severity
from forwarder.lines.progress import looks_like_bar
from forwarder.model import Batch, LogBatch, MetricBatch, TrialUpdate
from forwarder.model.failure import Failure
from forwarder.model.times import SECOND
from forwarder.text import strip_colours

_NEEDLES = sorted({ending.needle.encode() for ending in ENDINGS if not ending.only_last})
_LAST_NEEDLES = sorted({ending.needle.encode() for ending in ENDINGS} - {*_NEEDLES})
_ONLY_LAST = {ending.name for ending in ENDINGS if ending.only_last}
_CLOSING_RECORDS, _CLOSING_BYTES = 12, 8 << 10  # what may follow one of those
_GIVING_WAY = {ending.name for ending in ENDINGS if ending.gives_way}
# Other ranks and buffered output go on for a moment after a crash. Later than this, the run does.
_AFTERMATH = 10 * SECOND
_AFTERMATH_RECORDS = 200  # in a log that is read later, whose lines all have one time
_ONE_WRITE = SECOND // 10
_LAST_FLUSH, _STDOUT_BUFFERS = 2 * SECOND, 16 << 10
_MAX_HEADING = 600
_MAX_FAREWELLS = 4
_NEXT_ATTEMPT = 120 * SECOND
_MAX_FAILURES = 128
_MAX_TEXTS = 2  # of each role; later failures keep only their summaries
_MAX_OUTLIVED = 4
_SEARCHED_FOR_PROGRESS = 200  # records at the end of a batch that has no samples
_KEPT_RECORDS = 64
_KEPT_BYTES, _KEPT_BYTES_SPARINGLY = 64 << 10, 4 << 10
_LAST_LINES = 20
_MAX_LINE = 400


class OpenMessage(msgspec.Struct):
    """The last failure's message, of which more lines may come as records of their own."""

    lines: int
    rest: Rest
    stream: str | None
    rank: int | None


class WatcherState(msgspec.Struct, omit_defaults=True):
    """It is saved with the log's checkpoint."""

    failures: list[Failure] = []
    farewells: int = 0  # lines since the last failure that might be progress, or only the end
    warning: str = ""  # the last record, if a traceback may belong to it
    warning_ns: int = 0
    has_crashed: bool = False  # at some time, which made the log a trial
    since_failure: int = 0  # how many records have come after the last failure
    message: OpenMessage | None = None


class FailureWatcher:
    def __init__(self, state: WatcherState | None = None) -> None:
        self.state = state or WatcherState()
        self._tail: deque[LogBatch] = deque()
        self._tail_records = self._tail_size = 0

    def watch(self, batches: Sequence[Batch], written_ns: int | None = None) -> TrialUpdate | None:
        """The update that these batches' records call for, if any.

        `written_ns` is when the file was last written. No line in it can be later.
        """
        before = self._verdict()
        samples = [s for batch in batches if isinstance(batch, MetricBatch) for s in batch.samples]
        logs = [batch for batch in batches if isinstance(batch, LogBatch) and len(batch)]
        names = last_words_of({sample.name for sample in samples})
        progress_ns = max((self._read(batch, names, written_ns) for batch in logs), default=0)
        sampled_ns = samples[-1].time_ns if samples else 0
        # Lines with no time of their own have the time of their reading, which can be days later.
        is_late = written_ns is not None and sampled_ns - written_ns > SECOND
        sampled_ns = min(sampled_ns, written_ns or sampled_ns)
        failures = self.state.failures
        if not logs and failures and sampled_ns - failures[-1].time_ns > _AFTERMATH:
            self._outlive(progress_ns := sampled_ns)  # a bar that goes on drawing
        after = self._verdict()
        self.state.has_crashed |= any(failure.is_fatal for failure in after)
        if not after:
            progress_ns = max(progress_ns, sampled_ns)
        if after != before:
            return TrialUpdate(failures=after, progress_ns=progress_ns)
        return TrialUpdate(progress_ns=progress_ns) if samples and (after or is_late) else None

    def _verdict(self) -> tuple[Failure, ...]:
        """A copy of the failures, if the run seems to have ended by them."""
        failures = self.state.failures
        has_ended = any(failure.ends_run for failure in failures)
        return tuple(map(msgspec.structs.replace, failures)) if has_ended else ()

    def remember(self, batches: Sequence[Batch], *, sparingly: bool = False) -> int:
        """Keeps the newest records, for `last_lines` and `watch_remembered`. Returns their size."""
        limit = _KEPT_BYTES_SPARINGLY if sparingly else _KEPT_BYTES
        tail, records, size = self._tail, self._tail_records, self._tail_size
        for batch in batches:
            if isinstance(batch, LogBatch) and (count := len(batch)):
                if count > _KEPT_RECORDS:
                    batch = batch.slice(count - _KEPT_RECORDS, count)
                tail.append(batch)
                records, size = records + len(batch), size + len(batch.data)
        while tail and (size > limit or records - len(tail[0]) >= _KEPT_RECORDS):
            oldest = tail.popleft()
            records, size = records - len(oldest), size - len(oldest.data)
        self._tail_records, self._tail_size = records, size
        return size

    def watch_remembered(self) -> None:
        """For a log that was not watched, since it is no trial's, and whose program has died."""
        self.watch(list(self._tail))

    def last_lines(self) -> tuple[int, tuple[str, ...]]:
        """The time of the newest record, and the last lines up to it."""
        records = (each for batch in reversed(self._tail) for each in reversed(Records(batch)))
        newest = list(islice(records, _LAST_LINES))
        lines = [line for each in reversed(newest) for line in each.text.rsplit("\n", _LAST_LINES)]
        shown = (strip_colours(line)[:_MAX_LINE] for line in lines[-_LAST_LINES:])
        return newest[0].time_ns if newest else 0, tuple(shown)

    def _read(self, batch: LogBatch, names: set[str], written_ns: int | None) -> int:
        """Returns the time of the batch's last sign of progress, or 0 if it did not find one."""
        offsets = list(_needles_in(batch.data))
        may_head = may_introduce_traceback(batch.data[-_MAX_HEADING:].decode("latin-1"))
        if not (offsets or self.state.failures or may_head):
            if not batch.origin.pod:  # a pod's other stream may come between the two
                self.state.warning = ""
            return 0
        records = Records(batch)
        suspects = records.holding(offsets)
        progress_ns, previous = 0, -1
        for index in self._telling(records, suspects, names):
            self.state.since_failure += index - previous
            record, previous = records[index], index
            if written_ns and written_ns < record.time_ns:
                record = record._replace(time_ns=written_ns)
            if index in suspects and self._add_failures(record, self._line_before(records, index)):
                continue
            if self._extends_message(record):
                continue
            if self._shows_progress(record, names):
                self._outlive(progress_ns := record.time_ns)
        last = records[-1]
        is_heading = len(records) - 1 not in suspects and (
            is_python_log_warning(last.text) or may_introduce_traceback(last.text[-_MAX_HEADING:])
        )
        if is_heading or last.stream is None:
            self.state.warning = last.text[:_MAX_HEADING] if is_heading else ""
            self.state.warning_ns = last.time_ns if is_heading else 0
        return progress_ns

    def _telling(self, records: Records, suspects: set[int], names: set[str]) -> list[int]:
        """Only the end of a batch matters: its last progress, and the failures around that."""
        indexes = range(len(records) if suspects or self.state.failures else 0)
        tail = indexes[-_SEARCHED_FOR_PROGRESS:]
        others = (index for index in reversed(indexes if names else tail) if index not in suspects)
        progress = next((i for i in others if sign_in(records[i].text, names) == "progress"), -1)
        earlier = sorted(index for index in suspects if index < progress)[-_MAX_OUTLIVED:]
        later = sorted(index for index in suspects if index > progress)[: 4 * _MAX_FAILURES]
        rest = (index for index in tail if index > progress)
        # What seems to be progress may be the end of an exception's message.
        start = earlier[-1] + 1 if earlier else 0
        is_near = (earlier or self.state.message) and progress - start < MAX_MESSAGE_LINES
        quoted = range(start, progress) if is_near else ()
        return sorted({*earlier, *quoted, progress, *later, *rest} - {-1})

    def _line_before(self, records: Records, index: int) -> str:
        """A logger writes its message and the traceback at once, on one stream."""
        record = records[index]
        before = records.last_on(record.stream, range(index)[-_LAST_LINES:])
        time_ns, text = before[:2] if before else (self.state.warning_ns, self.state.warning)
        if record.stream and abs(record.time_ns - time_ns) > _ONE_WRITE:
            return ""
        return text.rpartition("\n")[2]

    def _add_failures(self, record: Record, line_before: str) -> bool:
        found = read_record(record.text, record.rank, line_before)
        failures = self.state.failures
        for failure in found:
            failure.time_ns = record.time_ns
            if not record.is_text:  # a structured logger wrote it, so the program had caught it
                failure.role = "logged"
            if _starts_attempt(failure, failures, is_next_record=self.state.since_failure <= 1):
                failures.clear()
            if failure.role == "logged":
                failures[:] = [each for each in failures if not _replaces(failure, each)]
            elif failure.role == "crash":
                failures[:] = [each for each in failures if each.rule not in _GIVING_WAY]
            texts = sum(f.role == failure.role and not f.outlived for f in failures if f.text)
            if texts >= _MAX_TEXTS:
                failure.text = ""
            if len(failures) >= _MAX_FAILURES and failure.role in ("crash", "killed"):
                failures.pop()  # hundreds of echoes must not hide what began them
            if len(failures) < _MAX_FAILURES:
                failures.append(failure)
            self.state.farewells = self.state.since_failure = 0
        if found:
            text = bare_text(shortened(strip_colours(record.text)))
            lines, rest = rest_of_message(text, found[0].role)
            message = OpenMessage(lines, rest, record.stream, record.rank)
            self.state.message = message if lines and failures[-1] is found[0] else None
        return bool(found)

    def _extends_message(self, record: Record) -> bool:
        state, message = self.state, self.state.message
        if not message or (record.stream, record.rank) != (message.stream, message.rank):
            return False
        if not (
            state.failures
            and state.since_failure <= message.lines
            and record.time_ns - state.failures[-1].time_ns <= SECOND
            and may_be_in_message(record.text, message.rest)
        ):
            state.message = None
            return False
        if (failure := state.failures[-1]).text:
            failure.text = shortened(f"{failure.text}\n{strip_colours(record.text)}")
            for whole in read_record(failure.text)[:1]:
                failure.kind, failure.summary = whole.kind, whole.summary
        if message.rest == "wrapped" and not strip_colours(record.text).endswith(" "):
            state.message = None
        return True

    def _shows_progress(self, record: Record, names: set[str]) -> bool:
        state = self.state
        if any(each.rule in _ONLY_LAST for each in state.failures) and (
            state.since_failure > _CLOSING_RECORDS or not may_follow_death(record.text)
        ):
            state.failures[:] = [each for each in state.failures if each.rule not in _ONLY_LAST]
        printed = [each for each in state.failures if each.role == "printed"]
        if (
            printed
            and record.text.strip()
            and ("100%" in record.text or not looks_like_bar(record.text))
        ):
            for failure in printed:
                failure.role = "logged"
        if all(
            record.time_ns - f.time_ns > _NEXT_ATTEMPT and f.role == "logged"
            for f in state.failures
        ):
            state.failures.clear()
        sign = sign_in(record.text, names)
        if sign == "maybe" and state.failures:
            state.farewells += 1
            is_late = record.time_ns - state.failures[-1].time_ns > _AFTERMATH
            return is_late or (state.farewells > _MAX_FAREWELLS and looks_like_bar(record.text))
        return sign == "progress" and not self._was_buffered(record)

    def _was_buffered(self, record: Record) -> bool:
        """Under `python -m`, what standard output still holds is written after the traceback."""
        if record.stream == "stderr" or marked_severity(behind_prefix(record.text)):
            return False  # a logger flushes each line
        return self.state.since_failure * len(record.text) <= _STDOUT_BUFFERS and any(
            f.is_fatal and record.time_ns - f.time_ns <= _LAST_FLUSH and ran_as_module(f.text)
            for f in self.state.failures[-1:]
        )

    def _outlive(self, time_ns: int) -> None:
        """Progress takes failures back. Recent ones stay, in case an exit code points to them."""
        failures = self.state.failures
        is_long_past = self.state.since_failure > _AFTERMATH_RECORDS
        if is_long_past or any(each.role in ("exited", "killed") for each in failures):
            failures.clear()  # that attempt is over
        failures[:] = [each for each in failures if time_ns - each.time_ns <= _AFTERMATH]
        del failures[:-_MAX_OUTLIVED]
        for failure in failures:
            failure.outlived = True
        self.state.farewells, self.state.message = 0, None


def _needles_in(data: bytes) -> Iterator[int]:
    for needles, start in (_NEEDLES, 0), (_LAST_NEEDLES, max(0, len(data) - _CLOSING_BYTES)):
        for needle in needles:
            offset = start - 1
            while (offset := stringzilla.find(data, needle, offset + 1)) >= 0:
                yield offset


def _replaces(logged: Failure, earlier: Failure) -> bool:
    """Only the last logged error is kept, but an echo must not hide what began it."""
    return earlier.role == "logged" and (
        follows_another(earlier.summary) or not follows_another(logged.summary)
    )


def _starts_attempt(crash: Failure, earlier: list[Failure], *, is_next_record: bool) -> bool:
    """A process dies once, so a second crash of one rank belongs to a later try in the same log."""
    last = next((each for each in reversed(earlier) if each.ends_run), None)
    if last is None or crash.role not in ("crash", "printed"):
        return False
    if crash.time_ns - last.time_ns > _NEXT_ATTEMPT:
        return True
    # With no prefix, it may as well be that of the script that launched it, or another rank's.
    if crash.rank is None and (is_next_record or "CalledProcess" in crash.summary):
        return False
    live = [each for each in earlier if each.ends_run]
    has_ranks = any(each.rank is not None or each.role in ("echo", "timeout") for each in live)
    if crash.rank is None and has_ranks:
        return False
    return any((f.rule, f.role, f.rank) == (crash.rule, "crash", crash.rank) for f in live)
