import json

from tests.cluster.harness import FILE_SINKS, poll
from tests.cluster.workloads import shell_pod

CRASH = """
echo step=1 loss=0.9; echo step=2 loss=0.7
printf 'Traceback (most recent call last):\\n  File "train.py", line 3, in <module>\\nValueError: bad batch\\n' >&2
exit 3
"""


def test_the_trial_table_shows_why_a_pod_died_and_outlives_the_forwarders_pod(cluster, namespace):
    cluster.install({"config": {"sinks": FILE_SINKS}})
    asks = {"forwarder/metrics": "loss"}
    cluster.apply(
        shell_pod(cluster, "crashes", CRASH, annotations=asks),
        shell_pod(cluster, "finishes", "echo loss=0.8", annotations=asks),
        shell_pod(cluster, "no-trial", "echo loss=0.1; exit 1"),
        namespace=namespace,
    )

    def ended():
        route = f"/api/v1/trials?namespace={namespace}&status=FAILED,SUCCEEDED&sort=name"
        answer = json.loads(cluster.fetch(route, cluster.token())[1])
        return answer["total"] >= 2 and not answer["unreachable"] and answer["trials"]

    crashes, finishes = trials = poll(ended)
    assert (crashes["status"], crashes["metrics"], crashes["step"]) == ("FAILED", {"loss": 0.7}, 2)
    assert "code 3" in crashes["error"]
    assert crashes["error"].endswith("ValueError: bad batch")
    assert (finishes["status"], finishes["rank"], finishes["error"]) == ("SUCCEEDED", 1, None)
    own = cluster.forwarder_pod()
    assert (finishes["pods"], finishes["nodes"]) == (["finishes"], [own["spec"]["nodeName"]])
    cluster.kubectl("delete", "pod", "-n", own["metadata"]["namespace"], own["metadata"]["name"])
    assert poll(ended) == trials
