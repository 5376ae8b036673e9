# A trial that does worse than the earlier ones is stopped at its second report.
# It needs the chart's katib.earlyStopping.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: early-stopping
spec:
  objective:
    type: maximize
    objectiveMetricName: accuracy
  earlyStopping:
    algorithmName: medianstop
    algorithmSettings:
      - {name: min_trials_required, value: "1"}
      - {name: start_step, value: "2"}
  algorithm:
    algorithmName: grid
  parameters:
    - name: layers
      parameterType: int
      feasibleSpace: {min: "1", max: "4", step: "1"}
  maxTrialCount: 4
  parallelTrialCount: 1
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
            terminationGracePeriodSeconds: 2
            containers:
              - name: training
                image: busybox:1.37
                command:
                  - sh
                  - -c
                  - |
                    for epoch in 1 2 3 4 5 6 7 8 9; do
                      echo "epoch=$epoch accuracy=0.${trialParameters.layers}$epoch"
                      sleep 1
                    done
