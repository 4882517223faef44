#!/bin/bash
# Each way of installing from source gives a binary that serves with the source gone.
# shellcheck source=tests/real/support/lib.sh
source "$(dirname "$0")/support/lib.sh"

# The builds share the checkout's compiled dependencies.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
clone=install-test-$$

forget_the_clone() { rm -rf "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"$clone"-*; }

# install_as WAY ARGUMENT...
install_as() { cargo install --locked --debug --root "$work/$1" "${@:2}" >"$work/$1.log" 2>&1; }

install_from_the_package() {
    local source=$work/source
    cargo package --locked --allow-dirty --no-verify --target-dir "$source" >"$work/package.log" 2>&1
    tar --extract --file "$source"/package/*.crate --directory "$source" --strip-components 1
    # A package's files are dated long ago, so Cargo could take the checkout's build for theirs.
    touch "$source"/src/*.rs
    install_as package --path "$source"
    rm -r "$source"
}

# From a new repository, since the checkout may be shallow or have changes.
install_from_git() {
    local source=$work/$clone
    git init --quiet "$source"
    git ls-files -z | xargs -0 cp --parents --target-directory "$source"
    git -C "$source" add --all
    git -C "$source" -c user.name=test -c user.email=test@localhost commit --quiet --message snapshot
    install_as git --git "file://$source"
    rm -rf "$source"
    forget_the_clone
}

# Cargo needs the network, so only this half is isolated.
check_binaries() {
    isolate "$@"
    begin
    publish_disk
    open_factory
    # shellcheck disable=SC2016 # The inner shell expands these.
    launcher=(unshare --mount sh -c 'mount -t tmpfs tmpfs "$0" && cd / && exec env -i "$@"' "$PWD")
    local root
    for root; do
        CACHE_BIN=$root/bin/talos-image-cache
        serve "data-${root##*/}"
        download_as MISS "$cache$asset" "$work/factory$asset"
        download "$cache${asset%.xz}" "$work/disk"
        get "$cache/" >"$work/page"
        grep -qF "${asset##*/}" "$work/page" || fail "the status page does not list the image"
        stop_cache
        passed "installed from ${root##*/}, it serves with the checkout hidden"
    done
}

if (($#)); then
    check_binaries "$@"
else
    need cargo git curl python3 xz
    begin
    tidy() { forget_the_clone; }
    install_from_the_package
    install_from_git
    install_as path --path .
    "$script" "$work"/{package,git,path}
fi
