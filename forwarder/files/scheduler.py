"""Polls many logs from one thread, a chunk at a time, so that a noisy one starves no other."""

import time
from collections.abc import Callable
from operator import attrgetter
from typing import Generic, TypeVar

from forwarder.errors import ForwarderError
from forwarder.files.config import LinesConfig
from forwarder.files.log_follower import LogFollower, State
from forwarder.plugin import SourceContext

POLL_INTERVAL = 0.275  # a steady cost is mostly by the round, and most lines may wait 0.3 s
_POLL_INTERVAL_FOR_KATIB = 0.1  # its controller races a trial's last line
_BUSY_ROUND = 0.1  # seconds of reading between commits
_LAST_READS = 3.0

_reports_to_katib = attrgetter("origin.katib")
_read_at = attrgetter("read_at")

FollowerT = TypeVar("FollowerT", bound=LogFollower)


class Scheduler(Generic[FollowerT]):
    """Runs a source's followers. `discover` adds and refreshes them; it is called very often."""

    def __init__(
        self, config: LinesConfig, context: SourceContext, discover: Callable[[float], None]
    ) -> None:
        self.followers: dict[str, FollowerT] = {}
        self.unlisted: set[str] = set()  # folders that could not be listed, which fail a `once` run
        self.on_done: Callable[[FollowerT], None] = lambda follower: None
        self._config, self._context, self._discover = config, context, discover

    def run(self) -> None:
        context = self._context
        while not context.stopping:
            started = time.monotonic()
            more, waiting = self.run_round(started)
            if context.once and not more and self._is_all_read(waiting):
                break
            if more:
                context.commit()
            elif any(follower.state is State.BLOCKED for follower in waiting):
                context.pause(POLL_INTERVAL)
            else:
                context.commit()
                time.sleep(max(0.0, started + self._interval() - time.monotonic()))
        self._stop()

    def _interval(self) -> float:
        for_katib = any(map(_reports_to_katib, self.followers.values()))
        return _POLL_INTERVAL_FOR_KATIB if for_katib else POLL_INTERVAL

    def run_round(self, now: float) -> tuple[bool, list[FollowerT]]:
        """Whether more can be read at once, and the followers that were polled."""
        self._discover(now)
        due = busy = [follower for follower in self.followers.values() if follower.is_due()]
        due.sort(key=_read_at)  # so that scarce room goes to each log in turn
        deadline = now + _BUSY_ROUND
        while busy and now < deadline:
            busy = [follower for follower in busy if self.poll(follower)]
            now = time.monotonic()
        if due or self._context.stats.backlog_bytes:
            self.clean_up(due)
        return bool(busy), due

    def clean_up(self, polled: list[FollowerT]) -> None:
        for follower in polled:
            if follower.state is State.DONE and self.followers.get(follower.key) is follower:
                self.on_done(self.followers.pop(follower.key))
                follower.close()
        behind = [follower for follower in polled if follower.state is not State.IDLE]
        self._context.stats.backlog_bytes = sum(follower.files.unread for follower in behind)
        self._cap_deleted_files(behind)

    def poll(self, follower: FollowerT) -> bool:
        now = time.monotonic()
        self._discover(now)  # a short-lived pod's file cannot wait for the end of a long round
        return follower.poll(now)

    def _is_all_read(self, waiting: list[FollowerT]) -> bool:
        return not any(
            f.state is State.BLOCKED or (f.files.unread and f.state is not State.PARKED)
            for f in waiting
            if not f.failed
        )

    def _cap_deleted_files(self, followers: list[FollowerT]) -> None:
        held = {follower: follower.files.held_deleted() for follower in followers}
        sizes = {
            follower: sum(f.checkpoint.size for f in files) for follower, files in held.items()
        }
        while sum(sizes.values()) > self._config.max_deleted_size:
            largest = max(sizes, key=sizes.__getitem__)
            oldest = held[largest].pop(0)
            sizes[largest] -= oldest.checkpoint.size
            advice = "it was deleted, and max_deleted_size is reached; speed up the slowest sink"
            largest.files.abandon(oldest, advice)

    def _stop(self) -> None:
        """Reads what would be gone by the next start."""
        context = self._context
        finished = context.once and not context.stopping
        deadline = time.monotonic() + _LAST_READS
        if not finished:
            self._discover(float("inf"))
        busy = list(self.followers.values())
        while busy and (now := time.monotonic()) < deadline:
            busy = [
                follower
                for follower in busy
                if follower.poll(now, stopping=True) and follower.is_about_to_vanish
            ]
        failed = sorted(self.unlisted)
        for follower in self.followers.values():
            for file in follower.files.held_deleted():
                follower.files.abandon(file, "it was deleted, and the forwarder is stopping")
            if follower.failed:
                failed.append(str(follower.origin.path))
            elif follower.state is not State.DONE and (finished or context.runtime.temporary):
                follower.flush()
            if follower.files.changed:
                follower.stage([])
        if failed and finished:
            raise ForwarderError(f"could not read {', '.join(failed[:5])}; see the warnings above")

    def close(self) -> None:
        for follower in self.followers.values():
            follower.close()
