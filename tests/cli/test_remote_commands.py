"""`forwarder trials`, `top` and `tap`, against a server."""

import csv
import io
import json
import subprocess

import pytest
from click.testing import CliRunner

from forwarder.cli import tap, top, trials
from forwarder.config import Address
from forwarder.errors import ForwarderError, UsageError
from forwarder.model import MetricBatch
from forwarder.model.failure import Failure
from forwarder.sinks.stdout import StdoutSink
from tests.support.batches import append, container_log, cri, log_batch, pod_origin
from tests.support.process import COMMAND, cli
from tests.support.programs import free_port
from tests.support.trials import pod, ray, series

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nOSError: x'
HOSTILE = "[red]=cmd()\x1b]0;title\x07\x1b[2J\u202e"


def run(module, site, *args):
    return CliRunner().invoke(module.command, ["--url", site.url, *args], catch_exceptions=False)


@pytest.fixture
def sweep(site):
    site.feed(ray("good"), series("loss", [0.25]), params={"lr": "-0.5"}, status="SUCCEEDED")
    site.feed(
        ray(HOSTILE),
        series("loss", [-1]),
        params={"lr": "=1+1"},
        status="FAILED",
        error=TRACEBACK,
    )
    return site


def test_the_table_marks_the_best_and_keeps_users_text_as_text(sweep):
    assert [line.split() for line in run(trials, sweep).stdout.splitlines()] == [
        ["TRIAL", "EXPERIMENT", "STATUS", "loss", "lr", "ERROR"],
        ["good", "*", "tune", "SUCCEEDED", "0.25", "-0.5"],
        ["[red]=cmd()\\u202e", "tune", "FAILED", "-1", "=1+1", "OSError:", "x"],
    ]


def test_the_table_shows_the_scores_when_the_best_trial_has_not_the_best_latest_value(site):
    for name, values in {"peaked": [0.9, 0.5], "steady": [0.7]}.items():
        site.feed(pod(name, trial=name), series("accuracy", values))
    crash = {"drained": True, "status": "FAILED", "error": TRACEBACK}
    site.feed(pod("crashed", trial="crashed"), series("accuracy", [0.95]), **crash)
    assert run(trials, site, "--sort", "rank").stdout.splitlines() == [
        "TRIAL     EXPERIMENT  STATUS   SCORE  accuracy  ERROR",
        "peaked *  search      RUNNING    0.9       0.5",
        "steady    search      RUNNING    0.7       0.7",
        "crashed   search      FAILED              0.95  OSError: x",
    ]


def test_the_table_gives_a_failures_cause_and_not_the_last_line_of_its_error(site):
    crash = Failure(
        rule="test", role="crash", kind="exception", summary="Boom", text="Boom\n====", time_ns=2
    )
    site.feed(ray("a"), series("loss", [1], 1), status="FAILED", failures=(crash,))
    assert run(trials, site).stdout.split()[-1] == "Boom"


def test_csv_keeps_numbers_and_defuses_formulas(sweep):
    rows = list(csv.DictReader(io.StringIO(run(trials, sweep, "--format", "csv").stdout)))
    assert [(row["params.lr"], row["metrics.loss"], row["error"]) for row in rows] == [
        ("-0.5", "0.25", ""),
        ("'=1+1", "-1.0", TRACEBACK),
    ]


def test_json_is_the_routes_answer_with_the_filters_applied(sweep):
    printed = json.loads(run(trials, sweep, "--format", "json", "--status", "failed").stdout)
    assert printed == sweep.get("trials", status="failed")
    assert [trial["name"] for trial in printed["trials"]] == [HOSTILE]
    with pytest.raises(UsageError, match="cannot sort by"):
        run(trials, sweep, "--sort", "loss")


@pytest.mark.parametrize(
    "flags", [("--objective", "los"), ("--sort", "-metrics.los"), ("--sort", "params.los")]
)
def test_a_misspelt_column_is_pointed_out(sweep, flags):
    assert "'los'" in run(trials, sweep, *flags).stderr
    assert not run(trials, sweep, "--objective", "loss", "--sort", "params.lr").stderr


def test_it_takes_the_pages_filters_and_says_why_nothing_matches(sweep):
    assert "good" in run(trials, sweep, "--where", "0<LOSS<1").stdout
    result = run(trials, sweep, "--filter", "good, loss>1")
    assert "No trial has loss>1; its values are -1, 0.25" in result.stderr


