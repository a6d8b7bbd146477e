# The demo's job: solve.sh MESH SECONDS-PER-STEP. One mesh fails, so that there is one to retry.
echo "reading $1"
for step in 1 2 3; do
    sleep "$2"
    if [ "$1" = bridge-3.mesh ]; then
        echo "$1 has a hole" >&2
        exit 1
    fi
    echo "step $step: the residual is 1e-$((step * 2))"
done
echo converged
