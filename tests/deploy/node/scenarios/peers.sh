# shellcheck shell=bash
# Replicas as one cache, before a factory that never gives the same build twice.
# shellcheck disable=SC2034,SC2154 # The variables are those of the libraries.

seeds=("${asset%/*}"/{metal,nocloud}-amd64.iso)
cold=${asset%/*}/metal-arm64.iso

start_rebuilding_factory() {
    local path
    for path in "${seeds[@]}" "$cold"; do publish_iso "$path" 3 4; done
    factory_options=(--rebuild)
    start_factory < <(noise 1 1)
    factory_pid=$pid
}

fetches_of() { grep -cF "GET $1 " "$work/factory.log"; }

# builds_of PATH: the digests of what the pods serve, each once.
builds_of() {
    local address
    for address in $(servers ready .status.podIP); do get "http://$address:8080$1" | sha256sum; done | sort -u
}

check_seeds_were_fetched_once() {
    local path
    for path in "${seeds[@]}"; do
        same "$(builds_of "$path" | wc -l)" 1 "builds of ${path##*/}"
        same "$(fetches_of "$path")" 1 "fetches of ${path##*/}"
    done
    passed "three replicas install with one fetch of each seed"
}

check_a_cold_crowd() {
    local addresses number requests=()
    mapfile -t addresses < <(servers ready .status.podIP)
    mkdir "$work/crowd"
    for number in {1..30}; do requests+=(--output "$work/crowd/$number" "http://${addresses[number % 3]}:8080$cold"); done
    get --parallel --parallel-immediate --no-progress-meter --fail-early "${requests[@]}"
    same "$(sha256sum "$work"/crowd/* | cut -d ' ' -f 1 | uniq -c | awk '{ print $1 }')" 30 "clients with the same bytes"
    same "$(fetches_of "$cold")" 1 "fetches of the cold image"
    passed "30 clients of a cold image, on three replicas, cause one fetch and get the same bytes"
}

# upgrade_without_the_factory OPTION...
upgrade_without_the_factory() {
    local path old_pods
    local -A builds
    for path in "${seeds[@]}"; do builds[$path]=$(builds_of "$path"); done
    old_pods=$(servers)
    get --range 0-999999 --output "$work/resumed" "$cache${seeds[0]}"
    stop "$factory_pid" || true

    release "$@"
    settle
    same "$(servers | grep -xF "$old_pods")" "" "pods that were not replaced"
    for path in "${seeds[@]}"; do same "$(builds_of "$path")" "${builds[$path]}" "the build of ${path##*/}"; done
    get --continue-at - --output "$work/resumed" "$cache${seeds[0]}"
    same "$(sha256sum <"$work/resumed")" "${builds[${seeds[0]}]}" "a download that was resumed across the upgrade"
    check_no_restarts
    passed "an upgrade with the factory down becomes Ready with the same builds, and a client resumes across it"
}

scenario_peers() {
    start_rebuilding_factory
    release --set "replicas=3,seed={${seeds[0]},${seeds[1]}}"
    settle
    check_seeds_were_fetched_once
    check_a_cold_crowd
    upgrade_without_the_factory --set config.log_level=debug
}

# Gives the node the image with $LAST_RELEASE_BIN in it, under the tag `last`.
import_the_last_release() (
    keep_images_in "$work"
    container=$(buildah from "docker-archive:$CACHE_IMAGE")
    buildah copy "$container" "$LAST_RELEASE_BIN" /usr/local/bin/talos-image-cache
    buildah commit --rm "$container" "docker-archive:$work/last.tar:${default_image%:*}:last"
    ctr --namespace k8s.io images import "$work/last.tar"
)

scenario_last_release() {
    [[ -x ${LAST_RELEASE_BIN:-} ]] || fail "set LAST_RELEASE_BIN to the absolute path of the last release's binary"
    import_the_last_release >"$work/import.log" 2>&1
    start_rebuilding_factory
    release --set "image.tag=last,peers.enabled=false,seed={${seeds[0]},${seeds[1]}}"
    settle
    upgrade_without_the_factory --set image.tag=,peers.enabled=true
}
