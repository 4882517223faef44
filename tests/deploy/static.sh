#!/bin/bash
# Checks deploy/ and the workflows with each format's own tool, and the monitoring against the binary's metrics.
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/lib.sh"
need helm kubectl talosctl actionlint shellcheck systemd-analyze docker-compose promtool jq curl xz python3
need_binary
isolate "$@"
begin

chart=deploy/chart

check_chart() {
    local values version
    for values in tests/deploy/variants/*.yaml; do
        helm lint --strict --quiet "$chart" --values "$values"
    done
    deploy/render-manifests.sh | diff -u deploy/manifests.yaml - ||
        fail "the manifests are behind the chart; run deploy/render-manifests.sh >deploy/manifests.yaml"
    version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
    same "$(grep -cxF -e "version: $version" -e "appVersion: $version" "$chart/Chart.yaml")" 2 \
        "versions in Chart.yaml that equal the crate's $version"
    passed "the chart lints and the manifests are in step"
}

# refused WORDS VALUES: the error must hold WORDS.
refused() {
    ! helm template "$chart" --set "$2" >"$work/refusal" 2>&1 || fail "the chart accepted $2"
    grep -qF "$1" "$work/refusal" || fail "the error for $2 does not mention $1: $(<"$work/refusal")"
}

check_refusals() {
    refused seeds 'seeds={a}'
    local entry="seed[0].schematic=$schematic,seed[0].pxe={metal-amd64}"
    refused 'no versions' "$entry"
    refused versions "$entry,seed[0].versions={v1.13.x}"
    refused keep "$entry,seed[0].versions=latest,seed[0].keep=0"
    refused installers "seed[0].schematic=$schematic,seed[0].versions={v1.13}"
    refused platform 'platform={amd64}'
    refused upstreams 'config.upstreams={http://cache.lan}'
    refused size storage.size=10GB
    refused claimPerReplica storage.type=claim,replicas=2
    refused storage.type storage.existingClaim=old
    refused bundle.volume 'bundle.files[0].path=site.tar'
    refused 'set bundle.key' 'bundle.volume.hostPath.path=/srv,bundle.files[0].path=a.tar,bundle.files[0].signature=a.sig'
    refused 'text of a public key' bundle.key=cosign.pub
    refused 'no private one' 'bundle.key=-----BEGIN PUBLIC KEY----- -----BEGIN PRIVATE KEY-----'
    refused config.bundle_key 'bundle.key=-----BEGIN PUBLIC KEY-----,config.bundle_key=/bundle/key'
    refused 'starts empty' offline=true
    refused secrets.client secrets.htpasswd=users,monitoring.serviceMonitor=true
    refused monitoring.serviceMonitor monitoring.rules=true
    refused importerEgress.kind importerEgress.namespaceSelector.tenant=any
    refused importerEgress.namespaces importerEgress.workerVMs=true
    refused name importerEgress.name=Not_A_Name
    passed "wrong values are refused with the reason"
}

accepted() { helm template "$chart" --set "$1" >"$work/rendered" || fail "the chart refused $1"; }

check_names_and_keys() {
    local setting
    for setting in factory_name=factory.lan 'factory_name={a.lan,b.lan}' bundle_key=/bundle/key 'bundle_key={/a,/b}'; do
        accepted "config.$setting"
    done
    accepted 'bundle.key=-----BEGIN PUBLIC KEY-----'
    grep -qF 'bundle_key: /config/bundle-key.pem' "$work/rendered" || fail "bundle.key is not in the settings"
    passed "factory names and bundle keys are accepted"
}

check_quota() {
    local size
    for size in 11Gi 10.5GiB '11 gb' 1T 10241MiB; do refused storage.size "config.max_size=$size"; done
    refused storage.size config.max_size=20GiB,storage.type=claim
    refused storage.size config.max_size=20GiB,storage.type=claimPerReplica
    refused storage.size config.max_size=10GiB,storage.size=10G
    for size in 10GiB 10.7GB '500 MB' 10240Mi; do accepted "config.max_size=$size"; done
    accepted config.max_size=50GiB,storage.type=claim,storage.existingClaim=large
    accepted 'config.max_size=50GiB,env[0].name=TALOS_IMAGE_CACHE_MAX_SIZE,env[0].value=1GiB'
    passed "a quota must fit its volume"
}

# judged_alike WORDS SETTING VALUE REF: the chart refuses the seed, naming WORDS, exactly if the program does.
judged_alike() {
    local values="config.$2={$3},seed={$4}"
    "$CACHE_BIN" seed --data-dir "$work/judge" --upstream "$factory" --dry-run "--${2/_/-}" "$3" "$4" >"$work/verdict" 2>&1 || true
    if grep -qF -e "$1" "$work/verdict"; then
        refused "config.$2" "$values"
        refusals=$((refusals + 1))
    else
        accepted "$values"
    fi
}

check_seeds() {
    local refusals=0 registry ref other=${schematic//c/d} kubelet=ghcr.io/siderolabs/kubelet:v1.35.6
    for registry in "GHCR.io/siderolabs/=$factory" "index.docker.io/library=$factory"; do
        for ref in "$kubelet" "docker://$kubelet@sha256:$other" /v2/ghcr.io/siderolabs/kubelet/manifests/v1 busybox:1 \
            ghcr.io/siderolabs-fork/kubelet registry-1.docker.io/busybox someone/tool:1 localhost:5000/a/b \
            "$asset" "${asset#/image/}" "cache.lan:8080$asset" "https://cache.lan/zstd$asset" talosctl/v1.13.6 \
            "installer/$schematic:v1.13.6" "factory.talos.dev/installer/$schematic:v1.13.6"; do
            judged_alike 'not mirrored' registry "$registry" "$ref"
        done
    done
    same "$refusals" 11 "seeds outside the mirrored registries"
    refused 'add ghcr.io/siderolabs to config.registry' "seed={$kubelet}"
    accepted "seed={$kubelet},offline=true,storage.type=claim"
    accepted "seed={$kubelet},env[0].name=TALOS_IMAGE_CACHE_REGISTRY,env[0].value=ghcr.io"

    refusals=0
    for ref in "$asset" "${asset#/image/}" "/pxe/$schematic/v1.13.6/metal-amd64" "/schematics/$schematic" /versions \
        "factory.talos.dev/metal-installer/$schematic:v1.13.6" "installer/$other@sha256:$schematic"; do
        judged_alike --allow-schematic allow_schematic "${schematic^^}" "$ref"
        judged_alike --allow-schematic allow_schematic "$other" "$ref"
    done
    same "$refusals" 6 "seeds outside the allowed schematics"
    local entry="config.allow_schematic={$schematic},seed[0].versions={v1.13.6},seed[0].assets={metal-amd64.iso},seed[0].schematic"
    refused "$other" "$entry=$other"
    refused "$other" "$entry={$schematic,$other}"
    accepted "$entry={$schematic}"
    accepted "$entry=workers.yaml"
    passed "the chart refuses the seeds that the program would, and no others"
}

# has_setting KEY VALUE: in the configuration file last rendered, with a list's items joined by spaces.
has_setting() {
    same "$(sed -n "/^    $1:/,/^    [a-z]/s/^    - //p" "$work/rendered" | paste -s -d ' ')" "$2" "the setting $1"
}

check_site_file() {
    local kubelet=ghcr.io/siderolabs/kubelet:v1.35.6
    "$CACHE_BIN" plan --upstream "$factory" --platform linux/amd64 --pxe metal-amd64 >"$work/site.yaml"
    helm template "$chart" --values "$work/site.yaml" >"$work/rendered"
    has_setting registry 'ghcr.io/siderolabs registry.k8s.io'
    has_setting platform linux/amd64
    helm template "$chart" --values "$work/site.yaml" >"$work/rendered" \
        --set "config.registry={ghcr.io=$factory},config.platform={linux/arm64}"
    has_setting registry "ghcr.io=$factory registry.k8s.io"
    has_setting platform linux/arm64
    refused 'not mirrored' "seed={$kubelet},registry={registry.k8s.io},offline=true,storage.type=claim"
    accepted "seed[0].schematic=$schematic"
    accepted config.log_level=debug,config.pace_ranges=false,config.fill_connections=2,config.max_upstream_rate=1MiB
    passed "the chart takes what plan prints"
}

# probes URL VALUES
probes() {
    accepted "$2"
    grep -qF "\"$1\"" "$work/rendered" || fail "with $2, helm test does not ask for $1"
}

check_probe() {
    local iso=${asset%/*}/metal-amd64.iso
    probes "https://cache.lan/talos/zstd$asset" "seed={$iso,$asset},config.public_url=https://cache.lan/talos/"
    probes "http://talos-image-cache.default.svc/qcow2$asset" "seed={$iso},test.path=/qcow2$asset"
    probes http://cache.lan/readyz config.public_url=http://cache.lan
    local entry="seed[0].schematic={$schematic},seed[0].assets=${asset##*/},seed[0].keep=2,seed[0].versions"
    probes "http://talos-image-cache.default.svc/zstd$asset" "$entry={v1.12,v1.13.6}"
    probes http://talos-image-cache.default.svc/readyz "$entry=latest"
    passed "helm test asks for what workers will"
}

