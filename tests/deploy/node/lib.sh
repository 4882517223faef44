# shellcheck shell=bash
# What scenarios are made of. The scenario a-b:ARGUMENT is the function scenario_a_b, in any file under scenarios/.
# Each runs in a subshell, with these of its own:
#   $work       a directory. Its *.log files are shown if the scenario fails.
#   $namespace  a namespace under the restricted Pod Security standard, which kubectl and helm default to
#   $host       an address of the node, for stand-ins such as $factory and $registry
# $cache and $ops are the URLs of the chart's Services there, which the node can reach too.
# shellcheck disable=SC2034,SC2154 # Variables come from ../lib.sh and machine.sh, and go to the scenarios.

function_of() {
    local name=${1%%:*}
    echo "scenario_${name//-/_}"
}

make_namespace() {
    kubectl create namespace "$1" >/dev/null
    kubectl label namespace "$1" pod-security.kubernetes.io/{enforce,warn}=restricted >/dev/null
    eventually "the service account of $1" kubectl get serviceaccount default --namespace "$1"
}

use_namespace() {
    namespace=$1
    cache=http://talos-image-cache.$namespace.svc
    ops=http://talos-image-cache-ops.$namespace.svc:8081
    kubectl config set-context --current --namespace "$namespace" >/dev/null
}

describe_namespace() {
    local pod
    kubectl get pods,endpointslices --output wide
    kubectl events | tail --lines 15
    for pod in $(kubectl get pods --output name); do kubectl logs "$pod" --all-containers --prefix --tail 15; done
    grep -F "$namespace/" "$NODE_DIR/components/kubelet.log" | grep ^E | tail --lines 5
}

# run_scenario NAME NUMBER: for a subshell.
run_scenario() {
    # shellcheck disable=SC2317 # `finish` calls it, and has the status.
    tidy() {
        trap - ERR
        ((status == 0)) || describe_namespace
        kubectl delete namespace "$namespace" --wait=false >/dev/null
    }
    started=()
    begin
    # Names a command that ends the scenario without a word. One in a substitution does not end it.
    local scenario_pid=$BASHPID
    set -E
    trap '((BASHPID != scenario_pid)) || echo "FAILED: $BASH_COMMAND, at ${BASH_SOURCE[0]}:$LINENO" >&2' ERR
    host=${node_ip%.*}.$((10 + $2))
    factory=http://$host:9000
    registry=$host:5000
    ip address add "$host/32" dev node0
    cp "$KUBECONFIG" "$work/kubeconfig"
    KUBECONFIG=$work/kubeconfig
    use_namespace "${1/:/-}"
    make_namespace "$namespace"
    "$(function_of "$1")" "${1#*:}"
}

