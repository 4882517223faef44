{{- /* Policies see the pod's ports, after the Service's translation. */}}
{{- $ports := .Values.secrets.tls | empty | ternary (list 8080) (list 8080 8443) }}
{{- $name := printf "importers-to-%s.%s" .Values.name .Release.Namespace }}
{{- if eq .Values.importerEgress.kind "NetworkPolicy" }}
{{- range .Values.importerEgress.namespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ . | quote }}
  labels:
    {{- include "cache.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      cdi.kubevirt.io: importer
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}
          podSelector:
            matchLabels:
              {{- include "cache.selector" $ | nindent 14 }}
      ports:
        {{- range $ports }}
        - {protocol: TCP, port: {{ . }}}
        {{- end }}
{{- end }}
{{- else if .Values.importerEgress.namespaces }}
apiVersion: cilium.io/v2
kind: CiliumClusterwideNetworkPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "cache.labels" . | nindent 4 }}
spec:
  endpointSelector:
    matchLabels:
      k8s:cdi.kubevirt.io: importer
    matchExpressions:
      - key: k8s:io.kubernetes.pod.namespace
        operator: In
        values: {{ toJson .Values.importerEgress.namespaces }}
  egress:
    - toEndpoints:
        - matchLabels:
            k8s:io.kubernetes.pod.namespace: {{ .Release.Namespace | quote }}
            k8s:app.kubernetes.io/name: {{ .Values.name }}
      toPorts:
        - ports:
            {{- range $ports }}
            - {protocol: TCP, port: {{ quote . }}}
            {{- end }}
{{- end }}
