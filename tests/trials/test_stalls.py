import os
import socket
import subprocess
import sys
import time

import pytest

from forwarder.model import Origin, Sample
from forwarder.trials.writers import Writers
from tests.support.trials import pod

SECOND = 10**9


def steps(intervals, silent_for):
    """Samples with these seconds between them, of which the last came `silent_for` ago."""
    now, times = time.time_ns(), [0]
    for interval in intervals:
        times.append(times[-1] + interval)
    start = now - int((times[-1] + silent_for) * SECOND)
    return [Sample(start + int(at * SECOND), "loss", 1.0, n) for n, at in enumerate(times)]


@pytest.mark.parametrize(
    ("intervals", "silent_for", "stalled"),
    [
        ([10] * 20, 50, True),
        ([10] * 20, 25, False),
        ([0.01] * 500, 3, False),
        ([0.01] * 500, 15, True),
        ([1] * 50 + [120] + [1] * 50, 150, False),
        ([1] * 50 + [120] + [1] * 50, 200, True),
        ([1], 300, False),
    ],
)
def test_a_run_stalls_after_a_few_of_its_own_intervals_but_not_in_its_usual_pause(
    site, intervals, silent_for, stalled
):
    site.feed(pod("p"), steps(intervals, silent_for))
    assert (site.trials()["p"]["status"], site.trials()["p"]["stalled"]) == ("RUNNING", stalled)
    assert f'trial="p"}} {stalled:.1f}' in site.request("/metrics").data.decode()


def test_any_sign_of_life_or_an_end_ends_a_stall(site):
    for name in "logs", "ends":
        site.feed(pod(name), steps([1] * 20, 60))
        assert site.trials()[name]["stalled"]
    site.feed(pod("logs"), alive_ns=time.time_ns(), last_lines=("evaluating",))
    site.feed(pod("ends"), drained=True, status="SUCCEEDED")
    assert [trial["stalled"] for trial in site.trials().values()] == [False, False]


def test_a_silent_file_has_stalled_only_while_its_writer_holds_it(site, tmp_path):
    hung, done = (tmp_path / name for name in ("hung.log", "done.log"))
    done.touch()
    with hung.open("w"):
        for log in hung, done:
            site.feed(Origin(source="x", path=str(log)), steps([1] * 20, 60))
        assert [trial["stalled"] for trial in site.trials(sort="name").values()] == [False, True]
    trial = site.trials()[f"{tmp_path.name}/hung.log"]
    assert (trial["status"], trial["stalled"]) == ("UNKNOWN", False)


@pytest.mark.parametrize(
    ("line", "stalled"),
    [("Training finished.", False), ("Epoch 2: training done", True), ("step 20/20", True)],
)
def test_a_run_that_says_it_is_done_has_not_stalled_though_its_log_stays_open(
    site, tmp_path, line, stalled
):
    with (tmp_path / "a.log").open("w") as log:
        site.feed(Origin(source="x", path=log.name), steps([1] * 20, 60), last_lines=(line,))
        assert [trial["stalled"] for trial in site.trials().values()] == [stalled]


def test_an_event_files_name_tells_whether_its_writer_lives_or_has_moved_on(tmp_path):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    writers, host = Writers(), socket.gethostname()
    names = {
        "dead": f"{host}.{ended.pid}",
        "far": "far.1",
        "one": f"{host}.{os.getpid()}",
        "two": f"{host}.{os.getpid()}",
    }
    for run, name in names.items():
        (tmp_path / run).mkdir()
        (tmp_path / run / f"events.out.tfevents.1.{name}.0").touch()
        writers.watch(str(tmp_path / run), run)
    presences = [writers.presence(str(tmp_path / run)) for run in names]
    assert presences == ["gone", "unknown", "busy", "unknown"]


def test_a_writer_stays_gone_until_its_log_is_written_again(tmp_path):
    writers, path = Writers(), tmp_path / "a.log"
    with path.open("w"):
        writers.watch(str(path), "a")
        writers.search()
        assert writers.presence(str(path), "a") == "present"
    writers.watch(str(path), "a")  # for its last lines
    assert writers.presence(str(path), "a") == "gone"
    os.utime(path, (time.time() + 5,) * 2)
    writers.watch(str(path), "a")
    assert writers.presence(str(path), "a") == "unknown"
