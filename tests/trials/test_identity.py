import re

import pytest

from forwarder.model import Origin, Sample
from forwarder.trials.identity import identify
from tests.support.trials import pod, ray


def of_run(root, run, tag="loss", node=""):
    origin = Origin(source="runs", run=run, path=str(root / run))
    return identify(origin, [Sample(1, tag, 0.5)], node, None)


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
        return identify(Origin(source="notes", path=str(tmp_path / path)), [], "", None)

    assert of_log("a/train.log").id == of_run(tmp_path, "a/train").id
    assert of_log("b/train.log").name == "b/train.log"


def test_ids_are_url_safe_and_differ_wherever_the_trials_do(tmp_path):
    origins = [
        pod("p", "t"),
        pod("p", "t", namespace="other"),
        pod("p"),
        ray("<script>/é"),
        ray("<script>/é", "other"),
    ]
    ids = [identify(origin, [], "", None).id for origin in origins]
    ids += [of_run(tmp_path, "a", node=node).id for node in ("one", "two")]
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch("[0-9a-f]{16}", id) for id in ids)


def test_a_katib_trial_has_one_id_in_every_pod_on_every_node_in_every_version():
    origins = [pod("a", "train-1"), pod("b", "train-1", "node-2", primary=False, run="train")]
    assert {identify(origin, [], "", None).id for origin in origins} == {"796e3772429340ea"}
