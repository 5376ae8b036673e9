"""Wherever Katib's own collectors give an observation, we give the same."""

import json
import math
import random
import re
import time
from datetime import datetime

import pytest
from msgspec.structs import replace

from forwarder.cli.collect.job import collect
from forwarder.katib.collector.event_reader import EventsReader
from forwarder.katib.collector.sidecar import Options, Sidecar
from forwarder.katib.observation import Observation
from forwarder.lines.decoder import LineDecoder
from forwarder.lines.metrics.request import MetricRequest
from forwarder.model import KatibTrial, MetricBatch, Origin, PodRef
from forwarder.model.times import format_time
from tests.katib.conftest import Agent
from tests.katib.real_collectors import run_event_collector, run_file_collector
from tests.katib.shapes import SHAPES, Shape
from tests.support.programs import CASES
from tests.support.training_cases import TRAINING_CASES

PIECE = 16 << 10  # where a runtime cuts a long line


def settings(name, shape, names=("acc",)):
    collector = "file" if shape.is_json else "stdout"
    return KatibTrial.from_names(
        name,
        names,
        collector=collector,
        patterns=shape.filters,
        is_json=shape.is_json,
        waits_for_rows=True,
        job_kind="Job",
    )


def as_container_log(data):
    *lines, rest = data.split(b"\n")
    for line, end in [*((line, b"F") for line in lines), *[(rest, b"P")] * bool(rest)]:
        starts = range(0, len(line) or 1, PIECE)
        for start in starts:
            tag = end if start == starts[-1] else b"P"
            now = format_time(time.time_ns()).encode()
            yield b"%s stdout %s %s\n" % (now, tag, line[start : start + PIECE])


def through_the_sink(agent, trial, data):
    pod = PodRef(namespace="ml", name="p", uid=trial.name, container="main")
    origin = Origin(source="pods", pod=pod, katib=trial)
    in_a_file = trial.collector == "file"
    framing = "auto" if in_a_file else "container"
    decoder = LineDecoder(origin, MetricRequest.for_trial(trial), lambda *_: None, framing)
    chunks = [data] if in_a_file else as_container_log(data)
    batches = [batch for chunk in chunks for batch in decoder.feed(chunk, time.time_ns())]
    batches += decoder.finish(time.time_ns())
    agent.deliver(*(agent.numbered(b) for b in batches if isinstance(b, MetricBatch)))
    agent.drain(origin)


def through_our_collector(katib, trial, path):
    (path.parent / "1.pid").write_text("completed")
    options = Options(
        trial=replace(trial, collector="file"),
        database=katib.address,
        path=path,
        early_stopping_service="",
        poll_interval=0.01,
        timeout=0,
        wait_all=False,
    )
    Sidecar(options).run()


def through_katibs_sidecar(katib, trial, path):
    flags = ["-t", trial.name, "-m", ";".join(trial.metric_names), "-s-db", katib.address]
    flags += ["-path", path, "-format", "JSON" if trial.is_json else "TEXT"]
    run_file_collector(path.parent, *flags, "-f", ";".join(trial.patterns))


def summary(rows):
    """As the controller makes it from times and values, but of the finite numbers alone."""
    numbers = []
    for _, text in sorted(rows, key=lambda row: row[0]):
        if re.fullmatch(r"[-+.\deE]*\d[-+.\deE]*", text) and not re.match("[-+]?[eE]", text):
            numbers += filter(math.isfinite, [float(text)])
    return (min(numbers), max(numbers), numbers[-1]) if numbers else None


def observed(katib, trial, name="acc"):
    return summary([(row[1], row[3]) for row in katib.table if (row[0], row[2]) == (trial, name)])


@pytest.fixture
def agent(sink_context, katib):
    made = Agent(sink_context, katib.address)
    yield made
    made.sink.close()


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    return tmp_path / "metrics.log"


def test_every_way_of_reporting_gives_each_shape_its_figures(agent, katib, path, capfd):
    for name, shape in SHAPES.items():
        path.write_bytes(shape.text.encode())
        through_the_sink(agent, settings(f"sink: {name}", shape), shape.text.encode())
        through_our_collector(katib, settings(f"collector: {name}", shape), path)
        if not shape.is_json:
            for _ in range(2):
                collect(
                    [str(path)], ["acc"], "json", katib.address, f"collect: {name}", shape.filters
                )
            assert len(katib.rows(f"collect: {name}")) == len(katib.rows(f"sink: {name}")), name
    found = {trial: observed(katib, trial) for trial in {row[0] for row in katib.table}}
    assert found == {trial: SHAPES[trial.partition(": ")[2]].expected for trial in found}
    assert len(found) == sum(3 - shape.is_json for shape in SHAPES.values())


def test_a_pattern_with_a_step_is_the_filter_of_a_finished_run(katib, path, capfd):
    path.write_text("acc=0.9\n[7] acc is 0.4\n")
    collect([str(path)], ["acc"], "json", katib.address, "t", [r"\[(?P<step>\d+)\] (\w+) is (\S+)"])
    assert katib.values("t", "acc") == ["0.4"]


