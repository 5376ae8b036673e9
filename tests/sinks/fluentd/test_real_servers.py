import json
import signal

import pytest

from tests.support.batches import TIME, append, container_log, cri, log_batch
from tests.support.forward_peers import FluentBit, Fluentd
from tests.support.process import cli, read_jsonl
from tests.support.programs import ROOT, free_port, wait_for

pytestmark = [pytest.mark.real, pytest.mark.timeout(300)]

LINE = {"message": "parsing hyperparameters", "severity": "DEBUG", "trial_id": "t-1"}
SECURITY = """
    <security>
      self_hostname aggregator
      shared_key sesame
      user_auth true
      <user>
        username ml
        password pässword
      </user>
    </security>
"""
LOGIN = {"shared_key": "sesame", "username": "ml", "password": "pässword"}


def lines(start, stop):
    return [f"line {number}".ljust(200, ".") for number in range(start, stop)]


def arrived(fluentd, last):
    wait_for(lambda: last in fluentd.messages(), 90, "the last record")
    return fluentd.messages()


@pytest.fixture
def node(forwarder, tmp_path):
    def make(address, **keys):
        sources = {"pods": {"type": "containers", "path": tmp_path / "pods"}}
        sinks = {"fluentd": {"type": "fluentd", "address": address, **keys}}
        return forwarder(sources=sources, sinks=sinks), container_log(tmp_path / "pods")

    return make


def test_the_shipped_configs_carry_a_line_with_its_fields_and_severity(tmp_path):
    append(container_log(tmp_path / "pods"), cri(json.dumps(LINE)))
    with Fluentd(
        tmp_path / "fluentd", config=(ROOT / "configs/fluentd.conf").read_text()
    ) as fluentd:
        env = {
            "STATE_DIR": str(tmp_path / "state"),
            "POD_LOGS": str(tmp_path / "pods"),
            "FORWARD_LISTEN": f"127.0.0.1:{free_port()}",
            "FLUENTD_ADDRESS": fluentd.address,
        }
        config = tmp_path / "forwarder.yaml"
        config.write_text((ROOT / "configs/fluentd.yaml").read_text() + "http: null\n")
        for command in (["check", "--connect"], ["run", "--once"]):
            result = cli(*command, "-c", config, env=env)
            assert result.returncode == 0, result.stderr
        [record] = wait_for(fluentd.records, 60)
    assert record.pop("kubernetes")["pod_name"] == "t-1"
    assert record == LINE | {
        "stream": "stdout",
        "fluentd_tag": "kube.ml.t-1.train",
        "fluentd_time": TIME,
    }


def test_tls_a_client_certificate_a_login_and_gzip_work_together(node, tmp_path, certificates):
    transport = f"""
        <transport tls>
          cert_path {certificates.server}
          private_key_path {certificates.server_key}
          ca_path {certificates.ca}
          client_cert_auth true
        </transport>
    """
    tls = {
        "ca_file": certificates.ca,
        "cert_file": certificates.client,
        "key_file": certificates.client_key,
    }
    good = LOGIN | {"tls": tls, "compression": "gzip"}
    with Fluentd(tmp_path / "fluentd", transport + SECURITY) as fluentd:
        for wrong, advice in [
            ({"shared_key": "other"}, "correct `shared_key`"),
            ({"password": "other"}, "correct `username` and `password`"),
            (dict.fromkeys(LOGIN), "set `shared_key`"),
            ({"tls": tls | {"ca_file": certificates.other_ca}}, "tls.ca_file"),
            ({"tls": {"ca_file": certificates.ca}}, "tls.cert_file"),
            ({"tls": None, "timeout": "2s"}, "`tls`"),
        ]:
            result = cli(
                "check", "--connect", "-c", node(fluentd.address, **good | wrong)[0].config_path
            )
            assert result.returncode == 1
            assert advice in result.stdout + result.stderr
        sent = lines(0, 20_000)
        agent, log = node(fluentd.address, **good)
        append(log, cri(*sent))
        agent.once()
        assert arrived(fluentd, sent[-1]) == sent


