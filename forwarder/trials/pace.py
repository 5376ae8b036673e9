"""How often a run shows that it is alive, and so how long a silence means that it has hung."""

import msgspec

from forwarder.model.times import SECOND

_USUAL_INTERVALS = 4
_LONGEST_PAUSES = 1.5
_LEAST_SILENCE = 10 * SECOND
_LEAST_INTERVALS = 3
_RECENT = 50  # the usual interval follows about this many of the latest
# Writers of event files flush every two minutes, so a sample may be that old when it arrives.
_MAX_DELAY = 130 * SECOND


class Pace(msgspec.Struct, omit_defaults=True):
    """It is stored. Times are in nanoseconds."""

    last_ns: int = 0
    intervals: int = 0
    usual: int = 0
    longest: int = 0
    heard_ns: int = 0  # when the last sign arrived
    live_arrivals: int = 0  # how many arrived while the run went on, as against being read later

    def note(self, times: list[int], heard_ns: int) -> None:
        """Takes the times of signs of life that arrived together."""
        was_live = self.last_ns and self.heard_ns - self.last_ns < _MAX_DELAY
        # They were written since the last arrival, and are not the rest of a backlog.
        if (
            was_live
            and heard_ns > self.heard_ns
            and max(times) > max(self.last_ns, self.heard_ns - SECOND)
        ):
            self.live_arrivals += 1
            self.longest = max(self.longest, min(heard_ns - self.last_ns, _MAX_DELAY))
        self.heard_ns = heard_ns
        # This runs for every sample, so it calls neither `min` nor `max`.
        last_ns, count, usual, longest = self.last_ns, self.intervals, self.usual, self.longest
        for time_ns in sorted(times):
            if time_ns > last_ns:
                if last_ns > 0:
                    interval, count = time_ns - last_ns, count + 1
                    usual += (interval - usual) // (count if count < _RECENT else _RECENT)
                    if interval > longest:
                        longest = interval
                last_ns = time_ns
        self.last_ns, self.intervals, self.usual, self.longest = last_ns, count, usual, longest

    def patience(self, *, buffered: bool = False) -> int | None:
        """The longest silence that is no stall, or None while too little is known."""
        if self.intervals < _LEAST_INTERVALS:
            return None
        least = _MAX_DELAY if buffered and not self.live_arrivals else _LEAST_SILENCE
        return max(least, _USUAL_INTERVALS * self.usual, int(_LONGEST_PAUSES * self.longest))
