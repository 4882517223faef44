{{- $monitoring := .Values.monitoring }}
{{- $labels := include "cache.labels" . | fromYaml }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Values.name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (dict) $labels $monitoring.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "cache.selector" . | nindent 6 }}
      app.kubernetes.io/component: {{ ternary "ops" "cache" .Values.ops.enabled }}
  endpoints:
    - port: {{ ternary "ops" "http" .Values.ops.enabled }}
      path: /metrics
      interval: {{ $monitoring.interval }}
      {{- with .Values.secrets.client }}
      basicAuth:
        username: {name: {{ quote . }}, key: username}
        password: {name: {{ quote . }}, key: password}
      {{- end }}
{{- end }}
{{- if $monitoring.rules }}
{{- $thisRelease := printf "job=%q, namespace=%q" .Values.name .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Values.name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (dict) $labels $monitoring.labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "monitoring/alerts.yaml" | replace `job="talos-image-cache"` $thisRelease | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (dict) $labels $monitoring.dashboardLabels | toYaml | nindent 4 }}
data:
  talos-image-cache.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
