"""CPU, delay and memory at a steady 1,000 lines a second, and with nothing to read."""

import json
import random
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from statistics import median, quantiles

from benchmarks import agents, workloads
from benchmarks.backlog import Agent
from benchmarks.receiver import Receiver

_PODS, _BUSY_PODS, _RATE = 110, 20, 1000
_WARM_UP = 4.0
_SECONDS = 25.0


def _measure(agent: Agent, rate: int) -> tuple[float, float, float, float]:
    """Percent of a core, p50 and p99 from write to receipt in milliseconds, and MiB."""
    rng = random.Random(0)
    with ExitStack() as stack:
        root = stack.enter_context(agents.scratch())
        paths = [workloads.log_path(root, pod) for pod in range(_PODS)]
        files = [stack.enter_context(path.open("ab", buffering=0)) for path in paths]
        receiver = stack.enter_context(Receiver(timed=True))
        running = stack.enter_context(agent(root, receiver.port))
        time.sleep(_WARM_UP)
        cpu_before, started, total = running.cpu_seconds(), time.monotonic(), int(rate * _SECONDS)
        for index in range(total):
            time.sleep(max(0.0, started + index / rate - time.monotonic()))
            payload = json.loads(workloads.json_record(rng, index)[0][1]) | {"sent": time.time()}
            line = f"{workloads.cri_time(time.time_ns())} stdout F {json.dumps(payload)}\n"
            files[index % _BUSY_PODS].write(line.encode())
        time.sleep(max(0.0, started + _SECONDS - time.monotonic()))
        share = 100 * (running.cpu_seconds() - cpu_before) / (time.monotonic() - started)
        running.wait_until(lambda: receiver.count >= total, 30)
        if receiver.count != total:
            raise RuntimeError(f"{receiver.count} records arrived, but {total} were written")
        cuts = quantiles(receiver.delays, n=100) if total else [0.0] * 99
        return share, cuts[49] * 1000, cuts[98] * 1000, running.memory_mib()


def _medians(rate: int, runs: int) -> Iterator[tuple[str, list[float]]]:
    contenders: dict[str, Agent] = {"forwarder": agents.forwarder}
    if agents.FLUENT_BIT:
        contenders["Fluent Bit, polling"] = partial(agents.fluent_bit, polling=True)
        contenders["Fluent Bit, inotify"] = agents.fluent_bit
    results = [[_measure(agent, rate) for agent in contenders.values()] for _ in range(runs)]
    for name, own in zip(contenders, zip(*results, strict=True), strict=True):
        yield name, [median(column) for column in zip(*own, strict=True)]


def steady(size: int, runs: int) -> Iterator[str]:
    yield "| 1,000 lines/s over 20 of 110 pods | Share of a core | Delay p50 / p99 | Memory |"
    yield "|---|---|---|---|"
    for name, (share, p50, p99, memory) in _medians(_RATE, runs):
        yield f"| {name} | {share:.2f}% | {p50:.0f} / {p99:.0f} ms | {memory:.0f} MiB |"


def idle(size: int, runs: int) -> Iterator[str]:
    yield "| 110 quiet pods | Share of a core | Memory |\n|---|---|---|"
    for name, (share, _, _, memory) in _medians(0, 1):
        yield f"| {name} | {share:.2f}% | {memory:.0f} MiB |"
