# shellcheck shell=bash
# Certificates, the network, etcd, the API server and its controllers.

readonly NEW_KEY=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 365)

make_ca() {
    openssl req -x509 "${NEW_KEY[@]}" -subj "/CN=test-cluster-$1" \
        -addext keyUsage=critical,keyCertSign,digitalSignature \
        -keyout "$DIR/pki/$1.key" -out "$DIR/pki/$1.crt" 2>>"$DIR/logs/openssl.log"
}

# make_cert NAME CA SUBJECT [ALT_NAMES]
make_cert() {
    openssl req -x509 "${NEW_KEY[@]}" -subj "$3" -CA "$DIR/pki/$2.crt" -CAkey "$DIR/pki/$2.key" \
        -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
        -addext "subjectAltName=${4:-DNS:$1}" \
        -keyout "$DIR/pki/$1.key" -out "$DIR/pki/$1.crt" 2>>"$DIR/logs/openssl.log"
}

# make_user NAME SUBJECT [ALT_NAMES]: a certificate, and NAME.conf that logs in with it.
make_user() {
    make_cert "$1" ca "${@:2}"
    cat >"$DIR/$1.conf" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: test}}]
clusters:
- name: test
  cluster: {server: "https://$HOST_IP:6443", certificate-authority: "$DIR/pki/ca.crt"}
users:
- name: test
  user: {client-certificate: "$DIR/pki/$1.crt", client-key: "$DIR/pki/$1.key"}
END
}

make_credentials() {
    make_ca ca
    make_ca front-proxy-ca # lets extension API servers, such as metrics adapters, work
    make_cert front-proxy front-proxy-ca /CN=front-proxy
    make_cert apiserver ca /CN=kube-apiserver \
        "IP:$HOST_IP,IP:10.96.0.1,IP:127.0.0.1,DNS:kubernetes.default.svc"
    openssl genrsa -out "$DIR/pki/service-accounts.key" 2048 2>>"$DIR/logs/openssl.log"
    make_user admin /O=system:masters/CN=admin
    make_user controller-manager /CN=system:kube-controller-manager
    make_user scheduler /CN=system:kube-scheduler
    make_user proxy /CN=system:kube-proxy
}

# One bridge in a namespace of its own. Nothing links it to the host's network.
make_network() {
    ip netns add "$ID"
    ip -n "$ID" -batch - <<END
link set lo up
link add br0 type bridge
addr add $HOST_IP/24 dev br0
link set br0 up
END
    in_cluster sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
}

start_apiserver() {
    local pki=$DIR/pki api_flags=()
    # Without kubelets, new nodes would stay tainted not-ready.
    [[ ! -e $DIR/no-kubelets ]] || api_flags+=(--disable-admission-plugins=TaintNodesByCondition)
    daemon apiserver "$ID" kube-apiserver "${api_flags[@]}" \
        --etcd-servers=http://127.0.0.1:2379 \
        --advertise-address="$HOST_IP" --service-cluster-ip-range="$SERVICE_CIDR" \
        --tls-cert-file="$pki/apiserver.crt" --tls-private-key-file="$pki/apiserver.key" \
        --client-ca-file="$pki/ca.crt" --authorization-mode=Node,RBAC \
        --service-account-issuer=https://kubernetes.default.svc \
        --service-account-key-file="$pki/service-accounts.key" \
        --service-account-signing-key-file="$pki/service-accounts.key" \
        --kubelet-client-certificate="$pki/admin.crt" --kubelet-client-key="$pki/admin.key" \
        --kubelet-certificate-authority="$pki/ca.crt" --kubelet-preferred-address-types=InternalIP \
        --requestheader-client-ca-file="$pki/front-proxy-ca.crt" \
        --requestheader-allowed-names=front-proxy \
        --requestheader-username-headers=X-Remote-User \
        --requestheader-group-headers=X-Remote-Group \
        --requestheader-extra-headers-prefix=X-Remote-Extra- \
        --proxy-client-cert-file="$pki/front-proxy.crt" --proxy-client-key-file="$pki/front-proxy.key" \
        --enable-aggregator-routing
    wait_for "the API server" while_starting kube get --raw /readyz
}

start_control_plane() {
    local pki=$DIR/pki controller_flags=()
    read -ra controller_flags <<<"${TEST_CLUSTER_CONTROLLER_FLAGS:-}"
    # Without heartbeats, nodes would be declared unreachable and their pods evicted.
    [[ ! -e $DIR/no-kubelets ]] || controller_flags+=('--controllers=*,-node-lifecycle-controller')

    daemon etcd "$ID" etcd --data-dir "$DIR/etcd" --unsafe-no-fsync --logger zap \
        --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379 \
        --listen-peer-urls http://127.0.0.1:2380

    start_apiserver

    daemon controller-manager "$ID" kube-controller-manager "${controller_flags[@]}" \
        --kubeconfig="$DIR/controller-manager.conf" --leader-elect=false --secure-port=0 \
        --use-service-account-credentials --root-ca-file="$pki/ca.crt" \
        --service-account-private-key-file="$pki/service-accounts.key" \
        --flex-volume-plugin-dir="$DIR/volume-plugins"

    daemon scheduler "$ID" kube-scheduler \
        --kubeconfig="$DIR/scheduler.conf" --leader-elect=false --secure-port=0
}
