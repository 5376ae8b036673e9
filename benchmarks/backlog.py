"""Lines per CPU-second and peak memory on a backlog, start-up included."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import agents, workloads
from benchmarks.receiver import Receiver

Agent = Callable[[Path, int], AbstractContextManager[agents.Running]]
PODS = 20


class Cost(NamedTuple):
    rate: float
    peak_mib: float

    def __str__(self) -> str:
        return f"{self.rate / 1000:.0f}k ({self.peak_mib:.0f} MiB)"


def drain(agent: Agent, root: Path, lines: int, expected: int) -> Cost:
    with Receiver() as receiver, agent(root, receiver.port) as running:
        running.wait_until(lambda: receiver.count >= expected)
        time.sleep(1)  # so that work which trails the last record, and any repeat, is counted
        if receiver.count != expected:
            raise RuntimeError(f"{receiver.count} records arrived, but {expected} were written")
        return Cost(lines / running.cpu_seconds(), running.memory_mib())


def _median(costs: list[Cost]) -> Cost:
    return Cost(median(cost.rate for cost in costs), max(cost.peak_mib for cost in costs))


def compare(
    name: str,
    workload: workloads.Workload,
    size: int,
    runs: int,
    pods: int = PODS,
    peer: bool = True,
) -> str:
    """The two take turns, so that the machine's noise falls on both."""
    forwarder = partial(agents.forwarder, metrics=name not in ("JSON", "text"))
    ours, theirs = [], []
    with agents.scratch() as root:
        lines, records = workloads.write_backlog(root, workload, size, pods)
        for _ in range(runs):
            ours.append(drain(forwarder, root, lines, records))
            if peer and agents.FLUENT_BIT:
                # Fluent Bit sends each line of a traceback as a record.
                joined = records if workload is workloads.fragmented_record else lines
                theirs.append(drain(agents.fluent_bit, root, lines, joined))
    return row(name, ours, theirs)


def row(name: str, ours: list[Cost], theirs: list[Cost]) -> str:
    if not theirs:
        return f"| {name} | {_median(ours)} | | |"
    ratio = _median(ours).rate / _median(theirs).rate
    return f"| {name} | {_median(ours)} | {_median(theirs)} | {ratio:.1f}x |"


_HEADER = (
    "| Lines per CPU-second (peak memory) | forwarder | Fluent Bit | Ratio |\n|---|---|---|---|"
)


def throughput(size: int, runs: int) -> Iterator[str]:
    yield _HEADER
    for name, workload in workloads.MAIN.items():
        yield compare(name, workload, size, runs)


def slow_paths(size: int, runs: int) -> Iterator[str]:
    yield _HEADER
    for name, workload in workloads.SLOW.items():
        yield compare(name, workload, size // 2, 1)


def scale(size: int, runs: int) -> Iterator[str]:
    yield _HEADER
    yield compare("mix, 10 times the lines", workloads.mixed_record, size * 10, 1, peer=False)
    yield compare("mix, 1,100 containers", workloads.mixed_record, size, 1, pods=1100)
