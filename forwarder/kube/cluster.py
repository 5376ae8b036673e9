"""Knows this node's pods, from one watch. A method answers from memory unless it says not."""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from forwarder.errors import ForwarderError, describe
from forwarder.journal.store import Store
from forwarder.kube.api import Api, ApiError, Object
from forwarder.kube.cache import PodCache
from forwarder.kube.events import EventReporter
from forwarder.kube.lost_pods import LostPods
from forwarder.kube.owners import Lineage, Owners, needs_lookup, training_job
from forwarder.kube.parsing import parse_pod
from forwarder.kube.pods import Owner, Pod
from forwarder.kube.settings import KubernetesConfig
from forwarder.kube.tasks import API_BACKOFF, Tasks
from forwarder.kube.volumes import Volumes
from forwarder.kube.watch import Watch
from forwarder.model import KatibTrial
from forwarder.telemetry import Stats

_LOOKUPS_BEFORE_GOING_ON = 8  # about half a minute
_REFUSALS_BEFORE_GOING_ON = 2
_MOST_REFUSALS = 12
_COUNT_FORWARDERS_EVERY = 60.0


class Cluster:
    def __init__(
        self,
        config: KubernetesConfig,
        store: Store,
        stats: Stats,
        read_trial: Callable[[Object, Object], KatibTrial],
    ) -> None:
        """`read_trial` gives what a Katib Trial asks of a pod, from their API objects."""
        from forwarder.kube.connection import Connection

        self._read_trial = read_trial
        connection = Connection(config.kubeconfig)
        self.config, self._stats = config, stats
        self.api = Api(connection)
        self.own_namespace = connection.namespace
        self.namespace = config.namespace or connection.namespace or "default"
        # The kubelet's own default is the host's name. In a pod that is the pod's: see `_watch`.
        self.node_name = config.node or socket.gethostname().lower()
        self.own_pod_uid: str | None = os.environ.get("POD_UID") or None
        # By pod UID and container id ("" for the whole pod). The `pod_resources` source fills and
        # bounds both.
        self.memory_peaks: dict[tuple[str, str], int] = {}  # bytes
        self.oom_kills: dict[tuple[str, str], int] = {}
        self._synced, self._stopping = threading.Event(), threading.Event()
        self._lookups = Tasks("owner lookups", stats)
        self._owners = Owners(self.api)
        self._looking_up: set[tuple[str, Owner]] = set()
        self._events = EventReporter(self.api, stats)
        self.volumes = Volumes(config, self.api, self._lookups)
        self._cache = PodCache(store, stats, self.volumes.forget)
        self._pod_watch: Watch | None = None
        self.lost_pods = LostPods()
        self._forwarders, self._count_again_at = 0, 0.0

    @property
    def synced(self) -> bool:
        """Whether the first list of pods has arrived."""
        return self._synced.is_set()

    @property
    def version(self) -> int:
        """A number that grows whenever any pod changes."""
        return self._cache.version

    def wait_until_synced(self, timeout: float) -> bool:
        return self._synced.wait(timeout)

    def start(self) -> None:
        self._cache.restore()
        for pod in self.pods():
            if not pod.resolved:
                self._look_up(pod, _outline(pod))
        threading.Thread(target=self._watch, name="watch Pod", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        if self._pod_watch:
            self._pod_watch.stop()
        self._lookups.stop()
        self._cache.stop()
        self._events.stop()

    def check(self) -> str:
        """Tries the API server, for `forwarder check --connect`. Raises `ForwarderError`."""
        self._find_own_node()
        pods = self.list_pods()
        if not pods and not self.config.node:
            raise ForwarderError(self._no_pods_advice)
        return f"{self.api.server} lists {len(pods)} pods on node {self.node_name}"

    def list_pods(self) -> list[Pod]:
        """Asks the API server for the node's pods, for a check, which starts no watch."""
        return [parse_pod(raw) for raw in self.api.list("v1", "Pod", fields=self._on_this_node)]

    def pod(self, uid: str) -> Pod | None:
        """Finds a pod by `uid` or `log_uid`. It is the same object until the pod changes."""
        return self._cache.get(uid)

    def pods(self) -> list[Pod]:
        """The node's pods, with deleted ones while they are held and for a minute after."""
        return self._cache.all()

    def subscribe(
        self, listener: Callable[[Pod], None], *, first: bool = False
    ) -> Callable[[], None]:
        """Calls `listener`, which must not block, with each pod that changes.

        Calls come from several threads and may overtake each other; `pod` is always current.
        `first` is for a listener whose findings the others use. The result unsubscribes.
        """
        listeners = self._cache.listeners
        listeners.insert(0 if first else len(listeners), listener)
        return partial(self._unsubscribe, listener)

    def _unsubscribe(self, listener: Callable[[Pod], None]) -> None:
        with suppress(ValueError):
            self._cache.listeners.remove(listener)

    def hold(self, uid: str, holder: str) -> None:
        """Keeps a pod, known yet or not, after its deletion and across restarts, until released.

        After a restart, hold it again: a hold that nobody renews lapses in a day.
        """
        self._cache.hold(uid, holder)

    def is_held(self, uid: str) -> bool:
        """Whether any reader still has a log or a volume of the pod."""
        return self._cache.is_held(uid)

    def release(self, uid: str, holder: str) -> None:
        self._cache.release(uid, holder)

    def report_event(
        self, about: Pod | Owner, namespace: str, reason: str, message: str, type: str = "Warning"
    ) -> None:
        """Puts an Event on an object, once. `reason` is one CamelCase word."""
        self._events.report(about, namespace, reason, message, self.node_name, type)

    def has_event(self, about: Pod | Owner, namespace: str, reason: str, message: str) -> bool:
        """Asks the API server whether any forwarder has reported that Event in the last hour."""
        return self._events.exists(about, namespace, reason, message)

    def resolve(self, raw: Object) -> Pod:
        """Asks the API server for the owners and the Trial of another node's pod."""
        pod = self._merge(raw, False, None)
        lineage = self._owners.lineage(pod)
        return _with_lineage(lineage, self._katib_trial(lineage, raw), pod) or pod

    def count_forwarders(self) -> int:
        """How many pods our DaemonSet should have, or 0. It asks at most once a minute."""
        own = self.pod(self.own_pod_uid or "")
        owner = own.owners[0] if own and own.owners else None
        if own and owner and owner.kind == "DaemonSet" and time.monotonic() >= self._count_again_at:
            self._count_again_at = time.monotonic() + _COUNT_FORWARDERS_EVERY
            try:
                found = self.api.with_timeout(3).get(
                    "apps/v1", "DaemonSet", owner.name, own.namespace
                )
                self._forwarders = found["status"]["desiredNumberScheduled"]
            except ApiError as error:
                self._stats.warn("daemon_set", f"cannot count the forwarders: {error}")
        return self._forwarders

    @property
    def _on_this_node(self) -> str:
        return f"spec.nodeName={self.node_name}"

    @property
    def _no_pods_advice(self) -> str:
        return f"no pods are on a node named {self.node_name}; set kubernetes.node_name"

    def _find_own_node(self) -> None:
        if self.config.node or not self.own_namespace:
            return
        try:
            own = self.api.get("v1", "Pod", socket.gethostname(), self.own_namespace)
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            self.node_name = own["spec"]["nodeName"]

    def _watch(self) -> None:
        attempt = 0
        while True:
            try:
                self._find_own_node()
                break
            except ApiError as error:
                self._on_error(error)
                attempt += 1
                if self._stopping.wait(API_BACKOFF.delay(attempt)):
                    return
        self._on_error(None)
        self._pod_watch = Watch(
            self.api,
            "v1",
            "Pod",
            fields=self._on_this_node,
            on_change=self._on_change,
            on_listed=self._on_listed,
            on_error=self._on_error,
        )
        if not self._stopping.is_set():
            self._pod_watch.run()

    def _on_error(self, error: ApiError | None) -> None:
        self._stats.set_problem(
            f"{error}. Logs still flow, but new pods lack their labels; retrying" if error else None
        )

    def _on_listed(self, uids: set[str]) -> None:
        for pod in self.pods():
            if pod.uid not in uids:
                self._cache.update(pod.uid, lambda old: old and replace(old, deleted=True))
        if not uids and not self.config.node:
            self._stats.warn("no_pods", self._no_pods_advice)
        self._synced.set()

    def _on_change(self, change: str, raw: Object) -> None:
        try:
            merge = partial(self._merge, raw, change == "DELETED")
            pod = self._cache.update(raw["metadata"]["uid"], merge)
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            name = raw.get("metadata", {}).get("name")
            self._stats.warn("bad_pod", f"cannot make sense of pod {name}: {describe(error)}")
            return
        if pod and not pod.resolved:
            self._look_up(pod, raw)
        if pod and not self.own_pod_uid and self._is_own(pod):
            self.own_pod_uid = pod.uid

    def _is_own(self, pod: Pod) -> bool:
        return (pod.namespace, pod.name) == (self.own_namespace, socket.gethostname())

    def _merge(self, raw: Object, deleted: bool, old: Pod | None) -> Pod:
        pod = replace(parse_pod(raw, self.config.annotations, old), deleted=deleted)
        # A job's deletion may orphan its pods. They are still its pods to us.
        if old and old.owners and pod.owners in ((), old.owners[:1]):
            pod = replace(pod, owners=old.owners, katib=old.katib, resolved=old.resolved)
        else:
            pod = replace(pod, resolved=not needs_lookup(pod))
        return replace(pod, training_job=training_job(pod, pod.owners))

    def _look_up(self, pod: Pod, raw: Object) -> None:
        if (pod.uid, pod.owners[0]) not in self._looking_up:
            self._looking_up.add((pod.uid, pod.owners[0]))
            self._lookups.add(partial(self._resolve, pod, raw, 0))

    def _resolve(self, pod: Pod, raw: Object, attempt: int) -> None:
        if self.pod(pod.uid) and not self._try_to_resolve(pod, raw, attempt):
            self._lookups.add(
                partial(self._resolve, pod, raw, attempt + 1), API_BACKOFF.delay(attempt)
            )
        else:
            self._looking_up.discard((pod.uid, pod.owners[0]))

    def _try_to_resolve(self, pod: Pod, raw: Object, attempt: int) -> bool:
        """Looks up a pod's owners and Trial. Returns whether the answer is final."""
        try:
            lineage = self._owners.lineage(pod)
        except ApiError as error:
            # The server is up, but this kind is broken: its pods must not wait for ever.
            if error.status and attempt >= _LOOKUPS_BEFORE_GOING_ON:
                self._stats.warn("owner_lookup", f"pod {pod.namespace}/{pod.name}: {error}")
                self._cache.update(pod.uid, lambda old: old and replace(old, resolved=True))
            return False
        # A server that has just restarted forbids everything until it has loaded its roles.
        if lineage.forbidden and attempt < _REFUSALS_BEFORE_GOING_ON:
            return False
        if lineage.forbidden:
            self._stats.warn(
                "owner_forbidden",
                f"may not get {lineage.owners[-1].kind} objects, so their pods lack their trial; "
                "grant `get` on them in the forwarder's RBAC rules",
            )
        katib = self._katib_trial(lineage, raw)
        self._cache.update(pod.uid, partial(_with_lineage, lineage, katib))
        return not lineage.forbidden or attempt >= _MOST_REFUSALS

    def _katib_trial(self, lineage: Lineage, raw: Object) -> KatibTrial | None:
        if not lineage.trial:
            return None
        try:
            return self._read_trial(lineage.trial, raw)
        except Exception as error:  # Trials pass no admission check, so they can hold anything
            name = lineage.owners[-1].name
            self._stats.warn("bad_trial", f"cannot make sense of Trial {name}: {describe(error)}")
            return None


def _with_lineage(lineage: Lineage, katib: KatibTrial | None, pod: Pod | None) -> Pod | None:
    if not pod or pod.owners[:1] != lineage.owners[:1]:
        return None
    job = training_job(pod, lineage.owners)
    return replace(pod, owners=lineage.owners, training_job=job, katib=katib, resolved=True)


def _outline(pod: Pod) -> Object:
    """Enough of a saved pod to match it to its Trial, as the API server may have forgotten it."""
    metadata = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid, "labels": pod.labels}
    containers = [{"name": c.name} for c in pod.containers.values() if not c.init]
    return {"metadata": metadata, "spec": {"containers": containers}}
