"""Sorts the agent's components into sources, sinks and other parts, as users know them.

The built-in readers of the metric journal are sinks only inside the agent. Shown among the user's
own, they would add to every sum over sinks.
"""

from typing import NamedTuple, Self

from forwarder.telemetry import BUILT_IN, Stats, Telemetry


class Roles(NamedTuple):
    sources: list[Stats]
    sinks: list[Stats]
    parts: list[Stats]

    @classmethod
    def of(cls, telemetry: Telemetry) -> Self:
        by_role: dict[str, list[Stats]] = {"source": [], "sink": [], "part": []}
        for stats in list(telemetry.stats.values()):
            by_role[role_and_name(stats)[0]].append(stats)
        return cls(*by_role.values())


def role_and_name(stats: Stats) -> tuple[str, str]:
    if stats.is_part:
        return "part", stats.name.removeprefix(BUILT_IN)
    return stats.role, stats.name
