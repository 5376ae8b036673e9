"""Turns a batch into LogEntry messages, as bytes.

Protobuf takes a message's fields in any order, and takes varints that are longer than they need
be. So all that neighbouring entries share is one cached prefix, and nanoseconds have a fixed width.
"""

import socket
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from forwarder.formats.protobuf_fields import (
    Memo,
    bytes_field,
    field_start,
    integer_field,
    text_field,
)
from forwarder.formats.severity import ALARMING
from forwarder.formats.times import SECOND
from forwarder.model import SEVERITIES, LogBatch, Origin, Payload, Severity
from forwarder.model.logs import MOVED
from forwarder.plugin import Context
from forwarder.sinks.cloud_logging import resources
from forwarder.sinks.cloud_logging.json_payload import encode_object
from forwarder.sinks.cloud_logging.place import Place
from forwarder.sinks.cloud_logging.resources import Resource
from forwarder.sinks.cloud_logging.special_fields import (
    FIELD_KEYS,
    SEVERITY_KEYS,
    TIME_KEYS,
    drop_severity,
    expose_stack_trace,
    lift_fields,
    lift_time,
)
from forwarder.sinks.cloud_logging.splitting import split_payload

MAX_ENTRY_SIZE = 250_000  # the limit is 256 KiB, by a measure that Google calls approximate
_SPLIT_FIELDS_SIZE = 128
_MAX_AHEAD_NS = 23 * 3600 * SECOND  # the service refuses what is over a day ahead
_DEFAULT_RETENTION_NS = 30 * 86400 * SECOND
_SPECIAL_KEYS = TIME_KEYS | SEVERITY_KEYS | FIELD_KEYS
_TEXT_PAYLOAD, _INSERT_ID, _JSON_PAYLOAD, _TIMESTAMP = 3, 4, 6, 9
_SEVERITY, _LOG_NAME, _SPLIT = 10, 12, 35
_TEXT_STARTS = Memo(lambda size: field_start(_TEXT_PAYLOAD, size))
_JSON_STARTS = Memo(lambda size: field_start(_JSON_PAYLOAD, size))
_FOURTEEN_BITS = [bytes((n & 0x7F | 0x80, n >> 7 | 0x80)) for n in range(1 << 14)]
_TOP_BITS = [bytes((n,)) for n in range(4)]


class Entries(NamedTuple):
    """`resource` applies to them all, and is in none of them. If it is None, each has its own."""

    encoded: list[bytes]
    records: list[int] | range  # the index in the batch of each entry's record
    resource: Resource | None


