#!/bin/bash
# A centre and a shop's two caches, by the commands of docs/guides/edge.md. Each of the shop's has a network namespace.
# shellcheck source=tests/real/support/images.sh
source "$(dirname "$0")/support/images.sh"
# shellcheck source=tests/real/support/page.sh
source tests/real/support/page.sh

page=$PWD/docs/guides/edge.md
password=open-sesame
vanilla=376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba
iso=/image/$vanilla/v1.12.6/metal-amd64.iso
till=registry.example.com/shop/till:stable
centre=10.77.0.1
declare -A address=([a]=10.77.0.2 [b]=10.77.0.3)

lay_the_network() {
    local name
    mount --types tmpfs scratch /run
    ip link add wan type bridge
    ip address add $centre/24 dev wan
    ip link set wan up
    for name in a b; do
        ip netns add $name
        ip link add "to-$name" master wan up type veth peer name eth0 netns $name
        ip -netns $name address add "${address[$name]}/24" dev eth0
        ip -netns $name link set eth0 up
        ip -netns $name link set lo up
    done
    cat >"$work/hosts" <<END
127.0.0.1 localhost
$centre central.example.com
${address[a]} cache.shop.lan cache-a.shop.lan
${address[b]} cache-b.shop.lan
END
    mount --bind "$work/hosts" /etc/hosts
}

# The shop's caches still reach each other.
cut_the_link() { ip address delete $centre/24 dev wan; }

in_the_shop() { ip netns exec b "$@"; }

shop_is_ready() { in_the_shop curl --fail --silent "http://$1:8080/readyz" >/dev/null; }

shop_has_the_new_till() {
    [[ $(in_the_shop crane digest --insecure "cache.shop.lan:8080/$till") == "$(crane digest "$registry/${till#*/}")" ]]
}

# The page plans for one release, whichever talosctl is installed.
plan_the_site() {
    publish /talosctl/v1.12.6/talosctl-linux-amd64 <<END
#!/bin/sh
$(command -v talosctl) "\$@" | sed 's/^Talos v.*/Talos v1.12.6/'
END
    TALOS_IMAGE_CACHE_UPSTREAM=$factory run_block "$work/centre" '1. Say what a site needs' 1
    sed -i "s|^registry: \[|&${till%%/*}, |" "$work/centre/site.yaml"
    echo "  - $till" >>"$work/centre/site.yaml"
}

publish_the_site() {
    local image seed=0
    noise 1 6 | publish $iso
    for image in $(sed -n 's/^  - "\?\([^ "]*\)"\?$/\1/p' "$work/centre/site.yaml") factory/metal-installer/$vanilla:v1.12.6; do
        PAYLOAD_MIB=1 push_image "${image#*/}" $((seed += 2))
    done
} >"$work/push.log" 2>&1

start_the_centre() {
    local section='2. Start the centre'
    printf '%s\n' $password $password | run_block "$work/centre" "$section" 1 setsid --wait >"$work/htpasswd.log" 2>&1
    make_certificate "$work/centre/central" DNS:central.example.com
    TALOS_IMAGE_CACHE_DATA_DIR=$work/centre/store TALOS_IMAGE_CACHE_UPSTREAM=$factory \
        TALOS_IMAGE_CACHE_REGISTRY="ghcr.io=http://$registry,registry.k8s.io=http://$registry,${till%%/*}=http://$registry" \
        background centre become "$work/centre" "$section" 2
}

# start_an_edge NAME SECTION
start_an_edge() {
    mkdir -p "$work/$1"
    cp "$work/centre/site.yaml" "$work/$1"
    echo "shop:$password" >"$work/$1/login"
    TALOS_IMAGE_CACHE_DATA_DIR=$work/$1/store TALOS_IMAGE_CACHE_UPSTREAM_CA_FILE=$work/centre/central.crt \
        background "edge-$1" become "$work/$1" "$2" 1 ip netns exec "$1"
}

prepare docker-registry crane jq talosctl htpasswd openssl ip setsid
mkdir "$work"/{bin,centre}
ln --symbolic "$CACHE_BIN" "$work/bin/talos-image-cache"
PATH=$work/bin:$PATH
export TALOS_IMAGE_CACHE_TAG_TTL=1s
lay_the_network
open_registry
open_factory
plan_the_site
publish_the_site

start_the_centre
start_an_edge a '3. Start the edge'
first_edge=$pid
eventually "the edge's first answer" answers 503 http://cache.shop.lan:8080/readyz
run_block "$work/a" '3. Start the edge' 2 >"$work/readyz.log" 2>&1
eventually "the edge" shop_is_ready cache.shop.lan
same "$(fetches $iso)" 1 "how often the factory was asked for the ISO"
passed "an edge takes the factory's files and every registry's images from the centre, by TLS and with a password"

PAYLOAD_MIB=1 push_image "${till#*/}" 100 >"$work/push.log" 2>&1
eventually "the moved tag" shop_has_the_new_till
passed "a moved tag reaches the edge with no restart"

cut_the_link
stop "$first_edge"
start_an_edge a '6. Add a second cache'
eventually "the restarted edge" shop_is_ready cache-a.shop.lan
run_block "$work/a" '5. Lose the link' 1 in_the_shop >"$work/probe.log"
shop_has_the_new_till || fail "the edge does not serve its tag with the link down"
passed "with the link down, the edge restarts and serves what it has"

start_an_edge b '6. Add a second cache'
eventually "the second cache" shop_is_ready cache-b.shop.lan
identical <(in_the_shop curl --fail --silent "http://cache-b.shop.lan:8080$iso") "$work/factory$iso" "the second cache's ISO"
passed "a second cache warms from the first, with the link still down"

# That block holds the chart's values.
same "$(unused_blocks | grep -vP '^3\. Start the edge\t3' || true)" "" "blocks of the page that did not run"