# run_rounds ROUND...: each is names with commas between. A failure does not stop the others.
run_rounds() {
    local round name began number=0 failed=()
    local -A running
    export TMPDIR=$NODE_DIR
    for round; do
        began=$SECONDS
        for name in ${round//,/ }; do
            number=$((number + 1))
            run_scenario "$name" $number > >(sed --unbuffered "s/^/[$name] /") 2>&1 &
            running[$name]=$!
        done
        for name in ${round//,/ }; do
            wait "${running[$name]}" || failed+=("$name")
        done
        echo "$((SECONDS - began)) s for $round"
    done
    ((${#failed[@]} == 0)) || fail "${failed[*]}"
}

# Helm

# release OPTION...: installs or changes the chart's release, with the stand-in as its factory. It does not wait.
release() {
    helm upgrade --install cache deploy/chart --reuse-values --set "config.upstream={$factory}" "$@" >"$work/notes"
}

workload() { kubectl get deployments,statefulsets --output name; }

# Waits until the newest pods are Ready, the others are gone, and the Service answers.
settle() {
    kubectl rollout status "$(workload)" --timeout 3m >"$work/rollout.log"
    eventually "every pod to be Ready, and none to be stopping" is_settled
    eventually "the Service" answers 200 --max-time 2 "${1:-$cache}/readyz"
}

is_settled() {
    local wanted
    wanted=$(kubectl get "$(workload)" --output 'jsonpath={.spec.replicas}')
    [[ $(servers | wc -l) == "$wanted" && $(servers 'ready and (stopping | not)' | wc -l) == "$wanted" ]]
}

# page_block PAGE SECTION WORDS: the first fenced block with those words, under that heading.
page_block() {
    awk -v "wanted=$2" -v "words=$3" '
        /^```/ && inside && section == wanted && index(text, words) { printf "%s", text; found = 1; exit }
        /^```/ { inside = !inside; text = ""; next }
        inside { text = text $0 "\n"; next }
        sub(/^#+ /, "") { section = $0 }
        END { exit !found }' "$1" || fail "$1 has no block with \"$3\" under \"$2\""
}

# Pods

# servers [CONDITION [FIELD]]: the names of the cache's pods, or another field, for a jq condition such as `ready`.
servers() {
    kubectl get pods --output json | jq --raw-output "
        def ready: any(.status.conditions[]?; .type == \"Ready\" and .status == \"True\");
        def running: any(.status.containerStatuses[]?; .state.running);
        def stopping: .metadata.deletionTimestamp != null;
        .items[] | select(.spec.containers[0].name == \"serve\" and (${1:-true})) | ${2:-.metadata.name}"
}

has_server() { [[ -n $(servers "$1") ]]; }

check_no_restarts() { same "$(servers 'any(.status.containerStatuses[]?; .restartCount > 0)')" "" "pods that restarted"; }

# run_pod NAME IMAGE COMMAND_AS_YAML: in the namespace `tenant`.
run_pod() {
    kubectl create --namespace tenant --filename - >/dev/null <<END
apiVersion: v1
kind: Pod
metadata: {name: "$1"}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: main
      image: $2
      command: $3
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
END
}

# Starts a pod in another namespace for `in_client`, and leaves the name of its network namespace in $client_network.
start_client() {
    client=client-of-$namespace
    run_pod "$client" "$default_image" '[sleep, infinity]'
    kubectl wait --namespace tenant --for condition=Ready "pod/$client" --timeout 2m >/dev/null
    client_network=$(network_of "$(kubectl get pod --namespace tenant "$client" --output 'jsonpath={.status.podIP}')")
}

in_client() { kubectl exec --namespace tenant "$client" -- "$@"; }

# network_of ADDRESS: the network namespace of the pod that has it.
network_of() {
    local path
    for path in /run/netns/*; do
        if [[ -n $(ip -netns "${path##*/}" address show to "$1" 2>/dev/null) ]]; then
            echo "${path##*/}"
            return
        fi
    done
    fail "no pod has the address $1"
}

# Volumes and Secrets

# offer_volume CLAIM [SIZE [CLASS]]: nothing provisions volumes here. Its directory is left in $volume.
offer_volume() {
    volume=$NODE_DIR/volumes/$namespace-$1
    mkdir "$volume"
    # Unlike hostPath, `local` is subject to fsGroup, as most real volumes are.
    kubectl create --filename - >/dev/null <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: "$namespace-$1"}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: ${2:-10Gi}}
  storageClassName: "${3:-}"
  claimRef: {namespace: "$namespace", name: "$1"}
  local: {path: $volume}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}
END
}

# make_claim NAME [SIZE]: with its volume.
make_claim() {
    offer_volume "$@"
    kubectl create --filename - >/dev/null <<END
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: "$1"}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: ${2:-10Gi}}}}
END
}

# set_secret TYPE NAME OPTION...: creates or changes it.
set_secret() { kubectl create secret "$@" --dry-run=client --output json | kubectl apply --filename - >/dev/null; }

# Stand-ins

# publish_iso PATH SEED MIB
publish_iso() {
    mkdir -p "$(dirname "$work/factory$1")"
    {
        head --bytes 32768 /dev/zero
        printf '\1CD001'
        noise "$2" "$3"
    } >"$work/factory$1"
}

# start_registry [SETTING]: one more line of its configuration.
start_registry() {
    cat >"$work/registry.yaml" <<END
version: 0.1
storage: {filesystem: {rootdirectory: $work/registry}}
http: {addr: "$registry"}
${1:-}
END
    background registry docker-registry serve "$work/registry.yaml"
    registry_pid=$pid
    eventually "the registry" curl --silent "http://$registry/v2/"
}

# push_image NAME:TAG: an image of /busybox and a file /name that holds its name.
push_image() {
    echo "$1" >"$work/name"
    cp "$(command -v busybox)" "$work/busybox"
    tar --create --file "$work/layer.tar" --mode a+rX --directory "$work" name busybox
    crane append --insecure --oci-empty-base --new_layer "$work/layer.tar" --new_tag "$registry/$1"
    crane mutate --insecure --set-platform linux/amd64 "$registry/$1"
} >>"$work/crane.log" 2>&1

# Checks

get() { curl --fail --silent --show-error --max-time 60 "$@"; }

# metric NAME CURL_ARGUMENT...: the sum of its series.
metric() {
    get "${@:2}" | awk -v "name=talos_image_cache_$1" '
        $1 == name || index($1, name "{") == 1 { sum += $NF; found = 1 }
        END { if (found) printf "%.0f", sum; else exit 1 }'
}

# serves_stored ORIGINAL CURL_ARGUMENT...
serves_stored() {
    get --dump-header "$work/headers" "${@:2}" | cmp - "$work/factory$1"
    grep -qi '^X-Cache: HIT' "$work/headers" || fail "${*: -1} was not stored"
}

# at_most VALUE LIMIT WHAT
at_most() { awk "BEGIN { exit !($1 <= $2) }" || fail "$3: $1, and the limit is $2"; }
