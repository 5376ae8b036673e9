"""Chunks that a server will not take, and servers that only look that way."""

import pytest

from forwarder.sinks.fluentd import server as server_module
from tests.support.batches import log_batch, pod_origin
from tests.support.process import read_jsonl

LIMIT = 20_000
STYLES = pytest.mark.parametrize("hang_up", [False, True], ids=["drops", "hangs up"])


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(server_module, "_GRACE", 0.1)
    monkeypatch.setattr(server_module, "_SHORT_GRACE", 0.05)
    monkeypatch.setattr(server_module, "_STRIKE_GRACES", (0.05,) * 3)


def lines(start, stop):
    return [f"line {number}".ljust(500) for number in range(start, stop)]


@STYLES
def test_a_limit_is_learned_once_and_order_is_kept(serve, pipeline, hang_up):
    server = serve(chunk_size_limit=LIMIT, hang_up=hang_up)
    cuts = [(0, 2), (2, 200), (200, 201), (201, 300)]
    run = pipeline(server.address, [log_batch(lines(*cut)) for cut in cuts]).finish()
    dropped = server.dropped
    run.add([log_batch(lines(300, 500))])
    run.finish()
    assert server.messages() == lines(0, 500)
    assert (run.stats.lost, server.dropped) == ({}, dropped)
    assert run.stats.warnings["chunk_too_large"]


def test_other_streams_that_overtook_a_dropped_chunk_are_not_repeated(serve, pipeline):
    server = serve(chunk_size_limit=LIMIT)
    batches = [log_batch(lines(0, 100)), log_batch(["other"], pod_origin("t-2"))]
    pipeline(server.address, batches).finish()
    assert server.messages() == ["other", *lines(0, 100)]


def test_a_configured_size_is_never_passed(serve, pipeline):
    server = serve(chunk_size_limit=LIMIT)
    pipeline(server.address, [log_batch(lines(0, 200))], max_chunk_size="16KiB").finish()
    assert (server.messages(), server.dropped) == (lines(0, 200), 0)


def test_a_learned_limit_is_forgotten_in_time(serve, pipeline, monkeypatch):
    server = serve(chunk_size_limit=LIMIT)
    run = pipeline(server.address, [log_batch(lines(0, 100))]).finish()
    server.chunk_size_limit = None
    monotonic = server_module.time.monotonic
    monkeypatch.setattr(server_module.time, "monotonic", lambda: monotonic() + 601)
    run.add([log_batch(lines(100, 200))])
    run.finish()
    assert server.chunks[-1].options["size"] == 100


@STYLES
@pytest.mark.parametrize("place", [0, 3, 6])
def test_a_record_over_the_limit_is_set_aside_and_the_rest_arrive(
    serve, pipeline, runtime, hang_up, place
):
    server = serve(chunk_size_limit=LIMIT, hang_up=hang_up)
    huge, sent = "x" * 2 * LIMIT, lines(0, 6)
    run = pipeline(server.address, [log_batch([*sent[:place], huge, *sent[place:]])]).finish()
    assert (server.messages(), run.stats.lost) == (sent, {"rejected": 1})
    [kept] = read_jsonl(runtime.store.folder / "rejected" / "out.jsonl")
    assert kept["record"]["message"] == huge
    assert "chunk_size_limit" in kept["reason"]


@pytest.mark.parametrize("size", [0, 20_000, 100_000])
def test_a_record_of_any_size_that_the_server_always_hangs_up_on_is_set_aside(
    serve, pipeline, runtime, size
):
    server = serve()
    server.poison, bad = b"poison", "poison".ljust(size)
    run = pipeline(server.address, [log_batch(["before", bad, "after"])]).finish()
    before, notice, after = dict.fromkeys(server.messages())
    assert (before, after, run.stats.lost) == ("before", "after", {"rejected": 1})
    assert notice.startswith("forwarder: the server refused a record")
    [kept] = read_jsonl(runtime.store.folder / "rejected" / "out.jsonl")
    assert kept["record"]["message"] == bad


def test_a_full_server_costs_no_small_record_either(serve, pipeline):
    server = serve()
    server.full = True
    run = pipeline(server.address, [log_batch(["one", "two"])])
    for _ in range(30):
        run.delivery.step()
    server.full = False
    run.finish()
    assert (server.messages(), run.stats.lost) == (["one", "two"], {})


@pytest.mark.parametrize("fault", ["hung", "full", "mute"])
def test_a_server_that_takes_nothing_never_costs_a_record(serve, pipeline, fault):
    server = serve()
    sent = ["x" * 100_000, "small"]
    run = pipeline(server.address, [log_batch(["first"])], timeout="50ms").finish()
    server.hung, server.full, server.acking = fault == "hung", fault == "full", fault != "mute"
    run.add([log_batch([line]) for line in sent])
    for _ in range(12 if fault == "full" else 6):
        assert run.delivery.step()
    server.hung, server.full, server.acking = False, False, True
    run.finish()
    assert (list(dict.fromkeys(server.messages())), run.stats.lost) == (["first", *sent], {})


def test_a_full_server_that_takes_one_chunk_a_connection_costs_no_record(serve, pipeline):
    server = serve(keepalive=False)
    server.full = True
    run = pipeline(server.address, [log_batch(["x" * 100_000])])
    for _ in range(12):
        assert run.delivery.step()
    server.full = False
    run.finish()
    assert (server.messages(), run.stats.lost) == (["x" * 100_000], {})


def test_a_hung_server_is_never_reported_as_working(serve, pipeline):
    server = serve()
    server.hung = True
    run = pipeline(server.address, [log_batch(lines(0, 400))], timeout="20ms")
    assert all(run.delivery.step() for _ in range(5))


def test_a_server_slower_than_the_timeout_is_waited_for(serve, pipeline):
    server = serve(delay=0.3)
    run = pipeline(server.address, [log_batch(["x" * 100_000])], timeout="100ms").finish()
    assert (set(server.messages()), run.stats.lost) == ({"x" * 100_000}, {})


def test_a_full_buffer_does_not_shrink_later_chunks(serve, pipeline):
    server = serve()
    server.full = True
    run = pipeline(server.address, [log_batch(lines(0, 400))])
    for _ in range(12):
        run.delivery.step()
    server.full = False
    run.finish().add([log_batch(lines(400, 800))])
    run.finish()
    assert (server.messages(), run.stats.lost) == (lines(0, 800), {})
    assert server.chunks[-1].options["size"] == 400
