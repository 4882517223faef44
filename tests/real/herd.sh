#!/bin/bash
# 200 clients on one cold Talos-sized image, which is then served after a restart with the factory gone.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
prepare zstd

clients=200
most_resident_mib=64
original=$work/factory$asset

# Talos 1.13's size: 4,246 MiB, all zeros but for two incompressible regions. The second lies across 4 GiB.
truncate --size 4246M "$work/disk"
noise 1 100 | dd of="$work/disk" bs=1M conv=notrunc status=none
noise 2 100 | dd of="$work/disk" bs=1M seek=4050 conv=notrunc status=none
python3 tests/real/support/pack_quickly.py <"$work/disk" | publish "$asset"

check_the_herd() {
    local peak
    hold_factory
    python3 tests/real/support/herd.py "$cache$asset" "$original" $clients "$work/factory/hold"
    same "$(fetches "$asset")" 1 "fetches from the factory"
    peak=$(awk '/^VmHWM/ { print int($2 / 1024) }' "/proc/$cache_pid/status")
    ((peak < most_resident_mib)) || fail "the cache reached $peak MiB resident"
    identical "$work/data/blobs/sha256/$(digest "$original")" "$original" "the stored blob"
    passed "$clients clients shared one fetch, with a peak of $peak MiB resident"
}

# check_range PATH ORIGINAL OFFSET LENGTH
check_range() {
    same "$(get --range "$3-$(($3 + $4 - 1))" --output "$work/range" --write-out '%{http_code}' "$cache$1")" 206 "a range of $1"
    identical "$work/range" <(slice "$2" "$3" "$4") "$4 bytes at $3 of $1"
}

check_after_a_restart() {
    probe "$cache$asset" "$original"
    check_range "$asset" "$original" 123456789 5000000
    check_range "$asset" "$original" $(($(stat --format %s "$original") - 1000)) 1000
    download_as HIT "$cache$asset" "$original"
    check_range "${asset%.xz}" "$work/disk" $(((1 << 32) - 1000001)) 3000000
    check_range "${asset%.xz}" "$work/disk" $(((4150 << 20) - 1001)) 2000
    get "$cache/zstd$asset" | zstd --decompress | identical - "$work/disk" "the disk under /zstd"
    passed "it is served whole, by range and past 4 GiB after a restart with the factory gone"
}

open_factory
serve data
check_the_herd
stop_cache
close_factory
serve data
check_after_a_restart
stop_cache
