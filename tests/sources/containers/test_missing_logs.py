"""Logs that go before they can be read, and links that lead nowhere."""

import errno
import os
import shutil
from types import SimpleNamespace

import pytest

from forwarder.errors import ForwarderError
from forwarder.files.log_file import LogFile
from forwarder.sources.containers.container_log import ContainerLog
from forwarder.sources.containers.layout import LogName
from tests.support.batches import TIME, append, container_log, cri
from tests.support.stepped import Stepped


@pytest.fixture
def log(tmp_path):
    return container_log(tmp_path / "pods")


@pytest.fixture
def agent(tmp_path, log):
    stepped = Stepped(tmp_path, "containers", path=tmp_path / "pods")
    yield stepped
    stepped.crash()


@pytest.mark.parametrize("closed_by", ["a stop", "few descriptors", None])
def test_a_pod_deleted_while_its_log_was_closed_is_counted(agent, log, closed_by, monkeypatch):
    monkeypatch.setattr(LogFile, "descriptors_are_scarce", lambda: closed_by == "few descriptors")
    monkeypatch.setattr("forwarder.files.log_follower._RETRY_AFTER", 0)
    append(log, cri("a"))
    agent.settle()
    if closed_by == "a stop":
        agent.restart()
    append(log, cri("b"))
    shutil.rmtree(log.parents[1])
    agent.settle()
    agent.restart()
    assert (agent.settle(), agent.lost()) == (
        (["a"], {"vanished": 1}) if closed_by else (["a", "b"], {})
    )


@pytest.mark.parametrize(
    ("pod", "is_missed"),
    [
        ("agents_forwarder-old", False),
        ("agents_forwarder-check-g2j4x", False),
        ("agents_forwarder-demo-g2j4x", True),
        ("leases_forwarder-old", True),
    ],
)
def test_our_own_logs_from_before_a_rollout_are_not_missed(agent, monkeypatch, pod, is_missed):
    monkeypatch.setenv("POD_NAME", "forwarder-new")
    agent.runtime.cluster = SimpleNamespace(own_namespace="agents", namespace="leases")
    name = LogName(f"{pod}_uid", "forwarder", 0)
    follower = ContainerLog("log/old", name, agent.source.config, agent.context, None)
    assert follower.files.counts_vanishing == is_missed


def test_a_run_that_was_read_to_its_end_is_not_missed(agent, log):
    append(log, cri("a"))
    append(log.with_name("1.log"), cri("b"))
    agent.settle()
    agent.restart()
    log.unlink()
    assert (agent.settle(), agent.lost()) == (["a", "b"], {})


def test_a_pod_that_was_seen_but_could_never_be_opened_is_counted(agent, log, monkeypatch):
    def refuse(*args):
        raise OSError(errno.EMFILE, "Too many open files")

    append(log, cri("a"))
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        agent.source._on_path_change(str(log))
    shutil.rmtree(log.parents[1])
    assert (agent.settle(), agent.lost()) == ([], {"vanished": 1})


def test_the_unread_lines_of_a_deleted_log_are_counted_exactly_at_a_stop(agent, log):
    append(log, cri(*"a" * 1000))
    agent.notice()
    shutil.rmtree(log.parents[1])
    agent.context.has_room = lambda *args: False
    agent.stop()
    agent.start()
    assert (agent.settle(), agent.lost()) == ([], {"deleted_unread": 1000})


def test_a_link_into_a_folder_that_is_not_mounted_is_reported_until_it_is(agent, log, tmp_path):
    log.symlink_to(target := tmp_path / "docker" / "abc" / "abc-json.log")
    with pytest.raises(ForwarderError, match=r"abc-json\.log, which cannot .*`dockerLogsDir`"):
        agent.source.check()
    agent.settle()
    stats = agent.context.stats
    assert "`dockerLogsDir`" in stats.problem
    target.parent.mkdir(parents=True)
    target.write_text(f'{{"log":"a\\n","stream":"stdout","time":"{TIME}"}}\n')
    assert (agent.settle(), stats.problem) == (["a"], None)
    shutil.rmtree(target.parent)  # as when Docker removes the container
    agent.settle()
    assert (stats.problem, stats.warnings, agent.lost()) == (None, {"broken_link": 1}, {})


def test_once_fails_when_no_link_leads_anywhere(forwarder, log, tmp_path):
    log.symlink_to("/nowhere/abc/abc-json.log")
    agent = forwarder(sources={"pods": {"type": "containers", "path": tmp_path / "pods"}})
    assert "`dockerLogsDir`" in agent.once(status=1).stderr
