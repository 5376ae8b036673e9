import json
import re
import signal
import socket
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pytest

from tests.support.programs import ROOT

DEMO = [sys.executable, str(ROOT / "examples/demo/run.py"), "--pause=0"]


@pytest.fixture(autouse=True)
def usual_port_taken():
    """Or another test's agent could take it between the demo's probe and its start."""
    with socket.socket() as holder:
        with suppress(OSError):
            holder.bind(("127.0.0.1", 2020))
            holder.listen()
        yield


def test_the_demo_shows_intact_records_and_metrics_and_ends_by_itself(tmp_path):
    result = subprocess.run(DEMO, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert result.returncode == 0, result.stderr
    debug, crash, loss, accuracy = (
        json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")
    )
    assert (
        debug["record"].items()
        >= {"severity": "DEBUG", "message": "parsing hyperparameters"}.items()
    )
    assert crash["record"]["severity"] == "ERROR"
    assert re.fullmatch(r"Traceback.*FloatingPointError: .*", crash["record"]["message"], re.DOTALL)
    assert (loss["name"], accuracy["name"]) == ("loss", "val/accuracy")
    assert "training_metric{" in result.stdout and "--stay" in result.stdout
    assert "WARNING" not in result.stderr and not list(tmp_path.iterdir())


def test_with_stay_the_page_is_served_until_ctrl_c():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*DEMO, "--stay"], **pipes) as demo:
        try:
            invitation = next(line for line in demo.stdout if line.startswith("Open the trials"))
            url = re.search(r"http://\S+", invitation)[0]
            trials = json.load(opener.open(f"{url}api/v1/trials"))["trials"]
        finally:
            demo.send_signal(signal.SIGTERM)
        problems = demo.communicate()[1]
    assert demo.returncode == 0
    assert "ERROR" not in problems
    trials = {trial["name"]: trial for trial in trials}
    statuses = {name: trial["status"] for name, trial in trials.items()}
    assert statuses == {"t-1": "SUCCEEDED", "t-2": "SUCCEEDED", "t-3": "FAILED"}
    assert "FloatingPointError" in trials["t-3"]["error"]
    assert trials["t-2"]["params"] == {"learning_rate": 0.3, "width": 8}
    assert trials["t-2"]["metrics"]["val/accuracy"] > 0.8 > 0.2 > trials["t-2"]["metrics"]["loss"]
