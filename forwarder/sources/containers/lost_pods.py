"""Writes the death records of another node's pods, when they were lost with that node."""

from msgspec.structs import replace

from forwarder.config.rules import selects
from forwarder.kube.names import METRICS_ANNOTATION
from forwarder.kube.pods import Pod
from forwarder.kube.trial_ref import distributed_job
from forwarder.lines.metrics.request import MetricRequest
from forwarder.lines.records import RecordDecoder
from forwarder.model import MetricBatch, TrialUpdate
from forwarder.plugin import SourceContext
from forwarder.sources.containers.layout import default_tag
from forwarder.sources.containers.settings import ContainersConfig


def report_lost_pod(config: ContainersConfig, context: SourceContext, pod: Pod) -> None:
    """Ends the log of each container that was running, as its own forwarder would have."""
    from forwarder.kube.deaths import death_record

    cluster = context.runtime.cluster
    assert cluster
    for name, container in pod.containers.items():
        tag = default_tag(pod.namespace, pod.name, name)
        origin = replace(pod.origin(context.name, name, "stdout"), tag=tag)
        if not (container.running and selects(config.include, config.exclude, origin)):
            continue
        death = death_record(cluster, pod, name, container.restarts)
        assert death
        if not (pod.asks_to_be_excluded and config.allow_exclude_annotation):
            decoder = RecordDecoder(origin, MetricRequest(), context.warn)
            context.emit(*decoder.decode_payloads([(death.time_ns, death.record)], stream="stderr"))
        if _is_trial(pod, name):
            # Not `drained`: the lost node may hold samples that it never sent.
            update = TrialUpdate(
                status="FAILED",
                error=death.record["message"],
                exit=death.exit,
                start_time_ns=pod.start_ns or None,
            )
            context.emit(MetricBatch(origin, [], update))
    context.commit()


def _is_trial(pod: Pod, container: str) -> bool:
    if pod.katib:
        return pod.katib.container == container
    if distributed_job(pod):
        return not pod.containers[container].init
    return METRICS_ANNOTATION in pod.annotations and len(pod.containers) == 1
