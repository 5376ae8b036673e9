# yaml-language-server: $schema=schema.json
# A Kubernetes node with everything on. The Helm chart writes a config like this for you.
state_dir: /var/lib/forwarder
journal:
  max_size: 2GiB   # how long an outage it can ride out

http:
  listen: "0.0.0.0:2020"            # /metrics and the probes are open
  token: "${FORWARDER_TOKEN:-}"     # other routes need this, or a caller on loopback

kubernetes:
  node_name: "${NODE_NAME:-}"

sources:
  pods:
    type: containers   # also the event files that pods' annotations and Katib Trials name
    exclude: [{namespace: kube-system}]
  usage: {type: pod_resources}
  jobs: {type: training_jobs}

sinks:
  fluentd: {type: fluentd, address: "fluentd.logging:24224"}
  katib: {type: katib, address: "katib-db-manager.kubeflow:6789"}
  curves:   # every step of every curve, which a scrape would miss
    type: prometheus_remote_write
    url: http://prometheus.monitoring:9090/api/v1/write
