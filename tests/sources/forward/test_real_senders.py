import json

import pytest

from tests.support.forward_peers import FluentBit, Fluentd, make_certificates
from tests.support.process import read_jsonl
from tests.support.programs import free_port, wait_for

pytestmark = pytest.mark.real

COUNT = 3000
SENT = [
    {"message": f"step={n} loss={n / 8}", "level": "debug", "nested": {"é": [n]}}
    for n in range(COUNT)
]


@pytest.fixture
def receive(forwarder, tmp_path):
    """Starts an agent, and writes the records for a sender to tail."""
    (tmp_path / "input.log").write_text("".join(json.dumps(record) + "\n" for record in SENT))

    def start(secure):
        port, files = free_port(), make_certificates(tmp_path)
        source = {"type": "forward", "listen": f"127.0.0.1:{port}", "trusted": True}
        if secure:
            tls = {"cert_file": files.server, "key_file": files.server_key, "ca_file": files.ca}
            source |= {"tls": tls, "shared_key": "sesame", "users": {"ml": "secret"}}
        return forwarder(sources={"in": source}, metrics={"names": ["loss"]}).start(), port, files

    return start


def assert_all_arrive(agent, sender):
    wait_for(lambda: len(agent.records()) >= COUNT, 60, "the records")
    sender.stop()
    agent.stop()
    assert agent.records() == [record | {"severity": "DEBUG"} for record in SENT]
    assert {line["tag"] for line in read_jsonl(agent.folder / "logs.jsonl")} == {"job"}
    assert [(each["step"], each["value"]) for each in agent.samples()] == [
        (n, n / 8) for n in range(COUNT)
    ]
    assert "[error]" not in sender.output
    assert "source in:" not in agent.stderr


@pytest.mark.parametrize(
    "properties",
    [
        "",
        "require_ack_response=on compress=gzip",
        "time_as_integer=on",
        "tag=$TAG",
        "secure require_ack_response=on",
    ],
    ids=["forward", "gzip", "whole seconds", "message", "secure"],
)
def test_fluent_bit_sends_in_each_of_its_modes(receive, tmp_path, properties):
    agent, port, files = receive("secure" in properties)
    secure = f"tls=on tls.ca_file={files.ca} tls.crt_file={files.client} tls.key_file={files.client_key} shared_key=sesame username=ml password=secret"
    output = f"host=127.0.0.1 port={port} workers=1 {properties.replace('secure', secure)}"
    (tmp_path / "parsers.conf").write_text("[PARSER]\n    Name json\n    Format json\n")
    arguments = [
        "-R",
        tmp_path / "parsers.conf",
        "-i",
        "tail",
        "-t",
        "job",
        f"-ppath={tmp_path}/input.log",
        "-pread_from_head=on",
        "-pparser=json",
    ]
    arguments += ["-o", "forward", "-m", "*", *(f"-p{each}" for each in output.split())]
    with FluentBit(tmp_path / "fluent-bit", *arguments) as sender:
        assert_all_arrive(agent, sender)


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "secure with gzip"])
def test_fluentd_sends(receive, tmp_path, secure):
    agent, port, files = receive(secure)
    security = f"""
        compress gzip
        transport tls
        tls_cert_path {files.ca}
        tls_client_cert_path {files.client}
        tls_client_private_key_path {files.client_key}
        <security>
          self_hostname sender
          shared_key sesame
        </security>
    """
    config = f"""
        <source>
          @type tail
          path {tmp_path}/input.log
          read_from_head true
          tag job
          <parse>
            @type json
          </parse>
        </source>
        <match job>
          @type forward
          require_ack_response true
          {security if secure else ""}
          <server>
            name localhost
            host 127.0.0.1
            port {port}
            username ml
            password secret
          </server>
          <buffer>
            flush_interval 1
          </buffer>
        </match>
    """
    with Fluentd(tmp_path / "fluentd", config=config) as sender:
        assert_all_arrive(agent, sender)