class EntryEncoder:
    def __init__(self, place: Place, context: Context) -> None:
        self._place, self._context = place, context
        self._node_name = context.runtime.node_name or socket.gethostname()
        # The journal numbers each record once, so IDs are unique, stable, and sort in order.
        self._journal_id = context.runtime.store.id.encode()
        self._id_format = self._journal_id + b"%012x"
        self._prefixes = Memo(self._prefix, 1024)
        self._containers = Memo(self._container, 256)

    def encode(self, batch: LogBatch) -> Entries:
        origin, payloads = batch.origin, batch.payloads()
        if origin.pod:
            resource = self._containers[orjson.dumps(origin.kubernetes), self._node_name]
            return self._encode_records(payloads, batch.first, resource, None, origin)
        node = resources.node_resource(self._place, origin, self._node_name)
        senders = [
            self._take_sender(payload, flags)
            for (_, _, _, payload), flags in zip(payloads, batch.flags, strict=True)
        ]
        log_id = origin.tag or origin.source
        if not any(senders):
            return self._encode_records(payloads, batch.first, node, log_id, origin)
        encoded: list[bytes] = []
        records: list[int] = []
        for index, sender in enumerate(senders):
            resource = sender or node
            pieces = self._encode_records(
                [payloads[index]], batch.first + index, resource, None if sender else log_id, origin
            ).encoded
            encoded += [piece + resource.for_entry for piece in pieces]
            records += [index] * len(pieces)
        return Entries(encoded, records, None)

    def probe(self) -> bytes:
        """An entry for a dry run."""
        origin = Origin(source=self._context.name)
        resource = resources.node_resource(self._place, origin, self._node_name)
        record = time.time_ns(), SEVERITIES[0], None, "forwarder check"
        entries = self._encode_records([record], 0, resource, "stdout", origin)
        return entries.encoded[0] + resource.for_entry

    def _take_sender(self, payload: Payload, flags: int) -> Resource | None:
        """The container that a trusted Forward sender names. Any other's key was moved aside."""
        if isinstance(payload, str) or flags & MOVED["kubernetes"]:
            return None
        if not resources.names_a_container(payload.get("kubernetes")):
            return None
        resource: Resource = self._containers[orjson.dumps(payload.pop("kubernetes")), ""]
        return resource

    def _container(self, key: tuple[bytes, str]) -> Resource:
        kubernetes = orjson.loads(key[0])
        resource = resources.container_resource(self._place, kubernetes, key[1])
        if resource.labels_left_out:
            self._context.warn(
                "too_many_labels",
                f"pod {kubernetes['namespace_name']}/{kubernetes['pod_name']} has more labels than "
                f"the {resources.MAX_LABELS} that an entry holds, so the last "
                f"{resource.labels_left_out} by name are left out",
            )
        return resource

    def _prefix(self, key: tuple[str, Severity, int]) -> bytes:
        """An entry, up to the five bytes of its nanoseconds."""
        log_id, severity, second = key
        timestamp = integer_field(1, second) + b"\x10"
        return (
            text_field(_LOG_NAME, resources.log_name(self._place, log_id))
            + integer_field(_SEVERITY, 100 * SEVERITIES.index(severity))
            + field_start(_TIMESTAMP, len(timestamp) + 5)
            + timestamp
        )

    def _encode_records(
        self,
        payloads: list[tuple[int, Severity, str | None, Any]],
        first: int,
        resource: Resource,
        log_id: str | None,
        origin: Origin,
    ) -> Entries:
        """The hot loop. Without `log_id`, the log is named after each record's stream."""
        encoded: list[bytes] = []
        pieces_of: dict[int, int] = {}
        id_field = field_start(_INSERT_ID, len(self._id_format % first)) + self._id_format
        room = MAX_ENTRY_SIZE - len(resource.for_entry)
        now_ns = time.time_ns()
        prefixes, bits, join, is_plain = (
            self._prefixes,
            _FOURTEEN_BITS,
            b"".join,
            _SPECIAL_KEYS.isdisjoint,
        )
        for number, (time_ns, severity, stream, payload) in enumerate(payloads, first):
            fields, own_id = id_field % number, None
            if type(payload) is str:
                data = payload.encode()
                start = _TEXT_STARTS[len(data)]
            else:
                if not is_plain(payload):
                    time_ns = self._take_time(payload, time_ns, now_ns, origin)
                    if not SEVERITY_KEYS.isdisjoint(payload):
                        drop_severity(payload, severity)
                    if not FIELD_KEYS.isdisjoint(payload):
                        if severity in ALARMING:
                            expose_stack_trace(payload)
                        lifted = lift_fields(payload, self._place.project, resource.labels)
                        if own_id := lifted.insert_id:
                            fields = bytes_field(_INSERT_ID, own_id)
                        fields += lifted.fields
                data = encode_object(payload)
                start = _JSON_STARTS[len(data)]
            second, nanos = divmod(time_ns, SECOND)
            entry = join(
                (
                    prefixes[log_id or stream or origin.source, severity, second],
                    bits[nanos & 0x3FFF],
                    bits[nanos >> 14 & 0x3FFF],
                    _TOP_BITS[nanos >> 28],
                    fields,
                    start,
                    data,
                )
            )
            if len(entry) <= room:
                encoded.append(entry)
                continue
            head = entry[: -len(start) - len(data)]
            uid = self._id_format % number
            pieces = list(_split_entry(head, payload, own_id or uid, uid, room))
            pieces_of[number - first] = len(pieces)
            encoded += pieces
        records: list[int] | range = range(len(payloads))
        if pieces_of:
            records = [index for index in records for _ in range(pieces_of.get(index, 1))]
        return Entries(encoded, records, resource)

    def _take_time(self, payload: dict[str, Any], read_ns: int, now_ns: int, origin: Origin) -> int:
        own_ns = lift_time(payload, (now_ns if now_ns > read_ns else read_ns) + _MAX_AHEAD_NS)
        if own_ns is None:
            return read_ns
        if own_ns < read_ns - _DEFAULT_RETENTION_NS:
            self._context.warn(
                "old_timestamp",
                f"{origin.tag or origin.source} logs times over 30 days old, and Cloud Logging "
                "stores nothing older than its retention; if they are data, rename the key",
            )
        return own_ns


def _split_entry(
    head: bytes, payload: Payload, insert_id: bytes, uid: bytes, room: int
) -> Iterator[bytes]:
    """A field that comes twice keeps its last value, so each piece replaces the ID in `head`."""
    pieces = list(split_payload(payload, room - len(head) - len(insert_id) - _SPLIT_FIELDS_SIZE))
    width = len(str(len(pieces) - 1))
    for index, piece in enumerate(pieces):
        split = bytes_field(1, uid) + integer_field(2, index) + integer_field(3, len(pieces))
        yield (
            head
            + bytes_field(_INSERT_ID, b"%b.%0*d" % (insert_id, width, index))
            + bytes_field(_SPLIT, split)
            + (
                text_field(_TEXT_PAYLOAD, piece)
                if isinstance(piece, str)
                else bytes_field(_JSON_PAYLOAD, encode_object(piece))
            )
        )
