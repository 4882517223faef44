#!/bin/bash
# Three months by the checklist of docs/guides/air-gap.md. The site has only loopback, and runs the cache with the unit's settings.
# shellcheck source=tests/real/support/images.sh
source "$(dirname "$0")/support/images.sh"
# shellcheck source=tests/real/support/boot.sh
source tests/real/support/boot.sh
# shellcheck source=tests/real/support/page.sh
source tests/real/support/page.sh

months=(2026-10 2026-11 2026-12)
shop=ghcr.io/acme/shop:stable
forgotten=registry.k8s.io/metrics-server/metrics-server:v0.8.0
google=https://accounts.google.com
seed=100

# month N: sets the page's variables. Each month has the next patch release of the talosctl that is installed.
month() {
    local first
    first=$(talosctl version --client --short | grep -oE 'v[0-9]+\.[0-9]+\.[0-9]+')
    MONTH=${months[$1]} TALOS=${first%.*}.$((${first##*.} + $1))
    KUBERNETES=$(talosctl image default | sed -n 's|.*/kubelet:v||p')
}

# on_the_connected_side COMMAND...: in the namespaces that have the factory and the registry, and not the site's /etc.
on_the_connected_side() { nsenter "--net=/proc/$PPID/ns/net" "--mount=/proc/$PPID/ns/mnt" "--wd=$PWD" "$@"; }

# connected SECTION N
connected() {
    TALOS_IMAGE_CACHE_UPSTREAM=$factory TALOS_IMAGE_CACHE_REGISTRY="ghcr.io=http://$registry,registry.k8s.io=http://$registry" \
        run_block "$work/connected" "$1" "$2" on_the_connected_side
}

carry() { (cd "$work/connected" && cp "$@" "$work/site"); }

# sign_as_published IMAGE: as its real publisher does, under the test's root.
sign_as_published() {
    local signer
    case $1 in
    registry.k8s.io/*) signer=(legacy "$google" krel-trust@k8s-releng-prod.iam.gserviceaccount.com) ;;
    ghcr.io/siderolabs/*) signer=(bundle "$google" releasemgr-svc@talos-production.iam.gserviceaccount.com) ;;
    factory.talos.dev/*) signer=(bundle "$google" image-factory-signing@talos-production.iam.gserviceaccount.com) ;;
    *) signer=(bundle https://token.actions.githubusercontent.com https://github.com/acme/shop/.github/workflows/release.yaml@refs/heads/main) ;;
    esac
    python3 tests/real/support/keyless.py sign "$work/sigstore" "$(crane digest --full-ref "$registry/${1#*/}")" "${signer[@]}"
}

# offer IMAGE: puts a new image of that name in the one registry that stands in for all, and notes its digest.
offer() {
    PAYLOAD_MIB=1 push_image "${1#*/}" $((seed += 2))
    sign_as_published "$1"
    echo "$1 $(crane digest "$registry/${1#*/}")" >>"$work/digests"
}

offer_the_chart() {
    helm create "$work/shop"
    helm package "$work/shop" --version 1.0.0 --destination "$work"
    helm push "$work/shop-1.0.0.tgz" "oci://$registry/acme/charts" --plain-http
    sign_as_published ghcr.io/acme/charts/shop:1.0.0
}

# offer_a_release N: publishes that month's Talos, with another Flannel, and moves the application's tag.
offer_a_release() {
    local name id image talosctl
    month "$1"
    talosctl=/talosctl/$TALOS/talosctl-linux-amd64
    publish "$talosctl" <<END
#!/bin/sh
$(command -v talosctl) "\$@" | sed -e 's/^Talos v.*/Talos $TALOS/' -e '/\/flannel:/s/\$/-$1/'
END
    sh "$work/factory$talosctl" image default >"$work/$MONTH.images"
    for name in standard storage; do
        id=$(digest "$work/connected/$name.yaml")
        publish "/schematics/$id" <"$work/connected/$name.yaml"
        publish_boot_files "$id" "$TALOS" amd64
        publish_boot_files "$id" "$TALOS" arm64
        echo "factory.talos.dev/metal-installer/$id:$TALOS" >>"$work/$MONTH.images"
    done
    while read -r image; do
        grep -qsF "$image " "$work/digests" || offer "$image"
    done <"$work/$MONTH.images"
    offer $shop
}

# publishers FUNCTION ARGUMENT...: runs it beside the factory and the registry.
publishers() {
    on_the_connected_side "$script" as_publishers "$work" $((seed += 100)) "$@" >"$work/publishers.log" 2>&1 </dev/null
}

as_publishers() {
    work=$1 seed=$2
    "${@:3}"
}

# Stands in for systemd: the unit's own command and variables, as a user who has only its state directory.
start_the_unit() {
    local unit=/etc/systemd/system/talos-image-cache.service variables command
    mapfile -t variables < <(sed -n 's/^Environment=//p' $unit)
    read -ra command < <(sed -n 's/^ExecStart=//p' $unit)
    install -d -o nobody -m 750 "/var/lib/$(sed -n 's/^StateDirectory=//p' $unit)"
    background cache setpriv --reuid nobody --regid nogroup --clear-groups env --ignore-environment "${variables[@]}" "${command[@]}"
    cache_pid=$pid
    eventually "the cache" answers 200 "$cache/readyz"
}

install_the_program() {
    local section='Bring the program to the site' checkout=$work/checkout
    install -D "$CACHE_BIN" "$checkout/target/release/talos-image-cache"
    cp --recursive deploy "$checkout"
    run_block "$checkout" "$section" 1
    page=$PWD/docs/guides/approving-bundles.md run_block "$work/connected" Sign 1
    cp "$checkout"/program.* "$work/site"
    carry approver.pub standard.yaml storage.yaml workloads.yaml
    # shellcheck disable=SC2016 # For the stand-in.
    printf '#!/bin/sh\n[ "$*" = "enable --now talos-image-cache" ]\n' >"$work/bin/systemctl"
    chmod +x "$work/bin/systemctl"
    at_site "$section" 2
    start_the_unit
}

# Saves the printed hosts.toml wherever its comments say.
configure_containerd() {
    local name
    "$CACHE_BIN" client-config containerd --url "http://$CACHE" --registry ghcr.io,registry.k8s.io >"$work/hosts.toml"
    sed -n 's|^# .*/certs.d/\(.*\)/hosts.toml$|\1|p' "$work/hosts.toml" | while read -r name; do
        install -D "$work/hosts.toml" "$work/certs.d/$name/hosts.toml"
    done
}

# pulls IMAGE [ORIGINAL]: the digest must be the latest that was published.
pulls() {
    pull "$1" || fail "containerd cannot pull $1"
    same "$1 $(pulled_digest "$1")" "$1 $(awk -v "name=${2:-$1}" '$1 == name { latest = $2 } END { print latest }' "$work/digests")" "the digest"
}

# a_new_node_pulls MONTH IMAGE...: that month's images, the application and any others.
a_new_node_pulls() {
    local image
    open_containerd
    for image in $(printf '%s\n' $shop "${@:2}" | sort --unique - "$work/$1.images"); do pulls "$image"; done
    close_containerd
}

serves_flannel_of() { answers 200 "$cache/v2/$(grep /flannel: "$work/$1.images" | sed 's|:|/manifests/|')"; }

deliver() {
    connected '1. Download and pack' 1
    connected '2. Approve' 1
    carry "$MONTH".{yaml,lock,tar,tar.sig}
    at_site '3. Import and check' 1
    at_site '3. Import and check' 2
    identical /usr/local/bin/talosctl "$work/factory/talosctl/$TALOS/talosctl-linux-amd64" "the site's talosctl"
    # It only stands in for the real one, which the later blocks need.
    rm /usr/local/bin/talosctl
} >"$work/deliver.log" 2>&1

first_month() {
    local configured installer
    deliver
    same "$(grep -c '^data directory /var/lib/talos-image-cache$' "$work/deliver.log")" 2 "commands that named the server's store"
    grep -qF "$shop: signed by https://github.com/acme/shop/" "$work/deliver.log" || fail "inspect does not name the signer"
    at_site 'Make the cluster' 1
    to_a_node 'Make the cluster' 2
    talosctl validate --strict --mode metal --config "$work/site/controlplane.yaml"
    mapfile -t configured < <(awk '$1 == "image:" { print $2 }' "$work"/site/{controlplane,worker}.yaml)
    ((${#configured[@]})) || fail "the machine configurations name no image"

    installer=metal-installer/$(digest "$work/site/storage.yaml"):$TALOS
    open_containerd
    if pull "$CACHE/$installer"; then fail "containerd needs no mirror, so this proves nothing"; fi
    configure_containerd
    pulls "$CACHE/$installer" "factory.talos.dev/$installer"
    close_containerd
    a_new_node_pulls "$MONTH" "${configured[@]}"
    at_site '5. Upgrade Kubernetes, and only then remove last month' 2
    identical "$work/site/shop-1.0.0.tgz" "$work/shop-1.0.0.tgz" "the chart that Helm pulled"
    same "$(at_site 'When something is missing' 1)" "" "what the site missed"
    SCHEMATIC=$(digest "$work/site/standard.yaml") page=$PWD/docs/reference/bundles.md at_site 'The bundle' 1
    passed "in the first month, containerd and Helm pull all that the configurations, talosctl and the workloads name"
}

# later_month N
later_month() {
    local last=$MONTH prune=('5. Upgrade Kubernetes, and only then remove last month' 1)
    publishers offer_a_release "$1"
    month "$1"
    deliver
    if "$CACHE_BIN" seed -f "$work/site/$last.lock" --dry-run --offline >/dev/null 2>&1; then
        fail "last month's lock passes, though the application's tag has moved"
    fi
    to_a_node '4. Upgrade each node' 1
    if FAILING_COMMAND=upgrade-k8s to_a_node "${prune[@]}" 2>/dev/null; then fail "the checklist goes on past a failure"; fi
    serves_flannel_of "$last" || fail "the running Flannel was deleted before upgrade-k8s"
    to_a_node "${prune[@]}" >"$work/prune.log" 2>&1
    if serves_flannel_of "$last"; then fail "prune left last month's Flannel"; fi
    a_new_node_pulls "$MONTH"
    passed "$MONTH arrives, and prune frees $last only after upgrade-k8s"
}

check_a_miss_is_delivered() {
    answers 404 "$cache/v2/${forgotten/://manifests/}" || fail "the site has an image that nobody listed"
    at_site 'When something is missing' 1 | grep metrics-server | sed 's/^/  - /' >>"$work/connected/workloads.yaml"
    publishers offer $forgotten
}

check_the_gates() {
    MONTH=unsigned
    publishers push_image "${shop#*/}" 9
    if (TALOS_IMAGE_CACHE_TAG_TTL=0s connected '1. Download and pack' 1) >"$work/unsigned.log" 2>&1; then fail "an unsigned image was packed"; fi
    grep -q 'shop.*has no signature' "$work/unsigned.log" || fail "the month failed for another reason"
    [[ ! -e $work/connected/$MONTH.tar ]] || fail "the checklist goes on past a failure"

    stop_cache
    cp "$work/site/${months[0]}.tar" "$work/site/$MONTH.tar"
    cp "$work/site/${months[1]}.tar.sig" "$work/site/$MONTH.tar.sig"
    if (at_site '3. Import and check' 1) >"$work/unsigned.log" 2>&1; then fail "the approver's key holds only while the server runs"; fi
    grep -q 'signature does not match' "$work/unsigned.log" || fail "the import failed for another reason"
    passed "an unsigned image stops the checklist, and an unsigned bundle is refused with the server stopped"
}

site() {
    local directory
    ip link set lo up
    begin
    export HOME=$work
    answers 000 "$factory/" || fail "the site can reach the factory"
    ln --symbolic "$1/factory" "$work"
    cp --archive /etc "$work/etc"
    mount --bind "$work/etc" /etc
    for directory in /usr/local/bin /var/lib; do mount --types tmpfs scratch $directory; done
    name_the_cache 127.0.0.1
    # shellcheck disable=SC2317 # `finish` calls it, before it removes the file that is mounted on.
    tidy() { umount /etc/hosts; }
    open_page
    describe_the_site "$work/connected"
    python3 tests/real/support/keyless.py root "$work/sigstore"
    cp "$work/sigstore/trusted_root.json" "$work/connected"
    # The months pass in seconds.
    export TALOS_IMAGE_CACHE_TAG_TTL=0s

    install_the_program
    publishers offer_the_chart
    publishers offer_a_release 0
    month 0
    first_month
    later_month 1
    check_a_miss_is_delivered
    later_month 2
    LAST=${months[1]} to_a_node 'Roll back' 1 >"$work/rollback.log" 2>&1
    a_new_node_pulls "${months[1]}" $forgotten
    passed "a rollback brings last month's Talos back, and leaves the application alone"
    check_the_gates

    (($(block_lines | grep -cP '^\d\. .*\ttalos-image-cache ') <= 8)) || fail "a month takes more than eight commands"
    # pxe.sh runs those.
    same "$(unused_blocks | grep -v '^Boot a blank machine')" "" "blocks of the page that did not run"
}

if (($#)); then
    "$@"
else
    prepare docker-registry skopeo crane jq oras zstd talosctl helm openssl containerd ctr nsenter setpriv
    open_registry
    open_factory
    unshare --net "$script" site "$work"
fi
