#!/bin/bash
# skopeo, crane, containerd and cosign through the cache, with a real registry behind it and then with none.
# shellcheck source=tests/real/support/images.sh
source "$(dirname "$0")/support/images.sh"
prepare docker-registry skopeo crane jq containerd ctr cosign

check_crane() {
    local pulled=$work/pulled blob
    rm -rf "$pulled"
    crane pull --format oci "${cache#http://}/$installer" "$pulled/installer"
    crane pull --format oci "${cache#http://}/ghcr.io/$kubelet" "$pulled/kubelet"
    for blob in "$work"/{installer,kubelet}/*; do
        [[ $blob == */version ]] || identical "$pulled/$(basename "${blob%/*}")/blobs/sha256/$(digest "$blob")" "$blob" "crane's blob"
    done
}

# containerd_pulls REFERENCE ORIGINAL PAYLOAD
containerd_pulls() {
    pull "$1"
    same "$(pulled_digest "$1")" "sha256:$(digest "$work/$2/manifest.json")" "the digest of $1"
    find "$work/containerd/root" -name payload -exec sha256sum {} + >"$work/unpacked"
    grep -q "^$(digest "$3")" "$work/unpacked" || fail "containerd did not unpack the original file of $1"
}

check_containerd() {
    local name
    for name in factory.talos.dev ghcr.io; do
        mkdir -p "$work/certs.d/$name"
        printf 'server = "%s"\n[host."%s"]\ncapabilities = ["pull", "resolve"]\n' "$cache" "$cache" >"$work/certs.d/$name/hosts.toml"
    done
    open_containerd
    containerd_pulls "factory.talos.dev/$installer" installer "$work/payload-10-amd64/payload"
    containerd_pulls "ghcr.io/$kubelet" kubelet "$work/payload-20-amd64/payload"
    close_containerd
}

clients=(skopeo crane containerd cosign)
open_registry
fill_registry
open_factory
# A store for each client, so that none lives on what another fetched.
for client in "${clients[@]}"; do
    serve "$client-data" "${mirrored[@]}"
    "check_$client"
    stop_cache
    passed "$client on a cold cache"
done

close_factory
close_registry
for client in "${clients[@]}"; do
    # Every tag has expired, so the cache tries upstream and has to fall back.
    serve "$client-data" "${mirrored[@]}" --tag-ttl 1ms
    "check_$client"
    eventually "a stale answer in the log" grep -q cache=STALE "$work/cache.log"
    stop_cache
    passed "$client with upstream stopped"
done
