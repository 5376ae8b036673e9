import json
import math
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from tests.support.process import cli
from tests.support.programs import find_program, wait_for
from tests.support.ray_files import RAY_CASES, RayExperiment

STATUSES = {"TERMINATED": "SUCCEEDED", "ERROR": "FAILED"}


def following(forwarder, path, **keys):
    return forwarder(sources={"tune": {"type": "ray_tune", "path": path, **keys}})


def trials_of(agent):
    return {trial["name"]: trial for trial in json.loads(agent.get("/api/v1/trials"))["trials"]}


def statuses_of(agent):
    return {name: trial["status"] for name, trial in trials_of(agent).items()}


def test_once_delivers_samples_and_errors_and_repeats_nothing(forwarder):
    agent = following(forwarder, RAY_CASES / "finished")
    agent.once()
    agent.once()
    losses = [sample for sample in agent.samples() if sample["name"] == "loss"]
    assert Counter(sample["run"][-1] for sample in losses) == {"0": 4, "1": 2, "2": 4, "3": 2}
    assert {(each["source"], each["experiment"]) for each in losses} == {("tune", "demo")}
    assert {"NaN", "Infinity"} < {each["value"] for each in losses}
    assert [record["severity"] for record in agent.records()] == ["ERROR"]


def test_an_experiment_that_appears_later_is_followed_until_its_driver_falls_silent(
    forwarder, tmp_path
):
    agent = following(forwarder, tmp_path / "results", stale_after="2s").start()
    demo = RayExperiment(tmp_path / "results/demo")
    demo.report("a", 1)
    demo.state({"a": "RUNNING", "b": "TERMINATED"})
    wait_for(lambda: agent.series("training_metric", name="loss", run="a") == [1])
    demo.report("a", 2)
    wait_for(lambda: agent.series("training_metric", name="loss", run="a") == [0.5])
    wait_for(lambda: statuses_of(agent) == {"a": "UNKNOWN", "b": "SUCCEEDED"})


def test_a_path_that_is_a_file_fails_with_the_remedy(forwarder):
    agent = following(forwarder, next(RAY_CASES.glob("finished/demo/*/result.json")))
    assert "name the folder that holds it" in agent.once(status=1).stderr


def test_a_missing_path_fails_once_and_check(forwarder, tmp_path):
    agent = following(forwarder, tmp_path / "typo")
    assert "typo does not exist" in agent.once(status=1).stderr
    assert "typo does not exist" in cli("check", "-c", agent.config_path, "--connect").stderr


@pytest.fixture
def start_ray(tmp_path):
    """Ray probes outside hosts, so it gets a network with no way out. It also gets a PID
    namespace, so that one kill ends the driver and all that it has started."""
    python, unshare, drivers = find_program("ray-python"), find_program("unshare"), []
    isolate = [unshare, "-r", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    isolate += ["sh", "-c", f'{find_program("ip")} link set lo up && exec "$@"', "sh"]
    if subprocess.run([*isolate, "true"], check=False).returncode:
        pytest.skip("this user may not make namespaces")
    temp = tempfile.mkdtemp(prefix="ray-")  # short, as the paths of its sockets must be

    def start(name):
        script = Path(__file__).with_name("ray_experiment.py")
        command = [*isolate, python, "-I", script, tmp_path / "results", name, temp]
        drivers.append(subprocess.Popen(command, env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}))
        return drivers[-1]

    yield start
    for driver in drivers:
        driver.kill()
        driver.wait()
    shutil.rmtree(temp, ignore_errors=True)


@pytest.mark.real
@pytest.mark.timeout(600)
def test_a_real_run_followed_live_ends_as_ray_says_it_did(forwarder, tmp_path, start_ray):
    agent = following(forwarder, tmp_path / "results").start()
    driver = start_ray("whole")
    wait_for(agent.samples, timeout=300, what="the first results")
    assert driver.poll() is None
    agent.stop()
    agent.start()
    history = set()

    def has_ended():
        history.update(statuses_of(agent).items())
        return driver.poll() is not None

    wait_for(has_ended, timeout=400, what="Ray to end")
    assert driver.returncode == 0
    rays = json.loads((tmp_path / "ray_view.json").read_text())
    statuses = {trial_id: STATUSES[trial["status"]] for trial_id, trial in rays.items()}
    wait_for(lambda: statuses_of(agent) == statuses, what="the final statuses")
    written = Counter(
        (result["trial_id"], result["training_iteration"])
        for file in tmp_path.glob("results/whole/*/result.json")
        for result in map(json.loads, file.read_text().splitlines())
    )

    def taken():
        return Counter((s["run"], s["step"]) for s in agent.samples() if s["name"] == "loss")

    wait_for(lambda: taken() == written and len(agent.records()) == 3, what="each value once")
    for trial_id, ours in trials_of(agent).items():
        theirs, loss = rays[trial_id], float(ours["metrics"]["loss"])
        assert (ours["params"], ours["experiment"]) == (theirs["params"], "whole")
        assert ours["metrics"]["val/acc"] == theirs["val/acc"]
        assert loss == theirs["loss"] or (math.isnan(loss) and math.isnan(theirs["loss"]))
        mode = theirs["params"]["mode"]
        assert (f"{mode} at step 4" in (ours["error"] or "")) == (mode in ("broken", "retried"))
        assert mode == "broken" or (trial_id, "FAILED") not in history
    assert "RUNNING" in {status for _, status in history}


@pytest.mark.real
@pytest.mark.timeout(600)
def test_a_real_driver_that_is_killed_leaves_its_trial_unknown_until_restored(
    forwarder, tmp_path, start_ray
):
    agent = following(forwarder, tmp_path / "results", stale_after="20s").start()
    driver = start_ray("endless")
    wait_for(agent.samples, timeout=300, what="the first results")
    wait_for(lambda: list(statuses_of(agent).values()) == ["RUNNING"])
    driver.kill()
    wait_for(lambda: list(statuses_of(agent).values()) == ["UNKNOWN"], timeout=90)
    (results,) = tmp_path.glob("results/endless/*/result.json")
    before = list(range(1, results.read_text().count("\n") + 1))

    def steps():
        return [sample["step"] for sample in agent.samples() if sample["name"] == "loss"]

    assert steps() == before
    assert start_ray("endless").wait(300) == 0
    wait_for(lambda: list(statuses_of(agent).values()) == ["SUCCEEDED"])
    wait_for(lambda: steps() == [*before, 1, 2, 3, 4, 5, 6], what="the restored trial's results")
