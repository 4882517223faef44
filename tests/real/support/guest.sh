#!/bin/busybox sh
# shellcheck shell=dash
# guest.sh LIMIT DISK: the first process of load-cgroup2.sh's guest. It ends with lines of "result NAME VALUE".
limit=$1 disk=$2
cache=http://127.0.0.1:8080
cgroup=/sys/fs/cgroup/cache
export PATH=/bin:/usr/bin CACHE_BIN=/bin/cache LOAD_EMULATED=1

/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
ip link set lo up
echo "guest: up"
# As on a large node, where only the cgroup's limit holds TCP back.
echo 400000 400000 400000 >/proc/sys/net/ipv4/tcp_mem
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir $cgroup
echo "$limit" >$cgroup/memory.max
# shellcheck disable=SC3045 # Busybox has it.
ulimit -n 65536

# Prints each line after the seconds since boot.
stamp() {
    while read -r line; do
        read -r uptime _ </proc/uptime
        echo "${uptime%.*} s: $line"
    done
}

# The kernel keeps no peak for these. `held` is what it cannot reclaim.
sample() {
    awk -v file=$cgroup/memory.stat 'BEGIN {
        while (system("sleep 0.5; test ! -e /tmp/over") == 0) {
            while ((getline <file) > 0) now[$1] = $2
            close(file)
            now["held"] = now["anon"] + now["sock"] + now["kernel"] - now["slab_reclaimable"]
            if (++samples % 20 == 0) {
                printf "MiB: anon %d, sock %d, kernel %d\n", now["anon"] / 1048576, now["sock"] / 1048576, now["kernel"] / 1048576
                fflush()
            }
            for (name in now) if (now[name] + 0 > most[name] + 0) most[name] = now[name]
        }
        print "result sock", most["sock"] "\nresult anon", most["anon"] "\nresult held", most["held"]
    }'
}

python3 -m http.server --bind 127.0.0.1 --directory /work/registry 5000 >/dev/null 2>&1 &
python3 /factory.py /work/factory 9000 http://127.0.0.1:5000 >/dev/null 2>&1 &
sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' $cgroup \
    cache serve --data-dir /work/data --upstream http://127.0.0.1:9000 --max-size 2GiB \
    --tls-listen 127.0.0.1:8443 --tls-cert /work/tls.crt --tls-key /work/tls.key >/work/cache.log 2>&1 &
cache_pid=$!
sample &
sampler=$!
while kill -0 $cache_pid && ! wget -q -O /dev/null $cache/readyz 2>/dev/null; do sleep 1; done
echo "the cache is ready" | stamp
wget -q -O - $cache/metrics | awk '/^talos_image_cache_memory_limit_bytes/ { print "result limit", $2 }'

{
    wget -q -O /dev/null "$cache/zstd$disk" && python3 /load.py mix /work "$disk" && python3 /load.py buffers /work "$disk"
    echo $? >/tmp/status
} 2>&1 | stamp
read -r status </tmp/status
[ "$status" = 0 ] || tail -n 15 /work/cache.log
echo "result load $status"
touch /tmp/over
wait $sampler
kill $cache_pid
wait $cache_pid
echo "result cache $?"
echo "result peak $(cat $cgroup/memory.peak)"
echo "result $(grep '^oom_kill ' $cgroup/memory.events)"
poweroff -f
