# Names the workload, the Service and the app.kubernetes.io/name label. Two releases in one namespace need two names.
name: talos-image-cache

image:
  repository: localhost/talos-image-cache
  tag: ""     # the chart's appVersion when empty
  digest: ""  # sha256:..., in place of the tag
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

# A site file from `talos-image-cache plan` sets these four: give it to Helm with -f.
registry: []  # mirrored beside those of config.registry
platform: []  # such as linux/amd64; all when empty. config.platform replaces it.
factory_name: []  # other hosts under which nodes know the factory, beside config.factory_name

# Fetched and pinned at start. A pod is Ready only once it holds them all.
seed: []
#  - schematic: ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515  # or a name under `schematics`, or a list
#    versions: [v1.13.6]  # or v1.13 or latest, which follow releases
#    keep: 1              # how many releases of each such range
#    assets: [openstack-amd64.raw.xz]
#    installers: [installer]
#  - ghcr.io/siderolabs/kubelet:v1.35.6  # needs ghcr.io/siderolabs under `registry`

# Schematic files for `seed` to name.
schematics: {}
#  workers.yaml:
#    customization:
#      systemExtensions:
#        officialExtensions: [siderolabs/qemu-guest-agent]

# Any other key of the configuration file, apart from the addresses and file paths that the chart sets.
config: {}
#  upstream: [https://factory.talos.dev]
#  parent: http://central.lan  # another cache, for the factory's paths and every registry that has no URL
#  registry: [ghcr.io/siderolabs]
#  log_format: json

# Never contact the factory or a registry.
offline: false

# Bundles from `talos-image-cache export`, imported in order before the server starts.
bundle:
  volume: {}  # any volume source, such as {persistentVolumeClaim: {claimName: talos-bundles, readOnly: true}}
  files: []   # [{path: site.tar, sha256: HEX, signature: site.tar.sig}]; only path is needed, and may be a first part
  key: ""     # public keys in PEM, one of which must have signed each bundle: --set-file bundle.key=cosign.pub
  replace: false  # let a bundle give a stored name different bytes

storage:
  # emptyDir: goes with the pod. claim: one claim, one replica. claimPerReplica: a StatefulSet.
  type: emptyDir
  # The cache's quota is 85% of this, unless config.max_size is set, which may not be larger.
  size: 10Gi
  storageClassName: ""
  existingClaim: ""  # with type claim; set size to the claim's

replicas: 1

# The pods act as one cache: they fetch each thing once, and a new pod warms from the others, or from the one it replaces.
# With secrets.htpasswd they need secrets.peerAuth, and without that each pod works alone.
peers:
  enabled: true

# How long a pod that is stopping lets downloads go on, such as 90s or 1h30m. The pod's grace period follows it.
# When empty it is 10m, or 25s with storage.type claim, where the next pod must wait for it.
drainTimeout: ""

# There is a budget when there is more than one replica. It lets one pod be evicted at a time, and any that is not Ready.
disruptionBudget: {}
#  enabled: false
#  maxUnavailable: 1  # or minAvailable; a number or a percentage
#  unhealthyPodEvictionPolicy: AlwaysAllow

# Each takes initialDelaySeconds, periodSeconds, timeoutSeconds, successThreshold and failureThreshold.
probes:
  startup: {}    # /healthz every second, for 5 minutes beyond any wait for the previous pod
  liveness: {}   # /healthz every 10 s; 6 failures restart the container
  readiness: {}  # /readyz every 2 s; 5 failures make the pod unready

# Keeps each build in S3, where it outlasts every pod.
sharedStore:
  url: ""     # s3://bucket/prefix
  secret: ""  # its keys become variables: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT...

# Names of existing Secrets, with the keys that each must have.
secrets:
  htpasswd: ""      # htpasswd. Turns on Basic authentication.
  client: ""        # username, password. The account of the ServiceMonitor and `helm test`.
  peerAuth: ""      # credentials (user:password, of an account in htpasswd). The pods give it to each other.
  tls: ""           # tls.crt, tls.key. Turns on HTTPS beside HTTP.
  upstreamAuth: ""  # credentials (user:password or a bearer token)
  upstreamCA: ""    # ca.crt
  registryAuth: ""  # .dockerconfigjson

# "[::]" on an IPv6 or dual-stack cluster.
listenAddress: 0.0.0.0

service:
  type: ClusterIP
  port: 80
  tlsPort: 443
  clusterIP: ""  # a fixed address, for nodes that cannot resolve cluster names
  annotations: {}

# Moves the status page and /metrics to port 8081 and the Service NAME-ops, out of tenants' sight.
ops:
  enabled: true

# An ingress policy for the cache's pods. Pods in the cache's own namespace can always reach every port.
# Each list holds a NetworkPolicy's `from` entries.
networkPolicy:
  enabled: false
  clients: []  # who else may download; everyone when empty
  ops: []      # who else may reach port 8081; nobody when empty
#   - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

# Lets CDI's importer pods in these namespaces reach the cache.
# List only namespaces that already deny egress: a NetworkPolicy shuts the pods it selects off from all else.
importerEgress:
  kind: NetworkPolicy  # or CiliumClusterwideNetworkPolicy
  namespaces: []
  # Labels that choose namespaces, beside any listed above. For the Cilium kind.
  namespaceSelector: {}  # such as {tenant.cozystack.io/tenant-root: ""}
  workerVMs: false  # also virt-launcher pods, whose VMs pull the installer and the kubelet
  name: ""  # the policy's; importers-to-NAME.NAMESPACE when empty. Further policies add a suffix.

monitoring:
  serviceMonitor: false
  interval: 30s
  rules: false  # a PrometheusRule
  labels: {}    # for both, to match what your Prometheus selects
  dashboard: false  # a ConfigMap for Grafana's sidecar
  dashboardLabels:
    grafana_dashboard: "1"

# `helm test`. It asks config.public_url, or else the Service.
test:
  path: ""       # such as /qcow2/image/S/V/A; a seeded asset under /zstd when empty
  namespace: ""  # probe from there, labelled as a CDI importer, to test the egress rule too

resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 128Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

env: []  # such as HTTPS_PROXY and NO_PROXY
serviceAccountName: ""
priorityClassName: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
