"""What the forwarder knows about one pod. Values are replaced on change, never mutated."""

from typing import Literal

import msgspec

from forwarder.kube.names import EXCLUDE_ANNOTATION
from forwarder.kube.trial_ref import trial_of_container
from forwarder.model import KatibTrial, Origin, PodRef


class Exit(msgspec.Struct, frozen=True, kw_only=True):
    """How one instance of a container ended."""

    code: int
    reason: str = ""
    message: str = ""
    container_id: str = ""
    finished_ns: int = 0


class Mount(msgspec.Struct, frozen=True, kw_only=True):
    volume: str
    path: str  # as the container sees it
    sub_path: str | None = ""  # None if it depends on a variable whose value we cannot know


class Volume(msgspec.Struct, frozen=True, kw_only=True):
    kind: str  # its key in the pod's spec: `emptyDir`, `persistentVolumeClaim`, `hostPath`...
    source: str = ""  # the claim's name, the node's path, or an inline volume's own identity
    is_mount: bool = False  # of an emptyDir: it is in memory


class Container(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    init: bool = False  # any init or ephemeral container
    sidecar: bool = False  # an init container that runs beside the main ones
    image: str = ""
    id: str = ""  # of the latest instance, without the runtime's prefix
    running: bool = False
    restarts: int = 0  # also the number of the latest instance's log file
    exits: dict[int, Exit] = {}  # by instance
    requests: dict[str, float] = {}  # cores, bytes or devices, by resource name
    limits: dict[str, float] = {}
    mounts: tuple[Mount, ...] = ()  # without tokens, Secrets and ConfigMaps
    working_dir: str = ""

    def has_instance(self, container_id: str) -> bool:
        """Whether that is the id of its latest instance, or of one whose exit is known."""
        return container_id in (self.id, *(ended.container_id for ended in self.exits.values()))


class Owner(msgspec.Struct, frozen=True, kw_only=True):
    api_version: str
    kind: str
    name: str
    uid: str


class Pod(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    uid: str
    node: str = ""
    log_uid: str = ""  # in the log folder's name; for a static pod it is not `uid`
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}  # `forwarder/*`, and those that the operator chose
    chosen_annotations: dict[str, str] = {}  # the latter alone, for records
    containers: dict[str, Container] = {}  # init and ephemeral ones too
    volumes: dict[str, Volume] = {}
    hostname: str = ""  # only if its spec sets one
    host_network: bool = False
    restart_policy: str = "Always"
    phase: str = ""
    reason: str = ""  # `Evicted`, for one
    message: str = ""
    disruption: str = ""  # why it is being ended: `PreemptionByScheduler`, for one
    disruption_message: str = ""
    start_ns: int = 0
    deletion_ns: int = 0  # when its deletion was asked for
    terminating: bool = False  # its deletion has begun
    deleted: bool = False  # gone from the API server
    owners: tuple[Owner, ...] = ()  # the chain of controllers, nearest first, up to a Trial
    training_job: str | None = None
    katib: KatibTrial | None = None
    resolved: bool = False  # the owners and the Trial have been looked up
    has_peers: bool = False  # its spec shows that it trains together with other pods

    @property
    def finished(self) -> bool:
        """Whether none of its containers will run again."""
        return self.deleted or self.phase in ("Succeeded", "Failed")

    @property
    def asks_to_be_excluded(self) -> bool:
        return self.annotations.get(EXCLUDE_ANNOTATION, "").lower() == "true"

    def origin(
        self, source: str, container: str, reading: Literal["stdout", "file", "tfevents"] | None
    ) -> Origin:
        """The origin of what `reading` finds in a container, for Katib too if the Trial asks."""
        status = self.containers.get(container) or Container(name=container)
        trial, top = self.katib, self.owners[-1] if self.owners else None
        reports = (
            trial and trial.reports and (trial.container, trial.collector) == (container, reading)
        )
        return Origin(
            source=source,
            pod=PodRef(
                namespace=self.namespace,
                name=self.name,
                uid=self.uid,
                container=container,
                host=self.node,
                labels=self.labels,
                annotations=self.chosen_annotations,
                image=status.image,
                container_id=status.id,
                owner_kind=top.kind if top else "",
                owner_name=top.name if top else "",
            ),
            trial=trial.name if trial else None,
            experiment=trial.experiment if trial else None,
            training_job=self.training_job,
            katib=trial if reports else None,
            trial_ref=trial_of_container(self, container),
        )
