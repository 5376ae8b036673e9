"""Seeded container output. A workload makes one record's CRI lines at a time."""

import json
import random
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

Line = tuple[str, str]  # "stdout F", and the text
Workload = Callable[[random.Random, int], list[Line]]

METRIC_NAMES = ["loss", "accuracy"]
_WORDS = [
    "request",
    "shard",
    "worker",
    "loaded",
    "batch",
    "checkpoint",
    "from",
    "to",
    "the",
    "cache",
    "tensor",
    "queue",
    "saved",
    "node",
    "gradient",
    "reading",
    "finished",
    "started",
    "bytes",
    "replica",
    "parameter",
    "sync",
    "dataset",
    "epoch",
    "file",
]
_START = 1_767_607_200


def _words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(_WORDS, k=count))


def _payload(rng: random.Random, index: int) -> dict[str, object]:
    payload: dict[str, object] = {
        "timestamp": cri_time((_START * 1000 + index) * 10**6),
        "severity": rng.choices(["INFO", "DEBUG", "WARNING", "ERROR"], [80, 14, 5, 1])[0],
        "filename": rng.choice(["run.py", "data.py", "model.py"]),
        "lineno": rng.randrange(1000),
        "message": _words(rng, 11),
        "trial_id": f"t-{rng.randrange(100)}",
        "n": index,
        "elapsed": round(rng.random() * 100, 4),
    }
    if rng.random() < 0.25:
        payload["context"] = {"rank": rng.randrange(8), "tags": ["gpu", "train"]}
    return payload


def json_record(rng: random.Random, index: int) -> list[Line]:
    return [("stdout F", json.dumps(_payload(rng, index)))]


def text_record(rng: random.Random, index: int) -> list[Line]:
    level = rng.choices(["INFO", "DEBUG", "WARNING", "ERROR"], [80, 14, 5, 1])[0]
    clock = f"2026-01-05 10:{index // 60_000 % 60:02d}:{index // 1000 % 60:02d},{index % 1000:03d}"
    text = rng.choice(
        [
            f"{clock} {level} {_words(rng, 12)} {index}",
            f"{clock} - train - {level} - {_words(rng, 10)} {index}",
            f"{_words(rng, 16)} {index}",
        ]
    )
    # On stderr, an ERROR line would join a traceback that follows it, and the count would be off.
    return [("stderr F" if rng.random() < 0.1 and level != "ERROR" else "stdout F", text)]


def metric_record(rng: random.Random, index: int) -> list[Line]:
    return [
        ("stdout F", f"step={index} loss={rng.random():.5f} accuracy={rng.random():.4f} lr=3e-4")
    ]


def traceback_record(rng: random.Random, index: int) -> list[Line]:
    lines = ["Traceback (most recent call last):"]
    for _ in range(3):
        lines.append(f'  File "/app/{rng.choice(_WORDS)}.py", line {rng.randrange(999)}, in step')
        lines.append(f"    {rng.choice(_WORDS)} = {rng.choice(_WORDS)}(batch)")
    return [("stderr F", line) for line in (*lines, f"ValueError: bad batch {index}")]


def mixed_record(rng: random.Random, index: int) -> list[Line]:
    """By lines: 60% JSON, 30% text, 8% metrics and 2% tracebacks, which have eight lines."""
    kinds = [json_record, text_record, metric_record, traceback_record]
    return rng.choices(kinds, [60, 30, 8, 2 / 8])[0](rng, index)


def _json_with(key: str, value: object) -> Workload:
    return lambda rng, index: [("stdout F", json.dumps(_payload(rng, index) | {key: value}))]


def other_level_record(rng: random.Random, index: int) -> list[Line]:
    payload = _payload(rng, index)
    payload["level"] = str(payload.pop("severity")).lower()
    return [("stdout F", json.dumps(payload))]


def fragmented_record(rng: random.Random, index: int) -> list[Line]:
    text = json.dumps(_payload(rng, index))
    return [("stdout P", text[:100]), ("stdout F", text[100:])]


MAIN: dict[str, Workload] = {"JSON": json_record, "text": text_record, "mix": mixed_record}
SLOW: dict[str, Workload] = {
    "JSON with `level`": other_level_record,
    "NaN": _json_with("grad", float("nan")),
    "big integers": _json_with("seed", 2**64 + 1),
    "fragments": fragmented_record,
    "tracebacks": traceback_record,
    "metric lines": metric_record,
}


def cri_time(time_ns: int) -> str:
    """As containerd writes it, without trailing zeros."""
    seconds, nanoseconds = divmod(time_ns, 10**9)
    clock = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds))
    return f"{clock}.{nanoseconds:09d}".rstrip("0").rstrip(".") + "Z"


def log_path(root: Path, pod: int) -> Path:
    folder = root / f"ml_trial-{pod}_{pod:08x}-1111-2222-3333-444444444444" / "train"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / "0.log"


def _records(workload: Workload, seed: int) -> Iterator[list[Line]]:
    rng = random.Random(seed)
    index = 0
    while True:
        yield workload(rng, index)
        index += 1


def write_backlog(root: Path, workload: Workload, lines: int, pods: int) -> tuple[int, int]:
    """About `lines` lines over that many pods. Returns the exact lines and records."""
    total_lines = total_records = 0
    for pod in range(pods):
        rng, records = random.Random(-pod), _records(workload, pod)
        now, written = _START * 10**9, 0
        with log_path(root, pod).open("w") as file:
            while written < lines // pods:
                for record in islice(records, min(50, lines // pods - written)):
                    now += rng.randrange(1, 2_000_000)
                    stamp = cri_time(now)
                    file.writelines(f"{stamp} {kind} {text}\n" for kind, text in record)
                    written += len(record)
                    total_records += 1
        total_lines += written
    return total_lines, total_records
