"""Katib's real controller, webhooks, DB manager, grid search and median stop, on MariaDB.

The test cluster can pull no image, so they run as processes in its network. It needs:

KATIB_CONTROLLER, KATIB_DB_MANAGER   the two programs, unless they are on PATH
KATIB_SOURCE                         a checkout of Katib, for its manifests and Python services
KATIB_PYTHON                         a Python with the requirements of its optuna and medianstop
"""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.cluster.harness import poll
from tests.cluster.providers import run
from tests.support.programs import find_program

NAMESPACE = "default"  # the only one that the median stop service knows outside a pod
_INJECTION = "katib.kubeflow.org/metrics-collector-injection"
_DB_MANAGER_PORT = 6790  # the suggestion service has 6789
_IDLE_IMAGE = "localhost/pause:test"  # for the suggestion's Deployment, which must become ready


class KatibStack:
    def __init__(self, cluster, folder):
        if not (cluster.net and os.environ.get("KATIB_SOURCE")):
            pytest.skip("KATIB_SOURCE is not set, or the cluster is not one of our own")
        names = ("katib-controller", "katib-db-manager", "katib-python", "mariadbd", "mariadb")
        self._programs = {name: find_program(name) for name in names}
        self._source = Path(os.environ["KATIB_SOURCE"])
        self._components = self._source / "manifests" / "v1beta1" / "components"
        self.cluster, self.folder, self._processes = cluster, folder, {}
        self.address = f"{cluster.node_ip}:{_DB_MANAGER_PORT}"

    def start(self):
        self._start_database()
        self._start_controller()

    def stop(self):
        kubectl = self.cluster.kubectl
        try:
            self.delete_experiments()
        finally:
            for name in reversed(list(self._processes)):
                self._end(name)
            webhooks = self._components / "webhook" / "webhooks.yaml"
            kubectl("delete", "-f", webhooks, "--ignore-not-found")
            kubectl("delete", "-k", self._components / "crd", "--ignore-not-found", "--wait=false")
            kubectl("label", "namespace", NAMESPACE, f"{_INJECTION}-")

    def sql(self, query, check=True):
        socket = f"--socket={self.folder}/mysql.sock"
        output = run(self._programs["mariadb"], "--no-defaults", socket, "-BNe", query, check=check)
        return [line.split("\t") for line in output.splitlines()]

    def values(self, trial, metric):
        where = f"trial_name = '{trial}' AND metric_name = '{metric}'"
        rows = self.sql(f"SELECT value FROM katib.observation_logs WHERE {where} ORDER BY time")
        return [value for (value,) in rows]

    def delays(self, trial_prefix):
        """Seconds from each row's own time, which is its line's, to its INSERT."""
        rows = self.sql(
            "SELECT TIMESTAMPDIFF(MICROSECOND, time, inserted) FROM katib.observation_logs "
            f"WHERE trial_name LIKE '{trial_prefix}%'"
        )
        return sorted(int(delay) / 1e6 for (delay,) in rows)

    def create(self, experiment):
        """The services remember one Experiment, so each gets new ones."""
        spec, name = experiment["spec"], experiment["metadata"]["name"]
        host = f"{name}-{spec['algorithm']['algorithmName']}.{NAMESPACE}"
        with (self.folder / "hosts").open("a") as hosts:
            hosts.write(f"{self.cluster.node_ip} {host}\n")
        self._start_service("suggestion/optuna", 6789)
        if "earlyStopping" in spec:
            self._start_service("earlystopping/medianstop", 6788)
        self.cluster.apply(experiment, namespace=NAMESPACE)

    def finished(self, name):
        """Waits for an Experiment to end, and returns its status."""

        def status():
            found = self.cluster.get("experiment", name, NAMESPACE).get("status", {})
            return found.get("completionTime") and found

        return poll(status, 600, f"experiment {name}; see {self.folder}")

    def trials(self):
        return self.cluster.get("trials", namespace=NAMESPACE)

    def delete_experiments(self):
        self.cluster.kubectl("delete", "experiments", "--all", "-n", NAMESPACE, check=False)
        poll(lambda: not self.trials(), what="the trials to go")

    def install_webhooks(self):
        authority = base64.b64encode((self.folder / "cert" / "tls.crt").read_bytes()).decode()
        manifest = (self._components / "webhook" / "webhooks.yaml").read_text()
        for configuration in yaml.safe_load_all(manifest):
            for webhook in configuration["webhooks"]:
                url = f"https://127.0.0.1:8443{webhook['clientConfig']['service']['path']}"
                webhook["clientConfig"] = {"url": url, "caBundle": authority}
            text = json.dumps(configuration)
            self.cluster.kubectl("replace", "--force", "-f", "-", input=text)

    def _start_database(self):
        data = f"--datadir={self.folder}/mysql"
        small = ["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"]
        run(find_program("mariadb-install-db"), "--no-defaults", data, "--skip-test-db", *small)
        self._spawn(
            "mariadb",
            *(self._programs["mariadbd"], "--no-defaults", data, *small, "--user=root"),
            *(f"--socket={self.folder}/mysql.sock", "--bind-address=127.0.0.1"),
            *("--skip-name-resolve", "--default-time-zone=+00:00"),
        )
        poll(lambda: self.sql("SELECT 1", check=False), what="MariaDB")
        self.sql(
            "CREATE DATABASE katib; GRANT ALL ON katib.* TO katib@'127.0.0.1' IDENTIFIED BY 'x'"
        )
        self._spawn(
            "db-manager",
            *(self._programs["katib-db-manager"], f"-listen-address={self.address}"),
            DB_NAME="mysql",
            DB_USER="katib",
            DB_PASSWORD="x",
            KATIB_MYSQL_DB_HOST="127.0.0.1",
        )
        self._wait_for_port(_DB_MANAGER_PORT)
        self.sql("ALTER TABLE katib.observation_logs ADD inserted DATETIME(6) DEFAULT NOW(6)")

    def _start_controller(self):
        cluster, folder = self.cluster, self.folder
        kinds = ("StdOut", "File", "TensorFlowEvent")
        config = {
            "apiVersion": "config.kubeflow.org/v1beta1",
            "kind": "KatibConfig",
            "init": {"controller": {"enableGRPCProbeInSuggestion": False}},
            "runtime": {
                "metricsCollectors": [{"kind": kind, "image": cluster.image} for kind in kinds],
                "suggestions": [{"algorithmName": "grid", "image": _IDLE_IMAGE}],
                "earlyStoppings": [{"algorithmName": "medianstop", "image": _IDLE_IMAGE}],
            },
        }
        (folder / "katib-config.yaml").write_text(json.dumps(config))
        (folder / "hosts").write_text("127.0.0.1 localhost\n")
        (folder / "cert").mkdir()
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=katib"),
            *("-addext", "subjectAltName=IP:127.0.0.1"),
            *("-keyout", folder / "cert" / "tls.key", "-out", folder / "cert" / "tls.crt"),
        )
        cluster.apply(
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": "katib-config"},
                "data": {"katib-config.yaml": json.dumps(config)},
            },
            namespace=NAMESPACE,
        )
        cluster.kubectl("apply", "-k", self._components / "crd")
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        cluster.kubectl("label", "--overwrite", "namespace", NAMESPACE, f"{_INJECTION}=enabled")
        # The cluster has no DNS, and the controller takes its certificate from /tmp/cert alone.
        script = (
            'mount --bind "$1/hosts" /etc/hosts && mount --bind "$1" /tmp && shift && exec "$@"'
        )
        self._spawn(
            "controller",
            *("unshare", "--mount", "sh", "-c", script, "-", folder),
            *(self._programs["katib-controller"], "--katib-config=/tmp/katib-config.yaml"),
            KATIB_CORE_NAMESPACE=NAMESPACE,
            # It joins these two with a dot.
            KATIB_DB_MANAGER_SERVICE_IP=cluster.node_ip.rpartition(".")[0],
            KATIB_DB_MANAGER_SERVICE_NAMESPACE=cluster.node_ip.rpartition(".")[2],
            KATIB_DB_MANAGER_SERVICE_PORT=str(_DB_MANAGER_PORT),
        )
        self._wait_for_port(8443)
        self.install_webhooks()

    def _start_service(self, name, port):
        self._end(name)
        apis = self._source / "pkg" / "apis" / "manager"
        paths = [self._source, apis / "v1beta1" / "python", apis / "health" / "python"]
        self._spawn(
            name,
            *(self._programs["katib-python"], self._source / "cmd" / name / "v1beta1" / "main.py"),
            PYTHONPATH=os.pathsep.join(map(str, paths)),
            PYTHONDONTWRITEBYTECODE="1",
        )
        self._wait_for_port(port)

    def _spawn(self, name, *command, **variables):
        environment = {k: v for k, v in os.environ.items() if "proxy" not in k.lower()} | variables
        with (self.folder / f"{name.rpartition('/')[2]}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [*self.cluster.net, *map(str, command)], stdout=log, stderr=log, env=environment
            )

    def _end(self, name):
        if process := self._processes.pop(name, None):
            process.kill()
            process.wait()

    def _wait_for_port(self, port):
        def is_listening():
            ended = [name for name, each in self._processes.items() if each.poll() is not None]
            assert not ended, f"{ended} ended; see {self.folder}"
            return run(*self.cluster.net, "ss", "-Hltn", f"sport = :{port}")

        poll(is_listening, what=f"port {port}")
