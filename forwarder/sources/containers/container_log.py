"""One run of one container: its lines, its pod's metadata, and its end."""

import os
import socket
import time

from msgspec.structs import replace

from forwarder.config.rules import selects
from forwarder.files.log_follower import LogFollower, State, Writer
from forwarder.files.saved_log import SavedLog
from forwarder.kube.names import METRICS_ANNOTATION
from forwarder.kube.pods import Pod
from forwarder.lines.metrics.request import MAX_NAME_LENGTH, MAX_NAMES, MetricRequest
from forwarder.lines.records import RecordDecoder
from forwarder.model import Batch, MetricBatch, Origin, PodRef, TrialStatus, TrialUpdate
from forwarder.plugin import SourceContext
from forwarder.sources.containers.layout import LogName, RunFiles, default_tag
from forwarder.sources.containers.settings import ContainersConfig

LOG_PREFIX, REREAD_PREFIX = "log/", "log/reread/"  # of keys in the saved state
_EXIT_STATUS_WAIT = 60.0


class ContainerLog(LogFollower):
    """Follows the log of one run of a container, and labels it with its pod.

    If the pod's request for metrics arrives after its lines were read, the log gets a second
    follower, a rereader, which starts from the first line and takes over the metric stream.
    """

    def __init__(
        self,
        key: str,
        name: LogName,
        config: ContainersConfig,
        context: SourceContext,
        saved: SavedLog | None,
    ) -> None:
        self.name, self._config, self._runtime = name, config, context.runtime
        folder = os.path.join(config.path, name.pod_folder, name.container)
        namespace, pod_name, self.uid = name.pod
        ref = PodRef(
            namespace=namespace,
            name=pod_name,
            uid=self.uid,
            container=name.container,
            host=context.runtime.node_name,
        )
        origin = Origin(
            source=context.name,
            tag=default_tag(namespace, pod_name, name.container),
            path=os.path.join(folder, f"{name.instance}.log"),
            pod=ref,
        )
        self._configured = MetricRequest.from_config(context.runtime.metrics)
        self.listing = RunFiles(folder, name.instance)
        super().__init__(
            key, self.listing, origin, self._configured, "container", config, context, saved
        )
        self.may_be_trial = self.wants_metrics
        self.pod: Pod | None = None
        self.predecessor: ContainerLog | None = None
        self.has_successor = self.needs_rereader = False
        self._rereads = key.startswith(REREAD_PREFIX)
        self.files.counts_vanishing = not (
            self._rereads or self.saved.end_reported or self._is_a_forwarders()
        )
        self._withholds_logs = self._announced = False
        self._selected = selects(config.include, config.exclude, origin)
        self._seen_at, self._ended_at = time.monotonic(), float("inf")

    def update_pod(self) -> None:
        cluster = self._runtime.cluster
        pod = cluster.pod(self.uid) if cluster else None
        if pod is None or pod is self.pod:
            return
        self.pod, config = pod, self._config
        origin = pod.origin(self.context.name, self.name.container, "stdout")
        ref, status = origin.pod, pod.containers.get(self.name.container)
        if ref and status and status.restarts != self.name.instance:
            ended = status.exits.get(self.name.instance)
            ref = replace(ref, container_id=ended.container_id if ended else "")
        self.origin = replace(origin, tag=self.origin.tag, path=self.origin.path, pod=ref)
        asked = _asked_by(pod)
        request = asked.merged(self._configured)
        options = config.line_options.annotated(pod.annotations, self._refuse_annotation)
        self.decoder.retarget(self.origin, request, options)
        self.wants_metrics = bool(request)
        is_primary = pod.katib is not None and pod.katib.container == self.name.container
        # Of several containers, one that gave no sample may be only a proxy.
        self.expects_samples = is_primary or (bool(asked) and len(pod.containers) == 1)
        if trial := origin.trial_ref:
            # Every replica of a job is part of its trial, since a silent one may be why it hangs.
            self.expects_samples |= bool(trial.replica) and trial.is_main_container
            self.may_be_trial = trial.expected and bool(request or pod.katib or trial.replica)
        self.needs_rereader = self.saved.read_unlabelled and bool(asked) and not self._rereads
        self._selected = selects(config.include, config.exclude, self.origin)
        self._withholds_logs = config.allow_exclude_annotation and pod.asks_to_be_excluded
        self.wake()

    def _refuse_annotation(self, why: str) -> None:
        self.context.warn("bad_annotation", f"{self.origin.path}: {why}")

    @property
    def _is_labelled(self) -> bool:
        return self._runtime.cluster is None or (self.pod is not None and self.pod.resolved)

    def writer(self, now: float) -> Writer:
        if not self._may_read(now):
            return Writer.PENDING
        if not self._selected or self._is_own_output():
            return Writer.EXCLUDED
        if self._has_ended(now):
            return Writer.ENDED
        return Writer.ENDING if self.pod and self.pod.terminating else Writer.ALIVE

    def _may_read(self, now: float) -> bool:
        if (earlier := self.predecessor) is not None:
            if not (
                earlier.is_drained or earlier.failed or earlier.state in (State.PARKED, State.DONE)
            ):
                return False
            self.predecessor = None
        if not self._is_labelled:
            if now - self._seen_at < self._config.metadata_wait and not self.context.stopping:
                return False
            self.saved.read_unlabelled = True
        return True

    def _is_a_forwarders(self) -> bool:
        """Whether this is a pod of our DaemonSet or of the chart's check. Both go at a rollout."""
        (namespace, pod_name, _), cluster = self.name.pod, self._runtime.cluster
        own_stem = os.environ.get("POD_NAME", "").rpartition("-")[0]
        is_ours = cluster is not None and namespace == (cluster.own_namespace or cluster.namespace)
        stems = (own_stem, f"{own_stem}-check")
        return is_ours and bool(own_stem) and pod_name.rpartition("-")[0] in stems

    def _is_own_output(self) -> bool:
        """Whether this is our own container, whose log holds what a `stdout` sink prints."""
        if not self._runtime.prints_to_stdout:
            return False
        cluster = self._runtime.cluster
        own_uid = cluster.own_pod_uid if cluster else os.environ.get("POD_UID")
        return self.uid == own_uid if own_uid else self.name.pod[1] == socket.gethostname()

    def _has_ended(self, now: float) -> bool:
        pod, instance = self.pod, self.name.instance
        status = pod.containers.get(self.name.container) if pod else None
        exited = status is not None and (instance in status.exits or instance < status.restarts)
        # A deleted pod may still be running out its grace period, but then its files are there.
        stopped = (
            pod is not None
            and pod.phase in ("Succeeded", "Failed")
            and not (status and status.running)
        )
        if exited or stopped or self.has_successor or not self.listing.folder_exists:
            self._ended_at = min(self._ended_at, now)
        return self._ended_at <= now

    def outgoing(self, batches: list[Batch]) -> list[Batch]:
        if self.is_trial and self.pod and not (self._announced or self.saved.end_reported):
            self._announced = True
            update = TrialUpdate(status="RUNNING", start_time_ns=self.pod.start_ns or None)
            batches = [MetricBatch(self.origin, [], update), *batches]
        wanted = {
            "logs": not (self._rereads or self._withholds_logs),
            "metrics": self.is_trial and not self.needs_rereader,
        }
        return [batch for batch in batches if wanted[batch.stream]]

    def report_end(self, now: float) -> list[Batch] | None:
        pod, cluster = self.pod, self._runtime.cluster
        status = pod.containers.get(self.name.container) if pod else None
        ended = status.exits.get(self.name.instance) if status else None
        if cluster and not self.context.once and now - self._ended_at < _EXIT_STATUS_WAIT:
            told = pod and (
                ended or pod.finished or (status and status.restarts > self.name.instance)
            )
            if not (told and self._is_labelled) and (pod or not cluster.synced):
                return None
        batches: list[Batch] = []
        outcome: TrialStatus | None = "SUCCEEDED" if ended and ended.code == 0 else None
        watcher, update = self.reporter.watcher, TrialUpdate(drained=True)
        if not (self.is_trial or self.may_be_trial or outcome):
            watcher.watch_remembered()
        failures = watcher.state.failures
        if cluster and pod:
            from forwarder.kube.deaths import death_record

            if death := death_record(
                cluster, pod, self.name.container, self.name.instance, failures
            ):
                decoder = RecordDecoder(self.origin, MetricRequest(), self.context.warn)
                batches = decoder.decode_payloads([(death.time_ns, death.record)], stream="stderr")
                outcome, update.error = outcome or "FAILED", death.record["message"]
                update.exit, update.failures = death.exit, tuple(failures) or None
                watcher.state.has_crashed |= self.may_be_trial and outcome == "FAILED"
            elif not outcome and (ended or pod.deleted):
                outcome = "STOPPED"
        if not self.listing.has_had_files:
            update.unread = f"the log of pod {self.name.pod[1]} was deleted before it was read"
        update.status, update.seen_names = outcome, self.decoder.seen_names
        update.last_lines = watcher.last_lines()[1] if outcome != "SUCCEEDED" else ()
        return [*batches, MetricBatch(self.origin, [], update)]


def _asked_by(pod: Pod) -> MetricRequest:
    listed = (name.strip() for name in pod.annotations.get(METRICS_ANNOTATION, "").split(","))
    names = tuple(name for name in listed if 0 < len(name) <= MAX_NAME_LENGTH)[:MAX_NAMES]
    request = MetricRequest(names, survey=False)
    if pod.katib and pod.katib.collector == "stdout":
        return MetricRequest.for_trial(pod.katib).merged(request)
    return request
