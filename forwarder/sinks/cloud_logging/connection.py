"""Opens the gRPC channel and keeps its token fresh. Google's large libraries load on first use."""

import base64
import json
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forwarder import __version__
from forwarder.errors import describe
from forwarder.plugin import Retry
from forwarder.sinks.cloud_logging.config import CloudLoggingConfig

if TYPE_CHECKING:
    import grpc

_SERVICE = "logging.googleapis.com"
_METHOD = "/google.logging.v2.LoggingServiceV2/WriteLogEntries"
_SCOPES = ["https://www.googleapis.com/auth/logging.write"]
_OPTIONS = [
    ("grpc.primary_user_agent", f"node-forwarder/{__version__}"),
    ("grpc.enable_retries", 0),  # the agent retries; gRPC would keep a copy of every request
    ("grpc.max_reconnect_backoff_ms", 5000),
    ("grpc.use_local_subchannel_pool", 1),  # so that a new channel is a new connection
    # Partial errors come in a trailer, and the default of 8 KiB holds only a few dozen.
    ("grpc.max_metadata_size", 16 << 20),
    ("grpc.absolute_max_metadata_size", 16 << 20),
]
CREDENTIALS_ADVICE = (
    "on GKE, enable Workload Identity for the forwarder's service account; "
    "elsewhere, set GOOGLE_APPLICATION_CREDENTIALS to a valid credentials file"
)
_POD_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")


def principal(account: str) -> str:
    """Whom to grant a role. Under Workload Identity, `account` is only the name of a pool."""
    if not account.endswith(".svc.id.goog"):
        return account
    try:
        claims = json.loads(base64.urlsafe_b64decode(_POD_TOKEN.read_text().split(".")[1] + "=="))
        ours = claims["sub"].removeprefix("system:serviceaccount:").replace(":", "/")
    except (OSError, ValueError, LookupError):
        ours = "NAMESPACE/SERVICE_ACCOUNT"
    return f"serviceAccount:{account}[{ours}]"


class Connection:
    def __init__(self, config: CloudLoggingConfig) -> None:
        self._config = config
        self._channel: grpc.Channel | None = None
        self._write: Any = None
        self._credentials: Any = None

    @property
    def identity(self) -> str:
        if self._config.insecure:
            return "a caller with no credentials"
        account = getattr(self._credentials, "service_account_email", "the credentials' account")
        return principal(account)

    def open(self) -> None:
        """Gets a token if one is due. Left to gRPC, a failure would look like an outage."""
        if not self._config.insecure:
            self._authenticate()
        if self._channel is None:
            self._channel = self._create_channel()
            self._write = self._channel.unary_unary(_METHOD)

    def write(self, message: bytes, timeout: float) -> "grpc.Future[bytes]":
        call: grpc.Future[bytes] = self._write.future(message, timeout=timeout)
        return call

    def close(self) -> None:
        """The next `open` starts afresh, so it picks up a replaced key file."""
        if self._channel:
            self._channel.close()
        self._channel = self._credentials = None

    def _authenticate(self) -> None:
        if self._credentials and self._credentials.valid:
            return
        import google.auth
        from google.auth.transport.requests import Request

        for name in ("google.auth", "grpc._plugin_wrapping"):  # we report their failures ourselves
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            self._credentials = self._credentials or google.auth.default(scopes=_SCOPES)[0]
            self._credentials.refresh(Request())
        except Exception as error:  # a bad key file raises whatever its parser does
            self.close()
            raise Retry(
                f"cannot get Google credentials ({describe(error)[:400]}); {CREDENTIALS_ADVICE}"
            ) from None

    def _create_channel(self) -> "grpc.Channel":
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        import grpc

        target = str(self._config.endpoint)
        if self._config.insecure:
            return grpc.insecure_channel(target, _OPTIONS)
        # Google's client builds the same channel, but importing it takes 17 MiB.
        from google.auth.transport.grpc import AuthMetadataPlugin
        from google.auth.transport.requests import Request

        plugin = AuthMetadataPlugin(self._credentials, Request(), default_host=_SERVICE)  # type: ignore[no-untyped-call]
        credentials = grpc.composite_channel_credentials(
            grpc.ssl_channel_credentials(), grpc.metadata_call_credentials(plugin)
        )
        return grpc.secure_channel(target, credentials, _OPTIONS)
