"""Reads a pod's batches through a struct made for its keys, so that no record becomes a dict.

A batch with a new key, or with anything to lift, fails the struct and goes the general way,
which gives the same entries.
"""

from functools import lru_cache
from itertools import chain, compress
from operator import not_
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import astuple

from forwarder.model import SEVERITIES, LogBatch, Origin
from forwarder.model.logs import MOVED, TEXT
from forwarder.sinks.cloud_logging.columns import Columns
from forwarder.sinks.cloud_logging.json_payload import encode_table
from forwarder.sinks.cloud_logging.special_fields import FIELD_KEYS, SEVERITY_KEYS, TIME_KEYS

_MIN_ROWS = 64  # for fewer, making a struct costs more than it saves
_MAX_KEYS = 40
_MAX_KEY_LENGTH = 128
_MAX_ORIGINS = 512
_MAX_PAYLOAD_SIZE = 100_000  # a larger one may need splitting
_NOT_PLAIN = (TIME_KEYS | SEVERITY_KEYS | FIELD_KEYS | set(MOVED)) - {"timestamp"}
_ENVELOPE: list[Any] = [
    ("severity", Literal[SEVERITIES]),
    ("stream", Literal["stdout", "stderr"] | None, None),
    ("kubernetes", float, 0.0),
]
_TYPES = {"timestamp": str | int | float | msgspec.UnsetType}  # only an object is lifted


class _Shape(NamedTuple):
    keys: tuple[str, ...]  # `message` first, as text records have it too
    decoder: msgspec.msgpack.Decoder[Any]


class ShapedReader:
    def __init__(self) -> None:
        self._shapes: dict[str, _Shape] = {}

    def learn(self, origin: Origin, payloads: list[Any]) -> None:
        """Takes the payloads of a batch that went the general way, before any key is lifted."""
        objects = [payload for payload in payloads if type(payload) is dict]
        if len(objects) < _MIN_ROWS:
            return
        known = self._shapes.pop(origin.tag, None)
        keys = set(known.keys if known else ()).union(*objects)
        typical = sum(map(len, objects)) / len(objects)
        # A column costs something even in the rows that lack it.
        if len(keys) <= min(2 * typical + 4, _MAX_KEYS) and all(map(_is_plain, keys)):
            if len(self._shapes) >= _MAX_ORIGINS:
                self._shapes.clear()
            self._shapes[origin.tag] = _shape_of(("message", *sorted(keys - {"message"})))

    def read(self, batch: LogBatch) -> Columns | None:
        """Its payloads are text, or the bytes of a google.protobuf.Struct."""
        shape, flags = self._shapes.get(batch.origin.tag), batch.flags
        count = flags.count(0)
        if shape is None or not count or count + flags.count(TEXT) < len(flags):
            return None
        try:
            items = shape.decoder.decode(batch.data)
        except msgspec.ValidationError:
            return None
        records = items[1::2]
        cells = list(chain.from_iterable(map(astuple, compress(records, map(not_, flags)))))
        width = len(_ENVELOPE) + len(shape.keys)
        for dropped in range(len(_ENVELOPE)):
            del cells[:: width - dropped]
        payloads: list[Any] = encode_table(shape.keys, cells)
        if count < len(records):
            structs = iter(payloads)
            payloads = [
                record.key_0 if is_text else next(structs)
                for record, is_text in zip(records, flags, strict=True)
            ]
        if max(map(len, payloads)) > _MAX_PAYLOAD_SIZE:
            return None
        severities = [record.severity for record in records]
        return Columns(items[::2], severities, [record.stream for record in records], payloads)


def _is_plain(key: str) -> bool:
    """msgspec takes no quote, backslash or control character in a field's name."""
    usable = key.isprintable() and '"' not in key and "\\" not in key
    return usable and len(key) <= _MAX_KEY_LENGTH and key not in _NOT_PLAIN


@lru_cache(maxsize=128)
def _shape_of(keys: tuple[str, ...]) -> _Shape:
    names = {f"key_{index}": key for index, key in enumerate(keys)}
    fields = [(name, _TYPES.get(key, Any), msgspec.UNSET) for name, key in names.items()]
    record: Any = msgspec.defstruct(
        "Record", [*_ENVELOPE, *fields], rename=names, forbid_unknown_fields=True, gc=False
    )
    return _Shape(keys, msgspec.msgpack.Decoder(list[int | record]))
