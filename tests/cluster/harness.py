"""What a test can do with a real cluster. Get one from the `cluster` fixture."""

import base64
import json
import random
import secrets
import shutil
import sys
import time
from contextlib import contextmanager
from functools import cached_property

from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.providers import REPOSITORY, find_tool, run
from tests.support.programs import ROOT

CHART = ROOT / "deploy" / "helm" / "forwarder"
PLATFORMS = ("gke", "openshift", "k3s")  # the chart has a values file for each
RELEASE = NAMESPACE = "forwarder"
LEASE = "forwarder-training-jobs"
# They write into the state folder, which outlives the pod. `records` and `samples` read them.
FILE_SINKS = {
    "logs": {"type": "file", "path": "/var/lib/forwarder/logs.jsonl"},
    "samples": {"type": "file", "path": "/var/lib/forwarder/samples.jsonl", "stream": "metrics"},
}
_FETCH = """
import sys, urllib.request as u
url, token, body = sys.argv[1:]
headers = {"Content-Type": "application/json"} | ({"Authorization": "Bearer " + token} if token else {})
try:
    answer = u.build_opener(u.ProxyHandler({})).open(u.Request(url, body.encode() or None, headers), timeout=120)
except u.HTTPError as error:
    answer = error
sys.stdout.buffer.write(b"%d %s" % (answer.status, answer.read()))
"""


