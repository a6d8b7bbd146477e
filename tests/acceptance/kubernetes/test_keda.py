"""Pools behind KEDA, on a real API server. The tests play KEDA and its HPA."""

import json
import shutil
import signal
from pathlib import Path

import grpc
import pytest

from tests.keda import crds
from tests.keda.client import DistantKeda
from tests.support.pods import RUN, tell
from tests.support.servers import free_port
from tests.support.waiting import until

COST = "controller.kubernetes.io/pod-deletion-cost"
LOAD = [{"type": "event", "name": "load", "target": 1}]
PROMETHEUS = {"trigger": "prometheus", "server": "http://prometheus.test:9090"}
WAIT = ["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.1; done"]


class Behind:
    def __init__(self, pool):
        self.pool, self.cluster, self.client = pool, pool.cluster, pool.project.client
        self.address = f"{self.cluster.host}:{free_port(self.cluster.host)}"
        pool.project.environment["EBBTIDE_IMAGE"] = self.cluster.image(bare=True)
        crds.install(self.cluster)

    def write(self, **keys):
        pool = {"max_replicas": 4, "downscale_delay": 0, **keys}
        self.pool.project.write(json.dumps({"backend": "keda", "pools": {"p": pool}}))

    def up(self):
        self.pool.up("--keda-listen", self.address)

    def one(self, kind, condition=bool):
        """Waits until there is one object of this kind, and its spec meets the condition."""

        def found():
            things = self.cluster.get(kind)
            return len(things) == 1 and condition(things[0]["spec"]) and things[0]

        return until(found)

    def trigger(self, thing):
        return DistantKeda(thing["spec"]["triggers"][0]["metadata"])

    def scale(self, thing, count):
        """Does what the HPA would, once the scaler gives this count."""
        with self.trigger(thing) as keda:
            keda.reads(count)
        self.set_count(thing, count)

    def set_count(self, thing, count):
        target = thing["spec"]["scaleTargetRef"]
        self.cluster.kubectl("scale", target["kind"], target["name"], f"--replicas={count}")

    def start_job(self, thing):
        """As KEDA makes one."""
        head = thing["metadata"]
        owner = {key: thing[key] for key in ("apiVersion", "kind")}
        owner |= {"name": head["name"], "uid": head["uid"], "controller": True}
        metadata = {"generateName": f"{head['name']}-", "labels": head["labels"]}
        job = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {**metadata, "ownerReferences": [{**owner, "blockOwnerDeletion": True}]},
            "spec": thing["spec"]["jobTargetRef"],
        }
        self.cluster.kubectl("create", "-f", "-", input=json.dumps(job))

    def submit(self, count, project='Flügel "2"/a', **keys):
        job = {"project": project, "task_definition": "t", "command": WAIT, **keys}
        return self.client.submit([job] * count)

    def finish(self, id):
        self.cluster.kubectl("exec", self.client.job(id)["worker"], "--", "sh", "-c", ": >/tmp/go")
        assert self.client.wait([id]) == {id: "succeeded"}
        assert self.client.job(id)["attempts"] == 1

    def leaves_nothing(self, *kinds):
        self.pool.project.write("pools: {}")
        until(lambda: self.client.pools() == [] and not self.cluster.get(",".join(kinds)))


@pytest.fixture
def behind(pool):
    return Behind(pool)


def test_a_workload_is_drained_before_its_count_is_lowered(behind, pool):
    cluster, workload = pool.cluster, {"kind": "Deployment", "name": "app"}
    pool.deploy("Deployment")
    behind.write(workload=workload, rules=LOAD)
    behind.up()
    thing = behind.one("scaledobjects")
    assert thing["spec"]["scaleTargetRef"] == {**workload, "apiVersion": "apps/v1"}
    pool.load(3)
    with behind.trigger(thing) as keda:
        keda.reads(3)
        assert pool.replicas("deployment") == 0
        behind.scale(thing, 3)
        held, *idle = pool.project.wait_for(3, state="ready")
        tell(held, "hold")
        pool.load(0)
        keda.reads(1)
        costs = {p["metadata"]["name"]: p["metadata"]["annotations"] for p in cluster.get("pods")}
        assert max(int(costs[each["id"]][COST]) for each in idle) < int(costs[held["id"]][COST])
        assert tell(idle[0], "hold") == "draining"

        # Demand returns before KEDA has acted.
        pool.load(3)
        pool.settles_at({worker["id"]: "ready" for worker in (held, *idle)})
        assert keda.poll() == 3
    pool.load(0)
    behind.scale(thing, 1)
    pool.settles_at({held["id"]: "draining"})

    behind.write(workload=workload, rules=LOAD, max_replicas=9, keda={"authentication": "a"})
    behind.one("scaledobjects", lambda spec: "authenticationRef" in spec["triggers"][0])
    change = json.dumps({"spec": {"maxReplicaCount": 2}})
    cluster.kubectl(
        "patch", "scaledobject", thing["metadata"]["name"], "--type=merge", "-p", change
    )
    behind.one("scaledobjects", lambda spec: spec["maxReplicaCount"] == 9)
    complaint = {"status": {"conditions": [{"type": "Ready", "status": "False", "message": "no"}]}}
    status = "--subresource=status", "--type=merge", "-p", json.dumps(complaint)
    cluster.kubectl("patch", "scaledobject", thing["metadata"]["name"], *status)
    assert "another writer" not in pool.says("KEDA says of ScaledObject").lower()

    pool.project.stop()
    pool.project.write("pools: {}")
    behind.up()
    behind.leaves_nothing("scaledobjects", "pdb")
    assert pool.pods() == {held["id"]}


