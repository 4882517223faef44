{{- $policy := .Values.networkPolicy | default dict }}
{{- if $policy.enabled }}
{{- $ownNamespace := dict "podSelector" dict }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Values.name }}-ingress
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cache.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "cache.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: 8080}
        {{- if .Values.secrets.tls }}
        - {protocol: TCP, port: 8443}
        {{- end }}
      {{- with $policy.clients }}
      from:
        {{- prepend . $ownNamespace | toYaml | nindent 8 }}
      {{- end }}
    {{- if .Values.ops.enabled }}
    - ports:
        - {protocol: TCP, port: 8081}
      from:
        {{- prepend ($policy.ops | default list) $ownNamespace | toYaml | nindent 8 }}
    {{- end }}
{{- end }}
