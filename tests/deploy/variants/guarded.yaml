# Every Secret, every setting and every optional object.
name: images
image:
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullSecrets: [registries]
seed: [/image/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515/v1.13.6/openstack-amd64.raw.xz]
config:
  registry: ["ghcr.io/siderolabs=http://127.0.0.1:9000", "Index.Docker.io=http://127.0.0.1:9000"]
  allow_schematic: [ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515]
  public_url: http://images.lan
  log_format: json
  max_size: 1GiB
  max_object_size: 500MB
  max_disk_size: 8Gi
  max_fills: 4
  max_connections: 1000000
  stall_timeout: 10s
  build_timeout: 30m
  give_up_after: 1m
  tag_ttl: 1h
  scrub_interval: "off"
storage:
  type: claim
  existingClaim: previous
secrets:
  htpasswd: users
  client: account
  peerAuth: peers
  tls: certificate
  upstreamAuth: upstream
  upstreamCA: upstream
  registryAuth: registries
service:
  type: LoadBalancer
  port: 8000
  clusterIP: 10.96.0.80
  annotations: {purpose: test}
importerEgress:
  namespaces: [tenant, default]
  workerVMs: true
monitoring:
  serviceMonitor: true
  rules: true
  dashboard: true
  labels: {release: prometheus}
podSecurityContext: {runAsUser: 1234, runAsGroup: 5678, fsGroup: 5678}
env: [{name: NO_PROXY, value: 127.0.0.1}]
serviceAccountName: default
priorityClassName: system-cluster-critical
podLabels: {team: platform}
podAnnotations: {purpose: test}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 1
        preference:
          matchExpressions: [{key: storage, operator: Exists}]
drainTimeout: 1m 30s
probes:
  startup: {periodSeconds: 2}
  liveness: {initialDelaySeconds: 5, periodSeconds: 20}
  readiness: {successThreshold: 2}
disruptionBudget: {enabled: true, minAvailable: 50%}
networkPolicy:
  enabled: true
  clients: [{namespaceSelector: {}}]
  ops: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