@pytest.mark.real
@pytest.mark.parametrize("name", SHAPES)
def test_the_figures_are_those_of_katibs_sidecar(katib, path, name):
    path.write_bytes(SHAPES[name].text.encode())
    through_katibs_sidecar(katib, settings("t", SHAPES[name]), path)
    assert observed(katib, "t") == SHAPES[name].expected


@pytest.mark.real
def test_a_nan_in_a_json_file_aborts_katibs_sidecar_but_not_us(agent, katib, path, capfd):
    text = '{"acc": "0.5"}\n{"acc": NaN}\n{"acc": "0.7"}\n'
    shape = Shape(text, (0.5, 0.7, 0.7), is_json=True)
    path.write_text(text)
    with pytest.raises(AssertionError, match="invalid character 'N'"):
        through_katibs_sidecar(katib, settings("katib", shape), path)
    through_the_sink(agent, settings("sink", shape), text.encode())
    through_our_collector(katib, settings("collector", shape), path)
    found = [observed(katib, trial) for trial in ("katib", "sink", "collector")]
    assert found == [None, shape.expected, shape.expected]


def compare(agent, katib, path, data, names, filters=()):
    """Returns how many of the metrics the sidecar found a number for."""
    data, names = b"always=1 always: 1\n" + data, ["always", *names]  # or it drops the others
    trial = settings("katib", Shape("", (0, 0, 0), filters), names)
    path.write_bytes(data)
    through_katibs_sidecar(katib, trial, path)
    through_the_sink(agent, replace(trial, name="sink"), data)
    through_our_collector(katib, replace(trial, name="collector"), path)
    theirs = {name: found for name in names if (found := observed(katib, "katib", name))}
    for ours in ("sink", "collector"):
        assert {name: observed(katib, ours, name) for name in theirs} == theirs
    return len(theirs) - 1


@pytest.mark.real
@pytest.mark.parametrize("filters", [(), (r"([\w/]+)['\"]?\s*[:=]\s*(-?[\d.]*\d)\b",)])
@pytest.mark.parametrize("log", TRAINING_CASES, ids=lambda p: p.stem)
def test_logs_of_real_frameworks(agent, katib, path, log, filters, capfd):
    data = log.read_bytes()
    if filters:  # a version number is no float to Go, nor to `summary`
        data = re.sub(rb"\d+(\.\d+){2,}", b"1", data)
    names = re.findall(rb"([\w-]{1,40})['\"]?\s*[:=]", data)
    names = [name.decode() for name in dict.fromkeys(names)]
    names = list({name.lower(): name for name in names if not name.isdigit()}.values())[:200]
    compare(agent, katib, path, data, names, filters)


@pytest.mark.real
@pytest.mark.parametrize("seed", range(5))
def test_random_lines(agent, katib, path, seed, capfd):
    chance, names = random.Random(seed), [f"m{number}" for number in range(150)]
    glue = [" ", " ", ", ", "\r", "\t", "/", "-", "|", "é", "\x1b[0m", "\v", "\u2003", "{", '"', ""]
    signs = ["=", "=", "=", " = ", ": ", "==", "=\r", "\u00a0="]
    numbers = ["{}", ".{}", "-0.{}", "{}.", "+{}e-2", "{}e", "1,{}", "{}e999", "0x{}", "٣{}", "-"]
    starts = ["", "", "", "  ", "[rank1]: ", "Traceback (most recent call last):\n  ", "{}", "{}"]
    lines = []
    for _ in range(400):
        line = chance.choice(starts).format(f"2026-01-05T10:00:{chance.randrange(60):02}Z ")
        for _ in range(chance.randrange(1, 6)):
            line += chance.choice(names) + chance.choice(signs)
            line += chance.choice(numbers).format(chance.randrange(1000)) + chance.choice(glue)
        lines.append(line)
    assert compare(agent, katib, path, "\n".join(lines).encode(), names) > 100


@pytest.mark.real
def test_event_files():
    """Katib keeps whole seconds, and prints some values as 32-bit floats."""
    asked = {
        "keras": ["train/epoch_loss", "validation/epoch_loss", "validation/epoch_acc"],
        "tensorboardx": ["train/accuracy", "test/accuracy", "loss"],
        "tf1": ["eval/Exact-matching", "Exact"],
    }
    requests = [(str(CASES / "events" / folder), names) for folder, names in asked.items()]
    outputs = run_event_collector(json.dumps(requests)).splitlines()
    for (folder, names), output in zip(requests, outputs, strict=True):
        trial = KatibTrial.from_names("t", names, collector="tfevents", path=folder)
        observation = Observation()
        for batch in EventsReader(folder).read(final=True):
            observation.add(replace(batch, origin=replace(batch.origin, katib=trial)))
        for name in names:
            rows = [(datetime.fromisoformat(at), v) for at, n, v in json.loads(output) if n == name]
            assert observation.summaries()[name] == pytest.approx(summary(rows), rel=1e-7), name
