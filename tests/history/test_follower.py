import json
import os
import random
import shutil
import time

import pytest

from forwarder.files import deletion
from forwarder.files.folders import LocalFolder
from forwarder.history.follower import HistoryFollower
from forwarder.model import Origin, PodRef
from tests.support.batches import append
from tests.support.metric_journal import MetricJournal


class Rig:
    def __init__(self, root, context):
        self.root, self.context, self.journal = root, context, MetricJournal(context.runtime)
        self.origin, self.restarts, self.follower = Origin(source="in"), False, None
        root.mkdir()

    def write(self, name, text, age=0):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        # With no age it is from the future, so that a slow machine does not make it old.
        os.utime(path, (0, time.time() - (age or -60)))
        return path

    def state(self, folder, *losses, more=(), age=0):
        entries = [{"loss": loss, "step": step} for step, loss in enumerate(losses, 1)]
        state = {"log_history": [*entries, *more], "max_steps": 9, "trial_params": {"lr": 0.1}}
        self.write(f"{folder}/trainer_state.json", json.dumps(state, indent=2), age)

    def read(self):
        """All that has come so far: values, and "deleted" where a run was."""
        if self.restarts or self.follower is None:
            self.follower = HistoryFollower(LocalFolder(self.root), self.origin, self.context)
        self.follower._listings._due_at = 0
        while self.follower.poll():
            pass
        return [
            item
            for batch in self.journal.batches
            for item in [sample.value for sample in batch.samples]
            + ["deleted"] * bool(batch.update and batch.update.deleted)
        ]


@pytest.fixture(params=["running", "restarting"])
def rig(tmp_path, source_context, request):
    made = Rig(tmp_path / "runs", source_context)
    made.restarts = request.param == "restarting"
    return made


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_table_that_grows_byte_by_byte_gives_whole_values_once(rig, encoding):
    data = "Title\r\nepoch,loss\r\n0,0.25\r\n1,0.125\r\n".encode(encoding)
    for end in range(len(data) + 1):
        rig.write("a/history.csv", data[:end])
        rig.read()
    assert rig.read() == [0.25, 0.125]
    assert not rig.context.stats.warnings


def test_lightnings_rewrite_for_a_new_column_repeats_nothing_wherever_it_is_caught(rig):
    rig.write("v/metrics.csv", "step,train_loss\n0,1\n1,2\n")
    rig.read()
    wider = "acc,step,train_loss\n,0,1\n,1,2\n3,1,\n"
    for end in range(len(wider) + 1):
        rig.write("v/metrics.csv", wider[:end])
        rig.read()
    assert rig.read() == [1, 2, 3]
    times = [sample.time_ns for batch in rig.journal.batches for sample in batch.samples]
    assert times == sorted(set(times))


@pytest.mark.parametrize("rows", [[7], [1], [1, 7], [1, 2, 7, 8], [7, 8, 9, 10]], ids=str)
def test_a_table_that_another_run_writes_afresh_starts_new_curves(rig, rows):
    def table(values):
        return "epoch,loss\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values))

    rig.write("history.csv", table([1, 2, 3]))
    rig.read()
    rig.write("history.csv", table(rows), age=5)
    assert rig.read() == [1, 2, 3, "deleted", *rows]


def test_a_last_row_with_no_end_is_taken_from_a_file_at_rest(rig):
    path = rig.write("history.csv", "epoch,loss\n0,1\n1,2")
    assert rig.read() == [1]
    os.utime(path, (0, time.time() - 30))
    assert rig.read() == [1, 2]
    append(path, b"\n2,3\n3,4")
    os.utime(path, (0, time.time() - 30))
    assert rig.read() == [1, 2, 3]  # now it is known to have a writer


def test_lightnings_hparams_are_parameters_and_no_object_is_made(rig):
    text = (
        "lr: 1.0e-05\nopt: {name: sgd}\nsize: !!python/tuple [1, 2]\nnet: !!python/object:a.B {}\n"
    )
    rig.write("version_0/hparams.yaml", text)
    rig.write("version_0/metrics.csv", "reward,step\n1,0\n")
    assert rig.read() == [1]
    assert rig.journal.updates[0].params == {"lr": 1e-5, "opt/name": "sgd", "size": [1, 2]}


