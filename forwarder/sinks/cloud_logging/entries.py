"""Turns a batch into LogEntry messages, as bytes.

Protobuf takes a message's fields in any order, so an entry is its columns' bytes, joined.
"""

import socket
import time
from collections.abc import Iterator
from itertools import repeat
from operator import add
from typing import NamedTuple

import orjson

from forwarder.lines.severity import ALARMING
from forwarder.model import SEVERITIES, LogBatch, Origin, Payload, Severity
from forwarder.model.columns import Columns, in_parts, read_columns
from forwarder.model.logs import MOVED, from_stamp, to_stamp
from forwarder.model.times import SECOND
from forwarder.plugin import Context
from forwarder.protobuf_fields import (
    Lanes,
    Memo,
    bytes_field,
    field_start,
    integer_field,
    pairs_field,
    text_field,
)
from forwarder.protobuf_json import STRUCT
from forwarder.sinks.cloud_logging import resources
from forwarder.sinks.cloud_logging.metadata import ClusterMetadata
from forwarder.sinks.cloud_logging.resources import Resource
from forwarder.sinks.cloud_logging.special_fields import (
    FIELD_KEYS,
    SEVERITY_KEYS,
    TIME_KEYS,
    drop_severity,
    expose_stack_trace,
    lift_fields,
    lift_time,
    special_keys_in,
)
from forwarder.sinks.cloud_logging.splitting import split_payload

MAX_ENTRY_SIZE = 250_000  # the limit is 256 KiB, by a measure that Google calls approximate
_SPLIT_FIELDS_SIZE = 128
_MAX_AHEAD_NS = 23 * 3600 * SECOND  # the service refuses what is over a day ahead
_DEFAULT_RETENTION_NS = 30 * 86400 * SECOND
_TEXT_PAYLOAD, _INSERT_ID, _JSON_PAYLOAD = 3, 4, 6
_TIMESTAMP, _SEVERITY, _LABELS, _LOG_NAME, _SPLIT = 9, 10, 11, 12, 35
_TEXT_STARTS = Memo(lambda size: field_start(_TEXT_PAYLOAD, size))
_JSON_STARTS = Memo(lambda size: field_start(_JSON_PAYLOAD, size))
_RANK_LABELS = Memo(lambda rank: b"" if rank is None else pairs_field(_LABELS, {"rank": str(rank)}))
_NANOS_TAG, _NANOS_SIZE = b"\x10", 5


class Entries(NamedTuple):
    """A batch's entries. They share `resource` and omit it, or, if it is None, each has its own."""

    encoded: list[bytes]
    records: list[int] | range  # the index in the batch of each entry's record
    resource: Resource | None