# render ARGUMENT...: the chart's objects, as one JSON array for `has`. `kubectl patch` is the parser, and changes nothing.
render() {
    rendered_with=$*
    helm template "$chart" "$@" >"$work/rendered" || fail "the chart refused $*"
    KUBECONFIG=/dev/null kubectl patch --local --filename "$work/rendered" --type merge --patch '{}' --output json |
        jq --slurp . >"$work/objects"
}

# has QUERY EXPECTED: of the objects last rendered, with several results joined by spaces.
has() {
    local words='def each(wanted): .[] | select(.kind == wanted);
        def pod: (each("Deployment"), each("StatefulSet")).spec.template.spec;
        def server: pod.containers[0];
        def setting(wanted): server.env[] | select(.name == "TALOS_IMAGE_CACHE_" + wanted).value;
        def service: each("Service") | select(.spec.ports[0].name == "http");'
    same "$(jq --raw-output --compact-output "$words $1" "$work/objects" | paste -s -d ' ')" "$2" "$1 with '$rendered_with'"
}

check_drain() {
    local timing='setting("DRAIN_TIMEOUT"), pod.terminationGracePeriodSeconds' time
    render
    has "$timing" '10m 610'
    has 'server.lifecycle.preStop.exec.command[]' 'sleep 5'
    render --set storage.type=claimPerReplica,replicas=2
    has "$timing" '10m 610'
    render --set storage.type=claim
    has "$timing" '25s 30'
    has server.lifecycle null
    for time in 0s=10 1500ms=12 090s=100 '2 min=130' 1h30m=5410 '1day 1s=86411'; do
        render --set "drainTimeout=${time%=*}"
        has "$timing" "${time%=*} ${time#*=}"
    done
    for time in 0 600 1.5h -1s 10M 1month soon; do refused 'is not a time' "drainTimeout=$time"; done
    refused 'set drainTimeout' 'env[0].name=TALOS_IMAGE_CACHE_DRAIN_TIMEOUT,env[0].value=1h'
    passed "the grace period follows drainTimeout"
}