@pytest.mark.parametrize("keys", [{}, LOGIN], ids=["plain", "login"])
def test_a_fluentd_that_denies_keepalive_gets_everything(pipeline, tmp_path, keys):
    with Fluentd(
        tmp_path / "fluentd", "deny_keepalive true\n" + (SECURITY if keys else "")
    ) as fluentd:
        batches = [log_batch(lines(start, start + 200)) for start in range(0, 2000, 200)]
        pipeline(fluentd.address, batches, **keys).finish()
        assert list(dict.fromkeys(arrived(fluentd, lines(1999, 2000)[0]))) == lines(0, 2000)


def test_a_restart_in_mid_stream_loses_nothing(node, tmp_path):
    with Fluentd(tmp_path / "fluentd") as fluentd:
        agent, log = node(fluentd.address)
        append(log, cri(*lines(0, 1000)))
        agent.start()
        arrived(fluentd, lines(999, 1000)[0])
        append(log, cri(*lines(1000, 60_000)))
        wait_for(
            lambda: sum(agent.series("forwarder_records_delivered_total", sink="fluentd")) > 1000
        )
        fluentd.stop(signal.SIGTERM)
        append(log, cri(*lines(60_000, 61_000)))
        fluentd.start()
        wait_for(lambda: len(set(fluentd.messages())) == 61_000, 120, "every record")
        agent.stop()


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_chunk_size_limit_costs_only_the_record_that_is_over_it(node, tmp_path, compression):
    huge = "".join(f"{number * number * 2654435761 % 2**32:08x}" for number in range(40_000))
    with Fluentd(tmp_path / "fluentd", "chunk_size_limit 64k") as fluentd:
        agent, log = node(fluentd.address, compression=compression)
        append(log, cri(*lines(0, 3000), huge, *lines(3000, 6000)))
        agent.once()
        assert arrived(fluentd, lines(5999, 6000)[0]) == lines(0, 6000)
        assert "chunk_size_limit" in fluentd.output
    [kept] = read_jsonl(agent.state_dir / "rejected" / "fluentd.jsonl")
    assert kept["record"]["message"] == huge


def test_a_record_too_large_for_fluentds_buffer_is_set_aside(pipeline, tmp_path):
    with Fluentd(tmp_path / "fluentd", buffer="chunk_limit_size 128k") as fluentd:
        batch = log_batch([*lines(0, 20), "x" * 300_000, *lines(20, 40)])
        run = pipeline(fluentd.address, [batch]).finish()
        wait_for(lambda: len(set(fluentd.messages())) > 40)
        [notice] = set(fluentd.messages()) - set(lines(0, 40))
    assert notice.startswith("forwarder: the server refused a record of")
    assert run.stats.lost == {"rejected": 1}


def test_a_small_record_that_makes_fluentd_raise_does_not_wedge_the_sink(pipeline, tmp_path):
    config = """
        <source>
          @type forward
          bind 127.0.0.1
          port "#{ENV['FLUENTD_PORT']}"
        </source>
        <match kube.**>
          @type null
          <buffer $.user.id>
          </buffer>
        </match>
    """
    sent = [json.dumps({"user": user}) for user in ({"id": 1}, "not a map", {"id": 2})]
    with Fluentd(tmp_path / "fluentd", config=config) as fluentd:
        run = pipeline(fluentd.address, [log_batch(sent)]).finish()
    assert (run.stats.records["logs"], run.stats.lost) == (2, {"rejected": 1})


def test_fluent_bit_receives_too_and_its_limit_is_learned(pipeline, tmp_path):
    properties = [
        "listen=127.0.0.1",
        "port={port}",
        "buffer_chunk_size=64k",
        "buffer_max_size=256k",
        "shared_key=sesame",
        "self_hostname=bit",
    ]
    arguments = ["-i", "forward", *(f"-p{each}" for each in properties)]
    arguments += [
        "-o",
        "file",
        f"-ppath={tmp_path}",
        "-pfile=out.jsonl",
        "-pformat=plain",
        "-m",
        "*",
    ]
    with FluentBit(tmp_path / "fluent-bit", *arguments) as receiver:
        run = pipeline(receiver.address, [log_batch(lines(0, 4000))], shared_key="sesame")
        assert run.delivery.sink.check()
        run.finish()
        wait_for(lambda: len(read_jsonl(tmp_path / "out.jsonl")) >= 4000)
    assert [record["message"] for record in read_jsonl(tmp_path / "out.jsonl")] == lines(0, 4000)
    assert run.stats.warnings["chunk_too_large"]
