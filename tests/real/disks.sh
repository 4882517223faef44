#!/bin/bash
# A full disk, a read-only disk, and a data directory that belongs to another user.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
need unshare
[[ ${OWN_MOUNTS:-} == "$script" ]] || OWN_MOUNTS=$script exec unshare --mount "$script"
prepare mount setpriv zstd

kernel=$release/kernel-amd64
iso=$release/metal-amd64.iso
volume=$work/volume

tidy() { while umount --lazy "$volume" 2>/dev/null; do :; done; }

# The quota is larger than the volume, so it is the disk that refuses.
serve_on_a_new_volume() {
    mkdir -p "$volume"
    mount --types tmpfs --options size=32m tmpfs "$volume"
    serve volume/data --max-size 1GiB
    download_as MISS "$cache$kernel" "$work/factory$kernel"
}

fill_the_volume() {
    if cat /dev/zero >"$volume/ballast" 2>/dev/null; then fail "the volume did not fill"; fi
}

check_a_disk_that_fills_midway() {
    local client waiting=()
    serve_on_a_new_volume
    hold_factory
    for client in 1 2 3; do
        get --no-buffer --output "$work/client-$client" "$cache$asset" &
        waiting+=($!)
        eventually "client $client's first bytes" test -s "$work/client-$client"
    done
    fill_the_volume
    release_factory
    for client in 1 2 3; do
        wait "${waiting[client - 1]}" || fail "client $client was cut off when the disk filled"
        identical "$work/client-$client" "$work/factory$asset" "what client $client received"
    done
    download_as BYPASS "$cache$asset" "$work/factory$asset"
    download_as HIT "$cache$kernel" "$work/factory$kernel"
    same "$(status_of "$cache${asset%.xz}")" 507 "a view on a full disk"
    same "$(find "$volume/data/staging" -type f)" "" "files left in staging"

    rm "$volume/ballast"
    eventually "the disk to be used again" is_a_hit "$asset"
    download_as HIT "$cache$asset" "$work/factory$asset"
    stop_cache
    "$CACHE_BIN" verify --deep --data-dir "$volume/data"
    umount "$volume"
    passed "a disk that fills midway cuts nobody off, and is used again once it has room"
}

is_a_hit() { [[ $(get --output /dev/null --write-out '%header{x-cache}' "$cache$1") == HIT ]]; }

check_a_read_only_disk() {
    serve_on_a_new_volume
    # Mounted over itself, since a remount is refused while the server has files open for writing.
    mount --bind --options ro "$volume" "$volume"
    download_as BYPASS "$cache$asset" "$work/factory$asset"
    download_as HIT "$cache$kernel" "$work/factory$kernel"
    stop_cache

    local status=0
    timeout 60 "$CACHE_BIN" serve --data-dir "$volume/data" --upstream "$factory" 2>"$work/refusal.log" || status=$?
    same $status 1 "the exit status of a start on a read-only disk"
    grep -qi 'read-only' "$work/refusal.log" || fail "the refusal does not name the cause"
    passed "a disk that turns read-only gives BYPASS and keeps its hits; a start on one is refused"
}

owner=12345:54321
as_root() { "$CACHE_BIN" "$@" --data-dir "$work/owned"; }
check_ownership() {
    same "$(find "$work/owned" ! -uid "${owner%:*}")" "" "files that are not the owner's after $1"
}

check_root_commands_for_another_user() {
    local imported=${asset/openstack/nocloud} later=${asset/openstack/metal} name
    small_disk 2 | pack | publish "$imported"
    small_disk 3 | pack | publish "$later"
    "$CACHE_BIN" seed "$imported" --data-dir "$work/elsewhere" --upstream "$factory"
    "$CACHE_BIN" export --output "$work/bundle.tar" --data-dir "$work/elsewhere"

    # The server's user can reach the binary and its directory, and none of root's input files.
    install --mode 755 "$CACHE_BIN" "$work/talos-image-cache"
    CACHE_BIN=$work/talos-image-cache
    chmod 711 "$work"
    chmod 700 "$work/factory" "$work/bundle.tar"
    install --directory --mode 700 --owner "${owner%:*}" --group "${owner#*:}" "$work/owned"
    umask 077
    as_root seed "$asset" --upstream "$factory"
    as_root add "$work/factory$kernel" --as "$kernel"
    as_root import "$work/bundle.tar"
    as_root unpin "$kernel"
    as_root verify --deep
    check_ownership "commands without a server"

    launcher=(setpriv --reuid "${owner%:*}" --regid "${owner#*:}" --clear-groups)
    serve owned
    same "$(stat --format %u "/proc/$cache_pid")" "${owner%:*}" "the server's user"
    download_as MISS "$cache$later" "$work/factory$later"
    as_root add "$work/factory$iso" --as "$iso"
    for name in "$asset" "$kernel" "$imported" "$later" "$iso"; do
        download_as HIT "$cache$name" "$work/factory$name"
    done
    download "$cache${asset%.xz}" "$work/disk"
    as_root remove "$imported"
    [[ ! -e $work/owned$imported ]] || fail "the server could not remove what root imported"
    stop_cache
    check_ownership "commands through the server"
    passed "store commands run as root leave a directory that its owner's server can use"
}

publish_disk
{ printf MZ && noise 2 1; } | publish "$kernel"
{ head --bytes 32768 /dev/zero && printf '\1CD001' && noise 3 1; } | publish "$iso"
open_factory
check_root_commands_for_another_user
launcher=()
check_a_disk_that_fills_midway
check_a_read_only_disk
