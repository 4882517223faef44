{{/*
Not empty if the pods act as one cache. `helm upgrade --reuse-values` may bring no `peers` at all.
Pods that demand a password and have none to give could only refuse each other.
*/}}
{{- define "cache.hasPeers" -}}
{{- $isEnabled := dig "enabled" true (.Values.peers | default dict) }}
{{- if and $isEnabled (or .Values.secrets.peerAuth (not .Values.secrets.htpasswd)) }}true{{ end }}
{{- end }}

{{/* The pod fills in the namespace, which the plain manifests do not know. */}}
{{- define "cache.peersHost" -}}
{{ .Values.name }}-peers.$(CACHE_NAMESPACE).svc
{{- end }}

{{/*
A container starts before DNS lists its pod. Pods that start together would see no peer, and each fetch the seeds.
A pod that serves alone has nobody to wait for, and clients who wait for it.
*/}}
{{- define "cache.commandThatAwaitsPeers" -}}
{{- if and (include "cache.hasPeers" .) (not (include "cache.servesAlone" .)) -}}
command:
  - sh
  - -c
  - |
    export peers={{ include "cache.peersHost" . }}
    timeout 15 sh -c 'until getent ahosts "$peers" | grep -qwF "$CACHE_POD_IP"; do sleep 0.2; done' ||
      echo "starting although DNS does not list this pod under $peers" >&2
    exec talos-image-cache "$@"
  - sh
{{- end }}
{{- end }}
