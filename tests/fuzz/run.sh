#!/bin/bash
# run.sh SECONDS [TARGET...]: fuzzes the targets in turn, or all of them, and stops at the first finding.
set -euo pipefail
cd "$(dirname "$0")"

seconds=${1:?give the seconds for each target, such as 180}
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(cargo fuzz list --fuzz-dir .package)

for target in "${targets[@]}"; do
    mkdir -p ".package/corpus/$target"
    number=0
    while IFS= read -r seed; do
        printf '%b' "$seed" >".package/corpus/$target/seed-$number"
        number=$((number + 1))
    done <seeds.txt
    # The parsers have no unsafe code, and without a sanitizer the stable toolchain will do.
    cargo fuzz run --fuzz-dir .package --sanitizer none --release --debug-assertions --codegen-units 16 \
        "$target" -- -max_total_time="$seconds" -max_len=2048 -timeout=5 -print_final_stats=1
done
