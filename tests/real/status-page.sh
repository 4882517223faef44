#!/bin/bash
# The status page in headless Chromium during a held fill, and under a crowd with 10,000 objects stored.
# With a directory as its argument, it leaves screenshots there.
screenshots=${1:+$(realpath "$1")}
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/../deploy/lib.sh"

need_binary
need chromium python3
isolate "$screenshots"
begin

CACHE_BIN=$CACHE_BIN python3 -B tests/real/status_page/checks.py "$work" "${screenshots:-$work}"
