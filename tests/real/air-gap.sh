#!/bin/bash
# The whole trip: seed and export beside a factory and a registry, then import and serve in a namespace that has neither.
# First with signed images of every platform and a disk, and then by the commands of docs/air-gap.md.
# shellcheck source=tests/real/support/images.sh
source "$(dirname "$0")/support/images.sh"
# shellcheck source=tests/real/support/boot.sh
source tests/real/support/boot.sh
# shellcheck source=tests/real/support/page.sh
source tests/real/support/page.sh

# publish_boot_files SEED: those of $release.
publish_boot_files() {
    { printf MZ && noise "$1" 1; } | publish "$release/kernel-amd64"
    noise "$(($1 + 1))" 1 | zstd | publish "$release/initramfs-amd64.xz"
    publish_script talos.platform=metal
}

connected_side() {
    prepare docker-registry skopeo crane jq cosign oras qemu-img zstd talosctl containerd ctr nsenter
    publish_disk
    publish_boot_files 2
    open_registry
    fill_registry
    open_factory
    cat >"$work/seed.yaml" <<END
seed:
  - schematic: $schematic
    versions: [v1.13.6]
    assets: [${asset##*/}]
    installers: [installer]
    pxe: [metal-amd64]
  - ghcr.io/$kubelet
END
    "$CACHE_BIN" seed -f "$work/seed.yaml" --data-dir "$work/connected" --upstream "$factory" "${mirrored[@]}"
    "$CACHE_BIN" export -o "$work/site.tar" --data-dir "$work/connected"
    rm -r "$work/connected"
}

check_tools_read_the_bundle() {
    check_copy "oci-archive:$work/site.tar:factory.talos.dev/$installer" installer
    check_copy "oci-archive:$work/site.tar:ghcr.io/$kubelet" kubelet
    skopeo copy --quiet "oci-archive:$work/site.tar:${asset#/}" "dir:$work/artifact"
    identical "$work/artifact/$(digest "$work/factory$asset")" "$work/factory$asset" "the asset that skopeo read"

    oras pull --oci-layout "$work/site.tar:${asset#/}" --output "$work/pulled"
    identical "$work/pulled/${asset##*/}" "$work/factory$asset" "the asset that oras read"
    oras copy --from-oci-layout "$work/site.tar@sha256:$(digest "$work/kubelet/manifest.json")" --to-oci-layout "$work/layout:kubelet"
    check_copy "oci:$work/layout:kubelet" kubelet
    passed "skopeo and oras read images and assets out of the bundle"
}

check_the_pxe_entry() {
    local command url
    get "$cache$pxe" | grep -E '^(kernel|initrd) ' >"$work/commands"
    same "$(wc -l <"$work/commands")" 2 "files in the PXE script"
    while read -r command url _; do
        [[ $url == "$cache"/* ]] || fail "the script's $command is at $url, outside the cache"
        download_as HIT "$url" "$work/factory${url#"$cache"}"
    done <"$work/commands"
}

# site DIRECTORY: uses the connected side's bundle, and its originals for comparison.
site() {
    begin
    ln --symbolic "$1"/{site.tar,seed.yaml,factory,disk,installer,kubelet,signer.pub,stranger.pub} "$work"
    ip link set lo up
    answers 000 "$factory/" || fail "the site can reach the factory"
    "$CACHE_BIN" import "$work/site.tar" --sha256 "$(digest "$work/site.tar")" --data-dir "$work/data"
    "$CACHE_BIN" seed -f "$work/seed.yaml" --dry-run --offline --data-dir "$work/data"
    serve data --offline
    probe "$cache$asset" "$work/factory$asset"
    download_as HIT "$cache$asset" "$work/factory$asset"
    check_qemu_img
    check_skopeo
    check_cosign
    check_the_pxe_entry
    stop_cache
    passed "at the site, the probe, qemu-img, skopeo, cosign and the PXE entry get what was seeded"
}

# The page's versions become those of the talosctl that is installed.
choose_versions() {
    open_page
    TALOS=$(talosctl version --client --short | grep -oE 'v[0-9]+\.[0-9]+\.[0-9]+')
    NEXT=${TALOS%.*}.$((${TALOS##*.} + 1))
    KUBERNETES=$(talosctl image default | sed -n 's|.*/kubelet:v||p')
}

# offer IMAGE: puts it in the one registry that stands in for all, and notes its digest.
offer() {
    push_image "${1#*/}" $((seed += 2))
    echo "$1 $(crane digest "$registry/${1#*/}")" >>"$work/digests"
}

offer_both_releases() {
    local seed=100 version image release pxe next_talosctl=$work/factory/talosctl/$NEXT/talosctl-linux-amd64
    # The next release has another etcd.
    publish "${next_talosctl#"$work/factory"}" <<END
#!/bin/sh
$(command -v talosctl) "\$@" | sed -e 's/$TALOS/$NEXT/' -e '/\/etcd:/s/\$/-next/'
END
    talosctl image default >"$work/$TALOS.images"
    sh "$next_talosctl" image default >"$work/$NEXT.images"
    echo 'customization: {}' | publish "/schematics/$SCHEMATIC"
    for version in "$TALOS" "$NEXT"; do
        release=/image/$SCHEMATIC/$version pxe=/pxe/$SCHEMATIC/$version/metal-amd64
        publish_boot_files $((seed += 2))
        echo "factory.talos.dev/metal-installer/$SCHEMATIC:$version" >>"$work/$version.images"
    done
    for image in $(sort --unique "$work"/*.images) "$forgotten"; do offer "$image"; done >"$work/offer.log" 2>&1
}

# connected SECTION N: runs a block in the namespace that has the factory and the registry.
connected() {
    TALOS_IMAGE_CACHE_UPSTREAM=$factory TALOS_IMAGE_CACHE_REGISTRY="ghcr.io=http://$registry,registry.k8s.io=http://$registry" \
        run_block "$work/connected" "$1" "$2" nsenter "--net=/proc/$PPID/ns/net"
}

# carry FROM TO FILE...
carry() { (cd "$work/$1" && cp "${@:3}" "$work/$2"); }

# Saves the printed hosts.toml wherever its comments say.
configure_containerd() {
    local name
    "$CACHE_BIN" client-config containerd --url "http://$CACHE" --registry ghcr.io,registry.k8s.io >"$work/hosts.toml"
    sed -n 's|^# .*/certs.d/\(.*\)/hosts.toml$|\1|p' "$work/hosts.toml" | while read -r name; do
        install -D "$work/hosts.toml" "$work/certs.d/$name/hosts.toml"
    done
}

# pulls IMAGE [ORIGINAL]
pulls() {
    pull "$1" || fail "containerd cannot pull $1"
    same "$1 $(pulled_digest "$1")" "$1 $(awk -v "name=${2:-$1}" '$1 == name { print $2 }' "$work/digests")" "the digest"
}

# a_new_node_pulls VERSION IMAGE...: that release's images, its installer under the cache's name, and any others.
a_new_node_pulls() {
    local image name=metal-installer/$SCHEMATIC:$1
    open_containerd
    for image in $(printf '%s\n' "${@:2}" | sort --unique - "$work/$1.images"); do pulls "$image"; done
    pulls "$CACHE/$name" "factory.talos.dev/$name"
    close_containerd
    download_as HIT "$cache/image/$SCHEMATIC/$1/kernel-amd64" "$work/factory/image/$SCHEMATIC/$1/kernel-amd64"
}

check_the_first_load() {
    local configured arm64 etcd
    connected Plan 1
    connected 'Seed and export' 1
    carry connected site "$TALOS".{yaml,tar,sha256} controlplane.yaml worker.yaml talosconfig
    talosctl validate --strict --mode metal --config "$work/site/controlplane.yaml"
    grep -q "^name: $CACHE" "$work/site/worker.yaml" || fail "the nodes have no mirror for the cache's own name"
    at_site 'Import and serve' 1
    background cache become "$work/site" 'Import and serve' 2
    cache_pid=$pid
    eventually "the cache" answers 200 "$cache/readyz"

    open_containerd
    if pull "$CACHE/metal-installer/$SCHEMATIC:$TALOS"; then fail "containerd needs no mirror, so this proves nothing"; fi
    close_containerd
    configure_containerd
    mapfile -t configured < <(awk '$1 == "image:" { print $2 }' "$work"/site/{controlplane,worker}.yaml)
    ((${#configured[@]})) || fail "the machine configurations name no image"
    a_new_node_pulls "$TALOS" "${configured[@]}"
    same "$(talos_image_cache list --missed)" "" "what the site missed"

    etcd=$(grep /etcd: "$work/$TALOS.images")
    arm64=$(get "$cache/v2/${etcd/://manifests/}" | jq --raw-output --exit-status '.manifests[] | select(.platform.architecture == "arm64").digest')
    if tar --list --file "$work/site/$TALOS.tar" | grep -F "${arm64#*:}"; then fail "the bundle holds another platform"; fi
    at_site 'The bundle' 1
    identical "$work/site/kernel-amd64" "$work/factory/image/$SCHEMATIC/$TALOS/kernel-amd64" "the kernel that oras read"
    passed "containerd pulls all that the configuration and talosctl name, and the installer under the cache's name"
}

talos_image_cache() { "$CACHE_BIN" "$@" --data-dir "$work/site/store"; }

stored_bytes() { du --summarize --bytes "$work/site/store" | cut --fields 1; }

check_the_next_version() {
    local before image
    connected Upgrade 1
    carry connected site "$NEXT".{yaml,tar,sha256}
    (($(stat --format %s "$work/site/$NEXT.tar") * 2 < $(stat --format %s "$work/site/$TALOS.tar"))) ||
        fail "the delta repeats what the site has"
    at_site Upgrade 2
    to_a_node Upgrade 3
    talos_image_cache seed -f "$work/site/$TALOS.yaml" --dry-run --offline >/dev/null || fail "the upgrade cost the old version"

    before=$(stored_bytes)
    connected 'Retire a version' 1
    at_site 'Retire a version' 1
    # An installer and an etcd of 3 MiB each, a kernel and an initramfs.
    ((before - $(stored_bytes) > 7 << 20)) || fail "prune did not free the old version"
    for image in $(grep -vxFf "$work/$NEXT.images" "$work/$TALOS.images") "/image/$SCHEMATIC/$TALOS/kernel-amd64"; do
        [[ $image == /* ]] || image=/v2/${image/://manifests/}
        answers 404 "$cache$image" || fail "$image is served after prune"
    done
    a_new_node_pulls "$NEXT"
    passed "the next version arrives as a delta, and prune frees the old one"

    at_site 'Roll back' 1
    to_a_node 'Roll back' 2
    a_new_node_pulls "$TALOS"
    passed "the old bundle brings the retired version back"
}

check_a_miss_is_delivered() {
    local section='When something is missing'
    open_containerd
    if pull "$forgotten"; then fail "the site has an image that nobody listed"; fi
    at_site "$section" 1
    carry site connected wanted.txt
    connected "$section" 2
    carry connected site wanted.tar
    at_site "$section" 3
    pulls "$forgotten"
    close_containerd
    { head --bytes 32768 /dev/zero && printf '\1CD001' && noise 5 1; } >"$work/site/metal-amd64.iso"
    at_site "$section" 4
    download_as HIT "$cache/image/$SCHEMATIC/$NEXT/metal-amd64.iso" "$work/site/metal-amd64.iso"
    passed "what the site missed is delivered"
}

# walk_through DIRECTORY: the connected side's, for its originals.
walk_through() {
    begin
    ln --symbolic "$1"/{factory,digests} "$1"/*.images "$work"
    ip link set lo up
    answers 000 "$factory/" || fail "the site can reach the factory"
    name_the_cache 127.0.0.1
    choose_versions
    check_the_first_load
    check_the_next_version
    check_a_miss_is_delivered
    stop_cache
    # pxe.sh and fleet.sh run those sections.
    same "$(unused_blocks | grep -vE '^(Boot a blank machine|Many sites|Compress)')" "" "blocks of the page that did not run"
}

forgotten=registry.k8s.io/metrics-server/metrics-server:v0.8.0
if (($#)); then
    "$@"
else
    connected_side
    unshare --net "$script" site "$work"
    check_tools_read_the_bundle
    choose_versions
    offer_both_releases
    unshare --net "$script" walk_through "$work"
fi