check_lone_pod() {
    local layout served='service.spec.publishNotReadyAddresses, any(each("PrometheusRule").spec.groups[].rules[]; .alert == "TalosImageCacheServiceEmpty")'
    for layout in claim claimPerReplica; do
        render --set "monitoring.serviceMonitor=true,monitoring.rules=true,storage.type=$layout"
        has "$served, server.readinessProbe.httpGet.path" 'true false /readyz'
    done
    for layout in emptyDir claimPerReplica,replicas=2; do
        render --set "monitoring.serviceMonitor=true,monitoring.rules=true,storage.type=$layout"
        has "$served" 'null true'
    done
    render --set storage.type=claim,drainTimeout=20m,probes.startup.periodSeconds=7
    has 'setting("WAIT_FOR_LOCK"), (server.startupProbe | .periodSeconds * .failureThreshold >= 1235 + 300)' '1235s true'
    refused probes.startup storage.type=claim,probes.startup.failureThreshold=30
    render --values tests/deploy/variants/offline.yaml
    has 'pod.initContainers[0].command[2] | startswith("flock --wait 60 /data ")' true
    passed "a pod with no stand-in serves while unready, and waits for its predecessor"
}

check_awkward_names() {
    local name values
    for name in 12345 off 1e3; do
        for values in tests/deploy/variants/{guarded,cozystack,replicas}.yaml; do
            render --name-template "$name" --namespace "$name" --values "$values" --set-string "name=no,test.namespace=$name"
            has '[.. | objects | to_entries[] | select(.key | test("\\b(name|namespace)$|Name$")).value | type] | unique[]' string
            has service.metadata.namespace "$name"
        done
    done
    ! grep -w unset deploy/manifests.yaml || fail "the manifests name a namespace"
    passed "names that YAML would take for numbers or booleans stay strings"
}

