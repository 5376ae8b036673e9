import base64
import gzip
import logging
import socket
import subprocess
import threading

import pytest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from forwarder.component.base import Component
from forwarder.config import Address, Secret
from forwarder.errors import ForwarderError
from forwarder.web import listener
from forwarder.web.client import Client
from forwarder.web.settings import token_text
from tests.support.batches import container_log, cri
from tests.support.programs import find_program, wait_for

OPEN = ["/metrics", "/healthz", "/readyz"]
GUARDED = ["/", "/static/main.js", "/api/v1/status", "/api/v1/trials", "/api/v1/experiments"]
ISTIO = "127.0.0.6"


def statuses(site, routes, **options):
    return {site.request(route, **options).status for route in routes}


def test_other_addresses_get_only_metrics_and_probes_without_the_token(make_site):
    site = make_site(token="sesame")
    others = ["/api/v1/tap", "/api/v1/trials/x", "/tensorboard/x/", "/internal/v1/trials", "/x"]
    assert statuses(site, OPEN, caller=ISTIO) == {200}
    assert statuses(site, GUARDED) == {200}
    for wrong in ("", "Bearer sesam", "Bearer é", "Basic !", "Basic é", "sesame"):
        headers = {"Authorization": wrong, "X-Forwarded-For": "127.0.0.1"}
        assert statuses(site, GUARDED + others, caller=ISTIO, headers=headers) == {401}
    for right in ("Bearer sesame", f"Basic {base64.b64encode(b'anyone:sesame').decode()}"):
        assert statuses(site, GUARDED, caller=ISTIO, headers={"Authorization": right}) == {200}


@pytest.mark.parametrize("token", [None, " "])
def test_with_no_token_set_no_token_opens_the_routes(make_site, token):
    reply = make_site(token=token).request("/", caller=ISTIO, headers={"Authorization": "Bearer "})
    assert reply.status == 403
    assert b"set http.token" in reply.data


def test_a_token_file_that_has_gone_gives_no_token(tmp_path):
    assert token_text(Secret(tmp_path / "gone")) == ""


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8080"}, 200),
        ({"Host": "[::1]:8080"}, 200),
        ({"Host": "rebound.example:2020"}, 403),
        ({"Host": "127.0.0.1.example"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_a_local_browser_is_trusted_only_on_our_own_page(site, headers, status):
    assert site.request("/api/v1/status", headers=headers).status == status


def test_only_the_pages_own_files_are_served(site):
    assert statuses(
        site, ["/static/../page.py", "/static/%2e%2e/page.py", "/static/", "/static/%00"]
    ) == {404}
    assert site.request("/", "POST").getheader("Allow") == "GET, HEAD"
    assert site.request("/", "HEAD").data == b""


def test_a_busy_default_port_gives_way_but_a_chosen_one_is_an_error(monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("forwarder"), "propagate", True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        default = Address(*taken.getsockname())
        monkeypatch.setattr(listener, "DEFAULT_LISTEN", default)
        with listener.listen(default, quiet=False) as found:
            assert f"is busy, so HTTP is on {listener.bound_address(found)}" in caplog.text
        with pytest.raises(ForwarderError, match=r"already in use.*set http\.listen"):
            listener.listen(Address.parse(str(default)), quiet=False)


def test_a_unix_socket_serves_its_owner_and_can_be_used_again(make_site, tmp_path):
    for _ in range(2):
        site = make_site(listen=f"unix:{tmp_path}/s")
        assert Client(f"unix:{tmp_path}/s").get("/api/v1/status")["ready"]
        assert (tmp_path / "s").stat().st_mode & 0o777 == 0o600
        site.close()


class Gauges(Component):
    def __init__(self, name, *labels):
        self.name, self.labels = name, labels

    def series(self):
        family = GaugeMetricFamily(self.name, "Help.", labels=["of"])
        for label in self.labels:
            family.add_metric([label], 1)
        yield family


class Broken(Component):
    def series(self):
        raise RuntimeError("no")


def test_the_port_is_free_for_a_reload_although_a_request_is_still_being_served(make_site):
    began, may_end = threading.Event(), threading.Event()

    class Slow(Component):
        def series(self):
            began.set()
            may_end.wait(30)
            return ()

    site = make_site()
    site.components.append(Slow())
    with socket.create_connection((site.address.host, site.address.port)) as caller:
        caller.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert began.wait(30)
        try:
            site.close()
            assert make_site(listen=str(site.address)).request("/healthz").status == 200
        finally:
            may_end.set()


def test_families_are_merged_and_a_failing_component_costs_only_its_own(site):
    site.components += [
        Gauges("shared", "a", "b"),
        Broken(),
        Gauges("bad", "\udcff"),
        Gauges("shared", "b", "c"),
    ]
    text = site.request("/metrics").data
    families = list(text_string_to_metric_families(text.decode()))
    (shared,) = [family for family in families if family.name == "shared"]
    assert sorted(sample.labels["of"] for sample in shared.samples) == ["a", "b", "c"]
    assert (
        b'forwarder_warnings_total{part="http",reason="series_failed"} 2'
        in site.request("/metrics").data
    )


def test_a_large_answer_is_compressed_for_those_who_ask(site):
    reply = site.request("/static/chart.js", headers={"Accept-Encoding": "gzip"})
    assert gzip.decompress(reply.data) == site.request("/static/chart.js").data


@pytest.fixture
def busy_agent(forwarder, tmp_path):
    container_log(tmp_path / "pods").write_bytes(cri("starting", "loss=0.5", "loss=0.4"))
    sources = {
        "pods": {"type": "containers", "path": tmp_path / "pods"},
        "idle": {"type": "tfevents", "path": tmp_path / "pods"},
    }
    agent = forwarder(sources=sources, metrics={"names": ["loss"]}).start()
    wait_for(lambda: sum(agent.series("forwarder_records_delivered_total")) == 3 + 2)
    return agent


def test_the_agents_own_series_count_records_and_samples_and_start_at_zero(busy_agent):
    series = busy_agent.series
    assert series("forwarder_records_read_total", source="pods") == [5]
    assert series("forwarder_records_read_total", source="idle") == [0]
    assert series("forwarder_records_delivered_total", sink="logs") == [3]
    assert series("forwarder_records_lost_total", sink="logs", reason="journal_full") == [0]
    assert set(series("forwarder_records_lost_total", source="pods")) == {0}
    wait_for(lambda: series("forwarder_sink_lag_seconds", sink="logs") == [0])
    assert f"http://127.0.0.1:{busy_agent.port}/" in busy_agent.stderr


def test_the_built_in_readers_are_no_sinks_but_their_troubles_show(site):
    stats = site.sink.context.stats
    stats.lose(3, "journal_full", "it was too slow")
    stats.set_problem("the disk is full")
    text = site.request("/metrics").data.decode()
    assert "sink=" not in text
    assert 'forwarder_records_lost_total{part="trials",reason="journal_full"} 3' in text
    assert 'forwarder_failing{part="trials"} 1' in text
    status = site.get("status")
    [part] = [part for part in status["parts"] if part["name"] == "trials"]
    assert status["sinks"] == []
    assert (part["problem"], part["lost"]) == ("the disk is full", {"journal_full": 3})


@pytest.mark.real
def test_promtool_finds_nothing_wrong(busy_agent):
    command = [find_program("promtool"), "check", "metrics"]
    result = subprocess.run(
        command, input=busy_agent.get("/metrics"), capture_output=True, text=True, check=False
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
