#!/bin/bash
# qemu-img judges the qcow2 view of seeded random disks, some past 4 GiB and most with odd ends.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
prepare python3 qemu-img

open_factory
serve data
for seed in $(seq 0 11); do
    path=$release/disk$seed-amd64.raw.xz
    python3 tests/real/support/random_disk.py "$seed" "$work/disk" "$work/packed"
    publish "$path" <"$work/packed"
    get --output "$work/qcow2" "$cache/qcow2$path"
    qemu-img check -q "$work/qcow2" || fail "qemu-img check refuses disk $seed"
    qemu-img compare -q -f qcow2 -F raw "$work/qcow2" "$work/disk" || fail "disk $seed differs"
    size=$(stat --format %s "$work/qcow2")
    ((size < 16 << 20)) || fail "disk $seed takes $size bytes"
    RANDOM=$seed
    for _ in 1 2 3 4; do
        first=$(((RANDOM << 15 | RANDOM) % size)) length=$((1 + RANDOM * 40))
        identical <(get --range "$first-$((first + length - 1))" "$cache/qcow2$path") \
            <(slice "$work/qcow2" "$first" "$length") "$length bytes at $first of disk $seed"
    done
done
qemu-img convert -f qcow2 -O raw "$cache/qcow2$path" "$work/converted"
qemu-img compare -q -f raw -F raw "$work/converted" "$work/disk" || fail "the disk that qemu-img read over HTTP differs"
stop_cache
