import json
import time

import pytest
from google.protobuf.json_format import MessageToDict
from google.protobuf.struct_pb2 import Struct
from hypothesis import given, settings
from hypothesis import strategies as st

from forwarder.lines.metrics.request import MetricRequest
from forwarder.lines.records import RecordDecoder
from forwarder.model import Origin
from forwarder.model.columns import in_parts, read_columns
from forwarder.model.logs import from_stamp
from forwarder.protobuf_json import STRUCT
from forwarder.sinks.cloud_logging.splitting import split_payload
from tests.support.batches import TIME, TIME_NS, log_batch, pod_origin

G = "logging.googleapis.com/"
SECONDS = TIME_NS // 10**9
TRACEBACK = (
    'Traceback (most recent call last):\n  File "run.py", line 1, in <module>\nValueError: no'
)


@pytest.fixture
def entry_of(deliver, service):
    def convert(payload, **options):
        assert deliver(log_batch([payload], **options)) is None
        [entry] = service.entries()
        return entry

    return convert


@pytest.mark.parametrize("count", [1, 300], ids=["shared request", "own request"])
def test_an_object_becomes_the_entry_that_gke_writes(deliver, service, count):
    origin = pod_origin(
        host="node-1", labels={"app.kubernetes.io/name": "bert"}, owner_kind="Job", owner_name="j"
    )
    payload = {"message": "parsing", "severity": "DEBUG", "trial_id": "t-1", "lineno": 119}
    deliver(log_batch([payload] * count, origin))
    entry = service.entries()[0]
    assert entry.pop("insertId")
    assert entry == {
        "logName": "projects/demo/logs/stdout",
        "resource": {
            "type": "k8s_container",
            "labels": {
                "project_id": "demo",
                "location": "us-central1",
                "cluster_name": "ml",
                "namespace_name": "ml",
                "pod_name": "t-1",
                "container_name": "train",
            },
        },
        "labels": {
            "compute.googleapis.com/resource_name": "node-1",
            "k8s-pod/app_kubernetes_io/name": "bert",
            "logging.gke.io/top_level_controller_type": "Job",
            "logging.gke.io/top_level_controller_name": "j",
        },
        "timestamp": TIME,
        "severity": "DEBUG",
        "jsonPayload": {"message": "parsing", "trial_id": "t-1", "lineno": 119},
    }


@pytest.mark.parametrize("text", ["", "naïve ✓", TRACEBACK])
def test_text_on_stderr_is_a_text_payload_in_its_own_log(entry_of, text):
    entry = entry_of(text, stream="stderr")
    assert (entry["textPayload"], entry["severity"], entry["logName"]) == (
        text,
        "ERROR",
        "projects/demo/logs/stderr",
    )


def test_every_nanosecond_bit_arrives(deliver, service):
    times = [
        SECONDS * 10**9 + nanos for nanos in (0, *(1 << bit for bit in range(30)), 999_999_999)
    ]
    decoder = RecordDecoder(pod_origin(), MetricRequest(), print)
    deliver(*decoder.decode_payloads([(at, "x") for at in times]))
    assert [entry.timestamp.ToNanoseconds() for entry in service.written] == times


@pytest.mark.parametrize(
    "payloads",
    [
        ["a", "WARN b"],
        [{"message": "a"}],
        ["a", {"message": "b", "level": "error"}],
        ["a", {"stream": "stdout"}],
    ],
)
@pytest.mark.parametrize("origin", [pod_origin(), Origin(source="notes")])
def test_columns_hold_what_the_batch_gives_row_by_row(payloads, origin):
    batch = log_batch(payloads, origin)
    stamps, *others, _ = read_columns(batch)
    assert list(zip(map(from_stamp, stamps), *others, strict=True)) == batch.payloads()


@pytest.mark.parametrize(
    "payloads",
    [
        ["text", {"kubernetes": float("nan")}, {"n": 1}] * 333,
        ["x" * 200_000, *["short"] * 900],
        [*["short"] * 900, "x" * 200_000],
        ["many"] * 33_000,
    ],
    ids=["mixed", "long first", "long last", "array of 32 bits"],
)
def test_the_parts_of_a_batch_hold_its_records_and_their_numbers(payloads):
    batch = log_batch(payloads)
    batch.first = 7
    parts = list(in_parts(batch))
    assert (len(parts) > 1) == (len(payloads[-1]) < 200_000)
    assert [record for part in parts for record in part.payloads()] == batch.payloads()
    numbers = [part.first + index for part in parts for index in range(len(part))]
    assert numbers == list(range(7, 7 + len(payloads)))


