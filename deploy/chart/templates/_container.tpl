{{/* What the server and the importers have in common. It ends in volumeMounts, so that a caller can add one. */}}
{{- define "cache.container" -}}
{{- $given := list }}
{{- range .Values.env }}{{ $given = append $given .name }}{{ end -}}
image: {{ include "cache.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  # As variables, these also reach commands run by `kubectl exec`.
  - name: TALOS_IMAGE_CACHE_CONFIG
    value: /config/config.yaml
  - name: TALOS_IMAGE_CACHE_DATA_DIR
    value: /data
  - name: TALOS_IMAGE_CACHE_DRAIN_TIMEOUT
    value: {{ include "cache.drainTimeout" . | quote }}
  {{- $lock := include "cache.lockSeconds" . | int }}
  {{- if and $lock (not (has "TALOS_IMAGE_CACHE_WAIT_FOR_LOCK" $given)) }}
  - name: TALOS_IMAGE_CACHE_WAIT_FOR_LOCK
    value: {{ $lock }}s
  {{- end }}
  - name: CACHE_NAMESPACE
    valueFrom:
      fieldRef: {fieldPath: metadata.namespace}
  {{- if include "cache.hasPeers" . }}
  - name: CACHE_POD_IP
    valueFrom:
      fieldRef: {fieldPath: status.podIP}
  {{- /* An image that has no peers ignores these variables, but would refuse a flag or a key of the file. */}}
  {{- if not (has "TALOS_IMAGE_CACHE_PEERS" $given) }}
  - name: TALOS_IMAGE_CACHE_PEERS
    value: http://{{ include "cache.peersHost" . }}:8080
  {{- end }}
  {{- end }}
  {{- if .Values.secrets.peerAuth }}
  - name: TALOS_IMAGE_CACHE_PEER_AUTH_FILE
    value: /secrets/peer-auth/credentials
  {{- end }}
  {{- $statusURL := include "cache.statusBaseURL" . }}
  {{- if and $statusURL (not (has "TALOS_IMAGE_CACHE_STATUS_BASE_URL" $given)) }}
  - name: TALOS_IMAGE_CACHE_STATUS_BASE_URL
    value: {{ quote $statusURL }}
  {{- end }}
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.sharedStore.secret }}
envFrom:
  - secretRef:
      name: {{ . | quote }}
{{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - name: data
    mountPath: /data
  - name: config
    mountPath: /config
    readOnly: true
  {{- range $directory, $_ := include "cache.mountedSecrets" . | fromYaml }}
  - name: {{ $directory }}
    mountPath: /secrets/{{ $directory }}
    readOnly: true
  {{- end }}
{{- end }}
