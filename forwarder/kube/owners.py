"""Follows a pod's owner references to its training job and its Katib Trial."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from forwarder.kube.api import Api, ApiError, Object
from forwarder.kube.names import JOB_NAME_LABEL
from forwarder.kube.parsing import controller_of
from forwarder.kube.pods import Owner, Pod

_TRAINING_KINDS = {
    "batch": {"Job"},
    "jobset.x-k8s.io": {"JobSet"},
    "kubeflow.org": {"JAXJob", "MPIJob", "MXJob", "PaddleJob", "PyTorchJob", "TFJob", "XGBoostJob"},
    "ray.io": {"RayCluster", "RayJob"},
    "trainer.kubeflow.org": {"TrainJob"},
}
_TOP_KINDS = {"CronJob", "DaemonSet", "Deployment", "Node", "StatefulSet"}  # not worth a request
_LONGEST_CHAIN = 8
_CACHED_OWNERS = 256


class Lineage(NamedTuple):
    owners: tuple[Owner, ...]
    trial: Object | None = None
    forbidden: bool = False  # the last owner may lead further, but we may not look


def is_trial(owner: Owner) -> bool:
    return owner.kind == "Trial" and owner.api_version.startswith("kubeflow.org/")


def is_training(owner: Owner) -> bool:
    return owner.kind in _TRAINING_KINDS.get(owner.api_version.partition("/")[0], ())


def needs_lookup(pod: Pod) -> bool:
    return bool(pod.owners) and pod.owners[0].kind not in _TOP_KINDS


def training_job(pod: Pod, owners: Sequence[Owner]) -> str | None:
    """The name of the outermost training workload: the TrainJob, not its JobSet or their Jobs."""
    names = (owner.name for owner in reversed(owners) if is_training(owner))
    return next(names, pod.labels.get(JOB_NAME_LABEL))


class Owners:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._fetch = lru_cache(_CACHED_OWNERS)(self._fetch_now)  # failures are not cached

    def lineage(self, pod: Pod) -> Lineage:
        """Follows a pod's owners as far as it can. Raises only an `ApiError` worth a retry."""
        chain: list[Owner] = []
        owner = pod.owners[0] if pod.owners else None
        while owner and owner not in chain and len(chain) < _LONGEST_CHAIN:
            chain.append(owner)
            if owner.kind in _TOP_KINDS:
                break
            try:
                parent, trial = self._fetch(pod.namespace, owner)
            except ApiError as error:
                if error.is_transient:
                    raise
                if error.status == 403 and (is_training(owner) or is_trial(owner)):
                    return Lineage(tuple(chain), forbidden=True)
                break
            if trial:
                return Lineage(tuple(chain), trial)
            owner = parent
        return Lineage(tuple(chain))

    def _fetch_now(self, namespace: str, owner: Owner) -> tuple[Owner | None, Object | None]:
        found = self._api.get(
            owner.api_version, owner.kind, owner.name, namespace, metadata_only=not is_trial(owner)
        )
        if found["metadata"].get("uid") != owner.uid:
            raise ApiError(404, f"{owner.kind} {owner.name} is a newer one of that name")
        if not is_trial(owner):
            return controller_of(found), None
        found["metadata"].pop("managedFields", None)
        return None, found
