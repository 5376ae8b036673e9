"""Runs in a folder, through the real command: how each ended, and which files are one trial."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests.support.batches import append
from tests.support.crash_cases import RUNS
from tests.support.event_files import losses
from tests.support.trials import trials_of, wait_for_trials

CRASH = b'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nOSError: gone\n'
IN_TRAINER = CRASH.replace(
    b"OSError", b'  File "call.py", line 4, in _call_and_handle_interrupt\nOSError'
)
EVENTS = "events.out.tfevents.1.host"


def write(path, data, age=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.utime(path, (time.time() - age,) * 2)


def follow(forwarder, runs, how):
    """Returns the agent, and its arguments."""
    runs.mkdir(exist_ok=True)
    if how == "path":
        return forwarder(), (runs, "--metric", "loss")
    sources = {
        "output": {"type": "file", "path": [f"{runs}/**/*.{end}" for end in ("log", "out", "err")]},
        "events": {"type": "tfevents", "path": runs},
    }
    return forwarder(metrics={"names": ["loss"]}, sources=sources), ()


@pytest.mark.parametrize("how", ["path", "config"])
def test_every_log_gets_its_status_and_cause(forwarder, tmp_path, how):
    for run in RUNS:
        write(tmp_path / "runs" / run.name / "plain.log", run.plain_log)
        write(tmp_path / "runs" / run.name / "framed.log", run.container_log)
    agent, arguments = follow(forwarder, tmp_path / "runs", how)
    agent.once(*arguments)
    trials = trials_of(agent.start(*arguments))
    for run in RUNS:
        for name in f"{run.name}/plain.log", f"{run.name}/framed.log":
            trial = trials.get(name, {"status": None, "cause": None})
            run.check(trial["cause"])
            assert (trial["status"] == "FAILED") == bool(run.cause), name
            assert run.status in (None, trial["status"]), name
            assert not run.cause or (
                trial["rank"] is None and trial["error"] and trial["last_lines"]
            )
    assert 'File "/app/ddp.py", line 8' in trials["torchrun_raise/plain.log"]["error"]
    assert sum(agent.series("training_trial_failed", cause="gpu_out_of_memory")) == 1


@pytest.mark.parametrize("how", ["path", "config"])
def test_the_files_of_one_run_are_one_trial_whenever_they_appear(forwarder, tmp_path, how):
    runs, now = tmp_path / "runs", time.time()
    below = {"beside": ".", "tb": "tb", "hf": "runs/Jan05_10-00-00_host", "keras": "logs/train"}
    for name in below:
        write(runs / name / "train.log", b"step=1 loss=9\n")
    write(runs / "slurm" / "job.err", CRASH)
    write(runs / "sweep" / "driver.log", b"step=1 loss=9\n")
    agent, arguments = follow(forwarder, runs, how)
    agent.start(*arguments)
    early = wait_for_trials(agent, lambda trials: len(trials) == 6)

    for name, folder in below.items():
        write(runs / name / folder / EVENTS, losses(1, 2, start=now))
    write(runs / "slurm" / "job.out", b"step=1 loss=0.1\n", age=5)
    for name in "a", "b":
        write(runs / "sweep" / "runs" / name / EVENTS, losses(3, start=now))
    names = {*below, "slurm/job.out", "sweep/driver.log", "a", "b"}
    trials = wait_for_trials(
        agent, lambda trials: trials.keys() == names and trials["slurm/job.out"]["metrics"]
    )

    assert {trials[name]["experiment"] for name in below} == {"runs"}
    assert [trials[name]["max"]["loss"] for name in ("beside", "tb", "hf")] == [2, 2, 2]
    assert (trials["slurm/job.out"]["status"], trials["slurm/job.out"]["rank"]) == ("FAILED", None)
    heirs = {"slurm/job.err": "slurm/job.out"} | {f"{name}/train.log": name for name in below}
    for old, new in heirs.items():
        assert (
            json.loads(agent.get(f"/api/v1/trials/{early[old]['id']}"))["id"] == trials[new]["id"]
        )


def test_a_crash_holds_across_a_restart_until_the_run_goes_on(forwarder, tmp_path):
    log = tmp_path / "runs" / "a" / "train.log"
    write(log, b"step=1 loss=0.1\n" + CRASH + b"INFO bye\n")
    write(tmp_path / "runs" / "b" / "train.log", b"step=1 loss=0.5\n", age=86400)
    agent, _ = follow(forwarder, tmp_path / "runs", "config")
    trials = wait_for_trials(
        agent.start(), lambda t: t["a/train.log"]["cause"] and t["b/train.log"]
    )
    assert (trials["b/train.log"]["status"], trials["b/train.log"]["rank"]) == ("UNKNOWN", 1)
    agent.kill()
    append(log, b"step=2 loss=0.05\n")
    trial = wait_for_trials(agent.start(), lambda t: t["a/train.log"]["rank"])["a/train.log"]
    assert (trial["status"], trial["cause"], trial["rank"]) == ("RUNNING", None, 1)
    assert trial["error"].endswith("OSError: gone")


def test_folders_of_one_name_are_two_experiments(forwarder, tmp_path):
    for project in "projA", "projB":
        write(tmp_path / project / "runs" / f"{project}-1" / EVENTS, losses(1))
        write(tmp_path / project / "runs" / f"{project}-2.log", b"loss=1\n")
    agent = forwarder()
    agent.once(tmp_path / "projA" / "runs", "--metric", "loss")
    agent.start(tmp_path / "projB" / "runs", "--metric", "loss")
    trials = wait_for_trials(agent, lambda trials: len(trials) == 4)
    assert {name: trial["experiment"] for name, trial in trials.items()} == {
        "projA-1": "projA/runs",
        "runs/projA-2.log": "projA/runs",
        "projB-1": "projB/runs",
        "runs/projB-2.log": "projB/runs",
    }


def test_a_deleted_log_is_not_ranked_and_a_new_one_starts_afresh(forwarder, tmp_path):
    runs = tmp_path / "runs"
    write(runs / "a" / "train.log", b"step=1 loss=0.1\n")
    write(runs / "b" / "train.log", b"step=1 loss=0.5\n")
    agent, _ = follow(forwarder, runs, "config")
    wait_for_trials(agent.start(), lambda trials: len(trials) == 2)
    shutil.rmtree(runs / "a")
    wait_for_trials(agent, lambda trials: trials["b/train.log"]["rank"] == 1)
    write(runs / "a" / "train.log", b"step=1 loss=0.7\n")
    trial = wait_for_trials(agent, lambda trials: trials["a/train.log"])["a/train.log"]
    assert (trial["min"], trial["rank"]) == ({"loss": 0.7}, 2)


def test_what_is_redacted_or_dropped_is_in_no_cause_error_or_last_line(forwarder, tmp_path):
    log = tmp_path / "a.log"
    write(log, b"loss=1\nnoise here\n" + CRASH.replace(b"gone", b"badge-71 is gone"))
    processors = {
        "quiet": {"type": "drop", "match": "noise"},
        "secrets": {"type": "redact", "patterns": [r"badge-\d+"]},
    }
    sources = {"output": {"type": "file", "path": log}}
    agent = forwarder(metrics={"names": ["loss"]}, sources=sources, processors=processors)
    agent.once()
    [trial] = trials_of(agent.start()).values()
    assert trial["cause"]["summary"] == "OSError: [REDACTED] is gone"
    assert "badge-71" not in json.dumps(trial) and "noise" not in json.dumps(trial)


@pytest.mark.parametrize("how", ["path", "config"])
def test_a_crashed_lightning_run_does_not_win_among_its_versions(forwarder, tmp_path, how):
    runs = tmp_path / "runs"
    for version, (loss, end) in enumerate([(5, b""), (1, IN_TRAINER), (3, b"")]):
        bar = f"Epoch 1: 100%|██| 5/5 [00:01<00:00, 7.0it/s, v_num={version}, loss={loss}]\n"
        write(runs / f"lightning_logs/version_{version}" / EVENTS, losses(loss))
        write(runs / f"lr{loss}.log", bar.encode() + end)
    agent, arguments = follow(forwarder, runs, how)
    agent.once(*arguments)
    trials = trials_of(agent.start(*arguments))
    assert {name: (each["rank"], bool(each["cause"])) for name, each in trials.items()} == {
        "version_0": (2, False),
        "version_1": (None, True),
        "version_2": (1, False),
    }


def test_each_run_that_is_appended_to_one_log_keeps_its_own_end(forwarder, tmp_path):
    def train(version, end):
        name = f"version_{version}"
        write(runs / "lightning_logs" / name / EVENTS, losses(1))
        bar = f"Epoch 1: 100%|██| 5/5 [00:01<00:00, 7.0it/s, v_num={version}, loss=1]\n"
        log.write(f"GPU available: False\n{bar}step=1 loss=1\n".encode())
        wait_for_trials(agent, lambda trials: trials[name]["last_lines"])
        log.write(end)

    runs = tmp_path / "runs"
    write(runs / "lightning_logs/version_0" / EVENTS, losses(1))
    agent, arguments = follow(forwarder, runs, "path")
    with (runs / "nohup.out").open("ab", buffering=0) as log:
        agent.start(*arguments)
        train(1, IN_TRAINER)
        wait_for_trials(agent, lambda trials: trials["version_1"]["cause"])
        train(2, b"`Trainer.fit` stopped: `max_epochs=2` reached.\n" + CRASH)
        trials = wait_for_trials(agent, lambda trials: trials["runs/nohup.out"]["cause"])
    assert [trials[f"version_{n}"]["status"] for n in (1, 2)] == ["FAILED", "UNKNOWN"]


def test_a_run_whose_writer_has_gone_is_not_running_again_after_a_restart(forwarder, tmp_path):
    ended = subprocess.Popen([sys.executable, "-c", ""])
    ended.wait()
    name = f"events.out.tfevents.1.{socket.gethostname()}.{ended.pid}.0"
    write(tmp_path / "runs/a" / name, losses(1, start=time.time() - 5))
    agent, arguments = follow(forwarder, tmp_path / "runs", "config")
    wait_for_trials(agent.start(*arguments), lambda trials: trials["a"]["status"] == "UNKNOWN")
    agent.stop()
    assert trials_of(agent.start(*arguments))["a"]["status"] == "UNKNOWN"
