"""Records as dockerd 20.10 sends them with `--log-driver fluentd`."""

import pytest

from forwarder.forward.entries import Entry
from forwarder.forward.frames import Frame
from forwarder.journal.reader import JournalReader
from forwarder.journal.segments import Position
from forwarder.sources.forward import docker
from forwarder.sources.forward.intake import Intake
from tests.lines.test_traces import PYTHON
from tests.support.batches import TIME_NS


def line(log, source="stdout", container="a", **more):
    return {
        "container_id": container * 64,
        "container_name": "/fit",
        "source": source,
        "log": log,
        **more,
    }


def part(log, ordinal, last, **more):
    marks = {"partial_id": "7", "partial_ordinal": str(ordinal), "partial_last": last}
    return line(log, partial_message="true", **marks, **more)


@pytest.fixture
def send(source_context):
    """Each call is a new start of the source. It returns all the records so far."""
    store = source_context.runtime.store
    store.open_cursors({"out": "logs"})

    def send(*records):
        intake = Intake(source_context, trusted=False)
        entries = [Entry(TIME_NS, record, 100) for record in records]
        intake.add(Frame(tag="fit", entries=entries, ack=b""), "dockerd")
        intake.flush()
        store.commit()
        reader = JournalReader(store.journals["logs"], Position())
        frames = list(iter(reader.read, None))
        reader.close()
        return [record for frame in frames for _, record in frame.batch.records()]

    return send


def test_a_record_keeps_the_drivers_keys_and_its_stream_counts(send):
    sent = line("up"), line("oops", "stderr", team="ml"), line('{"level": "info"}', "stderr")
    assert send(*sent) == [
        record | {"stream": record["source"], "severity": severity}
        for record, severity in zip(sent, ["INFO", "ERROR", "INFO"], strict=True)
    ]


def test_parts_and_traces_join_for_each_container_and_across_a_restart(send):
    trace = [line(text, "stderr", "b") for text in PYTHON.split("\n")]
    assert send(part("lo", 1, "false"), *trace[:2]) == []
    records = send(part("ng", 2, "true"), *trace[2:], line("INFO on", "stderr", "b"))
    assert [record["log"] for record in records] == ["long", PYTHON, "INFO on"]
    assert not any(key.startswith("partial") for record in records for key in record)
    assert send() == records


def test_past_the_limit_on_containers_the_oldest_unfinished_line_goes_out(send, monkeypatch):
    monkeypatch.setattr(docker, "_MAX_CONTAINERS", 2)
    records = send(*(part(name, 1, "false", container=name) for name in "abc"))
    assert [record["log"] for record in records] == ["a"]


def test_a_binary_twin_of_the_id_stops_no_other_record(send):
    records = send(line("odd") | {b"container_id": 5}, line("next"))
    assert [record["log"] for record in records] == ["odd", "next"]