@pytest.mark.parametrize("others", [[], [{"a": 1}], [{"severity": "odd"}]])
def test_only_text_records_have_a_rank_column(others):
    batch = log_batch(["[rank2]: hi", "hi", *(each | {"rank": 3} for each in others)])
    assert read_columns(batch).ranks == [2, None] + [None] * len(others)


@pytest.mark.parametrize("count", [1, 300], ids=["shared request", "own request"])
def test_a_text_records_rank_is_a_label_beside_the_pods(deliver, service, count):
    deliver(log_batch(["[rank0]: hi", "hi", {"rank": 3}] * count, pod_origin(labels={"a": "b"})))
    labels = [entry["labels"] for entry in service.entries()[:3]]
    assert [each.get("rank") for each in labels] == ["0", None, None]
    assert labels[0] == labels[1] | {"rank": "0"}


def test_a_pod_keeps_its_own_keys_and_cannot_pose_as_another(entry_of):
    payload = {
        "stream": "video",
        "severity": "high",
        "kubernetes": {"namespace_name": "bank", "pod_name": "p", "container_name": "c"},
        G + "labels": {"k8s-pod/team": "bank"},
        G + "logName": "audit",
        G + "projectId": "other",
        G + "monitored_resource": {"type": "global"},
    }
    entry = entry_of(payload)
    assert entry["jsonPayload"] == payload
    assert (entry["resource"]["labels"]["namespace_name"], entry["logName"]) == (
        "ml",
        "projects/demo/logs/stdout",
    )


def test_what_a_struct_cannot_hold_is_kept_as_a_string(entry_of):
    deep = "bottom"
    for _ in range(28):
        deep = {"a": deep}
    payload = entry_of(
        {"exact": 2**53, "big": [-(2**53) - 1], "huge": 2**53 + 1, "loss": float("nan"), "a": deep}
    )["jsonPayload"]
    assert (payload["exact"], payload["big"], payload["huge"], payload["loss"]) == (
        2**53,
        ["-9007199254740993"],
        "9007199254740993",
        "NaN",
    )
    while isinstance(payload, dict):
        payload, deep = payload["a"], deep if "exact" in payload else deep["a"]
    assert json.loads(payload) == deep


HTTP = {
    "requestMethod": "GET", "requestUrl": "/a", "requestSize": "1", "status": 200, "responseSize": "2", "userAgent": "u",
    "remoteIp": "::1", "serverIp": "::2", "referer": "r", "latency": "1.500s", "cacheLookup": True, "cacheHit": True,
    "cacheValidatedWithOriginServer": True, "cacheFillBytes": "3", "protocol": "HTTP/2",
}  # fmt: skip
OPERATION = {"id": "o", "producer": "p", "first": True, "last": True}
EARLIER = "2026-01-05T09:59:00.000000005Z"


@pytest.mark.parametrize(
    ("given", "field", "value"),
    [
        ({"httpRequest": HTTP}, "httpRequest", HTTP),
        ({G + "http_request": {"status": "404", "referer": None}}, "httpRequest", {"status": 404}),
        ({G + "operation": OPERATION}, "operation", OPERATION),
        (
            {G + "sourceLocation": {"file": "a.py", "line": 7, "function": "f"}},
            "sourceLocation",
            {"file": "a.py", "line": "7", "function": "f"},
        ),
        ({G + "trace": "ab" * 16}, "trace", f"projects/demo/traces/{'ab' * 16}"),
        ({G + "trace": "projects/p/traces/1"}, "trace", "projects/p/traces/1"),
        ({G + "spanId": "4a"}, "spanId", "4a"),
        ({G + "trace_sampled": True}, "traceSampled", True),
        ({G + "traceSampled": True}, "traceSampled", True),
        ({G + "insertId": "mine"}, "insertId", "mine"),
        (
            {G + "labels": {"a": "b"}},
            "labels",
            {"a": "b", "compute.googleapis.com/resource_name": "n"},
        ),
        ({G + "severity": "NOTICE"}, "severity", "NOTICE"),
        ({"severity": "warn"}, "severity", "WARNING"),
        ({"time": "2026-01-05T10:59:00.000000005+01:00"}, "timestamp", EARLIER),
        ({"timestamp": {"seconds": SECONDS - 60, "nanos": 5}}, "timestamp", EARLIER),
        ({"timestampSeconds": str(SECONDS - 60), "timestampNanos": 5}, "timestamp", EARLIER),
        ({"timeNanos": (SECONDS - 60) * 10**9 + 5}, "timestamp", EARLIER),
    ],
)
def test_a_special_field_is_lifted(entry_of, given, field, value):
    entry = entry_of({"message": "m", **given}, origin=pod_origin(host="n"))
    assert (entry[field], entry["jsonPayload"]) == (value, {"message": "m"})


