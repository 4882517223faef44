# shellcheck shell=bash
# The main job, by the commands of the cluster guide.
# shellcheck disable=SC2034,SC2154 # The variables are those of the libraries.

guide=docs/guides/cluster.md

# run_guide SECTION WORDS: runs that block where values.yaml is.
run_guide() {
    local commands
    commands=$(page_block $guide "$@")
    IMAGE=${default_image%:*} timeout 4m env --chdir "$work" bash -euo pipefail -c "$commands" >"$work/guide.log" 2>&1 ||
        fail "the guide's block with \"$2\" failed"
}

check_the_preflight() {
    same "$(in_client curl -s --max-time 30 -o /dev/null -w 'code=%{http_code}' -r 0-0 "$cache$asset")" code=206 "the preflight"
    in_client curl -fsS --max-time 30 "$cache$asset" | cmp - "$work/factory$asset"
    passed "a pod in another namespace passes the preflight through the Service, with the factory stopped"
}

check_the_test_logs() {
    helm test talos-image-cache --logs >"$work/test.log" 2>&1 || fail "helm test --logs"
    grep -q code=206 "$work/test.log" || fail "helm test --logs does not show the probe's line"
    passed "helm test --logs exits 0"
}

check_containerd_pulls() {
    "$CACHE_BIN" client-config containerd --url "$cache" --registry ghcr.io/siderolabs |
        install -D /dev/stdin "$NODE_DIR/certs.d/ghcr.io/hosts.toml"
    run_pod pulled "ghcr.io/$1" '[/busybox, cat, /name]'
    kubectl wait --namespace tenant --for 'jsonpath={.status.phase}=Succeeded' pod/pulled --timeout 2m >/dev/null
    same "$(kubectl logs --namespace tenant pulled)" "$1" "what the pulled image holds"
    passed "the node's containerd pulls a pod's image through the cache, with the registry stopped"
}

check_the_status_page() {
    local urls url
    in_client curl -fsS --max-time 30 "$ops/" >"$work/page.html"
    mapfile -t urls < <(grep -oP 'href="\K[^"]+(?=" data-copy)' "$work/page.html")
    [[ " ${urls[*]} " == *"$asset "* ]] || fail "the status page does not link to the seed"
    for url in "${urls[@]}"; do
        in_client curl -fsS --max-time 30 -o /dev/null "$url" || fail "the status page links to $url, which is dead"
    done
    passed "all ${#urls[@]} URLs on the status page work for a client of the Service"
}

scenario_guide() {
    local kubelet=siderolabs/kubelet:v1.35.6 factory_pid
    start_registry
    push_image "$kubelet"
    push_image "installer/$schematic:v1.13.6"
    factory_options=(--registry "http://$registry")
    start_factory < <(noise 1 2)
    factory_pid=$pid

    ln --symbolic "$PWD/deploy" "$work/deploy"
    page_block $guide '2. List what machines boot' seed: >"$work/values.yaml"
    cat >>"$work/values.yaml" <<END
env:
  - {name: TALOS_IMAGE_CACHE_UPSTREAM, value: "$factory"}
  - {name: TALOS_IMAGE_CACHE_REGISTRY, value: "ghcr.io/siderolabs=http://$registry"}
END
    use_namespace talos-image-cache
    run_guide '3. Install' 'helm install'
    run_guide '4. Check it' 'helm test'
    run_guide '4. Check it' 'talos-image-cache list'
    grep -qF "$kubelet" "$work/guide.log" || fail "list, run in the pod, does not show the seeds"
    passed "the guide's commands install the chart with seeds, test it and list them"

    # From here on, only what was seeded can be served.
    stop "$factory_pid" || true
    stop "$registry_pid" || true
    start_client
    check_the_preflight
    check_the_test_logs
    check_containerd_pulls "$kubelet"
    check_the_status_page
    check_no_restarts
}

scenario_numeric_namespace() {
    start_factory < <(noise 1 2)
    use_namespace 12345
    release --create-namespace --set "seed={$asset},test.namespace=tenant,name=numeric"
    cache=http://numeric.12345.svc
    settle
    serves_stored "$asset" "$cache$asset"
    helm test cache --logs >"$work/test.log" 2>&1 || fail "helm test --logs, with the probe in another namespace"
    helm uninstall cache --wait >/dev/null
    same "$(kubectl get pods --namespace tenant --output name | grep numeric)" "" "what the release left in the other namespace"
    passed "the chart installs in the namespace 12345, is tested from another, and leaves nothing there"
}
