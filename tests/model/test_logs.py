import math

import msgpack
import pytest

from forwarder.model import LogBatch, Origin
from forwarder.model.columns import in_parts
from forwarder.model.logs import POD_PLACEHOLDER, to_stamp
from tests.support.batches import TIME_NS, log_batch, pod_origin

ORIGINS = [pod_origin(labels={"team": "vision"}), Origin(source="notes", tag="notes")]
PAYLOADS = ["text", {"severity": "loud", "stream": "video", "n": 1}, "last"]
EDITS = {
    "add": lambda record: record | {"site": "ml-1"},
    "remove": lambda record: {},
    "reorder": lambda record: dict(reversed(record.items())),
    "a message that is no text": lambda record: record | {"message": 3},
    "a bad envelope": lambda record: record | {"severity": ["loud"], "stream": {}},
    "what no format holds": lambda record: record | {"x": {"kubernetes": math.nan, 2**63: 2**70}},
}


def forwarded(batch):
    unpacker = msgpack.Unpacker()
    unpacker.feed(batch.forward_entries())
    return [record for _, record in unpacker]


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("edit", EDITS)
def test_a_rebuilt_batch_reads_the_same_in_every_form(origin, edit):
    batch = log_batch(PAYLOADS, origin)
    before = batch.records()
    rebuilt = batch.rebuilt({index: EDITS[edit](before[index][1]) for index in (0, 1)})
    assert rebuilt.records()[2] == before[2]
    assert forwarded(rebuilt) == [record for _, record in rebuilt.records()]
    assert [row[:2] for row in rebuilt.payloads()] == [row[:2] for row in batch.payloads()]
    assert all(record.get("kubernetes") == origin.kubernetes for record in forwarded(rebuilt))


def test_text_stays_text_until_it_gains_a_key():
    batch = log_batch(["a", "b", "c"])
    a, b, _ = (record for _, record in batch.records())
    rebuilt = batch.rebuilt({0: a | {"message": "A"}, 1: b | {"site": 1}, 2: None})
    assert [row[3] for row in rebuilt.payloads()] == ["A", {"message": "b", "site": 1}]


def test_a_key_packed_after_the_pods_does_not_corrupt_forward_entries():
    record = {"severity": "INFO", "kubernetes": POD_PLACEHOLDER, "site": 1}
    batch = LogBatch.pack(ORIGINS[0], [to_stamp(TIME_NS), record] * 2, [0, 0])
    assert forwarded(batch) == [record | {"kubernetes": ORIGINS[0].kubernetes}] * 2


def test_a_key_packed_after_the_pods_does_not_make_a_part_end_inside_its_record():
    usual = {"severity": "INFO", "kubernetes": POD_PLACEHOLDER}
    items = [to_stamp(TIME_NS), usual | {"site": 1}] * 999 + [to_stamp(TIME_NS), usual]
    batch = LogBatch.pack(ORIGINS[0], items, [0] * 1000)
    assert [record for part in in_parts(batch) for record in part.records()] == batch.records()


@pytest.mark.parametrize("counts", [[1], [7, 8, 33_000, 1]])  # an array's header has three sizes
def test_joined_parts_read_as_one_batch(counts):
    parts = [log_batch([f"{count}"] * count) for count in counts]
    joined = LogBatch.joined(parts[0].origin, parts)
    assert joined.payloads() == [row for part in parts for row in part.payloads()]
    assert forwarded(joined) == [record for part in parts for record in forwarded(part)]
