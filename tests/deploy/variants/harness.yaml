# In place of the previous server.
seed:
  - schematic: ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515
    versions: [v1.13.6]
    assets: [openstack-amd64.raw.xz]
config:
  log_format: legacy
importerEgress:
  kind: CiliumClusterwideNetworkPolicy
  name: e2e-talos-image-cache-importer-egress
  namespaces: [tenant]
test:
  namespace: tenant
