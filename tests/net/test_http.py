import socket
import subprocess
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from forwarder.config.tls import ClientTls, ServerTls
from forwarder.net.http import HttpClient, HttpError, Response


class Echo(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.callers.add(self.client_address)
        if self.path == "/hang-up":
            self.close_connection = True
            return
        self.send_response(302 if self.path == "/moved" else 200)
        self.send_header("Location", "/")
        self.send_header("Content-Length", len(self.path))
        self.end_headers()
        self.wfile.write(self.path.encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as made:
        made.callers, made.url = set(), f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.shutdown()


def test_paths_and_queries_join_those_of_the_url_on_one_connection(server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"{server.url}/proxy")
    client = HttpClient(f"{server.url}/base/?key=a%2Fb", timeout=30)
    assert client.request("GET").body == b"/base/?key=a%2Fb"
    answer = client.request("GET", "/x?y=1", query={"m": ["a b", "é"], "none": None})
    assert answer.body == b"/base/x?key=a%2Fb&y=1&m=a+b&m=%C3%A9"
    assert len(server.callers) == 1


def test_a_long_answer_is_cut_and_a_redirect_is_not_followed(server):
    client = HttpClient(server.url, timeout=30)
    assert client.request("GET", "/12345", max_size=4).body == b"/123"
    assert client.request("GET", "/123", max_size=4).body == b"/123"
    assert client.request("GET", "/moved").status == 302


def test_retry_after_is_seconds_or_a_date():
    def wait(text):
        return Response(429, "", {"Retry-After": text}, b"").retry_after

    assert [wait("7"), wait("soon"), wait(""), wait(formatdate(0, usegmt=True))] == [7, 0, 0, 0]
    assert 3000 < wait(formatdate(time.time() + 3600, usegmt=True)) <= 3600


def test_errors_name_their_cause_and_never_a_secret(server):
    def failure(url, path="", timeout=30, **options):
        with pytest.raises(HttpError) as raised:
            HttpClient(url, timeout=timeout).request("GET", path, **options)
        return raised.value

    assert "hung up" in failure(server.url, "/hang-up").advice
    assert "hush" not in str(failure(server.url, headers={"Authorization": "hush\nhush"}))
    assert "not a URL" in str(failure("http://127.0.0.1:port"))
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert str(failure(url)) == "Connection refused"
        silent.listen()
        assert failure(url, timeout=0.05).timed_out


def test_tls_checks_the_given_name_and_picks_up_a_renewed_file(server, tmp_path):
    for name in ("old", "new"):
        command = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN=receiver -keyout {name}.key -out {name}.pem"
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ServerTls(cert_file=tmp_path / "new.pem", key_file=tmp_path / "new.key").context()
    accept = server.get_request
    server.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), ())
    tls = ClientTls(ca_file=tmp_path / "old.pem", server_name="receiver")
    client = HttpClient(server.url.replace("http", "https"), timeout=30, tls=tls)
    with pytest.raises(HttpError) as raised:
        client.request("GET")
    assert "not trusted" in raised.value.advice
    (tmp_path / "new.pem").rename(tmp_path / "old.pem")
    assert client.request("GET").status == 200
