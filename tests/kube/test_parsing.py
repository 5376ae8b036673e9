import pytest

from forwarder.kube.parsing import parse_pod, parse_quantity
from tests.support.kube_api import container_status, make_pod


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("500m", 0.5),
        ("2", 2),
        ("1Gi", 2**30),
        ("1.5Ki", 1536),
        ("1G", 1e9),
        ("12e6", 12e6),
        ("1E", 1e18),
        ("1k", 1000),
        ("1.2.3", None),
        ("", None),
    ],
)
def test_quantities_become_numbers(text, value):
    assert parse_quantity(text) == value


def with_status(status, earlier=None):
    return parse_pod(make_pod("a", status={"containerStatuses": [status]}), earlier=earlier)


def ended(instance, code):
    return container_status("main", instance=instance, exit_code=code)["state"]


def codes(pod):
    return {instance: each.code for instance, each in pod.containers["main"].exits.items()}


def test_a_last_state_belongs_to_the_latest_instance_only_while_it_waits_to_restart():
    waiting = container_status("main", instance=3) | {
        "state": {"waiting": {}},
        "lastState": ended(3, 1),
    }
    assert codes(with_status(waiting)) == {3: 1}
    assert codes(
        with_status(container_status("main", instance=4) | {"lastState": ended(3, 1)})
    ) == {3: 1}
    both = container_status("main", instance=4, exit_code=2) | {"lastState": ended(3, 1)}
    assert codes(with_status(both)) == {3: 1, 4: 2}


def test_exits_add_up_across_restarts_within_a_bound():
    pod = None
    for instance in range(100):
        pod = with_status(container_status("main", instance=instance, exit_code=instance), pod)
    assert codes(pod) == {instance: instance for instance in range(84, 100)}


def test_the_kubelets_guess_about_a_lost_container_never_replaces_a_real_exit():
    lost = container_status("main") | {
        "state": {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
    }
    assert codes(with_status(lost)) == {0: 137}
    assert codes(with_status(lost, with_status(container_status("main", exit_code=0)))) == {0: 0}


def test_deletion_is_dated_from_the_first_request():
    raw = make_pod("a")
    raw["metadata"] |= {
        "deletionTimestamp": "1970-01-01T00:02:00Z",
        "deletionGracePeriodSeconds": 30,
    }
    first = parse_pod(raw)
    raw["metadata"]["deletionGracePeriodSeconds"] = 0
    assert first.terminating
    assert first.deletion_ns == parse_pod(raw, earlier=first).deletion_ns == 90 * 10**9


def test_sidecars_are_told_from_other_init_containers():
    spec = {"initContainers": [{"name": "fetch"}, {"name": "proxy", "restartPolicy": "Always"}]}
    containers = parse_pod(make_pod("a", spec=spec)).containers.values()
    assert [(c.name, c.init, c.sidecar) for c in containers] == [
        ("main", False, False),
        ("fetch", True, False),
        ("proxy", True, True),
    ]
