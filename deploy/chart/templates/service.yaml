apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cache.labels" . | nindent 4 }}
    app.kubernetes.io/component: cache
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- with .Values.service.clusterIP }}
  clusterIP: {{ . | quote }}
  {{- end }}
  {{- if include "cache.servesAlone" . }}
  # No other pod can take the clients, so what is stored is served while a seed is missing and while the pod drains.
  publishNotReadyAddresses: true
  {{- end }}
  # Two pods can hold different builds of one URL, even with one replica during a rollout,
  # and a client that reads by ranges must not mix them.
  sessionAffinity: ClientIP
  selector:
    {{- include "cache.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
    {{- if .Values.secrets.tls }}
    - name: https
      port: {{ .Values.service.tlsPort }}
      targetPort: https
    {{- end }}
{{- if .Values.ops.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.name }}-ops
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cache.labels" . | nindent 4 }}
    app.kubernetes.io/component: ops
spec:
  # The status page is most wanted while the seeds are still arriving.
  publishNotReadyAddresses: true
  selector:
    {{- include "cache.selector" . | nindent 4 }}
  ports:
    - name: ops
      port: 8081
      targetPort: ops
{{- end }}
{{- if include "cache.hasPeers" . }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.name }}-peers
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cache.labels" . | nindent 4 }}
    app.kubernetes.io/component: peers
spec:
  clusterIP: None
  # Pods must find each other while they seed, and a pod that drains still holds what its successor needs.
  publishNotReadyAddresses: true
  selector:
    {{- include "cache.selector" . | nindent 4 }}
  ports:
    - name: peers
      port: 8080
      targetPort: http
{{- end }}
