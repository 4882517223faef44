#!/bin/bash
# Every kind of load at once, on a store of 50,000 objects, in a cgroup that is limited to 128 MiB. Then 50 nodes
# pull 30 images each from the same cache.
# shellcheck source=tests/real/support/load.sh
source "$(dirname "$0")/support/load.sh"
prepare openssl zstd

# Code is left out, since the kernel can drop it. The budget comes to 98 MiB, and a debug build takes a few more.
most_resident_mib=104
slow_registry=127.0.0.1:5001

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

stock_for_load
background registry python3 -m http.server --bind "${registry%:*}" --directory "$work/registry" "${registry#*:}"
eventually "the stand-in registry" answers 200 "http://$registry/"
open_factory
serve data --max-size 2GiB --registry "nodes.example=http://$slow_registry" \
    --tls-listen 127.0.0.1:8443 --tls-cert "$work/tls.crt" --tls-key "$work/tls.key"
same "$(get "$cache/metrics" | awk '/^talos_image_cache_memory_limit_bytes/ { print $2 }')" $limit "the limit that the cache found"
get --output /dev/null "$cache/zstd$asset"

# check_peak WHAT: since the last call.
check_peak() {
    local peak
    peak=$(awk '/^VmHWM/ { peak = $2 } /^RssFile/ { print int((peak - $2) / 1024) }' "/proc/$cache_pid/status")
    [[ $peak ]] || fail "the cache died"
    ((peak <= most_resident_mib)) || fail "$1: the cache reached $peak MiB resident besides its code"
    passed "$1, with a peak of $peak MiB resident besides code"
    echo 5 >"/proc/$cache_pid/clear_refs"
}

python3 tests/real/support/load.py mix "$work" "$asset"
check_peak "the mixed load"
python3 tests/real/support/load.py buffers "$work" "$asset"
check_peak "fills beside stalled unstored downloads"
python3 tests/real/support/nodes.py "${cache#http://}" nodes.example "$slow_registry"
check_peak "50 nodes pulling 30 images each"
stop_cache
cache_pid=
