"""Protobuf without generated code: message classes from a table, and single fields as bytes.

Writing fields is for the paths where building message objects would cost too much.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

_UINT64 = 2**64 - 1


def message_classes(package: str, table: dict[str, dict[str, str | list[str]]]) -> dict[str, Any]:
    """Makes a class for each message. Its fields are numbered in order from 1.

    A field's type is a scalar's name or a message's, in a list if the field is repeated.
    """
    from google.protobuf import descriptor_pb2, message_factory

    file = descriptor_pb2.FileDescriptorProto(name=package, package=package, syntax="proto3")
    for name, fields in table.items():
        message = file.message_type.add(name=name)
        for number, (field_name, kind) in enumerate(fields.items(), 1):
            field = message.field.add(name=field_name, number=number)
            if isinstance(kind, list):
                field.label, kind = field.LABEL_REPEATED, kind[0]
            if kind in table:
                field.type_name = kind
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    # They get a pool of their own, so a package with the same messages can be imported too.
    classes = message_factory.GetMessages([file])
    return {name: classes[f"{package}.{name}"] for name in table}


class Memo(dict[Any, Any]):
    """Caches a function's results, at the price of a dict look-up. It empties when it is full."""

    def __init__(self, function: Callable[[Any], Any], limit: int = 4096) -> None:
        self._function, self._limit = function, limit

    def __missing__(self, key: Any) -> Any:
        if len(self) >= self._limit:
            self.clear()
        value = self[key] = self._function(key)
        return value


def varint(value: int) -> bytes:
    value &= _UINT64
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


_VARINTS = Memo(varint)


class Lanes:
    """Unsigned numbers side by side in one large integer, `bits`, with 64 bits for each.

    One shift, mask or sum then works on them all, at a tenth of the cost of a loop.
    """

    def __init__(self, numbers: Sequence[int]) -> None:
        self._count = len(numbers)
        self.bits = int.from_bytes(struct.pack(f"<{self._count}Q", *numbers), "little")
        self._ones = int.from_bytes((1).to_bytes(8, "little") * self._count, "little")

    def each(self, number: int) -> int:
        """That number in every lane."""
        return self._ones * number

    def split(self, bits: int, size: int = 8) -> Iterator[bytes]:
        """The low `size` bytes of each lane of `bits`, lowest first."""
        data = bits.to_bytes(8 * self._count, "little")
        return chain.from_iterable(struct.iter_unpack(f"{size}s{8 - size}x", data))

    def varints(self, bits: int, size: int) -> Iterator[bytes]:
        """Each lane as a varint of exactly `size` bytes, at most 8. Protobuf allows the padding."""
        spread, mask = self.each(int.from_bytes(b"\x80" * (size - 1))), self.each(0x7F)
        for index in range(size):
            spread |= (bits & mask << 7 * index) << index
        return self.split(spread, size)


def framed(starts: Memo, messages: list[bytes]) -> bytes:
    """A repeated field. `starts` gives the tag and length that precede each size."""
    parts = messages * 2
    parts[::2], parts[1::2] = map(starts.__getitem__, map(len, messages)), messages
    return b"".join(parts)


def field_start(number: int, size: int) -> bytes:
    """The tag and length that precede `size` bytes of text or of a nested message."""
    start: bytes = _VARINTS[number << 3 | 2] + _VARINTS[size]
    return start


def bytes_field(number: int, data: bytes) -> bytes:
    field: bytes = _VARINTS[number << 3 | 2] + _VARINTS[len(data)] + data
    return field


def text_field(number: int, text: str) -> bytes:
    return bytes_field(number, text.encode(errors="replace"))


def integer_field(number: int, value: int) -> bytes:
    """Encodes an integer, a boolean or an enum."""
    field: bytes = _VARINTS[number << 3] + _VARINTS[int(value)]
    return field


def pairs_field(number: int, pairs: dict[str, str]) -> bytes:
    """A map of strings, or a list of messages that are a name and a value."""
    return b"".join(
        bytes_field(number, text_field(1, key) + text_field(2, value))
        for key, value in pairs.items()
    )
