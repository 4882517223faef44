offline: true
seed: [https://factory.talos.dev/image/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515/v1.13.6/openstack-amd64.raw.xz]
bundle:
  volume:
    persistentVolumeClaim: {claimName: bundles}
  files:
    - path: site.tar
    - path: update.tar
  replace: true
storage:
  type: claim
  size: 500M
  storageClassName: local
