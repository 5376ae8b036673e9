"""The probes answer whatever other callers do."""

import resource
import select
import socket
import threading
from contextlib import ExitStack

import pytest
from prometheus_client.core import GaugeMetricFamily

from forwarder.component.base import Component
from forwarder.web import lanes
from tests.support.programs import wait_for


@pytest.fixture
def call(site):
    """Opens a connection, sends something, and leaves it open."""
    # Both ends are in this process, and 1,024 descriptors are too few. The agent raises it too.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    with ExitStack() as stack:

        def call(data=b""):
            link = stack.enter_context(
                socket.create_connection((site.address.host, site.address.port), 30)
            )
            link.sendall(data)
            return link

        yield call


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def probes_pass(call):
    return all(call(get(path)).recv(12) == b"HTTP/1.1 200" for path in lanes.PROBES)


class Series(Component):
    def __init__(self, count):
        self.count, self.collected, self.may_go_on = count, 0, threading.Event()

    def series(self):
        self.collected += 1
        self.may_go_on.wait(100)
        family = GaugeMetricFamily("training_metric", "Help.", labels=["pod", "name"])
        for n in range(self.count):
            family.add_metric([f"pod-{n}", "loss"], n)
        yield family


def test_idle_and_half_sent_connections_make_room(call):
    first, *_ = [call(b"GET /api" * (n % 2)) for n in range(510)]
    assert probes_pass(call)
    assert first.recv(1) == b""


def test_sixteen_scrapers_hold_up_nothing_else_and_share_the_work(site, call, monkeypatch):
    monkeypatch.setattr("forwarder.web.series._COSTLY_FROM", 0)
    monkeypatch.setattr("forwarder.web.series._REUSE_PER_COST", 10_000)
    site.components.append(many := Series(20_000))
    scrapers = [call(get("/metrics")) for _ in range(16)]
    wait_for(lambda: many.collected)
    assert probes_pass(call)
    assert site.get("status")["ready"]
    many.may_go_on.set()
    assert {each.recv(12) for each in scrapers} == {b"HTTP/1.1 200"}
    assert many.collected == 1
    assert site.request("/metrics").data.count(b"\ntraining_metric{") == 20_000


def test_requests_beyond_the_queue_are_turned_away(site, call, monkeypatch):
    monkeypatch.setattr(lanes, "_MAX_QUEUED", 3)
    stuck = threading.Event()
    site.sink.context.stats.backlog = lambda: stuck.wait(100) and (0, 0.0)
    callers = [call(get("/api/v1/status")) for _ in range(20)]
    # Six are served and three wait. Which ones depends on how soon the threads wake.
    answered = wait_for(lambda: len(ready := select.select(callers, [], [], 0)[0]) >= 11 and ready)
    assert {each.recv(12) for each in answered} == {b"HTTP/1.1 503"}
    assert probes_pass(call)
    stuck.set()
    assert b"HTTP/1.1 200" in {each.recv(12) for each in callers if each not in answered}


def test_unfinished_uploads_cannot_fill_memory(call, monkeypatch):
    monkeypatch.setattr(lanes, "_MAX_HELD", 100_000)
    upload = b"POST / HTTP/1.1\r\nContent-Length: 999999\r\n\r\n" + b"x" * 60_000
    assert select.select([call(upload), call(upload)], [], [], 30)[0]  # one was closed
    assert probes_pass(call)


def test_a_caller_that_never_reads_is_dropped_and_frees_its_thread(site, call, monkeypatch):
    monkeypatch.setattr(lanes, "_MAX_HELD", 1 << 20)
    monkeypatch.setattr(lanes, "_STALLED_AFTER", 0.2)
    monkeypatch.setattr("forwarder.web.series.Exposition.render", lambda *_: b"#" * (16 << 20))
    assert call(get("/metrics") + get("/healthz")).recv(1)
    other = call(b"HEAD /metrics HTTP/1.1\r\n\r\n")
    assert probes_pass(call)
    assert other.recv(12) == b"HTTP/1.1 200"
