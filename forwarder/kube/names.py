"""The annotations that pods ask with, and the labels that controllers give them."""

METRICS_ANNOTATION = "forwarder/metrics"
TFEVENTS_ANNOTATION = "forwarder/tfevents"
RAY_TUNE_ANNOTATION = "forwarder/ray-tune"
EXCLUDE_ANNOTATION = "forwarder/exclude"

TRIAL_LABEL = "katib.kubeflow.org/trial"
EXPERIMENT_LABEL = "katib.kubeflow.org/experiment"
JOB_NAME_LABEL = "training.kubeflow.org/job-name"
