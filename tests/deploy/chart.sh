#!/bin/bash
# Installs each variant of the chart on a real API server, then runs the pod that it describes.
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/deploy/cluster.sh
source tests/deploy/cluster.sh
need helm kubectl kube-apiserver etcd openssl htpasswd promtool busybox jq curl xz python3
need_binary
isolate "$@"
begin

cache=http://127.0.0.1:8080
ops=http://127.0.0.1:8081

admit() { kubectl apply --dry-run=server --warnings-as-errors --validate=strict --output json --filename "$1"; }

run_pod() { exec python3 tests/deploy/run_pod.py "$work/pods" <"$1"; }

# rendered KIND FILTER: applies a jq filter to the variant's objects of that kind.
rendered() { jq --raw-output ".items[] | select(.kind | test(\"^($1)$\")) | $2" "$work/objects.json"; }

quota() { curl -fsS "$@" | awk '$1 == "talos_image_cache_store_limit_bytes" { printf "%d", $2 / 1048576 }'; }

serves_the_seed() {
    curl -fsS --dump-header "$work/headers" "$@" | cmp - "$work/factory$asset"
    grep -q '^X-Cache: HIT' "$work/headers" || fail "the pod was ready before it was seeded"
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
    curl -fsS "$cache$asset" | cmp - "$work/factory$asset"
}

check_harness() {
    serves_the_seed "$cache$asset"
    same "$(rendered Pod '[.metadata.namespace, .metadata.labels["cdi.kubevirt.io"], .spec.containers[0].args[0]] | join(" ")')" \
        "tenant importer probe" "the test pod"
    eventually "a legacy log line" grep -qF '127.0.0.1 - - [' "$work/pod.log"
    notes_match_client_config --url http://talos-image-cache.cache.svc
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
    notes_match_client_config --url http://talos-image-cache.cache.svc --registry ghcr.io/siderolabs
    same "$(warnings)" "" "the warnings"
}

check_offline() {
    serves_the_seed "$cache$asset"
    serves_the_seed "$cache${asset/v1.13.6/v1.13.7}"
    same "$(requests_upstream)" "$requests_before" "requests that the factory has seen"
    same "$(quota "$ops/metrics")" 405 "MiB of quota on 500M"
}

check_replicas() {
    serves_the_seed "$cache$asset"
    same "$(status_of "$cache/metrics")" 200 "/metrics without an operations port"
    eventually "a request to the shared store" grep -q ' /bucket/talos/' "$work/factory.log"
}

check_guarded() {
    same "$(status_of "$cache$asset") $(status_of "$ops/metrics")" "401 401" "answers without a password"
    serves_the_seed --user worker:sesame --cacert "$work/tls.crt" "https://127.0.0.1:8443$asset"
    serves_the_seed --user worker:sesame "$cache$previous_asset"
    same "$(quota --user worker:sesame "$ops/metrics")" 1024 "MiB of quota from config.max_size"
    same "$(rendered NetworkPolicy '[.spec.egress[].ports[].port] | tojson' | uniq)" '[8080,8443]' "the importers' ports"
    same "$(rendered NetworkPolicy '"\(.metadata.namespace) \(.spec.podSelector.matchLabels[])"' | sort | paste -s -d ,)" \
        "default importer,default virt-launcher,tenant importer,tenant virt-launcher" "the pods that may reach the cache"
    notes_match_client_config --url http://images.lan --registry ghcr.io/siderolabs --registry docker.io
    same "$(warnings)" "Cozystack's DataVolumes cannot send a password|Cozystack's DataVolumes cannot be given a private CA" "the warnings"
    rendered PrometheusRule .spec >"$work/rules.json"
    promtool check rules "$work/rules.json" >/dev/null
    ! grep -F 'job=\"talos-image-cache' "$work/rules.json" || fail "a rule selects another release's job"
    rendered ConfigMap '.data["talos-image-cache.json"] // empty' | jq . | cmp - <(jq . deploy/chart/monitoring/dashboard.json)
}

check_schematic() { serves_the_seed "$cache${asset/$schematic/$vanilla}"; }

requests_upstream() { wc -l <"$work/factory.log"; }

# pod_port NAME: the number of the serving container's port of that name.
pod_port() { jq --exit-status ".spec.template.spec.containers[0].ports[] | select(.name == \"$1\").containerPort" "$work/workload.json"; }

probe_url() {
    local probe=".spec.template.spec.containers[0].$1.httpGet"
    echo "http://127.0.0.1:$(pod_port "$(jq -r "$probe.port" "$work/workload.json")")$(jq -r "$probe.path" "$work/workload.json")"
}

