"""A rolling upgrade from the first release's image and chart, while two nodes are busy."""

import json

from tests.cluster.harness import CHART, FILE_SINKS, poll
from tests.cluster.providers import first_release
from tests.cluster.workloads import ASKS_FOR_LOSS, counter, placed_on, shell_pod
from tests.support.programs import ROOT

VALUES = {"config": {"sinks": FILE_SINKS}}
BURST = 100


def test_no_line_is_lost_or_repeated_and_the_trials_stay(cluster, namespace, tmp_path):
    def trials():
        answer = json.loads(
            cluster.fetch(f"/api/v1/trials?namespace={namespace}", cluster.token())[1]
        )
        return {each["pods"][0]: each for each in answer["trials"]}

    def summary():
        return {pod: (each["id"], each["status"]) for pod, each in trials().items()}

    old = first_release(tmp_path)
    old_image = cluster.load_image(old)
    with cluster.further_node(2) as second_node:
        cluster.install(VALUES, image=old_image, chart=old / CHART.relative_to(ROOT))
        cluster.wait_for_old_logs_to_go()
        nodes = cluster.first_node, second_node.name
        scripts = {
            "busy": counter(0.2, BURST),
            "done": "echo loss=0.1",
            "failed": "echo loss=9; exit 3",
        }
        statuses = {"busy": "RUNNING", "done": "SUCCEEDED", "failed": "FAILED"}
        for node in nodes:
            for name, script in scripts.items():
                pod = shell_pod(
                    cluster, f"{name}-{node}", script, annotations=ASKS_FOR_LOSS, **placed_on(node)
                )
                cluster.apply(pod, namespace=namespace)
        expected = {f"{name}-{node}": status for name, status in statuses.items() for node in nodes}
        poll(lambda: {pod: status for pod, (_, status) in summary().items()} == expected)
        before = summary()

        cluster.upgrade(VALUES)
        for node in nodes:
            assert cluster.forwarder_pod(node)["spec"]["containers"][0]["image"] == cluster.image
        poll(lambda: len(trials()) == len(before))
        assert summary() == before

        last = {}
        for pod in (f"busy-{node}" for node in nodes):
            cluster.kubectl("exec", "-n", namespace, pod, "--", "touch", "/tmp/end")
            cluster.wait_for_phase(pod, namespace, "Succeeded")
            poll(lambda pod=pod: trials()[pod]["status"] == "SUCCEEDED")
            last[pod] = trials()[pod]["step"]
        poll(lambda: sum(r["message"].startswith("ended") for r in cluster.records(namespace)) == 2)
        records, samples = cluster.records(namespace), cluster.samples(namespace)
        for pod, count in last.items():
            steps = range(1, count + 1)
            lines = [r["message"] for r in records if r["kubernetes"]["pod_name"] == pod]
            in_order_and_once = lines == [*(f"step={n} loss=0.5" for n in steps), f"ended {count}"]
            assert in_order_and_once, f"{pod}: {len(lines)} lines for {count} steps"
            sampled = [s["step"] for s in samples if s["kubernetes"]["pod_name"] == pod] == [*steps]
            assert sampled, pod
            print(f"{pod}: {count} lines")
        assert len(cluster.deaths(namespace)) == 2
        for node in nodes:
            lost = cluster.series("forwarder_records_lost_total", node)
            assert not any(lost), cluster.forwarder_log(node)
    cluster.uninstall()  # so that later tests do not search through these lines
