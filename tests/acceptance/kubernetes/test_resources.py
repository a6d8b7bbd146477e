"""Pool resources, under a controller that has only the rights which the chart gives it."""

import json
import re
import sys
from urllib.request import urlopen

import pytest
import yaml

from ebbtide import Client, EbbtideError
from ebbtide.kube.objects import condition
from ebbtide.kube.pools import POOLS
from tests.acceptance.kubernetes.release import CHART
from tests.config.test_import_keda import scaled, trigger
from tests.support.pods import RUN, tell, workload
from tests.support.relay import Relay
from tests.support.servers import Web, free_port
from tests.support.waiting import until

WATCHES_POOLS = pytest.mark.xdist_group("pool_resources")
"""A controller takes all the resources of the cluster, so these tests take turns."""
pytestmark = WATCHES_POOLS
LOAD = {"type": "event", "name": "load", "target": 1}
WEBHOOKS = "mutatingwebhookconfigurations,validatingwebhookconfigurations"
PASSWORD = "visions-own-password"


class Platform:
    """The controller's account is in the test's namespace, and each team has another."""

    def __init__(self, cluster, project):
        self.cluster, self.project = cluster, project
        home = cluster.namespace
        self.vision, self.speech = f"{home}-v", f"{home}-s"
        self.role = f"{home}:ebbtide"
        self.subjects = [{"kind": "ServiceAccount", "name": "ebbtide", "namespace": home}]
        self.address = f"{cluster.host}:{free_port(cluster.host)}"

        values = "--set=image.repository=none,watchPools.enabled=true"
        only = (f"--show-only=templates/{n}.yaml" for n in ("pools", "rbac", "serviceaccount"))
        self.rendered = cluster.helm("template", "ebbtide", CHART, values, *only)
        cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=self.rendered)
        cluster.kubectl("wait", "crd/pools.autoscaling.ebbtide", "--for=condition=Established")
        kubeconfig = yaml.safe_load(cluster.kubeconfig.read_text())
        kubeconfig["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "ebbtide")}
        project.write(json.dumps(kubeconfig), "kubeconfig")
        project.environment["KUBECONFIG"] = str(project.directory / "kubeconfig")
        project.write("pools: {}")
        for namespace in (self.vision, self.speech):
            cluster.kubectl("create", "namespace", namespace)
            self.bind(namespace, "ClusterRole", f"{self.role}:namespace")

    def up(self, *flags):
        self.project.up("--listen", self.address, "--watch-pools", *flags)

    def up_with_the_guard(self):
        """Outside the cluster the webhooks have another name than the chart's role allows."""
        kubectl, name = self.cluster.kubectl, f"{self.role}:guard"
        kubectl("create", "clusterrole", name, "--verb=*", f"--resource={WEBHOOKS}")
        account = f"--serviceaccount={self.role}"
        kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
        self.up("--guard-listen", f"{self.cluster.host}:{free_port(self.cluster.host)}")

    def create(self, namespace, thing):
        return self.cluster.kubectl("apply", f"-n{namespace}", "-f-", input=json.dumps(thing))

    def bind(self, namespace, kind, name):
        group = "rbac.authorization.k8s.io"
        binding = {"apiVersion": f"{group}/v1", "kind": "RoleBinding", "metadata": {"name": name}}
        role = {"apiGroup": group, "kind": kind, "name": name}
        self.create(namespace, {**binding, "roleRef": role, "subjects": self.subjects})

    def apply(self, namespace, name, **spec):
        pool = {"apiVersion": POOLS.api_version, "kind": "Pool", "metadata": {"name": name}}
        self.create(namespace, {**pool, "spec": {"max_replicas": 3, **spec}})

    def refusal(self, **spec):
        """What the API server says against this spec, if anything."""
        head = {"apiVersion": POOLS.api_version, "kind": "Pool", "metadata": {"name": "dry"}}
        path = f"{POOLS.path(self.vision)}?dryRun=All&fieldValidation=Strict"
        reply = self.cluster._send("POST", path, {**head, "spec": {"max_replicas": 1, **spec}})
        return reply.get("message", "")

    def pools(self, namespace):
        found = self.cluster._request("GET", POOLS.path(namespace))["items"]
        return {each["metadata"]["name"]: each for each in found}

    def says(self, namespace, name, reason, **counts):
        """Waits for a status of the present spec. Returns the message of its Ready condition."""
        seen = {}

        def is_so():
            seen.update(self.pools(namespace)[name])
            wanted = {"observedGeneration": seen["metadata"]["generation"], **counts}
            is_current = all(seen["status"].get(key) == value for key, value in wanted.items())
            return is_current and condition(seen, "Ready")["reason"] == reason

        try:
            until(is_so, timeout=120)
        except AssertionError:
            raise AssertionError(f"the status is still {seen['status']}") from None
        assert bool(condition(seen, "Stalled")) == (reason == "InvalidSpec")
        return condition(seen, "Ready")["message"]

    def close(self):
        self.project.close()
        self.project.run("clean-up", "--pools")
        kubectl = self.cluster.kubectl
        kubectl("delete", "pools", "--all", "--all-namespaces")
        kubectl("delete", "ns", self.vision, self.speech, "--wait=false", "--ignore-not-found")
        for name in re.findall(r"with the webhooks (\S+)", self.project.log):
            kubectl("delete", WEBHOOKS, name, "--ignore-not-found")
            kubectl("delete", "clusterroles,clusterrolebindings", f"{self.role}:guard")
        rights = [each for each in yaml.safe_load_all(self.rendered) if "Role" in each["kind"]]
        kubectl("delete", "--ignore-not-found", "-f-", input=yaml.safe_dump_all(rights))


@pytest.fixture
def platform(cluster, project):
    yield (platform := Platform(cluster, project))
    print(project.log)
    platform.close()
    assert "Traceback" not in project.log


def tenant_with(rule):
    return {
        "kind": "shards",
        "capacity": 1,
        "tenants": {"a": {"max_vreplicas": 1, "rules": [rule]}},
    }


def test_a_resource_is_confined_fails_alone_and_survives_a_restart(cluster, platform, project):
    vision, speech = platform.vision, platform.speech
    own = {"workload": {"kind": "Deployment", "name": "app"}}
    secret = {"secret": "login", "key": "token"}
    for wrong, words in [
        ({"max_replica": 1}, 'unknown field "spec.max_replica"'),
        ({"context": "a"}, 'unknown field "spec.context"'),
        ({"workload": {**own["workload"], "namespace": vision}}, "spec.workload.namespace"),
        ({"rules": [{"type": "command"}]}, 'Unsupported value: "command"'),
        ({"rules": [{**LOAD, "token": {**secret, "namespace": vision}}]}, "at most 2"),
        ({"rules": [{**LOAD, "token": {"file": "/token"}}]}, "token.secret: Required"),
    ]:
        with pytest.raises(AssertionError, match=re.escape(words)):
            platform.apply(speech, "app", **wrong)
    until(lambda: "another kind: capacity" in platform.refusal(capacity=1))
    https = {"type": "http", "url": "https://a", "tls": {"verify": False}}
    for wrong, words in [
        ({"kind": "jobs", "busy_probe": "/"}, "another kind: busy_probe"),
        ({"rules": [LOAD, {**LOAD, "queue": "a"}]}, "another type: queue"),
        ({"rules": [{**https, "tls": {"ca_file": "/a"}}]}, "tls has unknown keys: ca_file"),
        ({"readiness_probe": {"paht": "/"}}, "readiness_probe has unknown keys: paht"),
        (tenant_with({**LOAD, "tagret": 1}), 'unknown field "spec.tenants.a.rules[0].tagret"'),
        (tenant_with({**LOAD, "queue": "a"}), "another type: queue"),
    ]:
        assert words in platform.refusal(**wrong)
    assert platform.refusal(**tenant_with(https), readiness_probe="/", rules=[https]) == ""
    explain = ("explain", "pool.spec.max_replicas")
    until(lambda: "The pool grows to at most" in cluster.kubectl(*explain, check=False))

    # Both teams have a Deployment `app`, and a rule that names the Secret `login`.
    cluster.kubectl(
        f"-n{vision}", "create", "secret", "generic", "login", f"--from-literal=token={PASSWORD}"
    )
    with Web() as web, Relay(("127.0.0.1", web.port), host=cluster.host) as relay:
        web.say("0")
        http = {"type": "http", "url": f"http://{cluster.host}:{relay.port}", "target": 1}
        for namespace in (vision, speech):
            platform.create(namespace, workload("Deployment", "app", "none", ""))
            cluster.kubectl(
                f"-n{namespace}",
                "create",
                "role",
                "login",
                "--verb=get",
                "--resource=secrets",
                "--resource-name=login",
            )
            platform.bind(namespace, "Role", "login")
            platform.apply(namespace, "app", **own, rules=[{**http, "token": secret}, LOAD])
        platform.up()
        platform.says(vision, "app", "Running", desired=0)
        assert f"Secret {speech}/login" in platform.says(speech, "app", "RuleUnavailable")
        web.say(f"{PASSWORD} is wrong", 401)
        assert "HTTP 401: *** is wrong" in platform.says(vision, "app", "RuleUnavailable")
        platform.apply(speech, "app", **own, rules=[{**http, "url": web.url}])
        assert "the controller's own" in platform.says(speech, "app", "RuleUnavailable")

    for namespace in (vision, speech):
        platform.apply(namespace, "app", **own, rules=[LOAD])
        platform.says(namespace, "app", "Running")

    # A port is the file's to give, and a route stays with the pool that has it.
    service = {"kind": "service", "image": "none", "listen": (port := free_port())}
    platform.apply(vision, "older", image="none")
    platform.apply(vision, "web", **service)
    assert "it has none" in platform.says(vision, "web", "InvalidSpec")
    project.write(
        json.dumps({"teams": {vision: {"namespaces": [vision], "ports": [port]}}, "pools": {}})
    )
    platform.says(vision, "web", "Running")
    platform.apply(vision, "older", **service)
    assert f"with pool {vision}.web: both take" in platform.says(vision, "older", "InvalidSpec")
    platform.apply(vision, "older", **service, route={"path": "/a", "headers": {"X-A": "*"}})
    platform.says(vision, "older", "Running")
    platform.apply(vision, "older", **service)
    platform.says(vision, "older", "InvalidSpec")
    cluster.kubectl(f"-n{vision}", "delete", "pool", "web", "--timeout=60s")
    platform.says(vision, "older", "Running")
    cluster.kubectl(f"-n{vision}", "delete", "pool", "older", "--timeout=60s")

    platform.apply(vision, "app", **own, rules=[{**LOAD, "ttl": "soon"}])
    assert "spec.rules[0].ttl: 'ttl' must be a" in platform.says(vision, "app", "InvalidSpec")

    def versions():
        return [platform.pools(n)["app"]["metadata"]["resourceVersion"] for n in (vision, speech)]

    before = versions()
    assert project.stop() == 0
    platform.up()
    platform.apply(speech, "later", image="none")
    platform.says(speech, "later", "Running")
    assert versions() == before
    project.run("event", "load", "2", "--team", vision)
    platform.says(vision, "app", "InvalidSpec", desired=2)
    platform.says(speech, "app", "Running", desired=0)

    # Withdrawn rights remove nothing. A workload outlives its resource.
    cluster.kubectl(f"-n{speech}", "delete", "pool", "app", "--timeout=60s")
    assert cluster.kubectl(f"-n{speech}", "get", "deployments", "-oname") == "deployment.apps/app\n"
    project.stop()
    cluster.kubectl(f"-n{speech}", "delete", "rolebinding", f"{platform.role}:namespace")
    platform.up()
    assert "forbidden" in platform.says(speech, "later", "CannotScale")

    # A controller that may not list the resources runs those that it has stored.
    project.stop()
    cluster.kubectl("delete", "clusterrolebinding", f"{platform.role}:pools")
    platform.up()
    assert "cannot watch pools" in project.run("status")
    assert project.client.pool(f"{vision}.app")["max_replicas"] == 3
    assert len(project.client.pools()) == 2
    cluster.kubectl("apply", "--server-side", "--force-conflicts", "-f-", input=platform.rendered)


def test_a_resource_scales_on_its_pods_metric_and_spares_a_busy_one(cluster, platform, project):
    pool, probe = f"{platform.vision}.p", {"path": "/ready", "timeout": 10}
    spec = {"image": cluster.image(bare=True), "run": RUN, "readiness_probe": probe}
    rule = {"type": "worker_metric", "metric": "jobs", "busy": "jobs", "interval": "1s"}
    spec |= {"min_replicas": 1, "downscale_delay": 0, "stop_timeout": 1}
    platform.up()
    platform.apply(platform.vision, "p", **spec, rules=[rule | {"target": 1}])
    [first] = project.wait_for(1, pool, state="ready")
    tell(first, "busy=yes")
    project.wait_for(2, pool, state="ready")

    project.run("drain", pool, first["id"])
    until(lambda: "(jobs is above 0" in str(project.client.explain(pool)["waiting_for"]))
    tell(first, "busy=no")
    project.wait_for(0, pool, id=first["id"])
    project.wait_for(1, pool)


def test_deleting_drains_first_but_never_holds_up_a_namespace(cluster, platform, project):
    vision, speech = platform.vision, platform.speech
    probe = {"path": "/ready", "timeout": 10}
    spec = {"image": cluster.image(bare=True), "run": RUN, "readiness_probe": probe}
    platform.up()
    workers = {}
    for namespace in (vision, speech):
        platform.apply(namespace, "p", **spec, min_replicas=1, stop_timeout=1)
    for namespace in (vision, speech):
        (workers[namespace],) = project.wait_for(1, f"{namespace}.p", state="ready")
        assert tell(workers[namespace], "hold") == "done"
        platform.says(namespace, "p", "Running", desired=1, ready=1, held=1)

    cluster.kubectl(f"-n{vision}", "delete", "pool", "p", "--wait=false")
    platform.says(vision, "p", "Draining", desired=0, replicas=1, held=1)
    cluster.kubectl("delete", "namespace", speech, "--wait=false")
    until(
        lambda: not cluster.kubectl("get", "namespace", speech, "--ignore-not-found"), timeout=120
    )

    assert tell(workers[vision], "drop") == "done"
    until(lambda: not platform.pools(vision))
    until(lambda: cluster.kubectl(f"-n{vision}", "get", "pods", "-oname") == "")
    until(lambda: not project.client.pools(), timeout=120)

    # A resource in a namespace that never let the controller in says so, and can be deleted.
    cluster.kubectl("create", "namespace", speech)
    platform.apply(speech, "outside", **spec)
    assert "forbidden" in platform.says(speech, "outside", "CannotScale")
    cluster.kubectl(f"-n{speech}", "delete", "pool", "outside", "--timeout=60s")


def test_a_namespaces_editor_runs_every_kind_under_the_guard(cluster, platform, project):
    vision, speech, image = platform.vision, platform.speech, cluster.image(bare=True)

    def editor(namespace):
        kubectl = cluster.kubectl
        kubectl(f"-n{namespace}", "create", "serviceaccount", "ci")
        account = f"--serviceaccount={namespace}:ci"
        kubectl(f"-n{namespace}", "create", "rolebinding", "ci", "--clusterrole=edit", account)
        token = kubectl(f"-n{namespace}", "create", "token", "ci").strip()
        return Client(f"http://{platform.address}", token)

    port = free_port()
    teams = {"eyes": {"namespaces": [vision], "ports": [port]}}
    project.write(json.dumps({"teams": teams, "pools": {}}))
    project.environment["EBBTIDE_IMAGE"] = image
    platform.up_with_the_guard()

    hour = {"start": "0 0 * * *", "end": "0 1 * * *", "timezone": "UTC", "desiredReplicas": "1"}
    old = scaled(trigger("cron", hour), meta={"namespace": vision}, minReplicaCount=1)
    project.write(json.dumps(old), "keda.json")
    platform.create(vision, workload("Deployment", "app", image, None))
    cluster.kubectl("apply", "-f-", input=project.run("import", "--resources", "keda.json"))
    platform.apply(vision, "batch", kind="jobs", downscale_delay=0)
    platform.apply(vision, "web", kind="service", image=image, run=RUN, listen=port)
    tenants = {"a": {"vreplicas": 1}}
    shards = {"kind": "shards", "capacity": 1, "tenants": tenants, "stop_timeout": 1}
    platform.apply(vision, "feeds", **shards, scale_step=1, image=image, run="sleep 600")
    platform.apply(vision, "etl", kind="dask", image=cluster.image(extra="dask"))
    platform.apply(speech, "batch", kind="jobs")
    ours, theirs = editor(vision), editor(speech)

    [job] = ours.submit([{"project": "p", "task_definition": "t", "command": ["true"]}])
    assert urlopen(f"http://127.0.0.1:{port}/ready", timeout=120).read() == b"done"
    assert ours.wait([job], timeout=120) == {job: "succeeded"}
    platform.says(vision, "feeds", "Running", ready=1)
    project.environment |= {
        "EBBTIDE_URL": f"http://{platform.address}",
        "EBBTIDE_TOKEN": ours._finder.token,
    }
    program = (
        "import distributed, ebbtide.dask as e;"
        f"assert distributed.Client(e.Cluster.connect('{vision}.etl')).submit(abs, -1).result()"
    )
    assert project.spawn(sys.executable, "-c", program).wait(180) == 0
    del project.environment["EBBTIDE_URL"], project.environment["EBBTIDE_TOKEN"]
    with pytest.raises(EbbtideError, match="there is no team 'eys'"):
        Client(f"http://{platform.address}", ours._finder.token, team="eys").pools()
    assert [each["name"] for each in theirs.pools()] == [f"{speech}.batch"]
    for reach in (lambda: theirs.job(job), lambda: theirs.pause(f"{vision}.app")):
        with pytest.raises(EbbtideError, match=r"there is no job|needs the right"):
            reach()

    # The imported pool's pod holds work through a rename of its resource, and the guard knows it.
    [worker] = project.wait_for(1, f"{vision}.app", state="ready")
    assert tell(worker, "hold") == "done"
    platform.apply(vision, "renamed", workload={"kind": "Deployment", "name": "app"})
    cluster.kubectl(f"-n{vision}", "delete", "pool", "app", "--timeout=60s")
    platform.says(vision, "renamed", "Running", held=1)
    with pytest.raises(AssertionError, match=f"of pool {vision}.renamed cannot go yet"):
        cluster.kubectl(f"-n{vision}", "delete", "pod", worker["id"], "--dry-run=server")
    assert tell(worker, "drop") == "done"
