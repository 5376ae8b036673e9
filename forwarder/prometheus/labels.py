"""The labels that keep one source's writers apart, the same whether scraped or pushed."""

from forwarder.model import Origin
from forwarder.model.series import origin_labels


def placeless_name(origin: Origin) -> str | None:
    """What names an origin with no pod, run or file: a plug-in's trial, or a sender's tag."""
    return None if origin.pod or origin.run or origin.path else origin.trial or origin.tag


def series_labels(origin: Origin) -> dict[str, str]:
    """All but `name` and `rank`."""
    tag = None if origin.trial else placeless_name(origin)
    return origin_labels(origin) | ({"tag": tag} if tag else {})