def test_each_version_of_created_pods_has_its_own_scaled_object(behind, pool):
    keys = {"image": pool.cluster.image(bare=True), "run": RUN, "rules": LOAD}
    keys["readiness_probe"] = {"path": "/ready", "timeout": 10}
    behind.write(**keys)
    behind.up()
    first = behind.one("scaledobjects")
    pool.load(1)
    behind.scale(first, 1)
    [old] = pool.project.wait_for(1, state="ready")
    tell(old, "hold")

    behind.write(**keys, env={"VERSION": "2"})
    second = behind.one("scaledobjects", lambda spec: spec != first["spec"])
    assert second["metadata"]["name"] != first["metadata"]["name"]
    behind.scale(second, 1)
    pool.project.wait_for(1, state="draining", id=old["id"])
    tell(old, "drop")
    behind.one("deployments")
    pool.project.write("pools: {}")
    behind.scale(second, 0)
    behind.leaves_nothing("scaledobjects", "deployments", "podtemplates")


def test_with_prometheus_the_minimum_keeps_a_running_job(behind, pool):
    behind.write(kind="jobs", mode="statefulset", application="fluent:2", keda=PROMETHEUS)
    pool.up()
    thing = behind.one("scaledobjects")

    def bounds(*wanted):
        behind.one(
            "scaledobjects", lambda s: (s["minReplicaCount"], s["maxReplicaCount"]) == wanted
        )

    bounds(0, 4)
    assert 'application="fluent"' in thing["spec"]["triggers"][0]["metadata"]["query"]
    [id] = behind.submit(1, applications=["fluent"])
    behind.set_count(thing, 1)
    until(lambda: behind.client.job(id)["state"] == "running", 120)
    bounds(1, 4)
    behind.client.pause("p", 0)
    bounds(1, 1)
    behind.finish(id)
    until(lambda: "paused-replicas" in json.dumps(behind.one("scaledobjects")["metadata"]))
    behind.client.resume("p")
    until(lambda: "annotations" not in behind.one("scaledobjects")["metadata"])


def test_a_running_job_survives_its_scaled_job_and_then_exits_by_itself(behind, pool):
    cluster = pool.cluster
    behind.write(kind="jobs", max_replicas_per_group=2)
    behind.up()
    assert cluster.get("scaledjobs") == []
    first, *others = behind.submit(3)
    thing = behind.one("scaledjobs", lambda spec: spec["maxReplicaCount"] == 2)
    with behind.trigger(thing) as keda:
        keda.reads(2)
        behind.start_job(thing)
        until(lambda: behind.client.job(first)["state"] == "running", 120)
        assert keda.poll() == 2
        behind.write(kind="jobs", max_replicas_per_group=3)
        behind.one("scaledjobs", lambda spec: spec["maxReplicaCount"] == 3)

        for id in others:
            behind.client.cancel(id)
        keda.reads(1)
        # The garbage collector needs up to 30 s to hear of a new kind.
        until(lambda: not cluster.get("scaledjobs"), 120)
        [job] = cluster.get("jobs")
        assert not {"ownerReferences", "deletionTimestamp"} & job["metadata"].keys()

        # A finalizer keeps the pod for a look at how it ended.
        pod = behind.client.job(first)["worker"]
        finalizer = [{"op": "add", "path": "/metadata/finalizers/-", "value": "test/keep"}]
        cluster.kubectl("patch", "pod", pod, "--type=json", "-p", json.dumps(finalizer))
        try:
            behind.finish(first)
            pool.project.wait_for(0)
            until(lambda: cluster.get("pod", pod)["status"]["phase"] == "Succeeded")
            assert "Killing" not in {event["reason"] for event in cluster.get("events")}
        finally:
            cluster.kubectl("patch", "pod", pod, "-p", '{"metadata": {"finalizers": null}}')
        keda.reads(0)
    until(lambda: not cluster.get("jobs,pods,podtemplates,pdb"))