class EntryEncoder:
    def __init__(self, metadata: ClusterMetadata, context: Context) -> None:
        self._metadata, self._context = metadata, context
        self._node_name = context.runtime.node_name or socket.gethostname()
        # The journal numbers each record once, so IDs are unique, stable, and sort in order.
        self._id_format = context.runtime.store.id.encode() + b"%012x"
        self._id_field_format = field_start(_INSERT_ID, len(self._id_format % 0)) + self._id_format
        self._log_and_severity = Memo(self._encode_log_and_severity, 1024)
        self._containers = Memo(self._container, 256)

    def encode(self, batch: LogBatch) -> Entries:
        origin = batch.origin
        if origin.pod:
            return self._encode_from_pod(batch)
        columns = read_columns(batch)
        node = resources.node_resource(self._metadata, origin, self._node_name)
        senders = [
            self._take_sender(payload, flags)
            for payload, flags in zip(columns.payloads, batch.flags, strict=True)
        ]
        log_id = origin.tag or origin.source
        if not any(senders):
            return self._encode_records(columns, batch.first, node, log_id, origin)
        encoded: list[bytes] = []
        records: list[int] = []
        for index, sender in enumerate(senders):
            resource = sender or node
            pieces = self._encode_records(
                columns.row(index),
                batch.first + index,
                resource,
                None if sender else log_id,
                origin,
            ).encoded
            encoded += [piece + resource.for_entry for piece in pieces]
            records += [index] * len(pieces)
        return Entries(encoded, records, None)

    def probe(self) -> bytes:
        """An entry for a dry run."""
        origin = Origin(source=self._context.name)
        resource = resources.node_resource(self._metadata, origin, self._node_name)
        record = Columns(
            [to_stamp(time.time_ns())], ["DEFAULT"], [None], ["forwarder check"], [None]
        )
        entries = self._encode_records(record, 0, resource, "stdout", origin)
        return entries.encoded[0] + resource.for_entry

    def _encode_from_pod(self, batch: LogBatch) -> Entries:
        resource = self._containers[orjson.dumps(batch.origin.kubernetes), self._node_name]
        encoded: list[bytes] = []
        records: list[int] = []
        for part in in_parts(batch):
            entries = self._encode_records(
                read_columns(part), part.first, resource, None, part.origin
            )
            encoded += entries.encoded
            records += map(add, entries.records, repeat(part.first - batch.first))
        return Entries(encoded, records, resource)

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
        resource = resources.container_resource(self._metadata, kubernetes, key[1])
        if resource.labels_left_out:
            self._context.warn(
                "too_many_labels",
                f"pod {kubernetes['namespace_name']}/{kubernetes['pod_name']} has more labels than "
                f"the {resources.MAX_LABELS} that an entry holds, so the last "
                f"{resource.labels_left_out} by name are left out",
            )
        return resource

    def _encode_log_and_severity(self, key: tuple[str, Severity]) -> bytes:
        log_name = text_field(_LOG_NAME, resources.log_name(self._metadata, key[0]))
        return log_name + integer_field(_SEVERITY, 100 * SEVERITIES.index(key[1]))

    def _encode_records(
        self,
        columns: Columns,
        first: int,
        resource: Resource,
        log_id: str | None,
        origin: Origin,
    ) -> Entries:
        """Encodes records that share a resource. Without `log_id`, each stream is a log."""
        stamps, severities, streams, payloads, ranks = columns
        fields = [self._id_field_format % number for number in range(first, first + len(stamps))]
        if ranks.count(None) < len(ranks) and len(resource.labels) < resources.MAX_LABELS:
            fields = [each + _RANK_LABELS[rank] for each, rank in zip(fields, ranks, strict=True)]
        objects = [payload for payload in payloads if type(payload) is dict]
        keys = special_keys_in(objects)
        own_ids = self._lift(columns, keys, fields, resource, origin) if keys else {}
        starts, data = STRUCT.payloads(payloads, _TEXT_STARTS, _JSON_STARTS)
        logs = [log_id or stream or origin.source for stream in streams]
        heads = map(self._log_and_severity.__getitem__, zip(logs, severities, strict=True))
        rows = zip(heads, *_timestamp_fields(stamps), fields, starts, data, strict=True)
        whole = list(map(b"".join, rows))
        room = MAX_ENTRY_SIZE - len(resource.for_entry)
        if max(map(len, whole), default=0) <= room:
            return Entries(whole, range(len(whole)), resource)
        encoded: list[bytes] = []
        records: list[int] = []
        for index, entry in enumerate(whole):
            pieces = [entry]
            if len(entry) > room:
                head = entry[: -len(starts[index]) - len(data[index])]
                uid = self._id_format % (first + index)
                pieces = [*_split_entry(head, payloads[index], own_ids.get(index, uid), uid, room)]
            encoded += pieces
            records += [index] * len(pieces)
        return Entries(encoded, records, resource)

    def _lift(
        self,
        columns: Columns,
        keys: set[str],
        fields: list[bytes],
        resource: Resource,
        origin: Origin,
    ) -> dict[int, bytes]:
        """Moves special `keys` from the payloads to the stamps and `fields`. Returns lifted IDs."""
        has_time, has_severity, has_fields = (
            not keys.isdisjoint(group) for group in (TIME_KEYS, SEVERITY_KEYS, FIELD_KEYS)
        )
        own_ids, now_ns = {}, time.time_ns()
        stamps, severities, _, payloads, _ = columns
        for index, payload in enumerate(payloads):
            if isinstance(payload, str) or keys.isdisjoint(payload):
                continue
            read_ns = from_stamp(stamps[index])
            if has_time and (own_ns := lift_time(payload, max(read_ns, now_ns) + _MAX_AHEAD_NS)):
                if own_ns < read_ns - _DEFAULT_RETENTION_NS:
                    self._warn_of_old_times(origin)
                stamps[index] = to_stamp(own_ns)
            if has_severity:
                drop_severity(payload, severities[index])
            if has_fields:
                if severities[index] in ALARMING:
                    expose_stack_trace(payload)
                lifted = lift_fields(payload, self._metadata.project, resource.labels)
                if lifted.insert_id:
                    own_ids[index] = lifted.insert_id
                    fields[index] = bytes_field(_INSERT_ID, lifted.insert_id)
                fields[index] += lifted.fields
        return own_ids

    def _warn_of_old_times(self, origin: Origin) -> None:
        self._context.warn(
            "old_timestamp",
            f"{origin.tag or origin.source} logs times over 30 days old, and Cloud Logging "
            "stores nothing older than its retention; if they are data, rename the key",
        )


def _timestamp_start(seconds: int) -> bytes:
    start = integer_field(1, seconds) + _NANOS_TAG
    return field_start(_TIMESTAMP, len(start) + _NANOS_SIZE) + start


_TIMESTAMP_STARTS = Memo(_timestamp_start, 256)


def _timestamp_fields(stamps: list[int]) -> tuple[list[bytes], Iterator[bytes]]:
    """Two columns to be joined: all that precedes the nanoseconds, and those."""
    lanes = Lanes(stamps)
    nanos = lanes.varints(lanes.bits & lanes.each(0x3FFFFFFF), _NANOS_SIZE)
    return [_TIMESTAMP_STARTS[stamp >> 32] for stamp in stamps], nanos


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
                else bytes_field(_JSON_PAYLOAD, STRUCT.object(piece))
            )
        )
