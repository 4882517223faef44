#!/bin/bash
# Bundles for many sites, by the commands of docs/guides/smaller-bundles.md and docs/guides/approving-bundles.md, with the real signers.
# shellcheck source=tests/real/support/images.sh
source "$(dirname "$0")/support/images.sh"
# shellcheck source=tests/real/support/page.sh
source tests/real/support/page.sh

sites=(late tidy rotten)
approval=$PWD/docs/guides/approving-bundles.md

# on PLACE ARGUMENT...
on() { "$CACHE_BIN" "${@:2}" --data-dir "$work/$1/store"; }

# approver DIRECTORY SECTION N
approver() { page=$approval run_block "$work/$1" "$2" "$3"; }

kernel() { echo "/image/$schematic/v1.13.$1/kernel-amd64"; }

# month N: the fleet's list gains a kernel.
month() {
    { printf MZ && noise "$1" 1; } | publish "$(kernel "$1")"
    echo "  - $(kernel "$1")" >>"$work/connected/fleet.yaml"
}

# refuses WORDS ARGUMENT...: an import into an empty store, which stays empty.
refuses() {
    if on empty import "${@:2}" 2>"$work/refusal"; then fail "it imported ${*:2}"; fi
    grep -qF "$1" "$work/refusal" || fail "refused for another reason: $(<"$work/refusal")"
    same "$(on empty list --json | jq length)" 0 "things stored after a refusal"
}

# check_signer NAME N: its two blocks under "Sign" start at N.
check_signer() (
    local at=$work/$1 bundle
    mkdir "$at"
    on connected export -o "$at/whole.tar"
    on connected export -o "$at/split.tar" --split 3MiB
    approver "$1" Sign "$2"
    (cd "$at" && sha256sum --check split.tar-parts.sha256)
    SITE='split' approver "$1" Inspect 1
    SITE='split' approver "$1" Sign $(($2 + 1))
    SITE='split' approver "$1" Enforce 1
    cp "$at/split.tar.sig" "$at/whole.tar.sig"
    for bundle in whole.tar split.tar.000; do
        on "$1/$bundle.site" import "$at/$bundle" --bundle-key "$at/approver.pub"
        on "$1/$bundle.site" seed -f "$work/connected/fleet.yaml" --dry-run --offline
    done
    # Padding leaves every digest right, so only the signature can tell.
    head --bytes 512 /dev/zero | tee --append "$at/whole.tar" >>"$(find "$at" -name 'split.tar.0??' | sort | tail --lines 1)"
    rm "$at/split.tar-parts.sha256"
    for bundle in whole.tar split.tar.000; do
        refuses 'signature does not match' "$at/$bundle" --bundle-key "$at/approver.pub"
    done
) >"$work/$1.log" 2>&1

check_tools_read_a_plain_bundle() {
    check_copy "oci-archive:$work/first.tar:ghcr.io/$kubelet" kubelet
    oras pull --oci-layout "$work/first.tar:$(kernel 1 | cut --characters 2-)" --output "$work/pulled" >"$work/oras.log"
    identical "$work/pulled/kernel-amd64" "$work/factory$(kernel 1)" "the kernel that oras read"
    passed "skopeo and oras read a plain bundle"
}

check_an_archive_is_pulled() {
    local name=ghcr.io/acme/app:v1
    skopeo --override-arch amd64 copy --quiet "dir:$work/kubelet" "oci-archive:$work/app.tar"
    "$CACHE_BIN" add "$work/app.tar" --as "$name" --data-dir "$work/added"
    serve added --offline
    mkdir -p "$work/certs.d/ghcr.io"
    "$CACHE_BIN" client-config containerd --url "$cache" --registry ghcr.io >"$work/certs.d/ghcr.io/hosts.toml"
    open_containerd
    pull "$name" || fail "containerd cannot pull $name"
    same "$(pulled_digest "$name")" "sha256:$(skopeo inspect --raw "oci-archive:$work/app.tar" | digest)" "the digest"
    close_containerd
    stop_cache
    passed "containerd pulls an image that was added from skopeo's archive"
}

