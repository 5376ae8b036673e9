"""Decodes the files in a Ray Tune trial's folder: `result.json`, `params.json` and `error.txt`."""

import math
import re
import time
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec

from forwarder.lines import numbers
from forwarder.lines.encodings import to_text
from forwarder.lines.payloads import flatten, parse_object
from forwarder.model import Sample
from forwarder.model.times import MAX_TIME_NS, SECOND
from forwarder.model.values import clean
from forwarder.text import strip_colours, valid_text

RESULTS, PARAMS, ERRORS = "result.json", "params.json", "error.txt"
MAX_RESULT_BYTES = 16 << 20
MAX_NAME_LENGTH = 1024
MAX_KEYS, MAX_ITEMS = 50_000, 1_000_000  # as objects, each takes many times its text

BOOKKEEPING = frozenset(
    {
        "__duplicate__",
        "checkpoint_dir_name",
        "config",
        "date",
        "done",
        "episodes_total",
        "experiment_id",
        "experiment_tag",
        "hostname",
        "iterations_since_restore",
        "node_ip",
        "pid",
        "should_checkpoint",
        "time_since_restore",
        "time_this_iter_s",
        "time_total_s",
        "timestamp",
        "timesteps_since_restore",
        "timesteps_total",
        "training_iteration",
        "trial_id",
        "warmup_time",
    }
)

_DEFAULT_FOLDER = re.compile(
    r".*?_([0-9a-f]{5}_\d{5,}|[0-9a-f]{8})_\d+(?:_.*)?_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d.*", re.DOTALL
)
_FAILURE = re.compile(rb"^Failure # (\d{1,9}) \(occurred at ([\d_-]{1,32})\)\r?$", re.MULTILINE)
_MICROSECOND = 1000


def trial_id_in(folder_name: str) -> str | None:
    """The id in a folder name of Ray's own making, such as `train_9b3fa_00002_2_lr=0.1_DATE`."""
    match = _DEFAULT_FOLDER.fullmatch(folder_name)
    return match[1] if match else None


def looks_like_results(head: bytes) -> bool:
    """Tells Ray's results from any other JSON by the keys that Ray adds to each."""
    return b'"training_iteration"' in head and (b'"trial_id"' in head or b'"timestamp"' in head)


class Progress(msgspec.Struct, omit_defaults=True):
    """What a trial's results have told so far. It is saved with the checkpoint."""

    trial_id: str | None = None
    start_time_ns: int | None = None
    last_time_ns: int = 0
    last_date: str = ""  # in the driver's zone, as are the dates in error.txt
    # Ray's timestamp and iteration
    last_result: tuple[int, int] = msgspec.field(default=(0, 0), name="last_mark")
    rereading: bool = False  # results up to `last_result` were taken already
    done: bool = False


class Skipped(NamedTuple):
    """A line that gave no result, by its number from 0 and its offset in the data at hand."""

    line: int
    offset: int
    is_too_long: bool = False


class ResultsDecoder(msgspec.Struct, omit_defaults=True):
    """Decodes a `result.json` piece by piece, for `run` and `collect`. Its fields are saved."""

    progress: Progress = msgspec.field(default_factory=Progress)
    in_long_line: bool = False

    def decode(self, data: bytes, *, at_end: bool) -> tuple[list[Sample], int, list[Skipped]]:
        """The samples, how many bytes they came from, and the lines that were skipped.

        The bytes that are left are an unfinished line, which the next call's data starts with.
        """
        *lines, tail = data.split(b"\n")
        if not lines and (self.in_long_line or len(tail) >= MAX_RESULT_BYTES):
            is_new, self.in_long_line = not self.in_long_line, True
            return [], len(data), [Skipped(0, 0, is_too_long=True)] * is_new
        samples, skipped, offset, now_ns = [], [], 0, time.time_ns()
        for number, line in enumerate(lines):
            if self.in_long_line:
                self.in_long_line = False
            elif is_too_large(line):
                skipped.append(Skipped(number, offset, is_too_long=True))
            elif (found := decode_result(line, self.progress, now_ns)) is not None:
                samples += found
            elif line.strip() and not self.progress.rereading:
                skipped.append(Skipped(number, offset))
            offset += len(line) + 1
        if at_end and (last := decode_result(tail, self.progress, now_ns)) is not None:
            samples, offset = samples + last, len(data)
        return samples, offset, skipped


def is_too_large(document: bytes) -> bool:
    is_long = len(document) > MAX_KEYS
    return is_long and (document.count(b'":') > MAX_KEYS or document.count(b",") > MAX_ITEMS)


def decode_result(line: bytes, progress: Progress, now_ns: int) -> list[Sample] | None:
    """The samples of one line, or None if it is no JSON object. Updates `progress`."""
    result = None if is_too_large(line) else parse_object(line.decode("utf-8-sig", "replace"))
    if result is None:
        return None
    stamp = to_time_ns(result.get("timestamp"))
    step = numbers.as_step(result.get("training_iteration"))
    order = stamp or 0, step or 0
    if progress.rereading and order <= progress.last_result:
        return []
    progress.rereading, progress.last_result = False, order
    # Ray's timestamps are whole seconds, and a reader that sorts by time must keep the order.
    time_ns = max(stamp or now_ns, progress.last_time_ns + _MICROSECOND)
    progress.last_time_ns = time_ns = min(time_ns, MAX_TIME_NS)
    progress.last_date = valid_text(str(result.get("date", "")))[:32]
    progress.done = result.get("done") is True
    if progress.trial_id is None and isinstance(trial_id := result.get("trial_id"), str):
        progress.trial_id = valid_text(trial_id[:MAX_NAME_LENGTH])
    if progress.start_time_ns is None:
        progress.start_time_ns = max(time_ns - (to_time_ns(result.get("time_total_s")) or 0), 0)
    reported = flatten({key: value for key, value in result.items() if key not in BOOKKEEPING})
    return [
        Sample(time_ns, valid_text(name), number, step)
        for name, value in reported.items()
        if (number := _to_number(value)) is not None and len(name) <= MAX_NAME_LENGTH
    ]


def _to_number(value: Any) -> float | None:
    return math.nan if value == "null" else numbers.as_value(value)  # Ray's word for NumPy's NaN


def to_time_ns(seconds: Any) -> int | None:
    if type(seconds) not in (int, float) or not 0 <= seconds < MAX_TIME_NS // SECOND:
        return None
    return round(float(seconds) * 1_000_000) * _MICROSECOND


def decode_params(data: bytes) -> dict[str, Any] | None:
    """None while the file is half-written."""
    params = parse_object(to_text(data))
    return None if params is None else flatten(clean(params))


class Failure(NamedTuple):
    text: str
    number: int  # 0 for text with no header
    date: str


def decode_failures(data: bytes) -> list[Failure]:
    """Cuts `error.txt` before each numbered header."""
    starts = sorted({0, *(match.start() for match in _FAILURE.finditer(data))})
    failures = []
    for start, end in pairwise([*starts, len(data)]):
        text = strip_colours(data[start:end].decode("utf-8-sig", "replace"))
        header = _FAILURE.match(data, start)
        number, date = (int(header[1]), header[2].decode()) if header else (0, "")
        if text := text.replace("\r\n", "\n").strip():
            failures.append(Failure(text, number, date))
    return failures
