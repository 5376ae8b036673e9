"""Which pods train, and for which job, trial and replica, going by what controllers put on them."""

from forwarder.errors import UsageError
from forwarder.kube.cluster import Cluster
from forwarder.kube.names import (
    EXPERIMENT_LABEL,
    JOB_NAME_LABEL,
    METRICS_ANNOTATION,
    RAY_TUNE_ANNOTATION,
    TFEVENTS_ANNOTATION,
    TRIAL_LABEL,
)
from forwarder.kube.pods import Pod

_MARKS = (TRIAL_LABEL, JOB_NAME_LABEL, "batch.kubernetes.io/job-name", "ray.io/cluster")
_ANNOTATIONS = (METRICS_ANNOTATION, TFEVENTS_ANNOTATION, RAY_TUNE_ANNOTATION)


def require_cluster(cluster: Cluster | None) -> Cluster:
    if cluster is None:
        raise UsageError(
            "it needs Kubernetes, which is off; run in a pod, or set kubernetes.kubeconfig and "
            "kubernetes.node_name, or remove this source"
        )
    return cluster


def is_training(pod: Pod) -> bool:
    return bool(
        pod.katib
        or pod.training_job
        or any(label in pod.labels for label in _MARKS)
        or any(annotation in pod.annotations for annotation in _ANNOTATIONS)
    )


def trial_name(pod: Pod) -> str:
    return pod.katib.name if pod.katib else pod.labels.get(TRIAL_LABEL, "")


def experiment_name(pod: Pod) -> str:
    return pod.katib.experiment if pod.katib else pod.labels.get(EXPERIMENT_LABEL, "")
