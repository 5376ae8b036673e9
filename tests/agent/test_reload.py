import os
import signal
import socket
import subprocess
import time

import pytest

from tests.support.batches import TIME, append, container_log, cri
from tests.support.process import COMMAND, read_jsonl
from tests.support.programs import free_port, wait_for


@pytest.fixture
def log(tmp_path):
    return container_log(tmp_path / "pods")


@pytest.fixture
def agent(forwarder, log, tmp_path):
    return forwarder(sources={"pods": {"type": "containers", "path": tmp_path / "pods"}})


def reload(agent, outcome="reloaded the config", **changes):
    before = agent.stderr.count(outcome)
    agent.config |= changes
    agent._write_config()
    agent.process.send_signal(signal.SIGHUP)
    wait_for(lambda: agent.stderr.count(outcome) > before, timeout=60)
    wait_for(agent._is_ready)


def test_reloads_lose_and_repeat_nothing_and_leave_nothing_behind(agent, log, tmp_path):
    agent.start()
    expected, held = [], []
    for turn in range(4):
        expected += [*(f"line {turn}.{n}" for n in range(500)), "first half, second half"]
        append(log, cri(*expected[-501:-1]) + f"{TIME} stdout P first half, \n".encode())
        copy = {f"copy{turn}": {"type": "file", "path": tmp_path / f"copy{turn}.jsonl"}}
        reload(agent, sinks={"logs": agent.config["sinks"]["logs"]} | copy)
        append(log, cri("second half"))
        count = len(expected)
        wait_for(lambda count=count: len(agent.messages()) >= count)
        held.append(
            [len(os.listdir(f"/proc/{agent.process.pid}/{kind}")) for kind in ("fd", "task")]
        )
    wait_for(
        lambda: agent.series("forwarder_records_delivered_total", sink="logs") == [len(expected)]
    )
    assert agent.series("forwarder_records_delivered_total", sink="copy0") == []
    agent.stop()
    assert agent.messages() == expected
    assert read_jsonl(tmp_path / "copy3.jsonl")[-1]["record"]["message"] == expected[-1]
    assert all(last < first + 3 for first, last in zip(held[0], held[-1], strict=True)), held


def test_a_bad_config_is_reported_and_the_old_one_runs_on_until_a_good_one_comes(agent, log):
    agent.config["http"]["token"] = "a secret must not count as a change"
    agent.start()
    good, failed = dict(agent.config), "the old config keeps running"
    reload(agent, failed, processors={"p": {"type": "drop", "mach": "a"}})
    assert "did you mean `match`" in agent.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        source = {"type": "forward", "listen": f"127.0.0.1:{taken.getsockname()[1]}"}
        reload(agent, failed, processors={}, sources={"apps": source})
    append(log, cri("noise"))
    wait_for(agent.messages)
    assert agent.series("forwarder_warnings_total", reason="reload_failed") == [2]
    assert "reloaded the config" not in agent.stderr
    reload(
        agent,
        "go on",
        sources=good["sources"],
        processors={"p": {"type": "drop", "match": "noise"}},
    )
    append(log, cri("noise", "signal"))
    assert wait_for(lambda: agent.messages()[1:]) == ["signal"]


def test_a_sink_that_hangs_does_not_keep_its_replacement_from_starting(agent, log):
    good = agent.config["sinks"]["logs"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        agent.config |= {
            "shutdown_timeout": "1s",
            "sinks": {"logs": {"type": "otlp", "url": url, "timeout": "5m"}},
        }
        append(log, cri("waiting"))
        agent.start()
        silent.settimeout(60)
        with silent.accept()[0]:
            reload(agent, "starts afresh", sinks={"logs": good})
            assert wait_for(agent.messages) == ["waiting"]
    reload(agent)


def test_a_stop_while_a_reload_waits_for_a_sink_that_hangs_is_not_forgotten(agent, log):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        hanging = {"type": "otlp", "url": url, "timeout": "5m"}
        agent.config |= {"shutdown_timeout": "1s", "sinks": {"logs": hanging}}
        append(log, cri("waiting"))
        agent.start()
        silent.settimeout(60)
        with silent.accept()[0]:
            agent.config["sinks"] = {}
            agent._write_config()
            agent.process.send_signal(signal.SIGHUP)
            wait_for(lambda: "stay in the journal" in agent.stderr)
            time.sleep(1)  # of the five for which it waits
            agent.stop()


def test_a_signal_that_does_not_interrupt_the_main_thread_is_acted_on(agent):
    """As when it comes just before that thread falls asleep. Linux prefers the thread named."""
    agent.start()
    pid = agent.process.pid
    other = min(set(map(int, os.listdir(f"/proc/{pid}/task"))) - {pid})
    os.kill(other, signal.SIGHUP)
    wait_for(lambda: "reloaded the config" in agent.stderr)
    os.kill(other, signal.SIGTERM)
    assert agent.process.wait(60) == 0


def test_with_no_config_a_hang_up_stops_it_cleanly(tmp_path):
    (tmp_path / "a.log").write_text("hello\n")
    # If the tests run under nohup, it would inherit that and rightly ignore the signal.
    command = ["env", "--default-signal=HUP", *COMMAND, "run", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert b"hello" in process.stdout.readline()
            process.send_signal(signal.SIGHUP)
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_config_that_cannot_start_keeps_no_port_and_costs_no_sink_its_backlog(agent, log):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        apps = {"type": "forward", "listen": f"127.0.0.1:{free_port()}"}
        down = {"type": "otlp", "url": f"http://127.0.0.1:{free_port()}"}
        agent.config["sources"]["apps"] = apps
        agent.config["shutdown_timeout"] = "1s"
        logs = agent.config["sinks"]["logs"]
        agent.config["sinks"] = {"logs": logs, "down": down}
        append(log, cri("waiting"))
        agent.start()
        wait_for(agent.messages)
        http, busy = agent.config["http"], {"listen": f"127.0.0.1:{taken.getsockname()[1]}"}
        reload(agent, "the old config keeps running", sinks={"logs": logs}, http=busy)
    copy = agent.folder / "copy.jsonl"
    reload(agent, http=http, sinks={"logs": logs, "down": {"type": "file", "path": copy}})
    assert wait_for(lambda: read_jsonl(copy))[0]["record"]["message"] == "waiting"
    assert "left the config" not in agent.stderr
