import errno
import time
from collections import Counter

import pytest

from forwarder.files.log_follower import READ_SIZE
from forwarder.files.watcher import Watcher
from forwarder.plugin import Size
from tests.support.batches import append, container_log, cri
from tests.support.programs import wait_for
from tests.support.stepped import Destination, Stepped


def test_a_noisy_container_takes_turns_with_a_quiet_one(tmp_path):
    append(container_log(tmp_path / "pods", "a-noisy"), cri("x" * 1000) * 5000)
    append(container_log(tmp_path / "pods", "quiet"), cri("hello"))
    agent = Stepped(tmp_path, "containers", path=tmp_path / "pods")
    agent.notice()
    assert agent.read()
    agent.deliver()
    agent.crash()
    assert "hello" in agent.sinks["logs"].items
    assert len(agent.sinks["logs"].items) <= READ_SIZE // 1000


def test_a_rate_limit_paces_a_container_and_drops_nothing(tmp_path):
    append(container_log(tmp_path / "pods"), cri("x" * 59) * 1000)  # 100 bytes a line
    agent = Stepped(tmp_path, "containers", path=tmp_path / "pods", rate_limit=Size(10_000))
    agent.notice()
    [follower] = agent.source.scheduler.followers.values()
    start, counts = time.monotonic(), []
    for tick in range(1200):
        follower.poll(start + tick / 100)
        counts.append(agent.context.stats.records["logs"])
    agent.crash()
    assert 500 <= counts[500] <= 650
    assert counts[-1] == 1000


def test_running_out_of_inotify_watches_is_a_warning(tmp_path, monkeypatch):
    def refuse(self):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    monkeypatch.setattr("watchdog.observers.Observer.start", refuse)
    warnings = []
    watcher = Watcher(tmp_path, print, lambda reason, message: warnings.append(message))
    assert not watcher.start()
    assert not watcher.is_working
    assert "fs.inotify.max_user_watches" in warnings[0]


def behind_a_slow_sink(tmp_path, floods, line):
    """The journal is at its mark, and the sink takes one small window at each step."""
    for name in floods:
        append(container_log(tmp_path / "pods", name), cri(f"{name} {line}") * 8000)
    sinks = {"logs": Destination(max_in_flight=Size(64 << 10))}
    agent = Stepped(tmp_path, "containers", 4 << 20, ["loss"], sinks, path=tmp_path / "pods")
    while agent.source.scheduler.run_round(time.monotonic())[0]:
        pass
    agent.store.commit()
    return agent


@pytest.mark.parametrize("line", ["x" * 500, "loss=1 " + "x" * 500], ids=["plain", "metrics"])
def test_a_quiet_log_is_read_at_once_however_others_flood(tmp_path, line):
    agent = behind_a_slow_sink(tmp_path, "ab", line)
    append(container_log(tmp_path / "pods", "new"), cri("hello"))
    agent.notice()
    agent.source.scheduler.run_round(time.monotonic())
    agent.deliver()
    agent.crash()
    assert "hello" in agent.sinks["logs"].items
    assert len(agent.sinks["logs"].items) < 8000


def test_the_room_that_a_slow_sink_frees_goes_to_each_log_in_turn(tmp_path):
    agent = behind_a_slow_sink(tmp_path, "abcd", "x" * 500)
    for _ in range(100):
        agent.deliveries["logs"].step()
        agent.source.scheduler.run_round(time.monotonic())
        agent.store.commit()
    agent.deliver()
    agent.crash()
    counts = Counter(message[0] for message in agent.sinks["logs"].items).values()
    assert (len(counts), min(counts) > 1500, max(counts) - min(counts) < 300) == (4, True, True)


def test_a_new_log_is_noticed_at_once_under_a_path_with_dots(tmp_path):
    (tmp_path / "up").mkdir()
    log = container_log(tmp_path / "pods")
    agent = Stepped(tmp_path, "containers", path=tmp_path / "up/../pods")
    source, agent.runtime.once = agent.source, False
    try:
        source.discover(0)  # no later call is due for a rescan
        append(log, cri("a"))
        wait_for(lambda: source.discover(0) or source.scheduler.followers, timeout=10)
    finally:
        source._watcher.stop()
        agent.crash()
