"""Workloads that someone else deployed."""

import json
import signal

from tests.support.pods import tell, workload
from tests.support.waiting import until


def test_a_deployment_loses_exactly_the_drained_pods(pool):
    pool.deploy("Deployment")
    pool.up()
    workers = pool.grow(4)
    # Left to itself, a ReplicaSet removes pods that share a node.
    nodes = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pool.cluster.get("pods")}
    held = max(workers, key=lambda worker: list(nodes.values()).count(nodes[worker["id"]]))
    pool.cluster.kubectl(
        "annotate", "pod", held["id"], "controller.kubernetes.io/pod-deletion-cost=-5"
    )
    tell(held, "hold")
    pool.load(0)
    pool.settles_at({held["id"]: "draining"})
    assert pool.replicas("deployment") == 1
    assert not pool.evict(held["id"])
    created = [e for e in pool.cluster.get("events") if e["reason"] == "Scheduled"]
    assert len(created) == 4

    pool.load(1)
    pool.settles_at({held["id"]: "ready"})
    pool.project.write("pools: {}")
    until(lambda: pool.project.client.pools() == [])
    head = pool.cluster.get("pod", held["id"])["metadata"]
    assert head["annotations"] == {"controller.kubernetes.io/pod-deletion-cost": "-5"}
    assert "ebbtide/held" not in head["labels"]
    assert (pool.replicas("deployment"), pool.cluster.get("poddisruptionbudgets")) == (1, [])


def test_pods_keep_take_and_drop_holds_while_their_pool_is_out_or_renamed(pool):
    pool.deploy("Deployment")
    pool.up()
    kept, dropped, late = pool.grow(3)
    tell(kept, "hold")
    tell(dropped, "hold")
    file = pool.project.read("ebbtide.yaml")
    pool.project.write(file.replace('"p"', '"renamed"'))
    pool.project.wait_for(2, "renamed", holds=["work"])
    pool.project.write("pools: {}")
    until(lambda: pool.project.client.pools() == [])
    pool.project.stop()
    pool.up()
    tell(dropped, "drop")
    tell(late, "hold")
    for worker in (dropped, late):  # A refusal would be logged, and retried in the background.
        assert "trying again" not in pool.cluster.kubectl("logs", worker["id"])
    pool.project.write(file)
    pool.project.wait_for(3)
    pool.load(0)
    pool.settles_at({kept["id"]: "draining", late["id"]: "draining"})

    pool.cluster.kubectl("delete", "pod", kept["id"], "--wait=false")
    [event] = until(lambda: [e for e in pool.cluster.get("events") if e["reason"] == "LostHold"])
    assert event["type"] == "Warning"
    assert f"{kept['id']} was removed by something other than Ebbtide" in event["message"]


def test_a_pool_that_left_while_no_controller_ran_leaves_no_marks(pool):
    pool.deploy("Deployment")
    pool.up()
    [worker] = pool.grow(1)
    tell(worker, "hold")
    until(lambda: not pool.evict(worker["id"]))
    pool.project.stop()
    pool.project.write("pools: {}")
    pool.up()
    until(lambda: pool.project.client.pools() == [])
    assert "ebbtide/" not in json.dumps(pool.cluster.get("pod", worker["id"])["metadata"])
    assert pool.cluster.get("poddisruptionbudgets") == []


def test_scale_in_waits_while_an_unready_pod_has_a_hold(pool):
    pool.deploy("Deployment")
    pool.up()
    held, idle = pool.grow(2)
    tell(held, "hold")
    tell(held, "ready=no")
    pool.project.wait_for(1, state="starting")
    pool.load(1)
    pool.says(f"{idle['id']} to be stopped, once no unready worker has a hold")
    pool.load(2)
    pool.settles_at({held["id"]: "starting", idle["id"]: "ready"})
    pool.load(1)
    tell(held, "ready=yes")
    pool.settles_at({held["id"]: "ready"})


def test_a_statefulset_waits_for_its_highest_ordinal(pool):
    pool.deploy("StatefulSet")
    pool.up()
    first, second, _ = pool.grow(3)
    tell(second, "hold")
    pool.load(0)
    pool.settles_at({"app-0": "draining", "app-1": "draining"})
    pool.says("app-0 to be stopped, after the workers with higher ordinals")
    assert pool.replicas("statefulset") == 2

    uid = pool.cluster.get("pod", "app-0")["metadata"]["uid"]
    pool.project.client.drain("p", first["id"])
    until(lambda: uid not in json.dumps(pool.cluster.get("pods")))
    assert tell(second, "drop") == "done"
    pool.settles_at({})
    assert pool.replicas("statefulset") == 0


def test_a_takeover_keeps_the_count_for_one_delay(pool):
    pool.deploy("Deployment", replicas=2, downscale_delay="1h")
    pool.up()
    pool.says("downscale_delay holds the count at 2 instead of 0")
    pool.project.wait_for(2, state="ready")
    assert pool.cluster.get("deployment", "app")["metadata"]["generation"] == 1


