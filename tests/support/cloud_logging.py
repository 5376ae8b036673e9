"""Stand-ins for Cloud Logging and for the metadata server, on loopback.

The first is a real gRPC server on Google's published messages. It enforces the documented limits,
and fails as the API's reference says the service does.
"""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import grpc
from google.cloud.logging_v2 import types
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status
from grpc_status import rpc_status

from tests.support.programs import free_port

MAX_REQUEST = 10_485_760
MAX_ENTRY = 256 * 1024
MAX_LABELS = 64
RESOURCE_LABELS = {
    "k8s_container": {
        "project_id",
        "location",
        "cluster_name",
        "namespace_name",
        "pod_name",
        "container_name",
    },
    "generic_node": {"project_id", "location", "namespace", "node_id"},
}
Code = grpc.StatusCode


def status(code, message, *details):
    made = Status(code=code.value[0], message=message)
    for detail in details:
        made.details.add().Pack(detail)
    return made


class CloudLogging:
    """Use it in a `with`. `written` holds every entry stored, repeats included.

    `failures` answer the next requests; `lose_answers` more are stored and then fail. `refuse`
    gives a reason to refuse an entry. With `names_entries` off, one bad entry fails its request.
    """

    def __init__(self, tls=None, tokens=None, projects=("demo",)):
        self.tls, self.tokens, self.projects = tls, tokens, set(projects)
        self.port = free_port()
        self.endpoint = f"localhost:{self.port}" if tls else f"127.0.0.1:{self.port}"
        self.written, self.requests, self.failures = [], [], []
        self.refuse = lambda entry: None
        self.names_entries, self.lose_answers = True, 0
        self.on_request = lambda: None
        self._lock = threading.Lock()

    def __enter__(self):
        handler = grpc.unary_unary_rpc_method_handler(self._write)
        service = grpc.method_handlers_generic_handler(
            "google.logging.v2.LoggingServiceV2", {"WriteLogEntries": handler}
        )
        self._server = grpc.server(
            ThreadPoolExecutor(16), [service], options=[("grpc.max_receive_message_length", -1)]
        )
        if self.tls:
            self._server.add_secure_port(
                f"127.0.0.1:{self.port}", grpc.ssl_server_credentials([self.tls])
            )
        else:
            self._server.add_insecure_port(f"127.0.0.1:{self.port}")
        self._server.start()
        return self

    def __exit__(self, *exception):
        self._server.stop(0).wait()

    def entries(self):
        """As a query shows them: in order, without duplicates, in their JSON form."""
        unique = {(e.timestamp.ToNanoseconds(), e.insert_id): e for e in list(self.written)}
        return [MessageToDict(unique[key]) for key in sorted(unique)]

    def texts(self):
        return [entry.get("textPayload") for entry in self.entries()]

    def _write(self, data, context):
        self.on_request()
        with self._lock:
            failure = self._store(data, dict(context.invocation_metadata()))
        if failure:
            context.abort_with_status(rpc_status.to_status(failure))
        return b""

    def _store(self, data, headers):
        if len(data) > MAX_REQUEST:
            return status(
                Code.INVALID_ARGUMENT,
                f"Request payload size exceeds the limit: {MAX_REQUEST} bytes.",
            )
        if (
            self.tokens is not None
            and headers.get("authorization", "").removeprefix("Bearer ") not in self.tokens
        ):
            return status(Code.UNAUTHENTICATED, "Request had invalid authentication credentials.")
        request = types.WriteLogEntriesRequest.pb().FromString(data)
        self.requests.append(request)
        if self.failures:
            return self.failures.pop(0)
        entries = [_with_defaults(entry, request) for entry in request.entries]
        errors = {
            index: error for index, entry in enumerate(entries) if (error := self._fault(entry))
        }
        first = next(iter(errors.values()), None)
        if errors and (
            len(errors) == len(entries) or not (request.partial_success and self.names_entries)
        ):
            return first
        if not request.dry_run:
            self.written += [entry for index, entry in enumerate(entries) if index not in errors]
        if errors:
            first = Status(code=first.code, message=first.message)
            first.details.add().Pack(
                types.WriteLogEntriesPartialErrors.pb()(log_entry_errors=errors)
            )
            return first
        if self.lose_answers:
            self.lose_answers -= 1
            return status(Code.UNAVAILABLE, "The connection was reset.")
        return None

    def _fault(self, entry):
        name = re.fullmatch(r"projects/([a-z][-a-z0-9:.]*)/logs/([^/]+)", entry.log_name)
        if not name or not re.fullmatch(r"[A-Za-z0-9/_.-]{1,511}", unquote(name[2])):
            reason = f"Received unexpected value parsing name {entry.log_name!r}"
        elif name[1] not in self.projects:
            return status(
                Code.PERMISSION_DENIED, "Permission 'logging.logEntries.create' denied on resource"
            )
        elif set(entry.resource.labels) != RESOURCE_LABELS.get(entry.resource.type):
            reason = "Unrecognized resource type or labels"
        elif entry.ByteSize() > MAX_ENTRY:
            reason = (
                f"Log entry with size {entry.ByteSize() / 1024:.1f}K exceeds maximum size of 256.0K"
            )
        elif len(entry.labels) > MAX_LABELS:
            reason = "Log entry has too many labels"
        elif entry.timestamp.seconds > time.time() + 86400:
            reason = "Timestamp is over a day in the future"
        else:
            reason = self.refuse(entry)
        return status(Code.INVALID_ARGUMENT, reason) if reason else None


def _with_defaults(sent, request):
    entry = type(sent)(log_name=request.log_name, labels=request.labels)
    if not sent.HasField("resource"):
        entry.resource.CopyFrom(request.resource)
    entry.MergeFrom(sent)
    return entry


class MetadataServer:
    """Answers as GKE's does under Workload Identity. `env` points Google's libraries at it."""

    def __init__(self):
        self.token, self.asked = "token-1", []
        self.values = {
            "project/project-id": "demo",
            "instance/zone": "projects/1/zones/europe-west4-a",
            "instance/attributes/cluster-location": "europe-west4",
            "instance/attributes/cluster-name": "research",
            "instance/service-accounts/default/": {"email": "demo.svc.id.goog", "scopes": []},
        }
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                path = self.path.partition("?")[0].removeprefix("/computeMetadata/v1/")
                value = outer._value(path)
                body = (value if isinstance(value, str) else json.dumps(value)).encode()
                allowed = self.headers["Metadata-Flavor"] == "Google"
                self.send_response(403 if not allowed else 404 if value is None else 200)
                self.send_header("Metadata-Flavor", "Google")
                self.send_header(
                    "Content-Type", "application/json" if isinstance(value, dict) else "text/plain"
                )
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        address = f"127.0.0.1:{self._server.server_port}"
        self.env = dict.fromkeys(
            ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), address
        )

    def _value(self, path):
        self.asked.append(path)
        if path.endswith("/token") and self.token:
            return {"access_token": self.token, "expires_in": 3600, "token_type": "Bearer"}
        return "" if path == "/" else self.values.get(path)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()
