"""Says why a container died, since a killed process writes no last line of its own."""

import signal
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from forwarder.kube.cluster import Cluster
from forwarder.kube.lost_pods import NODE_LOST
from forwarder.kube.pods import Container, Exit, Pod
from forwarder.kube.training import is_training, trial_name
from forwarder.lines.failures.cause import first_failure
from forwarder.lines.failures.exits import exit_failure
from forwarder.model.failure import CauseKind, Failure
from forwarder.model.times import SECOND

OOM_KILLED = "OOMKilled"
WHOLE_POD = ""  # in place of a container's ID in `Cluster.memory_peaks`

_STOP_CODES = (128 + signal.SIGTERM, 128 + signal.SIGKILL)
_STATUS_LOST = "ContainerStatusUnknown"  # comes with a made-up exit code
_REBOOTED = ("Unknown", 255)  # what a runtime says of the containers that it finds dead
_DISRUPTIONS = {
    "EvictionByEvictionAPI": "Evicted",
    "DeletionByTaintManager": "Evicted",
    "TerminationByKubelet": "Evicted",
    "PreemptionByScheduler": "Preempted",
}
_KINDS: dict[str, CauseKind] = {
    OOM_KILLED: "out_of_memory",
    NODE_LOST: "node_lost",
    **dict.fromkeys(("Evicted", "Preempted", "Terminated", "NodeShutdown"), "evicted"),
}
_NEAR_LIMIT = 0.8  # an OOM kill at a lower peak means that the last reading came before the rise
_MAX_DETAIL = 1000
_MAX_SUMMARY = 300


class Death(NamedTuple):
    time_ns: int
    record: dict[str, Any]
    exit: Failure  # what Kubernetes says, without what the log adds


def death_record(
    cluster: Cluster, pod: Pod, container: str, instance: int, failures: Sequence[Failure] = ()
) -> Death | None:
    """An ended instance's ERROR record, given the failures in its log. None if it did not die."""
    status = pod.containers.get(container) or Container(name=container)
    ended = status.exits.get(instance)
    reason, detail = _cause(cluster, pod, status, instance)
    if not reason:
        return None
    facts = {
        "reason": reason,
        "exit_code": ended.code if ended and ended.reason != _STATUS_LOST else None,
        "node": pod.node or cluster.node_name,
        "restart_count": instance,
        "memory_peak_bytes": _peak(cluster, pod, status, instance, reason),
        "memory_request_bytes": int(status.requests.get("memory", 0)) or None,
        "memory_limit_bytes": int(status.limits.get("memory", 0)) or None,
    }
    exit = _exit(container, facts, detail, _time(ended))
    verdict = first_failure({"": [*failures, exit]}, {"": pod.name})
    assert verdict is not None  # an exit is fatal
    cause = verdict.cause
    sentences = [_headline(container, facts), _sentence(detail)]
    if cause.summary != exit.summary:
        sentences.append(_sentence(f"Cause: {cause.summary}"))
    others = 0 if facts["memory_request_bytes"] else _other_trials(cluster, pod, ended)
    if others:
        facts["other_trials_on_node"] = others
    if cause.kind == "out_of_memory" or (cause.kind == "evicted" and "memory" in detail):
        sentences += _memory(facts), _crowding(others) if others else _memory_remedy(facts, reason)
    message = " ".join(filter(None, sentences))
    record = {"severity": "ERROR", "message": message, **facts}
    return Death(exit.time_ns, record | {"cause": msgspec.to_builtins(cause)}, exit)


def _exit(container: str, facts: dict[str, Any], detail: str, time_ns: int) -> Failure:
    reason, who = facts["reason"], f"Container {container}"
    failure = exit_failure("Kubernetes", facts["exit_code"], None, who)
    failure.time_ns = time_ns
    if reason == OOM_KILLED:
        limit = _size(facts["memory_limit_bytes"], "none")
        failure.summary = f"{who} was killed for lack of memory ({reason}, limit {limit})"
    elif reason in _KINDS or (detail and reason != "Error"):
        failure.summary = f"{reason}: {_sentence(detail)}".removesuffix(": ")[:_MAX_SUMMARY]
    if reason in _KINDS:
        failure.role, failure.kind = "killed", _KINDS[reason]
    elif failure.role in ("terminated", "stopped"):  # but nobody asked Kubernetes to stop it
        failure.role = "exited"
    return failure


def real_restarts(status: Container) -> int:
    """When the kubelet loses sight of an evicted container, it counts a restart that never was."""
    last = status.exits.get(status.restarts)
    is_made_up = last is not None and last.reason == _STATUS_LOST and not last.container_id
    return max(0, status.restarts - is_made_up)


def _cause(cluster: Cluster, pod: Pod, status: Container, instance: int) -> tuple[str, str]:
    """The reason and Kubernetes' own words. No reason means a clean or a requested end."""
    ended = status.exits.get(instance)
    # Not every runtime reports a child's kill, and some miss the container's own.
    if ended and (
        ended.reason == OOM_KILLED or cluster.oom_kills.get((pod.uid, ended.container_id))
    ):
        return OOM_KILLED, ""
    if (pod.reason or pod.disruption) and _ended_with_pod(pod, status, instance):
        if pod.reason:
            return pod.reason, pod.message
        return _DISRUPTIONS.get(pod.disruption, pod.disruption), pod.disruption_message
    if ended is None or ended.code == 0:
        return "", ""
    if ended.code in _STOP_CODES and _was_told_to_stop(pod, status, instance):
        return "", ""
    if (ended.reason, ended.code) == _REBOOTED:
        return NODE_LOST, "Its node restarted while it ran"
    return ended.reason or "Error", ended.message


