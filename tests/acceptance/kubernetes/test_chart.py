"""Ebbtide as its chart installs it: a pod, with the chart's rights and no others."""

import base64
import contextlib
import itertools
import json
import subprocess

import pytest

from ebbtide import Client, EbbtideError
from tests.support.pods import RUN, tell, workload
from tests.support.project import ROOT
from tests.support.waiting import until

CHART = ROOT / "charts" / "ebbtide"
FILE = "/etc/ebbtide/ebbtide.yaml"
CONTROLLER = "--selector=app.kubernetes.io/name=ebbtide"


class Release:
    def __init__(self, cluster, directory):
        self.cluster, self.directory = cluster, directory
        self.client = None
        # There is no DNS, so workers are given an address. This one was free a moment ago.
        probe = ("service", "clusterip", "probe", "--tcp=1", "-ojsonpath={.spec.clusterIP}")
        self.address = cluster.kubectl("create", *probe)
        cluster.kubectl("delete", "service", "probe")
        repository, _, tag = cluster.image().rpartition(":")
        self.values = {"image": {"repository": repository, "tag": tag}}

    def helm(self, *command, **values):
        self.values |= values
        (file := self.directory / "values.json").write_text(json.dumps(self.values))
        return self.cluster.helm(*command, CHART, "--values", file)

    def install(self, **values):
        cluster = self.cluster
        (state := self.directory / "state").mkdir()
        state.chmod(0o777)  # The kubelet applies no fsGroup to a hostPath.
        volume = {
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "hostPath": {"path": str(state), "type": "Directory"},
            "claimRef": {"namespace": cluster.namespace, "name": "ebbtide"},
        }
        head = {"name": cluster.namespace}
        cluster.apply(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": head, "spec": volume}
        )
        self.helm("install", "ebbtide", persistence={"storageClass": "-"}, **values)

    def start(self, pools, **values):
        address = self.address
        self.install(
            config={"pools": pools}, advertise=address, service={"clusterIP": address}, **values
        )
        self.client = Client(f"http://{address}:7311", self.token(), timeout=10)
        self.pod()
        self.pools(lambda found: found.keys() == pools.keys())

    def token(self):
        return base64.b64decode(self.cluster.get("secret", "ebbtide")["data"]["token"]).decode()

    def pod(self):
        """The controller's, once it is the only one and ready."""

        def ready():
            pods = self.cluster.get("pods", None, CONTROLLER)
            statuses = [s for pod in pods for s in pod["status"].get("containerStatuses", ())]
            return len(pods) == 1 and any(status["ready"] for status in statuses) and pods[0]

        return until(ready, timeout=120)

    def command(self, *words):
        return self.cluster.kubectl("exec", "deploy/ebbtide", "--", "ebbtide", *words)

    def log(self):
        return self.cluster.kubectl("logs", CONTROLLER, "--tail=-1", check=False)

    def check_log(self):
        log = self.log()
        assert "running" in log
        assert "forbidden" not in log.lower()
        assert "Traceback" not in log

    def may(self, verb, resource, *flags):
        account = f"--as=system:serviceaccount:{self.cluster.namespace}:ebbtide"
        reply = self.cluster.kubectl("auth", "can-i", verb, resource, account, *flags, check=False)
        return {"yes": True, "no": False}[reply.split()[0]]

    def pools(self, condition):
        """Waits for a condition on the workers by pool, and returns them."""
        seen = {}

        def met():
            with contextlib.suppress(EbbtideError):
                pools = self.client.pools()
                seen.clear()
                seen.update({pool["name"]: pool["workers"] for pool in pools})
                return condition(seen)
            return False

        try:
            until(met, timeout=120)
        except AssertionError:
            raise AssertionError(f"the workers are still {seen}") from None
        return seen

    def ready(self, **counts):
        wanted = {name: ["ready"] * count for name, count in counts.items()}
        return self.pools(
            lambda pools: all([w["state"] for w in pools.get(n, ())] == wanted[n] for n in wanted)
        )

    def only(self, workers):
        wanted = {worker["id"] for worker in workers}
        return self.pools(lambda pools: {w["id"] for ws in pools.values() for w in ws} == wanted)

    def uids(self):
        """Of the workers' pods that are not being deleted."""
        pods = self.cluster.get("pods", None, "--selector=app.kubernetes.io/name!=ebbtide")
        heads = (pod["metadata"] for pod in pods)
        return {head["name"]: head["uid"] for head in heads if "deletionTimestamp" not in head}

    def reconfigure(self, pools):
        self.helm("upgrade", "ebbtide", config={"pools": pools})
        nudges = itertools.count()

        def mounted():
            # Any change to the pod makes the kubelet look at its volumes, a minute sooner.
            self.cluster.kubectl("annotate", "pod", CONTROLLER, f"n={next(nudges)}", "--overwrite")
            text = self.cluster.kubectl("exec", "deploy/ebbtide", "--", "cat", FILE)
            return text == self.cluster.get("configmap", "ebbtide")["data"]["ebbtide.yaml"]

        until(mounted, timeout=120)

    def close(self):
        cluster = self.cluster
        print(self.log())
        name = f"{cluster.namespace}:ebbtide"
        everything = (
            f"clusterrolebinding/{name}",
            f"clusterrole/{name}",
            f"pv/{cluster.namespace}",
        )
        cluster.kubectl("delete", *everything, "--ignore-not-found", "--wait=false")


