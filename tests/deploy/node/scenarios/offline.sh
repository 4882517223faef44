# shellcheck shell=bash
# A cache that has only bundles on a volume.
# shellcheck disable=SC2154 # The variables are those of the libraries.

next_asset=${asset/v1.13.6/v1.13.7}

# make_bundles DIRECTORY: site.tar has $asset, and update.tar the same bytes as $next_asset.
make_bundles() {
    "$CACHE_BIN" add --data-dir "$work/connected" "$work/factory$asset" --as "$asset"
    "$CACHE_BIN" export --data-dir "$work/connected" -o "$1/site.tar"
    "$CACHE_BIN" add --data-dir "$work/connected" "$work/factory$asset" --as "$next_asset"
    "$CACHE_BIN" export --data-dir "$work/connected" -o "$1/update.tar" --since "$1/site.tar"
    chmod -R a+rX "$1"
} >"$work/bundles.log" 2>&1

owners() { stat --format '%n %u:%g %a' "$1" "$1"/*; }

scenario_offline() {
    local before
    start_factory < <(noise 1 2)
    make_claim talos-bundles
    make_bundles "$volume"
    chown -R 4321:4321 "$volume"
    before=$(owners "$volume")

    page_block docs/reference/chart.md Offline 'offline: true' >"$work/values.yaml"
    release --values "$work/values.yaml" --set "seed={$asset,$next_asset}"
    settle
    serves_stored "$asset" "$cache$asset"
    serves_stored "$asset" "$cache$next_asset"
    same "$(grep -c /image/ "$work/factory.log")" 0 "requests that the factory has seen"
    same "$(owners "$volume")" "$before" "the bundles' owner and mode"
    passed "the guide's offline values serve both bundles, whose owner is unchanged"

    kubectl exec deploy/talos-image-cache -- talos-image-cache export -o - >"$work/copy.tar" 2>"$work/export.log"
    "$CACHE_BIN" import "$work/copy.tar" --data-dir "$work/copy" >"$work/import.log" 2>&1
    cmp "$work/copy$next_asset" "$work/factory$asset"
    passed "export -o - brings a bundle out of the pod"
}