def test_a_restarted_container_loses_its_holds(pool):
    pool.deploy("Deployment")
    pool.up()
    [worker] = pool.grow(1)
    tell(worker, "hold")
    pool.load(0)
    # Kubernetes gives the time of a restart in whole seconds.
    until(lambda: "ms)" not in pool.says("it holds work"))
    tell(worker, "crash")
    pool.settles_at({})


def test_an_autoscaler_of_the_same_workload_is_reported_and_left_alone(pool):
    pool.deploy("Deployment", replicas=1)
    pool.cluster.kubectl("autoscale", "deployment", "app", "--max=5")
    pool.up()
    pool.load(3)
    pool.says("The HorizontalPodAutoscaler app also scales Deployment app")
    assert pool.replicas("deployment") == 1
    pool.cluster.kubectl("delete", "hpa", "app")
    until(lambda: pool.replicas("deployment") == 3)


def test_another_writer_of_the_count_is_reported_and_not_fought(pool):
    pool.deploy("Deployment")
    pool.up()
    pool.grow(2)
    patch = ("--field-manager=argocd", "-p", '{"spec": {"replicas": 1}}')
    pool.cluster.kubectl("patch", "deployment", "app", *patch)
    said = pool.says("Another writer (argocd) changed the count of Deployment app from 2 to 1")
    assert "remove 'replicas' from the manifest" in said
    pool.project.stop(signal.SIGKILL)
    pool.up()
    pool.says("Another writer (argocd)")
    assert pool.replicas("deployment") == 1
    pool.project.run("resume", "p")
    until(lambda: pool.replicas("deployment") == 2)


def test_a_rollouts_surge_is_neither_counted_nor_drained(pool):
    pool.deploy("Deployment")
    pool.up()
    [old] = pool.grow(1)
    pool.cluster.kubectl("set", "image", "deployment/app", "app=localhost/absent:1")
    pool.says("is rolling out")
    pool.load(0)
    pool.says("reads 0")
    assert (pool.replicas("deployment"), pool.states()[old["id"]]) == (1, "ready")
    pool.cluster.kubectl("rollout", "undo", "deployment/app")
    pool.settles_at({})


def test_a_workload_that_is_missing_is_named_and_found_later(pool):
    pool.write(workload={"kind": "Deployment", "name": "app"}, min_replicas=1)
    pool.up()
    pool.says("There is no Deployment app in the namespace")
    pool.deploy("Deployment", min_replicas=1)
    pool.project.wait_for(1, state="ready")


def test_any_kind_with_a_scale_subresource_is_scaled_once_no_pod_is_held(pool):
    cluster, group = pool.cluster, f"{pool.cluster.namespace}.test"
    scale = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    definition = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Herd", "plural": "herds"},
        "versions": [{**version, "subresources": {"scale": scale}}],
    }
    head = {"name": f"herds.{group}"}
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.apply({**kind, "metadata": head, "spec": definition})
    herds = f"herds.{group}"
    until(lambda: herds in cluster.kubectl("api-resources", "-oname", check=False))
    cluster.apply(
        {
            "apiVersion": f"{group}/v1",
            "kind": "Herd",
            "metadata": {"name": "app"},
            "spec": {"size": 2},
        }
    )

    # The test plays the operator, of which nobody knows which pod it would remove.
    uid = cluster.get(herds, "app")["metadata"]["uid"]
    owner = {
        "apiVersion": f"{group}/v1",
        "kind": "Herd",
        "name": "app",
        "uid": uid,
        "controller": True,
    }
    template = workload("Deployment", "app", cluster.image(), f"http://{pool.address}")["spec"][
        "template"
    ]
    for name in ("a", "b"):
        head = {**template["metadata"], "name": name, "ownerReferences": [owner]}
        cluster.apply(
            {"apiVersion": "v1", "kind": "Pod", "metadata": head, "spec": template["spec"]}
        )
    target = {"kind": "Herd", "api_version": f"{group}/v1", "name": "app"}
    pool.write(workload={**target, "api_version": f"{group}/v2"}, min_replicas=2)
    pool.up()
    pool.says("does not serve")
    pool.write(workload=target, min_replicas=2)
    pool.says("Herd app does not say which pods are its own")
    pool.write(workload={**target, "selector": "app=app"}, min_replicas=2)
    held, _ = pool.project.wait_for(2, state="ready")
    tell(held, "hold")
    pool.write(workload={**target, "selector": "app=app"}, min_replicas=1)
    pool.says("once no other worker has a hold")
    assert cluster.get(herds, "app")["spec"]["size"] == 2
    tell(held, "drop")
    until(lambda: cluster.get(herds, "app")["spec"]["size"] == 1)
    cluster.kubectl("delete", "crd", herds, "--wait=false")
