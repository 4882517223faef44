#!/bin/bash
# The whole trip: seed and export beside a factory and a registry, then import and serve in a namespace that has neither.
# shellcheck source=tests/real/support/images.sh
source "$(dirname "$0")/support/images.sh"
# shellcheck source=tests/real/support/boot.sh
source tests/real/support/boot.sh

pxe=/pxe/$schematic/v1.13.6/metal-amd64

connected_side() {
    prepare docker-registry skopeo crane jq cosign oras qemu-img zstd
    publish_disk
    publish_boot_files "$schematic" v1.13.6 amd64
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

if (($#)); then
    "$@"
else
    connected_side
    unshare --net "$script" site "$work"
    check_tools_read_the_bundle
fi
