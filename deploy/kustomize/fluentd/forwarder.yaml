# Generated from the Helm chart by deploy/render.py.
http:
  listen: 0.0.0.0:2020
  token: ${FORWARDER_TOKEN:-}
kubernetes:
  enabled: true
  kubelet_dir: /var/lib/kubelet
sinks:
  fluentd:
    address: fluentd.logging:24224
    type: fluentd
sources:
  jobs:
    type: training_jobs
  pods:
    path: /var/log/pods
    type: containers
  usage:
    type: pod_resources
state_dir: /var/lib/forwarder
