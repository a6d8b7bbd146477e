"""Pods, Jobs, StatefulSets and Deployments that Ebbtide creates."""

import json
from http.client import HTTPConnection

import pytest

from tests.support.pods import RUN, WORKER, tell
from tests.support.waiting import until

KINDS = "pods,jobs,statefulsets,deployments,replicasets,podtemplates,poddisruptionbudgets"


@pytest.mark.parametrize("shape", ["pod", "job", "deployment", "statefulset"])
def test_a_held_pod_outlives_scale_in_an_update_and_its_pools_removal(pool, shape):
    bystander = {"name": "c", "image": "localhost/busybox:test", "command": ["sleep", "600"]}
    pool.create(shape=shape)
    pool.up()
    held, _ = pool.grow(2)
    assert tell(held, "hold") == "done"
    pool.load(1)
    pool.settles_at({held["id"]: "ready"})
    uid = pool.cluster.get("pod", held["id"])["metadata"]["uid"]

    pool.create(shape=shape, env={"VERSION": "2"})
    pool.project.wait_for(1, state="draining", id=held["id"])
    assert tell(held, "hold") == "draining"
    assert pool.cluster.get("pod", held["id"])["metadata"]["uid"] == uid
    tell(held, "drop")
    until(lambda: uid not in json.dumps(pool.cluster.get("pods")))
    [new] = until(
        lambda: [w for w in pool.project.workers(state="ready") if w["host"] != held["host"]]
    )
    assert pool.cluster.kubectl("exec", new["id"], "--", "sh", "-c", "echo $VERSION") == "2\n"

    tell(new, "hold")
    lookalike = pool.cluster.get("pod", new["id"])["metadata"]["labels"]
    labels = {key: value for key, value in lookalike.items() if key == "ebbtide/pool"}
    head = {"name": "bystander", "labels": labels}
    pool.cluster.apply(
        {"apiVersion": "v1", "kind": "Pod", "metadata": head, "spec": {"containers": [bystander]}}
    )
    pool.project.write("pools: {}")
    pool.project.wait_for(1, state="draining", holds=["work"])
    tell(new, "drop")
    until(lambda: pool.cluster.kubectl("get", KINDS, "-oname").split() == ["pod/bystander"])