@pytest.fixture
def release(cluster, tmp_path):
    yield (release := Release(cluster, tmp_path))
    release.close()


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
    release.start({}, rbac={"exec": True})
    before, token = release.pod(), release.token()

    shapes = ("job", "statefulset", "deployment")
    pools = {shape: created(cluster, "load", shape=shape) for shape in shapes}
    pools["job"]["busy_probe"] = {"run": "echo idle", "timeout": 30}
    rule = {"type": "node_based", "selector": "kubernetes.io/hostname=node-2"}
    pools["nodes"] = created(cluster, "", rules=[rule])
    release.reconfigure(pools)
    release.ready(nodes=1)
    release.client.event("load", 1)
    [worker] = release.ready(**dict.fromkeys(shapes, 1))["job"]
    assert "hello from 0" in release.command("logs", "job", worker["id"])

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


def test_a_restricted_release_with_tls_and_its_own_secrets(release):
    cluster, directory = release.cluster, release.directory
    standard = "pod-security.kubernetes.io/enforce=restricted"
    cluster.kubectl("label", "namespace", cluster.namespace, standard)
    certificate, key = directory / "tls.crt", directory / "tls.key"
    name = f"subjectAltName=DNS:ebbtide.{cluster.namespace}.svc"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=ebbtide"]
    subprocess.run([*request, "-addext", name, "-keyout", key, "-out", certificate], check=True)
    cluster.kubectl("create", "secret", "tls", "tls", f"--cert={certificate}", f"--key={key}")
    cluster.kubectl("create", "secret", "generic", "own", "--from-literal=word=open-sesame")
    absent = {"kind": "Deployment", "name": "${WORKLOAD}"}
    file = json.dumps({"backend": "kubernetes", "pools": {"p": pool("e", workload=absent)}})
    cluster.kubectl("create", "configmap", "own", f"--from-literal=ebbtide.yaml={file}")

    notes = release.helm(
        "install",
        "ebbtide",
        existingConfigMap="own",
        env=[{"name": "WORKLOAD", "value": "absent"}],
        token={"existingSecret": "own", "key": "word"},
        tls={"existingSecret": "tls"},
        persistence={"enabled": False},
        rbac={"createWorkloads": False, "nodes": False},
    )
    assert "forgets every hold" in notes
    release.pod()
    until(lambda: "no Deployment absent" in " ".join(release.command("status").split()))
    assert release.may("patch", "deployments", "--subresource=scale")
    for denied in ("create pods", "create jobs", "patch deployments", "list nodes"):
        assert not release.may(*denied.split()), denied


def test_the_default_rights_are_narrow(release):
    cluster = release.cluster
    assert "0 chart(s) failed" in release.helm("lint", "--strict")
    rendered = release.helm("template", "ebbtide", rbac={"namespaces": ["shop"]})
    assert rendered.count("\nkind: Role\n") == 2
    assert "*" not in rendered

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
        "get pods --subresource=exec",
        "create pods --subresource=exec",
        "list pods --namespace=kube-system",
    ):
        assert not release.may(*denied.split()), denied


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {}}, "set image.repository"),
        ({"replicas": 2}, "replicas"),
        ({"advertise": "http://host:7311"}, "advertise"),
        ({"config": "pools: {}", "existingConfigMap": "own"}, "either config or"),
        ({"serviceAccount": {"create": False}}, "serviceAccount.name is needed"),
    ],
)
def test_wrong_values_are_refused(release, values, message):
    with pytest.raises(AssertionError, match=message):
        release.helm("template", "ebbtide", **values)
