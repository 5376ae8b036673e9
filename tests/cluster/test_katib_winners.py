"""The same trials under Katib's own sidecar and under the forwarder, and what may befall it."""

import base64
import copy
import time

import pytest
import yaml

from tests.cluster.harness import FILE_SINKS, poll
from tests.cluster.katib_experiments import (
    EXAMPLES,
    best_layers,
    container_counts,
    events,
    example,
    layers,
    observed,
    pod_spec,
    run_to_end,
    state,
    with_script,
)
from tests.cluster.katib_stack import NAMESPACE, REAL_SIDECAR, forwarder_killed, signal_forwarder
from tests.cluster.workloads import placed_on
from tests.katib.shapes import SHAPES, TEXT

SHARED = "/var/lib/katib-test"
# Katib's sidecar fails unless it sees the training run, and one from an earlier attempt soon exits.
AWAIT_SIDECAR = """
while [ -n "$KATIB_SIDECAR" ]; do
  seen=$(pidof collector); sleep 4; [ -n "$seen" ] && [ "$seen" = "$(pidof collector)" ] && break
done
"""
CRASH_ONCE = (
    "if mkdir /shared/$KATIB_TRIAL_NAME 2>/dev/null; then echo acc=0.95; exit 1; fi; echo acc=0.52"
)


@pytest.fixture(scope="module")
def stack(training_operator, katib_stack):
    """The operator comes first, since Katib watches only the kinds that are there at its start."""
    katib_stack.load_real_sidecar(katib_stack.cluster.on_node)
    katib_stack.use_sidecar(REAL_SIDECAR)
    return katib_stack


@pytest.fixture
def katib(stack):
    stack.cluster.on_node("rm", "-rf", SHARED)
    with stack.forwarder({"gate": True}, config={"sinks": FILE_SINKS}):
        yield stack


def printing(shape):
    return f"echo {base64.b64encode(shape.text.encode()).decode()} | base64 -d"


def share_a_folder(pod):
    place = {"path": SHARED, "type": "DirectoryOrCreate"}
    pod.setdefault("volumes", []).append({"name": "shared", "hostPath": place})
    mount = {"name": "shared", "mountPath": "/shared"}
    pod["containers"][0].setdefault("volumeMounts", []).append(mount)


def run_scripts(pod, scripts):
    """Trial N runs the Nth. Katib's wrapper redirects only one command, so that one runs all."""
    cases = "".join(f"{number}) {script};;\n" for number, script in enumerate(scripts, 1))
    script = f"{AWAIT_SIDECAR}case ${{trialParameters.layers}} in\n{cases}esac"
    container = pod["containers"][0]
    container["env"] = [{"name": "SCRIPT", "value": script}]
    container["command"] = ["sh", "-c", 'sh -c "$SCRIPT"']


def experiment_of(katib, scripts, name="stdout"):
    experiment = example(katib, name)
    spec = experiment["spec"]
    spec["objective"] = {"type": "maximize", "objectiveMetricName": "acc"}
    spec["parameters"][0]["feasibleSpace"]["max"] = str(len(scripts))
    # All at once: if Katib drops a later round of suggestions, its grid repeats and skips points.
    spec |= {"maxTrialCount": len(scripts), "parallelTrialCount": len(scripts)}
    run_scripts(pod_spec(experiment), scripts)
    share_a_folder(pod_spec(experiment))
    return experiment


def outcome(katib, experiment, primary_pod, *, sidecar):
    """The winner, and each trial's observations."""
    experiment = copy.deepcopy(experiment)
    if sidecar:
        del experiment["spec"]["trialTemplate"]["primaryPodLabels"]
        pod = primary_pod(experiment)
        container = pod["containers"][0]
        container["env"].append({"name": "KATIB_SIDECAR", "value": "yes"})
        # Katib mounts its own volume for a metrics file.
        mounts = container.get("volumeMounts", ())
        container["volumeMounts"] = [each for each in mounts if each["name"] != "metrics"]
    status = run_to_end(katib, experiment)
    trials = katib.trials()
    assert {state(trial) for trial in trials} == {"Succeeded"}
    pods = katib.cluster.get("pods", namespace=NAMESPACE, labels="katib.kubeflow.org/trial")
    images = {each["image"] for pod in pods for each in pod["spec"]["containers"]}
    assert images == {katib.cluster.busybox} | ({REAL_SIDECAR} if sidecar else set())
    found = {
        layers(trial): {
            metric["name"]: observed(trial, metric["name"])
            for metric in trial["status"]["observation"]["metrics"]
        }
        for trial in trials
    }
    assert len(found) == len(trials), "Katib's grid search repeated a point"
    katib.delete_experiments()
    poll(lambda: not katib.cluster.get("pods", namespace=NAMESPACE), what="the pods to go")
    return best_layers(status), found


def compare(katib, experiment, primary_pod=pod_spec):
    """Returns the winner, and the least, greatest and latest `acc` of each trial."""
    theirs = outcome(katib, experiment, primary_pod, sidecar=True)
    ours = outcome(katib, experiment, primary_pod, sidecar=False)
    assert ours == theirs
    return ours[0], [metrics["acc"] for _, metrics in sorted(ours[1].items())]


@pytest.mark.parametrize("restart_policy", ["Never", "OnFailure"])
def test_neither_keras_nor_a_crashed_attempt_changes_the_winner(katib, restart_policy):
    scripts = ["echo 'acc: 0.99'; echo acc=0.71", CRASH_ONCE, "echo acc=0.75"]
    experiment = experiment_of(katib, scripts)
    pod_spec(experiment)["restartPolicy"] = restart_policy
    assert compare(katib, experiment) == (3, [(0.71,) * 3, (0.52,) * 3, (0.75,) * 3])