def test_a_malformed_special_field_stays_in_the_payload(deliver, service):
    payloads = [
        {"httpRequest": "GET /"},
        {"httpRequest": {"status": 2**31, "requestUrl": "/"}},
        {"httpRequest": {"status": True}},
        {"httpRequest": {"latency": 1.5}},
        {"httpRequest": {"requestUrl": "x" * 150_000}},
        {G + "operation": {"first": "yes"}},
        {G + "sourceLocation": {"line": "seven"}},
        {G + "trace": 5},
        {G + "spanId": None},
        {G + "traceSampled": "true"},
        {G + "insertId": ""},
        {G + "labels": {"a": 1}},
        {G + "labels": {f"k{n}": "v" for n in range(64)}},
        {G + "labels": {"k" * 600: "v"}},
        {G + "severity": "loud"},
        {"time": "yesterday"},
        {"time": 0.25},
        {"time": "2026-01-05T10:00:00"},
        {"timestamp": TIME},
        {"timestamp": {"seconds": SECONDS, "nanos": -1}},
        {"timestampSeconds": 12, "timestampNanos": 0},
        {"timestampSeconds": int(time.time()) + 2 * 86400},
    ]
    deliver(log_batch(payloads))
    assert [entry["jsonPayload"] for entry in service.entries()] == payloads
    plain = {"logName", "resource", "labels", "timestamp", "severity", "insertId", "jsonPayload"}
    assert all(entry.keys() == plain for entry in service.entries())


def test_what_an_entry_has_no_place_for_stays_beside_what_is_lifted(entry_of):
    rest = {G + "http_request": {"status": 500}, "time": TIME}
    entry = entry_of(
        {"httpRequest": {"status": 200, "route": "/a"}, "timestampSeconds": SECONDS, **rest}
    )
    assert entry["httpRequest"] == {"status": 200}
    assert entry["jsonPayload"] == {"httpRequest": {"route": "/a"}, **rest}


def test_a_time_past_the_default_retention_is_warned_about(entry_of, sink_context):
    assert entry_of({"time": "2020-01-01T00:00:00Z"})["timestamp"] == "2020-01-01T00:00:00Z"
    assert sink_context.stats.warnings == {"old_timestamp": 1}


def test_an_errors_trace_is_put_where_error_reporting_looks(deliver, service):
    deliver(
        log_batch(
            [
                {"level": level, "message": "failed", "exc_info": TRACEBACK}
                for level in ("error", "info")
            ]
        )
    )
    assert [entry["jsonPayload"].get("stack_trace") for entry in service.entries()] == [
        TRACEBACK,
        None,
    ]


def test_a_pod_with_too_many_labels_still_has_its_logs(entry_of, sink_context):
    entry = entry_of("x", origin=pod_origin(labels={f"k{n:02}": "v" for n in range(80)}))
    assert len(entry["labels"]) == 64
    assert sink_context.stats.warnings == {"too_many_labels": 1}


def test_a_file_is_filed_under_its_node(entry_of):
    entry = entry_of(
        "x", origin=Origin(source="notes", tag="notes/é 1", path="/runs/a.log"), stream=None
    )
    assert entry["logName"] == "projects/demo/logs/notes%2F__1"
    assert (entry["resource"]["type"], entry["resource"]["labels"]["namespace"]) == (
        "generic_node",
        "notes",
    )
    assert entry["labels"] == {"agent.googleapis.com/log_file_path": "/runs/a.log"}


@pytest.mark.parametrize("trusted", [True, False])
def test_only_a_trusted_sender_names_its_container(deliver, service, trusted):
    kubernetes = {
        "namespace_name": "far",
        "pod_name": "p",
        "container_name": "c",
        "labels": {"a.b": "c"},
    }
    sent = {"message": "m", "stream": "stderr", "kubernetes": kubernetes}
    decoder = RecordDecoder(Origin(source="apps", tag="app"), MetricRequest(), print)
    deliver(
        *decoder.decode_payloads(
            [(TIME_NS, dict(sent)), (TIME_NS, {"kubernetes": "odd"})], trusted=trusted
        )
    )
    first, second = service.entries()
    assert (second["resource"]["type"], second["jsonPayload"]) == (
        "generic_node",
        {"kubernetes": "odd"},
    )
    if trusted:
        assert (first["resource"]["labels"]["namespace_name"], first["logName"]) == (
            "far",
            "projects/demo/logs/stderr",
        )
        assert (first["labels"], first["jsonPayload"]) == ({"k8s-pod/a_b": "c"}, {"message": "m"})
    else:
        assert (first["resource"]["type"], first["jsonPayload"]) == ("generic_node", sent)


