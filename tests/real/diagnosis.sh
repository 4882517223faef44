#!/bin/bash
# Whether `report` names who was slow, and at what rate, over links that tc has narrowed.
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/../deploy/lib.sh"

need_binary
need python3 tc
isolate "$@"
begin

# Packets of a real link's size, so that windows open and close as they do on one.
ip link set lo mtu 1500
tc qdisc add dev lo root handle 1: htb

# narrow N RATE: limits what is sent to 127.0.0.N.
narrow() {
    tc class add dev lo parent 1: classid "1:$1" htb rate "$2" burst 16k cburst 16k quantum 1514
    tc qdisc add dev lo parent "1:$1" bfifo limit 128k
    tc filter add dev lo parent 1: protocol ip u32 match ip dst "127.0.0.$1/32" flowid "1:$1"
}
narrow 11 1mbit
for client in 12 13 14 15; do narrow "$client" 8mbit; done

CACHE_BIN=$CACHE_BIN python3 -u -B tests/real/diagnosis/checks.py "$work"
