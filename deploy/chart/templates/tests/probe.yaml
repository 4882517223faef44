{{- $path := include "cache.probePath" . }}
{{- $url := include "cache.url" . }}
{{- $account := .Values.secrets.client }}
{{- /* Uninstalling leaves hooks behind, so the test deletes its pods. Before 4.1, Helm would do that before `--logs` read them. */}}
{{- $readsLogsFirst := regexMatch "^v?(4\\.[1-9]|[5-9]|[1-9][0-9])" .Capabilities.HelmVersion.Version }}
{{- /* `--logs` looks for each pod's name in the release's namespace, so a pod elsewhere needs a namesake there. */}}
{{- range $position, $namespace := list .Release.Namespace .Values.test.namespace | compact | uniq }}
{{- with $ }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Values.name }}-probe
  namespace: {{ quote $namespace }}
  labels:
    # Not the cache's own name, or the Service would send clients here.
    app.kubernetes.io/name: {{ .Values.name }}-probe
    {{- if eq $namespace .Values.test.namespace }}
    cdi.kubevirt.io: importer
    {{- end }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-weight: {{ quote $position }}
    {{- if $readsLogsFirst }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    helm.sh/hook-output-log-policy: hook-failed
    {{- else }}
    helm.sh/hook-delete-policy: before-hook-creation{{ if $position }},hook-succeeded{{ end }}
    {{- end }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- range $key, $value := pick .Values "nodeSelector" "tolerations" }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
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
{{- end }}
{{- end }}
