{{/*
How a pod starts and stops. The defaults are here, not in values.yaml, since `helm upgrade --reuse-values`
keeps the values.yaml of the chart that was installed.
*/}}

{{/* Not empty if the old pod must stop before its successor can serve, with no other to take the clients. */}}
{{- define "cache.servesAlone" -}}
{{- if and (ne .Values.storage.type "emptyDir") (le (int .Values.replicas) 1) }}true{{ end }}
{{- end }}

{{- define "cache.drainTimeout" -}}
{{- $given := kindIs "invalid" .Values.drainTimeout | ternary "" (toString .Values.drainTimeout) }}
{{- $given | default (eq .Values.storage.type "claim" | ternary "25s" "10m") }}
{{- end }}

{{/* drainTimeout in seconds, rounded up. */}}
{{- define "cache.drainSeconds" -}}
{{- $given := include "cache.drainTimeout" . }}
{{- $part := "[0-9]{1,6} ?(ms|seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h|days?|d)" }}
{{- if not (regexMatch (printf "^(%s ?)+$" $part) $given) }}
{{- fail (printf "drainTimeout (%s) is not a time: give whole numbers with ms, s, m, h or d, such as 90s, 10m or 1h30m" $given) }}
{{- end }}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 "d" 86400000 }}
{{- $milliseconds := 0 }}
{{- range regexFindAll $part $given -1 }}
{{- $milliseconds = regexFind "ms|[a-z]" . | get $units | mul (regexFind "[0-9]+" . | atoi) | add $milliseconds }}
{{- end }}
{{- div (add $milliseconds 999) 1000 }}
{{- end }}

{{/* Connections keep arriving until every node has dropped the endpoint. A pod that serves alone stays an endpoint. */}}
{{- define "cache.preStopSeconds" -}}
{{- include "cache.servesAlone" . | empty | ternary 5 0 }}
{{- end }}

{{/* The last 5 s let the server cut what is left and close its store. */}}
{{- define "cache.graceSeconds" -}}
{{- add (include "cache.preStopSeconds" .) (include "cache.drainSeconds" .) 5 }}
{{- end }}

{{/* A Deployment starts a deleted pod's successor at once, while the old pod still holds the claim's lock. */}}
{{- define "cache.lockSeconds" -}}
{{- eq .Values.storage.type "claim" | ternary (add (include "cache.graceSeconds" .) 30) 0 }}
{{- end }}

{{/* Only readiness waits for the seeds, so a long seed restarts nothing. */}}
{{- define "cache.probes" -}}
{{- $given := .Values.probes | default dict }}
{{- $alive := dict "path" "/healthz" "port" "http" }}
{{- $startup := mergeOverwrite (dict "httpGet" $alive "periodSeconds" 1) ($given.startup | default dict) }}
{{- /* The ports are closed while the server waits for the lock and opens its store. */}}
{{- $lock := include "cache.lockSeconds" . | int }}
{{- if not $startup.failureThreshold }}
{{- $_ := divf (add $lock 300) $startup.periodSeconds | ceil | int | set $startup "failureThreshold" }}
{{- end }}
{{- if lt (mul $startup.periodSeconds $startup.failureThreshold | add ($startup.initialDelaySeconds | default 0)) $lock }}
{{- fail (printf "probes.startup would restart a pod that waits for its predecessor: allow it %d s, or leave failureThreshold out" $lock) }}
{{- end }}
{{- $liveness := dict "httpGet" $alive "timeoutSeconds" 5 "failureThreshold" 6 }}
{{- $readiness := dict "httpGet" (dict "path" "/readyz" "port" "http") "periodSeconds" 2 "timeoutSeconds" 5 "failureThreshold" 5 -}}
startupProbe:
  {{- toYaml $startup | nindent 2 }}
livenessProbe:
  {{- mergeOverwrite $liveness ($given.liveness | default dict) | toYaml | nindent 2 }}
readinessProbe:
  {{- mergeOverwrite $readiness ($given.readiness | default dict) | toYaml | nindent 2 }}
{{- end }}

{{/*
A checksum of the Secrets that the server reads only at start, or nothing without a cluster to ask.
Their UIDs salt it, so that whoever can read the pod cannot test guesses at a password.
*/}}
{{- define "cache.secretsChecksum" -}}
{{- $names := list .Values.sharedStore.secret .Values.secrets.upstreamCA }}
{{- range .Values.env }}
{{- $names = append $names (dig "valueFrom" "secretKeyRef" "name" "" .) }}
{{- end }}
{{- $found := list }}
{{- range compact $names }}
{{- with lookup "v1" "Secret" $.Release.Namespace . }}
{{- $found = append $found (list .metadata.uid .data) }}
{{- end }}
{{- end }}
{{- with $found }}{{ toJson . | sha256sum }}{{ end }}
{{- end }}
