import pytest

from forwarder.errors import ForwarderError
from forwarder.kube import cache
from forwarder.kube import cluster as cluster_module
from tests.support.kube_api import container_status, make_object, make_pod
from tests.support.programs import wait_for


def uid(found):
    return found["metadata"]["uid"]


def seen(cluster, raw, condition=lambda pod: pod.resolved):
    return wait_for(lambda: (pod := cluster.pod(uid(raw))) and condition(pod) and pod)


def stats(runtime):
    return runtime.telemetry.stats["agent", "kubernetes"]


def make_trial(name="t-1", namespace="ml"):
    spec = {
        "objective": {"type": "maximize", "objectiveMetricName": "F1"},
        "primaryContainerName": "main",
        "metricsCollector": {"collector": {"kind": "StdOut"}},
    }
    labels = {"katib.kubeflow.org/experiment": "e"}
    return make_object("kubeflow.org/v1beta1", "Trial", name, namespace, labels=labels, spec=spec)


def test_only_this_nodes_pods_are_listed_page_by_page(api, runtime):
    api.page_size = 2
    for number in range(5):
        api.put(make_pod(f"here-{number}"))
    api.put(make_pod("elsewhere", node="node-2"))
    assert {pod.name for pod in api.cluster(runtime).pods()} == {f"here-{n}" for n in range(5)}
    assert api.requests.count(("list", "pods", None)) == 3


def test_a_pod_is_the_same_object_until_something_we_keep_changes(api, runtime):
    raw = api.put(
        make_pod("a", annotations={"team/cost": "7", "other": "x", "forwarder/metrics": "loss"})
    )
    cluster = api.cluster(runtime, annotations=["team/*"])
    first, changed = seen(cluster, raw), []
    assert first.chosen_annotations == {"team/cost": "7"}
    assert first.annotations == {"team/cost": "7", "forwarder/metrics": "loss"}
    cluster.subscribe(changed.append)
    api.patch(raw, {"metadata": {"annotations": {"other": "y"}}})
    api.patch(raw, {"metadata": {"labels": {"new": "1"}}})
    wait_for(lambda: changed)
    assert [pod.labels for pod in changed] == [{"new": "1"}]


def test_a_new_pod_with_an_old_name_is_a_new_pod(api, runtime):
    old = api.put(make_pod("a", labels={"v": "1"}))
    cluster = api.cluster(runtime)
    new = api.put(make_pod("a", labels={"v": "2"}))
    assert seen(cluster, new).labels == {"v": "2"}
    assert (cluster.pod(uid(old)).labels, cluster.pod(uid(old)).deleted) == ({"v": "1"}, True)


def test_an_outage_with_a_new_token_is_reported_and_resumed_without_a_new_list(api, runtime):
    cluster = api.cluster(runtime)
    api.set_down(True)
    wait_for(lambda: stats(runtime).problem)
    raw = api.put(make_pod("during"))
    api.rotate_token()
    api.set_down(False)
    seen(cluster, raw)
    assert stats(runtime).problem is None
    assert api.requests.count(("list", "pods", None)) == 1


def test_an_expired_watch_lists_again_and_finds_what_was_deleted(api, runtime):
    gone = api.put(make_pod("gone"))
    cluster = api.cluster(runtime)
    api.set_down(True)
    api.delete(gone)
    new = api.put(make_pod("new"))
    api.expire_history()
    api.set_down(False)
    seen(cluster, gone, lambda pod: pod.deleted)
    assert not seen(cluster, new).deleted


def test_a_deleted_pod_stays_while_held_and_is_then_dropped(api, runtime, monkeypatch):
    monkeypatch.setattr(cache, "GRACE", 0.01)
    held, free = api.put(make_pod("held")), api.put(make_pod("free"))
    cluster = api.cluster(runtime)
    cluster.hold(uid(held), "logs")
    api.delete(held)
    api.delete(free)
    wait_for(lambda: not cluster.pod(uid(free)))
    assert cluster.pod(uid(held)).deleted
    cluster.release(uid(held), "logs")
    wait_for(lambda: not cluster.pods())
    assert runtime.store.load("kubernetes") == {}


def test_a_held_pod_survives_our_restart_and_its_own_deletion(api, runtime):
    raw = make_pod(
        "a",
        labels={"team": "vision"},
        status={"containerStatuses": [container_status("main", exit_code=3)]},
    )
    first = api.cluster(runtime)
    first.hold(uid(raw), "logs")
    before = seen(first, api.put(raw))
    first.stop()
    runtime.store.commit()
    api.delete(raw)
    after = api.cluster(runtime).pod(uid(raw))
    assert after.deleted
    assert (after.labels, after.containers) == (before.labels, before.containers)


