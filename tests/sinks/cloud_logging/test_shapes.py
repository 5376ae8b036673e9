import pytest
from google.protobuf.struct_pb2 import Struct
from hypothesis import given, settings
from hypothesis import strategies as st

from forwarder.sinks.cloud_logging.columns import read_columns
from forwarder.sinks.cloud_logging.json_payload import encode_object
from forwarder.sinks.cloud_logging.shapes import ShapedReader
from tests.support.batches import TIME_NS, log_batch

KEYS = st.sampled_from(["message", "", "key_0", "größe", "a b", "level"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=200),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
USUAL = [{"message": "a", "timestamp": "today", "n": 1}] * 100


@settings(max_examples=60)
@given(st.lists(st.dictionaries(KEYS, VALUES) | st.just("WARN text"), max_size=4))
def test_a_learned_shape_gives_the_columns_of_the_general_way(payloads):
    batch = log_batch([{"n": 1, "message": "a", "m": 2, "o": 3, "p": 4}, *payloads] * 64)
    general, reader = read_columns(batch), ShapedReader()
    assert reader.read(batch) is None
    reader.learn(batch.origin, general.payloads)
    shaped = reader.read(batch)
    assert shaped[:3] == general[:3]
    for ours, theirs in zip(shaped.payloads[:5], general.payloads, strict=False):
        if isinstance(theirs, str):
            assert ours == theirs
        else:
            assert Struct.FromString(ours) == Struct.FromString(encode_object(theirs))


@pytest.mark.parametrize(
    "odd",
    [
        {"new": 1},
        {'a "quoted" key': 1},
        {"timestamp": {"seconds": TIME_NS // 10**9, "nanos": 7}},
        {"time": "2026-01-05T09:00:00Z"},
        {"logging.googleapis.com/spanId": "7"},
        {"stream": "stdout", "severity": "loud", "kubernetes": 1},
        {"message": "x" * 300_000},
    ],
    ids=lambda odd: next(iter(odd)),
)
def test_an_odd_record_is_the_same_entry_among_usual_ones_as_alone(deliver, service, odd):
    def entries_of(payloads):
        service.written.clear()
        assert deliver(log_batch(payloads)) is None
        entries = sorted(service.entries(), key=lambda entry: entry.pop("insertId"))
        return [{key: entry[key] for key in entry.keys() - {"split"}} for entry in entries]

    alone = entries_of([odd])
    entries_of(USUAL)
    for _ in range(2):  # the second time, it may have been learned from
        assert entries_of([odd, *USUAL])[: len(alone)] == alone


def test_ids_count_on_across_batches_of_any_size(deliver, service):
    for size in (1, 254, 2, 700):
        deliver(log_batch(["a"] * size))
    ids = sorted(entry["insertId"] for entry in service.entries())
    assert [int(each[-12:], 16) for each in ids] == list(range(957))
