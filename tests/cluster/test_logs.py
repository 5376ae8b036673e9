import shlex

import pytest

from tests.cluster.harness import FILE_SINKS, NAMESPACE, poll
from tests.cluster.workloads import as_job, shell_pod

JSON_LINE = '{"filename": "run.py", "lineno": 119, "message": "parsing ü", "severity": "DEBUG"}'
TRACEBACK = """Traceback (most recent call last):
  File "run.py", line 3, in <module>
    train()
ValueError: bad shape"""
LINES = 1_000_000


@pytest.fixture(autouse=True)
def installed(cluster):
    cluster.install({"config": {"sinks": FILE_SINKS}})


def test_output_arrives_intact_with_labels_and_kubectl_logs_is_unchanged(cluster, namespace):
    long_line = "x" * 40_000
    out, err = f"{JSON_LINE}\n{long_line}\nloss=0.25\n", f"disk is slow\n{TRACEBACK}\n"
    script = f"printf %s {shlex.quote(out)}; sleep 1; printf %s {shlex.quote(err)} >&2"
    pod = shell_pod(
        cluster,
        "train",
        script,
        labels={"team": "vision"},
        annotations={"forwarder/metrics": "loss"},
    )
    cluster.apply(as_job(pod), namespace=namespace)

    records = poll(lambda: len(found := cluster.records(namespace)) >= 5 and found)
    envelopes = [record.pop("kubernetes") for record in records]
    assert records == [
        {
            "filename": "run.py",
            "lineno": 119,
            "message": "parsing ü",
            "severity": "DEBUG",
            "stream": "stdout",
        },
        {"message": long_line, "severity": "INFO", "stream": "stdout"},
        {"message": "loss=0.25", "severity": "INFO", "stream": "stdout"},
        {"message": "disk is slow", "severity": "ERROR", "stream": "stderr"},
        {"message": TRACEBACK, "severity": "ERROR", "stream": "stderr"},
    ]
    (real,) = cluster.get("pods", namespace=namespace)
    for envelope in envelopes:
        assert envelope["labels"] == real["metadata"]["labels"]
        assert (envelope["pod_id"], envelope["host"]) == (
            real["metadata"]["uid"],
            real["spec"]["nodeName"],
        )
        assert (envelope["owner_kind"], envelope["owner_name"]) == ("Job", "train")
    (sample,) = poll(lambda: cluster.samples(namespace))
    assert (sample["name"], sample["value"], sample["training_job"]) == ("loss", 0.25, "train")
    assert cluster.kubectl("logs", "-n", namespace, "job/train") == out + err


def test_a_new_pod_with_an_old_name_has_its_own_labels(cluster, namespace):
    for version in ("1", "2"):
        cluster.apply(
            shell_pod(cluster, "same", f"echo {version}", labels={"version": version}),
            namespace=namespace,
        )
        cluster.wait_for_phase("same", namespace, "Succeeded")
        cluster.kubectl("delete", "pod", "same", "-n", namespace)
    records = poll(lambda: len(found := cluster.records(namespace)) >= 2 and found)
    assert [(r["message"], r["kubernetes"]["labels"]["version"]) for r in records] == [
        ("1", "1"),
        ("2", "2"),
    ]


def test_a_million_lines_survive_rotation_and_the_deletion_of_our_pod(cluster, namespace):
    cluster.wait_for_old_logs_to_go()
    # Over about a minute, since the kubelet looks at sizes every ten seconds.
    batch = LINES // 100
    script = f"for n in $(seq 0 99); do seq $((n * {batch} + 1)) $((n * {batch} + {batch})); sleep 0.6; done; sleep 3600"
    cluster.apply(shell_pod(cluster, "counter", script), namespace=namespace)
    sink = f"{cluster.state_dir}/logs.jsonl"
    ours = f'grep -a \'"namespace_name": *"{namespace}"\''

    def latest():
        text = cluster.on_node(
            "sh",
            "-c",
            f"tail -n 500 {sink} | {ours} | grep -o '\"message\": *\"[0-9]*\"' | tr -dc '0-9\\n'",
            check=False,
        )
        return max(map(int, text.split()), default=0)

    poll(lambda: latest() > LINES // 3, what="a third of the lines")
    first = cluster.forwarder_pod()["metadata"]["name"]
    cluster.kubectl("delete", "pod", first, "-n", NAMESPACE)
    assert latest() < LINES
    assert cluster.forwarder_pod()["metadata"]["name"] != first
    poll(lambda: latest() == LINES, timeout=400, what="the last line")

    text = cluster.on_node(
        "sh", "-c", f'{ours} {sink} | grep -o \'"message": *"[^"]*"\' | cut -d\'"\' -f4'
    )
    numbers = list(map(int, text.split()))
    assert len(set(range(1, LINES + 1)) - set(numbers)) == 0
    in_order_and_once = numbers == list(range(1, LINES + 1))
    assert in_order_and_once, f"{len(numbers) - LINES} repeats"
    assert not any(cluster.series("forwarder_records_lost_total")), cluster.forwarder_log()
    files = cluster.on_node("sh", "-c", f"ls /var/log/pods/{namespace}_counter_*/main").split()
    assert any(name.endswith(".gz") for name in files), files
    cluster.uninstall()  # so that later tests do not search through these lines
