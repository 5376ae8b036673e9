import math
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forwarder.config.convert import Converter
from forwarder.journal.delivery import Delivery
from forwarder.model import LogBatch, MetricBatch, Origin, Sample
from forwarder.model.logs import POD_PLACEHOLDER, TEXT, to_stamp
from forwarder.plugin import Retry, Secret
from forwarder.sinks.otlp import OtlpSink
from forwarder.sinks.otlp.config import OtlpConfig
from tests.support.batches import TIME_NS, log_batch, pod_origin
from tests.support.otlp import OtlpServer
from tests.support.process import read_jsonl

only_http = pytest.mark.parametrize("server", ["http"], indirect=True)


@pytest.fixture(params=["http", "grpc"])
def server(request):
    with OtlpServer(request.param) as made:
        yield made


@pytest.fixture
def make_sink(server, sink_context):
    made = []

    def make(**keys):
        config = OtlpConfig(**{"url": server.url, "protocol": server.protocol} | keys)
        made.append(OtlpSink(config, sink_context))
        return made[-1]

    sink_context.runtime.node_name = "node-1"
    yield make
    for sink in made:
        sink.close()


@pytest.fixture
def deliver(make_sink, runtime):
    """Journals batches and delivers them. Returns the first `Retry`, if there is one."""
    delivery = Delivery(make_sink(), runtime.store.open_cursors({"out": "logs"})["out"])

    def run(*batches):
        runtime.store.stage("test", batches, {})
        runtime.store.commit()
        while not delivery.is_caught_up():
            if retry := delivery.step():
                return retry
        return None

    return run


def test_a_pods_records_follow_the_semantic_conventions(server, make_sink):
    origin = pod_origin(
        labels={"team": "nlp"},
        image="registry:5000/ml/bert:1.2@sha256:abc",
        container_id="containerd://f00",
        owner_kind="Job",
        owner_name="bert",
    )
    payload = {"level": "fatal", "n": 2**62, "x": 0.5, "deep": {"list": [1, None, True, "é"]}}
    sink = make_sink(resource={"k8s.cluster.name": "ml-1", "k8s.pod.name": "x"}, compression="gzip")
    sink.send(log_batch(["WARNING low on memory", payload], origin, stream="stderr"))
    text, structured = server.records()
    assert text == {
        "timeUnixNano": str(TIME_NS),
        "observedTimeUnixNano": str(TIME_NS),
        "severityNumber": "SEVERITY_NUMBER_WARN",
        "severityText": "WARNING",
        "body": "WARNING low on memory",
        "attributes": {"log.iostream": "stderr"},
        "resource": {
            "service.name": "bert",
            "service.namespace": "ml",
            "k8s.cluster.name": "ml-1",
            "k8s.namespace.name": "ml",
            "k8s.pod.name": "t-1",
            "k8s.pod.uid": "uid-t-1",
            "k8s.container.name": "train",
            "k8s.node.name": "node-1",
            "k8s.job.name": "bert",
            "k8s.pod.label.team": "nlp",
            "container.id": "f00",
            "container.image.name": "registry:5000/ml/bert",
            "container.image.tags": ["1.2"],
            "forwarder.source": "pods",
        },
    }
    assert (structured["body"], structured["severityNumber"]) == (payload, "SEVERITY_NUMBER_FATAL")


@only_http
def test_a_files_path_a_rank_and_trace_ids_become_fields(server, make_sink):
    origin, sink = Origin(source="notes", path="/runs/a.log"), make_sink()
    ranked = {"message": "[rank3]: hi", "severity": "INFO", "rank": 3}
    sink.send(LogBatch.pack(origin, [to_stamp(TIME_NS), ranked], [TEXT]))
    sink.send(
        log_batch([{"trace_id": "ff" * 16, "span_id": "00" * 7 + "01"}, {"trace_id": 7}], origin)
    )
    text, traced, untraced = server.records()
    assert text["attributes"] == {"log.file.path": "/runs/a.log", "rank": 3}
    assert (text["resource"]["service.name"], text["resource"]["host.name"]) == ("notes", "node-1")
    assert (traced["traceId"], traced["spanId"]) == ("/" * 21 + "w==", "AAAAAAAAAAE=")
    assert "traceId" not in untraced