def test_a_held_pod_is_protected_from_eviction_until_its_hold_ends(pool):
    pool.create()
    pool.up()
    [worker] = pool.grow(1)

    def annotations():
        return pool.cluster.get("pod", worker["id"])["metadata"]["annotations"]

    before = annotations()
    assert pool.evict(worker["id"])
    tell(worker, "hold")
    until(lambda: not pool.evict(worker["id"]))
    assert annotations()["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert annotations()["karpenter.sh/do-not-disrupt"] == "true"
    tell(worker, "drop")
    until(lambda: pool.evict(worker["id"]))
    assert annotations() == before


def test_an_annotation_is_a_hold_and_decisions_are_events(pool):
    pool.create()
    pool.up()
    _, newest = pool.grow(2)
    pool.cluster.kubectl("annotate", "pod", newest["id"], "ebbtide/hold=a migration")
    pool.project.wait_for(1, holds=["annotation"])
    pool.load(0)
    pool.settles_at({newest["id"]: "draining"})
    pool.says("it holds annotation (a migration")
    until(
        lambda: (
            "ebbtide/draining" in pool.cluster.get("pod", newest["id"])["metadata"]["annotations"]
        )
    )
    assert pool.project.run("logs", "p", newest["id"]) == "hello from 1\n"
    cursor = pool.project.client.logs("p", newest["id"])["cursor"]
    assert pool.project.client.logs("p", newest["id"], cursor=cursor)["text"] == ""
    pool.cluster.kubectl("annotate", "pod", newest["id"], "ebbtide/hold-")
    pool.settles_at({})
    events = {e["reason"]: e["message"] for e in pool.cluster.get("events")}
    assert events["ScaleOut"].startswith("Pool p: 0 to 2. Rule load reads 2")
    assert events["ScaleIn"].startswith("Pool p: 2 to 0.")


@pytest.mark.parametrize(
    "probe", ["/busy", {"run": "wget -qO- http://127.0.0.1:$PORT/busy"}], ids=["http", "command"]
)
def test_a_busy_probe_is_a_hold(pool, probe):
    pool.create(busy_probe=probe)
    pool.up()
    [worker] = pool.grow(1)
    tell(worker, "busy=yes")
    pool.load(0)
    pool.says("it holds busy_probe (busy")
    assert pool.pods() == {worker["id"]}
    tell(worker, "busy=no")
    pool.settles_at({})


def test_a_pod_that_finishes_on_sigterm_gets_its_time_and_no_more(pool):
    pool.create(busy_probe="/busy", finishes_on_sigterm=True, stop_timeout=1, env={"STUBBORN": "1"})
    pool.up()
    [worker] = pool.grow(1)
    tell(worker, "busy=yes")
    pool.load(0)
    until(lambda: "SIGTERM" in pool.project.client.logs("p", worker["id"])["text"])
    assert pool.cluster.get("pod", worker["id"])["metadata"]["deletionGracePeriodSeconds"] > 86400
    tell(worker, "busy=no")
    pool.settles_at({})


@pytest.mark.parametrize(
    ("run", "signal", "other"),
    [
        (RUN, "SIGINT", "SIGTERM"),
        ('while :; do python -c "$WORKER" | cat; done', "SIGTERM", "SIGINT"),
    ],
    ids=["program", "shell"],
)
def test_a_pod_gets_its_stop_signal_and_is_not_killed_on_a_timer(pool, run, signal, other):
    pool.create(run=run, stop_signal=signal, env={"STUBBORN": "1", "WORKER": WORKER})
    pool.up()
    [worker] = pool.grow(1)
    pool.load(0)
    until(lambda: signal in pool.project.client.logs("p", worker["id"])["text"])
    assert pool.cluster.get("pod", worker["id"])["metadata"]["deletionGracePeriodSeconds"] > 86400
    assert other not in pool.project.client.logs("p", worker["id"])["text"]
    tell(worker, "crash")
    pool.settles_at({})


def test_only_a_pods_own_genuine_token_takes_its_hold(pool):
    pool.create()
    pool.up()
    [worker] = pool.grow(1)
    token = tell(worker, "token")

    def status(method, path, token):
        connection = HTTPConnection(pool.address, timeout=30)
        connection.request(method, path, headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().status

    unbound = pool.cluster.kubectl("create", "token", "default", "--audience=ebbtide").strip()
    bound = ("--bound-object-kind=Pod", f"--bound-object-name={worker['id']}")
    for_another = pool.cluster.kubectl(
        "create", "token", "default", "--audience=vault", *bound
    ).strip()
    missigned = f"{token.rpartition('.')[0]}.{unbound.rpartition('.')[2]}"
    assert [status("PUT", "/v1/holds/x", each) for each in (unbound, for_another, missigned)] == [
        401
    ] * 3
    assert (status("PUT", "/v1/holds/x", token), status("GET", "/v1/pools", token)) == (200, 403)
    assert pool.project.workers()[0]["holds"] == ["x"]


def test_a_crash_shows_its_code_and_output(pool):
    pool.create(
        run='cd /tmp && sh -c "echo no $(echo luck) in $$ >&2; exit 7"',
        readiness_probe=None,
        min_replicas=1,
    )
    pool.up()
    said = pool.says("exited with code 7")
    assert "no luck in" in said
    assert "$" not in said


def test_what_keeps_pods_from_running_is_shown_and_they_can_be_withdrawn(pool):
    pool.project.write(f"""
        backend: kubernetes
        profiles:
          gpu: {{executor: {{cores: 0.5, memory: 100m, resources: {{gpu: 1}}}}}}
        pools:
          p:
            image: {pool.cluster.image()}
            profile: gpu
            busy_probe: /busy
            max_replicas: 1
            downscale_delay: 0
            rules: [{{type: event, name: load, target: 1}}]
    """)
    pool.up()
    pool.load(1)
    pool.says("Insufficient nvidia.com/gpu")
    assert "cannot be scheduled" in pool.project.run("status")
    pool.load(0)
    pool.settles_at({})

    pool.create(image="localhost/absent:1")
    until(lambda: "reloaded" in pool.project.log)
    pool.load(1)
    pool.says("its image localhost/absent:1 cannot be pulled")
    pool.create()
    pool.project.wait_for(1, state="ready")
    pool.project.wait_for(1)


@pytest.mark.parametrize("shape", ["pod", "job", "deployment", "statefulset"])
def test_a_quotas_refusal_is_shown(pool, shape):
    pool.cluster.kubectl("create", "quota", "small", "--hard=pods=1")
    until(lambda: pool.cluster.get("quota", "small").get("status", {}).get("used"))
    pool.create(shape=shape)
    pool.up()
    pool.load(3)
    pool.says("exceeded quota: small")
    pool.load(0)
    pool.settles_at({})
    until(lambda: not pool.project.client.pool("p")["problems"])
    until(lambda: not pool.cluster.get("jobs"))


def test_a_dry_run_writes_nothing(pool):
    pool.create(min_replicas=2)
    pool.up("--dry-run")
    until(lambda: pool.project.client.pool("p")["desired"] == 2)
    assert pool.project.stop() == 0
    assert pool.cluster.kubectl("get", f"{KINDS},events", "-oname") == ""
