#!/bin/bash
# Gives what `client-config` prints to talosctl, containerd and a Kubernetes API server.
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/../deploy/lib.sh"
# shellcheck source=tests/deploy/cluster.sh
source tests/deploy/cluster.sh

need_binary
need talosctl containerd ctr python3 curl openssl etcd kube-apiserver kubectl jq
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
    for form in documents:4 legacy:4 cozystack:4; do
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
    # Cozystack's installer is named after the cache, which would take its own name in `ns` for another registry.
    pull_fails "${cache#http://}"
    grep -q 'HEAD /v2/some/image/manifests/v1 ' "$work/stand-in.log" || fail "containerd named the cache in ns"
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

cluster_chart=cozystack-kubernetes-application-kubevirt-kubernetes
pool_chart=cozystack-kubernetes-nodes-application-kubevirt-kubernetes-nodes
computeplane_chart=cozystack-computeplane-application-kubevirt-kubernetes

# release NAME CHART [VALUES]: a HelmRelease as Cozystack makes them. With no VALUES it has no such key.
release() {
    jq --null-input --arg name "$1" --arg chart "$2" '{
        apiVersion: "helm.toolkit.fluxcd.io/v2", kind: "HelmRelease", metadata: {name: $name},
        spec: ({chartRef: {kind: "ExternalArtifact", name: $chart, namespace: "cozy-system"}, interval: "5m",
            valuesFrom: [{kind: "Secret", name: "cozystack-values"}]} + ($ARGS.positional | map({values: .}) | add))
    }' --jsonargs "${@:3}"
}

spec_of() { jq --compact-output --sort-keys "(.spec | ${1:-.})"; }

admit() { kubectl create --namespace "${1:-default}" --dry-run=server --output json --filename -; }

# injects EXPECTED CHART [VALUES]: the values become the cache's merged with EXPECTED, and nothing else changes.
injects() {
    same "$(release some "${@:2}" | admit | spec_of)" "$(release some "$2" | spec_of ".values = $injected * $1")" \
        "$2 with the values ${3:-left out}"
}

is_injected() { [[ $(release some "$cluster_chart" | admit "$1" | spec_of .values.talos.imageFactoryURL) == "\"$cache$2\"" ]]; }

is_left_alone() { [[ $(release some "$cluster_chart" | admit "$1" | spec_of .values) == null ]]; }

inject() { settings cozystack --inject --kubernetes "$(kubernetes_version)" "$@"; }

stored() { kubectl get --namespace default helmrelease "$1" --output json; }

touch_release() { kubectl annotate --namespace default helmrelease "$1" --overwrite "touched=$2" >/dev/null; }

check_injection() {
    local injected values chart generation
    # What is injected must be what a tenant would have pasted.
    injected=$({
        printf 'apiVersion: v1\nkind: Values\nmetadata: {name: values}\n'
        settings cozystack
    } | kubectl label --local --filename - read=true --output json | jq --compact-output '{talos}')
    define_kind helm.toolkit.fluxcd.io v2 HelmRelease helmreleases Namespaced
    kubectl wait --for condition=Established customresourcedefinitions --all
    release earlier "$cluster_chart" '{}' | kubectl create --namespace default --filename -
    release leaving "$cluster_chart" '{}' | jq '.metadata.finalizers = ["fluxcd.io/finalizer"]' |
        kubectl create --namespace default --filename -
    kubectl delete --namespace default helmrelease leaving --wait=false
    inject | kubectl apply --warnings-as-errors --validate=strict --filename -
    eventually "the injection" is_injected default /zstd

    values='{"addons": {"certManager": {"enabled": true}, "ingressNginx": {"enabled": true, "exposeMethod": "Proxied"}}}'
    injects "$values" "$computeplane_chart" "$values"
    for chart in "$cluster_chart" "$pool_chart" "$computeplane_chart"; do injects '{}' "$chart"; done
    for values in null '{}' '{"talos": null}' '{"talos": {"registryMirrors": null}}' "$injected"; do
        injects '{}' "$cluster_chart" "$values"
    done
    for values in '{"talos": {"version": "v1.12.0", "registryMirrors": {"quay.io": {"endpoints": ["http://own.lan"]}}}}' \
        '{"cluster": "a", "maxReplicas": 3, "osImage": {"builtin": {}}}' '{"osImage": {"factory": {"version": "v1.12.0"}}}' \
        '{"osImage": null}' '{"osImage": {"factory": null}}'; do
        injects "$values" "$cluster_chart" "$values"
        injects "$values" "$pool_chart" "$values"
    done
    injects '{}' "$cluster_chart" '{"talos": {"imageFactoryURL": "http://own.lan", "installerRepository": "own.lan/installer",
        "registryMirrors": {"ghcr.io": {"endpoints": ["http://own.lan"], "overridePath": true}}}}'
    injects "{osImage: {factory: {imageFactoryURL: \"$cache/zstd\", version: \"v1.12.0\"}}}" "$pool_chart" \
        '{"osImage": {"factory": {"imageFactoryURL": "http://own.lan", "version": "v1.12.0"}}}'
    passed "clusters, pools and ComputePlane get the values, and keep their own"

    for chart in "$cluster_chart-cilium" "$pool_chart-rd" cozystack-postgres-application-default-postgres dns-for-kubernetes; do
        release other "$chart" '{"talos": {"imageFactoryURL": "http://own.lan"}}' >"$work/other.json"
        same "$(admit <"$work/other.json" | spec_of)" "$(spec_of <"$work/other.json")" "a release of $chart"
    done
    release other '' | jq '.spec = {chart: {spec: {chart: "kubernetes"}}}' >"$work/other.json"
    same "$(admit <"$work/other.json" | spec_of)" "$(spec_of <"$work/other.json")" "a release with no chartRef"
    touch_release leaving once
    same "$(stored leaving | spec_of .values)" '{}' "a release that is being deleted"
    passed "other releases are unchanged"

    same "$(stored earlier | spec_of .values)" '{}' "an existing release before its next update"
    touch_release earlier once
    same "$(stored earlier | spec_of ".values == $injected")" true "an existing release has the values after an update"
    generation=$(stored earlier | jq .metadata.generation)
    touch_release earlier twice
    same "$(stored earlier | jq .metadata.generation)" "$generation" "the generation after another update"
    passed "an existing release changes at its next update, and only once"

    kubectl create namespace chosen
    kubectl label namespace chosen talos-image-cache/inject=true
    inject --view qcow2 | sed 's/# matchResources:/matchResources:/' | kubectl apply --filename -
    eventually "the labelled namespace to get /qcow2" is_injected chosen /qcow2
    eventually "the other namespace to be left alone" is_left_alone default
    passed "the injection can be rolled out by namespace"
}

check_talos
check_containerd
start_cluster
check_policy
check_injection
