# Keeps Katib's sidecar out of every trial whose pod template does not ask for it by this label:
#   kubectl patch mutatingwebhookconfiguration katib.kubeflow.org --patch-file webhook-patch.yaml
webhooks:
  - name: mutator.pod.katib.kubeflow.org
    objectSelector:
      matchLabels:
        forwarder/katib-sidecar: "true"
