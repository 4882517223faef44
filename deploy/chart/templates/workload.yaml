{{- include "cache.validate" . }}
{{- $storage := .Values.storage }}
{{- $secrets := include "cache.mountedSecrets" . | fromYaml -}}
apiVersion: apps/v1
kind: {{ eq $storage.type "claimPerReplica" | ternary "StatefulSet" "Deployment" }}
metadata:
  name: {{ .Values.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "cache.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "cache.selector" . | nindent 6 }}
  {{- if eq $storage.type "claimPerReplica" }}
  serviceName: {{ .Values.name | quote }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        {{- include "cache.claimSpec" . | nindent 8 }}
  {{- else }}
  # The factory can take 20 minutes to build one seed.
  progressDeadlineSeconds: 3600
  strategy:
    {{- if eq $storage.type "claim" }}
    # One server at a time holds the data directory.
    type: Recreate
    {{- else }}
    # The old pod serves until the new one is seeded.
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    {{- end }}
  {{- end }}
  template:
    metadata:
      labels:
        {{- merge (include "cache.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum | quote }}
        {{- with include "cache.secretsChecksum" . }}
        checksum/secrets: {{ quote . }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Covers preStop, TALOS_IMAGE_CACHE_DRAIN_TIMEOUT and 5 s to exit.
      terminationGracePeriodSeconds: {{ include "cache.graceSeconds" . }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key, $value := pick .Values "serviceAccountName" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- if gt (int .Values.replicas) 1 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "cache.selector" . | nindent 14 }}
      {{- end }}
      {{- with .Values.bundle.files }}
      initContainers:
        {{- range $index, $file := . }}
        - name: import-{{ $index }}
          {{- $lock := include "cache.lockSeconds" $ | int }}
          {{- if and $lock (eq $index 0) }}
          # A server that is still draining would take the import, and could exit in the middle of it.
          command: [sh, -c, 'flock --wait {{ $lock }} /data true; exec talos-image-cache "$@"', sh]
          {{- end }}
          args:
            - import
            - {{ print "/bundle/" $file.path | quote }}
            {{- with $file.sha256 }}
            - --sha256={{ . }}
            {{- end }}
            {{- with $file.signature }}
            - {{ print "--signature=/bundle/" . | quote }}
            {{- end }}
            {{- if $.Values.bundle.replace }}
            - --replace
            {{- end }}
          {{- include "cache.container" $ | nindent 10 }}
            - name: bundle
              mountPath: /bundle
              readOnly: true
        {{- end }}
      {{- end }}
      containers:
        - name: serve
          {{- with include "cache.commandThatAwaitsPeers" . }}
          {{- nindent 10 . }}
          {{- end }}
          args:
            - serve
            - --listen={{ .Values.listenAddress }}:8080
            {{- if .Values.ops.enabled }}
            - --ops-listen={{ .Values.listenAddress }}:8081
            {{- end }}
            {{- if .Values.secrets.tls }}
            - --tls-listen={{ .Values.listenAddress }}:8443
            - --tls-cert=/secrets/tls/tls.crt
            - --tls-key=/secrets/tls/tls.key
            {{- end }}
          {{- include "cache.container" . | nindent 10 }}
          ports:
            - name: http
              containerPort: 8080
            {{- if .Values.ops.enabled }}
            - name: ops
              containerPort: 8081
            {{- end }}
            {{- if .Values.secrets.tls }}
            - name: https
              containerPort: 8443
            {{- end }}
          {{- include "cache.probes" . | nindent 10 }}
          {{- with include "cache.preStopSeconds" . | int }}
          lifecycle:
            # Connections keep arriving until every node has dropped the endpoint.
            preStop:
              exec:
                command: [sleep, {{ quote . }}]
          {{- end }}
      volumes:
        {{- if eq $storage.type "emptyDir" }}
        - name: data
          emptyDir:
            sizeLimit: {{ $storage.size }}
        {{- else if eq $storage.type "claim" }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ $storage.existingClaim | default .Values.name | quote }}
        {{- end }}
        - name: config
          configMap:
            name: {{ .Values.name | quote }}
        {{- range $directory, $name := $secrets }}
        - name: {{ $directory }}
          secret:
            secretName: {{ $name | quote }}
        {{- end }}
        {{- with include "cache.bundleVolume" . }}
        - name: bundle
          {{- nindent 10 . }}
        {{- end }}
