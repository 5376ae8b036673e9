"""A real S3-compatible server on loopback: `rclone serve s3`. Import the fixture to use it."""

import os
import socket
import subprocess

import pytest

from tests.support.programs import find_program, free_port, wait_for

KEY, SECRET = "test-key", "test-secret"


class S3Server:
    """`env` points a process at it. `url` is an empty bucket."""

    url = "s3://bucket"

    def __init__(self, folder):
        self._program, self._folder, self._port = find_program("rclone"), folder, free_port()
        self._process = None
        (folder / "bucket").mkdir(parents=True)
        self.env = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def start(self):
        options = ["--addr", f"127.0.0.1:{self._port}", "--auth-key", f"{KEY},{SECRET}"]
        self._process = subprocess.Popen(
            [self._program, "serve", "s3", self._folder, *options, "--config", "", "--quiet"]
        )
        wait_for(self._is_listening, what="rclone")

    def _is_listening(self):
        assert self._process.poll() is None, "rclone has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def stop(self):
        self._process.kill()
        self._process.wait()

    def put(self, key, data):
        import s3fs

        endpoint = self.env["AWS_ENDPOINT_URL"]
        client = s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint)
        client.pipe_file(f"bucket/{key}", data)

    def put_folder(self, prefix, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())


@pytest.fixture
def s3_server(tmp_path, monkeypatch):
    """This process and its children are pointed at it."""
    s3fs = pytest.importorskip("s3fs")
    server = S3Server(tmp_path / "s3")
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    server.start()
    yield server
    server.stop()