def test_shapes_of_output_give_the_same_observations(katib):
    _, observations = compare(katib, experiment_of(katib, list(map(printing, TEXT.values()))))
    assert observations == [shape.expected for shape in TEXT.values()]


def test_a_filter_gives_the_same_observations(katib):
    shape = SHAPES["a filter"]
    experiment = experiment_of(katib, [printing(shape), "echo acc: 0.5"])
    source = {"filter": {"metricsFormat": shape.filters}}
    experiment["spec"]["metricsCollectorSpec"] = {"collector": {"kind": "StdOut"}, "source": source}
    assert compare(katib, experiment) == (2, [shape.expected, (0.5,) * 3])


def test_json_files_give_the_same_observations_even_if_rewritten(katib):
    shapes = [SHAPES["json strings"], SHAPES["json times"]]
    scripts = [f"{printing(shape)} > /metrics/out.json; sleep 2" for shape in shapes]
    write = """echo '{{"acc": "{}"}}' > /metrics/out.json; sleep 2"""
    scripts.append(f"{write.format(0.93)}; {write.format(0.41)}")
    expected = [*(shape.expected for shape in shapes), (0.41,) * 3]
    assert compare(katib, experiment_of(katib, scripts, "metrics-file")) == (1, expected)


def test_a_pytorch_job_over_two_nodes_gives_the_same_observations(katib, second_node):
    cluster = katib.cluster
    katib.load_real_sidecar(second_node.run)
    cluster.forwarder_pod(second_node.name)
    experiment = yaml.safe_load((EXAMPLES / "pytorch-job.yaml").read_text())
    experiment["spec"] |= {"parallelTrialCount": 2}
    experiment["spec"]["objective"] = {
        "type": "maximize",
        "objectiveMetricName": "acc",
        "additionalMetricNames": ["loss"],
    }
    experiment["spec"]["trialTemplate"]["retain"] = True

    def pod_of(experiment, role="Master"):
        replicas = experiment["spec"]["trialTemplate"]["trialSpec"]["spec"]["pytorchReplicaSpecs"]
        return replicas[role]["template"]["spec"]

    master = "echo acc=0.1 loss=3; sleep 10; echo acc={} loss=2"
    for role, node, scripts in [
        ("Master", second_node.name, [master.format(0.6), master.format(0.7)]),
        ("Worker", cluster.first_node, ["echo acc=0.99 loss=0", "echo acc=0.01 loss=9"]),
    ]:
        pod = pod_of(experiment, role)
        pod |= placed_on(node)
        pod["containers"][0]["image"] = cluster.busybox
        run_scripts(pod, scripts)
    assert compare(katib, experiment, pod_of) == (2, [(0.1, 0.6, 0.6), (0.1, 0.7, 0.7)])


def test_twenty_trials_that_end_during_an_outage_are_right_and_lose_no_line(katib):
    cluster = katib.cluster
    script = (
        "n=${trialParameters.layers}; echo $n F1-score=0.1; until [ -e /shared/go ]; do sleep 2; done; "
        'seq 50 | sed "s/^/$n line /"; echo $n F1-score=0.$((900 - (n - 13) * (n - 13)))'
    )
    experiment = with_script(example(katib, "stdout", retain=False), script, trials=20)
    del experiment["spec"]["objective"]["additionalMetricNames"]
    share_a_folder(pod_spec(experiment))
    before = len(cluster.records(NAMESPACE))
    katib.create(experiment)
    poll(lambda: len(cluster.records(NAMESPACE)) == before + 20, 600, "every warm-up line")
    assert container_counts(katib) == {1}
    with forwarder_killed(cluster):
        cluster.on_node("touch", f"{SHARED}/go")
        katib.wait_for_jobs()
        time.sleep(30)
        assert [state(trial) for trial in katib.trials()] == ["Running"] * 20
    status = katib.finished("stdout")
    assert (status["trialsSucceeded"], best_layers(status)) == (20, 13)
    poll(lambda: not cluster.get("jobs", namespace=NAMESPACE), what="Katib to delete the jobs")
    messages = [record["message"] for record in cluster.records(NAMESPACE)[before:]]
    for trial in katib.trials():
        number = layers(trial)
        score = 900 - (number - 13) ** 2
        assert observed(trial, "F1-score") == (0.1, score / 1000, score / 1000)
        lines = ["F1-score=0.1", *(f"line {n}" for n in range(1, 51)), f"F1-score=0.{score}"]
        found = dict.fromkeys(each for each in messages if each.startswith(f"{number} "))
        assert list(found) == [f"{number} {line}" for line in lines]


def test_a_gated_trial_whose_node_goes_ends_as_unavailable(katib, second_node):
    cluster = katib.cluster
    experiment = with_script(example(katib, "gate"), "echo accuracy=0.5")
    pod_spec(experiment).update(placed_on(second_node.name))
    signal_forwarder(cluster.forwarder_pod(second_node.name), second_node.run, "SIGSTOP")
    katib.create(experiment)
    poll(lambda: cluster.get("jobs", namespace=NAMESPACE))
    katib.wait_for_jobs()
    second_node.power_off()
    cluster.kubectl("delete", "node", second_node.name)
    katib.finished("gate")
    (trial,) = katib.trials()
    assert state(trial) == "MetricsUnavailable"
    assert "is unavailable, because" in poll(lambda: events(katib, trial, "OutputLost"))
