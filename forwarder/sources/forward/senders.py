"""The open connections, and the bounds on their number, their memory and their silence."""

import selectors
import time
from collections.abc import Iterator

from forwarder.errors import describe
from forwarder.plugin import Context
from forwarder.sources.forward.config import ForwardConfig
from forwarder.sources.forward.listener import Listener
from forwarder.sources.forward.sender import Sender

_ACCEPTS_PER_TURN = 64
_HANDSHAKE_TIMEOUT = 30.0
_STALL_TIMEOUT = 60.0  # in the middle of a frame
_REPLACEABLE_AFTER = 1.0
_SMALL_FRAME = 1 << 15  # this much is read from anyone at any time
_PACE_PERIOD = 5.0
_MIN_PACE = 1 << 18  # bytes in that period, from the one sender that others wait for


class Senders:
    """When unfinished frames together pass `max_frame_size`, only the largest goes on."""

    def __init__(self, listener: Listener, config: ForwardConfig, context: Context) -> None:
        self._listener, self._config, self._context = listener, config, context
        self._selector = selectors.DefaultSelector()
        self._events: dict[Sender, int] = {}
        self._accepting = False
        self._accept_after = 0.0
        self._buffered = 0
        self._leader: Sender | None = None
        self._leader_target, self._leader_due = 0, 0.0  # how much it must hold, and by when

    def __iter__(self) -> Iterator[Sender]:
        return iter(list(self._events))

    def ready(self, timeout: float) -> list[Sender]:
        self._choose_leader()
        self._update_events()
        keys = [key for key, _ in self._selector.select(timeout)]
        ready = [key.data for key in keys if key.data]
        now = time.monotonic()
        for sender in ready:  # the wait for a full journal is not their silence
            sender.heard = now
        self._drop_stalled(now, set(ready))
        if len(ready) < len(keys):
            self._accept(now)
        return [sender for sender in ready if sender in self._events]

    def may_read(self, sender: Sender) -> bool:
        return (
            self._buffered <= self._config.max_frame_size
            or sender is self._leader
            or sender.reader.buffered < _SMALL_FRAME
        )

    def count_buffered(self, change: int) -> None:
        self._buffered += change

    def _choose_leader(self) -> None:
        self._buffered = sum(sender.reader.buffered for sender in self._events)
        if self._buffered <= self._config.max_frame_size:
            self._leader = None
            return
        leader = max(self._events, key=lambda sender: sender.reader.buffered)
        size, wanted = leader.reader.buffered, self._leader_target
        if leader is not self._leader or not wanted - _MIN_PACE <= size < wanted:
            self._leader, self._leader_target = leader, size + _MIN_PACE
            self._leader_due = time.monotonic() + _PACE_PERIOD

    def _update_events(self) -> None:
        now = time.monotonic()
        for sender, before in self._events.items():
            if sender.wants_to_write:  # one that takes no acks is not read from
                wanted = selectors.EVENT_WRITE
            else:
                wanted = selectors.EVENT_READ if self.may_read(sender) else 0
            if not before:
                sender.heard = now
            if wanted != before:
                if before:
                    self._selector.unregister(sender.socket)
                if wanted:
                    self._selector.register(sender.socket, wanted, sender)
                self._events[sender] = wanted
        accepting = now >= self._accept_after
        if accepting and not self._accepting:
            self._selector.register(self._listener.socket, selectors.EVENT_READ)
        elif self._accepting and not accepting:
            self._selector.unregister(self._listener.socket)
        self._accepting = accepting

    def _drop_stalled(self, now: float, ready: set[Sender]) -> None:
        for sender in self._events.keys() - ready:
            if not sender.is_established and now - sender.opened > _HANDSHAKE_TIMEOUT:
                self.drop(sender, "stalled", "it did not finish the handshake")
            elif sender.reader.buffered and now - sender.heard > _STALL_TIMEOUT:
                self.drop(sender, "stalled", "it fell silent in the middle of a frame")
            elif sender is self._leader and now > self._leader_due:
                self.drop(sender, "stalled", "it kept others waiting with an unfinished frame")

    def _accept(self, now: float) -> None:
        for turn in range(_ACCEPTS_PER_TURN):
            is_full = len(self._events) >= self._config.max_connections
            # Only the first is known to be waiting, so only it may cost another its place.
            if is_full and (turn or not self._make_room(now)):
                return
            try:
                sender = self._listener.accept()
            except OSError as error:
                self._context.warn("cannot_accept", f"senders wait: {describe(error)}")
                self._accept_after = now + _REPLACEABLE_AFTER
                return
            if sender is None:
                return
            self._events[sender] = 0

    def _make_room(self, now: float) -> bool:
        self._context.warn(
            "too_many_connections",
            f"{len(self._events)} connections are open, so new ones replace idle ones, or wait; "
            "raise `max_connections`",
        )
        idle = [sender for sender in self._events if now - sender.heard > _REPLACEABLE_AFTER]
        if not idle:
            self._accept_after = now + _REPLACEABLE_AFTER / 4
            return False
        self.drop(min(idle, key=lambda sender: (sender.has_sent, sender.heard)))
        return True

    def drop(self, sender: Sender, reason: str | None = None, problem: str = "") -> None:
        if reason:
            self._context.warn(reason, f"closed the connection from {sender.name}: {problem}")
        if self._events.pop(sender):
            self._selector.unregister(sender.socket)
        sender.socket.close()

    def close(self) -> None:
        for sender in self:
            self.drop(sender)
        self._selector.close()
