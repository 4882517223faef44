{{- $egress := .Values.importerEgress }}
{{- /* Policies see the pod's ports, after the Service's translation. */}}
{{- $ports := .Values.secrets.tls | empty | ternary (list 8080) (list 8080 8443) }}
{{- $name := $egress.name | default (printf "importers-to-%s.%s" .Values.name .Release.Namespace) }}
{{- /* A selector cannot say "this label or that one", so each kind of client, and each way to choose namespaces, has its own policy. */}}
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
{{- else }}
{{- range $choice := list "namespaces" "namespaceSelector" }}
{{- with $chosen := get $egress $choice }}
{{- $byLabel := eq $choice "namespaceSelector" }}
---
apiVersion: cilium.io/v2
kind: CiliumClusterwideNetworkPolicy
metadata:
  name: {{ print $client.policy (and $byLabel (not (empty $egress.namespaces)) | ternary "-by-label" "") | quote }}
  labels:
    {{- include "cache.labels" $ | nindent 4 }}
spec:
  endpointSelector:
    matchLabels:
      k8s:{{ $client.label }}: {{ $client.value }}
    {{- if $byLabel }}
      {{- range $label, $value := $chosen }}
      {{ print "k8s:io.cilium.k8s.namespace.labels." $label | quote }}: {{ quote $value }}
      {{- end }}
    {{- else if eq (len $chosen) 1 }}
      k8s:io.kubernetes.pod.namespace: {{ first $chosen | quote }}
    {{- else }}
    matchExpressions:
      - key: k8s:io.kubernetes.pod.namespace
        operator: In
        values: {{ toJson $chosen }}
    {{- end }}
  egress:
    - toEndpoints:
        - matchLabels:
            k8s:io.kubernetes.pod.namespace: {{ $.Release.Namespace | quote }}
            k8s:app.kubernetes.io/name: {{ $.Values.name | quote }}
      toPorts:
        - ports:
            {{- range $ports }}
            - {protocol: TCP, port: {{ quote . }}}
            {{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
