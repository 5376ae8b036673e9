"""Numbers as programs print them. One that could be read in two ways is not read."""

import re
from typing import Any

_DECIMAL = r"(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?>[eE][-+]?+[0-9]++|)"
_NOT_FINITE = r"\.?+(?ai:nan|inf(?:inity)?+)"  # YAML puts a dot first
NUMBER = rf"[-+−]?+(?:{_DECIMAL}|{_NOT_FINITE})"
# What may follow a number's first part and make it another number: 0,31, 1'234, 5k, 1 234.5.
AMBIGUOUS_TAIL = (
    r"(?:[,'_’\u00a0\u202f\u2009][0-9]++(?:\.[0-9]++)?+)++|[kKMGB]\b"
    r"|(?<![.0-9][0-9]{3})(?<!\.[0-9]{2})(?<!\.[0-9]) [0-9]{3}[.,][0-9]++(?![\w%])"
)
# What shows that it was no whole number by itself: 1.2.3, 3/10, 12:30, 0x1f, nanny, 0.38…
FOREIGN_TAIL = r"[./:-][0-9]|[\w…]"

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "min": 60 * 10**9}
_NANOSECONDS |= dict.fromkeys(("s", "sec", "secs", "seconds"), 10**9) | {"h": 3600 * 10**9}
_BYTES = {f"{prefix}B": 1000**power for power, prefix in enumerate("KMGT", 1)}
_BYTES |= {f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGT", 1)}
# Behind a space, a unit must not be the next name, as in `min 0.3`. `1h 20min` is not read.
UNIT = (
    rf" ?+(?:{'|'.join(_NANOSECONDS | _BYTES)})\b(?!\s*+[:=]| [0-9.]++(?:[,;]|$|\s|m|s)|/\w++ \d)"
    r"|[mµun]?s\b(?! [0-9]++m?s\b)|[KMGT](?:i?B|(?ai:flops))\b|[A-Za-z]{1,12}+/s(?:ec)?\b"
)

_is_number = re.compile(NUMBER).fullmatch
is_ambiguous = re.compile(rf"\s*+{NUMBER}(?:{AMBIGUOUS_TAIL})\s*").fullmatch
_STEP_RANGE = range(-(2**63), 2**63)
_MAX_LENGTH = 400


def to_float(number: str) -> float:
    """Of text that matched NUMBER."""
    try:
        return float(number)
    except ValueError:
        return float(number.replace("−", "-").replace(".", "", number[-1].isalpha()))


def is_unit(word: str) -> bool:
    return word in _NANOSECONDS or word in _BYTES


def convert(value: float, unit: str, into: str) -> float:
    """Between two units of time, or two of memory. Any other value stays as it is."""
    for scale in (_NANOSECONDS, _BYTES):
        if unit in scale and into in scale:
            return value * scale[unit] / scale[into]
    return value


def as_value(value: Any) -> float | None:
    """Of a JSON value: a number, or a string that is one."""
    if isinstance(value, str):
        text = value.strip()
        return to_float(text) if len(text) < _MAX_LENGTH and _is_number(text) else None
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value)


def as_step(value: Any) -> int | None:
    """A step is a whole number, so epoch 0.5 is none."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 19:
        return int(value)
    if type(value) is not int:
        number = as_value(value)
        if number is None or not number.is_integer():
            return None
        value = int(number)
    return value if value in _STEP_RANGE else None