# Gives the Service, or the public URL in front of it, its name and port on loopback, and runs the pod of `helm test` against it.
run_helm_test() {
    local name port target
    read -r name port target < <(rendered Service 'select(.metadata.labels["app.kubernetes.io/component"] == "cache")
        | "\(.metadata.name).\(.metadata.namespace).svc \(.spec.ports[0].port) \(.spec.ports[0].targetPort)"')
    if grep -q 'public_url: http://images.lan$' <(rendered ConfigMap '.data["config.yaml"]'); then name=images.lan port=80; fi
    echo "127.0.0.1 $name" >"$work/pods/hosts"
    background service busybox nc -ll -p "$port" -e busybox nc 127.0.0.1 "$(pod_port "$target")"
    eventually "the Service" answers 200 "http://127.0.0.1:$port/healthz"
    rendered Pod . >"$work/test.json"
    (run_pod "$work/test.json") >"$work/test.log" 2>&1 || fail "helm test"
    if grep -qF "$asset" "$work/test.json"; then
        eventually "the probe of the workers' URL" grep -qF "/zstd$asset" "$work/pod.log"
    fi
    stop "$pid" || true
}

try_variant() {
    local variant=$1 server
    local release=(cache deploy/chart --values "tests/deploy/variants/$variant.yaml" --set "config.upstream={$factory}" "${@:2}")
    helm template "${release[@]}" | admit - >"$work/objects.json"
    helm install "${release[@]}" >"$work/notes"
    rendered 'Deployment|StatefulSet' . >"$work/workload.json"

    requests_before=$(requests_upstream)
    background pod run_pod "$work/workload.json"
    server=$pid
    eventually "the $variant pod to be ready" answers 200 "$(probe_url readinessProbe)"
    same "$(status_of "$(probe_url startupProbe)") $(status_of "$(probe_url livenessProbe)")" "200 200" "the other probes"
    "check_$variant"
    run_helm_test
    stop "$server" || fail "the $variant pod did not exit 0 on SIGTERM"
    helm uninstall cache >/dev/null
    passed "$variant"
}

make_bundles() {
    local next=${asset/v1.13.6/v1.13.7}
    mkdir -p "$bundles"
    "$CACHE_BIN" add --data-dir "$work/connected" "$work/factory$asset" --as "$asset"
    "$CACHE_BIN" export --data-dir "$work/connected" -o "$bundles/site.tar"
    "$CACHE_BIN" add --data-dir "$work/connected" "$work/factory$asset" --as "$next"
    "$CACHE_BIN" export --data-dir "$work/connected" -o "$bundles/update.tar" --since "$bundles/site.tar"
    openssl ecparam -name prime256v1 -genkey -noout -out "$work/signer.key"
    openssl pkey -in "$work/signer.key" -pubout -out "$work/signer.pub"
    openssl dgst -sha256 -sign "$work/signer.key" -out "$bundles/site.tar.sig" "$bundles/site.tar"
    openssl dgst -sha256 -sign "$work/signer.key" -out "$bundles/approval" "$bundles/update.tar"
    chmod a+r "$bundles"/*
}

# The previous server ran as root. The kubelet opens a claim's files to fsGroup, but they stay root's.
make_previous_claim() {
    local claim=$work/pods/claims/previous
    install -D "$work/factory$asset" "$claim$previous_asset"
    mkdir "$claim/lost+found"
    chgrp -R 5678 "$claim"
    chmod -R g+rwX "$claim"
}

check_an_unseeded_pod_is_alive_but_not_ready() {
    local release=(cache deploy/chart --set "config.upstream={$factory},seed={${asset/v1.13.6/v9.9.9}}")
    helm install "${release[@]}" >/dev/null
    kubectl get deployment talos-image-cache --output json >"$work/workload.json"
    background pod run_pod "$work/workload.json"
    eventually "the seed to be tried" grep -q v9.9.9 "$work/factory.log"
    same "$(status_of "$(probe_url startupProbe)") $(status_of "$(probe_url livenessProbe)") $(status_of "$(probe_url readinessProbe)")" \
        "200 200 503" "startup, liveness and readiness"
    stop "$pid"
    helm uninstall cache >/dev/null
    passed "a missing seed fails only readiness"
}

check_a_grown_claim_takes_a_larger_quota() {
    local release=(cache deploy/chart --dry-run=server --set 'storage.type=claimPerReplica,config.max_size=15GiB')
    ! helm install "${release[@]}" >/dev/null 2>&1 || fail "a quota of 15GiB was accepted on 10Gi"
    kubectl create --filename - >/dev/null <<END
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data-talos-image-cache-0}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}
END
    helm install "${release[@]}" >/dev/null
    passed "a replica's claim that has grown takes a larger quota"
}

bundles=$work/pods/claims/bundles
previous_asset=${asset/v1.13.6/v1.12.0}
vanilla=376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba
start_cluster
furnish_cluster >"$work/furnish.log"
start_factory < <(noise 1 2)
ln -s "$schematic" "$work/factory/image/$vanilla"
make_bundles >"$work/bundles.log" 2>&1
make_previous_claim
touch "$work/pods/hosts"

admit deploy/manifests.yaml >/dev/null
admit deploy/cdi/golden-disk.yaml >/dev/null
! helm template cache deploy/chart --skip-tests --set securityContext.allowPrivilegeEscalation=true |
    admit - >"$work/refusal" 2>&1 || fail "the API server lets anything through"
grep -q 'violate PodSecurity' "$work/refusal" || fail "refused for another reason: $(<"$work/refusal")"
passed "the plain manifests are accepted, and a pod outside the restricted standard is not"

for values in tests/deploy/variants/*.yaml; do
    variant=$(basename "$values" .yaml)
    if [[ $variant == offline ]]; then
        digest=$(sha256sum <"$bundles/site.tar")
        try_variant offline --set-string "bundle.files[0].sha256=${digest%% *},bundle.files[1].signature=approval" \
            --set-file "bundle.key=$work/signer.pub"
    else
        try_variant "$variant"
    fi
done
check_an_unseeded_pod_is_alive_but_not_ready
check_a_grown_claim_takes_a_larger_quota