@pytest.mark.parametrize("value", ["!!bool maybe", "!!int ''", "!!timestamp soon", "[1"])
def test_damaged_hparams_cost_only_the_parameters(rig, value):
    rig.write("version_0/hparams.yaml", f"lr: {value}\n")
    rig.write("version_0/metrics.csv", "reward,step\n1,0\n")
    assert rig.read() == [1]


def test_checkpoints_that_come_and_go_and_a_resumed_run_give_each_entry_once(rig):
    rig.state("out/checkpoint-1", 1, age=50)
    rig.read()
    rig.state("out/checkpoint-2", 1, 2, age=40)
    rig.read()
    shutil.rmtree(rig.root / "out/checkpoint-2")  # only the best is kept
    rig.read()
    rig.state("out", 1, 2, more=[{"train_loss": 1.5, "step": 2}], age=30)
    rig.read()
    rig.write("out/checkpoint-3/trainer_state.json", '{\n  "log_history": [\n    {\n      "lo')
    rig.read()
    rig.state("out/checkpoint-3", 1, 2, 3, 4, age=20)
    assert rig.read() == [1, 2, 1.5, 3, 4]
    assert {batch.origin.run for batch in rig.journal.batches} == {"out"}
    assert rig.journal.updates[0].params == {"max_steps": 9, "lr": 0.1}
    assert not rig.context.stats.warnings


def test_a_new_run_among_an_old_ones_checkpoints_starts_new_curves(rig):
    rig.state("out/checkpoint-3", 1, 2, 3, age=50)
    rig.read()
    rig.state("out/checkpoint-1", 7)
    assert rig.read() == [1, 2, 3, "deleted", 7]


def test_a_deleted_run_is_reported_but_not_one_whose_checkpoints_were_cleared(rig, monkeypatch):
    monkeypatch.setattr(deletion, "DELETED_AFTER", 0)
    rig.write("a/history.csv", "epoch,loss\n0,1\n")
    rig.state("b/checkpoint-1", 2)
    rig.read()
    shutil.rmtree(rig.root / "a")
    shutil.rmtree(rig.root / "b/checkpoint-1")
    assert rig.read() == [1, 2, "deleted"]
    assert rig.journal.batches[-1].origin.path == str(rig.root / "a")
    rig.write("a/history.csv", "epoch,loss\n0,1\n")
    assert rig.read() == [1, 2, "deleted", 1]


def test_nothing_in_a_pod_is_ever_reported_as_deleted(rig, monkeypatch):
    monkeypatch.setattr(deletion, "DELETED_AFTER", 0)
    rig.origin = Origin(source="in", pod=PodRef(namespace="n", name="p", uid="1", container="c"))
    rig.write("other", "")
    for value in (1, 2):
        rig.write("a/history.csv", f"epoch,loss\n0,{value}\n")
        rig.read()
    shutil.rmtree(rig.root / "a")
    assert rig.read() == [1, 2]


def test_a_bad_file_is_named_and_stops_no_other(rig):
    rig.write("a/trainer_state.json", "{", age=60)
    rig.state("b", 1)
    assert rig.read() == [1]
    assert "a/trainer_state.json: it has no `log_history`" in rig.follower.problems[0]


@pytest.mark.parametrize("seed", range(3))
def test_any_mix_of_appends_and_wider_rewrites_gives_each_value_once(rig, seed):
    chance, columns, rows = random.Random(seed), {"step"}, []
    for value in range(40):
        columns.add(name := f"loss_{chance.randrange(1 + value // 5)}")
        rows.append({"step": value, name: value})
        lines = [sorted(columns), *([row.get(c, "") for c in sorted(columns)] for row in rows)]
        text = "".join(",".join(map(str, line)) + "\r\n" for line in lines)
        rig.write("metrics.csv", text[: chance.choice([len(text), chance.randrange(len(text))])])
        rig.read()
    rig.write("metrics.csv", text)
    assert rig.read() == list(range(40))
