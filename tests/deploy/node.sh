#!/bin/bash
# node.sh [SCENARIO...]: runs the chart and the image in $CACHE_IMAGE on a real one-node Kubernetes cluster.
# Scenarios that are joined by commas run at the same time. With none named, all run.
# shellcheck source=tests/deploy/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=tests/deploy/cluster.sh
source tests/deploy/cluster.sh
# shellcheck source=tests/deploy/node/machine.sh
source tests/deploy/node/machine.sh
# shellcheck source=tests/deploy/node/lib.sh
source tests/deploy/node/lib.sh
for file in tests/deploy/node/scenarios/*.sh; do
    # shellcheck source=/dev/null
    source "$file"
done

variants=$(basename --suffix .yaml tests/deploy/variants/*.yaml | sed 's/^/variant:/' | paste -s -d ,)
# `claim` times an outage, so it has the machine to itself.
rounds=('guide,numeric-namespace,admission,offline,budget' claim 'empty-dir,replicas,secrets,bucket' "peers${LAST_RELEASE_BIN:+,last-release}" "$variants")
((!$#)) || rounds=("$@")

if [[ -z ${NODE_DIR:-} ]]; then
    for name in $(tr , " " <<<"${rounds[*]}"); do
        declare -F "$(function_of "$name")" >/dev/null || fail "there is no scenario $name in tests/deploy/node/scenarios"
    done
    need etcd kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl helm containerd ctr runc iptables dnsmasq \
        /usr/lib/cni/bridge buildah busybox crane docker-registry minio promtool htpasswd openssl jq curl xz python3 ip ss unshare
    need_binary
    need_image
    begin
    run_in_a_machine "$script" "$@"
else
    boot_the_node
    run_rounds "${rounds[@]}"
fi
