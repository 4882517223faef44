# For every tenant's importers and worker VMs.
seed:
  - schematic: ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515
    versions: [v1.13.6]
    assets: [openstack-amd64.raw.xz]
config:
  registry: ["ghcr.io/siderolabs=http://127.0.0.1:9000"]
  allow_schematic: [ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515]
importerEgress:
  kind: CiliumClusterwideNetworkPolicy
  name: cache
  namespaces: [tenant-root, tenant]
  namespaceSelector: {tenant.cozystack.io/tenant-root: ""}
  workerVMs: true