def test_a_static_pod_is_found_by_its_log_folder_and_cannot_be_impersonated(api, runtime):
    mirror = {"kubernetes.io/config.mirror": "ab" * 16}
    victim = api.put(make_pod("victim"))
    api.put(make_pod("etcd", "kube-system", annotations=mirror))
    api.put(make_pod("imposter", annotations=mirror))
    api.put(make_pod("thief", annotations={"kubernetes.io/config.mirror": uid(victim)}))
    cluster = api.cluster(runtime)
    assert cluster.pod("ab" * 16).name == "etcd"
    assert [pod.name for pod in cluster.pods() if pod.log_uid == uid(victim)] == ["victim"]


def test_owners_lead_to_the_outermost_job_and_the_trial_with_one_request_each(api, runtime):
    owner = api.put(make_trial())
    for version, kind, name in [
        ("trainer.kubeflow.org/v1alpha1", "TrainJob", "t-1"),
        ("jobset.x-k8s.io/v1alpha2", "JobSet", "set"),
        ("batch/v1", "Job", "set-node-0"),
    ]:
        owner = api.put(make_object(version, kind, name, owner=owner))
    raws = [api.put(make_pod(name, owner=owner)) for name in "ab"]
    cluster = api.cluster(runtime)
    for raw in raws:
        pod = seen(cluster, raw)
        assert [each.kind for each in pod.owners] == ["Job", "JobSet", "TrainJob", "Trial"]
        assert (pod.training_job, pod.katib.name, pod.katib.objective) == ("t-1", "t-1", "F1")
    assert sum(verb == "get" for verb, _, _ in api.requests) == 4


@pytest.mark.parametrize(
    "fault",
    ["other namespace", "other uid", "label alone", "forbidden", "no such kind", "path in name"],
)
def test_a_trial_that_cannot_be_proved_is_not_used_and_the_pod_still_resolves(api, runtime, fault):
    trial = make_trial(namespace="other" if fault == "other namespace" else "ml")
    if fault != "no such kind":
        api.put(trial)
    if fault == "other uid":
        trial["metadata"]["uid"] = "older"
    if fault == "path in name":
        trial["metadata"]["name"] = "../trials/t-1"
    if fault == "forbidden":
        api.failures["trials"] = 403
    job = api.put(
        make_object("batch/v1", "Job", "t-1", owner=None if fault == "label alone" else trial)
    )
    raw = api.put(make_pod("a", owner=job, labels={"katib.kubeflow.org/trial": "t-1"}))
    pod = seen(api.cluster(runtime), raw)
    assert (pod.katib, pod.training_job) == (None, "t-1")
    assert bool(stats(runtime).warnings["owner_forbidden"]) == (fault == "forbidden")


@pytest.mark.parametrize("status", [503, 403])
def test_a_failing_owner_lookup_is_retried_and_in_the_end_not_waited_for(
    api, runtime, monkeypatch, status
):
    monkeypatch.setattr(cluster_module, "_LOOKUPS_BEFORE_GOING_ON", 1)
    api.failures["trials"] = status
    raw = api.put(make_pod("a", owner=api.put(make_trial())))
    cluster = api.cluster(runtime)
    assert seen(cluster, raw).katib is None
    assert api.requests.count(("get", "trials", "t-1")) > 1
    api.failures.clear()
    assert seen(cluster, raw, lambda pod: pod.katib).katib.name == "t-1"


def test_owners_in_a_circle_end(api, runtime):
    a = make_object("batch/v1", "Job", "a")
    b = api.put(make_object("batch/v1", "Job", "b", owner=a))
    api.put(make_object("batch/v1", "Job", "a", uid=uid(a), owner=b))
    raw = api.put(make_pod("p", owner=a))
    assert [owner.name for owner in seen(api.cluster(runtime), raw).owners] == ["a", "b"]


def test_a_broken_pod_or_listener_does_not_stop_the_others(api, runtime):
    cluster = api.cluster(runtime)
    cluster.subscribe(lambda pod: 1 / 0)
    api.put(make_pod("broken", spec={"containers": [{}]}))
    seen(cluster, api.put(make_pod("first")))
    seen(cluster, api.put(make_pod("second")))
    assert stats(runtime).warnings["bad_pod"] == 1


def test_an_event_is_sent_once_despite_a_fault_repeats_and_a_restart(api, runtime):
    raw = api.put(make_pod("a"))
    api.failures["events"] = 500
    first = api.cluster(runtime)
    for _ in range(3):
        first.report_event(seen(first, raw), "ml", "NoVolume", "é" * 2000)
    wait_for(lambda: ("create", "events", None) in api.requests)
    api.failures.clear()
    wait_for(lambda: api.all("Event"))
    second = api.cluster(runtime)
    second.report_event(seen(second, raw), "ml", "NoVolume", "é" * 2000)
    second.stop()
    (event,) = api.all("Event")
    assert (event["involvedObject"]["uid"], event["message"]) == (uid(raw), "é" * 512)
    assert not stats(runtime).warnings


def test_check_counts_pods_or_names_the_missing_permission(api, runtime):
    api.put(make_pod("a"))
    cluster = api.cluster(runtime)
    assert "1 pods on node node-1" in cluster.check()
    api.failures["list", "pods"] = 403
    with pytest.raises(ForwarderError, match="RBAC"):
        cluster.check()
