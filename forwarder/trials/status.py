"""How a trial stands: its status, whether it has stalled, and why it failed.

Hard evidence comes first: Katib's or Ray's state, or a container's exit. Without it, a run has
failed if it crashed and made no progress afterwards.
"""

import re
from collections.abc import Callable

from forwarder.kube.cluster import Cluster
from forwarder.lines.failures.cause import Verdict, first_failure, was_stopped
from forwarder.lines.failures.reading import read_error
from forwarder.model import TrialStatus
from forwarder.model.failure import Cause, Failure
from forwarder.model.times import SECOND
from forwarder.trials.member import Member
from forwarder.trials.record import Trial
from forwarder.trials.writers import Presence

SILENT_AFTER_NS = 600 * SECOND
_LAST_FLUSH_NS = 2 * SECOND  # a dying program's other files are written this long after its crash
# A log that is read later has only its file's time, and a job's epilogue may have moved that.
_EPILOGUE_NS = 120 * SECOND
FILE_KINDS = ("events", "file")
_ENDED: tuple[TrialStatus, ...] = ("FAILED", "STOPPED", "SUCCEEDED")
_PRECEDENCE: tuple[TrialStatus, ...] = ("RUNNING", "PENDING", *_ENDED, "UNKNOWN")
_ENDED_PHASES: dict[str, TrialStatus] = {"Succeeded": "SUCCEEDED", "Failed": "FAILED"}
_SAYS_DONE = re.compile(
    r"(?i)^\W*(?:all )?(?:done|finished)\W*$|train(?:ing)?\b.{0,12}\b(?:done|finished|complete)"
    r"|(?:done|finished|completed) training|`Trainer\.fit` stopped|train_runtime"
)
_LAST_STEP = re.compile(r"(?i)\b(?:step|epoch|iter\w*)\W{1,3}(\d+) ?/ ?\1\b")
_NAMES_STEP = re.compile(r"(?i)\b(?:step|epoch|iter\w*|fold)\W{1,3}\d")


def infer_statuses(
    trial: Trial,
    now_ns: int,
    cluster: Cluster | None,
    presence: Callable[[str, str], Presence] = lambda path, trial: "unknown",
) -> None:
    """Fills in those that nobody told us. Only the member's own node can do that."""
    members = list(trial.members.values())
    for member in members:
        pod = cluster.pod(member.pod_uid) if cluster and member.pod_uid else None
        if trial.kind in FILE_KINDS and _was_outlived(member, members):
            member.keep_error_text()
            member.status, member.failures = None, ()
        if member.status in ("PENDING", "RUNNING"):
            # Ray's last word, which it cannot take back once its pod has ended.
            if cluster and cluster.synced and member.pod_uid and (not pod or pod.finished):
                member.status = "UNKNOWN"
        elif member.status:
            pass
        elif pod and pod.phase in _ENDED_PHASES:
            member.status = _ENDED_PHASES[pod.phase]
        elif was_stopped(member.failures):
            member.status = "STOPPED"
        elif member.crashed_ns:
            member.status = "FAILED"
        elif pod:
            member.status = "UNKNOWN" if pod.deleted else "RUNNING"
        else:
            member.writer = presence(member.path, trial.id)
            alive_ns = max(member.last_ns, member.pace.last_ns, member.progress_ns, member.told_ns)
            is_recent = now_ns - alive_ns <= SILENT_AFTER_NS and member.writer != "gone"
            member.status = "RUNNING" if is_recent or member.writer == "present" else "UNKNOWN"


def _was_outlived(member: Member, others: list[Member]) -> bool:
    """Whether another of the run's files shows progress after this one's end."""
    if crashed_ns := max((each.time_ns for each in member.failures), default=0):
        ended_ns = crashed_ns + _LAST_FLUSH_NS
        event_ns = min(ended_ns, max(crashed_ns, member.error_ns))  # events have exact times
    elif member.status in _ENDED:
        # A log's lines may have the time of their reading, so only an event shows that it runs.
        ended_ns, event_ns = 2**63, member.told_ns
    else:
        return False

    def must_pass(other: Member) -> int:
        if other.medium == "events":
            return event_ns
        return ended_ns if other.pace.live_arrivals else ended_ns + _EPILOGUE_NS

    return any(
        other is not member and not other.crashed_ns and other.progress_ns > must_pass(other)
        for other in others
    )


def status_of(trial: Trial) -> TrialStatus:
    if trial.tuner_status and (trial.tuner_status != "UNKNOWN" or not trial.members):
        return trial.tuner_status
    members = list(_current(trial).values())
    if not members:  # only Katib knows of it
        return "RUNNING" if trial.start_ns else "PENDING"
    if not any(member.pod_uid for member in members):  # the files of one program
        members = [member for member in members if member.status in _ENDED] or members
        # One file's writer having gone speaks for those whose writer was never seen.
        if any(member.writer == "gone" for member in members):
            members = [member for member in members if member.writer != "unknown"]
        return _first_status(members)
    working = [member for member in members if not member.is_auxiliary]
    if not working:  # an init container's success is only the beginning
        return "RUNNING" if (status := _first_status(members)) == "SUCCEEDED" else status
    deciding = [m for m in working if m.primary] or [m for m in working if m.last_ns] or working
    status = _first_status(deciding)
    failed = [member for member in working if member.status == "FAILED"]
    # When a replica fails, its operator ends the others.
    if failed and status in ("STOPPED", "UNKNOWN"):
        return "FAILED"
    if status == "SUCCEEDED" and trial.kind == "pod" and any(m.replica for m in failed):
        verdict = first_failure({"": [f for member in failed for f in member.evidence]})
        return "FAILED" if verdict and verdict.failure.role not in ("echo", "timeout") else status
    return status


