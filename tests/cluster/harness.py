"""What a test can do with a real cluster. Get one from the `cluster` fixture."""

import base64
import json
import secrets
import sys
import time
from functools import cached_property

from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.providers import REPOSITORY, find_tool, run
from tests.support.programs import ROOT

CHART = ROOT / "deploy" / "helm" / "forwarder"
RELEASE = NAMESPACE = "forwarder"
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

    @cached_property
    def image(self):
        """Ours, built and loaded. Its `python` has tensorboard and numpy."""
        return f"{REPOSITORY}:{self._provider.load_image()}"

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

    def install(self, values=None):
        """The shipped chart with these values, on empty state, unless it is so installed."""
        if (values or {}) != self._values:
            self.uninstall()
            self.state_dir = f"/var/lib/forwarder-{secrets.token_hex(4)}"
            self.upgrade(values or {})

    def upgrade(self, values):
        """Keeps the state."""
        repository, tag = self.image.split(":")
        ours = {"image": {"repository": repository, "tag": tag}, "stateDir": self.state_dir}
        self.helm(
            "upgrade",
            "--install",
            RELEASE,
            CHART,
            "-n",
            NAMESPACE,
            "--create-namespace",
            "-f",
            "-",
            input=json.dumps(ours | values),
        )
        self._values = values
        poll(self._is_rolled_out, what="the rollout")
        self.forwarder_pod()

    def _is_rolled_out(self):
        daemon_set = self.get("daemonset", RELEASE, NAMESPACE)
        status = daemon_set["status"]
        is_current = status.get("observedGeneration") == daemon_set["metadata"]["generation"]
        return is_current and status.get("updatedNumberScheduled")

    def uninstall(self):
        self._values = None
        self.helm("uninstall", RELEASE, "-n", NAMESPACE, "--ignore-not-found")
        poll(lambda: not self._forwarder_pods(), what="the forwarder to go")
        if self.state_dir:
            self.on_node("rm", "-rf", self.state_dir)

    def _forwarder_pods(self):
        return self.get("pods", namespace=NAMESPACE, labels=f"app.kubernetes.io/instance={RELEASE}")

    def forwarder_pod(self):
        """Waits for one that is ready and is not being deleted."""

        def ready():
            for pod in self._forwarder_pods():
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
                f"no forwarder is ready:\n{described}\n{self.forwarder_log()}"
            ) from None

    def forwarder_log(self):
        return self.kubectl("logs", "-n", NAMESPACE, f"daemonset/{RELEASE}", check=False)

    def in_forwarder(self, *command, **options):
        return self.kubectl(
            "exec", "-n", NAMESPACE, f"daemonset/{RELEASE}", "--", *command, **options
        )

    def token(self):
        return base64.b64decode(
            self.get("secret", "forwarder-token", NAMESPACE)["data"]["token"]
        ).decode()

    def fetch(self, route, token="", post=None):
        """The status and body of a request to the pod's address, from outside the pod."""
        url = f"http://{self.forwarder_pod()['status']['podIP']}:2020{route}"
        python = [*self.net, sys.executable] if self.net else [*self._provider.on_node, "python3"]
        status, _, body = run(
            *python, "-c", _FETCH, url, token, json.dumps(post) if post else ""
        ).partition(" ")
        return int(status), body

    def series(self, name, /, **labels):
        """The values in /metrics of that series that have those labels."""
        return [
            sample.value
            for family in text_string_to_metric_families(self.fetch("/metrics")[1])
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def records(self, namespace):
        """What `FILE_SINKS` got from a namespace's pods."""
        return [line["record"] for line in self._lines("logs.jsonl", namespace)]

    def samples(self, namespace):
        return self._lines("samples.jsonl", namespace)

    def _lines(self, file, namespace):
        pattern = f'"namespace_name": *"{namespace}"'
        text = self.on_node("grep", "-a", pattern, f"{self.state_dir}/{file}", check=False)
        *whole, last = text.split("\n")[:-1] or [""]
        try:
            return [*map(json.loads, whole), json.loads(last)]
        except ValueError:  # it is still being written
            return list(map(json.loads, whole))
