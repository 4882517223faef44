# shellcheck shell=bash
# Each file in tests/deploy/variants is admitted with warnings as errors, installed, checked and tested.
# variant:NAME runs prepare_NAME, if there is one, and check_NAME.
# shellcheck disable=SC2154 # The variables are those of the libraries.

previous_asset=${asset/v1.13.6/v1.12.0}
vanilla=376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba

admit() { kubectl apply --dry-run=server --warnings-as-errors --validate=strict --output json --filename "$1"; }

# rendered KIND FILTER: applies a jq filter to the variant's objects of that kind.
rendered() { jq --raw-output ".items[] | select(.kind | test(\"^($1)$\")) | $2" "$work/objects.json"; }

quota() { echo $(($(metric store_limit_bytes "$@") >> 20)); }

serves_the_seed() { serves_stored "$asset" "$@"; }

has_logged() {
    local pod
    for pod in $(servers); do kubectl logs "$pod" --container serve; done >"$work/pods.log"
    grep -qF -e "$1" "$work/pods.log"
}

notes_match_client_config() {
    diff <(sed -n '/^  talos:/,/^$/s/^  //p' "$work/notes") <("$CACHE_BIN" client-config cozystack "$@" | grep -v '^ *#') ||
        fail "the notes and client-config give worker pools different values"
}

warnings() { grep -oP '^WARNING: \K[^.,]*' "$work/notes" | paste -s -d '|' || true; }

check_default() {
    same "$(rendered Deployment '[.metadata.name, .spec.selector.matchLabels, (.spec.template.spec.containers[0]
        | .name, .resources.limits.memory)] | tojson')" \
        '["talos-image-cache",{"app.kubernetes.io/name":"talos-image-cache"},"serve","128Mi"]' "what the harness relies on"
    same "$(status_of "$cache/") $(status_of "$cache/metrics")" "200 404" "/ and /metrics on the tenants' port"
    same "$(quota "$ops/metrics")" 8704 "MiB of quota on 10Gi"
    get "$cache$asset" | cmp - "$work/factory$asset"
}

check_harness() {
    serves_the_seed "$cache$asset"
    same "$(rendered Pod '[.metadata.namespace, .metadata.labels["cdi.kubevirt.io"], .spec.containers[0].args[0]] | join(" ")' | sort)" \
        "tenant importer probe"$'\n'"$namespace  probe" "the test pods"
    eventually "a legacy log line" has_logged ' - - ['
    notes_match_client_config --url "$cache"
    same "$(rendered CiliumClusterwideNetworkPolicy '[.metadata.name, .spec.endpointSelector] | tojson')" \
        '["e2e-talos-image-cache-importer-egress",{"matchLabels":{"k8s:cdi.kubevirt.io":"importer","k8s:io.kubernetes.pod.namespace":"tenant"}}]' \
        "the policy that the harness reads back"
    same "$(warnings)" "the egress rule covers importers only" "the warnings"
}

check_cozystack() {
    serves_the_seed "$cache$asset"
    diff - <(rendered CiliumClusterwideNetworkPolicy '[.metadata.name, (.spec.endpointSelector
        | (.matchLabels | to_entries[] | "\(.key)=\(.value)"), .matchExpressions[]?.values[])] | join(" ")') <<END ||
cache k8s:cdi.kubevirt.io=importer tenant-root tenant
cache-by-label k8s:cdi.kubevirt.io=importer k8s:io.cilium.k8s.namespace.labels.tenant.cozystack.io/tenant-root=
cache-worker-vms k8s:kubevirt.io=virt-launcher tenant-root tenant
cache-worker-vms-by-label k8s:io.cilium.k8s.namespace.labels.tenant.cozystack.io/tenant-root= k8s:kubevirt.io=virt-launcher
END
        fail "other pods may reach the cache than were chosen"
    notes_match_client_config --url "$cache" --registry ghcr.io/siderolabs
    same "$(warnings)" "" "the warnings"
}

check_offline() {
    serves_the_seed "$cache$asset"
    serves_the_seed "$cache$next_asset"
    same "$(grep -c /image/ "$work/factory.log")" 0 "requests that the factory has seen"
    same "$(quota "$ops/metrics")" 405 "MiB of quota on 500M"
}

check_replicas() {
    serves_the_seed "$cache$asset"
    same "$(status_of "$cache/metrics")" 200 "/metrics without an operations port"
    eventually "a request to the shared store" grep -q ' /bucket/talos/' "$work/factory.log"
}

