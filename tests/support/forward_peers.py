"""Real Fluentd and Fluent Bit on loopback, and certificates for them."""

import ipaddress
import os
import signal
import socket
import subprocess
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.process import read_jsonl
from tests.support.programs import find_program, free_port, wait_for


def make_certificates(folder):
    """Paths of a CA, of a server and a client that it signed, and of an unrelated CA."""

    def issue(name, signer=None):
        key = ec.generate_private_key(ec.SECP256R1())
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        issuer, issuer_key = signer or (subject, key)
        now = datetime.now(UTC)
        names = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
        certificate = (
            x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(ca=not signer, path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .sign(issuer_key, hashes.SHA256())
        )
        pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
        (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
        (folder / f"{name}.key").write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
        )
        return subject, key

    authority = issue("ca")
    issue("other_ca")
    issue("server", authority)
    issue("client", authority)
    paths = {name: str(folder / f"{name}.crt") for name in ("ca", "other_ca", "server", "client")}
    keys = {f"{name}_key": str(folder / f"{name}.key") for name in ("server", "client")}
    return SimpleNamespace(**paths, **keys)


class _Program:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port, self.process = folder, free_port(), None
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def _spawn(self, command, env=None):
        with (self.folder / "output.log").open("ab") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, env=os.environ | (env or {})
            )

    def _wait_until(self, condition):
        def is_ready():
            assert self.process.poll() is None, self.output
            return condition()

        try:
            wait_for(is_ready, 90, type(self).__name__)
        except BaseException:
            self.stop(signal.SIGKILL)
            raise
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait(60)

    @property
    def output(self):
        return (self.folder / "output.log").read_text(errors="replace")


class Fluentd(_Program):
    """Runs `config`, or else a forward input with the extra lines in `source`, into a file."""

    def __init__(self, folder, source="", buffer="", config=None):
        self._program = find_program("fluentd")
        super().__init__(folder)
        self._config = folder / "fluentd.conf"
        self._config.write_text(config or self._receiver(source, buffer))

    def _receiver(self, source, buffer):
        return f"""
            <source>
              @type forward
              @label @IN
              bind 127.0.0.1
              port {self.port}
              {source}
            </source>
            <label @IN>
              <match **>
                @type file
                path {self.folder}/logs
                append true
                <format>
                  @type json
                </format>
                <inject>
                  tag_key fluentd_tag
                </inject>
                <buffer []>
                  @type file
                  path {self.folder}/buffer
                  flush_mode interval
                  flush_interval 0.2
                  flush_thread_interval 0.1
                  flush_thread_burst_interval 0.01
                  {buffer}
                </buffer>
              </match>
            </label>
        """

    def start(self):
        starts = self.output.count("worker is now running") if self.process else 0
        env = {"FLUENTD_PORT": str(self.port), "FLUENTD_OUTPUT": str(self.folder)}
        self._spawn([self._program, "--no-supervisor", "-c", self._config], env)
        return self._wait_until(lambda: self.output.count("worker is now running") > starts)

    def records(self):
        return [line for path in sorted(self.folder.glob("logs*.log")) for line in read_jsonl(path)]

    def messages(self):
        return [record.get("message") for record in self.records()]


class FluentBit(_Program):
    """Runs with those arguments, in which `{port}` is a free port to listen on."""

    def __init__(self, folder, *arguments):
        self._program = find_program("fluent-bit")
        super().__init__(folder)
        self._arguments = [str(each).replace("{port}", str(self.port)) for each in arguments]
        self._listens = any("{port}" in str(each) for each in arguments)

    def start(self):
        self._spawn([self._program, "-f", "0.2", *self._arguments])
        return self._wait_until(self._accepts) if self._listens else self

    def _accepts(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False
