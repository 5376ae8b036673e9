"""Reads the `hparams.yaml` that Lightning writes beside its `metrics.csv`."""

from typing import Any

import yaml

from forwarder.lines.encodings import to_text
from forwarder.lines.payloads import flatten
from forwarder.model.values import clean

LIGHTNING_METRICS, LIGHTNING_PARAMS = "metrics.csv", "hparams.yaml"
MAX_SIZE = 64 << 10


class _Loader(yaml.SafeLoader):
    """Python's objects are left out, and so are aliases, which can multiply a small file."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            self.get_event()  # type: ignore[no-untyped-call]
            return yaml.ScalarNode("tag:yaml.org,2002:null", "")
        return super().compose_node(parent, index)


def _as_list(loader: Any, node: Any) -> Any:
    return loader.construct_sequence(node)


_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _as_list)
_Loader.add_multi_constructor("", lambda loader, tag, node: None)


def decode_hparams(data: bytes) -> dict[str, Any]:
    """Empty if the file is half written or damaged, or larger than `MAX_SIZE`."""
    try:
        values = yaml.load(to_text(data), _Loader) if len(data) <= MAX_SIZE else None
    except Exception:  # PyYAML lets Python's own errors out, as a KeyError for `!!bool maybe`
        return {}
    params = flatten(clean(values)) if isinstance(values, dict) else {}
    return {name: value for name, value in params.items() if value is not None}
