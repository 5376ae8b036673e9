{{- define "forwarder.name" -}}
{{- ternary .Release.Name (printf "%s-forwarder" .Release.Name) (contains "forwarder" .Release.Name) | trunc 52 | trimSuffix "-" -}}
{{- end -}}

{{- define "forwarder.labels" -}}
app.kubernetes.io/name: forwarder
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end -}}

{{- define "forwarder.clusterMetadata" -}}
name: {{ include "forwarder.name" . }}
labels:
  {{- include "forwarder.labels" . | nindent 2 }}
{{- end -}}

{{- define "forwarder.metadata" -}}
namespace: {{ .Release.Namespace }}
{{ include "forwarder.clusterMetadata" . }}
{{- end -}}

{{- define "forwarder.image" -}}
{{- $repository := required "Set image.repository to where you pushed the image that the Dockerfile builds" .Values.image.repository -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}

{{- define "forwarder.tokenSecret" -}}
{{ .Values.http.existingSecret | default (printf "%s-token" (include "forwarder.name" .)) }}
{{- end -}}

{{/* RBAC rules that give these verbs on every kind of top-level training job. */}}
{{- define "forwarder.jobRules" -}}
- apiGroups: [batch]
  resources: [jobs]
  verbs: [{{ join ", " . }}]
- apiGroups: [kubeflow.org]
  resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
  verbs: [{{ join ", " . }}]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [{{ join ", " . }}]
- apiGroups: [ray.io]
  resources: [rayjobs]
  verbs: [{{ join ", " . }}]
{{- end -}}
