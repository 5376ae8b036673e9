"""Where the API server is and how to prove who we are: a service account or a kubeconfig."""

import base64
import json
import os
import ssl
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from forwarder.errors import ForwarderError, UsageError, describe

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PLUGIN_TOKEN_LIFE = 300.0
_PLUGIN_TIMEOUT = 30.0


@dataclass(frozen=True)
class Credentials:
    server: str
    tls: Callable[[], ssl.SSLContext]
    token: Callable[[], str | None]  # asked for each request, since tokens rotate
    namespace: str | None = None  # our pod's
    refused: Callable[[], None] = lambda: None  # called after a 401


def load_credentials(kubeconfig: Path | None) -> Credentials:
    if kubeconfig is None:
        if host := os.environ.get("KUBERNETES_SERVICE_HOST"):
            return _service_account(host, os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
        raise UsageError(
            "kubernetes.enabled is true, but this is not a pod; set kubernetes.kubeconfig"
        )
    try:
        return _kubeconfig(kubeconfig)
    except yaml.YAMLError:  # its text would quote the file, which holds secrets
        why = "it is not valid YAML"
    except KeyError as error:
        why = f"it lacks {error}"
    except (OSError, ValueError, TypeError, AttributeError) as error:
        why = str(error) if type(error) is ValueError else describe(error)
    raise UsageError(f"cannot use kubernetes.kubeconfig {kubeconfig}: {why}; try it with kubectl")


def _service_account(host: str, port: str) -> Credentials:
    def token() -> str:
        try:
            return _read(SERVICE_ACCOUNT / "token")
        except FileNotFoundError:
            raise ForwarderError(
                "this pod has no service account token; set automountServiceAccountToken on "
                "the pod, or kubernetes.enabled: false"
            ) from None

    namespace = SERVICE_ACCOUNT / "namespace"
    return Credentials(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        tls=lambda: _trust(_read(SERVICE_ACCOUNT / "ca.crt")),
        token=token,
        namespace=_read(namespace) if namespace.exists() else None,
    )


def _read(path: Path) -> str:
    return path.read_text().strip()


@cache
def _trust(authority: str) -> ssl.SSLContext:
    return _new_context(authority)


def _new_context(authority: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=authority)
    # Python 3.13 turns this on, and it refuses the authorities of many older clusters.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _kubeconfig(path: Path) -> Credentials:
    document = yaml.safe_load(path.read_text())
    if not isinstance(document, dict):
        raise ValueError("it is not a kubeconfig")
    contexts = document["contexts"]
    only = contexts[0]["name"] if len(contexts) == 1 else None
    context = _entry(document, "context", document.get("current-context") or only)
    cluster = _entry(document, "cluster", context["cluster"])
    user = _entry(document, "user", context["user"]) if context.get("user") else {}
    server = urlsplit(cluster["server"])
    if server.scheme not in ("http", "https") or not server.hostname or server.port == 0:
        raise ValueError("its server is not an http or https URL")
    tls = _tls(path.parent, cluster, user) if server.scheme == "https" else None
    credentials = partial(Credentials, cluster["server"], lambda: tls or _new_context(None))
    if user.get("tokenFile"):
        return credentials(partial(_read, path.parent / user["tokenFile"]))
    if user.get("exec"):
        plugin = _TokenPlugin(user["exec"], path.parent)
        return credentials(plugin.token, refused=plugin.forget)
    return credentials(lambda: user.get("token"))


def _entry(document: dict[str, Any], kind: str, name: str | None) -> dict[str, Any]:
    for entry in document.get(f"{kind}s") or ():
        if entry["name"] == name:
            return entry.get(kind) or {}
    raise ValueError(f"it has no {kind} `{name}`" if name else "it has no current-context")


def _tls(folder: Path, cluster: dict[str, Any], user: dict[str, Any]) -> ssl.SSLContext:
    def pem(section: dict[str, Any], key: str) -> str | None:
        if data := section.get(f"{key}-data"):
            return base64.b64decode(data).decode()
        return _read(folder / section[key]) if section.get(key) else None

    context = _new_context(pem(cluster, "certificate-authority"))
    if cluster.get("insecure-skip-tls-verify"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if certificate := pem(user, "client-certificate"):
        with tempfile.NamedTemporaryFile("w") as file:  # OpenSSL loads keys only from files
            file.write(f"{certificate}\n{pem(user, 'client-key') or ''}\n")
            file.flush()
            context.load_cert_chain(file.name)
    return context


class _TokenPlugin:
    """A kubeconfig's `exec` command, as GKE and EKS use."""

    def __init__(self, spec: dict[str, Any], folder: Path) -> None:
        program = spec["command"]
        self._command = [str(folder / program) if "/" in program else program]
        self._command += spec.get("args") or ()
        info = {
            "apiVersion": spec.get("apiVersion"),
            "kind": "ExecCredential",
            "spec": {"interactive": False},
        }
        self._env = {each["name"]: each["value"] for each in spec.get("env") or ()}
        self._env["KUBERNETES_EXEC_INFO"] = json.dumps(info)
        self._token, self._expires = "", 0.0

    def token(self) -> str:
        if time.monotonic() >= self._expires:
            self._token = self._run()
            self._expires = time.monotonic() + _PLUGIN_TOKEN_LIFE
        return self._token

    def forget(self) -> None:
        self._expires = 0.0

    def _run(self) -> str:
        import subprocess

        try:
            output = subprocess.check_output(
                self._command,
                env=os.environ | self._env,
                stdin=subprocess.DEVNULL,
                timeout=_PLUGIN_TIMEOUT,
            )
            return str(json.loads(output)["status"]["token"])
        except (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError) as error:
            raise ForwarderError(
                f"the kubeconfig's command {self._command[0]} gave no token "
                f"({type(error).__name__}); try the kubeconfig with kubectl"
            ) from None
