#!/bin/bash
# iPXE under QEMU boots Linux from the cache, with the factory stopped. $BOOT_KERNEL is any x86-64 kernel image.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"
# shellcheck source=tests/real/support/boot.sh
source tests/real/support/boot.sh
[[ -f ${BOOT_KERNEL:-} ]] || fail "set BOOT_KERNEL to the absolute path of a Linux kernel, such as Debian's vmlinuz"
prepare qemu-system-x86_64 busybox cpio zstd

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

publish "$release/kernel-amd64" <"$BOOT_KERNEL"
make_initramfs | publish "$release/initramfs-amd64.xz"
publish_script "$cmdline"
open_factory
serve data --seed "$pxe"
close_factory

# x86_64 is iPXE's own name for the architecture.
timeout 180 qemu-system-x86_64 -accel tcg -m 256 -nographic -no-reboot -boot n -device virtio-net-pci,netdev=n \
    -netdev "user,id=n,restrict=on,bootfile=http://$guest_sees${pxe/amd64/x86_64},guestfwd=tcp:$guest_sees:80-cmd:busybox nc 127.0.0.1 ${cache##*:}" \
    </dev/null >"$work/console.log" 2>&1
grep -aqF "booted with $cmdline" "$work/console.log" || fail "Linux did not start with the script's command line"
grep -aqF "$(digest "$work/root/payload")  /payload" "$work/console.log" || fail "the guest's initramfs differs from the original"
stop_cache
passed "iPXE boots the kernel and initramfs with the factory stopped"
