{{/* The name alone, as the previous server had it: a Deployment's selector cannot change. */}}
{{- define "cache.selector" -}}
app.kubernetes.io/name: {{ .Values.name }}
{{- end }}

{{- define "cache.labels" -}}
{{ include "cache.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "cache.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{- define "cache.host" -}}
{{ .Values.name }}.{{ .Release.Namespace }}.svc{{ if ne (int .Values.service.port) 80 }}:{{ .Values.service.port }}{{ end }}
{{- end }}

{{/* The rest is for the file system, the name log and files set aside. A full emptyDir gets its pod evicted. */}}
{{- define "cache.quota" -}}
{{- $units := dict "M" 1000000 "G" 1000000000 "T" 1000000000000 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $size := .Values.storage.size }}
{{- $bytes := mul (regexFind "^[0-9]+" $size) (get $units (regexFind "[A-Za-z]+$" $size)) }}
{{- div (mul (div $bytes 1024) 85) 102400 }}MiB
{{- end }}

{{- define "cache.claimSpec" -}}
accessModes: [ReadWriteOnce]
{{- with .Values.storage.storageClassName }}
storageClassName: {{ . | quote }}
{{- end }}
resources:
  requests:
    storage: {{ .Values.storage.size }}
{{- end }}

{{/* The Secrets in use that are mounted, as directory: name. */}}
{{- define "cache.mountedSecrets" -}}
{{- range $role, $name := omit .Values.secrets "client" }}
{{- if $name }}
{{ kebabcase $role }}: {{ $name | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The path that `helm test` asks for: test.path, or the first asset among the seeds whose schematic ID is known. */}}
{{- define "cache.probePath" -}}
{{- $paths := list .Values.test.path }}
{{- range .Values.seed }}
{{- $ref := . }}
{{- if kindIs "map" . }}
{{- $ref = printf "%s/%s/%s" .schematic (first .versions) (.assets | default (list "") | first) }}
{{- end }}
{{- if not (contains "/pxe/" $ref) }}
{{- with regexFind "[0-9a-fA-F]{64}/[^/]+/[^/?]+$" $ref }}
{{- $paths = append $paths (print "/image/" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- compact $paths | first | default "" }}
{{- end }}

{{/* Combinations that the schema cannot explain in words. */}}
{{- define "cache.validate" -}}
{{- with .Values }}
{{- if and (eq .storage.type "claim") (gt (int .replicas) 1) }}
{{- fail "replicas cannot share a data directory: set storage.type to claimPerReplica or emptyDir" }}
{{- end }}
{{- if and .storage.existingClaim (ne .storage.type "claim") }}
{{- fail "storage.existingClaim would go unused: set storage.type to claim" }}
{{- end }}
{{- if ne (empty .bundle.files) (empty .bundle.volume) }}
{{- fail "bundle.volume and bundle.files go together: name the volume, and the bundles on it" }}
{{- end }}
{{- if and .offline (eq .storage.type "emptyDir") (not .bundle.files) (not .sharedStore.url) }}
{{- fail "an offline cache on an emptyDir starts empty every time: set bundle, sharedStore or storage.type" }}
{{- end }}
{{- if and .secrets.htpasswd .monitoring.serviceMonitor (not .secrets.client) }}
{{- fail "secrets.htpasswd guards /metrics too: set secrets.client to an account for the ServiceMonitor" }}
{{- end }}
{{- if and .monitoring.rules (not .monitoring.serviceMonitor) }}
{{- fail "monitoring.rules selects the ServiceMonitor's job: set monitoring.serviceMonitor too" }}
{{- end }}
{{- if hasKey .podLabels "app.kubernetes.io/name" }}
{{- fail "podLabels cannot replace app.kubernetes.io/name: set name instead" }}
{{- end }}
{{- end }}
{{- end }}
