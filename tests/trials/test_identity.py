import os
import re
import time

import pytest

from forwarder.files.run_folders import trial_of_log, trial_of_run
from forwarder.model import Origin, Sample
from forwarder.trials.identity import identify
from tests.support.trials import pod, ray


def of_run(root, run, tag="loss", node=""):
    origin = Origin(source="runs", run=run, path=str(root / run))
    return trial_of_run(origin, [Sample(1, tag, 0.5)], node)


def make_runs(root, *runs):
    for run in runs:
        (root / run).mkdir(parents=True, exist_ok=True)
        (root / run / "events.out.tfevents.1.host").touch()


@pytest.mark.parametrize(
    ("run", "tag", "beside", "expected"),
    [
        (".", "loss", [], ("runs", "runs", "")),
        ("a", "loss", [], ("runs", "a", "")),
        ("sweep/a", "loss", [], ("sweep", "a", "")),
        ("a/validation", "epoch_loss", [], ("runs", "a", "validation/")),
        ("train", "epoch_loss", [], ("runs", "runs", "train/")),
        ("a/accuracy/test", "accuracy", ["a"], ("runs", "a", "accuracy/test/")),
        ("a/val/f1/cat", "val/f1", ["a"], ("runs", "a", "val/f1/cat/")),
        ("a/val_f1_cat", "val/f1", ["a"], ("runs", "a", "val_f1_cat/")),
        ("test", "loss", ["baseline", "dev"], ("runs", "test", "")),
        ("test", "loss", ["train"], ("runs", "runs", "test/")),
        ("a/test", "loss", [], ("runs", "a", "test/")),
        ("loss_v2", "loss", [], ("runs", "loss_v2", "")),
        ("run-0", "loss", ["."], ("runs", "run-0", "")),
        ("a/1700000001.5", "score", ["a", "a/1700000002.5"], ("runs", "a", "")),
        ("a/1700000002.5", "score", ["a", "a/1700000001.5"], ("a", "1700000002.5", "")),
    ],
)
def test_an_event_folder_is_a_trial_unless_its_writer_made_it_inside_one(
    tmp_path, run, tag, beside, expected
):
    make_runs(tmp_path / "runs", run, *beside)
    found = of_run(tmp_path / "runs", run, tag)
    assert (found.experiment, found.name, found.prefix) == expected


def test_a_log_beside_event_files_belongs_to_their_trial(tmp_path):
    make_runs(tmp_path, "a/train")

    def of_log(path):
        return trial_of_log(Origin(source="notes", path=str(tmp_path / path)), str(tmp_path), "")

    assert of_log("a/train.log").id == of_run(tmp_path, "a/train").id
    assert of_log("b/train.log").name == "b/train.log"


@pytest.mark.parametrize(
    ("log", "beside", "runs", "joins"),
    [
        ("a/train.log", [], ["a/tb"], "a/tb"),
        ("a/logs/train.log", [], ["a/tensorboard/train"], "a/tensorboard"),
        (
            "a/train.log",
            ["a/eval.log"],
            ["a/lightning_logs/version_0"],
            "a/lightning_logs/version_0",
        ),
        ("a/train.log", [], ["a/runs/x", "a/runs/y"], None),
        ("a/train.log", ["a/trainer_state.json"], ["a/runs/x", "a/runs/y"], "a/runs/y"),
        ("a/train.log", [], ["a/trial-1"], None),
        ("one.log", ["two.log"], ["runs/x"], None),
        ("one.log", ["two.log"], ["test"], None),
        ("one.log", [], ["train", "test"], "train"),
        ("stdout.log", ["stderr.log"], ["tb"], "tb"),
        ("rank0.log", ["rank1.log"], ["runs/x"], "runs/x"),
    ],
)
def test_a_log_joins_the_events_below_it_only_if_they_are_its_own(
    tmp_path, log, beside, runs, joins
):
    make_runs(tmp_path, *runs)
    for name in log, *beside:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = trial_of_log(Origin(source="x", path=str(tmp_path / log)), str(tmp_path), "")
    assert found.id == of_run(tmp_path, joins).id if joins else not found.former_ids


TQDM = "Epoch 1: 100%|██| 5/5 [00:01<00:00, 7.0it/s, v_num={}, loss=0.6]\n"
RICH = "Epoch 5/5  ━━━━━ 50/50 0:00:01 • 0:00:00 37.12it/s v_num: {}     \n"
FINISHED = "`Trainer.fit` stopped: `max_epochs=6` reached.\n"
IN_TRAINER = 'Traceback\n  File "call.py", line 49, in _call_and_handle_interrupt\n'
VERSIONS = ["lightning_logs/version_0", "lightning_logs/version_1"]


