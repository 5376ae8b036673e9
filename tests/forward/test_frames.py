import gzip
import json
import struct
import tracemalloc
from itertools import pairwise

import cramjam
import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forwarder.forward import values as forward_values
from forwarder.forward.entries import Entry, TooLarge, Unreadable
from forwarder.forward.frames import FrameReader
from forwarder.forward.messages import ProtocolError
from forwarder.model.values import clean

pack = msgpack.packb
SECOND = 10**9
LIMIT = 1 << 20


def event_time(time_ns):
    return msgpack.ExtType(0, struct.pack(">II", *divmod(time_ns, SECOND)))


def read(data, cuts=(), limit=LIMIT):
    """Each frame as its tag, its entries and its ack."""
    reader, frames = FrameReader(limit), []
    places = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    for start, stop in pairwise(places):
        reader.feed(data[start:stop])
        while frame := reader.frame():
            entries = [
                (e.time_ns, clean(e.payload)) if isinstance(e, Entry) else e for e in frame.entries
            ]
            frames.append((frame.tag, entries, frame.ack))
    return frames


def encode(mode, tag, entries, options):
    pairs = [[event_time(time_ns), record] for time_ns, record in entries]
    body = b"".join(map(pack, pairs))
    middle = len(body) // 2
    second, more = {
        "forward": (pairs, {}),
        "metadata": ([[[time, {}], record] for time, record in pairs], {}),
        "packed": (body, {}),
        "gzip": (
            gzip.compress(body[:middle]) + gzip.compress(body[middle:]),
            {"compressed": "gzip"},
        ),
        "zstd": (bytes(cramjam.zstd.compress(body)), {"compressed": "zstd"}),
    }[mode]
    return pack([tag, second, options | more] if options or more else [tag, second])


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text()
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=6,
)
records = st.dictionaries(st.text(max_size=8), values, max_size=3)
times = st.integers(1, (2**32 - 3) * SECOND)
cuts = st.lists(st.integers(0, 10**6), max_size=12)
modes = st.sampled_from(["forward", "metadata", "packed", "gzip", "zstd", "message"])
frames = st.lists(
    st.tuples(
        modes, st.text(max_size=40), st.lists(st.tuples(times, records), max_size=3), st.booleans()
    ),
    max_size=3,
)


def stream_of(sent):
    data, expected = b"", []
    for mode, tag, entries, acked in sent:
        options, ack = ({"chunk": "id"}, pack({"ack": "id"})) if acked else ({}, b"")
        cleaned = [(time_ns, clean(record)) for time_ns, record in entries]
        if mode == "message":
            data += b"".join(pack([tag, event_time(t), r, *[options] * acked]) for t, r in entries)
            expected += [(tag, [entry], ack) for entry in cleaned]
        else:
            data += encode(mode, tag, entries, options)
            expected.append((tag, cleaned, ack))
    return data, expected


@given(frames, cuts)
def test_every_mode_gives_its_records_however_it_is_cut(sent, places):
    data, expected = stream_of(sent)
    assert read(data, places) == expected


@given(
    frames,
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=4),
    cuts,
)
def test_damage_gives_the_same_result_however_it_is_cut_and_raises_only_protocol_errors(
    sent, damage, places
):
    data = bytearray(stream_of(sent)[0] + b"\xc0")
    for place, byte in damage:
        data[place % len(data)] = byte

    def outcome(places):
        try:
            return read(bytes(data), places)
        except ProtocolError as error:
            return str(error)

    assert outcome(places) == outcome(())


def test_a_time_inside_a_key_is_written_as_a_time():
    key = pack([event_time(SECOND)])
    [(_, [(_, record)], _)] = read(b"\x93" + pack("t") + pack(1) + b"\x81" + key + pack(2))
    assert record == {"[1970-01-01T00:00:01.000000000Z]": 2}


@given(
    values
    | st.binary(max_size=300)
    | st.builds(msgpack.ExtType, st.integers(0, 127), st.binary(max_size=20))
)
def test_a_value_ends_where_the_library_ends_it(value):
    packed = pack(value)
    assert forward_values.skip(packed + b"\xc1", 0) == (len(packed), 0)


@pytest.mark.parametrize("mode", ["forward", "metadata", "packed", "gzip", "message"])
def test_odd_and_large_records_keep_their_place_among_thousands_of_ordinary_ones(mode):
    odd = [{"long": "x" * 40_000}, {"wide": [1] * 3000}, {"deep": [[[[{"a": [None]}]]]] * 20}]
    entries = [(n + 1, odd[n % 3] if n % 500 == 7 else {"n": n}) for n in range(4000)]
    data, expected = stream_of([(mode, "t", entries, False)])
    assert read(data) == read(data, range(0, len(data), 4099)) == expected


def test_a_small_frame_limit_holds_for_a_single_record():
    with pytest.raises(TooLarge):
        read(pack(["t", 1, {"m": "x" * 2000}]), limit=1024)


