# shellcheck shell=bash
# Every way of replacing a pod, with each storage type, while clients in another namespace download.
# shellcheck disable=SC2154 # The variables are those of the libraries.

iso=${asset%/*}/metal-amd64.iso
missing_seed=${iso/v1.13.6/v9.9.9}
# The chart's preStop hook, before SIGTERM.
pre_stop=5

# install_for_rollouts OPTION...
install_for_rollouts() {
    # Over two minutes' worth for the slow client.
    publish_iso "$iso" 2 40
    start_factory < <(noise 1 1)
    release --set "seed={$iso}" "$@"
    start_client
    settle
}

# start_clients KIND
start_clients() {
    # Or the last one's report could be taken for this one's.
    rm -f "$work/$1.log"
    background "$1" ip netns exec "$client_network" python3 tests/deploy/node/clients.py "$1" "$cache$iso" "$work/factory$iso"
}

start_crowd() {
    start_clients crowd
    crowd=$pid
}

# Leaves their report in $report. No wrong byte is ever excused.
stop_crowd() {
    # The newest pod should see some of them too.
    sleep 1
    stop "$crowd"
    report=$(<"$work/crowd.log")
    same "$(jq .wrong <<<"$report")" 0 "answers with wrong bytes"
}

# Leaves the pod that serves it in $holder, and the server's process in $holder_pid.
start_slow_download() {
    local port address network
    start_clients slow
    slow=$pid
    eventually "the slow download to begin" test -s "$work/slow.log"
    port=$(head --lines 1 "$work/slow.log")
    while read -r holder address; do
        network=$(network_of "$address")
        if [[ -n $(ss --net "$network" --no-header --tcp state established dport = "$port") ]]; then
            holder_pid=$(ss --net "$network" --tcp --listening --processes sport = 8080 | grep -oP 'pid=\K[0-9]+')
            return
        fi
    done < <(servers running '"\(.metadata.name) \(.status.podIP)"')
    fail "no pod serves the slow download"
}

# Lets it hurry, and leaves its report in $download.
finish_slow_download() {
    # One that was cut has already gone.
    stop "$slow" 2>/dev/null || true
    download=$(tail --lines 1 "$work/slow.log")
}

holder_is_stopping() { has_server "stopping and .metadata.name == \"$holder\""; }

# The events. None waits for its effect.
upgrade() { release --set config.log_level=debug "$@"; }
restart() { kubectl rollout restart "$(workload)" >/dev/null; }
delete_pod() { kubectl delete pod "$holder" --wait=false >/dev/null; }
add_bad_seed() { release --set "seed={$iso,$missing_seed}"; }
mend_seeds() { release --set "seed={$iso}"; }

# Leaves it in $unready.
await_unready_pod() {
    local address
    eventually "the bad seed to be tried" grep -qF "$missing_seed" "$work/factory.log"
    eventually "a running pod that is not Ready" has_server 'running and ((ready or stopping) | not)'
    read -r unready address < <(servers 'running and ((ready or stopping) | not)' '"\(.metadata.name) \(.status.podIP)"')
    same "$(status_of "http://$address:8080/healthz") $(status_of "http://$address:8080/readyz")" "200 503" "liveness and readiness"
}

evict() {
    echo "{\"apiVersion\": \"policy/v1\", \"kind\": \"Eviction\", \"metadata\": {\"name\": \"$1\"}}" |
        kubectl create --raw "/api/v1/namespaces/$namespace/pods/$1/eviction" --filename - >"$work/eviction.log" 2>&1
}

# check_nobody_noticed WHAT
check_nobody_noticed() {
    stop_crowd
    same "$(jq '.refused + .cut' <<<"$report")" 0 "$1: failed requests in $report"
    check_no_restarts
    passed "$1: none of $(jq .requests <<<"$report") requests failed"
}

# unnoticed WHAT SECONDS EVENT...: a download goes on for that long after its server's SIGTERM.
unnoticed() {
    start_crowd
    start_slow_download
    "${@:3}"
    eventually "$holder to be replaced" holder_is_stopping
    sleep $((pre_stop + $2))
    [[ -e /proc/$holder_pid ]] || fail "$1: the server left while a download went on"
    finish_slow_download
    same "$(jq --raw-output .verdict <<<"$download")" whole "$1: the slow download, $download"
    settle
    check_nobody_noticed "$1, with a download that outlasts SIGTERM by $2 s"
}

scenario_empty_dir() {
    install_for_rollouts
    unnoticed "an upgrade" 28 upgrade
    unnoticed "a restart" 2 restart

    start_crowd
    add_bad_seed
    await_unready_pod
    # Only a second replica can serve while a deleted pod's successor fetches its seeds.
    release --set "seed={$iso},replicas=2"
    settle
    check_nobody_noticed "a bad seed, and its mending"
    unnoticed "a deleted pod, of two" 2 delete_pod
}

scenario_replicas() {
    offer_volume data-talos-image-cache-0
    offer_volume data-talos-image-cache-1
    install_for_rollouts --set storage.type=claimPerReplica,replicas=2
    unnoticed "an upgrade" 28 upgrade
    unnoticed "a restart" 2 restart
    unnoticed "a deleted pod" 2 delete_pod

    start_crowd
    add_bad_seed
    await_unready_pod
    if evict "$(servers ready)"; then fail "the disruption budget lets the last Ready pod go"; fi
    grep -q 'disruption budget' "$work/eviction.log" || fail "the eviction failed for another reason"
    # A StatefulSet replaces no pod that is not Ready, so it takes this to bring the mended values in.
    mend_seeds
    kubectl delete pod "$unready" --ignore-not-found >/dev/null
    settle
    check_nobody_noticed "a bad seed, and its mending"
}

# With no pod Ready the budget is overdrawn, which by default blocks every eviction.
scenario_budget() {
    start_factory < <(noise 1 1)
    release --set "seed={$missing_seed},replicas=2"
    await_unready_pod
    kubectl wait --for 'jsonpath={.status.expectedPods}=2' poddisruptionbudget/talos-image-cache >/dev/null
    evict "$unready" || fail "the disruption budget keeps a pod that serves nothing"
    passed "a pod that is not Ready is evicted despite the disruption budget"
}

# interrupted WHAT DRAIN EVENT...: the one server is replaced, while a download outlasts its drain.
# Leaves the time when the Service answered again in $recovered.
interrupted() {
    local began exited outage late
    start_crowd
    start_slow_download
    began=$EPOCHREALTIME
    "${@:3}"
    timeout 2m tail --pid "$holder_pid" --sleep-interval 0.05 --follow /dev/null
    exited=$EPOCHREALTIME
    eventually "the slow download to end" grep -q verdict "$work/slow.log"
    finish_slow_download
    eventually "stored things to be served again" answers 206 --max-time 1 --range 0-0 "$cache$iso"
    recovered=$EPOCHREALTIME
    stop_crowd

    same "$(jq --raw-output '"\(.verdict) \(.cause)"' <<<"$download")" "cut ConnectionResetError" "$1: the slow download"
    late=$(jq "(.ended - $exited) * 100 | round / 100" <<<"$download")
    outage=$(jq .outage <<<"$report")
    at_most "$late" 2 "$1: seconds from the server's exit until its client failed"
    at_most "$outage" $(($2 + 10)) "$1: seconds of outage"
    at_most "$2" "$exited - $began" "$1: the drain, against the seconds that the server stayed"
    # The server takes requests until its drain ends, so short downloads are cut too.
    [[ $report != *'cut: TimeoutError'* ]] || fail "$1: a client was cut and never told, in $report"
    check_no_restarts
    passed "$1: an outage of $outage s with a drain of $2 s; from the server's exit until its client failed, $late s"
}

scenario_claim() {
    local container_start delay
    offer_volume talos-image-cache
    install_for_rollouts --set storage.type=claim
    # The pod that goes has the default drain. A shorter one makes the rest quicker.
    interrupted "an upgrade" 25 upgrade --set drainTimeout=5s
    settle
    interrupted "a restart" 5 restart
    settle
    interrupted "a deleted pod" 5 delete_pod
    settle
    check_no_restarts

    interrupted "a bad seed" 5 add_bad_seed
    await_unready_pod
    serves_stored "$iso" "$cache$iso"
    same "$(kubectl get "$(workload)" --output 'jsonpath={.status.availableReplicas}')" "" "available replicas"
    same "$(grep -cF "GET $iso " "$work/factory.log")" 1 "fetches of the seed by five pods"
    # Kubernetes rounds the start down to a second, which the limit of 5 s must allow for.
    container_start=$(servers running '.status.containerStatuses[0].state.running.startedAt | fromdate')
    delay=$(jq --null-input "($recovered - $container_start) * 10 | round / 10")
    at_most "$delay" 6 "seconds from the container's start until the Service answered"
    passed "while a seed is missing the pod is not Ready, and serves what is stored at most $delay s after its start"
}
