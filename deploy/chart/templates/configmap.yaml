{{- $config := merge (deepCopy .Values.config) (dict "max_size" (include "cache.quota" .)) }}
{{- with .Values.seed }}{{ $_ := set $config "seed" . }}{{ end }}
{{- with include "cache.registrySetting" . | fromJsonArray }}{{ $_ := set $config "registry" . }}{{ end }}
{{- with $config.platform | default .Values.platform }}{{ $_ := set $config "platform" . }}{{ end }}
{{- with .Values.factory_name }}
{{- $given := $config.factory_name | default list | toStrings }}
{{- $_ := set $config "factory_name" (concat $given . | uniq) }}
{{- end }}
{{- with .Values.offline }}{{ $_ := set $config "offline" . }}{{ end }}
{{- with .Values.sharedStore.url }}{{ $_ := set $config "shared_store" . }}{{ end }}
{{- if .Values.bundle.key }}{{ $_ := set $config "bundle_key" "/config/bundle-key.pem" }}{{ end }}
{{- with .Values.secrets }}
{{- if .htpasswd }}{{ $_ := set $config "auth_file" "/secrets/htpasswd/htpasswd" }}{{ end }}
{{- if .upstreamAuth }}{{ $_ := set $config "upstream_auth_file" "/secrets/upstream-auth/credentials" }}{{ end }}
{{- if .upstreamCA }}{{ $_ := set $config "upstream_ca_file" "/secrets/upstream-ca/ca.crt" }}{{ end }}
{{- if .registryAuth }}{{ $_ := set $config "registry_auth_file" "/secrets/registry-auth/.dockerconfigjson" }}{{ end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cache.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- toYaml $config | nindent 4 }}
  {{- with .Values.bundle.key }}
  bundle-key.pem: {{ . | quote }}
  {{- end }}
  {{- range $file, $schematic := .Values.schematics }}
  {{ $file }}: |
    {{- ternary $schematic (toYaml $schematic) (kindIs "string" $schematic) | trim | nindent 4 }}
  {{- end }}
