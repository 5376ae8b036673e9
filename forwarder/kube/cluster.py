"""This node's pods, from one watch. Every method answers from memory."""

from collections.abc import Callable

from forwarder.journal.store import Store
from forwarder.kube.pods import Pod
from forwarder.kube.settings import KubernetesConfig
from forwarder.telemetry import Stats


class Cluster:
    def __init__(self, config: KubernetesConfig, store: Store, stats: Stats) -> None:
        self.node_name = config.node
        self.own_pod_uid: str | None = None
        self.synced = False  # the first list has arrived
        self.version = 0  # grows whenever any pod changes
        # Peak memory in bytes by pod UID and container, filled in by the `pod_resources` source.
        self.memory_peaks: dict[tuple[str, str], int] = {}

    def start(self) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError

    def check(self) -> str:
        """For `forwarder check --connect`. Raises `ForwarderError`."""
        raise NotImplementedError

    def pod(self, uid: str) -> Pod | None:
        """By `uid` or `log_uid`. The same object is returned until the pod changes."""
        raise NotImplementedError

    def pods(self) -> list[Pod]:
        raise NotImplementedError

    def subscribe(self, listener: Callable[[Pod], None]) -> None:
        """Calls `listener`, which must not block, with each pod that changes."""
        raise NotImplementedError

    def hold(self, uid: str, holder: str) -> None:
        """Keeps a pod, known yet or not, after its deletion and across restarts, until released."""
        raise NotImplementedError

    def release(self, uid: str, holder: str) -> None:
        raise NotImplementedError
