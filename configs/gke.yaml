# One agent on each GKE node: logs to Cloud Logging, training metrics on /metrics.
# The agent's service account needs roles/logging.logWriter. See docs/cloud-logging.md.

# A folder on the node, so that positions and unsent records outlive the pod.
state_dir: /var/lib/forwarder

# On every interface, so that Prometheus can scrape /metrics.
http:
  listen: "0.0.0.0:2020"

# Set NODE_NAME from spec.nodeName, with the downward API.
kubernetes:
  node_name: "${NODE_NAME:-}"

# Taken from every container's output. A pod can ask for more with `forwarder/metrics`.
metrics:
  names: [loss, accuracy]

sources:
  pods:
    type: containers
    path: /var/log/pods
    # GKE's own agent goes on sending these while system logging is enabled.
    exclude:
      - namespace: kube-system
      - namespace: "gke-*"

sinks:
  gcp:
    type: cloud_logging
    # The metadata server gives these three. Set them outside GKE.
    # project: my-project
    # location: us-central1
    # cluster_name: ml
    #
    # Cloud Logging charges by volume. This leaves out DEBUG:
    # min_severity: INFO

  # A scrape sees only the latest value. This sends every step:
  # curves:
  #   type: prometheus_remote_write
  #   url: http://prometheus.monitoring:9090/api/v1/write
