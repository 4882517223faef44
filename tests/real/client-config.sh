#!/bin/bash
# Gives what `client-config` prints to talosctl, containerd and a Kubernetes API server.
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/../deploy/lib.sh"
# shellcheck source=tests/deploy/cluster.sh
source tests/deploy/cluster.sh

need_binary
need talosctl containerd ctr python3 curl openssl etcd kube-apiserver kubectl
isolate "$@"
begin

cache=http://127.0.0.1:8080
settings() { "$CACHE_BIN" client-config "$@" --url "$cache" --registry ghcr.io --registry docker.io/library; }

validate() {
    talosctl machineconfig patch "$work/worker.yaml" --patch "@$1" --output "$work/patched.yaml" &&
        talosctl validate --strict --mode metal --config "$work/patched.yaml"
}

check_talos() {
    talosctl gen config test https://127.0.0.1:6443 --with-docs=false --with-examples=false \
        --output-types worker --output "$work/worker.yaml" 2>"$work/talosctl.log"
    settings talos >"$work/documents.yaml"
    settings talos --legacy >"$work/legacy.yaml"
    # Cozystack copies its registryMirrors into machine.registries.mirrors.
    {
        printf 'machine:\n  registries:\n    mirrors:\n'
        settings cozystack | sed -e '1,/registryMirrors:/d' -e 's/^/  /'
    } >"$work/cozystack.yaml"
    local form
    for form in documents:3 legacy:3 cozystack:4; do
        validate "$work/${form%:*}.yaml"
        same "$(grep -c "$cache" "$work/patched.yaml")" "${form#*:}" "mirrors in the patched configuration"
    done
    sed 's/skipFallback/skipFalback/' "$work/documents.yaml" >"$work/misspelt.yaml"
    if validate "$work/misspelt.yaml" 2>/dev/null; then fail "talosctl accepts a misspelt key, so it proves nothing"; fi
    passed "talosctl accepts the patches"
}

# pull_fails REGISTRY FLAG...: the stand-in has no image, so the pull shows every host that containerd tries.
pull_fails() {
    mkdir -p "$work/certs.d/$1"
    settings containerd "${@:2}" >"$work/certs.d/$1/hosts.toml"
    if ctr --debug --address "$work/containerd.sock" images pull --hosts-dir "$work/certs.d" "$1/some/image:v1" \
        >"$work/ctr.log" 2>&1; then
        fail "a pull from an empty server succeeded"
    fi
}

check_containerd() {
    mkdir "$work/empty"
    background stand-in python3 -m http.server --bind 127.0.0.1 --directory "$work/empty" "${cache##*:}"
    printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' \
        >"$work/containerd.toml"
    background containerd containerd --config "$work/containerd.toml" --address "$work/containerd.sock" \
        --root "$work/root" --state "$work/state"
    eventually "the stand-in" answers 200 "$cache/"
    eventually containerd ctr --address "$work/containerd.sock" version

    local registry=localhost:5000
    pull_fails "$registry"
    grep -q 'HEAD /v2/some/image/manifests/v1?ns=localhost%3A5000 ' "$work/stand-in.log" || fail "containerd did not ask the cache"
    if grep -q "://$registry/" "$work/ctr.log"; then fail "containerd went past the cache"; fi
    pull_fails "$registry" --fallback
    grep -q "://$registry/" "$work/ctr.log" || fail "containerd did not fall back"
    passed "containerd asks the cache, and goes past it only with --fallback"
}

# create KIND EDIT: submits the printed values, changed by the sed script EDIT.
create() {
    {
        printf 'apiVersion: apps.cozystack.io/v1alpha1\nkind: %s\nmetadata: {name: pool, namespace: default}\nspec:\n' "$1"
        settings cozystack | sed -e "$2" | sed 's/^/  /'
    } | kubectl create --dry-run=server --filename -
}

denied() { [[ $(create "$@" 2>&1) == *"the platform sets the Talos source"* ]]; }

check_policy() {
    start_cluster
    define_kind apps.cozystack.io v1alpha1 Kubernetes kuberneteses Namespaced
    define_kind apps.cozystack.io v1alpha1 KubernetesNodes kubernetesnodeses Namespaced
    define_kind apps.cozystack.io v1alpha1 Postgres postgreses Namespaced
    kubectl wait --for condition=Established customresourcedefinitions --all
    settings cozystack --policy | kubectl create --filename -
    local no_values='/^talos:/,/^$/c talos: {}' edit
    eventually "the policy" denied Kubernetes "$no_values"
    create Kubernetes ''
    create KubernetesNodes '/^talos:/i osImage: {builtin: {}}'
    create Postgres "$no_values"
    for edit in "$no_values" 's|/zstd$||' 's|Repository: .*|Repository: factory.talos.dev/installer|' \
        's|skipFallback: true|skipFallback: false|' 's|ghcr.io:|quay.io:|' 's|- http:|- https:|' \
        '/^talos:/i osImage: {factory: {imageFactoryURL: "http://127.0.0.1:1"}}'; do
        denied KubernetesNodes "$edit" || fail "the policy admits the change $edit"
    done
    passed "the policy admits the printed values and denies other sources"
}

check_talos
check_containerd
check_policy
