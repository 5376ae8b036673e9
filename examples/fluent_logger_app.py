"""A training loop that logs to forwarder's `forward` source through fluent-logger.

Run it as `python examples/fluent_logger_app.py [HOST:PORT]`; see docs/fluentd.md.
"""

import logging
import sys

from fluent.handler import FluentHandler, FluentRecordFormatter

host, _, port = (sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:24224").rpartition(":")
handler = FluentHandler("train", host=host, port=int(port), nanosecond_precision=True)
handler.setFormatter(FluentRecordFormatter({"severity": "%(levelname)s", "logger": "%(name)s"}))
log = logging.getLogger("train")
log.setLevel(logging.DEBUG)
log.addHandler(handler)

log.debug({"message": "parsing hyperparameters", "trial_id": "t-1"})
weight = 0.0
for step in range(1, 6):
    error = weight - 3.0
    weight -= 0.5 * error
    log.info({"message": "step done", "step": step, "loss": error**2})
log.warning("stopping after %d steps", step)

unsent = handler.sender.pendings  # fluent-logger raises nothing when it cannot connect
handler.close()
if unsent:
    sys.exit(f"nothing listens on {host}:{port}; start forwarder with a `forward` source")
