"""Ebbtide as its chart installs it: a pod, with the chart's rights and no others."""

import json

import pytest
import yaml

from tests.acceptance.kubernetes.release import CONTROLLER
from tests.support.pods import RUN, tell, workload
from tests.support.waiting import until


def pool(event, **keys):
    rules = [{"type": "event", "name": event, "target": 1}]
    return {"max_replicas": 6, "downscale_delay": 0, "rules": rules, **keys}


def created(cluster, event, **keys):
    probe = {"path": "/ready", "timeout": 10}
    return pool(event, image=cluster.image(), run=RUN, readiness_probe=probe) | keys


def hold(worker):
    assert tell(worker, "hold") == "done"
    return worker


@pytest.mark.timeout(600)
def test_held_pods_outlive_scale_in_and_the_controllers_own_pod(release):
    cluster, url = release.cluster, f"http://{release.address}:7311"
    pools = {"managed": created(cluster, "managed")}
    for kind in ("Deployment", "StatefulSet"):
        name = kind.lower()
        cluster.apply(workload(kind, name, cluster.image(), url))
        pools[name] = pool(name, workload={"kind": kind, "name": name})
    release.start(pools)
    assert release.uids() == {}

    held, staying = [], []
    for name in pools:
        release.command("event", name, "6")
        workers = release.ready(**{name: 6})[name]
        # The newest is the first that Kubernetes, or Ebbtide, would remove. A StatefulSet keeps
        # the pods beneath the one that is held.
        workers.sort(key=lambda worker: (worker["ordinal"] or 0, worker["since"]))
        held.append(hold(workers[1 if name == "statefulset" else -1]))
        staying += workers[:2] if name == "statefulset" else workers[-1:]
        release.pools(lambda pools, name=name: any(w["holds"] for w in pools[name]))
        before = release.uids()
        release.client.event(name, 0)
        release.only(staying)
        assert release.uids() == {worker["id"]: before[worker["id"]] for worker in staying}

    assert len(cluster.get("poddisruptionbudgets")) == len(pools)
    before, controller = release.uids(), release.pod()["metadata"]["name"]
    release.check_log()
    cluster.kubectl("delete", "pod", controller)
    assert release.pod()["metadata"]["name"] != controller
    found = release.only(staying)
    holders = {w["id"] for workers in found.values() for w in workers if w["holds"] == ["work"]}
    assert holders == {worker["id"] for worker in held}

    # Once the new controller has stopped one pod, it would have stopped any other that it meant to.
    while held:
        assert {worker["id"]: before[worker["id"]] for worker in staying} == release.uids()
        worker = held.pop(0)
        assert tell(worker, "hold") == "draining"
        tell(worker, "drop")
        staying = staying[1:] if held else []
        release.only(staying)
    assert release.uids() == {}
    counts = cluster.kubectl(
        "get", "deploy/deployment", "sts/statefulset", "-ojsonpath={.items[*].spec.replicas}"
    )
    assert counts == "0 0"
    assert {"ScaleOut", "ScaleIn"} <= {event["reason"] for event in cluster.get("events")}
    assert "managed" in release.command("status")
    release.check_log()


@pytest.mark.timeout(600)
def test_an_upgrade_is_reloaded_and_every_shape_works_with_the_charts_rights(release):
    cluster = release.cluster
    release.start({})
    before, token = release.pod(), release.token()

    shapes = ("job", "statefulset", "deployment")
    pools = {shape: created(cluster, "load", shape=shape) for shape in shapes}
    pools["job"]["busy_probe"] = {"run": "echo idle", "timeout": 30}
    extra = {"env": [{"name": "EXTRA", "value": "1"}]}
    pools["job"]["pod_template"] = {"spec": {"containers": [extra]}}
    rule = {"type": "node_based", "selector": "kubernetes.io/hostname=node-2"}
    pools["nodes"] = created(cluster, "", rules=[rule])
    release.reconfigure(pools)
    release.ready(nodes=1)
    release.client.event("load", 1)
    [worker] = release.ready(**dict.fromkeys(shapes, 1))["job"]
    assert "hello from 0" in release.command("logs", "job", worker["id"])
    assert (
        cluster.kubectl("exec", worker["id"], "--", "sh", "-c", "echo $EXTRA $PORT") == "1 8080\n"
    )

    old = set(release.uids().values())
    release.reconfigure({name: {**keys, "env": {"VERSION": "2"}} for name, keys in pools.items()})
    until(lambda: not old & set(release.uids().values()), timeout=120)
    release.ready(**dict.fromkeys(pools, 1))

    release.reconfigure({})
    release.pools(lambda pools: not pools)
    ours = "pods,jobs,statefulsets,deployments,podtemplates,poddisruptionbudgets"
    until(lambda: not cluster.get(ours, None, "--selector=ebbtide/owner"))
    after = release.pod()
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["status"]["containerStatuses"][0]["restartCount"] == 0
    release.check_log()
    assert release.token() == token

    cluster.helm("uninstall", "ebbtide")
    assert cluster.namespace not in cluster.kubectl("get", "clusterroles,clusterrolebindings")
    assert "deletionTimestamp" not in cluster.get("pvc", "ebbtide")["metadata"]


