#!/bin/bash
# iPXE under QEMU boots Linux from an offline cache: directly, and through the dnsmasq of docs/guides/air-gap.md.
# $BOOT_KERNEL is any x86-64 kernel image.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
# shellcheck source=tests/real/support/boot.sh
source tests/real/support/boot.sh
# shellcheck source=tests/real/support/page.sh
source tests/real/support/page.sh
[[ -f ${BOOT_KERNEL:-} ]] || fail "set BOOT_KERNEL to the absolute path of a Linux kernel, such as Debian's vmlinuz"
prepare qemu-system-x86_64 busybox cpio zstd dnsmasq jq

# It exists only inside QEMU, which hands its connections to the cache.
guest_sees=10.0.2.100
storage_mac=52:54:00:00:00:02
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

# boots NAME SCHEMATIC FLAG...: starts a machine with no disk.
boots() {
    local console=$work/console-$1.log
    timeout 180 qemu-system-x86_64 -accel tcg -m 256 -nographic -no-reboot "${@:3}" </dev/null >"$console" 2>&1
    grep -aq "booted with .*$cmdline schematic=$2" "$console" || fail "$1: Linux did not start with the script's command line"
    grep -aqF "$(digest "$work/root/payload")  /payload" "$console" || fail "$1: the guest's initramfs differs from the original"
}

check_a_direct_boot() {
    # x86_64 is iPXE's own name for the architecture.
    boots direct standard -boot n -device virtio-net-pci,netdev=n -netdev \
        "user,id=n,restrict=on,bootfile=http://$guest_sees/pxe/$(id_of standard)/$TALOS/metal-x86_64,guestfwd=tcp:$guest_sees:80-cmd:busybox nc 127.0.0.1 ${cache##*:}"
    passed "iPXE boots the kernel and initramfs with the factory stopped"
}

id_of() { digest "$work/site/$1.yaml"; }

# offered MAC OPTION...: the file that dnsmasq tells a machine to boot.
offered() {
    ip link set probe address "$1"
    # shellcheck disable=SC2016 # udhcpc sets the variable.
    printf '#!/bin/sh\n[ "$1" != bound ] || echo "$boot_file"\n' >"$work/on-lease"
    chmod +x "$work/on-lease"
    busybox udhcpc -i probe -f -q -n -s "$work/on-lease" "${@:2}" 2>"$work/udhcpc.log"
}

# No arm64 machine is booted. This asks as its firmware and then its iPXE would, and fetches what the script names.
check_arm64_machines() {
    local arm64=(-x 0x5d:000b) ipxe=(-x 0x4d:69505845) machine file url
    ip link add probe type veth peer name probe-port
    ip link set probe-port master eth1 up
    ip link set probe up
    same "$(offered $storage_mac "${arm64[@]}")" ipxe-arm64.efi "what arm64 firmware is offered"
    for machine in standard=52:54:00:00:00:01 storage=$storage_mac; do
        file=$(offered "${machine#*=}" "${arm64[@]}" "${ipxe[@]}")
        busybox tftp -g -r "$file" -l "$work/script" 192.168.50.2
        grep -q "^kernel .* initrd=initramfs-arm64.xz$" "$work/script" || fail "$file does not name its initramfs"
        url=$(awk '$1 == "kernel" { print $2 }' "$work/script")
        download_as HIT "$url" "$work/factory/image/$(id_of "${machine%=*}")/$TALOS/kernel-arm64"
    done
    passed "arm64 machines are offered their own iPXE, and the script of their schematic"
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
    boots bios standard "${wire[@]}" -boot n -device virtio-net-pci,netdev=n
    # With no option ROM, the firmware's own PXE has to load iPXE.
    boots uefi storage "${wire[@]}" -bios /usr/share/ovmf/OVMF.fd -device "virtio-net-pci,netdev=n,mac=$storage_mac,romfile=,bootindex=0"
    same "$(unused_blocks | grep -F "$section")" "" "blocks of the page that did not run"
    passed "blank BIOS and UEFI machines boot their own schematics from the page's dnsmasq"
}

open_page
describe_the_site "$work/site"
for name in standard storage; do
    id=$(id_of $name)
    publish "/schematics/$id" <"$work/site/$name.yaml"
    publish "/image/$id/$TALOS/kernel-amd64" <"$BOOT_KERNEL"
    make_initramfs | publish "/image/$id/$TALOS/initramfs-amd64.xz"
    publish_script "$id" "$TALOS" amd64 "$cmdline schematic=$name"
    publish_boot_files "$id" "$TALOS" arm64
    printf "/pxe/$id/$TALOS/metal-%s\n" amd64 arm64 >>"$work/scripts"
done
open_factory
"$CACHE_BIN" seed -f "$work/scripts" --data-dir "$work/data" --upstream "$factory" >"$work/seed.log" 2>&1
close_factory

serve data --offline --listen 0.0.0.0:8080
check_a_direct_boot
check_blank_machines
check_arm64_machines
stop_cache
