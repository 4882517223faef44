{{/* The name alone, as the previous server had it: a Deployment's selector cannot change. */}}
{{- define "cache.selector" -}}
app.kubernetes.io/name: {{ .Values.name | quote }}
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

{{/* The address that clients are given. */}}
{{- define "cache.url" -}}
{{ .Values.config.public_url | default (print "http://" (include "cache.host" .)) | trimSuffix "/" }}
{{- end }}

{{/*
The Service's address, for the status page's URLs, where the page cannot take it from the request: on the operations port,
and where a password calls for HTTPS. The pod fills in the namespace, which the plain manifests do not know.
*/}}
{{- define "cache.statusBaseURL" -}}
{{- with .Values }}
{{- $host := print .name ".$(CACHE_NAMESPACE).svc" }}
{{- if .config.public_url }}
{{- else if and .secrets.htpasswd .secrets.tls }}
{{- printf "https://%s:%d" $host (int .service.tlsPort) | trimSuffix ":443" }}
{{- else if .ops.enabled }}
{{- printf "http://%s:%d" $host (int .service.port) | trimSuffix ":80" }}
{{- end }}
{{- end }}
{{- end }}

{{/* bundle.volume, read-only at its source. On any other volume the kubelet gives every file to fsGroup, however it is mounted. */}}
{{- define "cache.bundleVolume" -}}
{{- range $kind, $source := deepCopy .Values.bundle.volume }}
{{- if has $kind (list "persistentVolumeClaim" "csi" "nfs" "iscsi" "fc" "rbd" "cephfs" "azureDisk" "azureFile") }}
{{- $_ := set $source "readOnly" true }}
{{- end }}
{{- dict $kind $source | toYaml }}
{{- end }}
{{- end }}

{{/* A size such as 10Gi, 1.5GiB or "500 MB" in bytes, or 0 if it is not one. */}}
{{- define "cache.bytes" -}}
{{- $units := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "t" 1e12 "p" 1e15 "ki" 1024 "mi" 1048576 "gi" 1073741824 "ti" 1099511627776 "pi" 1125899906842624 }}
{{- $number := regexFind "^[0-9]+(\\.[0-9]+)?" . }}
{{- $unit := trimPrefix $number . | trim | lower | trimSuffix "b" }}
{{- mulf ($number | default 0) (get $units $unit | default 0) | int64 }}
{{- end }}

{{/* The rest is for the file system, the name log and files set aside. A full emptyDir gets its pod evicted. */}}
{{- define "cache.quota" -}}
{{- div (mul (div (include "cache.bytes" .Values.storage.size) 1024) 85) 102400 }}MiB
{{- end }}

{{/* HOST[/NAME] as the server spells it. */}}
{{- define "cache.canonicalName" -}}
{{ regexReplaceAll "^(index|registry-1)\\.docker\\.io(/|$)" (trim . | lower | trimAll "/") "docker.io${2}" }}
{{- end }}

