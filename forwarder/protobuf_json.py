"""Writes JSON values as protobuf messages, several times as fast as message classes do.

Google's Struct and OpenTelemetry's KeyValueList have the same layout: field 1 repeats a key (1)
with a value (2), and a list's field 1 repeats a value. Only the fields of a value differ.

A program's lines mostly have the same keys, so objects that do are written a column at a time.
What a value cannot hold becomes a string: too large an integer, and nesting past `MAX_DEPTH`.
A `depth` counts the objects and lists that hold the values being written.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate, chain, pairwise, repeat
from operator import add
from typing import Any, NamedTuple

import orjson

from forwarder.protobuf_fields import (
    Lanes,
    Memo,
    bytes_field,
    field_start,
    integer_field,
    text_field,
    varint,
)

MAX_DEPTH = 20  # each level is three messages, and protobuf parsers stop at 100
_MAX_EXACT_DOUBLE = 2**53
_MIN_ROWS = 8  # for fewer, setting up a column costs more than it saves
_MAX_CACHED_KEY, _MAX_CACHED_STARTS = 128, 8192
_MAX_COMMON_INTEGER = 4096  # those up to it come again and again, so their bytes are cached
_pack_double = struct.Struct("<Bd").pack
_join = b"".join
_Column = tuple[Iterable[bytes], Iterable[bytes]]  # what precedes each value, and its bytes


class ValueFields(NamedTuple):
    """The field numbers of a value's message. With no `integer`, integers are doubles."""

    string: int
    boolean: int
    double: int
    object: int
    list: int
    integer: int | None = None
    null: int | None = None