@pytest.mark.parametrize(
    ("log", "text", "age", "runs", "joins"),
    [
        ("logs/b.log", "", 0, ["runs/a", "runs/b"], "runs/b"),
        ("b.log", "", 9999, ["a/tb", "b/tb"], "b/tb"),
        ("b.log", "", -9999, ["a/tb", "b/tb"], None),  # a later run has written over the log
        ("n.log", TQDM.format(1), 0, ["tb/m/version_1", "tb/n/version_1"], "tb/n/version_1"),
        ("x.log", TQDM.format(1) + FINISHED, 0, VERSIONS, VERSIONS[1]),
        ("x.log", TQDM.format(1) + "Killed\n", 0, VERSIONS, VERSIONS[1]),
        ("x.log", TQDM.format(1) + FINISHED + "Killed\n", 0, VERSIONS, None),
        ("x.log", TQDM.format(1) + "Traceback\n", 0, VERSIONS, None),
        ("x.log", TQDM.format(1) + "a.py: error: unrecognized\n", 0, VERSIONS, None),
        ("lr0.1.log", "", 0, ["tb/lr0.1/train", "tb/lr0.2/train"], "tb/lr0.1"),
        ("b.log", "", 0, ["runs/a", "runs/b", "tb/b"], None),
        ("eval.log", "", 0, ["runs/a", "runs/eval"], None),
        ("slurm-1.out", "", 0, VERSIONS, VERSIONS[1]),
        ("x.log", TQDM.format(1), 0, VERSIONS, VERSIONS[1]),
        ("x.log", RICH.format("1.000") + IN_TRAINER * 999, 0, VERSIONS, VERSIONS[1]),
        ("p/logs/x.log", RICH.format(0), 0, [f"p/{v}" for v in VERSIONS], f"p/{VERSIONS[0]}"),
        ("x.log", TQDM.format(1), 0, ["tb/m/version_0", "tb/m/version_1"], "tb/m/version_1"),
        ("x.log", TQDM.format(1), 0, ["tb/m/version_1", "tb/n/version_1"], None),
        ("x.log", TQDM.format(0) + TQDM.format(1), 0, VERSIONS, VERSIONS[1]),
        ("x.log", TQDM.format(0) + "GPU available: True\n", 0, VERSIONS, None),
        ("x.log", TQDM.format("1.23e+6"), 0, VERSIONS, None),
        ("x.log", TQDM.format("1_0"), 0, VERSIONS, None),
        ("x.log", TQDM.format(1), 60, VERSIONS, None),  # of a folder that was deleted since
        ("x.log", TQDM.format(1), -9999, VERSIONS, None),
        ("x.log", "no bar\n", 0, VERSIONS, None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_among_several_runs_a_log_joins_only_the_one_that_it_names(
    tmp_path, log, text, age, runs, joins
):
    make_runs(tmp_path, *runs)
    path = tmp_path / log
    path.parent.mkdir(exist_ok=True)
    path.with_name("other.log").touch()
    path.write_text(text)
    os.utime(path, (time.time() - age,) * 2)
    found = trial_of_log(Origin(source="x", path=str(path)), str(tmp_path), "")
    if joins is None:
        assert not found.former_ids
        return
    events = of_run(tmp_path, joins)
    assert (found.id, found.name, found.experiment, found.experiment_path) == (
        events.id,
        events.name,
        events.experiment,
        events.experiment_path,
    )


@pytest.mark.parametrize("rival", ["a log", "a run with no metrics yet"])
def test_a_version_that_may_be_anothers_is_not_joined(tmp_path, rival):
    def joins():
        origin = Origin(source="x", path=str(tmp_path / "x.log"))
        return bool(trial_of_log(origin, str(tmp_path), "").former_ids)

    make_runs(tmp_path, "logs/mlp/version_0", "logs/mlp/version_1")
    (tmp_path / "x.log").write_text(TQDM.format(0))
    assert joins()
    if rival == "a log":
        (tmp_path / "y.log").write_text(TQDM.format(0))
    else:
        (tmp_path / "logs/cnn/version_0").mkdir(parents=True)
    assert not joins()


def test_a_pipe_among_the_logs_is_not_opened(tmp_path):
    make_runs(tmp_path, "version_0", "version_1")
    os.mkfifo(tmp_path / "pipe.log")
    (tmp_path / "x.log").write_text(TQDM.format(1))
    found = trial_of_log(Origin(source="x", path=str(tmp_path / "x.log")), str(tmp_path), "")
    assert found.id == of_run(tmp_path, "version_1").id


def test_a_plug_ins_trial_is_not_rays(site):
    site.feed(Origin(source="mine", trial="a", run="a"), [Sample(1, "loss", 1)])
    site.feed(ray("b"), [Sample(1, "loss", 1)])
    assert {name: trial["kind"] for name, trial in site.trials().items()} == {
        "a": "plugin",
        "b": "ray",
    }


def test_ids_are_url_safe_and_differ_wherever_the_trials_do(tmp_path):
    origins = [
        pod("p", "t"),
        pod("p", "t", namespace="other"),
        pod("p"),
        ray("<script>/é"),
        ray("<script>/é", "other"),
    ]
    ids = [identify(origin, "").id for origin in origins]
    ids += [of_run(tmp_path, "a", node=node).id for node in ("one", "two")]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch("[0-9a-f]{16}", id) for id in ids)


def test_a_katib_trial_has_one_id_in_every_pod_on_every_node_in_every_version():
    origins = [pod("a", "train-1"), pod("b", "train-1", "node-2", primary=False, run="train")]
    assert {identify(origin, "").id for origin in origins} == {"796e3772429340ea"}
