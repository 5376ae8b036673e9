"""JSON payloads: parsed exactly, and made safe for every sink and for the envelope."""

import json
import math
import re
from typing import Annotated, Any

import msgspec

from forwarder.model.logs import MOVED, OWN_STREAM
from forwarder.model.values import MAX_DEPTH, clean

MAX_CONTAINERS = 200_000
_QUICK_DEPTH = 6
_MAX_DIGITS = 25
_MAX_FLAT_KEYS, _MAX_FLAT_PREFIX = 20_000, 255
_STRUCTURE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
may_be_object = re.compile(r'[ \t\r\n\ufeff]*+\{[ \t\r\n]*+["}]').match


def _value_type(depth: int) -> Any:
    """A JSON value nested at most that deep, in which `clean` would change nothing."""
    plain = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | float | str | bool | None
    if not depth:
        return plain
    inner = _value_type(depth - 1)
    return plain | list[inner] | dict[str, inner]  # type: ignore[valid-type]


_QUICK_VALUE = _value_type(_QUICK_DEPTH - 1)
_decode_quickly = msgspec.json.Decoder(dict[str, _QUICK_VALUE]).decode  # type: ignore[valid-type]


def _exact_int(text: str) -> int | str:
    return int(text) if len(text) <= _MAX_DIGITS else text


def _exact_float(text: str) -> float | str:
    value = float(text)
    return text if math.isinf(value) else value


_decode_exactly = json.JSONDecoder(parse_int=_exact_int, parse_float=_exact_float).decode


def _is_too_intricate(text: str) -> bool:
    """An empty map is three bytes of text, and seventy of memory."""
    return text.count("{") + text.count("[") > MAX_CONTAINERS


def parse_object(text: str) -> dict[str, Any] | None:
    """The object, if the line is exactly one. Bare NaN and Infinity become floats."""
    if len(text) > MAX_CONTAINERS and _is_too_intricate(text):
        return None
    try:
        return _decode_quickly(text)
    except ValueError:
        return _parse_odd_object(text)


def parse_clean_object(text: str) -> dict[str, Any] | None:
    """The same, made clean."""
    if len(text) > MAX_CONTAINERS and _is_too_intricate(text):
        return None
    try:
        return _decode_quickly(text)
    except ValueError:
        payload = _parse_odd_object(text)
        return payload and clean(payload)


def _parse_odd_object(text: str) -> dict[str, Any] | None:
    text = text.strip(" \t\r\n\ufeff")
    if not (may_be_object(text) and text.endswith("}")):
        return None
    if text.count("{") + text.count("[") > MAX_DEPTH:
        text = _quote_deep_values(text)
    try:
        return _decode_exactly(text)  # type: ignore[no-any-return]
    except (ValueError, RecursionError):
        return None


def _quote_deep_values(text: str) -> str:
    """Turns each value nested past the limit into a string of its own text."""
    parts, depth, copied = [], 0, 0
    for token in _STRUCTURE.finditer(text):
        mark = text[token.start()]
        if mark in "[{":
            depth += 1
            if depth == MAX_DEPTH + 1:
                parts.append(text[copied : token.start()])
                copied = token.start()
        elif mark in "]}":
            if depth == MAX_DEPTH + 1:
                parts.append(json.dumps(text[copied : token.end()]))
                copied = token.end()
            depth -= 1
    return "".join(parts) + text[copied:]


def flatten(payload: dict[str, Any]) -> dict[str, Any]:
    """Nested keys joined with `/`. Each repeats its parents, so number and size are capped."""
    flat: dict[str, Any] = {}
    _flatten_into(flat, payload, "")
    return flat


def _flatten_into(flat: dict[str, Any], values: dict[str, Any], prefix: str) -> None:
    for key, value in values.items():
        if not isinstance(value, dict):
            if not prefix or len(flat) < _MAX_FLAT_KEYS:
                flat[prefix + key] = value
        elif len(prefix) + len(key) < _MAX_FLAT_PREFIX:
            _flatten_into(flat, value, f"{prefix}{key}/")


def move_own_keys(payload: dict[str, Any], severity: str, stream: str | None) -> int:
    """Renames the keys that the envelope would overwrite. Returns the record's flags."""
    flags = OWN_STREAM if stream and payload.get("stream") == stream else 0
    for key, ours in (("severity", severity), ("stream", stream), ("kubernetes", None)):
        if key in payload and (ours is None or payload[key] != ours):
            moved = f"{key}_original"
            while moved in payload:
                moved += "_original"
            payload[moved] = payload.pop(key)
            flags |= MOVED[key]
    return flags
