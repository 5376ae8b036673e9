from collections import Counter

import pytest

from forwarder.sources.training_jobs.kinds import KINDS, advance

BY_NAME = {kind.name: kind for kind in KINDS}


def conditions(second=1, **states):
    time = f"2026-01-05T10:00:{second:02}Z"
    return {
        "conditions": [
            {"type": name, "status": state, "lastTransitionTime": time}
            for name, state in states.items()
        ]
    }


def ray(deployment, job=None, failed=0):
    return {"jobDeploymentStatus": deployment, "jobStatus": job, "failed": failed}


RUNNING, DONE = conditions(Running="True"), conditions(Running="False", Succeeded="True")
RESTART, RESTART_AGAIN = conditions(2, Restarting="True"), conditions(3, Restarting="True")


@pytest.mark.parametrize(
    ("kind", "statuses", "expected"),
    [
        ("TFJob", [None, RUNNING, DONE, DONE], {"successful": 1}),
        (
            "PyTorchJob",
            [RESTART, RESTART, RUNNING, RESTART_AGAIN, DONE],
            {"restarted": 2, "successful": 1},
        ),
        ("MPIJob", [conditions(Failed="False"), conditions(Failed="True")], {"failed": 1}),
        ("XGBoostJob", [DONE, RUNNING, DONE], {"successful": 1}),
        (
            "TrainJob",
            [conditions(Suspended="True"), conditions(Complete="True")],
            {"successful": 1},
        ),
        ("Job", [conditions(SuccessCriteriaMet="True")], {}),
        (
            "Job",
            [{"failed": 1}, {"failed": 1} | conditions(Complete="True")],
            {"restarted": 1, "successful": 1},
        ),
        (
            "Job",
            [{"failed": 2}, {"failed": 3}, {"failed": 3} | conditions(Failed="True")],
            {"restarted": 2, "failed": 1},
        ),
        ("Job", [{"failed": 1} | conditions(FailureTarget="True")], {}),
        ("RayJob", [ray("Running", "SUCCEEDED"), ray("Complete", "SUCCEEDED")], {"successful": 1}),
        (
            "RayJob",
            [ray("Retrying", "FAILED", 1), ray("Failed", "FAILED", 2)],
            {"restarted": 1, "failed": 1},
        ),
        ("RayJob", [ray("ValidationFailed")], {"failed": 1}),
        ("RayJob", [ray("Complete", "STOPPED")], {}),
        ("TFJob", ["nonsense", {"conditions": [7]}], {}),
    ],
)
def test_each_thing_that_happens_to_a_job_counts_once(kind, statuses, expected):
    job, total = None, Counter()
    for status in statuses:
        found = {"metadata": {"namespace": "ml"}, "spec": {"backoffLimit": 2}, "status": status}
        job, events = advance(job, BY_NAME[kind].read(found))
        total += events
    assert total == {"created": 1, **expected}


@pytest.mark.parametrize("time", ["2026-01-05T10:00:00Z", None])
def test_each_restart_counts_once_even_if_their_times_are_the_same(time):
    kind, job, restarts = next(each for each in KINDS if each.name == "PyTorchJob"), None, 0
    for condition in ("Running", "Restarting", "Restarting", "Running", "Restarting", "Running"):
        conditions = [{"type": condition, "status": "True", "lastTransitionTime": time}]
        seen = kind.read({"metadata": {"namespace": "ml"}, "status": {"conditions": conditions}})
        job, events = advance(job, seen)
        restarts += events["restarted"]
    assert restarts == 2