let_the_sites_drift() (
    local site blob
    for site in "${sites[@]}"; do on "$site" import "$work/first.tar"; done
    month 2
    on connected seed -f "$work/connected/fleet.yaml"
    on connected export --since "$work/first.tar" -o "$work/second.tar"
    for site in tidy rotten; do on "$site" import "$work/second.tar"; done
    on tidy remove "$(kernel 1)"
    blob=$(find "$work/rotten/store/blobs" -type f -size +2M -print -quit)
    printf damage | dd of="$blob" bs=1 seek=1000 conv=notrunc status=none
    month 3
) >"$work/drift.log" 2>&1

run_the_monthly_routine() (
    local site size at=$work/connected/sites
    mkdir "$at"
    for site in "${sites[@]}"; do
        SITE=$site run_block "$work/$site" 'Many sites' 1
        cp "$work/$site/$site.json" "$at"
    done
    run_block "$work/connected" 'Many sites' 2
    cp "$work/openssl/approver.key" "$at"
    for site in late=2 tidy=2 rotten=4; do
        size=${site#*=} site=${site%=*}
        same $(($(stat --format %s "$at/$site.tar.000") >> 20)) "$size" "MiB in the bundle for $site"
        SITE=$site approver connected/sites Sign 2
        cp "$at/$site".tar.* "$work/connected/fleet.yaml" "$work/openssl/approver.pub" "$work/$site"
        SITE=$site run_block "$work/$site" 'Many sites' 3
        on "$site" verify
        same "$(on "$site" export -o - | digest)" "$(on connected export -o - | digest)" "all that $site holds"
    done
) >"$work/routine.log" 2>&1

check_zstd() (
    local repeat=/image/$schematic/v1.13.3/metal-amd64-uki.efi plain
    { printf MZ && noise 9 4 && cat "$work/factory$(kernel 3)"; } | publish "$repeat"
    echo "  - $repeat" >>"$work/connected/fleet.yaml"
    on connected seed -f "$work/connected/fleet.yaml"
    run_block "$work/connected" Compress 1
    plain=$(on connected export -o - | wc --bytes)
    ((plain - $(stat --format %s "$work/connected/fleet.tar.zst") > 1000000)) || fail "zstd kept the repeated kernel"
    cp "$work/connected/fleet.tar.zst" "$work/site"
    run_block "$work/site" Compress 2
    on site seed -f "$work/connected/fleet.yaml" --dry-run --offline
) >"$work/zstd.log" 2>&1

prepare docker-registry skopeo crane jq cosign openssl oras zstd containerd ctr
open_page
page=$PWD/docs/guides/smaller-bundles.md
export TALOS_IMAGE_CACHE_UPSTREAM=$factory TALOS_IMAGE_CACHE_REGISTRY=ghcr.io=http://$registry
open_registry
push_image "$kubelet" 20 >"$work/push.log" 2>&1
copy_image "docker://$registry/$kubelet" "$work/kubelet"
open_factory
printf 'seed:\n  - ghcr.io/%s\n' "$kubelet" >"$work/connected/fleet.yaml"
month 1
on connected seed -f "$work/connected/fleet.yaml"
on connected export -o "$work/first.tar"

check_tools_read_a_plain_bundle
check_signer openssl 1
check_signer cosign 3
refuses 'another key' "$work/first.tar" --signature "$work/cosign/whole.tar.sig" --bundle-key "$work/openssl/approver.pub"
passed "bundles signed by openssl and cosign import, whole and split, and altered ones do not"
let_the_sites_drift
run_the_monthly_routine
passed "sites that missed a month, removed a file and have a damaged blob get only what they lack, and end complete"
check_zstd
passed "a bundle goes through zstd --long, which drops a repeated kernel"
unset TALOS_IMAGE_CACHE_UPSTREAM TALOS_IMAGE_CACHE_REGISTRY
check_an_archive_is_pulled
same "$(unused_blocks || true)$(page=$approval unused_blocks || true)" "" "blocks that did not run"