check_pod_values() {
    local budget='each("PodDisruptionBudget").spec | del(.selector)' ingress='each("NetworkPolicy").spec.ingress[] | [.ports[].port], .from'
    render
    has "($budget), ($ingress)" ''
    render --set replicas=2,probes.liveness.timeoutSeconds=9,networkPolicy.enabled=true
    has "$budget" '{"maxUnavailable":1,"unhealthyPodEvictionPolicy":"AlwaysAllow"}'
    has 'server.livenessProbe | .httpGet.path, .timeoutSeconds, .failureThreshold' '/healthz 9 6'
    has "$ingress" '[8080] null [8081] [{"podSelector":{}}]'
    render --set replicas=2,disruptionBudget.enabled=false
    has "$budget" ''
    render --set disruptionBudget.enabled=true,disruptionBudget.maxUnavailable=0,secrets.tls=tls \
        --set 'networkPolicy.enabled=true,networkPolicy.ops[0].ipBlock.cidr=10.1.0.0/16,networkPolicy.clients[0].ipBlock.cidr=10.2.0.0/16'
    has "$budget | .maxUnavailable" 0
    has 'each("NetworkPolicy").spec.ingress[] | .ports[].port, .from[1].ipBlock.cidr' '8080 8443 10.2.0.0/16 8081 10.1.0.0/16'
    refused 'not both' disruptionBudget.minAvailable=1,disruptionBudget.maxUnavailable=1
    refused ops.enabled networkPolicy.enabled=true,ops.enabled=false
    refused period probes.readiness.period=5
    # As `helm upgrade --reuse-values` has them, from a chart that lacked these values.
    render --set replicas=2,drainTimeout=null,probes=null,disruptionBudget=null,networkPolicy=null
    has 'pod.terminationGracePeriodSeconds, server.readinessProbe.httpGet.path' '610 /readyz'
    passed "values set the probes, the disruption budget and the ingress policy"
}

check_mounts() {
    render --values tests/deploy/variants/guarded.yaml
    # The kubelet never updates a file that is mounted by subPath.
    has '[server.volumeMounts[].subPath] | unique[]' null
    render --values tests/deploy/variants/offline.yaml
    has 'pod.volumes[] | select(.name == "bundle").persistentVolumeClaim.readOnly' true
    render --set 'bundle.volume.hostPath.path=/srv,bundle.files[0].path=a.tar'
    has 'pod.volumes[] | select(.name == "bundle").hostPath' '{"path":"/srv"}'
    passed "Secrets can be rotated, and fsGroup leaves the bundles alone"
}