def poll(condition, timeout=180.0, what=None):
    """Like `wait_for`, at a pace that suits conditions which run kubectl."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what or condition}"
        time.sleep(1)
    return value


class LiveCluster:
    def __init__(self, provider):
        self._provider = provider
        self.kubeconfig = provider.kubeconfig  # an admin's
        self.net = provider.net  # put before a host command to give it the cluster's network
        self.busybox = provider.busybox
        self.state_dir = None  # on the node
        self._values = None
        self._further_nodes = []

    @cached_property
    def image(self):
        """Ours, built and loaded. Its `python` has tensorboard and numpy."""
        return self.load_image(ROOT)

    def load_image(self, source):
        """Builds a source tree's image. Nodes that join later get it too."""
        return f"{REPOSITORY}:{self._provider.load_image(source)}"

    @cached_property
    def first_node(self):
        """The name of the node that is always there. Methods that take a node default to it."""
        return self.get("nodes")[0]["metadata"]["name"]

    @contextmanager
    def further_node(self, number, runtime="containerd"):
        """Joins a `providers.Node`, and afterwards leaves no trace of it in the cluster."""
        assert self.image
        node = self._provider.add_node(number, runtime)
        self._further_nodes.append(node)
        try:
            yield node
        finally:
            self._further_nodes.remove(node)
            node.power_off()
            self.kubectl("delete", "node", node.name, "--ignore-not-found")
            self.kubectl(
                "delete", "pods", "-A", "--force", f"--field-selector=spec.nodeName={node.name}"
            )
            if self.leader() == node.name:  # or the next test would wait for it to expire
                self.kubectl("delete", "lease", LEASE, "-n", NAMESPACE)
            for state in node.disk.glob("var/lib/forwarder*"):
                shutil.rmtree(state)

    def leader(self):
        """The node whose forwarder holds the Lease, or an empty string."""
        lease = self.get("lease", LEASE, NAMESPACE)
        return lease["spec"].get("holderIdentity", "").rpartition("_")[0] if lease else ""

    def elect(self, node):
        """Restarts other leaders until that node's forwarder leads."""
        self.forwarder_pod(node)
        for _ in range(40):
            if (leader := poll(self.leader, what="a leader")) == node:
                return
            # A restart takes as long as a candidate's pause. In step, the same node always wins.
            time.sleep(random.uniform(0, 5))
            pod = self.forwarder_pod(leader)["metadata"]["name"]
            self.kubectl("delete", "pod", pod, "-n", NAMESPACE)
            self.forwarder_pod(leader)
        raise AssertionError(f"{node} never took the Lease")

    @cached_property
    def node_ip(self):
        addresses = self.get("nodes")[0]["status"]["addresses"]
        return next(each["address"] for each in addresses if each["type"] == "InternalIP")

    def kubectl(self, *args, **options):
        return run(
            *self.net, find_tool("kubectl"), "--kubeconfig", self.kubeconfig, *args, **options
        )

    def helm(self, *args, **options):
        return run(*self.net, find_tool("helm"), "--kubeconfig", self.kubeconfig, *args, **options)

    def on_node(self, *command, **options):
        return run(*self._provider.on_node, *command, **options)

    def apply(self, *objects, namespace=None):
        everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl(
            "apply", *(["-n", namespace] if namespace else []), "-f", "-", input=everything
        )

    def get(self, kind, name=None, namespace=None, labels=None):
        """The named object or None; without a name, a list."""
        options = [*(["-n", namespace] if namespace else []), *(["-l", labels] if labels else [])]
        if name:
            return json.loads(
                self.kubectl("get", kind, name, *options, "--ignore-not-found", "-o", "json")
                or "null"
            )
        return json.loads(self.kubectl("get", kind, *options, "-o", "json"))["items"]

    def new_namespace(self):
        name = f"test-{secrets.token_hex(4)}"
        self.kubectl("create", "namespace", name)
        poll(lambda: self.get("serviceaccount", "default", name), what="its service account")
        return name

    def wait_for_phase(self, name, namespace, *phases):
        def in_phase():
            pod = self.get("pod", name, namespace)
            return pod and pod["status"]["phase"] in phases and pod

        return poll(in_phase, what=f"pod {name} to be {' or '.join(phases)}")

    def wait_for_old_logs_to_go(self):
        """The kubelet removes deleted pods' logs once a minute. In a restart, that counts a loss."""

        def are_gone():
            staying = {
                (pod["namespace"], pod["name"])
                for each in json.loads(self.kubectl("get", "pods", "-A", "-o", "json"))["items"]
                if "deletionTimestamp" not in (pod := each["metadata"])
            }
            folders = self.on_node("ls", "/var/log/pods").split()
            return all(tuple(name.split("_")[:2]) in staying for name in folders)

        poll(are_gone, what="the logs of deleted pods to go")

    def install(self, values=None, **options):
        """The shipped chart with these values, on empty state, unless it is so installed."""
        if options or (values or {}) != self._values:
            self.uninstall()
            self.state_dir = f"/var/lib/forwarder-{secrets.token_hex(4)}"
            self.upgrade(values or {}, **options)
        self._wait_for_forwarders()

    def upgrade(self, values, *, image=None, chart=CHART):
        """Keeps the state."""
        repository, tag = (image or self.image).split(":")
        ours = {"image": {"repository": repository, "tag": tag}, "stateDir": self.state_dir}
        self.helm(
            "upgrade",
            "--install",
            RELEASE,
            chart,
            "-n",
            NAMESPACE,
            "--create-namespace",
            "-f",
            "-",
            input=json.dumps(ours | values),
        )
        self._values = None if image else values
        poll(self._is_rolled_out, timeout=300, what="the rollout")
        self._wait_for_forwarders()

    def _wait_for_forwarders(self):
        for name in (self.first_node, *(node.name for node in self._further_nodes)):
            self.forwarder_pod(name)

    def _is_rolled_out(self):
        daemon_set = self.get("daemonset", RELEASE, NAMESPACE)
        status = daemon_set["status"]
        is_current = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
        return (
            is_current and status.get("updatedNumberScheduled") == status["desiredNumberScheduled"]
        )

    def uninstall(self):
        self._values = None
        self.helm("uninstall", RELEASE, "-n", NAMESPACE, "--ignore-not-found")
        poll(lambda: not self._forwarder_pods(), what="the forwarder to go")
        if self.state_dir:
            self.on_node("rm", "-rf", self.state_dir)

    def _forwarder_pods(self):
        return self.get("pods", namespace=NAMESPACE, labels="app.kubernetes.io/name=forwarder")

    def forwarder_pod(self, node=None):
        """Waits for one that is ready and is not being deleted."""

        def ready():
            for pod in self._forwarder_pods():
                if pod["spec"].get("nodeName") != (node or self.first_node):
                    continue
                holding = {
                    c["type"] for c in pod["status"].get("conditions", ()) if c["status"] == "True"
                }
                if "Ready" in holding and not pod["metadata"].get("deletionTimestamp"):
                    return pod
                assert all(
                    c["restartCount"] < 3 for c in pod["status"].get("containerStatuses", ())
                )
            return None

        try:
            return poll(ready)
        except AssertionError:
            described = self.kubectl("describe", "pods", "-n", NAMESPACE)[-1200:]
            raise AssertionError(
                f"no forwarder is ready:\n{described}\n{self.forwarder_log(node)}"
            ) from None

    def forwarder_log(self, node=None):
        return "".join(
            self.kubectl("logs", "-n", NAMESPACE, pod["metadata"]["name"], check=False)
            for pod in self._forwarder_pods()
            if pod["spec"].get("nodeName") == (node or self.first_node)
        )

    def in_forwarder(self, *command, node=None, **options):
        pod = self.forwarder_pod(node)["metadata"]["name"]
        return self.kubectl("exec", "-n", NAMESPACE, pod, "--", *command, **options)

    def audit_log(self):
        """Every request that the API server has had from a forwarder. Only our own cluster has it."""
        return _whole_lines((self.kubeconfig.parent / "logs" / "audit.log").read_text())

    def token(self):
        return base64.b64decode(
            self.get("secret", "forwarder-token", NAMESPACE)["data"]["token"]
        ).decode()

    def fetch(self, route, token="", post=None, node=None):
        """The status and body of a request to the pod's address, from outside the pod."""
        url = f"http://{self.forwarder_pod(node)['status']['podIP']}:2020{route}"
        python = [*self.net, sys.executable] if self.net else [*self._provider.on_node, "python3"]
        status, _, body = run(
            *python, "-c", _FETCH, url, token, json.dumps(post) if post else ""
        ).partition(" ")
        return int(status), body

    def series(self, name, on=None, /, **labels):
        """The values that have those labels, of a series in one node's /metrics."""
        return [
            sample.value
            for family in text_string_to_metric_families(self.fetch("/metrics", node=on)[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def records(self, namespace):
        """What `FILE_SINKS` got from a namespace's pods, on every node, even one that is off."""
        return [line["record"] for line in self._lines("logs.jsonl", namespace)]

    def deaths(self, namespace):
        return [record for record in self.records(namespace) if "exit_code" in record]

    def samples(self, namespace):
        return self._lines("samples.jsonl", namespace)

    def _lines(self, file, namespace):
        grep = "grep", "-a", f'"namespace_name": *"{namespace}"'
        path = f"{self.state_dir}/{file}"
        texts = [self.on_node(*grep, path, check=False)]
        texts += [run(*grep, f"{node.disk}{path}", check=False) for node in self._further_nodes]
        return [line for text in texts for line in _whole_lines(text)]


def _whole_lines(text):
    *whole, last = text.split("\n")[:-1] or [""]
    try:
        return [*map(json.loads, whole), json.loads(last)]
    except ValueError:  # it is still being written
        return list(map(json.loads, whole))
