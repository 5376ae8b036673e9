"""The Prometheus names and labels of samples, the same whether scraped or pushed."""

from forwarder.model import Origin

VALUE_SERIES = "training_metric"
STEP_SERIES = "training_metric_step"
TIME_SERIES = "training_metric_timestamp_seconds"
# A config may not set these. `tag` is not among them, since released configs may set it.
LABEL_NAMES = (
    "name",
    "source",
    "run",
    "namespace",
    "pod",
    "container",
    "training_job",
    "trial",
    "experiment",
    "file",
    "rank",
)
MAX_NAME_LENGTH = 1024


def origin_labels(origin: Origin) -> dict[str, str]:
    """All but `name` and `rank`. Unknown ones are left out: to Prometheus, empty means absent."""
    pod = origin.pod
    values = (
        origin.source,
        origin.run,
        *((pod.namespace, pod.name, pod.container) if pod else (None, None, None)),
        origin.training_job,
        origin.trial,
        origin.experiment,
        None if pod or origin.run else origin.path,  # nothing else tells a source's files apart
    )
    labels = dict(zip(LABEL_NAMES[1:-1], values, strict=True))
    labels["tag"] = None if origin.trial else placeless_name(origin)
    return {label: value for label, value in labels.items() if value}


def placeless_name(origin: Origin) -> str | None:
    """What names an origin with no pod, run or file: a plug-in's trial, or a sender's tag."""
    return None if origin.pod or origin.run or origin.path else origin.trial or origin.tag
