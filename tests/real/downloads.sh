#!/bin/bash
# Download tools and disk readers get the right bytes, from a cold cache and from a warm one.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
prepare wget aria2c nbdkit qemu-img zstd promtool

original=$work/factory$asset
out=$work/out

# A resuming client starts from bytes that are not the original's, so one that starts over is noticed.
begun=3000001
begin_download() { head --bytes $begun /dev/zero >"$out"; }
check_resumed() {
    identical "$out" <(head --bytes $begun /dev/zero && tail --bytes +$((begun + 1)) "$original") "the resumed file"
}

curl_probe() { probe "$cache$asset" "$original"; }

curl_resume() {
    begin_download
    get --continue-at - --output "$out" "$cache$asset"
    check_resumed
}

wget_resume() {
    begin_download
    wget --quiet --tries 1 --continue --output-document "$out" "$cache$asset"
    check_resumed
}

aria2_in_parts() {
    # Without a limit, the first connection has it all before the others open.
    aria2c --quiet --max-tries 1 -x8 --split 8 --min-split-size 1M --max-download-limit 8M --dir "$work" --out out "$cache$asset"
    identical "$out" "$original" "aria2's file"
    eventually "a range request from aria2" grep -q '" 206 ' "$work/cache.log"
}

nbdkit_into_qemu_img() {
    nbdkit --unix - --readonly --filter=xz curl "$cache$asset" --run "qemu-img convert -f raw -O raw \"\$uri\" '$out'"
    identical "$out" "$work/disk" "the disk read through nbdkit"
}

# Repeated, since QEMU 7.2 hangs on some runs against a server that does not pace its last range.
qemu_img_from_raw() {
    for _ in {1..10}; do check_qemu_img; done
}

zstd_view() {
    # The zstd program also unpacks xz, so its success alone would prove little.
    get --output "$work/view" "$cache/zstd$asset"
    same "$(od -An -tx1 -N4 "$work/view")" " 28 b5 2f fd" "the first bytes under /zstd"
    zstd --quiet --decompress "$work/view" -o "$out"
    identical "$out" "$work/disk" "the disk under /zstd"
}

publish_disk
open_factory
for client in curl_probe curl_resume wget_resume aria2_in_parts nbdkit_into_qemu_img qemu_img_from_raw zstd_view; do
    before=$(fetches "$asset")
    serve "$client"
    "$client"
    rm -f "$out"
    # A range can be answered before the fill ends.
    download "$cache$asset" "$original"
    "$client"
    rm -f "$out"
    same $(($(fetches "$asset") - before)) 1 "fetches from the factory for $client"
    get "$cache/metrics" >"$work/metrics"
    grep -q '^talos_image_cache_requests_total{.*cache="HIT"' "$work/metrics" || fail "the metrics count no hit"
    promtool check metrics <"$work/metrics"
    stop_cache
    passed "$client, cold and warm, and promtool accepts the metrics"
done
