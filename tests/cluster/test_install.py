import json
import shutil

import pytest

from tests.cluster.harness import FILE_SINKS, NAMESPACE, poll
from tests.cluster.workloads import shell_pod
from tests.support.programs import ROOT

DEFAULT = {"config": {"sinks": FILE_SINKS}}
KUSTOMIZE = ROOT / "deploy" / "kustomize"


def test_the_shipped_rbac_and_mounts_are_enough_for_every_source(cluster):
    cluster.install(DEFAULT)
    cluster.in_forwarder("forwarder", "check", "-c", "/etc/forwarder/forwarder.yaml", "--connect")
    poll(lambda: cluster.series("forwarder_is_leader") == [1])
    complaints = [
        line for line in cluster.forwarder_log().splitlines() if not line.startswith("INFO")
    ]
    assert complaints == []


def test_only_metrics_and_probes_are_open_to_the_cluster(cluster):
    cluster.install(DEFAULT)
    for route in ("/metrics", "/healthz", "/readyz"):
        assert cluster.fetch(route)[0] == 200
    for route in ("/", "/api/v1/status", "/api/v1/trials"):
        assert [cluster.fetch(route, each)[0] for each in ("", "wrong", cluster.token())] == [
            401,
            401,
            200,
        ]
    local = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:2020/api/v1/trials').read().decode())"
    assert "trials" in json.loads(cluster.in_forwarder("python", "-c", local))


def test_a_config_change_rolls_out_with_the_same_token_and_our_output_does_not_loop(
    cluster, namespace
):
    cluster.install(DEFAULT)
    before, old_token = cluster.forwarder_pod()["metadata"]["uid"], cluster.token()
    cluster.upgrade({"config": {"sinks": FILE_SINKS | {"console": {"type": "stdout"}}}})
    assert cluster.forwarder_pod()["metadata"]["uid"] != before
    assert cluster.token() == old_token
    cluster.apply(
        shell_pod(cluster, "once", f"echo echo-of-{namespace}; sleep 5; echo end-of-{namespace}"),
        namespace=namespace,
    )
    poll(lambda: f"end-of-{namespace}" in cluster.forwarder_log())
    assert cluster.forwarder_log().count(f"echo-of-{namespace}") == 1


def test_logs_flow_with_every_optional_feature_off(cluster, namespace):
    cluster.install(
        DEFAULT | {key: {"enabled": False} for key in ("volumes", "podResources", "trainingJobs")}
    )
    assert "CapEff:\t0000000000000000" in cluster.in_forwarder("cat", "/proc/1/status")
    cluster.apply(shell_pod(cluster, "hello", "echo hello", labels={"a": "b"}), namespace=namespace)
    (record,) = poll(lambda: cluster.records(namespace))
    assert (record["message"], record["kubernetes"]["labels"]) == ("hello", {"a": "b"})


@pytest.mark.parametrize("folder", ["gke", "katib"])
def test_the_api_server_accepts_a_kustomize_folder(cluster, folder):
    cluster.uninstall()
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    assert "daemonset.apps/forwarder created" in cluster.kubectl(
        "apply", "--dry-run=server", "-k", KUSTOMIZE / folder
    )


def test_plain_kubectl_installs_a_forwarder_that_sends_to_a_forward_server(
    cluster, namespace, tmp_path
):
    cluster.uninstall()
    config = {
        "state_dir": "/tmp/state",
        "http": None,
        "kubernetes": {"enabled": False},
        "sources": {"in": {"type": "forward", "listen": "0.0.0.0:24224"}},
        "sinks": {"out": {"type": "file", "path": "/tmp/got"}},
    }
    server = shell_pod(
        cluster, "server", f"echo '{json.dumps(config)}' > /tmp/c; exec forwarder run -c /tmp/c"
    )
    server["spec"]["containers"][0]["image"] = cluster.image
    cluster.apply(
        server, shell_pod(cluster, "hello", f"echo hello-{namespace}"), namespace=namespace
    )
    address = cluster.wait_for_phase("server", namespace, "Running")["status"]["podIP"]

    folder = shutil.copytree(KUSTOMIZE / "fluentd", tmp_path / "fluentd")
    edits = {
        "forwarder.yaml": ("fluentd.logging", address),
        "kustomization.yaml": (
            "newName: localhost/forwarder",
            "newName: {}\n    newTag: {}".format(*cluster.image.split(":")),
        ),
    }
    for name, (old, new) in edits.items():
        (folder / name).write_text((folder / name).read_text().replace(old, new))
    try:
        cluster.kubectl("apply", "-k", folder)
        assert cluster.fetch("/api/v1/trials")[0] == 403  # there is no token until one is made
        poll(
            lambda: (
                f"hello-{namespace}"
                in cluster.kubectl(
                    "exec", "-n", namespace, "server", "--", "cat", "/tmp/got", check=False
                )
            )
        )
    finally:
        cluster.kubectl("delete", "-k", folder, "--ignore-not-found")
