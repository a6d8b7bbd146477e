# shellcheck shell=bash
# Nodes: bare API objects, or a kubelet and containerd in namespaces of their own.

# Nodes with nothing behind them. The scheduler needs only room and no taints.
create_node_objects() {
    local n
    for ((n = 1; n <= $1; n++)); do
        cat <<END
---
apiVersion: v1
kind: Node
metadata:
  name: node-$n
  labels:
    kubernetes.io/hostname: node-$n
    kubernetes.io/os: linux
    topology.kubernetes.io/zone: $(node_zone "$n")
status:
  capacity: {cpu: "64", memory: 256Gi, pods: "500"}
  allocatable: {cpu: "64", memory: 256Gi, pods: "500"}
  conditions: [{type: Ready, status: "True"}]
END
    done | kube create -f - >/dev/null
}

write_node_config() {
    local n=$1 home=$DIR/node-$1
    mkdir -p "$home"/{lib,log,cni}

    cat >"$home/containerd.toml" <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"] # it would create /opt/containerd
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:test"
  restrict_oom_score_adj = true # lowering the score needs CAP_SYS_RESOURCE
  disable_apparmor = true       # loading a profile would change the host
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$TOOLS/debian/usr/lib/cni"
  conf_dir = "$home/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  base_runtime_spec = "$home/spec.json"
END

    cat >"$home/cni/pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {
  "type": "host-local", "subnet": "10.244.$n.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END

    cat >"$home/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$DIR/pki/ca.crt"}}
tlsCertFile: "$DIR/pki/node-$n.crt"
tlsPrivateKeyFile: "$DIR/pki/node-$n.key"
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
# A full host disk must not evict pods or delete images that cannot be pulled again.
evictionHard: {memory.available: 50Mi}
imageGCHighThresholdPercent: 100
END

    cat >"$home/proxy.yaml" <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: "$DIR/proxy.conf"}
clusterCIDR: $POD_CIDR
oomScoreAdj: 0
# Zeroes leave the host-wide connection tracking settings alone.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
END
}

# Mount points of the cgroup hierarchies: one under cgroup v2, several under v1.
cgroup_mounts() { awk '$3 ~ /^cgroup2?$/ && $2 ~ "^/sys/fs/cgroup" {print $2}' /proc/mounts | sort -u; }

# Give node N a cgroup of its own in every hierarchy.
make_node_cgroups() {
    local mount group
    for mount in $(cgroup_mounts); do
        for group in "$mount/$ID" "$mount/$ID/node-$1"; do
            [[ ! -d $group ]] || continue
            mkdir "$group"
            if [[ -e $mount/cpuset.mems && ! -e $mount/cgroup.controllers ]]; then
                cat "$mount/cpuset.cpus" >"$group/cpuset.cpus" # empty at first under v1
                cat "$mount/cpuset.mems" >"$group/cpuset.mems"
            fi
        done
        delegate_controllers "$mount/$ID"
    done
}

# Under cgroup v2, a group must pass its controllers on to its children.
# This path is untested: the hosts that run the tests have their controllers under v1.
delegate_controllers() {
    [[ -e $1/cgroup.controllers ]] || return 0
    sed -E 's/([^ ]+)/+\1/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"
}

start_node() {
    local n=$1 address
    address=$(node_ip "$n")
    make_user "node-$n" "/O=system:nodes/CN=system:node:node-$n" "IP:$address"
    write_node_config "$n"
    make_node_cgroups "$n"

    ip netns add "$ID-node-$n"
    ip -n "$ID" -batch - <<END
link add node-$n type veth peer name eth0 netns $ID-node-$n
link set node-$n master br0 up
route add 10.244.$n.0/24 via $address
END
    ip -n "$ID-node-$n" -batch - <<END
link set lo up
addr add $address/24 dev eth0
link set eth0 up
route add default via $HOST_IP
END
    # Commands run by `exec` reach Services through the first node's kube-proxy.
    ((n > 1)) || ip -n "$ID" route add "$SERVICE_CIDR" via "$address"
    daemon "node-$n" "$ID-node-$n" "$SELF" --dir "$DIR" _node-enter "$n"
}