def test_json_frames_are_read_byte_by_byte_and_acked_in_json():
    first = json.dumps(["a", 5.25, {"m": 'x]"\\'}, {"chunk": "id"}])
    data = (first + "\n" + json.dumps(["b", [[6, {"n": [2**70]}], [7, {}]]])).encode()
    assert (
        read(data, range(len(data)))
        == read(data)
        == [
            ("a", [(5_250_000_000, {"m": 'x]"\\'})], b'{"ack": "id"}'),
            ("b", [(6 * SECOND, {"n": [str(2**70)]}), (7 * SECOND, {})], b""),
        ]
    )


@pytest.mark.parametrize(
    ("time", "time_ns"),
    [
        (1700000000, 1700000000 * SECOND),
        (1700000000.123, 1700000000123000000),
        (0, None),
        (None, None),
        (-5, None),
        (float("nan"), None),
    ],
)
def test_a_time_is_read_in_any_form_or_left_to_the_receiver(time, time_ns):
    assert read(pack(["t", time, {}])) == [("t", [(time_ns, {})], b"")]


def test_fluent_bits_metadata_is_kept_and_its_group_markers_are_not_records():
    markers = [
        [[event_time(seconds * SECOND), {"schema": "otlp"}], {}]
        for seconds in (2**32 - 1, 2**32 - 2)
    ]
    data = pack(["t", [markers[0], [[event_time(5), {"span": "s"}], {"a": 1}], markers[1]]])
    data += pack(["t", event_time(5), {"a": 1}, {"metadata": {"span": "s"}}])
    assert read(data) == [("t", [(5, {"a": 1, "fluent_metadata": {"span": "s"}})], b"")] * 2


def test_odd_values_are_kept_as_text():
    record = (
        b"\x84\xa1a\xa2\xff!"
        + b"\x91\x01\x02"
        + pack("e")
        + pack(msgpack.ExtType(5, b"abc"))
        + pack("t")
        + pack(event_time(SECOND))
    )
    [(_, [(_, payload)], _)] = read(b"\x93\xa1t\x01" + record)
    assert payload == {"a": "\ufffd!", "[1]": 2, "e": "YWJj", "t": "1970-01-01T00:00:01.000000000Z"}


@pytest.mark.parametrize(
    "bad",
    [pack(7), b"\x92\x01" + b"\x91" * 5000 + b"\x01", pack([1, {"a": [{}] * 300_000}])],
    ids=["no pair", "deep", "wide"],
)
def test_one_unreadable_record_does_not_hide_its_neighbours(bad):
    good = pack([1, {"ok": True}])
    [(_, [before, unreadable, after], ack)] = read(pack(["t", good + bad + good, {"chunk": "id"}]))
    assert before == after == (SECOND, {"ok": True})
    assert isinstance(unreadable, Unreadable)
    assert ack


@pytest.mark.parametrize(
    "bad", [[], ["t"], ["t", 1], [5, 1, {}], ["t" * 2000, 1, {}], ["t", 1, {}, {"chunk": [1]}]]
)
def test_a_malformed_frame_is_not_acked_and_the_next_is_read(bad):
    [(_, [unreadable], ack), after] = read(pack(bad) + b"\xc0" + pack(["t", 1, {}]))
    assert (type(unreadable), ack, after) == (Unreadable, b"", ("t", [(SECOND, {})], b""))


@pytest.mark.parametrize(
    "start", [b"\xc6\x7f\xff\xff\xff", b"\xdd\x7f\xff\xff\xff", b"\x01\xdf\x7f\xff\xff\xff"]
)
def test_a_declared_size_is_refused_before_its_bytes_arrive(start):
    with pytest.raises(TooLarge):
        read(b"\x93\xa1t" + start)


def test_an_endless_json_frame_is_refused():
    with pytest.raises(TooLarge):
        read(b'["t", 1, {"a": "' + b"x" * LIMIT)


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_a_bomb_is_refused_in_bounded_memory(compression):
    body = bytes(getattr(cramjam, compression).compress(bytes(9 * LIMIT)))
    data = pack(["t", body, {"compressed": compression}])
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            read(data)
        assert tracemalloc.get_traced_memory()[1] < LIMIT
    finally:
        tracemalloc.stop()


def test_gzip_may_expand_past_the_frame_limit():
    entries = [(number + 1, {"m": "x" * 1000}) for number in range(500)]
    assert read(encode("gzip", "t", entries, {}), limit=100_000) == [("t", entries, b"")]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", "not a Forward frame"),
        (b"\x16\x03\x01", "set `tls`"),
        (pack(["PING", "h", "s", "d", "", ""]), "set `shared_key`"),
        (pack(["t", gzip.compress(pack([1, {}]))[:-3], {"compressed": "gzip"}]), "cut short"),
        (pack(["t", b"plain", {"compressed": "gzip"}]), "damaged"),
        (pack(["t", b"", {"compressed": "lz4"}]), "'lz4', is unknown"),
    ],
)
def test_what_cannot_be_read_names_its_cause(data, cause):
    with pytest.raises(ProtocolError, match=cause):
        read(data)
