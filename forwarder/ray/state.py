"""Decodes Ray Tune's `experiment_state-DATE.json`.

The file is one object. Its `trial_data` holds, for each trial, two JSON documents as strings: the
trial, then its run's metadata. It is some 14 kB a trial and is rewritten in place every ten
seconds, so it is scanned in pieces, a document is parsed only when it has changed, and a
half-written file gives the trials that are whole. The pickles inside stay hexadecimal text.
"""

import math
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
import orjson

from forwarder.lines.payloads import flatten, parse_object
from forwarder.model import TrialStatus
from forwarder.model.values import clean
from forwarder.ray.results import MAX_NAME_LENGTH, is_too_large, to_time_ns

STATUSES: dict[str, TrialStatus] = {
    "PENDING": "PENDING",
    "PAUSED": "PENDING",
    "RUNNING": "RUNNING",
    "TERMINATED": "SUCCEEDED",
    "ERROR": "FAILED",
}
_MAX_DOCUMENT_BYTES = 8 << 20
_MAX_PARAMS_BYTES = 16 << 10
_TRIAL_BYTES = 600  # that a trial takes in memory, besides its texts
_MAX_REST_BYTES = 1 << 20
# A quote inside a JSON string has a backslash before it, so `}"` can only end a string.
_OPENING, _CLOSING = b'"{', b'}"'
_OBJECTIVE = re.compile(rb'"_metric"\s*:\s*("(?:[^"\\]|\\.){1,1000}")')
_PERIOD = re.compile(rb'"_checkpoint_period"\s*:\s*"?(\d{1,9})')


def is_state_file(name: str) -> bool:
    return name.startswith("experiment_state-") and name.endswith(".json")


class ListedTrial(NamedTuple):
    trial_id: str
    custom_name: str
    folder: str
    status: TrialStatus
    packed_params: bytes  # which takes a fraction of the memory
    max_failures: int  # negative for no limit
    start_time_ns: int | None = None

    @property
    def params(self) -> dict[str, Any]:
        return msgspec.msgpack.decode(self.packed_params, type=dict[str, Any])

    @property
    def size(self) -> int:
        return _TRIAL_BYTES + sum(
            map(len, (self.trial_id, self.custom_name, self.folder, self.packed_params))
        )


class _Metadata(NamedTuple):
    start_time_ns: int | None


class ExperimentState(NamedTuple):
    trials: list[ListedTrial]
    is_whole: bool
    objective: str | None
    save_period: int  # in seconds; 0 unless the user set one
    is_cut: bool = False  # for want of room


class StateDecoder:
    """Decodes successive versions of one file."""

    def __init__(self) -> None:
        self._parsed: dict[tuple[int, int], ListedTrial | _Metadata | None] = {}

    def decode(self, chunks: Iterable[bytes], room: float = math.inf) -> ExperimentState:
        """Stops once its trials have taken `room` bytes of memory, and is then not whole."""
        trials: list[ListedTrial] = []
        rest = bytearray()
        known, self._parsed = self._parsed, {}
        previous = None
        for document in _documents(chunks, rest):
            key = len(document), zlib.crc32(document)
            parsed = self._parsed[key] = known[key] if key in known else _parse(document)
            if isinstance(parsed, ListedTrial):
                trials.append(parsed)
            elif parsed and isinstance(previous, ListedTrial):
                trials[-1] = previous._replace(start_time_ns=parsed.start_time_ns)
            previous = parsed
            if (room := room - (parsed.size if isinstance(parsed, ListedTrial) else 200)) < 0:
                return ExperimentState(trials, False, None, 0, is_cut=True)
        objective, period = _OBJECTIVE.search(rest), _PERIOD.search(rest)
        return ExperimentState(
            trials,
            is_whole=b'"stats"' in rest and rest.rstrip().endswith(b"}"),
            objective=_text_of(objective[1]) if objective else None,
            save_period=int(period[1]) if period else 0,
        )


def _documents(chunks: Iterable[bytes], rest: bytearray) -> Iterator[bytes]:
    """Each string that holds an object, with its quotes. What is around them goes to `rest`."""
    buffer = b""
    for chunk in chunks:
        buffer, start = buffer[-_MAX_DOCUMENT_BYTES:] + chunk, 0
        while (end := buffer.find(_CLOSING, start)) >= 0:
            end += len(_CLOSING)
            opening = buffer.find(_OPENING, start, end)
            if len(rest) < _MAX_REST_BYTES:
                rest += buffer[start : end if opening < 0 else opening]
            if opening >= 0:
                yield buffer[opening:end]
            start = end
        buffer = buffer[start:]
    rest += buffer[-_MAX_REST_BYTES:]


def _text_of(quoted: bytes) -> str | None:
    try:
        return str(orjson.loads(quoted))
    except orjson.JSONDecodeError:
        return None


def _parse(document: bytes) -> ListedTrial | _Metadata | None:
    fields = None if is_too_large(document) else parse_object(_text_of(document) or "")
    if fields is None:
        return None
    start_time_ns = to_time_ns(fields.get("start_time"))
    if not isinstance(fields.get("trial_id"), str):
        return _Metadata(start_time_ns)
    fields = clean(fields)
    trial_id, config = fields["trial_id"], fields.get("config")
    folder = str(fields.get("relative_logdir") or fields.get("logdir") or "")
    max_failures = fields.get("max_failures")
    params = msgspec.msgpack.encode(
        flatten(_without_pickles(config)) if isinstance(config, dict) else {}
    )
    return ListedTrial(
        trial_id[:MAX_NAME_LENGTH],
        str(fields.get("custom_trial_name") or "")[:MAX_NAME_LENGTH],
        folder.rstrip("/").rpartition("/")[2][:MAX_NAME_LENGTH],
        STATUSES.get(str(fields.get("status")), "UNKNOWN"),
        params if len(params) <= _MAX_PARAMS_BYTES else msgspec.msgpack.encode({}),
        max_failures if isinstance(max_failures, int) else 0,
        start_time_ns,
    )


def _without_pickles(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_pickles(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not (isinstance(value, dict) and value.get("_type") == "CLOUDPICKLE_FALLBACK")
    }
