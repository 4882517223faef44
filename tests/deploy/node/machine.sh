# shellcheck shell=bash
# A one-node cluster in namespaces and cgroups of its own. It changes none of the machine's settings, and has no way out.
# shellcheck disable=SC2154 # $work and $pid are lib.sh's.

node_ip=10.10.0.1
pod_range=10.244.0.0/24
cgroups=()

has_cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

make_cgroups() {
    local controller path group file
    if has_cgroup_v2; then
        # Our own group has processes, so it cannot have limited children.
        cgroups=("/sys/fs/cgroup/node-$$")
        mkdir "${cgroups[0]}"
        return
    fi
    while IFS=: read -r _ controller path; do
        controller=${controller#name=}
        group=/sys/fs/cgroup/${controller:-unified}${path%/}/node-$$
        [[ -d ${group%/*} ]] || continue
        mkdir "$group"
        cgroups+=("$group")
        if [[ $controller == cpuset ]]; then
            for file in cpuset.cpus cpuset.mems; do cat "$group/../$file" >"$group/$file"; done
        fi
    done </proc/self/cgroup
}

remove_cgroups() {
    local group
    for group in "${cgroups[@]}"; do
        [[ ! -d $group ]] || find "$group" -depth -type d -exec rmdir {} + || return
    done
}

make_pause_image() (
    keep_images_in "$work"
    container=$(buildah from scratch)
    buildah add "$container" "$(command -v busybox)" /busybox
    buildah config --entrypoint '["/busybox", "sh", "-c", "trap exit TERM; /busybox sleep 9999999 & wait"]' "$container"
    buildah commit --rm "$container" "docker-archive:$work/pause.tar:localhost/pause:1"
)

# run_in_a_machine COMMAND...: as the first process of new namespaces, so that its exit ends every other process, mount and link.
run_in_a_machine() {
    # shellcheck disable=SC2317 # `finish` calls it.
    tidy() {
        [[ -z ${machine:-} ]] || kill -KILL "$machine"
        (eventually "the node's cgroups to empty" remove_cgroups)
    }
    local status=0
    make_pause_image >"$work/pause.log" 2>&1
    rm "$work/pause.log"
    make_cgroups
    # Only the child joins the groups: under cgroup v2, an `unshare` that waited in one would keep it from having limited children.
    # shellcheck disable=SC2016 # For the inner shell.
    NODE_DIR=$work unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
        sh -ec 'for group in $0; do echo 0 >"$group/cgroup.procs"; done; exec unshare --cgroup "$@"' "${cgroups[*]}" "$@" &
    machine=$!
    wait "$machine" || status=$?
    machine=
    return "$status"
}

mount_cgroups() {
    local controller controllers
    if has_cgroup_v2; then
        mount -t sysfs -o ro sysfs /sys
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        mkdir /sys/fs/cgroup/init
        echo 1 >/sys/fs/cgroup/init/cgroup.procs
        sed 's/[^ ]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
        return
    fi
    mapfile -t controllers < <(cut -d : -f 2 /proc/self/cgroup | grep .)
    mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for controller in "${controllers[@]}"; do
        mkdir "/sys/fs/cgroup/${controller#name=}"
        mount -t cgroup -o "${controller/name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
    done
}

# Private copies of all that a node writes to. Of the kernel's settings, only this network's stay writable.
make_mounts_private() {
    local setting copy file
    mount -t tmpfs tmpfs /run
    mount --bind "$work/lib" /var/lib
    mount --bind "$work/log" /var/log
    mount_cgroups
    mount --bind /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,ro /proc/sys
    # The kubelet insists on writing these.
    for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} kernel/keys/root_max{keys,bytes}; do
        copy=$work/sysctl/${setting//\//.}
        cat "/proc/sys/$setting" >"$copy"
        mount --bind "$copy" "/proc/sys/$setting"
    done
    echo "nameserver $node_ip" >"$work/resolv.conf"
    printf '127.0.0.1 localhost\n%s node\n' $node_ip >"$work/hosts"
    for file in resolv.conf hosts; do mount --bind "$work/$file" "/etc/$file"; done
    mount --make-rshared /
}

# The default route leads to a link whose other end is here too, so nothing leaves.
make_network() {
    local link
    hostname node
    ip link add node0 type veth peer name node1
    for link in lo node0 node1; do ip link set $link up; done
    ip address add $node_ip/24 dev node0
    ip route add default dev node0
    echo 1 >/proc/sys/net/ipv4/ip_forward
    [[ -d /proc/sys/net/bridge ]] || fail "Services need the kernel module br_netfilter; load it and run this again"
    echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}

write_settings() {
    make_certificate "$work/api" "IP:127.0.0.1,IP:$node_ip"
    echo 'test-token,admin,admin,system:masters' >"$work/tokens"
    install --mode 600 /dev/stdin "$KUBECONFIG" <<END
apiVersion: v1
kind: Config
current-context: node
contexts: [{name: node, context: {cluster: node, user: admin}}]
clusters: [{name: node, cluster: {server: "https://$node_ip:6443", certificate-authority: $work/api.crt}}]
users: [{name: admin, user: {token: test-token}}]
END
    cat >"$work/cni/bridge.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "ranges": [[{"subnet": "$pod_range"}]]}}]}
END
    # Without CAP_SYS_RESOURCE nothing may lower its OOM score or raise its limits, so nothing is told to.
    cat >"$work/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:1"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = {bin_dir = "/usr/lib/cni", conf_dir = "$work/cni"}
  registry = {config_path = "$work/certs.d"}
END
    cat >"$work/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
clusterDNS: [$node_ip]
clusterDomain: cluster.local
resolvConf: ""
# A changed Secret reaches its pods at the next sync, which is otherwise a minute away.
syncFrequency: 3s
volumePluginDir: $work/plugins
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 1Gi, imagefs.available: 1Gi}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
END
}

# daemon PROGRAM ARGUMENT...
daemon() { background "$1" "$@"; }

start_components() {
    local image
    daemon etcd --data-dir "$work/etcd" --unsafe-no-fsync
    daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $node_ip --token-auth-file "$work/tokens" \
        --tls-cert-file "$work/api.crt" --tls-private-key-file "$work/api.key" --service-cluster-ip-range 10.96.0.0/16 \
        --service-account-issuer https://localhost --service-account-key-file "$work/api.crt" \
        --service-account-signing-key-file "$work/api.key" --kubelet-preferred-address-types InternalIP
    daemon containerd --config "$work/containerd.toml"
    eventually containerd ctr version
    for image in "$work/pause.tar" "$CACHE_IMAGE"; do ctr --namespace k8s.io images import "$image" >/dev/null; done
    eventually "the API server" kubectl get --raw /readyz

    daemon kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --root-ca-file "$work/api.crt" \
        --service-account-private-key-file "$work/api.key" --flex-volume-plugin-dir "$work/plugins"
    daemon kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
    daemon kubelet --config "$work/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip $node_ip
    daemon kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode iptables --cluster-cidr $pod_range --oom-score-adj 0 \
        --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
    daemon dnsmasq --keep-in-foreground --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ --addn-hosts="$work/dns" \
        --listen-address=$node_ip --bind-interfaces --user=root --pid-file=
    dnsmasq=$pid
    background names python3 tests/deploy/node/names.py "https://$node_ip:6443" "$work/api.crt" test-token "$work/dns/services" "$dnsmasq"
}

# name_host NAME ADDRESS: for pods and the node alike.
name_host() {
    echo "$2 $1" >"$NODE_DIR/dns/$1"
    kill -HUP "$dnsmasq"
}

# The kinds that the chart can make objects of, without their operators.
define_foreign_kinds() {
    define_kind monitoring.coreos.com v1 ServiceMonitor servicemonitors Namespaced
    define_kind monitoring.coreos.com v1 PrometheusRule prometheusrules Namespaced
    define_kind cilium.io v2 CiliumClusterwideNetworkPolicy ciliumclusterwidenetworkpolicies Cluster
    define_kind cdi.kubevirt.io v1beta1 DataVolume datavolumes Namespaced
    kubectl wait --for condition=Established customresourcedefinitions --all
}

# Run by the machine's first process.
boot_the_node() {
    work=$NODE_DIR
    export KUBECONFIG=$work/kubeconfig HOME=$work/home
    unset "${!HTTP@}" "${!http@}" "${!AWS_@}" "${!HELM_@}" "${!TALOS_IMAGE_CACHE_@}" ALL_PROXY all_proxy
    mkdir "$work"/{home,lib,log,cni,sysctl,dns,certs.d,volumes}
    make_mounts_private
    make_network
    write_settings
    start_components
    define_foreign_kinds >/dev/null
    eventually "the node" kubectl wait --for condition=Ready node/node
    # `tenant` stands for the namespaces that the cache's clients are in.
    make_namespace tenant
    # A failure shows the logs in $work, and from here on these would bury the scenarios' own.
    mkdir "$work/components"
    mv "$work"/*.log "$work/components"
    passed "a node of Kubernetes $(kubernetes_version) is ready after $SECONDS s"
}
