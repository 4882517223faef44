# shellcheck shell=bash
# shellcheck disable=SC2154 # $schematic and $release come from lib.sh.

pxe=/pxe/$schematic/v1.13.6/metal-amd64

# publish_script CMDLINE: as the factory writes it, with absolute URLs on another host.
publish_script() {
    printf '#!ipxe\n\nimgfree\nkernel %s %s\ninitrd %s\nboot\n' \
        "http://127.0.0.2:9000$release/kernel-amd64" "$1" "http://127.0.0.2:9000$release/initramfs-amd64.xz" | publish "$pxe"
}
