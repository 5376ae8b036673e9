"""Runs the agent, and replaces it with one of the new config when asked to reload.

A reload is a stop and a start within one process. It therefore loses and repeats nothing, for the
same reasons as a restart, and no component has to know about it.
"""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable

from msgspec.structs import replace

from forwarder import __version__
from forwarder.agent.main import Agent
from forwarder.agent.wiring import build_pipeline
from forwarder.config.sections import Config
from forwarder.errors import ForwarderError, describe
from forwarder.telemetry import BUILT_IN, Telemetry

log = logging.getLogger("forwarder")

_WAIT_FOR_THREADS = 5.0


class Supervisor:
    """`load` reads the config. `stop` and `reload` may be called from any thread."""

    def __init__(self, load: Callable[[], Config], *, once: bool, temporary: bool) -> None:
        self._load, self._once, self._temporary = load, once, temporary
        self._config = load()
        self._next: Config | None = None
        self._agent: Agent | None = None
        self._telemetry = Telemetry()  # so that counters go on counting
        self._lock = threading.Lock()
        self.is_stopping = False

    def stop(self) -> None:
        self.is_stopping = True
        with self._lock:
            if self._agent:
                self._agent.stop()

    def reload(self) -> None:
        with self._lock:
            try:
                config = self._load()
                build_pipeline(config, Telemetry())
            except Exception as error:
                self._report(error)
                return
            agent = self._agent
            only_processors = replace(config, processors=self._config.processors) == self._config
            if agent and only_processors and not agent.runtime.stopping.is_set():
                self._forget_removed(config)
                agent.runtime.processors.steps = build_pipeline(config, self._telemetry).steps
                self._config = config
                log.info("reloaded the config; its sources and sinks are the same, and go on")
                return
            self._next = config
            if agent:
                agent.stop()

    def run(self) -> None:
        """Raises `ForwarderError` as `Agent.run` does, but not for a config that was reloaded."""
        fallback = None
        while True:
            try:
                with self._lock:
                    if self.is_stopping and self._agent:
                        return
                    if self._next:
                        fallback, self._config, self._next = self._config, self._next, None
                    self._agent = None
                    agent = self._agent = self._make_agent()
                if fallback is None:
                    self._announce(f"forwarder {__version__}")
                    agent.run()
                else:
                    agent.run(on_start=lambda: self._announce("reloaded the config"))
            except ForwarderError as error:
                if fallback is None or (self._agent and self._agent.has_started):
                    raise
                self._report(error)
                self._config, fallback = fallback, None
                continue
            if self.is_stopping or self._next is None:
                return
            if not agent.close(_WAIT_FOR_THREADS) and not self.is_stopping:
                _restart_process()

    def _make_agent(self) -> Agent:
        config = self._config
        self._forget_removed(config)
        for stats in list(self._telemetry.stats.values()):
            stats.problem = None
        agent = Agent(config, once=self._once, temporary=self._temporary, telemetry=self._telemetry)
        if self.is_stopping:
            agent.stop()
        return agent

    def _announce(self, lead: str) -> None:
        if not self._once:
            sources = ", ".join(self._config.sources)
            sinks = ", ".join(name for name in self._config.sinks if not name.startswith(BUILT_IN))
            log.info("%s: from %s to %s", lead, sources or "-", sinks or "-")

    def _forget_removed(self, config: Config) -> None:
        kept = {
            *(("source", name, spec.type) for name, spec in config.sources.items()),
            *(("sink", name, spec.type) for name, spec in config.sinks.items()),
            *(("agent", f"processor {n}", spec.type) for n, spec in config.processors.items()),
        }
        for key, stats in list(self._telemetry.stats.items()):
            is_configured = stats.type and not stats.name.startswith(BUILT_IN)
            if is_configured and (*key, stats.type) not in kept:
                del self._telemetry.stats[key]

    def _report(self, error: Exception) -> None:
        self._telemetry.register("agent", "config").warnings["reload_failed"] += 1
        log.error("cannot reload, so the old config keeps running: %s", describe(error))


def _restart_process() -> None:
    """A thread that is stuck on a socket or a mount holds the state, and only this ends it."""
    log.warning("a source or a sink does not stop, so the process starts afresh to reload")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])  # until it has its handler again
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