class JsonEncoder:
    def __init__(self, fields: ValueFields) -> None:
        self._fields = fields
        self._starts: dict[tuple[str | None, int, int], bytes] = {}
        self._double_tag = fields.double << 3 | 1
        self._integer_tag = varint((fields.integer or 0) << 3)
        constants = {each: integer_field(fields.boolean, each) for each in (False, True)} | {
            None: integer_field(fields.null, 0) if fields.null else b""
        }
        # Each is a C function, so that a common value costs no Python call.
        self._scalars: dict[type, Callable[[Any], bytes]] = {
            float: partial(_pack_double, self._double_tag),
            int: Memo(self._integer, 2 * _MAX_COMMON_INTEGER).__getitem__,
            bool: constants.__getitem__,
            type(None): constants.__getitem__,
        }

    def payloads(
        self, payloads: list[Any], text_starts: Memo, object_starts: Memo
    ) -> tuple[list[bytes], list[bytes]]:
        """Encodes texts and objects as two columns: the starts, found by size, and the bytes."""
        try:
            data, starts = list(map(str.encode, payloads)), text_starts
        except TypeError:
            objects = [payload for payload in payloads if type(payload) is dict]
            data, starts = self.objects(objects), object_starts
        if len(data) == len(payloads):
            return list(map(starts.__getitem__, map(len, data))), data
        encoded = iter(data)
        data = [each.encode() if type(each) is str else next(encoded) for each in payloads]
        return [
            (text_starts if type(payload) is str else object_starts)[len(each)]
            for payload, each in zip(payloads, data, strict=True)
        ], data

    def objects(self, objects: Sequence[dict[str, Any]], depth: int = 1) -> list[bytes]:
        if len(objects) < _MIN_ROWS:
            return [self.object(each, depth) for each in objects]
        by_keys: defaultdict[tuple[str, ...], list[Any]] = defaultdict(list)
        groups = list(map(by_keys.__getitem__, map(tuple, objects)))
        if len(by_keys) == 1:
            return self._rows(objects, depth)
        for group, each in zip(groups, objects, strict=True):
            group.append(each)
        # A group's objects give way to their bytes, last first, for each to take its own in turn.
        for group in by_keys.values():
            group[::-1] = self._rows(group, depth)
        return list(map(list.pop, groups))

    def object(self, members: dict[str, Any], depth: int = 1) -> bytes:
        parts: list[bytes] = []
        starts, scalars, string = self._starts, self._scalars, self._fields.string
        for key, value in members.items():
            if (kind := type(value)) is str:
                field, data = string, value.encode()
            elif kind in scalars:
                field, data = 0, scalars[kind](value)
            else:
                field, data = 0, self.value(value, depth)
            parts.append(starts.get((key, field, len(data))) or self._start(key, field, len(data)))
            parts.append(data)
        return _join(parts)

    def value(self, value: Any, depth: int) -> bytes:
        kind, fields = type(value), self._fields
        if kind in self._scalars:
            return self._scalars[kind](value)
        if kind is str:
            return text_field(fields.string, value)
        if kind is dict and depth < MAX_DEPTH:
            return bytes_field(fields.object, self.object(value, depth + 1))
        if kind is list and depth < MAX_DEPTH:
            items = [bytes_field(1, self.value(item, depth + 1)) for item in value]
            return bytes_field(fields.list, _join(items))
        return text_field(fields.string, as_text(value))

    def _integer(self, value: int) -> bytes:
        if self._fields.integer and -(2**63) <= value < 2**63:
            return self._integer_tag + varint(value)
        if abs(value) <= _MAX_EXACT_DOUBLE:
            return _pack_double(self._double_tag, value)
        return text_field(self._fields.string, str(value))

    def _rows(self, rows: Sequence[dict[str, Any]], depth: int) -> list[bytes]:
        """Encodes objects that have the same keys, in the same order."""
        if len(rows) < _MIN_ROWS or not rows[0]:
            return [self.object(row, depth) for row in rows]
        columns: list[Iterable[bytes]] = []
        for key, values in zip(rows[0], zip(*map(dict.values, rows), strict=True), strict=True):
            columns += self._column(key, values, depth)
        return list(map(_join, zip(*columns, strict=True)))

    def _column(self, key: str | None, values: Sequence[Any], depth: int) -> _Column:
        """Encodes one key's values. With no key, they are the items of lists."""
        fields = self._fields
        types = set(map(type, values))
        kind = types.pop() if len(types) == 1 else None
        if kind is str:
            field, data = fields.string, list(map(str.encode, values))
        elif kind in (int, float) and (column := self._numbers(key, values)):
            return column
        elif kind in self._scalars:
            field, data = 0, list(map(self._scalars[kind], values))
        elif kind is dict and depth < MAX_DEPTH:
            field, data = fields.object, self.objects(values, depth + 1)
        elif kind is list and depth < MAX_DEPTH:
            field, data = fields.list, self._lists(values, depth + 1)
        else:
            field, data = 0, [self.value(value, depth) for value in values]
        sizes = list(map(len, data))
        by_size = {size: self._start(key, field, size) for size in set(sizes)}
        return map(by_size.__getitem__, sizes), data

    def _numbers(self, key: str | None, values: Sequence[Any]) -> _Column | None:
        """Gives numbers of one type the same size, and so the same start, if that can be done."""
        if type(values[0]) is int:
            top = max(values)
            if not _MAX_COMMON_INTEGER < top <= _MAX_EXACT_DOUBLE or min(values) < 0:
                return None
            if self._fields.integer:
                lanes, size = Lanes(values), len(varint(top))
                start = self._start(key, 0, 1 + size) + self._integer_tag
                return repeat(start, len(values)), lanes.varints(lanes.bits, size)
        doubles = map(_pack_double, repeat(self._double_tag), values)
        return repeat(self._start(key, 0, 9), len(values)), doubles

    def _lists(self, lists: Sequence[list[Any]], depth: int) -> list[bytes]:
        items = list(map(add, *self._column(None, list(chain.from_iterable(lists)), depth)))
        bounds = accumulate(map(len, lists), initial=0)
        return [_join(items[start:stop]) for start, stop in pairwise(bounds)]

    def _start(self, key: str | None, field: int, size: int) -> bytes:
        if start := self._starts.get((key, field, size)):
            return start
        start = _value_start(key, field, size)
        if len(key or "") <= _MAX_CACHED_KEY:
            if len(self._starts) >= _MAX_CACHED_STARTS:
                self._starts.clear()
            self._starts[key, field, size] = start
        return start


def _value_start(key: str | None, field: int, size: int) -> bytes:
    """What precedes `size` bytes in one field of a value, or a whole value if `field` is 0.

    With a key that makes a member of an object, and with none an item of a list.
    """
    start = field_start(field, size) if field else b""
    if key is not None:
        start = text_field(1, key) + field_start(2, len(start) + size) + start
    return field_start(1, len(start) + size) + start


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


STRUCT = JsonEncoder(ValueFields(null=1, double=2, string=3, boolean=4, object=5, list=6))
ANY_VALUE = JsonEncoder(ValueFields(string=1, boolean=2, integer=3, double=4, list=5, object=6))
