#!/bin/bash
# Runs the image in $CACHE_IMAGE under podman, read-only, as a UID that it does not know, in 128 MiB.
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/lib.sh"
need podman runc curl xz zstd python3
need_image
isolate "$@"
begin
keep_images_in "$work"

image=$default_image
cache=http://127.0.0.1:8080
name=talos-image-cache-test-$$
clients=100

# "host" is the namespace that `isolate` made.
podman() { command podman --runtime runc --cgroup-manager cgroupfs --events-backend none "$@"; }
confined=(--pull never --network host --read-only --read-only-tmpfs=false --cap-drop all --security-opt no-new-privileges
    --memory 128m --memory-swap 128m --ulimit nofile=4096:4096 --ulimit nproc=4096:4096)
# Under cgroup v1, stay within this process's own memory limit. In v2 a group with processes cannot have limited children.
own_cgroup=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
cgroup=${own_cgroup%/}/$name
confined+=(--cgroup-parent "$cgroup")

tidy() {
    podman logs "$name" >"$work/container.log" 2>&1
    podman rm --force --volumes --time 0 "$name" >/dev/null 2>&1
    rmdir /sys/fs/cgroup/{,*}"$cgroup"{/conmon,} 2>/dev/null
}

serve() {
    podman run --detach --name "$name" "${confined[@]}" --user 12345:54321 \
        --env "TALOS_IMAGE_CACHE_UPSTREAM=$factory" "$@" "$image" >/dev/null
    eventually "the container to be ready" answers 200 "$cache/readyz"
}

stop_cleanly() {
    podman stop --time 30 "$name" >/dev/null
    same "$(podman inspect --format '{{.State.ExitCode}} {{.State.OOMKilled}}' "$name")" "0 false" "exit status and OOM kill"
    podman rm --volumes "$name" >/dev/null
}

inside() { podman exec "$name" "$@"; }

# Talos 1.13's size and shape: 4,246 MiB, all zeros but for two incompressible regions.
talos_shaped_disk() {
    noise 1 100
    head --bytes 1000M /dev/zero
    noise 2 100
    head --bytes 3046M /dev/zero
}

fetches() { grep -cF "\"GET $asset " "$work/factory.log"; }

check_the_harness_steps() {
    local file
    serve --env "TALOS_IMAGE_CACHE_SEED=$asset"
    same "$(status_of "$cache/")" 200 "GET /"
    file=$(inside sh -c "find /data -name '*.raw.xz' | head -n 1")
    same "$file" "/data$asset" "the file that the harness finds"
    same "$(podman run --rm "${confined[@]}" --user 1000 --entrypoint curl "$image" \
        -s -o /dev/null -w 'code=%{http_code}' -r 0-0 "$cache${file#/data}")" code=206 "the harness's probe"
    [[ $(inside talos-image-cache list) == *"$asset"* ]] || fail "list, run in the container, does not show the seed"
    stop_cleanly
    passed "the harness finds the seed and probes it"
}

check_a_cold_herd_and_a_derivation() {
    local before expected client waiting=()
    before=$(fetches)
    expected=$(cksum <"$work/factory$asset")
    serve
    same "$(inside sh -c 'cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null || true')" \
        $((128 << 20)) "the memory limit in force"
    for client in $(seq $clients); do
        curl -fsS --max-time 600 "$cache$asset" | cksum >"$work/client-$client" &
        waiting+=($!)
    done
    same "$(curl -fsS --max-time 600 "$cache/zstd$asset" | zstd -dc | cksum)" "$(talos_shaped_disk | cksum)" "the derived disk"
    for client in $(seq $clients); do
        wait "${waiting[client - 1]}" || fail "client $client was cut off"
        same "$(<"$work/client-$client")" "$expected" "what client $client received"
    done
    same $(($(fetches) - before)) 1 "fetches from the factory"
    peak=$(inside cat /proc/1/status | awk '/^VmHWM/ { printf "%d", $2 / 1024 }')
    stop_cleanly
    passed "$clients clients on a cold image and a derivation, with a peak of $peak MiB resident"
}

podman load --quiet --input "$CACHE_IMAGE" >/dev/null
same "$(podman inspect --type image --format '{{.Config.User}}' "$image")" 65532:65532 "the image's own user"
start_factory < <(talos_shaped_disk)
check_the_harness_steps
check_a_cold_herd_and_a_derivation
