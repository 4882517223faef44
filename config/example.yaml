# Settings for `talos-image-cache serve --config FILE`. The store commands take the same file.
# A flag beats its variable, which beats this file. Relative paths start from this file's directory.
# Keys that are set here show their defaults; the others are examples.

listen: 127.0.0.1:8080
# data_dir: /var/lib/talos-image-cache

# Factories or other caches. Later ones are fallbacks.
upstream:
  - https://factory.talos.dev
# upstream_auth_file: factory.auth    # user:password or a bearer token, for the first upstream
# upstream_ca_file: corporate-ca.pem    # or a server's self-signed certificate

# Hosts that mean the factory in image names, beside each upstream's own.
# factory_name: [factory.example.com]

# Other registries to mirror, as NAME[/PREFIX][=URL].
# registry:
#   - ghcr.io/siderolabs
#   - registry.k8s.io
#   - docker.io=https://harbor.lan/v2/proxy-docker
# registry_auth_file: docker-config.json    # reread when it changes; every client can pull what it unlocks

# Open no outbound connection, except to peers and the shared store.
offline: false

# Seeds bring images only for these platforms. The default is all.
# platform: [linux/amd64]

# Fetched in the background and pinned. /readyz waits for all of it. `plan` prints registry, platform and seed.
# seed:
#   - schematic: ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515    # or a file's path, or a list
#     versions: [v1.12.6, v1.13]    # v1.13 and latest follow releases
#     keep: 2                       # the newest two of each such range; the default is 1
#     assets: [openstack-amd64.raw.xz]
#     installers: [installer]
#     pxe: [metal-amd64]
#   - ghcr.io/siderolabs/kubelet:v1.35.6

# Refuse a bundle unless one of these public keys signed it.
# bundle_key: [release.pub]

# Seed only images that pass the rules of this ImageVerificationConfig. Keyless rules need Sigstore's root.
# verify_images: rules.yaml
# trusted_root: trusted_root.json

# The memory to stay within. The default is the container's limit, or else 128MiB for a server.
# max_memory: 256MiB

# The quota. The default is half the volume, at most 50GiB.
# max_size: 50GiB
max_object_size: 16GiB
max_disk_size: 64GiB
max_fills: 32         # of each kind from each source, so that one holds up no other
fill_connections: 4   # for one fill, from a source that can send ranges
# Bytes a second for all fills together. The default is no limit.
# max_upstream_rate: 1MiB
max_connections: 4096

stall_timeout: 30s    # an upstream body that is silent this long is retried
build_timeout: 25m    # the wait for upstream's headers
give_up_after: 5m     # of failed attempts with no new byte
tag_ttl: 5m           # for tags, referrers, PXE scripts and lists
scrub_interval: 7d    # between slow re-hashes of the store, or off

drain_timeout: 25s    # how long requests may go on after SIGTERM
wait_for_lock: 0s     # the wait for another server to release the data directory

log_format: text      # or legacy, or json
log_level: info       # of messages on stderr: error, warn, info or debug

# Ends parallel ranges of a .raw slowly for clients with no User-Agent, so that qemu-img cannot hang.
pace_ranges: true

# The base of URLs in PXE scripts and lists. The default is the request's Host.
# public_url: http://cache.lan

# The base of the URLs that the status page shows. The default is public_url, or else the request's host.
# status_base_url: http://cache.lan

# Refuse every other schematic.
# allow_schematic:
#   - ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515

# ops_listen: 127.0.0.1:9090    # moves /metrics and the status page
# auth_file: htpasswd           # made with htpasswd -B

# tls_listen: 0.0.0.0:8443
# tls_cert: tls.crt
# tls_key: tls.key

# Shares finished objects between replicas. It takes the usual AWS_* variables.
# shared_store: s3://bucket/prefix