check_guarded() {
    same "$(status_of "$cache$asset") $(status_of "$ops/metrics")" "401 401" "answers without a password"
    serves_the_seed --user worker:sesame --cacert "$work/tls.crt" "https://images.$namespace.svc$asset"
    serves_the_seed --user worker:sesame "$cache$previous_asset"
    same "$(quota --user worker:sesame "$ops/metrics")" 1024 "MiB of quota from config.max_size"
    same "$(rendered NetworkPolicy '.spec.egress // empty | [.[].ports[].port] | tojson' | uniq)" '[8080,8443]' "the importers' ports"
    same "$(rendered NetworkPolicy 'select(.spec.egress) | "\(.metadata.namespace) \(.spec.podSelector.matchLabels[])"' | sort | paste -s -d ,)" \
        "default importer,default virt-launcher,tenant importer,tenant virt-launcher" "the pods that may reach the cache"
    notes_match_client_config --url http://images.lan --registry ghcr.io/siderolabs --registry docker.io
    same "$(warnings)" "Cozystack's DataVolumes cannot send a password|Cozystack's DataVolumes cannot be given a private CA" "the warnings"
    rendered PrometheusRule .spec >"$work/rules.json"
    promtool check rules "$work/rules.json" >/dev/null
    ! grep -F 'job=\"talos-image-cache' "$work/rules.json" || fail "a rule selects another release's job"
    rendered ConfigMap '.data["talos-image-cache.json"] // empty' | jq . | cmp - <(jq . deploy/chart/monitoring/dashboard.json)
}

check_schematic() { serves_the_seed "$cache${asset/$schematic/$vanilla}"; }

prepare_schematic() { ln -s "$schematic" "$work/factory/image/$vanilla"; }

prepare_offline() {
    local digest
    make_claim bundles
    make_bundles "$volume"
    openssl ecparam -name prime256v1 -genkey -noout -out "$work/signer.key"
    openssl pkey -in "$work/signer.key" -pubout -out "$work/signer.pub"
    openssl dgst -sha256 -sign "$work/signer.key" -out "$volume/site.tar.sig" "$volume/site.tar"
    openssl dgst -sha256 -sign "$work/signer.key" -out "$volume/approval" "$volume/update.tar"
    chmod a+r "$volume"/*
    digest=$(sha256sum <"$volume/site.tar")
    options+=(--set-string "bundle.files[0].sha256=${digest%% *},bundle.files[1].signature=approval")
    options+=(--set-file "bundle.key=$work/signer.pub")
    offer_volume talos-image-cache 500M local
}

prepare_replicas() {
    local replica
    for replica in 0 1 2; do offer_volume "data-talos-image-cache-$replica" 1Ti; done
    # The stand-in factory's log shows whether these reached the binary.
    bucket=$factory/bucket set_bucket_password sesame
}

prepare_guarded() {
    local digest
    cache=http://images.$namespace.svc:8000
    ops=http://images-ops.$namespace.svc:8081
    make_certificate "$work/tls" "DNS:images.$namespace.svc"
    set_client_password sesame
    set_secret generic account --from-literal username=worker --from-literal password=sesame
    set_secret generic peers --from-literal credentials=worker:sesame
    set_secret tls certificate --cert "$work/tls.crt" --key "$work/tls.key"
    set_secret generic upstream --from-literal credentials=cache:sesame --from-file "ca.crt=$work/tls.crt"
    set_registry_login sesame

    # The previous server ran as root. The kubelet opens a claim's files to fsGroup, but they stay root's.
    make_claim previous
    install -D "$work/factory$asset" "$volume$previous_asset"
    mkdir "$volume/lost+found"

    digest=$(ctr --namespace k8s.io images list "name==$default_image" | awk 'NR == 2 { print $3 }')
    ctr --namespace k8s.io images tag "$default_image" "${default_image%:*}@$digest" >/dev/null
    options+=(--set "image.digest=$digest")

    # What stands in front of the Service, at the public URL.
    name_host images.lan "$host"
    background front busybox nc -ll -p 80 -e busybox nc "images.$namespace.svc" 8000
}

scenario_variant() {
    local options=(--values "tests/deploy/variants/$1.yaml" --set "config.upstream={$factory}")
    start_factory < <(noise 1 2)
    if declare -F "prepare_$1" >/dev/null; then "prepare_$1"; fi
    helm template cache deploy/chart "${options[@]}" | admit - >"$work/objects.json"
    release "${options[@]}"
    settle
    "check_$1"
    helm test cache >"$work/test.log" 2>&1 || fail "helm test"
    if rendered 'Pod|Job' . | grep -F "$asset" >/dev/null; then
        eventually "the probe of the workers' URL" has_logged "/zstd$asset"
    fi
    check_no_restarts
    helm uninstall cache >/dev/null
    passed "installed, checked and tested"
}

scenario_admission() {
    local grown=(cache deploy/chart --dry-run=server --set 'storage.type=claimPerReplica,config.max_size=15GiB')
    admit deploy/manifests.yaml >/dev/null
    admit deploy/cdi/golden-disk.yaml >/dev/null
    helm template cache deploy/chart --skip-tests --set securityContext.allowPrivilegeEscalation=true >"$work/privileged.yaml"
    if admit "$work/privileged.yaml" >"$work/refusal" 2>&1; then fail "the API server lets anything through"; fi
    grep -q 'violate PodSecurity' "$work/refusal" || fail "refused for another reason: $(<"$work/refusal")"
    passed "the plain manifests are accepted, and a pod outside the restricted standard is not"

    if helm install "${grown[@]}" >/dev/null 2>&1; then fail "a quota of 15GiB was accepted on 10Gi"; fi
    make_claim data-talos-image-cache-0 20Gi
    helm install "${grown[@]}" >/dev/null
    passed "a replica's claim that has grown takes a larger quota"
}