check_status_url() {
    local url='setting("STATUS_BASE_URL")' host="talos-image-cache.\$(CACHE_NAMESPACE).svc"
    render
    has "$url" "http://$host"
    render --set service.port=8000,secrets.tls=tls
    has "$url" "http://$host:8000"
    render --set secrets.tls=tls,secrets.htpasswd=users,ops.enabled=false
    has "$url" "https://$host"
    render --set config.public_url=http://cache.lan
    has "$url" ''
    render --set 'env[0].name=TALOS_IMAGE_CACHE_STATUS_BASE_URL,env[0].value=http://cache.lan'
    has "$url" http://cache.lan
    passed "the status page is given the Service's address"
}

check_peers() {
    local values url="http://talos-image-cache-peers.\$(CACHE_NAMESPACE).svc:8080"
    local service='each("Service").spec | select(.clusterIP == "None")'
    # `helm upgrade --reuse-values` can bring no `peers`.
    for values in replicas=1 peers=null storage.type=claim secrets.tls=tls secrets.htpasswd=users,secrets.peerAuth=peers; do
        render --set "$values"
        has "setting(\"PEERS\"), ($service | .publishNotReadyAddresses, .selector)" \
            "$url true {\"app.kubernetes.io/name\":\"talos-image-cache\"}"
    done
    has 'setting("PEER_AUTH_FILE"), (server.volumeMounts[] | select(.name == "peer-auth").mountPath)' \
        '/secrets/peer-auth/credentials /secrets/peer-auth'
    has 'server.command[2] | contains("getent")' true
    for values in peers.enabled=false secrets.htpasswd=users; do
        render --set "$values"
        has "setting(\"PEERS\"), ($service), server.command" null
    done
    render --set storage.type=claim
    has server.command null
    render --set 'env[0].name=TALOS_IMAGE_CACHE_PEERS,env[0].value=http://others.lan'
    has 'setting("PEERS")' http://others.lan
    accepted 'config.parent=http://central.lan,seed={central.lan/siderolabs/imager:v1.13.6}'
    grep -qF 'parent: http://central.lan' "$work/rendered" || fail "config.parent is not in the settings"
    refused parent config.parent=central.lan
    passed "the pods are each other's peers, unless they lack the password"
}

check_test_pods() {
    render --namespace cache --set 'test.namespace=tenant,tolerations[0].key=storage'
    has 'each("Pod") | .metadata.namespace, .metadata.name, .spec.tolerations[].key' \
        'cache talos-image-cache-probe storage tenant talos-image-cache-probe storage'
    has 'each("Pod").metadata.labels["cdi.kubevirt.io"]' 'null importer'
    has 'each("Pod").metadata.annotations["helm.sh/hook-delete-policy"] | contains("hook-succeeded,hook-failed")' 'true true'
    render --namespace cache --set test.namespace=cache
    has 'each("Pod").metadata.labels["cdi.kubevirt.io"]' importer
    passed "the test's pods tolerate what the workload does, can be read by --logs, and are deleted"
}

