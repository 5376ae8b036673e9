"""The records in which container runtimes wrap output: CRI's, and Docker's json-file."""

import re
from functools import lru_cache
from itertools import compress, count
from operator import add
from typing import Any, Literal, NamedTuple

import msgspec

from forwarder.lines.bulk import BulkPattern, split_lines
from forwarder.lines.columns import NO_STREAM, STREAM_KEYS
from forwarder.model.logs import to_stamp
from forwarder.model.times import parse_time

# Its groups are the time up to the second, its fraction, and the zone with the stream and flag.
_CRI_HEADER = (
    rb"([0-9-]{10}T[0-9:]{8})(?:(\.[0-9]{1,9}+)[0-9]{0,22}+)?+"
    rb"((?:Z|[+-][0-9]{2}:[0-9]{2}) std(?:out|err) [FP])(?::[^ \n]{0,99}+)?+(?: |(?=\n))"
)
_HEADER = BulkPattern(rb"(*LF)\n" + _CRI_HEADER)
_HEADER_OR_NONE = BulkPattern(rb"(*LF)\n(?:" + _CRI_HEADER + rb"|(?!\z))")
# As JSON, so that all are parsed in one call. `0.25e9` is the 250,000,000 nanoseconds of `.25`.
_HEADER_AS_JSON = b'"$1$3",0$2e9,'
_decode_headers: Any = msgspec.json.Decoder(list[str | int], strict=False).decode
_NO_HEADER = 0, NO_STREAM, True
_DOCKER_START = '{"log":'
starts_record = re.compile(_CRI_HEADER + rb'|\{"log":').match


class Records(NamedTuple):
    """Columns, with one item for each line of the file. One that is no record has no stream."""

    stamps: list[int]
    streams: list[str]
    texts: list[str]
    ends_line: list[bool]


class _DockerRecord(msgspec.Struct, gc=False):
    log: str
    stream: Literal["stdout", "stderr"]
    time: str


_decode_docker = msgspec.json.Decoder(_DockerRecord).decode
_NO_RECORD = _DockerRecord("", "stdout", "")


def without_header(record: str) -> str:
    return _HEADER.replace(b"\n", f"\n{record}\n".encode())[1:-1].decode()


def unwrap(data: bytes, errors: str = "strict") -> Records:
    """`data` starts and ends with a newline. `errors` is for bytes that are not UTF-8."""
    found = []
    for unwrap_format in _unwrap_cri, _unwrap_docker:
        if records := unwrap_format(data, errors):
            if all(records.streams):
                return records
            found.append(records)
    texts = split_lines(data, errors)
    merged = Records([0] * len(texts), [NO_STREAM] * len(texts), texts, [True] * len(texts))
    for records in found:
        for column, values in zip(merged, records, strict=True):
            for index in compress(count(), records.streams):
                column[index] = values[index]  # type: ignore[index]
    return merged


def _unwrap_cri(data: bytes, errors: str) -> Records | None:
    bare = _HEADER.replace(b"\n", data)
    return None if len(bare) == len(data) else _with_headers(data, split_lines(bare, errors))


def _unwrap_docker(data: bytes, errors: str) -> Records | None:
    """Docker never cuts a character, so a bad byte is not kept for a later fragment."""
    if f"\n{_DOCKER_START}".encode() not in data:
        return None
    headers, texts = [""], []
    for line in split_lines(data, "replace"):
        try:
            record = _decode_docker(line) if line.startswith(_DOCKER_START) else _NO_RECORD
        except (ValueError, RecursionError):
            record = _NO_RECORD
        text, time = record.log.removesuffix("\n"), record.time.replace("\n", " ")
        if text == record.log:
            headers.append(f"{time} {record.stream} P")
            texts.append(text)
        else:
            headers.append(f"{time} {record.stream} F")
            texts.append(text.removesuffix("\r"))
    return _with_headers("\n".join([*headers, ""]).encode(), texts)


def _with_headers(data: bytes, texts: list[str]) -> Records:
    fields = _decode_headers(b"[%b0]" % _HEADER_OR_NONE.collect(_HEADER_AS_JSON, data))
    seconds, streams, ends_line = zip(*map(_read_header, fields[:-1:2]), strict=True)
    return Records(list(map(add, seconds, fields[1::2])), list(streams), texts, list(ends_line))


@lru_cache(maxsize=256)
def _read_header(header: str) -> tuple[int, str, bool]:
    """Of one without its fraction: the stamp, the stream, and whether it ends a line."""
    if not header:
        return _NO_HEADER
    time, stream, flag = header.split(" ")
    time_ns = parse_time(time)
    return _NO_HEADER if time_ns is None else (to_stamp(time_ns), STREAM_KEYS[stream], flag == "F")
