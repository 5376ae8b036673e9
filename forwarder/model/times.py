"""RFC 3339 times, to the nanosecond."""

import re
import time
from datetime import UTC, datetime
from functools import lru_cache

SECOND, MILLISECOND = 1_000_000_000, 1_000_000
MAX_TIME_NS = 2**63 - 1
_EPOCH_SECONDS = re.compile(r"([1-3][0-9]{9})(?:\.([0-9]+))?")  # 2001 to 2096, so never a duration
RFC3339 = re.compile(
    r"(\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d)(?:[.,](\d+))?([Zz]|[+-]\d\d:?\d\d)", re.ASCII
)


@lru_cache(maxsize=1024)
def parse_second(second: str, zone: str = "Z") -> int | None:
    """Unix time of `2026-01-05T10:00:00` in a zone, or None if there is no such time."""
    try:
        moment = datetime.fromisoformat((second + zone).upper())
    except ValueError:
        return None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def parse_time(text: str) -> int | None:
    """Nanoseconds since 1970, or None unless it is a zoned time between then and 2262."""
    if not (match := RFC3339.fullmatch(text)):
        return None
    if (second := parse_second(match[1], match[3])) is None:
        return None
    time_ns = second * SECOND + int((match[2] or "")[:9].ljust(9, "0"))
    return time_ns if 0 <= time_ns <= MAX_TIME_NS else None


@lru_cache(maxsize=1024)
def _format_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


def format_time(time_ns: int) -> str:
    second, nanoseconds = divmod(time_ns, SECOND)
    return f"{_format_second(second)}.{nanoseconds:09d}Z"


def own_time(line: str | dict[str, object]) -> int | None:
    """The time that a plain line starts with, or that a JSON line has as `timestamp` or `time`."""
    if isinstance(line, str):
        match = RFC3339.match(line.lstrip(" \t["))
        return parse_time(match[0]) if match else None
    for value in (line.get("timestamp"), line.get("time")):
        text = str(value) if isinstance(value, str | int | float) else ""
        if epoch := _EPOCH_SECONDS.fullmatch(text):
            return int(epoch[1]) * SECOND + int((epoch[2] or "")[:9].ljust(9, "0"))
        if (time_ns := parse_time(text)) is not None:
            return time_ns
    return None
