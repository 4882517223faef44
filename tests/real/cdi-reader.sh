#!/bin/bash
# A reader with CDI's libraries and its shared header buffer gets every disk through /zstd, however the disk begins.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
prepare go zstd

reader=$work/reader
out=$work/out

# read_disk THREADS URL. With one thread zstd takes no input ahead of need, so the buffer's flaw is not left to a race.
read_disk() { GOMAXPROCS=$1 timeout 60 "$reader" "$2" "$out" >/dev/null; }

# Without this, a reader that had lost the flaw would pass everything below.
check_the_reader() {
    local sparse=$work/disks/gpt-without-boot-code
    zstd --quiet <"$work/disks/random" | publish /long-first-block
    read_disk 1 "$factory/long-first-block" || fail "the reader cannot read plain zstd"
    identical "$out" "$work/disks/random" "the disk from plain zstd"
    zstd --quiet <"$sparse" | publish /short-first-block
    if read_disk 1 "$factory/short-first-block" 2>/dev/null && cmp --silent "$out" "$sparse"; then
        fail "the reader accepts a first block that ends before byte 512, which CDI does not"
    fi
    passed "the reader, like CDI, breaks on a first block that ends before byte 512"
}

# check_disk FILE PATH
check_disk() {
    local name=${1##*/} threads
    pack <"$1" | publish "$2"
    # The first read finds the cache cold.
    for threads in 1 1 4; do
        read_disk $threads "$cache/zstd$2" || fail "cannot read $name through /zstd with GOMAXPROCS=$threads"
        identical "$out" "$1" "$name through /zstd"
    done
    # The reader also unpacks xz, so its success alone would prove little.
    same "$(get --range 0-3 "$cache/zstd$2" | od -An -tx1)" " 28 b5 2f fd" "the first bytes of $name under /zstd"
    passed "$name, cold and warm"
}

GO111MODULE=off GOPATH=/usr/share/gocode GOCACHE=$work/go go build -o "$reader" benches/cdi/main.go
mkdir "$work/disks"
python3 tests/real/support/beginnings.py "$work/disks"
open_factory
check_the_reader
serve data
patch=0
for disk in "$work"/disks/*; do
    check_disk "$disk" "/image/$schematic/v1.13.$((patch++))/openstack-amd64.raw.xz"
done
stop_cache