def is_stalled(trial: Trial, now_ns: int) -> bool:
    """Whether it is running, and has been silent for far longer than its own pace."""
    running = [member for member in _current(trial).values() if member.status == "RUNNING"]
    running = [member for member in running if not member.is_auxiliary]
    if status_of(trial) != "RUNNING" or (trial.kind in FILE_KINDS and _may_be_finished(running)):
        return False
    trained = [member for member in running if member.last_ns]
    limits = [m.pace.patience(buffered=m.medium == "events") for m in trained]
    if not (known := [limit for limit in limits if limit]):
        return False
    # Each member may be silent for its own usual time, and any sign of life ends a stall.
    last_ns = max(member.pace.last_ns for member in running)
    return now_ns - last_ns > min(known) and all(
        now_ns - member.pace.last_ns > limit
        for member, limit in zip(trained, limits, strict=True)
        if limit
    )


def _may_be_finished(members: list[Member]) -> bool:
    """Files do not say that their run has finished, and then it is as silent as a hung one."""
    writers = {member.writer for member in members}
    last_lines = [line for member in members for line in member.last_lines[-3:]]
    if "busy" in writers:
        return True
    if "present" in writers:  # a notebook or a shell keeps the log open after the run
        return any(_SAYS_DONE.search(line) and not _NAMES_STEP.search(line) for line in last_lines)
    was_seen_running = any(member.pace.live_arrivals for member in members)
    return not was_seen_running or any(
        _SAYS_DONE.search(n) or _LAST_STEP.search(n) for n in last_lines
    )


def verdict_of(trial: Trial) -> Verdict | None:
    """The first failure among its members, whatever its status is."""
    members = {key: m for key, m in _current(trial).items() if m.evidence or not m.is_auxiliary}
    logs = {key: _failures_of(member) for key, member in members.items()}
    return first_failure(logs, {key: m.pod for key, m in members.items() if m.pod})


def cause_of(trial: Trial) -> Cause | None:
    if status_of(trial) != "FAILED":
        return None
    if verdict := verdict_of(trial):
        return verdict.cause
    return Cause("exit_code", "It failed, and nothing that was read says why")


def cause_of_member(member: Member) -> Cause | None:
    """Why one container failed, by its own evidence. That may be an echo of another's failure."""
    verdict = member.status == "FAILED" and first_failure(
        {"": _failures_of(member)}, {"": member.pod}
    )
    return verdict.cause if verdict else None


def last_lines_of(trial: Trial) -> tuple[str, ...]:
    """Of the member that failed first, or else of the one whose metrics count."""
    members = [member for member in _current(trial).values() if member.last_lines]
    if members and (verdict := verdict_of(trial)):
        blamed = [m for m in members if verdict.cause.pod and m.pod == verdict.cause.pod]
        witness = trial.members[verdict.witness]
        members = blamed or ([witness] if witness.last_lines else members)
    return min(members, key=lambda m: (m.order, -m.pace.last_ns)).last_lines if members else ()


def error_of(trial: Trial) -> str | None:
    """The whole message of the first failure, after that of its container's death."""
    if verdict := verdict_of(trial):
        member, text = trial.members[verdict.witness], verdict.failure.text
        text = text or next((each.text for each in member.failures if each.text), "")
        texts = [member.cause, text or member.traceback]
    elif failed := [m for m in trial.members.values() if m.traceback or m.cause or m.failures]:
        member = max(failed, key=lambda each: (bool(each.traceback), each.error_ns))
        stopped = (each.text for each in member.failures if each.role == "stopped")
        texts = [member.cause, next(stopped, member.traceback)]
    else:
        return None
    return (texts[0] if texts[1] in texts[0] else "\n\n".join(filter(None, texts))) or None


def _failures_of(member: Member) -> tuple[Failure, ...]:
    """Ray, plug-ins and trials of format 1 give an error as text alone."""
    if member.status != "FAILED" or member.crashed_ns or not (member.traceback or member.cause):
        return member.evidence if member.status != "SUCCEEDED" else ()
    failure = read_error(member.traceback or member.cause)
    failure.time_ns, failure.text = member.error_ns, member.traceback
    if "OOMKilled" in member.cause:
        failure.kind = "out_of_memory"
    elif not member.traceback:
        failure.role = "exited"
        failure.kind = "evicted" if re.search("Evicted|Preempted", member.cause) else "exit_code"
    return (failure,)


def _current(trial: Trial) -> dict[str, Member]:
    """Its members, without the pods that others have replaced."""
    members = trial.members
    if len(members) == 1:
        return members
    return {key: m for key, m in members.items() if not _was_retried(m, members)}


def _first_status(members: list[Member]) -> TrialStatus:
    statuses: list[TrialStatus] = [member.status or "UNKNOWN" for member in members]
    return min(statuses, key=_PRECEDENCE.index, default="UNKNOWN")


def _was_retried(member: Member, others: dict[str, Member]) -> bool:
    """Another pod began in its place only after its last sign of life, and so speaks for it."""
    if member.status == "RUNNING" or not member.pod_uid:
        return False
    alive_ns = member.last_ns or member.crashed_ns or member.told_ns

    def came_later(other: Member) -> bool:
        if member.replica[-1:].isdigit():  # a job has one such replica at a time
            return other.start_ns > member.start_ns > 0
        if member.replica:  # as all of an MPIJob's or a Ray cluster's workers are called
            return other.start_ns > max(alive_ns, member.crashed_ns)
        return (other.first_ns or other.start_ns) > alive_ns

    return any(
        other.pod_uid != member.pod_uid
        and (other.replica, other.primary) == (member.replica, member.primary)
        and came_later(other)
        for other in others.values()
    )
