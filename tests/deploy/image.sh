#!/bin/bash
# image.sh ARCHIVE [BINARY]: builds the Dockerfile with buildah, and writes the image to ARCHIVE for container.sh and node.sh.
# No image is pulled: the bases are made from debootstrap and this machine's Rust toolchain.
# With BINARY nothing is compiled, and the final stage is built around that file.
archive=$(realpath "${1:?name the archive to write}") || exit
binary=${2:+$(realpath "$2")}
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/lib.sh"
need buildah debootstrap
begin
keep_images_in "$work"

make_bases() {
    local base
    unshare --mount debootstrap --variant=minbase bookworm "$work/debian"
    rm -f "$work"/debian/var/cache/apt/archives/*.deb
    base=$(buildah from scratch)
    buildah add "$base" "$work/debian" /
    buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$base"
    buildah commit "$base" localhost/stand-in-runtime
    [[ -n $binary ]] || buildah run "$base" apt-get install --yes --no-install-recommends gcc libc6-dev
    buildah config --env PATH=/toolchain/bin:/usr/bin --env CARGO_HOME=/cargo "$base"
    # Full optimisation would be CI's longest step, and nothing that runs this image measures its speed.
    buildah config --env CARGO_PROFILE_RELEASE_OPT_LEVEL=1 --env CARGO_PROFILE_RELEASE_LTO=off "$base"
    buildah commit --rm "$base" localhost/stand-in-build
}

mkdir "$work/cargo"
if [[ -n $binary ]]; then
    toolchain=$work/toolchain
    install -D "$binary" "$toolchain/ready"
    printf '#!/bin/sh\ninstall -D /toolchain/ready target/release/talos-image-cache\n' | install -D /dev/stdin "$toolchain/bin/cargo"
else
    need cargo rustc
    toolchain=$(rustc --print sysroot)
    cargo vendor --locked "$work/cargo/vendor" 2>"$work/vendor.log" | sed "s|$work/cargo|/cargo|" >"$work/cargo/config.toml"
fi
make_bases >"$work/bases.log" 2>&1
buildah bud --pull-never --tag "$default_image" \
    --build-arg BUILD_IMAGE=localhost/stand-in-build --build-arg RUNTIME_IMAGE=localhost/stand-in-runtime \
    --volume "$toolchain:/toolchain:ro" --volume "$work/cargo:/cargo" . >"$work/build.log" 2>&1
rm -f "$archive"
buildah push --quiet "$default_image" "docker-archive:$archive:$default_image"
passed "the image builds"
