{{- $path := include "cache.probePath" . }}
{{- $url := include "cache.url" . }}
{{- $account := .Values.secrets.client -}}
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Values.name }}-probe
  namespace: {{ .Values.test.namespace | default .Release.Namespace | quote }}
  labels:
    # Not the cache's own name, or the Service would send clients here.
    app.kubernetes.io/name: {{ .Values.name }}-probe
    {{- if .Values.test.namespace }}
    cdi.kubevirt.io: importer
    {{- end }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- with .Values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ . | quote }}
    {{- end }}
  {{- end }}
  containers:
    - name: probe
      image: {{ include "cache.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      {{- if and $path (or $account (not .Values.secrets.htpasswd)) }}
      args:
        - probe
        - --retry=5
        - {{ print ($account | empty | ternary $url (replace "://" "://$(USERNAME):$(PASSWORD)@" $url)) $path | quote }}
      {{- with $account }}
      env:
        - name: USERNAME
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: username}
        - name: PASSWORD
          valueFrom:
            secretKeyRef: {name: {{ quote . }}, key: password}
      {{- end }}
      {{- else }}
      # With no asset to ask for, or no account to ask with, readiness is all that can be tested.
      command: [curl, --silent, --show-error, --fail-with-body, --max-time, "45", {{ print $url "/readyz" | quote }}]
      {{- end }}
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        {{- toYaml .Values.securityContext | nindent 8 }}
