# Each trial prints its metrics as its last line. The best has 13 layers.
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: stdout
spec:
  objective:
    type: maximize
    objectiveMetricName: F1-score
    additionalMetricNames: [Exact-matching]
  algorithm:
    algorithmName: grid
  parameters:
    - name: layers
      parameterType: int
      feasibleSpace: {min: "1", max: "20", step: "1"}
  maxTrialCount: 20
  parallelTrialCount: 4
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
            containers:
              - name: training
                image: busybox:1.37
                command:
                  - sh
                  - -c
                  - |
                    layers=${trialParameters.layers}
                    score=$((900 - (layers - 13) * (layers - 13)))
                    echo "warm-up F1-score=0.1 Exact-matching=0.1"
                    sleep 1
                    echo "F1-score=0.$score Exact-matching=0.$((score - 100))"
