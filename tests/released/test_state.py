"""A state folder of each released format opens whole. Never edit one of these folders.

`format-1/state` was written from `format-1/input` while both sinks were down. It holds unsent
records and samples, an unfinished line and traceback, a held pod, positions and three trials.
"""

import json
import shutil
from pathlib import Path

from tests.support.batches import append, cri
from tests.support.event_files import event, simple
from tests.support.kube_api import KubeApi
from tests.support.programs import wait_for


def test_format_1_gives_all_that_it_holds_and_goes_on_without_a_repeat(forwarder, tmp_path):
    node = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "node")
    [log] = node.glob("input/pods/*/main/0.log")
    append(log, cri("25") + cri("OSError: gone", "after", stream="stderr"))
    append(node / "input/runs/a/events.out.tfevents.1.host", event(simple("acc", 0.75), step=2))
    kinds = {"pods": "containers", "runs": "tfevents", "tune": "ray_tune"}
    sources = {name: {"type": kind, "path": node / "input" / name} for name, kind in kinds.items()}
    with KubeApi(tmp_path) as api:  # which has forgotten the pod
        agent = forwarder(
            state_dir=node / "state",
            kubernetes=api.config,
            metrics={"names": ["loss"]},
            sources=sources,
        )
        agent.once()
        agent.start()
        trials = wait_for(lambda: json.loads(agent.get("/api/v1/trials"))["trials"])
        curves = json.loads(
            agent.get(f"/api/v1/trials/{next(t['id'] for t in trials if t['kind'] == 'pod')}")
        )["curves"]
        agent.stop()

    trace = 'Traceback (most recent call last):\n  File "a.py", line 1\nOSError: gone'
    assert agent.messages() == ["first", "step=1 loss=0.5", "step=2 loss=0.25", trace, "after"]
    first = agent.records()[0]
    assert (first["severity"], first["seed"]) == ("DEBUG", "18446744073709551617")
    assert all(record["kubernetes"]["labels"] == {"team": "vision"} for record in agent.records())

    def values(source, name):
        return [
            (s["step"], s["value"])
            for s in agent.samples()
            if (s["source"], s["name"]) == (source, name)
        ]

    assert values("pods", "loss") == [(1, 0.5), (2, 0.25)]
    assert values("runs", "acc") == [(1, 0.25), (2, 0.75)]
    assert [step for step, _ in values("tune", "val/loss")] == [1, 2]
    assert {trial["kind"] for trial in trials} == {"pod", "events", "ray"}
    assert curves["loss"]["value"] == [0.5, 0.25]
    assert "lost" not in agent.stderr
