"""Turns the arguments of `forwarder run` into a running process."""

import ctypes
import logging
import os
import resource
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from forwarder.agent.missing_metrics import MissingMetrics, MissingMetricsConfig
from forwarder.agent.reload import Supervisor
from forwarder.component.base import ComponentSpec
from forwarder.config.loading import load_config
from forwarder.config.sections import Config
from forwarder.kube.settings import KubernetesConfig
from forwarder.sinks.stdout import StdoutSink, StdoutSinkConfig

log = logging.getLogger("forwarder")

_MAX_DESCRIPTORS = 65536
# Busy threads let go of the GIL at each read. Waiting ones need not wake every 5 ms to ask for it.
_SWITCH_INTERVAL = 0.025
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def launch(
    config_path: Path | None, paths: Sequence[str], metrics: Sequence[str], *, once: bool
) -> None:
    with ExitStack() as cleanup:
        read: Callable[[], Config]
        if config_path:
            read = partial(load_config, config_path)
        else:
            _warn_of_configs_among(paths)
            read = partial(
                Config,
                state_dir=Path(cleanup.enter_context(_temporary_folder())),
                kubernetes=KubernetesConfig(enabled=False),
                sinks=_sinks_without_config(paths, metrics),
            )
        supervisor = Supervisor(
            lambda: _with_arguments(read(), paths, metrics), once=once, temporary=not config_path
        )
        _tune_process()
        _handle_signals(supervisor, can_reload=config_path is not None and not once)
        supervisor.run()


def _warn_of_configs_among(paths: Sequence[str]) -> None:
    for path in paths:
        if path.endswith((".yaml", ".yml")) and os.path.isfile(path):
            log.warning("%s is read as a log; if it is a config, put -c before it", path)


def _sinks_without_config(paths: Sequence[str], metrics: Sequence[str]) -> dict[str, ComponentSpec]:
    sinks = {"console": ComponentSpec("stdout", StdoutSink, StdoutSinkConfig())}
    if metrics:
        config = MissingMetricsConfig(paths=tuple(paths))
        sinks["_metrics"] = ComponentSpec("missing_metrics", MissingMetrics, config)
    return sinks


def _with_arguments(config: Config, paths: Sequence[str], metrics: Sequence[str]) -> Config:
    if paths:
        from forwarder.sources.path.source import sources_for_paths

        config = replace(config, sources=sources_for_paths(paths) | config.sources)
    return replace(config, metrics=replace(config.metrics, names=[*config.metrics.names, *metrics]))


def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="forwarder-", ignore_cleanup_errors=True)


def _tune_process() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MAX_DESCRIPTORS)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    _keep_freed_memory()
    sys.setswitchinterval(_SWITCH_INTERVAL)


def _keep_freed_memory() -> None:
    """Stops glibc from giving each batch's buffers back, only to fault them in for the next."""
    with suppress(AttributeError, OSError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        mallopt(_M_TRIM_THRESHOLD, 12 << 20)
        mallopt(_M_ARENA_MAX, 1)  # so that the threads share what is kept


def _handle_signals(supervisor: Supervisor, *, can_reload: bool) -> None:
    """Python runs a handler only when the main thread next wakes, and so never for a signal that
    comes just as that thread falls asleep. The wake-up pipe gets every signal at once."""
    numbers = [signal.SIGTERM, signal.SIGINT]
    # With nothing to reload, SIGHUP means that the terminal has gone, and nohup says to ignore it.
    if can_reload or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)

    def listen() -> None:
        while True:
            if (number := os.read(received, 1)[0]) not in numbers:
                continue
            if number == signal.SIGINT and supervisor.is_stopping:
                os._exit(128 + number)  # a second Ctrl-C; the journals make that safe
            reloads = number == signal.SIGHUP and can_reload
            # From a thread, so that a reload that hangs holds up no later signal.
            action = supervisor.reload if reloads else supervisor.stop
            threading.Thread(target=action, daemon=True).start()

    received, wake_up = os.pipe()
    os.set_blocking(wake_up, False)
    signal.set_wakeup_fd(wake_up)
    for number in numbers:
        signal.signal(number, lambda *_: None)
    threading.Thread(target=listen, name="signals", daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
