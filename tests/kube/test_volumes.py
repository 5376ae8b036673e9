from pathlib import Path

import pytest

from forwarder.kube import volumes as volumes_module
from forwarder.kube.parsing import parse_pod
from forwarder.kube.volumes import NotYet, VolumeError
from tests.support.kube_api import make_object, make_pod
from tests.support.programs import wait_for

EMPTY = {"emptyDir": {}}
CLAIM = {"persistentVolumeClaim": {"claimName": "runs"}}


@pytest.fixture
def on_node(tmp_path):
    """Makes a folder among the pod's volumes."""

    def make(path):
        folder = tmp_path / "kubelet/pods/u1/volumes" / f"kubernetes.io~{path}"
        folder.mkdir(parents=True)
        return folder

    (tmp_path / "kubelet/pods").mkdir(parents=True)
    return make


@pytest.fixture
def locate(api, runtime, tmp_path, on_node):
    cluster = api.cluster(runtime, kubelet_dir=tmp_path / "kubelet", host_paths=[Path("/mnt/runs")])
    return cluster.volumes.locate


def pod_with(volume, container=None, **mount):
    main = {"name": "main", "volumeMounts": [{"name": "v", "mountPath": "/logs"} | mount]} | (
        container or {}
    )
    return parse_pod(
        make_pod(
            "p",
            uid="u1",
            labels={"run": "7"},
            containers=["first", main],
            spec={"volumes": [{"name": "v"} | volume]},
        )
    )


def eventually(locate, *args):
    def attempt():
        try:
            return locate(*args)
        except NotYet:
            return None

    return wait_for(attempt)


def bind(api, claim, phase="Bound", **source):
    api.put(make_object("v1", "PersistentVolume", "pv-1", None, spec=source))
    api.put(
        make_object(
            "v1",
            "PersistentVolumeClaim",
            claim,
            spec={"volumeName": "pv-1"},
            status={"phase": phase},
        )
    )


@pytest.mark.parametrize(
    ("path", "inside"),
    [("/logs", ""), ("/logs/", ""), ("//logs/./a/../b", "b"), ("/../logs/a/b", "a/b")],
)
def test_an_empty_dir_is_found_in_whichever_container_mounts_it(locate, on_node, path, inside):
    root = on_node("empty-dir/v")
    assert locate(pod_with(EMPTY), path) == (root, "", inside, "main", "/logs", False, None)


def test_a_volume_that_is_not_there_yet_is_waited_for(locate):
    with pytest.raises(NotYet):
        locate(pod_with(EMPTY), "/logs")


def test_an_empty_dir_in_memory_is_a_mount(locate, on_node):
    on_node("empty-dir/v")
    assert locate(pod_with({"emptyDir": {"medium": "Memory"}}), "/logs").is_mount


def test_the_deepest_mount_wins_and_a_relative_path_starts_at_the_working_dir(locate, on_node):
    root = on_node("empty-dir/v")
    mounts = [
        {"name": "v", "mountPath": "/app/out/", "subPath": "deep"},
        {"name": "v", "mountPath": "/app"},
    ]
    pod = pod_with(EMPTY, {"volumeMounts": mounts, "workingDir": "/app"})
    assert locate(pod, "out/tb").path == root / "deep/tb"
    assert locate(pod, "/app/output").path == root / "output"


def test_a_sub_path_expression_is_expanded_from_the_pods_own_spec(locate, on_node):
    on_node("empty-dir/v")
    env = [
        {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "RUN", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['run']"}}},
        {"name": "BOTH", "value": "$(POD)-$(RUN)"},
    ]
    assert (
        locate(pod_with(EMPTY, {"env": env}, subPathExpr="t/$(BOTH)"), "/logs").sub_path == "t/p-7"
    )


def test_variables_that_double_at_each_step_are_given_up_on(locate):
    env = [{"name": "V0", "value": "x"}] + [
        {"name": f"V{n + 1}", "value": f"$(V{n})$(V{n})"} for n in range(80)
    ]
    with pytest.raises(VolumeError, match="subPathExpr"):
        locate(pod_with(EMPTY, {"env": env}, subPathExpr="$(V80)"), "/logs")


@pytest.mark.parametrize(
    ("volume", "path", "said"),
    [
        (EMPTY, "/logs2", "mount a volume"),
        (EMPTY, "/logs/../etc", "mount a volume"),
        (EMPTY, "logs", "relative"),
        (EMPTY, "/logs/\0", "not a path"),
        ({"secret": {"secretName": "s"}}, "/logs", "mount a volume"),
        ({"projected": {}}, "/logs", "mount a volume"),
        ({"hostPath": {"path": "/etc"}}, "/logs", "host_paths"),
        ({"hostPath": {"path": "/mnt/runs-2"}}, "/logs", "host_paths"),
        ({"hostPath": {"path": "/mnt/runs/../x"}}, "/logs", "host_paths"),
    ],
)
def test_a_path_that_may_not_be_read_says_what_to_change(locate, volume, path, said):
    with pytest.raises(VolumeError, match=said):
        locate(pod_with(volume), path)


def test_a_host_path_is_rooted_at_what_the_operator_allowed(locate):
    found = locate(pod_with({"hostPath": {"path": "/mnt/runs/team/"}}, subPath="a"), "/logs/tb")
    assert found[:3] == (Path("/mnt/runs"), "team/a", "tb")


@pytest.mark.parametrize("folder", ["csi/pv-1/mount", "nfs/pv-1", "local-volume/pv-1"])
def test_a_claim_leads_to_its_volume_which_pods_may_share(api, locate, on_node, folder):
    bind(api, "runs")
    on_node("empty-dir/pv-1")
    root = on_node(folder)
    found = eventually(locate, pod_with(CLAIM), "/logs")
    assert (found.root, found.is_mount, found.shared) == (root, True, "pv:pv-1")


def test_a_generic_ephemeral_volume_is_the_pods_alone(api, locate, on_node):
    bind(api, "p-v")
    root = on_node("csi/pv-1/mount")
    found = eventually(locate, pod_with({"ephemeral": {}}), "/logs")
    assert (found.root, found.shared) == (root, None)


def test_an_inline_csi_volume_needs_no_lookup(locate, on_node):
    root = on_node("csi/v/mount")
    assert locate(pod_with({"csi": {"driver": "gcsfuse"}}), "/logs").root == root


def test_a_claim_on_a_host_path_counts_only_once_it_is_bound(api, locate, monkeypatch):
    monkeypatch.setattr(volumes_module, "_ASK_AGAIN_AFTER", 0.01)
    bind(api, "runs", "Pending", hostPath={"path": "/mnt/runs/pv-1"})

    def asked_twice():
        with pytest.raises(NotYet):
            locate(pod_with(CLAIM), "/logs")
        return api.requests.count(("get", "persistentvolumeclaims", "runs")) > 1

    wait_for(asked_twice)
    bind(api, "runs", hostPath={"path": "/mnt/runs/pv-1"})
    assert eventually(locate, pod_with(CLAIM), "/logs").path == Path("/mnt/runs/pv-1")


def test_a_missing_permission_or_mount_is_named(api, locate, tmp_path):
    api.failures["persistentvolumeclaims"] = 403
    with pytest.raises(VolumeError, match="persistentvolumeclaims"):
        eventually(locate, pod_with(CLAIM), "/logs")
    (tmp_path / "kubelet/pods").rmdir()
    with pytest.raises(VolumeError, match=r"volumes\.enabled"):
        locate(pod_with(EMPTY), "/logs")
