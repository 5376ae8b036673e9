"""All that is known of a trial, but its curves. It is stored: add fields only with defaults."""

import math
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from forwarder.model import Sample, TrialStatus, TrialUpdate
from forwarder.model.katib import Strategy
from forwarder.model.trial import Medium, Order, TrialKind
from forwarder.trials.identity import Identity, RunFolder
from forwarder.trials.member import Member, member_key

Goal = Literal["minimize", "maximize"]

_MAX_PARAMS = 1000
_MAX_PARAM_LENGTH = 2000
_MAX_MEMBERS = 256


class Summary(msgspec.Struct, array_like=True, gc=False):
    """Of one metric. `least` and `greatest` are NaN only if every value is."""

    latest: float
    least: float
    greatest: float
    step: int | None
    time_ns: int
    count: int

    def by(self, strategy: Strategy) -> float:
        return {"min": self.least, "max": self.greatest, "latest": self.latest}[strategy]

    def merged(self, later: "Summary") -> "Summary":
        newest = later if later.time_ns >= self.time_ns else self
        unset = math.isnan(self.least)
        return Summary(
            newest.latest,
            later.least if unset else min(self.least, later.least),
            later.greatest if unset else max(self.greatest, later.greatest),
            newest.step,
            newest.time_ns,
            self.count + later.count,
        )


class Giver(NamedTuple):
    """Who a trial takes a metric from. Its other ranks, replicas and files may give it too."""

    member: str  # empty if only the medium is known
    medium: Medium
    rank: int


