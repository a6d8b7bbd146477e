# shellcheck shell=bash
# Assembling images without a container engine, and importing them.

# make_image OUTPUT NAME LAYER...: write an image archive in Docker's format.
make_image() {
    local output=$1 name=$2 work layer count=0 files='' digests='' arch
    work=$(mktemp -d -p "$DIR")
    for layer in "${@:3}"; do
        count=$((count + 1))
        if [[ $layer == @* && -f $TOOLS/layers/${layer#@}.tar ]]; then
            ln -s "$TOOLS/layers/${layer#@}.tar" "$work/$count.tar"
        elif [[ -d $layer ]]; then
            pack_layer "$layer" "$work/$count.tar"
        else
            rm -rf "$work"
            die "not a directory or a known base: $layer"
        fi
        files+="\"$count.tar\","
        digests+="\"sha256:$(openssl dgst -sha256 -r "$work/$count.tar" | cut -d' ' -f1)\","
    done
    arch=$(dpkg --print-architecture)
    cat >"$work/config.json" <<END
{"architecture": "$arch", "os": "linux",
 "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Entrypoint": ${ENTRYPOINT:-null}},
 "rootfs": {"type": "layers", "diff_ids": [${digests%,}]}}
END
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [${files%,}]}]" \
        >"$work/manifest.json"
    (cd "$work" && tar -c --dereference -f "$output" -- *)
    rm -rf "$work"
}

cmd_load_image() {
    local archive node pid imports=()
    require_up
    [[ -e $DIR/pids/node-1 ]] || die "this cluster was started without --kubelet"
    if (($# == 1)) && [[ -f $1 ]]; then
        archive=$1
    elif (($# > 1)); then
        [[ $1 =~ ^[a-z0-9][a-z0-9._/-]*:[A-Za-z0-9._-]+$ ]] || die "expected NAME:TAG, got: $1"
        archive=$(mktemp -p "$DIR")
        make_image "$archive" "$@"
    else
        die "usage: load-image ARCHIVE | load-image NAME LAYER..."
    fi
    for node in "$DIR"/pids/node-*; do
        in_node "${node##*-}" ctr -n k8s.io images import - <"$archive" >/dev/null &
        imports+=($!)
    done
    for pid in "${imports[@]}"; do wait "$pid"; done
    (($# == 1)) || rm -f "$archive"
}
