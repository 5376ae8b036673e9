"""One part of a trial: a container or, outside Kubernetes, a log or a folder of event files."""

import msgspec

from forwarder.katib.observation import Observation
from forwarder.lines.failures.reading import shortened
from forwarder.model import Sample, TrialStatus, TrialUpdate
from forwarder.model.failure import Failure
from forwarder.model.trial import Medium, Order
from forwarder.text import strip_colours
from forwarder.trials.identity import Identity
from forwarder.trials.pace import Pace
from forwarder.trials.writers import Presence

_PACE_SAMPLES = 2000  # of one batch, the last so many tell its pace


class Member(msgspec.Struct, kw_only=True, omit_defaults=True):
    """It is stored, so new fields need defaults."""

    pod: str = ""
    pod_uid: str = ""
    node: str = ""
    primary: bool = False
    first_ns: int = 0  # of its samples
    last_ns: int = 0
    status: TrialStatus | None = None  # as it was told; None leaves it to be inferred
    told_ns: int = 0
    traceback: str = ""  # an error that its source gave as text
    cause: str = ""  # the message of its container's death record
    error_ns: int = 0
    container: str = ""
    replica: str = ""
    order: Order = Order()
    medium: Medium | None = None  # None in trials of format 1
    path: str = ""
    start_ns: int = 0
    failures: tuple[Failure, ...] = ()
    exit: Failure | None = None  # how Kubernetes says that its container died
    progress_ns: int = 0  # when it last got further
    last_lines: tuple[str, ...] = ()
    pace: Pace = msgspec.field(default_factory=Pace)
    observation: Observation | None = None  # if it reports to Katib
    deleted: bool = False
    writer: Presence = "unknown"  # filled in when somebody asks

    @property
    def is_auxiliary(self) -> bool:
        """An init container or a sidecar, which does not train."""
        return bool(self.order.auxiliary)

    @property
    def evidence(self) -> tuple[Failure, ...]:
        return (*self.failures, self.exit) if self.exit else self.failures

    @property
    def crashed_ns(self) -> int:
        """When it last died with no progress afterwards, or 0."""
        return max((each.time_ns or 1 for each in self.evidence if each.is_fatal), default=0)

    def join(self, identity: Identity) -> None:
        self.node, self.container, self.replica = (
            identity.node,
            identity.container,
            identity.replica,
        )
        self.primary |= identity.primary
        self.order = identity.order
        if self.pod_uid and not (identity.medium == "log" and identity.path.endswith(".log")):
            return
        if self.pod_uid and self.path and self.path != identity.path:  # its container restarted
            self.keep_error_text()
            self.failures, self.exit, self.status, self.pace = (), None, None, Pace()
        self.medium, self.path = identity.medium, identity.path

    def note_samples(self, samples: list[Sample], progress_ns: int | None, heard_ns: int) -> None:
        """`progress_ns` is what the source says of them, where their own times would mislead."""
        first_ns, last_ns = samples[0].time_ns, samples[-1].time_ns
        if progress_ns is not None:
            first_ns, last_ns = min(first_ns, progress_ns), min(last_ns, progress_ns)
        if last_ns:
            if not self.last_ns:
                self.pace = Pace()  # the wait for its first step is no pause of training
            self.first_ns = min(self.first_ns or first_ns, first_ns)
            self.last_ns = max(self.last_ns, last_ns)
            self.progress_ns = max(self.progress_ns, last_ns)
            recent = samples[-_PACE_SAMPLES:]
            times = [each.time_ns if each.time_ns < last_ns else last_ns for each in recent]
            self.pace.note(times, heard_ns)

    def apply(self, update: TrialUpdate, heard_ns: int) -> None:
        """All but its status, which depends on the kind of trial."""
        if update.start_time_ns:
            self.start_ns = update.start_time_ns
        if update.failures is not None:
            if self.crashed_ns and not update.failures:
                self.keep_error_text()
                self.pace = Pace()  # the time that it was dead is no pause of its own
            self.failures, self.error_ns = update.failures, heard_ns
        if update.exit or (update.drained and update.status):
            self.exit = update.exit
        if update.progress_ns:
            self.progress_ns = max(self.progress_ns, update.progress_ns)
        if update.last_lines:
            self.last_lines = update.last_lines
        if update.alive_ns:
            self.pace.note([update.alive_ns], heard_ns)
        if update.error is not None:
            text, self.error_ns = shortened(strip_colours(update.error)), heard_ns
            if update.drained or update.exit:
                self.cause = text
            else:
                self.traceback, self.cause = text, ""
        if update.status == "SUCCEEDED" and update.drained:
            self.last_lines = self.failures = ()

    def keep_error_text(self) -> None:
        """So that a trial still shows its error after a retry has succeeded."""
        if texts := [each.text for each in self.failures if each.is_fatal and each.text]:
            self.traceback = texts[0]


def member_key(identity: Identity) -> str:
    if identity.pod_uid:
        return f"{identity.pod_uid}/{identity.container}"
    if identity.medium is None or identity.kind in ("ray", "plugin") or not identity.path:
        return identity.kind
    return f"{identity.medium} {identity.path}"
