# Imports a Talos disk once, through a cache installed in the namespace talos-image-cache.
# Workers then clone it, which on storage with snapshots involves no download and no decoding.
apiVersion: cdi.kubevirt.io/v1beta1
kind: DataVolume
metadata:
  name: talos-v1-13-6
  annotations:
    # No VM ever mounts this disk, so do not wait for a first consumer.
    cdi.kubevirt.io/storage.bind.immediate.requested: "true"
spec:
  source:
    http:
      # /zstd is the same disk in a format that the importer decodes much faster.
      url: http://talos-image-cache.talos-image-cache.svc/zstd/image/ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515/v1.13.6/openstack-amd64.raw.xz
  storage:
    resources:
      requests:
        storage: 5Gi
---
# One for each worker, usually in its VirtualMachine's dataVolumeTemplates.
apiVersion: cdi.kubevirt.io/v1beta1
kind: DataVolume
metadata:
  name: worker-0
spec:
  source:
    pvc:
      namespace: default  # where the disk above is
      name: talos-v1-13-6
  storage:
    resources:
      requests:
        storage: 20Gi
