"""Serves the HTTP routes, with waitress on threads of its own."""

import logging
import threading
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from waitress import wasyncore
from waitress.server import create_server
from werkzeug import Response
from werkzeug.routing import Rule

from forwarder.component.base import Component
from forwarder.component.runtime import Runtime
from forwarder.trials.settings import TrialsConfig
from forwarder.web.app import App, route
from forwarder.web.lanes import MAX_CONNECTIONS, Lanes, make_room
from forwarder.web.listener import bound_address, listen, local_url
from forwarder.web.page import page_file
from forwarder.web.requests import Request, json_response
from forwarder.web.settings import HttpConfig
from forwarder.web.status import status
from forwarder.web.tap import tap
from forwarder.web.viewers import KubernetesUsers

if TYPE_CHECKING:
    from forwarder.web.series import Exposition
    from forwarder.web.trial_routes import TrialRoutes

log = logging.getLogger("forwarder")

_WAKE = 1.0  # while connections are open, to close those that are idle or stalled
_WAITRESS: dict[str, Any] = {
    "ident": "forwarder",
    "connection_limit": 2 * MAX_CONNECTIONS,  # never reached, or it would refuse the probes too
    "channel_timeout": 60,
    "max_request_body_size": 1 << 20,
    # Nothing spills to a temporary file: the root file system may be read-only.
    "inbuf_overflow": 2 << 20,
    "outbuf_overflow": 1 << 30,
    "outbuf_high_watermark": 1 << 20,
    "log_socket_errors": False,
}


class WebServer:
    def __init__(
        self,
        config: HttpConfig,
        trials: TrialsConfig,
        runtime: Runtime,
        components: Callable[[], list[Component]],
        is_ready: Callable[[], bool],
        is_healthy: Callable[[], bool],
    ) -> None:
        self._config, self._trials, self._runtime = config, trials, runtime
        self._components, self._is_ready, self._is_healthy = components, is_ready, is_healthy
        self._stats = runtime.telemetry.register("agent", "http")
        self._channels: dict[int, Any] = {}
        self._trial_routes: TrialRoutes | None = None
        self._lock = threading.Lock()
        self._stopping = False

    def start(self) -> None:
        self._listener = listener = listen(self._config.listen, quiet=self._runtime.once)
        self.address = bound_address(listener)
        logging.getLogger("waitress").setLevel(logging.CRITICAL)
        cluster = self._runtime.cluster if self._config.kubernetes_tokens else None
        users = KubernetesUsers(cluster.api) if cluster else None
        app = App(self._routes(), self._config, users, self._stats)
        self._lanes = lanes = Lanes()
        options: dict[str, Any] = _WAITRESS | {"sockets": [listener], "_dispatcher": lanes}
        self._server: Any = create_server(app, self._channels, **options)
        self._thread = threading.Thread(target=self._serve, name="http", daemon=True)
        self._thread.start()
        if not self._runtime.once:
            log.info("the trials page is at %s", local_url(self.address))

    def stop(self) -> None:
        if self._trial_routes:
            self._trial_routes.close()
        self._stopping = True
        self._server.pull_trigger()
        self._thread.join(1)
        # A thread that is still busy will write to its descriptors, so they must not be reused.
        if self._lanes.shutdown() and not self._thread.is_alive():
            wasyncore.close_all(self._channels)
        self._listener.close()  # in any case, since a reload needs the address

    def _serve(self) -> None:
        while not self._stopping:
            # Not select(), which fails on descriptors past 1023: we keep many files open.
            wasyncore.poll2(_WAKE if self._server.active_channels else 3600, self._channels)
            make_room(list(self._server.active_channels.values()))

    def _routes(self) -> list[Rule]:
        trials = self._load_trial_routes
        return [
            route("/healthz", lambda _: _probe(self._is_healthy(), "unhealthy")),
            route("/readyz", lambda _: _probe(self._is_ready(), "not ready")),
            route("/metrics", self._metrics),
            route("/", page_file),
            route("/static/<path:name>", page_file),
            route("/api/v1/status", self._status),
            route("/api/v1/tap", partial(tap, self._runtime, self._components)),
            route("/api/v1/experiments", lambda r: trials().experiments(r)),
            route("/api/v1/trials", lambda r: trials().trials(r)),
            route("/api/v1/trials/<id>", lambda r, id: trials().trial(r, id)),
            route("/api/v1/curves", lambda r: trials().curves(r)),
            route("/api/v1/parameters", lambda r: trials().parameters(r)),
            route("/api/v1/nodes", lambda r: trials().nodes(r)),
            route("/internal/v1/trials", lambda r: trials().answer_peer(r), "POST"),
            route("/api/v1/tensorboard", lambda r: trials().boards.start(r), "POST"),
            route("/tensorboard/<path:_>", lambda r, _: trials().boards.relay(r), "GET", "POST"),
        ]

    def _load_trial_routes(self) -> "TrialRoutes":
        """Most agents are never asked for trials, and need not spend memory on that code."""
        from forwarder.web.trial_routes import TrialRoutes

        with self._lock:
            self._trial_routes = self._trial_routes or TrialRoutes(
                self._trials, self._runtime, self._components, self.address, self._config.token
            )
            return self._trial_routes

    @cached_property
    def _exposition(self) -> "Exposition":
        from forwarder.web.series import Exposition

        return Exposition(self._runtime, self._components, self._stats)

    def _metrics(self, request: Request) -> Response:
        return Response(
            self._exposition.render(request.viewer), mimetype="text/plain; version=0.0.4"
        )

    def _status(self, request: Request) -> Response:
        return json_response(status(self._runtime, request.viewer, ready=self._is_ready()))


def _probe(passed: bool, otherwise: str) -> Response:
    return Response(b"ok\n") if passed else Response(f"{otherwise}\n".encode(), status=503)
