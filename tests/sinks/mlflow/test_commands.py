"""The real process, on real programs' output."""

import os
import shutil

import pytest

from tests.support.batches import append
from tests.support.process import cli
from tests.support.programs import CASES, free_port, wait_for


def test_collect_sends_finished_runs_once_however_often_it_is_run(server, experiment, tmp_path):
    shutil.copytree(CASES / "events" / "keras", tmp_path / "runs" / "keras")
    (tmp_path / "runs" / "crashed").mkdir()
    trace = (
        'Traceback (most recent call last):\n  File "a.py", line 1, in f\nValueError: bad batch\n'
    )
    (tmp_path / "runs" / "crashed" / "train.log").write_text(f"loss=0.9\nloss=0.8 lr=1\n{trace}")
    command = "collect", tmp_path / "runs", "--metric", "*loss", "--mlflow", server.url
    for _ in range(2):
        result = cli(*command, env={"MLFLOW_EXPERIMENT_NAME": experiment})
        assert result.returncode == 0, result.stderr
    crashed, keras = server.runs(experiment)
    assert (crashed["status"], crashed["tags"]["forwarder.cause"]) == (
        "FAILED",
        "ValueError: bad batch",
    )
    assert server.history(crashed, "loss") == [(0, 0.9), (1, 0.8)]
    assert (keras["run_name"], keras["status"]) == ("keras", "FINISHED")
    sent = sum(len(server.history(run, key)) for run in (crashed, keras) for key in run["metrics"])
    assert {"train/epoch_loss", "validation/epoch_loss"} <= keras["metrics"].keys()
    assert sent == len(result.stdout.splitlines()) - 1


def test_collect_refuses_a_pipe_since_it_would_have_to_read_it_twice(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    result = cli("collect", tmp_path / "pipe", "--mlflow", f"http://127.0.0.1:{free_port()}")
    assert (result.returncode, result.stdout) == (2, "")
    assert "save it to a file" in result.stderr


@pytest.mark.real
def test_a_ray_experiment_and_a_live_log_arrive_whole_through_an_outage_and_a_kill(
    server, experiment, forwarder, tmp_path
):
    shutil.copytree(CASES / "ray" / "finished", tmp_path / "ray")
    log = tmp_path / "a.log"
    sources = {
        "tune": {"type": "ray_tune", "path": tmp_path / "ray"},
        "log": {"type": "file", "path": log},
    }
    sink = {"type": "mlflow", "url": server.url, "experiment": experiment}
    process = forwarder(sources=sources, sinks={"mlflow": sink}, metrics={"names": ["loss"]})

    def train(steps):
        append(log, "".join(f"step={step} loss={step / 8}\n" for step in steps).encode())

    def history():
        found = [run for run in server.runs(experiment) if run["run_name"].endswith("a.log")]
        return server.history(found[0], "loss") if len(found) == 1 else []

    train(range(100))
    process.start()
    wait_for(lambda: len(history()) == 100, timeout=200)
    server.lose_answer = lambda route: True
    train(range(100, 3000))
    wait_for(lambda: "retrying" in process.stderr, timeout=200)
    process.kill()
    server.lose_answer = lambda route: None
    assert "lost" not in process.once().stderr
    assert history() == [(step, step / 8) for step in range(3000)]
    tuned = [run for run in server.runs(experiment) if run["params"]]
    assert (
        len({run["run_name"] for run in tuned})
        == len(tuned)
        == len(list(tmp_path.glob("ray/*/*/params.json")))
    )
    assert {run["status"] for run in tuned} == {"FINISHED", "FAILED"}
    assert cli("check", "-c", process.config_path, "--connect").returncode == 0
    for url, words in (
        (f"{server.url}/x", "tracking server's"),
        (f"http://127.0.0.1:{free_port()}", "check the address"),
    ):
        wrong = forwarder(sinks={"mlflow": sink | {"url": url}})
        assert words in cli("check", "-c", wrong.config_path, "--connect").stderr
