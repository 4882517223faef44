#!/bin/bash
# iPXE under QEMU boots Linux from an offline cache: directly, and through the dnsmasq of docs/air-gap.md.
# $BOOT_KERNEL is any x86-64 kernel image.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
# shellcheck source=tests/real/support/boot.sh
source tests/real/support/boot.sh
# shellcheck source=tests/real/support/page.sh
source tests/real/support/page.sh
[[ -f ${BOOT_KERNEL:-} ]] || fail "set BOOT_KERNEL to the absolute path of a Linux kernel, such as Debian's vmlinuz"
prepare qemu-system-x86_64 busybox cpio zstd dnsmasq talosctl

# It exists only inside QEMU, which hands its connections to the cache.
guest_sees=10.0.2.100
cmdline="console=ttyS0 quiet panic=-1 talos.config=http://127.0.0.3/config.yaml"

# zstd under an .xz name, as Talos has it.
make_initramfs() {
    mkdir -p "$work/root/proc"
    cp "$(command -v busybox)" "$work/root/busybox"
    noise 1 2 >"$work/root/payload"
    cat >"$work/root/init" <<'END'
#!/busybox sh
/busybox mount -t proc proc /proc
echo "booted with $(/busybox cat /proc/cmdline)"
/busybox sha256sum /payload
/busybox poweroff -f
END
    chmod +x "$work/root/init"
    (cd "$work/root" && find . | cpio --quiet --create --format newc) | zstd
}

# boots NAME FLAG...: starts a machine with no disk.
boots() {
    local console=$work/console-$1.log
    timeout 180 qemu-system-x86_64 -accel tcg -m 256 -nographic -no-reboot "${@:2}" </dev/null >"$console" 2>&1
    grep -aq "booted with .*$cmdline" "$console" || fail "$1: Linux did not start with the script's command line"
    grep -aqF "$(digest "$work/root/payload")  /payload" "$console" || fail "$1: the guest's initramfs differs from the original"
}

check_a_direct_boot() {
    # x86_64 is iPXE's own name for the architecture.
    boots direct -boot n -device virtio-net-pci,netdev=n -netdev \
        "user,id=n,restrict=on,bootfile=http://$guest_sees${pxe/amd64/x86_64},guestfwd=tcp:$guest_sees:80-cmd:busybox nc 127.0.0.1 ${cache##*:}"
    passed "iPXE boots the kernel and initramfs with the factory stopped"
}

check_blank_machines() {
    local section='Boot a blank machine' directory wire=(-netdev 'tap,id=n,ifname=wire,script=no,downscript=no')
    ip link add eth1 type bridge
    ip address add 192.168.50.2/24 dev eth1
    ip tuntap add wire mode tap
    ip link set wire master eth1 up
    ip link set eth1 up
    name_the_cache 192.168.50.2
    for directory in /srv /run /var/lib/misc; do mount --types tmpfs scratch "$directory"; done

    block "$section" 1 >"$work/site/dnsmasq.conf"
    at_site "$section" 2
    background dnsmasq become "$work/site" "$section" 3
    eventually dnsmasq busybox nslookup -type=a cache.lan 192.168.50.2
    boots bios "${wire[@]}" -boot n -device virtio-net-pci,netdev=n
    # With no option ROM, the firmware's own PXE has to load iPXE.
    boots uefi "${wire[@]}" -bios /usr/share/ovmf/OVMF.fd -device virtio-net-pci,netdev=n,romfile=,bootindex=0
    to_a_node "$section" 4
    same "$(unused_blocks | grep -F "$section")" "" "blocks of the page that did not run"
    passed "blank BIOS and UEFI machines boot from the page's dnsmasq"
}

open_page
TALOS=${release##*/} SCHEMATIC=$schematic
publish "$release/kernel-amd64" <"$BOOT_KERNEL"
make_initramfs | publish "$release/initramfs-amd64.xz"
publish_script "$cmdline"
open_factory
serve data --seed "$pxe"
stop_cache
close_factory

serve data --offline --listen 0.0.0.0:8080
check_a_direct_boot
check_blank_machines
stop_cache
