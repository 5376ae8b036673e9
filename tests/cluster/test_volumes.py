import base64
import json
import time

import pytest
from tensorboardX import SummaryWriter

from tests.cluster.harness import FILE_SINKS, NAMESPACE, poll
from tests.cluster.workloads import as_job, shell_pod

ALLOWED = "/var/lib/forwarder-test-runs"
STEPS = list(range(50))
EVENTS = "/logs/events.out.tfevents.1.$(hostname)"
WRITE = f"cat /given/events > {EVENTS}"


@pytest.fixture(autouse=True)
def installed(cluster, namespace, tmp_path):
    """Also puts a real event file in the ConfigMap `given`."""
    cluster.install({"config": {"sinks": FILE_SINKS}, "volumes": {"hostPaths": [ALLOWED]}})
    with SummaryWriter(str(tmp_path)) as writer:
        for step in STEPS:
            writer.add_scalar("loss", step / 2, step)
    data = {"events": base64.b64encode(next(tmp_path.iterdir()).read_bytes()).decode()}
    cluster.apply(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "given"},
            "binaryData": data,
        },
        namespace=namespace,
    )


def trainer(cluster, name, script, volume, path="/logs", **spec):
    mounts = {"/logs": volume, "/given": {"configMap": {"name": "given"}}}
    return shell_pod(
        cluster, name, script, annotations={"forwarder/tfevents": path}, mounts=mounts, **spec
    )


def steps_by(cluster, namespace, key=lambda sample: sample["kubernetes"]["pod_name"]):
    steps = {}
    for sample in cluster.samples(namespace):
        assert (sample["name"], sample["value"]) == ("loss", sample["step"] / 2)
        steps.setdefault(key(sample), []).append(sample["step"])
    return steps


def expect_steps(cluster, namespace, names, **options):
    wanted = dict.fromkeys(names, STEPS)
    try:
        poll(lambda: steps_by(cluster, namespace, **options) == wanted, timeout=60)
    except AssertionError:
        counts = {
            name: len(steps) for name, steps in steps_by(cluster, namespace, **options).items()
        }
        pytest.fail(
            f"got {counts}, not {len(STEPS)} from each of {names}\n{cluster.forwarder_log()}"
        )


@pytest.mark.parametrize("medium", ["", "Memory"], ids=["disk", "memory"])
def test_scalars_written_just_before_exit_arrive_twenty_times_out_of_twenty(
    cluster, namespace, medium
):
    scripts = [
        WRITE,  # the whole life of the container is a few milliseconds
        f"sleep 3; {WRITE}",
        f"head -c 500 /given/events > {EVENTS}; sleep 3; tail -c +501 /given/events >> {EVENTS}",
        f"sleep 3; mkdir -p /logs/a/b; cd /logs/a/b; cat /given/events > $(basename {EVENTS})",
    ]
    names = [f"job-{number}" for number in range(20)]
    for start in range(0, len(names), len(scripts)):
        for name, script in zip(names[start:], scripts, strict=False):
            pod = trainer(
                cluster,
                name,
                f"umask 077; {script}",
                {"emptyDir": {"medium": medium}},
                securityContext={"runAsUser": 1234},
            )
            cluster.apply(as_job(pod), namespace=namespace)
        cluster.kubectl(
            "wait", "-n", namespace, "jobs", "--all", "--for=condition=Complete", "--timeout=180s"
        )
    expect_steps(cluster, namespace, names, key=lambda sample: sample["training_job"])


def test_a_pod_with_an_empty_dir_in_memory_deletes_promptly(cluster, namespace):
    cluster.apply(
        trainer(cluster, "live", f"{WRITE}; sleep 3600", {"emptyDir": {"medium": "Memory"}}),
        namespace=namespace,
    )
    expect_steps(cluster, namespace, ["live"])
    uid, began = cluster.get("pod", "live", namespace)["metadata"]["uid"], time.monotonic()
    cluster.kubectl("delete", "pod", "live", "-n", namespace, "--timeout=30s")
    poll(lambda: uid not in cluster.on_node("cat", "/proc/mounts"), timeout=30, what="the unmount")
    print(f"deleted and unmounted in {time.monotonic() - began:.1f} s")
    assert uid not in cluster.in_forwarder("cat", "/proc/mounts")