def _was_told_to_stop(pod: Pod, status: Container, instance: int) -> bool:
    if status.sidecar and instance >= real_restarts(status) and _main_work_is_over(pod):
        return True
    return (pod.terminating or pod.deleted) and _ended_with_pod(pod, status, instance)


def _ended_with_pod(pod: Pod, status: Container, instance: int) -> bool:
    """As against before it, which matters when a log is read late."""
    ended = status.exits.get(instance)
    if instance < real_restarts(status) or (
        status.init and not status.sidecar and not _failed(ended)
    ):
        return False
    # The kubelet's eviction can come before a deletion. Both times are cut to whole seconds.
    if ended and ended.finished_ns and not pod.reason:
        return ended.finished_ns >= pod.deletion_ns
    return True


def _failed(ended: Exit | None) -> bool:
    return ended is None or ended.code != 0


def _main_work_is_over(pod: Pod) -> bool:
    main = (status for status in pod.containers.values() if not status.init)
    return pod.finished or (
        pod.restart_policy != "Always" and all(c.exits and not c.running for c in main)
    )


def _time(ended: Exit | None) -> int:
    # The status has whole seconds. The end of that second sorts after the container's last line.
    now = time.time_ns()
    return min(now, ended.finished_ns + SECOND - 1) if ended and ended.finished_ns else now


def _peak(cluster: Cluster, pod: Pod, status: Container, instance: int, reason: str) -> int | None:
    ended = status.exits.get(instance)
    container_id = (ended and ended.container_id) or status.id
    peak = cluster.memory_peaks.get((pod.uid, container_id), 0) if container_id else 0
    # A container's cgroup goes with it, but the pod's stays long enough to show the last spike.
    if len(pod.containers) == 1 and (instance == 0 or (ended and ended.reason == OOM_KILLED)):
        peak = max(peak, cluster.memory_peaks.get((pod.uid, WHOLE_POD), 0))
    limit = status.limits.get("memory")
    saw_the_kill = any(cluster.oom_kills.get((pod.uid, id)) for id in (container_id, WHOLE_POD))
    if reason == OOM_KILLED and (peak < _NEAR_LIMIT * limit if limit else not saw_the_kill):
        return None
    return int(min(peak, limit or peak)) or None


def _other_trials(cluster: Cluster, pod: Pod, ended: Exit | None) -> int:
    """How many ran on this node while the pod did. The replicas of one job count once."""
    if not is_training(pod) or pod.reason == NODE_LOST:
        return 0
    end_ns = _time(ended)
    others = {
        _trial_key(other)
        for other in cluster.pods()
        if is_training(other) and other.start_ns <= end_ns and _ran_since(other, pod.start_ns)
    }
    return len(others - {_trial_key(pod)})


def _trial_key(pod: Pod) -> tuple[str, str]:
    return pod.namespace, trial_name(pod) or pod.training_job or pod.uid


def _ran_since(pod: Pod, time_ns: int) -> bool:
    return any(
        status.running or any(ended.finished_ns > time_ns for ended in status.exits.values())
        for status in pod.containers.values()
    )


def _headline(container: str, facts: dict[str, Any]) -> str:
    reason, code, node = facts["reason"], facts["exit_code"], facts["node"]
    if reason == OOM_KILLED and code not in (None, 128 + signal.SIGKILL):
        return (
            f"A child process of container {container} was killed for lack of memory "
            f"({reason}) on node {node}. The container ended with exit code {code}."
        )
    how = "" if code is None else f", exit code {code}{_signal_name(code)}"
    return f"Container {container} died on node {node}: {reason}{how}."


def _signal_name(code: int) -> str:
    try:
        return f" ({signal.Signals(code - 128).name})"
    except ValueError:
        return ""


def _sentence(text: str) -> str:
    text = " ".join(text.split())[:_MAX_DETAIL]
    return text if not text or text.endswith(".") else f"{text}."


def _memory(facts: dict[str, Any]) -> str:
    peak = _size(facts["memory_peak_bytes"], "unknown")
    request = _size(facts["memory_request_bytes"], "none")
    limit = _size(facts["memory_limit_bytes"], "none")
    return f"Peak memory {peak}, request {request}, limit {limit}."


def _size(size: int | None, missing: str) -> str:
    if not size:
        return missing
    unit, factor = ("GiB", 1 << 30) if size >= 1 << 30 else ("MiB", 1 << 20)
    return f"{round(size / factor, 1):g} {unit}"


def _crowding(others: int) -> str:
    return (
        f"The pod had no memory request and shared its node with {others} other "
        f"{'trial' if others == 1 else 'trials'}, so the scheduler kept no memory for it. Set "
        "resources.requests.memory, or spread the trials over nodes with "
        "topologySpreadConstraints or pod anti-affinity."
    )


def _memory_remedy(facts: dict[str, Any], reason: str) -> str:
    if facts["memory_limit_bytes"] and reason != "Evicted":
        return "Raise resources.limits.memory, or use less memory."
    return "Set resources.requests.memory to what it needs, so that it gets a node with room."
