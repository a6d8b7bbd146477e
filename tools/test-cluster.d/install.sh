# shellcheck shell=bash
# Unpacking the programs and the base images.

# unpack_debs DEST PACKAGE...: unpack without installing, so that no service starts.
unpack_debs() {
    local dest=$1 downloads deb
    downloads=$(mktemp -d)
    (cd "$downloads" && apt-get -qq download "${@:2}" 2> >(grep -v unsandboxed >&2))
    mkdir -p "$dest"
    for deb in "$downloads"/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$dest"
    done
    rm -rf "$downloads"
}

# The packages that apt would install for PACKAGE... on an empty system.
deb_closure() {
    apt-get --simulate --no-install-recommends -o Dir::State::status=/dev/null \
        -o Dir::Cache::pkgcache= install "$@" | awk '$1 == "Inst" {print $2}'
}

# An empty root file system in which /bin, /lib and so on point into /usr.
new_rootfs() {
    local name
    mkdir -p "$1"/{etc,tmp,usr/{bin,sbin,lib,lib64}}
    chmod 1777 "$1/tmp"
    for name in bin sbin lib lib64; do ln -s "usr/$name" "$1/$name"; done
}

pack_layer() { tar -c -C "$1" --owner=0 --group=0 --numeric-owner -f "$2" .; }

# Each base is one layer: pause (catatonit), busybox, and Debian's Python with busybox.
build_bases() {
    local work=$1 root applet packages
    mkdir -p "$work/pause" "$TOOLS/layers"
    cp "$TOOLS/bin/catatonit" "$work/pause/"
    pack_layer "$work/pause" "$TOOLS/layers/pause.tar"

    new_rootfs "$work/busybox"
    new_rootfs "$work/python"
    mapfile -t packages < <(deb_closure python3)
    unpack_debs "$work/python" "${packages[@]}"
    rm -rf "$work"/python/usr/share/{doc,man,locale,info}
    ln -s python3 "$work/python/usr/bin/python"
    # Without byte code, every container would compile the standard library anew.
    chroot "$work/python" /usr/bin/python3 -m compileall -q /usr/lib

    for root in busybox python; do
        cp "$TOOLS/bin/busybox" "$work/$root/usr/bin/"
        for applet in $("$TOOLS/bin/busybox" --list); do
            [[ -e $work/$root/usr/bin/$applet || -L $work/$root/usr/bin/$applet ]] ||
                ln -s busybox "$work/$root/usr/bin/$applet"
        done
        echo 'root:x:0:0::/tmp:/bin/sh' >"$work/$root/etc/passwd"
        pack_layer "$work/$root" "$TOOLS/layers/$root.tar"
    done
}

# conda_prefix NAME PACKAGE...
conda_prefix() {
    micromamba create -q -y -p "$TOOLS/$1" --override-channels -c conda-forge "${@:2}" >/dev/null
}

install_kubernetes() {
    local name work=$TOOLS/work debs=$TOOLS/debian
    [[ $(cat "$TOOLS/installed" 2>/dev/null) != "$KUBERNETES_VERSION" ]] || return 0
    command -v micromamba >/dev/null || die "micromamba is needed"
    [[ -e $TOOLS/installed || -z $(ls -A "$TOOLS" 2>/dev/null) ]] ||
        die "$TOOLS is not empty and was not made by this script"
    rm -rf "${TOOLS:?}"/{bin,conda,debian,helm,layers,work}
    mkdir -p "$TOOLS/bin"
    : >"$TOOLS/installed"

    # Only these small command-line programs are installed system-wide.
    apt-cache show containerd >/dev/null 2>&1 || apt-get -qq update
    if ! hash ip iptables openssl 2>/dev/null; then
        DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install \
            --no-install-recommends iproute2 iptables openssl >/dev/null
    fi

    conda_prefix conda etcd runc kubernetes-{server,node,client}="$KUBERNETES_VERSION"
    for name in etcd runc kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl; do
        ln -s "../conda/bin/$name" "$TOOLS/bin/"
    done

    new_rootfs "$debs"
    unpack_debs "$debs" containerd containernetworking-plugins catatonit busybox-static
    for name in containerd containerd-shim-runc-v2 ctr catatonit busybox; do
        ln -s "../debian/usr/bin/$name" "$TOOLS/bin/"
    done

    build_bases "$work"
    rm -rf "$work"
    echo "$KUBERNETES_VERSION" >"$TOOLS/installed"
    say "installed Kubernetes $KUBERNETES_VERSION in $TOOLS"
}

# In a prefix of its own, so that a new Helm leaves running clusters alone.
install_helm() {
    [[ $(helm version --short 2>/dev/null) != "v$HELM_VERSION"* || ! -e $TOOLS/bin/helm ]] || return 0
    command -v micromamba >/dev/null || die "micromamba is needed"
    rm -rf "${TOOLS:?}/helm"
    conda_prefix helm "kubernetes-helm=$HELM_VERSION"
    ln -sf ../helm/bin/helm "$TOOLS/bin/"
    say "installed Helm $HELM_VERSION in $TOOLS"
}

cmd_install() {
    [[ $EUID -eq 0 ]] || die "must run as root"
    install_kubernetes
    install_helm
}