def test_parameters_that_vary_come_first_and_hidden_columns_are_counted(site):
    for name in "ab":
        site.feed(
            ray(name), series("loss", [1]), params={f"c{n}": n for n in range(12)} | {"lr": name}
        )
    result = run(trials, site, "--limit", "1")
    assert result.stdout.split()[3:6] == ["loss", "lr", "c0"]
    assert "do not fit: 1." in result.stderr


def test_a_silent_node_is_named_on_stderr(make_site):
    down = Address("127.0.0.1", free_port())
    assert f"Trials on {down} are missing" in run(trials, make_site(peers=[down])).stderr


def test_with_no_forwarder_there_it_says_how_to_name_one():
    result = cli("top", "--url", f"127.0.0.1:{free_port()}")
    assert (result.returncode, result.stdout) == (1, "")
    assert "--url or -c" in result.stderr


def test_top_shows_rates_losses_and_the_noisiest_container_first(site):
    telemetry = site.runtime.telemetry
    source = telemetry.register("source", "pods", "containers")
    telemetry.count_read(source, log_batch(["x"] * 900, pod_origin("was-loud")))
    before = site.get("status")
    telemetry.count_read(source, log_batch(["x"] * 50, pod_origin("is-loud")))
    source.lose(7, "rotated_away", "too slow")
    now = site.get("status") | {"uptime_seconds": before["uptime_seconds"] + 2}
    out = top.console()
    with out.capture() as captured:
        out.print(*top.view(before, now))
    rows = [line.split() for line in captured.get().splitlines()]
    assert ["pods", "ok", "25", "0", "950", "7", "0B"] in rows
    assert [row[:2] for row in rows if row and "loud" in row[0]] == [
        ["ml/is-loud/train", "25"],
        ["ml/was-loud/train", "0"],
    ]
    assert "lost 7 (rotated_away)" in run(top, site, "--interval", "0.1").stdout


@pytest.fixture
def tapped(site):
    """Journals batches, and returns what a tap that began before them is given."""
    store = site.runtime.store
    store.open_cursors({"logs": "logs", "metrics": "metrics"})
    site.components.append(StdoutSink(StdoutSink.Config(), site.sink.context))

    def tapped(*batches, **query):
        after = site.get("tap", **query)["after"]
        store.stage("test", batches, {})
        store.commit()
        return site.get("tap", after=after, **query)

    return tapped


@pytest.mark.parametrize(
    ("query", "messages"),
    [
        ({}, ["né", "boom", "other"]),
        ({"pod": "t-*", "namespace": "ml"}, ["né", "boom"]),
        ({"severity": "warning"}, ["boom"]),
        ({"contains": "é"}, ["né"]),
        ({"contains": "nested"}, ["boom"]),
    ],
)
def test_a_tap_gives_only_new_records_that_match(tapped, query, messages):
    tapped(log_batch(["too early"]))
    error = {"message": "boom", "level": "error", "more": [{"a": "nested"}]}
    answer = tapped(log_batch(["né", error]), log_batch(["other"], pod_origin("web")), **query)
    assert [item["record"]["message"] for item in answer["items"]] == messages
    assert answer["skipped"] == 0


def test_a_tap_skips_and_counts_what_it_cannot_show(site, tapped):
    answer = tapped(*[log_batch(["x"] * 100)] * 5, limit=30)
    assert (len(answer["items"]), answer["skipped"]) == (30, 470)
    assert site.get("tap", after=answer["after"])["items"] == []
    for stale in ("other-0-0", "junk", "a-b-c"):
        assert site.get("tap", after=stale)["items"] == []


def test_a_tap_on_metrics_filters_by_name(tapped):
    batch = MetricBatch(ray("a"), series("loss", [1]) + series("val_loss", [2]))
    assert [item["value"] for item in tapped(batch, stream="metrics", metric="val_*")["items"]] == [
        2
    ]


def test_a_tap_on_logs_that_no_sink_takes_says_so(site):
    with pytest.raises(ForwarderError, match="no sink takes logs"):
        run(tap, site)


def test_tap_prints_what_a_running_agent_reads(forwarder, tmp_path):
    log = container_log(tmp_path / "pods")
    log.touch()
    agent = forwarder(sources={"pods": {"type": "containers", "path": tmp_path / "pods"}}).start()
    command = [*COMMAND, "tap", "-c", agent.config_path, "--contains", "wanted", "--limit", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert b"Tapping" in process.stderr.readline()
            append(log, cri("noise", "wanted"))
            printed = json.loads(process.communicate(timeout=60)[0])
        finally:
            process.kill()
    assert (printed["tag"], printed["record"]["message"]) == ("kube.ml.t-1.train", "wanted")