# Join the node's cgroups, then move into new namespaces. When the node's init is
# killed, the kernel ends every container and drops every mount made under it.
cmd_node_enter() {
    local mount
    for mount in $(cgroup_mounts); do echo $$ >"$mount/$ID/node-$1/cgroup.procs"; done
    exec unshare --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc \
        catatonit -- "$SELF" --dir "$DIR" _node-init "$1"
}

# Runs inside the node, where the kubelet and containerd can use their usual paths.
cmd_node_init() {
    local n=$1 home=$DIR/node-$1 hierarchies type target options setting
    echo "node-$n" >/proc/sys/kernel/hostname
    echo 1 >/proc/sys/net/ipv4/ip_forward
    mount --no-mtab -t tmpfs tmpfs /run

    # Mounted afresh, each cgroup hierarchy shows the node's own group as its root.
    hierarchies=$(awk '$3 ~ /^cgroup2?$/ && $2 ~ "^/sys/fs/cgroup" {print $3, $2, $4}' /proc/mounts | sort -u)
    umount --lazy /sys
    mount -t sysfs sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r type target options; do
        mkdir -p "$target"
        mount -t "$type" -o "$options" "$type" "$target"
    done <<<"$hierarchies"
    if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
        # Under v2, a group that has children may not hold processes itself.
        mkdir /sys/fs/cgroup/init
        echo 1 >/sys/fs/cgroup/init/cgroup.procs
        echo $$ >/sys/fs/cgroup/init/cgroup.procs
        # The `unshare` that waits for this node lives outside its pid namespace, and
        # is moved by start_nodes.
        wait_for "an empty root cgroup" delegate_controllers /sys/fs/cgroup
    fi

    mount --bind "$home/lib" /var/lib
    mount --bind "$home/log" /var/log

    # The kubelet overwrites these host-wide settings unless they already hold the
    # values it wants. Show it read-only files that do.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        target=${setting%=*}
        echo "${setting#*=}" >"/run/${target##*/}"
        mount --bind -o ro "/run/${target##*/}" "/proc/sys/$target"
    done
    mount --make-rshared / # shared only within this node

    local share='"destination": "/share", "type": "bind", "options": ["bind", "ro"]'
    ctr oci spec | sed -e "s|\"mounts\": \[|&{\"source\": \"$DIR/share\", $share},|" \
        -e "s|: 1024|: $(ulimit -Hn)|" >"$home/spec.json" # the limit on open files
    containerd --config "$home/containerd.toml" >"$DIR/logs/node-$n-containerd.log" 2>&1 &
    wait_for containerd ctr version
    for target in "$DIR"/images/*.tar; do ctr -n k8s.io images import "$target"; done

    kube-proxy --config "$home/proxy.yaml" >"$DIR/logs/node-$n-proxy.log" 2>&1 &
    exec kubelet --config "$home/kubelet.yaml" --kubeconfig "$DIR/node-$n.conf" \
        --node-ip "$(node_ip "$n")" --node-labels "topology.kubernetes.io/zone=$(node_zone "$n")"
}

# Whether N nodes are Ready and free of taints.
nodes_ready() {
    local format='{range .items[*]}{.status.conditions[?(@.type=="Ready")].status}{.spec.taints}{"\n"}{end}'
    [[ $(kube get nodes -o "jsonpath=$format" | grep -cx True) -eq $1 ]]
}

start_nodes() {
    local n pid
    mkdir -m 755 "$DIR"/{images,share}
    ENTRYPOINT='["/catatonit", "-P"]' make_image "$DIR/images/pause.tar" localhost/pause:test @pause
    make_image "$DIR/images/busybox.tar" localhost/busybox:test @busybox
    make_image "$DIR/images/python.tar" localhost/python:test @python
    for ((n = 1; n <= $1; n++)); do
        start_node "$n"
        if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
            wait_for "node-$n" test -d "/sys/fs/cgroup/$ID/node-$n/init"
            read -r pid _ <"$DIR/pids/node-$n"
            echo "$pid" >"/sys/fs/cgroup/$ID/node-$n/init/cgroup.procs"
        fi
    done
}
