"""Include and exclude rules, shared by the `containers` source, processors and sinks."""

from fnmatch import fnmatchcase
from typing import Annotated

from forwarder.config.types import Invalid, Settings, doc
from forwarder.model import Origin


class Rule(Settings, frozen=True, kw_only=True):
    """Selects origins by globs. It matches when all of its keys do."""

    source: Annotated[str | None, doc("The source's name.")] = None
    namespace: Annotated[str | None, doc("The pod's namespace.")] = None
    pod: Annotated[str | None, doc("The pod's name.")] = None
    container: Annotated[str | None, doc("The container's name.")] = None
    labels: Annotated[dict[str, str], doc("Labels that the pod must have.")] = {}

    def __post_init__(self) -> None:
        if not (self.source or self.namespace or self.pod or self.container or self.labels):
            raise Invalid("an empty rule matches everything; give it a key, such as `namespace`")

    def matches(self, origin: Origin) -> bool:
        pod = origin.pod
        pairs = [
            (self.source, origin.source),
            (self.namespace, pod.namespace if pod else None),
            (self.pod, pod.name if pod else None),
            (self.container, pod.container if pod else None),
            *((glob, pod.labels.get(key) if pod else None) for key, glob in self.labels.items()),
        ]
        return all(
            glob is None or (value is not None and fnmatchcase(value, glob))
            for glob, value in pairs
        )


class Selection(Settings, frozen=True, kw_only=True):
    include: Annotated[list[Rule], doc("Take only what matches one of these rules.")] = []
    exclude: Annotated[list[Rule], doc("Leave out what matches one of these rules.")] = []

    def selects(self, origin: Origin) -> bool:
        return selects(self.include, self.exclude, origin)


def selects(include: list[Rule], exclude: list[Rule], origin: Origin) -> bool:
    if include and not any(rule.matches(origin) for rule in include):
        return False
    return not (exclude and any(rule.matches(origin) for rule in exclude))
