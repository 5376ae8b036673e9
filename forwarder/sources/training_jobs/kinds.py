"""The kinds of job that are counted, and how each one tells of its end and its restarts."""

from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple

from forwarder.kube.api import Object

Event = Literal["created", "deleted", "successful", "failed", "restarted"]
Outcome = Literal["successful", "failed"]

_DEFAULT_BACKOFF_LIMIT = 6


class Progress(NamedTuple):
    """How far a job has come. Times are the API's RFC 3339 texts, which sort as they are."""

    outcome: Outcome | None = None
    ended: str = ""
    restarts: int = 0  # of kinds that count them
    restarted: str = ""  # of kinds that only show the latest
    is_restarting: bool = False  # tells apart two restarts in one second


class Job(NamedTuple):
    namespace: str
    created: str
    progress: Progress

    @property
    def latest_time(self) -> str:
        return max(self.created, self.progress.ended, self.progress.restarted)


class Kind(NamedTuple):
    name: str
    api_versions: tuple[str, ...]  # the first that the cluster serves is used
    progress: Callable[[Object], Progress]

    def read(self, job: Object) -> Job:
        metadata = job["metadata"]
        try:
            progress = self.progress(job)
        except (AttributeError, TypeError, ValueError):
            progress = Progress()  # a CRD without a schema takes any status
        return Job(metadata["namespace"], metadata.get("creationTimestamp") or "", progress)


def _true_conditions(job: Object) -> dict[str, str]:
    conditions = (job.get("status") or {}).get("conditions") or ()
    return {
        condition.get("type"): str(condition.get("lastTransitionTime") or "")
        for condition in conditions
        if condition.get("status") == "True"
    }


def _by_conditions(job: Object) -> Progress:
    conditions = _true_conditions(job)
    progress = Progress(
        restarted=conditions.get("Restarting", ""), is_restarting="Restarting" in conditions
    )
    if "Failed" in conditions:
        return progress._replace(outcome="failed", ended=conditions["Failed"])
    for name in ("Succeeded", "Complete"):
        if name in conditions:
            return progress._replace(outcome="successful", ended=conditions[name])
    return progress


def _batch_job(job: Object) -> Progress:
    """Counts each failed pod as a restart, except the one that makes the Job give up."""
    restarts = int((job.get("status") or {}).get("failed") or 0)
    if _true_conditions(job).keys() & {"FailureTarget", "Failed"}:
        restarts = 0  # giving up fails all its running pods, and earlier restarts are remembered
    limit = (job.get("spec") or {}).get("backoffLimit", _DEFAULT_BACKOFF_LIMIT)
    return _by_conditions(job)._replace(restarts=min(restarts, int(limit)))


def _ray_job(job: Object) -> Progress:
    status = job.get("status") or {}
    deployment, ended = status.get("jobDeploymentStatus"), str(status.get("endTime") or "")
    failures = int(status.get("failed") or 0)
    if deployment in ("Failed", "ValidationFailed"):
        return Progress("failed", ended, max(0, failures - 1))
    # Before KubeRay 1.1, `Complete` was also the end of a job that failed.
    if deployment == "Complete" and status.get("jobStatus") in ("SUCCEEDED", "FAILED"):
        succeeded = status["jobStatus"] == "SUCCEEDED"
        return Progress("successful" if succeeded else "failed", ended, failures)
    return Progress(restarts=failures)


KINDS = (
    Kind("Job", ("batch/v1",), _batch_job),
    Kind("TFJob", ("kubeflow.org/v1",), _by_conditions),
    Kind("PyTorchJob", ("kubeflow.org/v1",), _by_conditions),
    Kind("MPIJob", ("kubeflow.org/v2beta1", "kubeflow.org/v1"), _by_conditions),
    Kind("XGBoostJob", ("kubeflow.org/v1",), _by_conditions),
    Kind("JAXJob", ("kubeflow.org/v1",), _by_conditions),
    Kind("PaddleJob", ("kubeflow.org/v1",), _by_conditions),
    Kind("TrainJob", ("trainer.kubeflow.org/v1alpha1",), _by_conditions),
    Kind("RayJob", ("ray.io/v1",), _ray_job),
)


def advance(before: Job | None, seen: Job) -> tuple[Job, Counter[Event]]:
    """What to remember of a job, and what has happened to it. Its progress never goes back."""
    old, new = before.progress if before else Progress(), seen.progress
    began_again = new.is_restarting and not old.is_restarting and new.restarted == old.restarted
    is_new_restart = new.restarted > old.restarted or began_again
    events: Counter[Event] = Counter(
        {
            "created": int(before is None),
            "restarted": max(0, new.restarts - old.restarts) + is_new_restart,
        }
    )
    if new.outcome and not old.outcome:
        events[new.outcome] = 1
    end = old if old.outcome else new
    restarts, restarted = max(old.restarts, new.restarts), max(old.restarted, new.restarted)
    progress = Progress(end.outcome, end.ended, restarts, restarted, new.is_restarting)
    return seen._replace(progress=progress), +events


def as_of(job: Job, time: str) -> Job | None:
    """The job as it was then, as far as its own times tell. What has no time counts as old."""
    if job.created > time:
        return None
    progress = job.progress
    if progress.ended > time:
        progress = progress._replace(outcome=None, ended="")
    if progress.restarted > time:
        progress = progress._replace(restarted="", is_restarting=False)
    return job._replace(progress=progress)
