{{/*
Values that would give a pod which fills its volume or is never Ready. Each check refuses only what it is sure of,
and leaves the rest to the server.
*/}}

{{/* Not empty if `env` sets any of these settings, which then beat the configuration file. Takes (list $ NAME...). */}}
{{- define "cache.setByVariable" -}}
{{- range $variable := (first .).Values.env }}
{{- if has (trimPrefix "TALOS_IMAGE_CACHE_" $variable.name) (append (rest $) "CONFIG") }}true{{ end }}
{{- end }}
{{- end }}

{{- define "cache.checkQuota" -}}
{{- $storage := .Values.storage }}
{{- $given := .Values.config.max_size | default "" }}
{{- $quota := include "cache.bytes" $given | int64 }}
{{- $volume := include "cache.bytes" $storage.size | int64 }}
{{- /* The chart does not make an existing claim, so storage.size need not be its size. */}}
{{- if and (gt $quota $volume) (not $storage.existingClaim) (not (include "cache.setByVariable" (list . "MAX_SIZE"))) }}
{{- /* A StatefulSet's claims can have grown past its template. */}}
{{- if eq $storage.type "claimPerReplica" }}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace (printf "data-%s-0" .Values.name) }}
{{- $volume = dig "spec" "resources" "requests" "storage" $storage.size $claim | include "cache.bytes" | int64 }}
{{- end }}
{{- if gt $quota $volume }}
{{- fail (printf "config.max_size (%s) is larger than the volume: raise storage.size (%s), or leave config.max_size out for a quota of 85%% of it" $given $storage.size) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "cache.checkEntries" -}}
{{- range $position, $seed := .Values.seed }}
{{- if kindIs "map" $seed }}
{{- $things := or $seed.assets $seed.installers $seed.pxe }}
{{- if and $things (not $seed.versions) }}
{{- fail (printf "seed[%d] has no versions: add some, such as [v1.13.6], [v1.13] or [latest]" $position) }}
{{- else if and $seed.versions (not $things) }}
{{- fail (printf "seed[%d] names nothing of its versions: add assets, installers or pxe" $position) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* HOST/NAME of a seed that is an image outside the factory, else nothing. Takes the REF. */}}
{{- define "cache.repositoryOf" -}}
{{- $ref := regexReplaceAll "^(docker|oci)://" (trim . | trimAll "\"'" | lower) "" }}
{{- $routes := "(image|pxe|schematics|versions?|talosctl|secureboot|oci|v2|zstd|qcow2|spdx|vex|scans)(/|$)" }}
{{- $registryPath := "^(https?://[^/]+)?/?v2/([^/]*[.:][^/]*/.+)/(manifests|blobs)/[^/]+$" }}
{{- $name := regexReplaceAll "(:[^/@]*)?(@.*)?$" $ref "" }}
{{- if regexMatch "[?#]" $ref }}
{{- else if regexMatch $registryPath $ref }}
{{- regexReplaceAll $registryPath $ref "${2}" }}
{{- else if or (regexMatch "^/|://" $ref) (regexMatch (print "^([^/]*[.:][^/]*/)?" $routes) $ref) }}
{{- else if regexMatch "^[^/]*[.:][^/]*/." $ref }}
{{- $name }}
{{- else if and (regexMatch ":[^/]*$" $ref) (not (regexMatch "^(localhost/|[^/]*installer[^/]*/[0-9a-f]{64})" $ref)) }}
{{- print "docker.io/" $name }}
{{- end }}
{{- end }}

{{- define "cache.checkRegistries" -}}
{{- $config := .Values.config }}
{{- /* Offline, no registry has to be named. */}}
{{- if and (or $config.registry .Values.registry (not .Values.offline)) (not (include "cache.setByVariable" (list . "REGISTRY" "OFFLINE" "UPSTREAM" "PARENT" "FACTORY_NAME" "SEED"))) }}
{{- $mirrored := list "factory.talos.dev" }}
{{- range append ($config.upstream | default list) $config.parent | compact }}
{{- $mirrored = append $mirrored (regexReplaceAll "^https?://([^/]*@)?([^/]*).*" (lower .) "${2}") }}
{{- end }}
{{- $mirrored = concat $mirrored (include "cache.registries" . | fromJsonArray) }}
{{- range $seed := .Values.seed }}
{{- if kindIs "string" $seed }}
{{- with include "cache.repositoryOf" $seed | include "cache.canonicalName" }}
{{- $spellings := list . (regexReplaceAll "^docker\\.io/([^/]+)$" . "docker.io/library/${1}") }}
{{- $covered := false }}
{{- range $prefix := $mirrored }}
{{- range $spellings }}
{{- $covered = or $covered (hasPrefix (print $prefix "/") (print . "/")) }}
{{- end }}
{{- end }}
{{- if not $covered }}
{{- fail (printf "the seed %s is not mirrored, so the pod would never be Ready: add %s to config.registry" $seed (last $spellings | dir)) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Only the factory knows the ID of a schematic file, so those pass. */}}
{{- define "cache.checkSchematics" -}}
{{- if and .Values.config.allow_schematic (not (include "cache.setByVariable" (list . "ALLOW_SCHEMATIC" "SEED"))) }}
{{- $allowed := join " " .Values.config.allow_schematic | lower }}
{{- range .Values.seed }}
{{- range $ref := kindIs "map" . | ternary . (dict "schematic" .) | pluck "schematic" | first | toStrings }}
{{- $place := regexFind "(^|(^|/)(image|pxe|schematics)/)[0-9a-f]{64}(/|$)|installer[^/]*/[0-9a-f]{64}([/:@]|$)" (trim $ref | lower) }}
{{- $id := regexFind "[0-9a-f]{64}" $place }}
{{- if not (contains $id $allowed) }}
{{- fail (printf "a seed has the schematic %s, so the pod would never be Ready: add it to config.allow_schematic" $id) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
