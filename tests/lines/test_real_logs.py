"""Logs of real programs give their records, whole and however they are cut."""

import json
import random
import re

import pytest
import yaml

from forwarder.lines import scanning, traces
from forwarder.lines.options import LineOptions
from forwarder.lines.trace_rules import RULES
from tests.support.batches import cri
from tests.support.decoding import cut, decode
from tests.support.line_cases import MORE_CASES
from tests.support.programs import CASES

CRASHES = yaml.safe_load((CASES / "crashes/expected.yaml").read_text())
JOINED = {
    "atexit": [["ERROR", None, "Exception ignored", "OSError"]],
    "caught": [["ERROR", None, "Traceback", "ZeroDivisionError"]],
    "cuda_oom": [["ERROR", 1, "Traceback", "CUDA out of memory"]],
    "dataloader_raise": [["ERROR", None, "Traceback", "img_0004.jpg"]],
    "group": [["ERROR", None, "Exception Group", "+-----"]],
    "lightning_crash": [["ERROR", None, "Traceback", "bad batch"]],
    "loguru": [["ERROR", None, "step failed", "ZeroDivisionError"]],
    "nccl_timeout": [["ERROR", None, "terminate called", "frame #2"]],
    "optuna": [["ERROR", None, "Traceback", "diverged"]],
    "rich": [["ERROR", None, "Traceback", "ZeroDivisionError"]],
    "segv": [["ERROR", None, "Fatal Python error: Segmentation fault", "Extension modules"]],
    "torchrun_hang": [["ERROR", 0, "Traceback", "Timed out"], ["ERROR", None, "failed", "====="]],
    "torchrun_raise": [
        ["ERROR", 1, "Traceback", "bad shard"],
        ["ERROR", 0, "Traceback", "Connection closed"],
        ["ERROR", None, "failed", "====="],
    ],
}
LOGS = {f"crashes/{name}": joined for name, joined in CRASHES.items()} | {
    f"training/{path.stem}": JOINED.get(path.stem, [])
    for path in sorted(CASES.glob("training/*.log"))
}
# A letter for each record's severity.
SEVERITIES = {
    "cuda_oom": "IEW",
    "dataloader_raise": "IIEI",
    "hf": "I" * 20,
    "lightgbm": "IIIIIIIWIIWIWIWIWIII",
    "loguru": "DIIWIEC",
    "loguru_json": "DIIWIEC",
    "optuna": "IIIWEWIII",
    "rich": "IWEIIE",
    "structlog_json": "DIWIEC",
    "tqdm": "II",
    "xgboost": "WWWWIIIII",
}


def log(name):
    return (CASES / f"{name}.log").read_bytes()


def rows(data):
    return [line.split(b" ", 3) for line in data.split(b"\n")[:-1]]


def in_fragments(data, size):
    return b"".join(
        b" ".join((time, stream, flag if at + size >= len(text) else b"P", text[at : at + size]))
        + b"\n"
        for time, stream, flag, text in rows(data)
        for at in range(0, len(text) or 1, size)
    )


def as_docker(data):
    return "".join(
        json.dumps(
            {
                "log": text.decode(errors="replace") + "\n" * (flag == b"F"),
                "stream": stream.decode(),
                "time": time.decode(),
            }
        ).replace('"log": ', '"log":')
        + "\n"
        for time, stream, flag, text in rows(data)
    ).encode()


@pytest.mark.parametrize("name", LOGS)
def test_each_crash_is_one_record_with_its_reason(name):
    joined = [r for r in decode(log(name)).records if "\n" in r.get("message", "")]
    assert len(joined) == len(LOGS[name])
    for record, (severity, rank, first, last) in zip(joined, LOGS[name], strict=True):
        lines = record["message"].split("\n")
        assert (record["severity"], record.get("rank")) == (severity, rank)
        assert first in lines[0]
        assert last in lines[-1]


@pytest.mark.parametrize("name", SEVERITIES)
def test_each_record_has_its_severity(name):
    severities = decode(log(f"training/{name}")).severities
    assert "".join(severity[0] for severity in severities) == SEVERITIES[name]


@pytest.mark.parametrize("name", ["lightning_default", "lightning_tqdm"])
def test_a_healthy_lightning_run_has_no_error_once_stderr_is_info(name):
    assert "ERROR" in decode(log(f"training/{name}")).severities
    assert "ERROR" not in decode(log(f"training/{name}"), options=LineOptions("INFO")).severities


@pytest.mark.parametrize("name", LOGS)
def test_the_records_are_the_same_at_every_kind_of_boundary(name):
    data = log(name)
    whole = decode(data).records
    points = random.Random(name).sample(range(len(data)), 20)
    assert decode([line + b"\n" for line in data.split(b"\n")[:-1]], restart=True).records == whole
    assert decode(cut(data, points), restart=True).records == whole
    assert decode(cut(in_fragments(data, 61), points), restart=True).records == whole
    if name != "training/tqdm_cut_bar":  # its fragments share a character, which JSON cannot hold
        assert decode(cut(as_docker(data), points)).records == whole


def test_the_quick_checks_change_no_record(monkeypatch):
    """Each line is also tried right after a warning and an error, where it might join."""
    texts = {text.decode(errors="replace") for name in LOGS for *_, text in rows(log(name))}
    texts |= {line.split(" ", 2)[2] for case in MORE_CASES for line in case["input"]}
    texts |= {line for rule in RULES for line in rule.example.split("\n")}
    data = cri(*(line for text in sorted(texts) for line in ("ERROR a", text, "WARN b", text)))
    data += b"".join(map(log, LOGS))
    quick = decode(data).records
    clue = scanning._clue
    monkeypatch.setattr(traces, "may_matter", re.compile("").match)
    monkeypatch.setattr(scanning, "_clue", lambda answer, *_: (clue(answer)[0], *[True] * 4))
    assert decode(data).records == quick
