#!/bin/bash
# The mixed load of load.sh in 128 MiB on cgroup v2, which also charges socket buffers. This machine may have v1, so it
# runs in a guest that has no network device. $BOOT_KERNEL needs ext4 and NVMe built in, as Debian's cloud kernel has.
# shellcheck source=tests/real/support/load.sh
source "$(dirname "$0")/support/load.sh"
[[ -f ${BOOT_KERNEL:-} ]] || fail "set BOOT_KERNEL to the absolute path of Debian's cloud kernel"
prepare openssl zstd qemu-system-x86_64 busybox mke2fs ldd /usr/bin/python3

# As docs/reference/memory.md has it.
most_socket_mib=32
root=$work/root
console=$work/console.log

# add_program PATH [PATH_IN_GUEST]: with the libraries that it loads.
add_program() {
    install -D "$1" "$root${2:-$1}"
    { ldd "$1" 2>/dev/null || true; } | awk '{ for (i = 1; i <= NF; i++) if ($i ~ /^\/.*[^:]$/) print $i }' |
        xargs --no-run-if-empty cp --parents --dereference --update --target-directory "$root"
}

make_root() {
    local library module
    mkdir -p "$root"/{proc,sys,dev,tmp,work}
    add_program "$CACHE_BIN" /bin/cache
    add_program "$(command -v busybox)" /bin/busybox
    add_program "$(command -v zstd)" /bin/zstd
    add_program /usr/bin/python3
    library=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
    mkdir -p "$root${library%/*}"
    cp --archive "$library" "$root$library"
    for module in "$library"/lib-dynload/_{ssl,hashlib}.*; do add_program "$module"; done
    cp tests/real/support/{load,factory}.py "$root"
    install tests/real/support/guest.sh "$root/init"
    mv "$work"/{data,factory,registry,disk-*,tls.*} "$root/work"
}

# reported NAME: a figure from the guest's last lines.
reported() { tr -d '\r' <"$console" | awk -v name="$1" '$1 == "result" && $2 == name { print $3 }'; }

LOAD_EMULATED=1 stock_for_load
make_root
mke2fs -q -t ext4 -O ^has_journal -d "$root" "$work/root.img" 4G >/dev/null
timeout 840 qemu-system-x86_64 -accel tcg -smp 2 -m 2048 -nic none -nographic -no-reboot \
    -drive "file=$work/root.img,format=raw,if=none,id=root,cache=unsafe" -device nvme,drive=root,serial=root \
    -kernel "$BOOT_KERNEL" -append "console=ttyS0 quiet panic=-1 mitigations=off root=/dev/nvme0n1 rootwait rw init=/init -- $limit $asset" \
    </dev/null >"$console" 2>&1 || fail "the guest did not finish"
tr -d '\r' <"$console" | sed -n '/guest: up/,$p'

same "$(reported oom_kill)" 0 "processes that were killed for memory"
same "$(reported limit)" $limit "the limit that the cache found"
same "$(reported load)" 0 "the load's exit status"
same "$(reported cache)" 0 "the cache's exit status"
sock=$(($(reported sock) >> 20))
((sock <= most_socket_mib)) || fail "socket buffers reached $sock MiB"
passed "on cgroup v2, memory.peak was $(($(reported peak) >> 20)) MiB with the page cache, and sock reached $sock MiB"
