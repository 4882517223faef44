#!/bin/bash
# Builds the Dockerfile with buildah, then hands the image to container.sh.
# No image is pulled: the bases are made from debootstrap and this machine's Rust toolchain.
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/lib.sh"
need buildah debootstrap cargo rustc
begin

# Images live and die with $work. vfs needs nothing of the file system below it.
export CONTAINERS_STORAGE_CONF=$work/storage.conf TMPDIR=$work BUILDAH_ISOLATION=chroot
printf '[storage]\ndriver = "vfs"\ngraphroot = "%s"\nrunroot = "%s"\n' "$work/images" "$work/run" >"$CONTAINERS_STORAGE_CONF"

make_bases() {
    local base
    unshare --mount debootstrap --variant=minbase bookworm "$work/debian"
    rm -f "$work"/debian/var/cache/apt/archives/*.deb
    base=$(buildah from scratch)
    buildah add "$base" "$work/debian" /
    buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$base"
    buildah commit "$base" localhost/stand-in-runtime
    buildah run "$base" apt-get install --yes --no-install-recommends gcc libc6-dev
    buildah config --env PATH=/toolchain/bin:/usr/bin --env CARGO_HOME=/cargo "$base"
    buildah commit --rm "$base" localhost/stand-in-build
}

make_bases >"$work/bases.log" 2>&1
mkdir "$work/cargo"
cargo vendor --locked "$work/cargo/vendor" 2>"$work/vendor.log" | sed "s|$work/cargo|/cargo|" >"$work/cargo/config.toml"
buildah bud --pull-never --tag localhost/talos-image-cache \
    --build-arg BUILD_IMAGE=localhost/stand-in-build --build-arg RUNTIME_IMAGE=localhost/stand-in-runtime \
    --volume "$(rustc --print sysroot):/toolchain:ro" --volume "$work/cargo:/cargo" . >"$work/build.log" 2>&1
passed "the image builds"

tests/deploy/container.sh localhost/talos-image-cache