def test_a_restricted_release_of_two_controllers_with_tls_and_its_own_secrets(store, release):
    cluster = release.cluster
    standard = "pod-security.kubernetes.io/enforce=restricted"
    cluster.kubectl("label", "namespace", cluster.namespace, standard)
    release.certify("tls", f"DNS:ebbtide.{cluster.namespace}.svc")
    cluster.kubectl("create", "secret", "generic", "own", "--from-literal=word=open-sesame")
    absent = {"kind": "Deployment", "name": "${WORKLOAD}"}
    pools = {"p": pool("e", workload=absent)}
    file = json.dumps({"backend": "kubernetes", "store": "${STORE}", "pools": pools})
    cluster.kubectl("create", "configmap", "own", f"--from-literal=ebbtide.yaml={file}")

    release.helm(
        "install",
        "ebbtide",
        existingConfigMap="own",
        replicas=2,
        env=[{"name": "WORKLOAD", "value": "absent"}, {"name": "STORE", "value": store}],
        token={"existingSecret": "own", "key": "word"},
        tls={"existingSecret": "tls"},
        rbac={"createWorkloads": False, "nodes": False},
    )
    cluster.kubectl("rollout", "status", "deploy/ebbtide", "--timeout=120s")
    nodes = {
        p["metadata"]["name"]: p["spec"]["nodeName"] for p in cluster.get("pods", None, CONTROLLER)
    }
    assert len(set(nodes.values())) == 2
    leader = json.loads(release.command("status", "--json"))["leader"]["name"].partition(":")[0]
    [follower] = nodes.keys() - {leader}

    def status():
        return " ".join(cluster.kubectl("exec", follower, "--", "ebbtide", "status").split())

    until(lambda: "no Deployment absent" in status())
    assert cluster.get("pdb", "ebbtide")["status"]["expectedPods"] == 2
    cluster.kubectl("delete", "pod", leader, "--wait=false")
    until(lambda: f"Leader: {leader}" not in status())
    assert release.may("patch", "deployments", "--subresource=scale")
    for denied in ("create pods", "create jobs", "patch deployments", "list nodes"):
        assert not release.may(*denied.split()), denied


def test_the_default_rights_are_narrow(release):
    cluster = release.cluster
    assert "0 chart(s) failed" in release.helm("lint", "--strict")
    rendered = release.helm("template", "ebbtide", rbac={"namespaces": ["shop"]})
    assert rendered.count("\nkind: Role\n") == 2
    assert rendered.count("resourceNames: [ebbtide.") == 2  # Only its own webhooks.
    assert "*" not in rendered
    assert rendered.count("\nkind: Deployment\n") == 1  # No service, so no proxy.

    rbac = release.helm("template", "ebbtide", "--show-only=templates/rbac.yaml", rbac={})
    cluster.kubectl("apply", "-f", "-", input=rbac)
    until(lambda: release.may("create", "pods") and release.may("watch", "nodes"))
    for denied in (
        "get secrets",
        "list secrets",
        "watch secrets",
        "get configmaps",
        "patch nodes",
        "create rolebindings",
        "patch validatingwebhookconfigurations",
        "list pods --namespace=kube-system",
    ):
        assert not release.may(*denied.split()), denied


def services(*listens):
    pools = {f"p{n}": {"kind": "service", "listen": each} for n, each in enumerate(listens)}
    return {"pools": pools}


def test_the_proxies_ports_come_from_the_values_or_else_from_the_file(release):
    def ports(**values):
        rendered = release.helm("template", "ebbtide", "-s", "templates/proxy.yaml", **values)
        service = next(o for o in yaml.safe_load_all(rendered) if o["kind"] == "Service")
        return [(each["port"], each["targetPort"]) for each in service["spec"]["ports"]]

    assert ports(config=services(None, "[::1]:81", ":8080")) == [(8080, 8080), (81, 81)]
    assert ports(config="pools: {a: {kind: service, listen: ':90'}, b: {run: x}}") == [(90, 90)]
    given = [{"port": 80, "targetPort": 90}, {"port": 91}]
    assert ports(config=services(":${PORT}"), proxy={"ports": given}) == [(80, 90), (91, 91)]


def test_a_store_in_the_file_brings_a_second_controller_and_needs_no_volume(release):
    def shape(config):
        rendered = yaml.safe_load_all(release.helm("template", "ebbtide", config=config))
        found = {each["kind"]: each for each in rendered if each}
        return found["Deployment"]["spec"]["replicas"], "PersistentVolumeClaim" in found

    assert shape({"store": "postgresql://db/e"}) == shape("store: ${URL}\npools: {}") == (2, False)
    assert shape("# store: ${URL}\npools: {}") == (1, True)
    values = {"persistence": {"enabled": False}}
    assert "forgets every hold" in release.helm("install", "ebbtide", "--dry-run=client", **values)


def test_wrong_values_are_refused(release):
    right = dict(release.values)
    for message, values in {
        "set image.repository": {"image": {}},
        "replicas": {"replicas": 2},
        "advertise": {"advertise": "http://host:7311"},
        "either config or": {"config": "pools: {}", "existingConfigMap": "own"},
        "serviceAccount.name is needed": {"serviceAccount": {"create": False}},
        "set proxy.ports": {"config": services(":${PORT}")},
        "listens on proxy.healthPort": {"config": services(":7312")},
    }.items():
        release.values = dict(right)
        with pytest.raises(AssertionError, match=message):
            release.helm("template", "ebbtide", **values)
