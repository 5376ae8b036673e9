"""The one budget for all that the agent holds in memory on behalf of its inputs."""

import threading
from collections.abc import Hashable

BUDGET = 48 << 20
LOGS_SHARE = 1 / 3  # so that logs give way before sinks do


class MemoryBudget:
    """Adds up what logs, sinks and connections hold, so that it cannot grow with their number.

    Nobody waits for it. A holder that finds it spent goes on with the least that it can: a log
    keeps its decoder on disk, a sink sends one batch at a time, and a Forward server reads only
    its largest unfinished frame.
    """

    def __init__(self, limit: int = BUDGET) -> None:
        self.limit, self.used = limit, 0
        self._held: dict[Hashable, int] = {}
        self._lock = threading.Lock()

    def hold(self, holder: Hashable, size: int) -> None:
        """Records how many bytes `holder` has now. With none, it is forgotten."""
        if self._held.get(holder, 0) == size:
            return
        with self._lock:
            self.used += size - self._held.pop(holder, 0)
            if size:
                self._held[holder] = size

    def is_spent(self, share: float = 1.0) -> bool:
        """Whether more than `share` of it is in use. Those with a smaller share give way first."""
        return self.used > self.limit * share
