# shellcheck shell=bash
# A real registry that holds a signed installer and a signed kubelet image, and checks of what is pulled from the cache.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"

installer=installer/$schematic:v1.13.6
kubelet=siderolabs/kubelet:v1.35.6
# shellcheck disable=SC2034 # For the scripts.
mirrored=(--registry "ghcr.io=http://$registry")
# cosign asks for Sigstore's trust root even when a key makes it needless.
export COSIGN_PASSWORD='' TUF_MIRROR=http://127.0.0.1:1

open_registry() {
    cat >"$work/registry.yaml" <<END
version: 0.1
storage: {filesystem: {rootdirectory: $work/registry}}
http: {addr: "$registry"}
END
    background registry docker-registry serve "$work/registry.yaml"
    registry_pid=$pid
    eventually "the registry" answers 200 "http://$registry/v2/"
}

close_registry() {
    stop "$registry_pid" || true
    answers 000 "http://$registry/v2/" || fail "the registry still answers"
}

# push_image NAME:TAG SEED: an index of two platforms, each with one file, kept as $work/payload-SEED-ARCH/payload.
push_image() {
    local image=$registry/$1 seed=$2 arch manifests=()
    for arch in amd64 arm64; do
        mkdir "$work/payload-$2-$arch"
        noise $((seed++)) "${PAYLOAD_MIB:-3}" >"$work/payload-$2-$arch/payload"
        tar --create --file "$work/layer.tar" --directory "$work/payload-$2-$arch" payload
        crane append --oci-empty-base --new_layer "$work/layer.tar" --new_tag "$image-$arch"
        crane mutate --set-platform "linux/$arch" "$image-$arch"
        manifests+=(--manifest "$image-$arch")
    done
    crane index append "${manifests[@]}" --tag "$image"
    # skopeo 1.9 drops this field from a copy, which would change the index's digest.
    crane manifest "$image" | jq --compact-output 'del(.manifests[].artifactType)' |
        get --request PUT --header 'Content-Type: application/vnd.oci.image.index.v1+json' --data-binary @- \
            "http://$registry/v2/${1%:*}/manifests/${1#*:}"
}

# sign NAME:TAG FLAG...
sign() {
    cosign sign --yes --key "$work/signer.key" --use-signing-config=false --tlog-upload=false "${@:2}" \
        "$(crane digest --full-ref "$registry/$1")"
}

# The installer's signature is a Sigstore bundle and the kubelet's a `.sig` tag: Talos looks for both kinds.
fill_registry() {
    (
        cosign generate-key-pair --output-key-prefix "$work/signer"
        cosign generate-key-pair --output-key-prefix "$work/stranger"
        push_image "$installer" 10
        push_image "$kubelet" 20
        sign "$installer" --new-bundle-format=true
        sign "$kubelet" --new-bundle-format=false
        copy_image "docker://$registry/$installer" "$work/installer"
        copy_image "docker://$registry/$kubelet" "$work/kubelet"
    ) >"$work/fill.log" 2>&1
}

# copy_image SOURCE DIRECTORY
copy_image() { skopeo copy --quiet --all --preserve-digests --src-tls-verify=false "$1" "dir:$2"; }

# check_copy SOURCE ORIGINAL: every manifest and layer of every platform equals the registry's own.
check_copy() {
    rm -rf "$work/copy"
    copy_image "$1" "$work/copy"
    diff --recursive "$work/copy" "$work/$2" || fail "skopeo's copy of $1 differs from the original"
}

check_skopeo() {
    check_copy "docker://${cache#http://}/$installer" installer
    check_copy "docker://${cache#http://}/ghcr.io/$kubelet" kubelet
}

ctr() { command ctr --address "$work/containerd.sock" "$@"; }

# With an empty content store, so that every layer comes from the cache.
open_containerd() {
    printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >"$work/containerd.toml"
    background containerd containerd --config "$work/containerd.toml" --address "$work/containerd.sock" \
        --root "$work/containerd/root" --state "$work/containerd/state"
    containerd_pid=$pid
    eventually containerd ctr version
}

close_containerd() {
    stop "$containerd_pid"
    rm -rf "$work/containerd"
}

pull() { ctr images pull --hosts-dir "$work/certs.d" --snapshotter native --platform linux/amd64 "$1" >"$work/ctr.log" 2>&1; }

pulled_digest() { ctr images list "name==$1" | awk 'NR == 2 { print $3 }'; }

# verify KEY NAME:TAG
verify() { cosign verify --key "$work/$1.pub" --insecure-ignore-tlog "${cache#http://}/$2" 2>"$work/cosign.log"; }

check_cosign() {
    local image
    for image in "installer=$installer" "kubelet=ghcr.io/$kubelet"; do
        verify signer "${image#*=}" >"$work/claims"
        grep -qF "sha256:$(digest "$work/${image%%=*}/manifest.json")" "$work/claims" ||
            fail "the signature of ${image#*=} is not for the original's digest"
        if verify stranger "${image#*=}"; then fail "cosign accepts another key, so it proves nothing"; fi
    done
}
