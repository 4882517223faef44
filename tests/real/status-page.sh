#!/bin/bash
# The status page in headless Chromium: in each state that an operator meets, and under a crowd with 10,000 objects.
# With a directory as its argument, it leaves screenshots there.
screenshots=${1:+$(realpath "$1")}
[[ -z $screenshots ]] || mkdir -p "$screenshots"
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/../deploy/lib.sh"

need_binary
need chromium openssl python3 mount umount
isolate "$screenshots"
begin

# On a disk, 10,000 durable commits would be most of the run.
mkdir "$work/many"
mount --types tmpfs tmpfs "$work/many"
tidy() { umount "$work/many"; }

CACHE_BIN=$CACHE_BIN python3 -u -B tests/real/status_page/checks.py "$work" "${screenshots:-$work}"