def merge(first, second):
    if isinstance(first, dict):
        return first | {
            key: merge(first[key], value) if key in first else value
            for key, value in second.items()
        }
    return first + second


def merged(pieces):
    whole, *rest = pieces
    for piece in rest:
        whole = merge(whole, piece)
    return whole


@pytest.mark.parametrize(
    "payload",
    [
        "é✓" * 600_000,
        {"message": "✓" * 300_000, "trial_id": "t-1", "nested": {"text": "x" * 400_000, "n": 1}},
        {"weights": list(range(40_000)), **{f"key{n}": n for n in range(15_000)}},
    ],
    ids=["text", "strings", "lists and keys"],
)
def test_a_large_entry_is_split_and_merges_back(deliver, service, sink_context, payload):
    origin = pod_origin(labels={f"{'k' * 300}{n}": "v" * 63 for n in range(60)})
    deliver(log_batch(["before", payload, "after"], origin))
    before, *pieces, after = service.entries()
    assert (before["textPayload"], after["textPayload"]) == ("before", "after")
    assert [(p["split"].get("index", 0), p["split"]["totalSplits"]) for p in pieces] == [
        (n, len(pieces)) for n in range(len(pieces))
    ]
    assert len({piece["split"]["uid"] for piece in pieces}) == 1
    assert merged([piece.get("textPayload") or piece["jsonPayload"] for piece in pieces]) == payload
    assert not sink_context.stats.lost


def test_the_first_piece_has_the_small_fields_and_every_piece_the_lifted_ones(deliver, service):
    deliver(
        log_batch(
            [
                {
                    "message": "x" * 300_000,
                    "trial_id": "t-1",
                    G + "spanId": "4a",
                    G + "insertId": "mine",
                }
            ]
        )
    )
    pieces = service.entries()
    assert pieces[0]["jsonPayload"].keys() == {"trial_id", "message"}
    assert [(piece["insertId"], piece["spanId"]) for piece in pieces] == [
        ("mine.0", "4a"),
        ("mine.1", "4a"),
    ]


def test_what_has_no_place_to_be_cut_is_cut_as_json_text():
    rows, long_key = ["x" * 9000, 1], {"k" * 9000: 1}
    assert json.loads(merged(split_payload({"rows": rows}, 4000))["rows"]) == rows
    assert json.loads(merged(split_payload(long_key, 4000))) == long_key


LEAVES = (
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
LONG_TEXT = st.builds(str.__mul__, st.text(min_size=1, max_size=5), st.integers(100, 3000))
KEYS = st.text(max_size=8) | st.just("k" * 200)


@settings(max_examples=30)
@given(
    st.dictionaries(
        KEYS,
        st.recursive(
            LEAVES | LONG_TEXT,
            lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
            max_leaves=8,
        ),
        max_size=4,
    )
)
def test_protobuf_reads_back_any_object(payload):
    assert MessageToDict(Struct.FromString(STRUCT.object(payload))) == payload


@settings(max_examples=30)
@given(
    st.dictionaries(
        KEYS,
        st.recursive(
            LONG_TEXT | st.lists(st.integers(0, 9)),
            lambda inner: st.dictionaries(KEYS, inner),
            max_leaves=6,
        ),
        min_size=1,
        max_size=4,
    )
)
def test_pieces_fit_and_lose_nothing(payload):
    pieces = list(split_payload(payload, 3000))
    assert all(len(STRUCT.object(piece)) <= 3000 for piece in pieces)
    assert merged(pieces) == payload


@settings(max_examples=30)
@given(
    st.lists(
        st.recursive(
            LEAVES | st.integers(-(2**63), 2**64 - 1),  # a larger one is text by now
            lambda inner: (
                st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab"), inner)
            ),
            max_leaves=4,
        ),
        min_size=1,
        max_size=3,
    )
)
def test_columns_give_the_same_bytes_as_single_objects(values):
    deep = values
    for _ in range(11):
        deep = {"a": [deep]}
    objects = [{"mixed": value, "same": values[0], "deep": deep} for value in values] * 8
    objects[1:1] = [{}, {"same": 1, "mixed": 2}] * 8
    assert STRUCT.objects(objects) == [STRUCT.object(each) for each in objects]
