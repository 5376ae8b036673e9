import json
import math
import sqlite3
from contextlib import closing

import pytest

from tests.support.plug_ins import install
from tests.support.programs import CASES, ROOT, wait_for


def test_the_example_sends_each_finished_optuna_trial_once(forwarder, tmp_path):
    with closing(sqlite3.connect(study := tmp_path / "study.db")) as db:
        db.executescript((CASES / "optuna.sql").read_text())
    agent = forwarder(
        env=install(ROOT / "examples" / "plugin", tmp_path / "site"),
        sources={"studies": {"type": "optuna", "path": study}},
        sinks={"db": {"type": "sqlite", "path": tmp_path / "metrics.db"}},
    )
    agent.once()
    with closing(sqlite3.connect(study)) as db, db:
        db.execute("UPDATE trials SET state = 'FAIL' WHERE state = 'RUNNING'")
    agent.start()

    def all_trials():
        trials = json.loads(agent.get("/api/v1/trials"))["trials"]
        return len(trials) == 4 and {trial["name"]: trial for trial in trials}

    trials = wait_for(all_trials)
    statuses = [trials[f"demo-{number}"]["status"] for number in range(4)]
    assert statuses == ["SUCCEEDED", "SUCCEEDED", "STOPPED", "FAILED"]
    assert trials["demo-0"]["params"] == {"lr": 0.1, "optimizer": "sgd"}
    agent.stop()
    with closing(sqlite3.connect(tmp_path / "metrics.db")) as db:
        rows = db.execute("SELECT name, value FROM samples ORDER BY number").fetchall()
    assert rows == [("value_0", 0.5), ("value_0", math.inf)]


def install_code(folder, group, name, code):
    """Its class is `name` with a capital. Returns the environment in which it is installed."""
    (folder / f"{name}.py").write_text(code)
    (info := folder / f"{name}-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[forwarder.{group}]\n{name} = {name}:{name.title()}\n")
    return {"PYTHONPATH": str(folder)}


EMITS_LOGS = """
from forwarder.plugin import *
class Emitter(Source):
    def run(self):
        lines = ["WARNING step=3 loss=0.5", {"level": "error", "loss": 0.25, "step": 4}]
        self.context.emit_logs(Origin(source="in"), [(10**18, line) for line in lines])
"""


def test_lines_that_a_source_emits_get_their_severity_and_give_samples(forwarder, tmp_path):
    paths = {stream: tmp_path / f"{stream}.jsonl" for stream in ("logs", "metrics")}
    forwarder(
        env=install_code(tmp_path, "sources", "emitter", EMITS_LOGS),
        metrics={"names": ["loss"]},
        sources={"in": {"type": "emitter"}},
        sinks={key: {"type": "file", "stream": key, "path": path} for key, path in paths.items()},
    ).once()
    logs, samples = (map(json.loads, path.read_text().splitlines()) for path in paths.values())
    assert [each["record"]["severity"] for each in logs] == ["WARNING", "ERROR"]
    assert [(each["value"], each["step"]) for each in samples] == [(0.5, 3), (0.25, 4)]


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
    env = install_code(tmp_path, "sinks", "broken", code)
    agent = forwarder(env=env, sinks={"out": {"type": "broken"}})
    assert expected in agent.once(status=status).stderr
