{{- $hostPaths := ternary .Values.volumes.hostPaths list .Values.volumes.enabled }}
{{- $needsProc := and .Values.podResources.enabled (or .Values.podResources.network .Values.gpu.enabled) }}
{{- if and .Values.gpu.enabled (not .Values.podResources.enabled) }}
{{- fail "gpu.enabled needs podResources.enabled=true" }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "forwarder.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "forwarder.labels" . | nindent 6 }}
  updateStrategy:
    # No surge: one forwarder at a time can hold a node's state folder.
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "forwarder.labels" . | nindent 8 }}
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        checksum/config: {{ include "forwarder.config" . | sha256sum }}
        # A proxy that connects from 127.0.0.1 would let every caller past the token.
        linkerd.io/inject: disabled
        kubectl.kubernetes.io/default-container: forwarder
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "forwarder.name" . }}
      priorityClassName: {{ .Values.priorityClass.name | default (include "forwarder.name" .) }}
      terminationGracePeriodSeconds: 30
      enableServiceLinks: false
      {{- if .Values.gpu.enabled }}
      # NVML names processes by the node's process ids.
      hostPID: true
      {{- end }}
      {{- range $key, $value := dict "affinity" .Values.affinity "imagePullSecrets" .Values.image.pullSecrets "nodeSelector" .Values.nodeSelector "runtimeClassName" .Values.runtimeClassName "tolerations" .Values.tolerations }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      securityContext:
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: forwarder
          image: {{ include "forwarder.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, -c, /etc/forwarder/forwarder.yaml]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: FORWARDER_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ include "forwarder.tokenSecret" . }}
                  key: token
                  # Without it, only `kubectl port-forward` reaches the data routes.
                  optional: true
            {{- if .Values.gpu.enabled }}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: {{ .Values.http.port }}}
            {{- with .Values.extraPorts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            # The kubelet's logs and the state folder are root's.
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              {{- if .Values.volumes.enabled }}
              # Training code runs as any user, and may keep its files to itself.
              add: [DAC_READ_SEARCH]
              {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/forwarder, readOnly: true}
            - {name: state, mountPath: /var/lib/forwarder}
            - {name: tmp, mountPath: /tmp}
            - {name: pod-logs, mountPath: {{ quote .Values.podLogsDir }}, readOnly: true}
            {{- if .Values.volumes.enabled }}
            - name: pod-volumes
              mountPath: {{ printf "%s/pods" .Values.kubeletDir | quote }}
              readOnly: true
              # Volumes are mounted and unmounted after we start.
              mountPropagation: HostToContainer
            {{- end }}
            {{- range $index, $path := $hostPaths }}
            - name: host-path-{{ $index }}
              mountPath: {{ quote $path }}
              readOnly: true
              mountPropagation: HostToContainer
            {{- end }}
            {{- if .Values.podResources.enabled }}
            - name: cgroup
              mountPath: /host/sys/fs/cgroup
              readOnly: true
              recursiveReadOnly: IfPossible
            {{- end }}
            {{- if $needsProc }}
            - name: proc
              mountPath: /host/proc
              readOnly: true
              recursiveReadOnly: IfPossible
            {{- end }}
            {{- if .Values.tensorboard.enabled }}
            - {name: tensorboard, mountPath: /run/tensorboard}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- if .Values.tensorboard.enabled }}
        # It sees only the copies that the forwarder puts in /run/tensorboard.
        - name: tensorboard
          image: {{ include "forwarder.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [python, -m, forwarder.web.tensorboard.helper, /run/tensorboard]
          resources:
            {{- toYaml .Values.tensorboard.resources | nindent 12 }}
          securityContext:
            runAsUser: 65534
            runAsGroup: 65534
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tensorboard, mountPath: /run/tensorboard}
            - {name: tensorboard-tmp, mountPath: /tmp}
            - name: no-token
              mountPath: /var/run/secrets/kubernetes.io/serviceaccount
              readOnly: true
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "forwarder.name" . }}}
        - name: state
          hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        - name: pod-logs
          hostPath: {path: {{ quote .Values.podLogsDir }}, type: Directory}
        {{- if .Values.volumes.enabled }}
        - name: pod-volumes
          hostPath: {path: {{ printf "%s/pods" .Values.kubeletDir | quote }}, type: Directory}
        {{- end }}
        {{- range $index, $path := $hostPaths }}
        - name: host-path-{{ $index }}
          hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if .Values.podResources.enabled }}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        {{- end }}
        {{- if $needsProc }}
        - name: proc
          hostPath: {path: /proc, type: Directory}
        {{- end }}
        {{- if .Values.tensorboard.enabled }}
        - name: tensorboard
          emptyDir: {sizeLimit: {{ .Values.tensorboard.sizeLimit }}}
        - name: tensorboard-tmp
          emptyDir: {}
        - name: no-token
          emptyDir: {}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
