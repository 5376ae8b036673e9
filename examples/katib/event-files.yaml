# Each trial writes only TensorBoard event files, in the run folders train and validation.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: event-files
spec:
  objective:
    type: minimize
    objectiveMetricName: validation/loss
    additionalMetricNames: [train/loss]
  metricsCollectorSpec:
    collector:
      kind: TensorFlowEvent
    source:
      fileSystemPath: {kind: Directory, path: /logs}
  algorithm:
    algorithmName: grid
  parameters:
    - name: layers
      parameterType: int
      feasibleSpace: {min: "1", max: "4", step: "1"}
  maxTrialCount: 4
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
              - {name: logs, emptyDir: {}}  # Katib adds no volume without its sidecar
            containers:
              - name: training
                image: forwarder:1.0.0  # any image with TensorBoard
                volumeMounts:
                  - {name: logs, mountPath: /logs}
                command:
                  - python
                  - -c
                  - |
                    from tensorboard.summary import Writer

                    layers = ${trialParameters.layers}
                    for run, floor in ("train", 0), ("validation", 1 + abs(layers - 3)):
                        writer = Writer("/logs/" + run)
                        for step in range(4):
                            writer.add_scalar("loss_aux", -1.0, step)
                            writer.add_scalar("loss", floor + 0.5**step, step)
                        writer.close()
