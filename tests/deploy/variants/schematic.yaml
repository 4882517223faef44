# A seed that names its schematic by file.
schematics:
  vanilla.yaml:
    customization: {}
seed:
  - schematic: vanilla.yaml
    versions: [v1.13.6]
    assets: [openstack-amd64.raw.xz]
