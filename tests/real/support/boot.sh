# shellcheck shell=bash

# publish_script ID VERSION ARCH CMDLINE: as the factory writes it, with absolute URLs on another host.
publish_script() {
    local files=http://127.0.0.2:9000/image/$1/$2
    printf '#!ipxe\n\nimgfree\nkernel %s %s\ninitrd %s\nboot\n' "$files/kernel-$3" "$4" "$files/initramfs-$3.xz" |
        publish "/pxe/$1/$2/metal-$3"
}

# publish_boot_files ID VERSION ARCH: a script, and a kernel and an initramfs that no other has.
publish_boot_files() {
    { printf 'MZ%s' "$*" && head --bytes 64K /dev/zero; } | publish "/image/$1/$2/kernel-$3"
    printf '%s' "$*" | zstd | publish "/image/$1/$2/initramfs-$3.xz"
    publish_script "$@" talos.platform=metal
}