check_workflows() {
    actionlint .github/workflows/*.yaml
    grep -qE '^ +image: rust:[0-9]+\.[0-9]+\.[0-9]+-' .github/workflows/ci.yaml || fail "ci.yaml must name an exact Rust"
    passed "the workflows lint, and their Rust is pinned"
}

check_stop_timeouts() {
    local drain
    drain=$("$CACHE_BIN" serve --help | grep -A 2 -e --drain-timeout | grep -m 1 -oP 'default: \K[0-9]+(?=s)') ||
        fail "serve --help gives no default for --drain-timeout"
    same "$(grep -oP '^TimeoutStopSec=\K.*' deploy/systemd/talos-image-cache.service)" $((drain + 10)) "the unit's stop timeout"
    drain=$(grep -oP 'DRAIN_TIMEOUT: \K[0-9]+(?=s)' deploy/compose/compose.yaml)
    same "$(grep -oP 'stop_grace_period: \K\w+' deploy/compose/compose.yaml)" $((drain + 10))s "Compose's stop timeout"
    passed "systemd and Compose wait out the drain"
}

check_unit() {
    local unit=$work/talos-image-cache.service
    # `verify` wants the program to exist, and only warns about a key that it does not know.
    sed "s|/usr/local/bin/talos-image-cache|$CACHE_BIN|" deploy/systemd/talos-image-cache.service >"$unit"
    same "$(systemd-analyze verify "$unit" 2>&1 || echo failed)" "" "systemd-analyze verify"
    systemd-analyze security --offline=true --threshold=20 "$unit" >"$work/exposure.log"
    passed "the unit verifies, with an exposure of at most 2.0"
}

# The binary ignores a variable that it does not know, so a misspelt one would fail silently.
check_variables() {
    local variable flag
    "$CACHE_BIN" serve --help >"$work/help"
    grep -rhoE 'TALOS_IMAGE_CACHE_[A-Z_]+' Dockerfile deploy | while read -r variable; do
        flag=$(tr 'A-Z_' 'a-z-' <<<"${variable#TALOS_IMAGE_CACHE_}")
        grep -qE -e "--$flag( |$)" "$work/help" || fail "$variable is no setting of serve"
    done
    passed "every variable is a setting"
}

check_monitoring() {
    local cache=http://127.0.0.1:8080 series
    promtool test rules tests/deploy/alerts.test.yaml
    diff <(grep -oP 'alert: \K\w+' "$chart/monitoring/alerts.yaml" | sort) \
        <(grep -oP 'alertname="\K\w+' tests/deploy/alerts.test.yaml | sort -u) || fail "every alert needs a test"

    # As recording rules, the dashboard's queries go through Prometheus's parser.
    jq '{groups: [{name: "dashboard", rules: [.panels[].targets[].expr | gsub("\\$__\\w+"; "5m")]
        | to_entries | map({record: "query\(.key)", expr: .value})}]}' \
        "$chart/monitoring/dashboard.json" >"$work/queries.json"
    promtool check rules "$work/queries.json"

    # shellcheck disable=SC2119 # No option is needed.
    start_factory < <(noise 1 2)
    background cache "$CACHE_BIN" serve --data-dir "$work/data" --upstream "$factory"
    eventually "the cache" answers 200 "$cache/readyz"
    # increase() misses a counter's first event unless the series was there at zero.
    curl -fsS "$cache/metrics" >"$work/fresh"
    grep -oP 'increase\(\K[^\[]+' "$chart/monitoring/alerts.yaml" | sed -E 's/job="[^"]*"(, )?//; s/\{\}//' | while read -r series; do
        grep -qF "$series 0" "$work/fresh" || fail "an alert needs $series to start at 0"
    done
    same "$(status_of "$cache$asset")" 200 "a download"
    eventually "the transfer's end" grep -q transfer-finished "$work/cache.log"
    curl -fsS "$cache/metrics" >"$work/used"
    grep -rhoE 'talos_image_cache_[a-z_]+' "$chart/monitoring" | while read -r series; do
        grep -qE "^${series}[ {]" "$work/used" || fail "the binary has no metric $series"
    done
    passed "the rules pass their tests, and every metric in them and the dashboard exists"
}

check_chart
check_refusals
check_names_and_keys
check_quota
check_seeds
check_site_file
check_probe
check_drain
check_lone_pod
check_awkward_names
check_pod_values
check_mounts
check_status_url
check_peers
check_test_pods
check_workflows
docker-compose --file deploy/compose/compose.yaml config --quiet
passed "the Compose file loads"
check_unit
check_stop_timeouts
check_variables
check_monitoring
