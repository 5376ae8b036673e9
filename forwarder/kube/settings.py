"""The `kubernetes` section."""

import os
from pathlib import Path
from typing import Annotated, Literal

from forwarder.settings import Settings, doc


class KubernetesConfig(Settings, frozen=True, kw_only=True):
    enabled: Annotated[Literal["auto"] | bool, doc("`auto` is on inside a pod.")] = "auto"
    node_name: Annotated[str, doc("This node's name. Unset, it is `$NODE_NAME`.")] = ""
    kubeconfig: Annotated[Path | None, doc("Credentials for use outside a pod.")] = None
    namespace: Annotated[str | None, doc("Where our Lease is: ours, else `default`.")] = None

    @property
    def is_on(self) -> bool:
        if self.enabled == "auto":
            return self.kubeconfig is not None or "KUBERNETES_SERVICE_HOST" in os.environ
        return self.enabled

    @property
    def node(self) -> str:
        return self.node_name or os.environ.get("NODE_NAME", "")
