"""An installed copy runs the main job, far from the checkout and with only what it declares."""

import json
import shutil
import subprocess
import sys

import pytest

from forwarder import __version__
from tests.support.batches import append, container_log, cri
from tests.support.programs import CASES, ROOT

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]


def uv(*args):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, args)], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(source, tmp_path):
    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path / "dist", ROOT)
        [requirement] = (tmp_path / "dist").glob("*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", requirement)
    append(container_log(tmp_path / "pods"), cri('{"severity": "DEBUG", "loss": 0.5}'))
    shutil.copytree(CASES / "events" / "tf1", tmp_path / "runs")
    (tmp_path / "c.yaml").write_text(
        "state_dir: state\nmetrics: {names: [loss]}\nhttp: {listen: '127.0.0.1:0'}\n"
        "sources: {pods: {type: containers, path: pods}, runs: {type: tfevents, path: runs}}\n"
        "sinks: {logs: {type: stdout}, samples: {type: stdout, stream: metrics}}\n"
    )

    def run(*args):
        return subprocess.run(
            [tmp_path / "env/bin/forwarder", *args],
            cwd=tmp_path,
            check=True,
            capture_output=True,
            text=True,
        ).stdout

    lines = [json.loads(line) for line in run("run", "-c", "c.yaml", "--once").splitlines()]
    assert [line["record"]["severity"] for line in lines if "record" in line] == ["DEBUG"]
    assert sorted(line["name"] for line in lines if "name" in line) == ["Exact-matching"] * 3 + [
        "loss"
    ]
    assert run("--version") == f"forwarder {__version__}\n"
    assert list(tmp_path.glob("env/lib/*/site-packages/forwarder/web/static/index.html"))