def test_leftovers_are_collected_after_a_crash(behind, pool):
    behind.write(kind="jobs", keda=PROMETHEUS)
    pool.up()
    behind.submit(1)
    thing = behind.one("scaledjobs")
    pool.project.stop(signal.SIGKILL)

    def copy(name, **labels):
        labels = {**thing["metadata"]["labels"], "ebbtide/owner": name, **labels}
        return {**thing, "metadata": {"name": name, "labels": labels}}

    pool.cluster.apply(copy("never-stored"), copy("theirs", **{"ebbtide/installation": "other"}))
    pool.up()

    def left():
        return {
            each["metadata"]["name"]: each["metadata"] for each in pool.cluster.get("scaledjobs")
        }

    until(lambda: "never-stored" not in left(), 120)
    assert left().keys() == {"theirs", thing["metadata"]["name"]}
    assert left()[thing["metadata"]["name"]]["uid"] == thing["metadata"]["uid"]


def test_printed_objects_are_accepted_and_then_followed(behind, pool):
    own = {"keda": {"apply": False}, "max_replicas": 2, "downscale_delay": 0}
    lasting = {"kind": "jobs", "mode": "statefulset", "application": "x", "max_replicas": 2}
    pools = {
        "p": {**own, "image": pool.cluster.image(bare=True), "run": RUN, "rules": LOAD},
        "jobs": {**own, "kind": "jobs"},
        "lasting": {**lasting, "keda": {**PROMETHEUS, "apply": False}},
    }
    pools["p"]["env"] = {"SWITCH": "on", "TIME": "17:00"}
    pools["jobs"]["keda"] = pools["p"]["keda"] = {"apply": False, "address": behind.address}
    pool.project.write(json.dumps({"backend": "keda", "pools": pools}))
    text = pool.project.run("manifests", "--url", f"http://{pool.address}", "--group", "a/t")
    pool.cluster.kubectl("apply", "--validate=strict", "-f", "-", input=text)
    things = pool.cluster.get("scaledobjects,scaledjobs")
    by_pool = {each["metadata"]["labels"]["ebbtide/pool"]: each for each in things}

    behind.up()
    pool.load(1)
    behind.scale(by_pool["p"], 1)
    [id] = behind.submit(1, "a", command=["true"])
    with behind.trigger(by_pool["jobs"]) as keda:
        keda.reads(1)
    behind.start_job(by_pool["jobs"])
    assert behind.client.wait([id]) == {id: "succeeded"}
    pool.project.wait_for(1, state="ready")
    pool.project.wait_for(0, "jobs")
    assert pool.cluster.get("scaledobjects,scaledjobs") == things


def with_grpc(directory):
    """The chart's values that add the extra, which the tests' image lacks."""
    for package in ("grpc", "google"):
        shutil.copytree(Path(grpc.__file__).parents[1] / package, directory / package)
    for library in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(next(Path("/usr/lib").glob(f"*/{library}")), directory)
    return {
        "extraVolumes": [{"name": "extra", "hostPath": {"path": str(directory)}}],
        "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
        "env": [{"name": name, "value": "/extra"} for name in ("PYTHONPATH", "LD_LIBRARY_PATH")],
    }


def test_the_chart_serves_the_scaler_and_may_manage_kedas_objects(release, tmp_path):
    cluster, secret = release.cluster, {"existingSecret": "scaler"}
    crds.install(cluster)
    certificate = release.certify("scaler", f"IP:{release.address}")
    keda = {"enabled": True, "tls": secret, "clientCA": {**secret, "key": "tls.crt"}}
    common = {"backend": "keda", "max_replicas": 2}
    pools = {"p": {**common, "image": "i", "min_replicas": 2}, "jobs": {**common, "kind": "jobs"}}
    release.start(pools, keda=keda, **with_grpc(tmp_path / "extra"))

    [id] = release.client.submit([{"project": "a", "task_definition": "t", "command": ["true"]}])
    [thing] = until(lambda: cluster.get("scaledobjects"))
    metadata = thing["spec"]["triggers"][0]["metadata"]
    assert (metadata["scalerAddress"], metadata["enableTLS"]) == (f"{release.address}:7313", "true")
    pems = certificate, certificate.with_suffix(".key"), certificate
    with DistantKeda(metadata, pems) as client:
        client.reads(2)
    until(lambda: cluster.get("scaledjobs"))
    release.client.cancel(id)
    until(lambda: not cluster.get("scaledjobs"), 120)
    release.check_log()
