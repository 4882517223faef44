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
  {{- $statusURL := include "cache.statusBaseURL" . }}
  {{- if and $statusURL (not (has "TALOS_IMAGE_CACHE_STATUS_BASE_URL" $given)) }}
  - name: CACHE_NAMESPACE
    valueFrom:
      fieldRef: {fieldPath: metadata.namespace}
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