def test_sub_paths_claims_and_allowed_host_paths_are_read_and_each_file_has_one_pod(
    cluster, namespace
):
    folder = f"/var/lib/forwarder-{namespace}"
    cluster.on_node("mkdir", folder)
    size = {"storage": "1Gi"}
    anywhere = {
        "nodeSelectorTerms": [
            {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}
        ]
    }
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": namespace}
    volume = common | {
        "capacity": size,
        "local": {"path": folder},
        "nodeAffinity": {"required": anywhere},
    }
    claim = {"persistentVolumeClaim": {"claimName": "runs"}}
    script = f"{WRITE}; sleep 3600"
    pods = {
        "sub-path": {"emptyDir": {}, "subPath": "deep/er"},
        "claim-a": claim,
        "claim-b": claim,
        "host-path": {"hostPath": {"path": f"{ALLOWED}/{namespace}", "type": "DirectoryOrCreate"}},
    }
    cluster.apply(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": namespace},
            "spec": volume,
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "runs"},
            "spec": common | {"resources": {"requests": size}},
        },
        *(trainer(cluster, name, script, source) for name, source in pods.items()),
        namespace=namespace,
    )
    for name in pods:
        cluster.wait_for_phase(name, namespace, "Running")
    expect_steps(cluster, namespace, list(pods))
    cluster.kubectl("delete", "pods", "--all", "-n", namespace, "--timeout=60s")
    cluster.kubectl("delete", "persistentvolume", namespace, "--wait=false")


def test_links_and_fifos_lead_nowhere_and_do_not_stop_the_real_file(cluster, namespace):
    private = f"{ALLOWED}/{namespace}"
    mounts = {
        "/logs": {"hostPath": {"path": private, "type": "DirectoryOrCreate"}},
        "/given": {"configMap": {"name": "given"}},
    }
    cluster.apply(
        shell_pod(
            cluster, "other", "cat /given/events > /logs/events.out.tfevents.1.x", mounts=mounts
        ),
        namespace=namespace,
    )
    cluster.wait_for_phase("other", namespace, "Succeeded")
    script = f"cd /logs; ln -s {private} run; ln -s {private}/events.out.tfevents.1.x events.out.tfevents.2.x; mkfifo events.out.tfevents.3.x; sleep 3; {WRITE}; sleep 3"
    cluster.apply(trainer(cluster, "linker", script, {"emptyDir": {}}), namespace=namespace)
    cluster.wait_for_phase("linker", namespace, "Succeeded")
    expect_steps(cluster, namespace, ["linker"])


def test_a_path_on_no_volume_gets_an_event_that_says_what_to_change(cluster, namespace):
    cluster.apply(
        trainer(cluster, "lost", "sleep 3600", {"emptyDir": {}}, path="/tmp/tb"),
        namespace=namespace,
    )

    def ours():
        return [
            e
            for e in cluster.get("events", namespace=namespace)
            if e["source"].get("component") == "forwarder"
        ]

    (event,) = poll(ours)
    assert (event["type"], event["involvedObject"]["name"]) == ("Warning", "lost")
    assert "/tmp/tb is on no volume" in event["message"] and "emptyDir" in event["message"]


def test_tensorboard_shows_a_pods_scalars_from_a_container_that_cannot_see_the_node(
    cluster, namespace
):
    cluster.install({"config": {"sinks": FILE_SINKS}, "tensorboard": {"enabled": True}})
    cluster.apply(
        trainer(cluster, "shown", f"umask 077; {WRITE}; sleep 3600", {"emptyDir": {}}),
        namespace=namespace,
    )
    token = cluster.token()

    def fetch(route, **options):
        status, body = cluster.fetch(route, token, **options)
        assert status == 200, body
        return json.loads(body)

    trial = poll(
        lambda: [t for t in fetch("/api/v1/trials")["trials"] if t.get("namespace") == namespace]
    )[0]
    url = fetch(
        "/api/v1/tensorboard", post={"experiment": trial["experiment"], "namespace": namespace}
    )["url"]
    (tags,) = poll(lambda: fetch(f"{url}data/plugin/scalars/tags")).values()
    assert list(tags) == ["loss"]
    look = "id -u; find /var/run/secrets /var/lib/kubelet /var/log/pods /host -type f 2>/dev/null; echo $FORWARDER_TOKEN"
    seen = cluster.kubectl(
        "exec", "-n", NAMESPACE, "daemonset/forwarder", "-c", "tensorboard", "--", "sh", "-c", look
    )
    assert seen.split() == ["65534"]
