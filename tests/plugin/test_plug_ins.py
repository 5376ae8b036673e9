import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.process import cli
from tests.support.programs import ROOT, wait_for


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The example package, really built and installed. Returns the environment that has it."""
    target = tmp_path_factory.mktemp("site")
    install = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--python",
        sys.executable,
        "--offline",
        "--no-cache",
    ]
    subprocess.run(
        [*install, "--no-build-isolation", "--target", target, ROOT / "examples" / "plugin"],
        check=True,
    )
    return {"PYTHONPATH": str(target)}


def test_the_example_gets_journalling_and_retries_for_free(forwarder, installed, tmp_path):
    table, database = tmp_path / "metrics.csv", tmp_path / "later" / "metrics.db"
    table.write_text("step,loss,acc\n1,0.5,\noops\n2,0.25,0.9\n")
    agent = forwarder(
        env=installed,
        sources={"table": {"type": "csv_metrics", "path": table}},
        sinks={"db": {"type": "sqlite", "path": database}},
    ).start()
    wait_for(lambda: "check its folder; retrying" in agent.stderr)
    assert agent.series("forwarder_records_lost_total", source="table", reason="bad_row") == [1]
    agent.kill()
    table.write_text(table.read_text() + "3,0.125,1\n")
    database.parent.mkdir()
    agent.once()
    with closing(sqlite3.connect(database)) as db:
        rows = db.execute("SELECT step, name, value FROM samples ORDER BY number").fetchall()
    assert rows == [
        (1, "loss", 0.5),
        (2, "loss", 0.25),
        (2, "acc", 0.9),
        (3, "loss", 0.125),
        (3, "acc", 1),
    ]


def test_the_example_gets_config_validation_for_free(forwarder, installed):
    agent = forwarder(
        sources={"table": {"type": "csv_metrics", "path": "a", "interval": 5}},
        sinks={"db": {"type": "sqlite", "path": "b", "table": "a b"}},
    )
    result = cli("check", "-c", agent.config_path, env=installed)
    assert result.returncode == 2
    assert "sources.table.interval: '5' needs a number and a unit" in result.stderr
    assert "sinks.db.table: use only letters" in result.stderr


SINK = "from forwarder.plugin import *\nclass Broken(Sink):\n"
SENDS = SINK + "  def send(self, batch): pass\n"


@pytest.mark.parametrize(
    ("code", "status", "expected"),
    [
        ("import no_such_module", 2, "from broken) failed to load: ModuleNotFoundError"),
        ("Broken = print", 2, "must be a subclass of forwarder.plugin.Sink"),
        (SINK + "  pass", 2, "must define send"),
        (SENDS + "  Config = dict", 2, "must set Config to a subclass of SinkConfig"),
        (SENDS + "  stream = 'traces'", 1, "sink out: its `stream` must be"),
        (
            SENDS + "  def __init__(self, *args): 1 / 0",
            1,
            "sink out (type broken) failed to start: ZeroDivisionError",
        ),
        (SENDS + "  def __init__(self, *args): pass", 1, "must call super().__init__"),
    ],
)
def test_a_broken_plug_in_gives_a_clear_error(forwarder, tmp_path, code, status, expected):
    (tmp_path / "broken.py").write_text(code)
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[forwarder.sinks]\nbroken = broken:Broken\n")
    agent = forwarder(env={"PYTHONPATH": str(tmp_path)}, sinks={"out": {"type": "broken"}})
    assert expected in agent.once(status=status).stderr
