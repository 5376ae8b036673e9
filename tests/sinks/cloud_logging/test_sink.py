import base64
import threading

import pytest
from google.cloud.logging_v2.types import WriteLogEntriesPartialErrors
from google.rpc.error_details_pb2 import RetryInfo

from forwarder.plugin import Retry
from forwarder.sinks.cloud_logging import connection
from tests.support.batches import TIME_NS, log_batch, pod_origin
from tests.support.cloud_logging import Code, status
from tests.support.process import read_jsonl
from tests.support.programs import free_port


def numbered(count, prefix="line", **options):
    return log_batch([f"{prefix} {n}" for n in range(count)], **options)


@pytest.fixture
def set_aside(runtime):
    return lambda: read_jsonl(runtime.store.folder / "rejected" / "out.jsonl")


def test_entries_with_one_time_keep_their_order(deliver, service):
    lines = [str(n) for n in range(300)]
    deliver(*(log_batch([line], time_ns=TIME_NS) for line in lines))
    assert service.texts() == lines


def test_a_retry_repeats_ids_and_times_so_a_query_shows_each_entry_once(deliver, service):
    service.lose_answers = 1
    assert "UNAVAILABLE" in str(deliver(numbered(5)))
    assert deliver() is None
    assert (len(service.written), len(service.entries())) == (10, 5)


def test_small_batches_of_many_pods_share_a_request(deliver, service):
    deliver(*(log_batch([f"p{n}"], pod_origin(f"p{n}")) for n in range(110)))
    assert len(service.requests) == 1
    assert [e["resource"]["labels"]["pod_name"] for e in service.entries()] == service.texts()


def test_a_batch_over_the_request_limit_goes_as_several(make_sink, service):
    make_sink().send(log_batch(["x" * 200_000] * 60))
    assert len(service.entries()) == 60


def test_several_requests_are_in_flight_at_once(deliver, service):
    service.on_request = threading.Barrier(4, timeout=20).wait
    assert deliver(*(numbered(200) for _ in range(4))) is None
    assert len(service.entries()) == 800


@pytest.mark.parametrize(
    "count", [3, 900], ids=["shared request", "more errors than a default trailer holds"]
)
def test_a_partial_error_sets_aside_only_the_named_entries(deliver, service, set_aside, count):
    service.refuse = lambda entry: "it is bad" if entry.text_payload.startswith("bad") else None
    mixed = log_batch(["x" * 300_000, *(f"bad {n}" for n in range(count)), "good"])
    assert deliver(numbered(2), mixed) is None
    assert [line["record"]["message"] for line in set_aside()] == [f"bad {n}" for n in range(count)]
    assert "it is bad" in set_aside()[0]["reason"]
    assert len(service.written) == len(service.entries()) == 5


def test_a_named_entry_is_found_late_in_a_large_batch_after_a_split_one(
    deliver, service, set_aside
):
    service.refuse = lambda entry: "no" if entry.text_payload == "bad" else None
    assert deliver(log_batch([*["good"] * 900, "x" * 300_000, *["good"] * 900, "bad"])) is None
    assert [line["record"]["message"] for line in set_aside()] == ["bad"]
    assert len(service.written) == len(service.entries()) == 1802


def test_an_unexplained_refusal_is_narrowed_to_its_record(deliver, service, set_aside):
    service.names_entries = False
    service.refuse = lambda entry: "no" if entry.text_payload == "line 77" else None
    assert deliver(log_batch(["alone"]), numbered(150), log_batch(["alone too"])) is None
    assert [line["record"]["message"] for line in set_aside()] == ["line 77"]
    assert len(service.written) == len(service.entries()) == 151


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        (Code.RESOURCE_EXHAUSTED, "write quota of project demo"),
        (Code.UNAUTHENTICATED, "Workload Identity"),
        (Code.PERMISSION_DENIED, "roles/logging.logWriter on project demo"),
        (Code.NOT_FOUND, "active project"),
        (Code.UNAVAILABLE, "network"),
        (Code.DEADLINE_EXCEEDED, "network"),
        (Code.INTERNAL, "if it lasts"),
    ],
)
def test_a_failure_that_is_not_the_entries_fault_is_retried_with_advice(
    deliver, service, sink_context, code, advice
):
    service.failures.append(status(code, "no"))
    assert advice in str(deliver(numbered(3)))
    assert deliver() is None
    assert (len(service.entries()), sink_context.stats.lost) == (3, {})


def test_an_entry_named_for_a_quota_is_retried_and_the_asked_pause_is_kept(deliver, service):
    named = WriteLogEntriesPartialErrors.pb()(
        log_entry_errors={
            0: status(Code.INVALID_ARGUMENT, "bad"),
            1: status(Code.RESOURCE_EXHAUSTED, "quota"),
        }
    )
    service.failures.append(
        status(Code.INVALID_ARGUMENT, "bad", named, RetryInfo(retry_delay={"seconds": 7}))
    )
    assert deliver(numbered(3)).after == 7
    deliver()
    assert len(service.entries()) == 3


def test_a_project_that_the_service_cannot_parse_costs_no_record(make_sink):
    with pytest.raises(Retry, match="is the ID of an active project"):
        make_sink(project="Not_A_Project").send(numbered(1))


def test_the_place_comes_from_the_metadata_server_unless_it_is_configured(
    make_sink, service, metadata
):
    make_sink().send(numbered(1))
    assert metadata.asked == []
    make_sink(project=None, location=None, cluster_name=None).send(numbered(1))
    labels = service.written[-1].resource.labels
    assert (labels["project_id"], labels["location"], labels["cluster_name"]) == (
        "demo",
        "europe-west4",
        "research",
    )


def test_a_plain_vm_gives_its_zone_and_is_told_to_name_its_cluster(make_sink, service, metadata):
    del (
        metadata.values["instance/attributes/cluster-location"],
        metadata.values["instance/attributes/cluster-name"],
    )
    with pytest.raises(Retry, match="`cluster_name` is not set"):
        make_sink(cluster_name=None).send(numbered(1))
    make_sink(location=None).send(numbered(1))
    assert service.written[0].resource.labels["location"] == "europe-west4-a"


def test_a_metadata_server_that_is_down_at_first_is_asked_again(
    make_sink, service, metadata, monkeypatch
):
    sink = make_sink(project=None)
    with monkeypatch.context() as patch:
        patch.setenv("GCE_METADATA_HOST", f"127.0.0.1:{free_port()}")
        with pytest.raises(Retry, match="cannot be reached"):
            sink.send(numbered(1))
    sink.send(numbered(1))
    assert service.texts() == ["line 0"]


def test_under_workload_identity_the_principal_is_the_pods_service_account(tmp_path, monkeypatch):
    claims = base64.urlsafe_b64encode(b'{"sub": "system:serviceaccount:logging:agent"}')
    (tmp_path / "token").write_bytes(b"e30." + claims.rstrip(b"=") + b".c2ln")
    monkeypatch.setattr(connection, "_POD_TOKEN", tmp_path / "token")
    assert (
        connection.principal("demo.svc.id.goog") == "serviceAccount:demo.svc.id.goog[logging/agent]"
    )
    assert connection.principal("me@demo.iam.example") == "me@demo.iam.example"
