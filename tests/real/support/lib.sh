# shellcheck shell=bash
# Shared by the checks with real clients: the cache, a stand-in factory, and comparisons.
# shellcheck disable=SC2034,SC2119 # The scripts use these variables, and take no arguments to pass on.
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/../deploy/lib.sh"

cache=http://127.0.0.1:8080
registry=127.0.0.1:5000
release=${asset%/*}

# prepare PROGRAM...: what most scripts start with. The clients get a home of their own.
prepare() {
    need_binary
    need curl python3 xz "$@"
    isolate
    begin
    export HOME=$work/home
    mkdir "$HOME"
}

# publish PATH: the factory serves stdin at PATH.
publish() {
    mkdir -p "$(dirname "$work/factory$1")"
    cat >"$work/factory$1"
}

open_factory() {
    mkdir -p "$work/factory"
    background factory python3 tests/real/support/factory.py "$work/factory" "${factory##*:}" "http://$registry"
    factory_pid=$pid
    eventually "the stand-in factory" answers 404 "$factory/"
}

close_factory() {
    stop "$factory_pid" || true
    answers 000 "$factory/" || fail "the factory still answers"
}

# Between these two, the factory's bodies stop halfway.
hold_factory() { touch "$work/factory/hold"; }
release_factory() { rm "$work/factory/hold"; }

# fetches PATH: how often the factory was asked for PATH since it opened.
fetches() { grep -cF " $1 HTTP/" "$work/factory.log" || true; }

# serve DATA FLAG...: starts the cache on $work/DATA, through the command in `launcher` if there is one.
launcher=()
serve() {
    background cache "${launcher[@]}" "$CACHE_BIN" serve --data-dir "$work/$1" --upstream "$factory" "${@:2}"
    cache_pid=$pid
    eventually "the cache" answers 200 "$cache/readyz"
}

stop_cache() { stop "$cache_pid" || fail "the cache exited with status $?"; }

get() { curl --fail --silent --show-error --max-time 300 "$@"; }

digest() { sha256sum "$@" | cut -d ' ' -f 1; }

identical() { cmp "$1" "$2" || fail "$3 differs from the original"; }

# slice FILE OFFSET LENGTH
slice() { dd if="$1" iflag=skip_bytes,count_bytes skip="$2" count="$3" bs=1M status=none; }

# download URL ORIGINAL: checks the body, and leaves its X-Cache in $outcome.
download() {
    outcome=$(get --output "$work/body" --write-out '%header{x-cache}' "$1") || fail "cannot download $1"
    identical "$work/body" "$2" "$1"
}

# download_as OUTCOME URL ORIGINAL
download_as() {
    download "$2" "$3"
    same "$outcome" "$1" "X-Cache of $2"
}

# probe URL ORIGINAL: the first byte, asked for as the Cozystack harness does.
probe() {
    same "$(curl -s --max-time 60 -o "$work/byte" -w 'code=%{http_code}' -r 0-0 "$1")" code=206 "the probe of $1"
    identical "$work/byte" <(head --bytes 1 "$2") "the probe's byte"
}

# small_disk SEED: 64 MiB, with data at both ends and zeros between.
small_disk() {
    noise "$1" 4
    head --bytes 56M /dev/zero
    noise "$(($1 + 1000))" 4
}

# With the factory's 1 MiB blocks, which `xz -T0` would not make on one core.
pack() { xz -0 -T2; }

# Publishes a small disk as $asset, and keeps it unpacked in $work/disk.
publish_disk() {
    small_disk 1 >"$work/disk"
    pack <"$work/disk" | publish "$asset"
}

check_qemu_img() {
    timeout 60 qemu-img convert -f raw -O raw "$cache${asset%.xz}" "$work/converted" || fail "qemu-img failed or hung"
    identical "$work/converted" "$work/disk" "the disk read by qemu-img"
    rm "$work/converted"
}
