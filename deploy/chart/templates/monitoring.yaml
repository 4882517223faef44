{{- $monitoring := .Values.monitoring }}
{{- $labels := include "cache.labels" . | fromYaml }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Values.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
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
{{- $alerts := .Files.Get "monitoring/alerts.yaml" | replace `job="talos-image-cache"` $thisRelease | fromYaml }}
{{- /* A pod that serves alone is behind the Service whether it is Ready or not, so TalosImageCacheDown says it all. */}}
{{- if include "cache.servesAlone" . }}
{{- range $group := $alerts.groups }}
{{- $kept := list }}
{{- range .rules }}
{{- if ne .alert "TalosImageCacheServiceEmpty" }}{{ $kept = append $kept . }}{{ end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Values.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) $labels $monitoring.labels | toYaml | nindent 4 }}
spec:
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) $labels $monitoring.dashboardLabels | toYaml | nindent 4 }}
data:
  talos-image-cache.json: |
    {{- .Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
