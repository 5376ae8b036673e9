# Each trial appends JSON lines to a file.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: metrics-file
spec:
  objective:
    type: maximize
    objectiveMetricName: accuracy
  metricsCollectorSpec:
    collector:
      kind: File
    source:
      fileSystemPath: {kind: File, path: /metrics/out.json, format: JSON}
  algorithm:
    algorithmName: grid
  parameters:
    - name: layers
      parameterType: int
      feasibleSpace: {min: "1", max: "2", step: "1"}
  maxTrialCount: 2
  parallelTrialCount: 2
  maxFailedTrialCount: 1
  trialTemplate:
    primaryContainerName: training
    primaryPodLabels:
      forwarder/no-sidecar: "true"
    trialParameters:
      - {name: layers, reference: layers}
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        template:
          spec:
            restartPolicy: Never
            volumes:
              - {name: metrics, emptyDir: {}}  # Katib adds no volume without its sidecar
            containers:
              - name: training
                image: busybox:1.37
                volumeMounts:
                  - {name: metrics, mountPath: /metrics}
                command:
                  - sh
                  - -c
                  - |
                    for epoch in 1 2 3; do
                      sleep 1
                      echo "{\"accuracy\": 0.${trialParameters.layers}$epoch}" >>/metrics/out.json
                    done
