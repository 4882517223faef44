replicas: 3
seed: [ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515/v1.13.6/openstack-amd64.raw.xz]
storage:
  type: claimPerReplica
  size: 1Ti
sharedStore:
  url: s3://bucket/talos
  secret: s3
ops:
  enabled: false
monitoring:
  serviceMonitor: true