class Trial(msgspec.Struct, kw_only=True, omit_defaults=True):
    id: str
    name: str
    experiment: str
    kind: TrialKind
    source: str
    namespace: str = ""
    start_ns: int = 0
    objective: str | None = None
    goal: Goal | None = None
    params: dict[str, Any] = {}
    metrics: dict[str, Summary] = {}
    logged: set[str] = set()  # in format 1, metrics that only a log beside event files had given
    members: dict[str, Member] = {}
    folders: list[RunFolder] = []
    givers: dict[str, Giver] = {}  # by metric; see `giver_of`
    drawing: dict[str, Summary] = {}  # the latest frames of bars that have not finished
    strategy: Strategy | None = None  # by which Katib scores it
    experiment_path: str = ""
    is_named_by_log: bool = False
    # What Katib's Trial says, once that has ended. These are never stored.
    tuner_status: TrialStatus | None = None
    tuner_score: float | None = None
    is_superseded: bool = False  # its Experiment was deleted, and a new one has that name

    @classmethod
    def of(cls, identity: Identity) -> "Trial":
        return cls(
            id=identity.id,
            name=identity.name,
            experiment=identity.experiment,
            kind=identity.kind,
            source=identity.source,
            namespace=identity.namespace,
            experiment_path=identity.experiment_path,
        )

    def join(self, identity: Identity) -> Member:
        """Takes in what an identity says, and returns its member."""
        is_log = identity.kind == "file"
        if self.kind == "file" and not is_log:
            self.logged |= self.metrics.keys() - self.givers.keys()
        if not is_log:  # a pod's owners are learnt late, and event files may follow a log
            self.kind, self.source = identity.kind, identity.source
        if identity.encloses_events or not (is_log or self.is_named_by_log):
            self.name, self.is_named_by_log = identity.name, identity.encloses_events
            self.experiment, self.experiment_path = identity.experiment, identity.experiment_path
        if katib := identity.katib:
            self.params = self.params | katib.params
            self.objective, self.goal = katib.objective, katib.goal
            self.strategy = katib.strategy(katib.objective)
        folder = identity.folder
        if folder and folder not in self.folders and len(self.folders) < _MAX_MEMBERS:
            self.folders.append(folder)
        key = member_key(identity)
        member = self.members.get(key) or self.members.pop(identity.kind, None)  # its format 1 key
        if member is None:
            if len(self.members) >= _MAX_MEMBERS:
                del self.members[min(self.members, key=lambda each: _worth(self.members[each]))]
            member = Member(pod=identity.pod, pod_uid=identity.pod_uid)
        self.members[key] = member
        member.join(identity)
        return member

    def note(
        self, member: Member, samples: list[Sample], update: TrialUpdate | None, heard_ns: int
    ) -> None:
        """Takes in one batch of a member, but for its samples' values."""
        if samples:
            member.note_samples(samples, update.progress_ns if update else None, heard_ns)
            self.note_start(member.first_ns)
            # Samples may trail in after the end. Newer ones mean a restart, but Ray says so itself.
            if member.status == "PENDING":
                member.status = "RUNNING"
            elif self.kind not in ("ray", "plugin") and member.last_ns > member.told_ns:
                member.status = member.exit = None
        if (samples or (update and update.failures)) and member.deleted:
            member.deleted = False
        if update is None:
            return
        if update.status == "RUNNING" and self.kind not in ("ray", "plugin"):
            member.status, member.told_ns = None, heard_ns  # it holds only while there is life
        # A container's exit says how it ended. The end of an hparams session in it does not.
        elif update.status and (update.drained or update.exit or self.kind not in ("katib", "pod")):
            member.status, member.told_ns = update.status, heard_ns
        member.apply(update, heard_ns)
        if update.params:
            params = self.params | {key: _bounded(value) for key, value in update.params.items()}
            self.params = dict(list(params.items())[:_MAX_PARAMS])
        self.note_start(update.start_time_ns or member.crashed_ns)
        self.objective, self.goal = update.objective or self.objective, update.goal or self.goal

    def note_start(self, time_ns: int) -> None:
        self.start_ns = min(self.start_ns or time_ns, time_ns or self.start_ns)

    def precedence(self, giver: Giver) -> tuple[Order, int, int]:
        """The least wins: the primary container, then event files before logs, then rank 0."""
        member = self.members.get(giver.member)
        order = member.order if member else Order()
        return order, get_args(Medium).index(giver.medium), giver.rank

    def giver_of(self, name: str) -> Giver | None:
        """Format 1 kept no givers. Its files tell the medium, and its pods take from all."""
        if name in self.givers or name not in self.metrics or self.kind not in ("events", "file"):
            return self.givers.get(name)
        return Giver("", "log" if self.kind == "file" or name in self.logged else "events", 0)

    def compare_givers(self, name: str, other: "Trial", giver: Giver | None) -> int:
        """Below 0 if our giver of a metric comes first, above 0 if theirs does, and else 0."""
        if (own := self.giver_of(name)) is None or giver is None:
            return 0
        if not (own.member and giver.member):
            own, giver = Giver("", own.medium, 0), Giver("", giver.medium, 0)
        ours, theirs = self.precedence(own), other.precedence(giver)
        return (ours > theirs) - (ours < theirs)

    def absorb(self, other: "Trial") -> None:
        """Adds what is known of the same trial on another node, or under a former id."""
        self.note_start(other.start_ns)
        self.objective, self.goal = self.objective or other.objective, self.goal or other.goal
        self.strategy = self.strategy or other.strategy
        self.tuner_status = self.tuner_status or other.tuner_status
        self.tuner_score = other.tuner_score if self.tuner_score is None else self.tuner_score
        self.is_superseded |= other.is_superseded
        self.params = other.params | self.params
        self.drawing = other.drawing | self.drawing
        self.folders += [each for each in other.folders if each not in self.folders]
        for name, summary in other.metrics.items():
            known, giver = self.metrics.get(name), other.giver_of(name)
            comparison = self.compare_givers(name, other, giver)
            if known is None or comparison > 0:
                self.metrics[name] = summary
                self.givers |= {name: giver} if giver else {}
            elif comparison == 0:
                self.metrics[name] = known.merged(summary)
        for key, member in other.members.items():
            # Another node reports a pod that was lost with its own. The later word on it counts.
            if key not in self.members or member.told_ns > self.members[key].told_ns:
                self.members[key] = member

    def show_bars(self) -> None:
        """Gives each metric that a bar is still drawing that bar's value as its latest."""
        for name, frame in self.drawing.items():
            known = self.metrics.get(name) or msgspec.structs.replace(frame, count=0)
            self.metrics[name] = msgspec.structs.replace(
                known, latest=frame.latest, time_ns=frame.time_ns
            )
        self.drawing = {}

    def drop_metric(self, name: str) -> None:
        for by_name in self.metrics, self.givers, self.drawing:
            by_name.pop(name, None)
        self.logged.discard(name)

    @property
    def updated_ns(self) -> int:
        return max((member.last_ns for member in self.members.values()), default=0)


def _worth(member: Member) -> tuple[bool, bool]:
    """A trial with too many members keeps those that decide its status and its cause."""
    roles = (each.role for each in member.evidence if each.is_fatal)
    return member.primary, any(role in ("crash", "killed") for role in roles)


def _bounded(value: Any) -> Any:
    if value is None or isinstance(value, bool | int | float):
        return value
    text = value if isinstance(value, str) else repr(value)
    return value if len(text) <= _MAX_PARAM_LENGTH else text[:_MAX_PARAM_LENGTH] + "…"
