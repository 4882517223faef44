#!/bin/bash
# Every kind of load at once, on a store of 50,000 objects, in a cgroup that is limited to 128 MiB.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
prepare openssl zstd

limit=$((128 << 20))
# A release build maps 14 MiB of code, which makes 112. A debug build maps 24, so code is left out.
most_resident_mib=98

# Under cgroup v1, stay within this process's own memory limit. In v2 a group with processes cannot have limited children.
own_cgroup=$(sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup)
if [[ $own_cgroup ]]; then
    cgroup=/sys/fs/cgroup/memory${own_cgroup%/}/cache-load-$$
    limits=(memory.limit_in_bytes "$limit" memory.swappiness 0)
else
    cgroup=/sys/fs/cgroup/cache-load-$$
    limits=(memory.max "$limit" memory.swap.max 0)
fi

tidy() {
    [[ -z ${cache_pid:-} ]] || { kill -KILL "$cache_pid" && wait "$cache_pid"; } 2>/dev/null
    rmdir "$cgroup"
}

mkdir "$cgroup"
echo "${limits[1]}" >"$cgroup/${limits[0]}"
[[ ! -e $cgroup/${limits[2]} ]] || echo "${limits[3]}" >"$cgroup/${limits[2]}"
# shellcheck disable=SC2016 # The inner shell expands them.
launcher=(sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$cgroup")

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

background registry python3 -m http.server --bind "${registry%:*}" --directory "$work/registry" "${registry#*:}"
eventually "the stand-in registry" answers 200 "http://$registry/"
open_factory
serve data --max-size 2GiB --tls-listen 127.0.0.1:8443 --tls-cert "$work/tls.crt" --tls-key "$work/tls.key"
same "$(get "$cache/metrics" | awk '/^talos_image_cache_memory_limit_bytes/ { print $2 }')" $limit "the limit that the cache found"
get --output /dev/null "$cache/zstd$asset"

# Kubernetes acts on three failures in a row. This allows none.
keep_probing() {
    until [[ -e $work/over ]]; do
        same "$(status_of "$cache/healthz") $(status_of "$cache/readyz")" "200 200" "the probes"
        sleep 0.1
    done
}

background probes keep_probing
prober=$pid
python3 tests/real/support/load.py mix "$work" "$asset"
touch "$work/over"
wait "$prober" || fail "a probe failed under load"
unset 'started[-1]'
peak=$(awk '/^VmHWM/ { peak = $2 } /^RssFile/ { print int((peak - $2) / 1024) }' "/proc/$cache_pid/status")
[[ $peak ]] || fail "the cache died"
((peak <= most_resident_mib)) || fail "the cache reached $peak MiB resident besides its code"
stop_cache
cache_pid=
passed "the probes passed and downloads were whole, with a peak of $peak MiB resident besides code"
