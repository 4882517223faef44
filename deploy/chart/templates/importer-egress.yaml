{{- $egress := .Values.importerEgress }}
{{- /* Policies see the pod's ports, after the Service's translation. */}}
{{- $ports := .Values.secrets.tls | empty | ternary (list 8080) (list 8080 8443) }}
{{- $name := $egress.name | default (printf "importers-to-%s.%s" .Values.name .Release.Namespace) }}
{{- /* A selector cannot say "this label or that one", so each kind of client has a policy of its own. */}}
{{- $clients := list (dict "policy" $name "label" "cdi.kubevirt.io" "value" "importer") }}
{{- if $egress.workerVMs }}
{{- $clients = append $clients (dict "policy" (print $name "-worker-vms") "label" "kubevirt.io" "value" "virt-launcher") }}
{{- end }}
{{- range $client := $clients }}
{{- if eq $egress.kind "NetworkPolicy" }}
{{- range $egress.namespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $client.policy | quote }}
  namespace: {{ . | quote }}
  labels:
    {{- include "cache.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{ $client.label }}: {{ $client.value }}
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
{{- else if or $egress.namespaces $egress.namespaceSelector }}
---
apiVersion: cilium.io/v2
kind: CiliumClusterwideNetworkPolicy
metadata:
  name: {{ $client.policy | quote }}
  labels:
    {{- include "cache.labels" $ | nindent 4 }}
spec:
  endpointSelector:
    matchLabels:
      k8s:{{ $client.label }}: {{ $client.value }}
      {{- range $label, $value := $egress.namespaceSelector }}
      {{ print "k8s:io.cilium.k8s.namespace.labels." $label | quote }}: {{ quote $value }}
      {{- end }}
    {{- $namespaces := $egress.namespaces | default list }}
    {{- if eq (len $namespaces) 1 }}
      k8s:io.kubernetes.pod.namespace: {{ first $namespaces | quote }}
    {{- else if $namespaces }}
    matchExpressions:
      - key: k8s:io.kubernetes.pod.namespace
        operator: In
        values: {{ toJson $namespaces }}
    {{- end }}
  egress:
    - toEndpoints:
        - matchLabels:
            k8s:io.kubernetes.pod.namespace: {{ $.Release.Namespace | quote }}
            k8s:app.kubernetes.io/name: {{ $.Values.name }}
      toPorts:
        - ports:
            {{- range $ports }}
            - {protocol: TCP, port: {{ quote . }}}
            {{- end }}
{{- end }}
{{- end }}