@only_http
def test_a_column_of_integers_of_any_sizes_stays_exact(server, make_sink):
    tops = [
        2**bits + step for bits in (12, 14, 21, 28, 35, 42, 49, 53, 56, 62) for step in (-1, 0, 1)
    ]
    payloads = [{str(top): n} for top in tops for n in (top, 0, 1, 127, 128, top // 3, 5, top)]
    payloads += [{"signed": n} for n in (2**20, -1) * 4]
    make_sink().send(log_batch(payloads))
    assert [record["body"] for record in server.records()] == payloads


@only_http
def test_a_large_batch_keeps_its_order_and_its_times(server, make_sink):
    times = [10**9, 2**32 * 10**9 - 1, *range(TIME_NS - 500, TIME_NS + 500)]
    items = []
    for n, at in enumerate(times):
        items += to_stamp(at), {"n": n, "severity": "INFO", "kubernetes": POD_PLACEHOLDER}
    make_sink().send(LogBatch.pack(pod_origin(), items, [0] * len(times)))
    got = [(record["body"]["n"], int(record["timeUnixNano"])) for record in server.records()]
    assert got == list(enumerate(times))


@only_http
def test_a_pods_new_labels_reach_its_resource(server, make_sink):
    sink = make_sink()
    for team in "ab":
        sink.send(log_batch(["hi"], pod_origin(labels={"team": team})))
    assert [record["resource"]["k8s.pod.label.team"] for record in server.records()] == ["a", "b"]


@only_http
def test_a_value_that_cannot_be_a_rank_a_stream_or_a_trace_stays_in_the_body(server, make_sink):
    sink, parsed = make_sink(), {"message": "hi", "rank": 2**64 - 1}
    sink.send(log_batch(["hi"]).rebuilt({0: parsed}))
    sent = {"severity": "INFO", "stream": {"id": 1}, "trace_id": "0" * 32}
    sink.send(LogBatch.pack(Origin(source="apps"), [to_stamp(TIME_NS), sent], [0]))
    ranked, streamed = server.records()
    assert ranked["body"] == {"message": "hi", "rank": str(2**64 - 1)}
    assert streamed["body"] == {"stream": {"id": 1}, "trace_id": "0" * 32}
    assert "traceId" not in streamed


KEYS = st.sampled_from(["message", "", "größe", "a b"])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=200),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@only_http
@settings(max_examples=40)
@given(
    st.lists(st.dictionaries(KEYS, VALUES) | st.just("text"), min_size=1, max_size=3),
    st.sampled_from([1, 9]),
)
def test_any_payload_arrives_with_its_values_and_types(server, make_sink, payloads, copies):
    server.requests.clear()
    make_sink().send(log_batch(payloads * copies))
    assert repr(server.bodies()) == repr(payloads * copies)


@pytest.mark.parametrize(
    ("status", "pause", "words"),
    [
        (429, 7, "overloaded"),
        (503, 3, "told to refuse"),
        (401, None, "`bearer_token`"),
        (403, None, "permission"),
        (404, None, "`url`"),
        (400, None, "to an empty request"),
        (500, None, "to an empty request"),
    ],
)
def test_a_failure_that_is_not_the_records_fault_loses_none(server, deliver, status, pause, words):
    server.refuse = lambda request: (status, pause)
    retry = deliver(log_batch(["a"]))
    assert (words in str(retry), retry.after) == (True, pause or 0), retry
    server.refuse = lambda request: None
    assert deliver() is None
    assert server.bodies() == ["a"]


@pytest.mark.parametrize("status", [400, 500])
def test_a_refused_record_is_set_aside_and_the_rest_keep_their_order(
    server, deliver, runtime, status
):
    server.refuse = lambda request: "poison" in str(request) and (status, None)
    assert deliver(log_batch(["a"]), log_batch(["b", "poison", "c"]), log_batch(["d"])) is None
    assert server.bodies() == ["a", "b", "c", "d"]
    [kept] = read_jsonl(runtime.store.folder / "rejected" / "out.jsonl")
    assert (kept["record"]["message"], "told to refuse" in kept["reason"]) == ("poison", True)


def test_a_partial_success_is_counted_and_not_sent_again(server, deliver, sink_context):
    server.partial = {"rejected_log_records": 2, "error_message": "two were too old"}
    deliver(log_batch(["a", "b", "c"]))
    server.partial = {"error_message": "slow down soon"}
    deliver(log_batch(["d"]))
    assert server.bodies() == ["a", "b", "c", "d"]
    stats = sink_context.stats
    assert (stats.lost, stats.warnings) == ({"rejected": 2}, {"receiver_warning": 1})


def test_small_batches_share_a_request_and_large_ones_are_split(server, make_sink, deliver):
    deliver(*(log_batch([str(n)], pod_origin(f"t-{n}")) for n in range(50)))
    assert len(server.requests) == 1
    deliver(log_batch(["x" * 700_000] * 5))
    assert (len(server.requests), len(server.records())) == (3, 55)


def test_headers_are_sent_and_a_bad_one_is_not_printed(server, make_sink):
    make_sink(bearer_token=Secret("one"), headers={"X-Scope-OrgID": Secret("ml")}).check()
    sent = server.headers[-1]
    assert (sent["authorization"], sent["x-scope-orgid"]) == ("Bearer one", "ml")
    with pytest.raises(Retry, match="not one line") as raised:
        make_sink(bearer_token=Secret("hush\nhush")).check()
    assert "hush" not in str(raised.value)


@only_http
@pytest.mark.parametrize("path", ["/", "/v1/logs"])
def test_the_url_may_end_in_the_streams_path_or_not(server, make_sink, path):
    make_sink(url=server.url + path).send(log_batch(["a"]))
    assert server.bodies() == ["a"]


def test_samples_are_gauges_with_their_steps_and_ranks(server, make_sink, sink_context):
    now, sink = time.time_ns(), make_sink(stream="metrics")
    samples = [
        Sample(now, "val/loss", 0.0, 7),
        Sample(now + 10**7, "val/loss", 0.1, 8, provisional=True),
        Sample(now, "val/loss", math.inf, rank=1),
    ]
    sink.send(MetricBatch(pod_origin(), samples))
    labels = {
        "source": "pods",
        "namespace": "ml",
        "pod": "t-1",
        "container": "train",
        "name": "val/loss",
    }
    assert [point[:3] for point in server.points()] == [
        (now, 0, labels),
        (now, math.inf, labels | {"rank": "1"}),
    ]
    [(_, step, _, resource)] = server.points("training_metric_step")
    assert (step, resource["k8s.pod.name"]) == (7, "t-1")
    server.partial = {"rejected_data_points": 2}
    sink.send(
        MetricBatch(
            pod_origin(), [Sample(now + n * 10**7, "loss", n, n) for n in range(5)], first=3
        )
    )
    assert sink_context.stats.lost == {"rejected": 1}


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"url": "collector:4318"}, "url"),
        ({"url": "http://host/v1/metrics"}, "url"),
        ({"url": "http://host/otlp", "protocol": "grpc"}, "url"),
        ({"url": "https://host", "protocol": "grpc", "tls": {"verify": "false"}}, "tls"),
        ({"headers": {"Content-Encoding": "gzip"}}, "headers"),
    ],
)
def test_a_bad_setting_is_named(keys, key):
    converter = Converter()
    converter.convert({"url": "http://host"} | keys, OtlpConfig)
    assert [path for path, _ in converter.problems] == [(key,)]
