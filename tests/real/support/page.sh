# shellcheck shell=bash
# Runs the blocks of $page, so that the manual cannot drift from what works.
# shellcheck disable=SC2154 # $script and $work come from lib.sh.

page=$PWD/docs/guides/air-gap.md

# The page writes to /etc and /srv, so the script starts again with mounts of its own.
[[ ${OWN_MOUNTS:-} == "$$" ]] || OWN_MOUNTS=$$ exec unshare --mount "$script" "$@"

# Each line of each fenced block, as SECTION, the block's number in it, and the line, with tabs between.
# A `text` block is output, and does not count.
block_lines() {
    awk '/^```/ { inside = !inside; is_output = /text/; number += inside && !is_output; next }
        inside { if (!is_output) print section "\t" number "\t" $0; next }
        sub(/^#+ /, "") { section = $0; number = 0 }' "$page"
}

# block SECTION N
block() {
    printf '%s\t%s\n' "$1" "$2" >>"$work/blocks"
    block_lines | grep "^$1"$'\t'"$2"$'\t' | cut --fields 3- || fail "$page has no block $2 under \"$1\""
}

unused_blocks() { block_lines | cut --fields 1,2 | uniq | grep -vxFf "$work/blocks"; }

# Exports the page's variables, and makes a directory for each side.
open_page() {
    mkdir "$work"/{bin,connected,site}
    ln --symbolic "$CACHE_BIN" "$work/bin/talos-image-cache"
    PATH=$work/bin:$PATH
    export MONTH TALOS KUBERNETES CACHE NODE
    eval "$(block 'Air gap' 1)"
}

# describe_the_site DIRECTORY: saves the files that the page has its reader write.
describe_the_site() {
    local number=0 name
    for name in standard storage workloads rules; do block 'Describe the site' $((++number)) >"$1/$name.yaml"; done
}

# name_the_cache ADDRESS
name_the_cache() {
    printf '127.0.0.1 localhost\n%s cache.lan\n' "$1" >"$work/hosts"
    mount --bind "$work/hosts" /etc/hosts
}

# run_block DIRECTORY SECTION N [LAUNCHER...]
run_block() {
    local commands
    commands=$(block "$2" "$3")
    TALOS_IMAGE_CACHE_DATA_DIR=$1/store "${@:4}" env --chdir "$1" bash -euo pipefail -c "$commands" ||
        fail "block $3 under \"$2\" failed"
}

# Nothing but the machine's own settings names the store there.
at_site() { run_block "$work/site" "$1" "$2" env --unset TALOS_IMAGE_CACHE_DATA_DIR; }

# become DIRECTORY SECTION N [LAUNCHER...]: for `background`, with a block of one command that keeps running.
become() { exec "${@:4}" env --chdir "$1" bash -uc "exec $(block "$2" "$3" | grep -v '^#')"; }

# to_a_node SECTION N: there is no node, so talosctl only checks the command's name and flags. $FAILING_COMMAND fails.
to_a_node() (
    # shellcheck disable=SC2317 # The block calls it.
    talosctl() { [[ $1 != "${FAILING_COMMAND:-}" ]] && command talosctl "$@" --help | grep -F "  talosctl $1 " >/dev/null; }
    export -f talosctl
    at_site "$@"
)
