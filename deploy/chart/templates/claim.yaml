{{- if and (eq .Values.storage.type "claim") (not .Values.storage.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Values.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cache.labels" . | nindent 4 }}
  annotations:
    # The factory may never give the same bytes again, and an offline site cannot ask.
    helm.sh/resource-policy: keep
spec:
  {{- include "cache.claimSpec" . | nindent 2 }}
{{- end }}
