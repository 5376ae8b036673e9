"""The README's comparison with Fluent Bit, which runs here with the benchmarks' config."""

import signal

import pytest
import yaml

from tests.support.batches import append, container_log, cri
from tests.support.forward_peers import FluentBit
from tests.support.programs import ROOT, wait_for
from tests.support.stepped import compress

pytestmark = pytest.mark.real


@pytest.fixture
def log(root):
    return container_log(root)


@pytest.fixture
def start(agent, root, server, tmp_path):
    """Starts the agent of that name, or starts it again on its state, and gives its process."""
    peers = []

    def start_agent(name):
        if name == "forwarder":
            return agent.start().process
        config = yaml.safe_load((ROOT / "benchmarks" / "fluent-bit.yaml").read_text())
        config["env"] = {
            "LOG_ROOT": str(root),
            "STATE": str(tmp_path),
            "PORT": server.port,
            "PARSER": "cri",
            "INOTIFY": "true",
        }
        config["pipeline"]["outputs"][0]["compress"] = "gzip"  # the server takes packed chunks
        if name == "fluent-bit on disk":
            config["service"]["storage.path"] = str(tmp_path / "buffer")
            config["pipeline"]["inputs"][0]["storage.type"] = "filesystem"
        path = tmp_path / "fluent-bit.yaml"
        path.write_text(yaml.safe_dump(config, sort_keys=False))
        peers.append(FluentBit(tmp_path / "fluent-bit", "-c", path).start())
        return peers[-1].process

    yield start_agent
    for peer in peers:
        peer.stop(signal.SIGKILL)


def lines(server):
    return [record.get("message", record.get("log")) for record in server.records()]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("forwarder", ["no ack", "after"]),
        ("fluent-bit", ["after"]),
        ("fluent-bit on disk", ["no ack", "after"]),
    ],
)
def test_what_had_no_ack_at_a_kill(start, server, log, name, expected):
    server.acking = False
    append(log, cri("no ack"))
    process = start(name)
    server.wait_for(1)
    process.kill()
    process.wait()

    server.restart()
    server.acking, before = True, server.count
    start(name)
    append(log, cri("after"))
    wait_for(lambda: set(expected) <= set(lines(server)[before:]))
    assert sorted(lines(server)[before:]) == sorted(expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("forwarder", ["before", "gzipped", "renamed", "after"]),
        ("fluent-bit", ["before", "after"]),
        ("fluent-bit on disk", ["before", "after"]),
    ],
)
def test_rotations_while_it_is_stopped(start, server, log, name, expected):
    append(log, cri("before"))
    process = start(name)
    server.wait_for(1)
    process.terminate()
    process.wait(60)

    append(log, cri("gzipped"))
    older = log.rename(f"{log}.20260105-000001")
    append(log, cri("renamed"))
    log.rename(f"{log}.20260105-000002")
    append(log, cri("after"))
    compress(older)
    start(name)
    wait_for(lambda: "after" in lines(server))
    assert lines(server) == expected


@pytest.mark.parametrize(
    ("name", "loss", "count"),
    [("forwarder", "NaN", "18446744073709551617"), ("fluent-bit", None, 1.8446744073709552e19)],
)
def test_json_with_nan_or_a_65_bit_integer(start, server, log, name, loss, count):
    append(log, cri('{"loss": NaN}', f'{{"count": {2**64 + 1}}}'))
    start(name)
    server.wait_for(2)
    first, second = server.records()
    assert (first.get("loss"), second["count"]) == (loss, count)
    assert first.get("log") == (None if loss else '{"loss": NaN}')
