# shellcheck shell=bash
# What the mixed load needs, on this machine or in a guest.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"

# shellcheck disable=SC2034 # For the scripts.
limit=$((128 << 20))

# Writes the store, the factory's and the registry's files, and a certificate under $work.
stock_for_load() {
    local turn patch
    python3 tests/real/support/load.py stock "$work"
    publish_disk
    for turn in 0 1; do
        small_disk $((turn + 2)) | tee "$work/disk-$turn" | pack | publish "${asset/v1.13.6/v1.14.$turn}"
    done
    for patch in {0..31}; do
        { printf '\0%s' "$patch" && slice "$work/disk" 0 $((2 << 20)); } | publish "/image/$schematic/v1.12.$patch/kernel-amd64"
    done
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=cache \
        -keyout "$work/tls.key" -out "$work/tls.crt" 2>/dev/null
}
