# Reports a finished run's event files or logs to Katib. Running it again adds no rows.
# To read a volume, mount it and give its path in place of the URL.
apiVersion: batch/v1
kind: Job
metadata:
  name: collect-metrics
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: collect
          image: forwarder:1.0.0
          args:
            - collect
            - s3://my-bucket/runs/my-trial
            - --metric=validation/loss  # the first is the objective
            - --metric=train/loss
            - --katib=katib-db-manager.kubeflow:6789
            - --trial=my-trial
          envFrom:
            # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, off AWS, AWS_ENDPOINT_URL
            - secretRef: {name: object-store, optional: true}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
