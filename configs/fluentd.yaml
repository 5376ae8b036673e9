# Container logs, and records from applications' fluent-logger, to the Fluentd in fluentd.conf.
#   forwarder check -c configs/fluentd.yaml --connect
#   forwarder run -c configs/fluentd.yaml
state_dir: ${STATE_DIR:-/var/lib/forwarder}

sources:
  pods:
    type: containers
    path: ${POD_LOGS:-/var/log/pods}
  apps:
    type: forward
    # Not the usual 24224, so that Fluentd can run on the same machine.
    listen: ${FORWARD_LISTEN:-127.0.0.1:24225}

sinks:
  fluentd:
    type: fluentd
    # A list gives standbys: [fluentd-0.logging:24224, fluentd-1.logging:24224]
    address: ${FLUENTD_ADDRESS:-127.0.0.1:24224}
    # docs/fluentd.md covers `tls`, `shared_key`, `compression` and `tag`.
