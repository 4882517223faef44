{{- $budget := .Values.disruptionBudget | default dict }}
{{- if and (hasKey $budget "minAvailable") (hasKey $budget "maxUnavailable") }}
{{- fail "disruptionBudget takes minAvailable or maxUnavailable, not both" }}
{{- end }}
{{- if dig "enabled" (gt (int .Values.replicas) 1) $budget }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Values.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cache.labels" . | nindent 4 }}
spec:
  {{- pick $budget "minAvailable" "maxUnavailable" | default (dict "maxUnavailable" 1) | toYaml | nindent 2 }}
  unhealthyPodEvictionPolicy: {{ $budget.unhealthyPodEvictionPolicy | default "AlwaysAllow" }}
  selector:
    matchLabels:
      {{- include "cache.selector" . | nindent 6 }}
{{- end }}
