import json
import os
import pty

import pytest

from forwarder.plugin import Retry
from forwarder.sinks.file import FileSink, FileSinkConfig
from tests.support.batches import TIME, append, container_log, cri, log_batch
from tests.support.process import cli, read_jsonl

LINE = '{"message": "parsing hyperparameters", "severity": "DEBUG", "trial_id": "t-1"}'


@pytest.fixture
def agent(forwarder, tmp_path):
    append(container_log(tmp_path / "pods"), cri(LINE, "ERROR \x1b]0;title\x07boom\x08"))
    sources = {"pods": {"type": "containers", "path": tmp_path / "pods"}}
    return forwarder(
        sources=sources, sinks={"console": {"type": "stdout"}}, kubernetes={"node_name": "node-1"}
    )


def test_stdout_is_json_lines_when_it_is_no_terminal(agent):
    pod = {
        "namespace_name": "ml",
        "pod_name": "t-1",
        "pod_id": "uid-t-1",
        "container_name": "train",
        "host": "node-1",
    }
    record = json.loads(LINE) | {"stream": "stdout", "kubernetes": pod}
    assert json.loads(agent.once().stdout.split("\n")[0]) == {
        "time": TIME,
        "tag": "kube.ml.t-1.train",
        "record": record,
    }


def test_a_terminal_gets_colours_of_ours_and_no_controls_of_the_pods(agent):
    ours, theirs = pty.openpty()
    cli(
        "run",
        "-c",
        agent.config_path,
        "--once",
        capture_output=False,
        stdout=theirs,
        env={"NO_COLOR": ""},
    )
    debug, error = os.read(ours, 4096).decode().splitlines()
    os.close(ours), os.close(theirs)
    assert 'parsing hyperparameters \x1b[2mtrial_id="t-1"' in debug
    assert "\x1b[1;31mERROR" in error
    assert error.endswith("ERROR boom\\x08")


@pytest.mark.parametrize(
    ("left", "kept"), [(b'{"time":"2026-', []), (b'{"mine": 1}', [{"mine": 1}])]
)
def test_the_file_sink_leaves_no_torn_line(tmp_path, sink_context, left, kept):
    path = tmp_path / "out.jsonl"
    path.write_bytes(b'{"whole": 1}\n' + left)
    FileSink(FileSinkConfig(path=path), sink_context).send(log_batch(["a"]))
    *before, added = read_jsonl(path)
    assert (before, added["record"]["message"]) == ([{"whole": 1}, *kept], "a")


def test_a_full_device_is_retried_with_the_cause(sink_context):
    from pathlib import Path

    with pytest.raises(Retry, match="No space left on device"):
        FileSink(FileSinkConfig(path=Path("/dev/full")), sink_context).send(log_batch(["a"]))


def test_a_pipe_that_nobody_reads_takes_nothing(tmp_path, sink_context):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Retry, match="cannot write"):
        FileSink(FileSinkConfig(path=tmp_path / "pipe"), sink_context).send(log_batch(["a"]))