{{/*
The server's `registry` setting, as a JSON list: config.registry, and what a site file's `registry` adds to it.
An entry that config.registry covers is left out, so that it does not bypass a URL given there.
*/}}
{{- define "cache.registrySetting" -}}
{{- $given := .Values.config.registry | default list }}
{{- $all := $given }}
{{- range $entry := .Values.registry }}
{{- $name := regexFind "^[^=]*" $entry | include "cache.canonicalName" }}
{{- $covered := false }}
{{- range join "," $given | splitList "," | compact }}
{{- $prefix := regexFind "^[^=]*" . | include "cache.canonicalName" }}
{{- $covered = or $covered (hasPrefix (print $prefix "/") (print $name "/")) }}
{{- end }}
{{- if not $covered }}{{ $all = append $all $entry }}{{ end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{/* Each HOST[/PREFIX] that is mirrored, as a JSON list. */}}
{{- define "cache.registries" -}}
{{- $names := list }}
{{- range include "cache.registrySetting" . | fromJsonArray | join "," | splitList "," }}
{{- $names = append $names (regexFind "^[^=]*" . | include "cache.canonicalName") }}
{{- end }}
{{- compact $names | toJson }}
{{- end }}

{{/* A seed entry's field, which may be a list, a word, words with commas or absent, as a JSON list. */}}
{{- define "cache.words" -}}
{{ toStrings . | join "," | nospace | splitList "," | compact | toJson }}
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

{{/*
The path that `helm test` asks for: test.path, or a seeded asset whose schematic ID and version are known, under /zstd as workers ask.
The disk that workers boot comes before any other.
*/}}
{{- define "cache.probePath" -}}
{{- $refs := list }}
{{- range $seed := .Values.seed }}
{{- if kindIs "map" $seed }}
{{- range $schematic := toStrings $seed.schematic }}
{{- range $version := include "cache.words" $seed.versions | fromJsonArray }}
{{- if regexMatch "^[vV]?[0-9]+\\.[0-9]+\\.[0-9]" $version }}
{{- range include "cache.words" $seed.assets | fromJsonArray }}
{{- $refs = append $refs (printf "%s/%s/%s" $schematic $version .) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- else if not (regexMatch "(^|/)(pxe|v2)/" $seed) }}
{{- $refs = append $refs $seed }}
{{- end }}
{{- end }}
{{- $disks := list }}
{{- $others := list }}
{{- range $refs }}
{{- with regexFind "[0-9a-fA-F]{64}/[^/]+/[^/?]+$" . }}
{{- if hasSuffix "/openstack-amd64.raw.xz" . }}
{{- $disks = append $disks (print "/zstd/image/" .) }}
{{- else }}
{{- $others = append $others (print "/zstd/image/" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- .Values.test.path | default (concat $disks $others | first) | default "" }}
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
{{- if and .bundle.key (or (contains "PRIVATE KEY" .bundle.key) (not (contains "-----BEGIN PUBLIC KEY-----" .bundle.key))) }}
{{- fail "bundle.key must be the text of a public key, and no private one: use --set-file bundle.key=cosign.pub" }}
{{- end }}
{{- if and .bundle.key .config.bundle_key }}
{{- fail "bundle.key would replace config.bundle_key: put all the keys in one of them" }}
{{- end }}
{{- range .bundle.files }}
{{- if and .signature (not $.Values.bundle.key) (not $.Values.config.bundle_key) }}
{{- fail "a bundle's signature checks nothing without a key: set bundle.key" }}
{{- end }}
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
{{- range .env }}
{{- if eq .name "TALOS_IMAGE_CACHE_DRAIN_TIMEOUT" }}
{{- fail "the pod's grace period would not follow TALOS_IMAGE_CACHE_DRAIN_TIMEOUT in env: set drainTimeout instead" }}
{{- end }}
{{- end }}
{{- $ingress := .networkPolicy | default dict }}
{{- if and $ingress.enabled (not .ops.enabled) (or $ingress.ops (not $ingress.clients)) }}
{{- fail "networkPolicy cannot guard a status page that is on the clients' port: set ops.enabled" }}
{{- end }}
{{- if hasKey .podLabels "app.kubernetes.io/name" }}
{{- fail "podLabels cannot replace app.kubernetes.io/name: set name instead" }}
{{- end }}
{{- if and .importerEgress.namespaceSelector (eq .importerEgress.kind "NetworkPolicy") }}
{{- fail "a NetworkPolicy cannot use importerEgress.namespaceSelector: set importerEgress.kind to CiliumClusterwideNetworkPolicy, or list importerEgress.namespaces" }}
{{- end }}
{{- if and .importerEgress.workerVMs (not .importerEgress.namespaces) (not .importerEgress.namespaceSelector) }}
{{- fail "importerEgress.workerVMs would go unused: set importerEgress.namespaces or importerEgress.namespaceSelector" }}
{{- end }}
{{- end }}
{{- include "cache.checkQuota" . }}
{{- include "cache.checkEntries" . }}
{{- include "cache.checkRegistries" . }}
{{- include "cache.checkSchematics" . }}
{{- end }}
