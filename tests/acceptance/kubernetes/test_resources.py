"""Pool resources, under a controller that has only the rights which the chart gives it."""

import json
import re

import pytest
import yaml

from ebbtide.kube.objects import condition
from ebbtide.kube.pools import POOLS
from tests.acceptance.kubernetes.release import CHART
from tests.support.pods import RUN, tell, workload
from tests.support.relay import Relay
from tests.support.servers import Web, free_port
from tests.support.waiting import until

WATCHES_POOLS = pytest.mark.xdist_group("pool_resources")
"""A controller takes all the resources of the cluster, so these tests take turns."""
pytestmark = WATCHES_POOLS
LOAD = {"type": "event", "name": "load", "target": 1}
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

    def up(self):
        self.project.up("--listen", self.address, "--watch-pools")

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
        rights = [each for each in yaml.safe_load_all(self.rendered) if "Role" in each["kind"]]
        kubectl("delete", "--ignore-not-found", "-f-", input=yaml.safe_dump_all(rights))


@pytest.fixture
def platform(cluster, project):
    yield (platform := Platform(cluster, project))
    print(project.log)
    platform.close()
    assert "Traceback" not in project.log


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
    explain = ("explain", "pool.spec.max_replicas")
    until(lambda: "The most workers." in cluster.kubectl(*explain, check=False))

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

    # A port is the file's to give, and stays with the pool that has it.
    service = {"kind": "service", "image": "none", "listen": (port := free_port())}
    platform.apply(vision, "older", image="none")
    platform.apply(vision, "web", **service)
    assert "it has none" in platform.says(vision, "web", "InvalidSpec")
    project.write(
        json.dumps({"teams": {vision: {"namespaces": [vision], "ports": [port]}}, "pools": {}})
    )
    platform.says(vision, "web", "Running")
    platform.apply(vision, "older", **service)
    assert f"in use by pool {vision}.web" in platform.says(vision, "older", "InvalidSpec")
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
    assert cluster.kubectl(f"-n{vision}", "get", "pods", "-oname") == ""
    until(lambda: not project.client.pools(), timeout=120)

    # A resource in a namespace that never let the controller in says so, and can be deleted.
    cluster.kubectl("create", "namespace", speech)
    platform.apply(speech, "outside", **spec)
    assert "forbidden" in platform.says(speech, "outside", "CannotScale")
    cluster.kubectl(f"-n{speech}", "delete", "pool", "outside", "--timeout=60s")
