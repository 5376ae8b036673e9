"""Runs the real `forwarder` command."""

import json
import os
import signal
import subprocess
import sys
import urllib.request

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import free_port, wait_for

COMMAND = [sys.executable, "-m", "forwarder"]


def _environment(extra):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("KUBERNETES_")}
    return inherited | (extra or {})


def cli(*args, env=None, **options):
    """Runs it to its end. Users must never see a traceback of ours."""
    command = [*COMMAND, *map(str, args)]
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 100} | options
    result = subprocess.run(command, env=_environment(env), check=False, **options)
    assert 'forwarder/cli/__init__.py", line' not in str(result.stderr), result.stderr
    return result


def read_jsonl(path):
    """The complete lines of a file that may be being written."""
    data = path.read_bytes() if path.exists() else b""
    return [json.loads(line) for line in data.split(b"\n")[:-1]]


class Forwarder:
    """A config in `folder`, and the process that runs it. Unless `sinks` is given, both streams
    go to files. Use it through the `forwarder` fixture, which ends the process."""

    def __init__(self, folder, env=None, **config):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.env, self.process = folder, env, None
        self.port = free_port()
        self.state_dir = folder / "state"
        self.config_path = folder / "forwarder.yaml"
        self.config = {
            "state_dir": str(self.state_dir),
            "http": {"listen": f"127.0.0.1:{self.port}"},
            "sinks": {
                "logs": {"type": "file", "path": str(folder / "logs.jsonl")},
                "samples": {
                    "type": "file",
                    "path": str(folder / "samples.jsonl"),
                    "stream": "metrics",
                },
            },
        } | config
        self._write_config()

    def _write_config(self):
        plain = json.loads(json.dumps(self.config, default=str))
        self.config_path.write_text(yaml.safe_dump(plain))

    def once(self, *args, status=0):
        self._write_config()
        result = cli("run", "-c", self.config_path, "--once", *args, env=self.env)
        assert result.returncode == status, result.stderr
        return result

    def start(self, *args, prefix=(), **options):
        self._write_config()
        with (self.folder / "stderr.log").open("ab") as stderr:
            command = [*prefix, *COMMAND, "run", "-c", str(self.config_path), *map(str, args)]
            self.process = subprocess.Popen(
                command, stderr=stderr, env=_environment(self.env), **options
            )
        if self.config["http"]:
            wait_for(self._is_ready, what="/readyz")
        return self

    def _is_ready(self):
        assert self.process.poll() is None, self.stderr
        try:
            return self.get("/readyz") is not None
        except OSError:
            return False

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.stderr

    def kill(self):
        if self.process and self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    def get(self, route):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}{route}", timeout=10) as response:
            return response.read().decode()

    def series(self, name, /, **labels):
        """The values in /metrics of that series that have those labels."""
        return [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    @property
    def stderr(self):
        return (self.folder / "stderr.log").read_text()

    def records(self):
        return [line["record"] for line in read_jsonl(self.folder / "logs.jsonl")]

    def messages(self):
        return [record.get("message") for record in self.records()]

    def samples(self):
        return read_jsonl(self.folder / "samples.jsonl")
