"""Pods in memory, measured through a server that speaks the metrics API's format."""

import time
from datetime import UTC, datetime

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from ebbtide.backends.kubernetes.usage import MeteredPods, PodMeter
from ebbtide.kube.api import Api
from ebbtide.kube.cluster import Clusters
from ebbtide.kube.kubeconfig import KubeContext
from ebbtide.kube.quantity import parse_quantity
from ebbtide.kube.resources import PODS
from ebbtide.kube.selector import Selector
from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Unavailable
from ebbtide.model.worker import Instance
from tests.backends.kubernetes.fakes import Cluster, pod
from tests.signals.scaling import scaled

APP = {"name": "app", "resources": {"requests": {"cpu": "500m", "memory": "1Gi"}}}
MESH = {"name": "mesh", "restartPolicy": "Always", "resources": {"requests": {"cpu": "0.1"}}}
USAGE = {"app": {"cpu": "250000000n", "memory": "524288Ki"}, "mesh": {"cpu": "50m", "memory": "0"}}


def ago(seconds):
    return f"{datetime.fromtimestamp(time.time() - seconds, UTC):%FT%TZ}"


def metrics(name, usage=USAGE, age=5, window="15.003s"):
    containers = [{"name": container, "usage": each} for container, each in usage.items()]
    head = {"name": name, "namespace": "ns"}
    return {"metadata": head, "timestamp": ago(age), "window": window, "containers": containers}


def listed(*items):
    return web.json_response({"kind": "PodMetricsList", "metadata": {}, "items": items})


class Measured(Cluster):
    """Each pod is ready at once, and seems to have run for an hour."""

    async def handle(self, request):
        assert request.path == "/apis/metrics.k8s.io/v1beta1/namespaces/ns/pods"
        return self.answer(
            await self.list(PODS, "ns", Selector.parse(request.query["labelSelector"]))
        )

    async def create(self, resource, namespace, body):
        head = {**body["metadata"], "resourceVersion": "1", "creationTimestamp": ago(3600)}
        status = pod().status
        return await super().create(
            resource, namespace, {**body, "metadata": head, "status": status}
        )


@pytest.fixture
async def kube():
    cluster = Measured()
    async with RawTestServer(cluster.handle) as server:
        cluster.api = Api(KubeContext("fake", f"http://127.0.0.1:{server.port}"))
        yield cluster
        await cluster.api.close()


async def measure(kube, reply, resource="cpu", container=None, ready_for=600, **spec):
    spec = {"containers": [APP], "initContainers": [{"name": "setup"}, MESH], **spec}
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": ago(ready_for)}
    subjects = MeteredPods(Selector(), {"a": pod(spec=spec, conditions=[ready])}, None)
    kube.answer = lambda pods: reply
    site = kube.site()
    site.clock.wall = time.time
    meter = PodMeter(site, lambda: subjects, resource, container)
    return (await meter.read([Instance("a", "a", 0, "")])).workers.get("a")


async def test_a_pool_follows_its_pods_use_through_an_outage(kube, tmp_path, monkeypatch):
    async def get(self, context=None):
        return kube

    def read(meter, ready, real=PodMeter.read):
        serving[:] = [each.name for each in ready]
        return real(meter, ready)

    def sharing(millicores):
        """As in real metrics, a pod that came after the question has taken no load yet."""
        return lambda pods: listed(
            *(metrics(n, {"worker": {"cpu": f"{millicores / len(serving)}m"}}) for n in serving)
        )

    serving = []
    monkeypatch.setattr(Clusters, "get", get)
    monkeypatch.setattr(PodMeter, "read", read)
    kube.answer = sharing(700)
    requests = {"name": "worker", "resources": {"requests": {"cpu": "500m"}}}
    keys = {"image": "i", "pod_template": {"spec": {"containers": [requests]}}, "min_replicas": 1}
    rule = "{type: cpu, target: 50%, interval: 20ms}"
    async with scaled(tmp_path, rule, backend="kubernetes", **keys) as pool:
        await pool.reaches(3)
        down = {"kind": "Status", "message": "the server is currently unable to handle the request"}
        kube.answer = lambda pods: web.json_response(down, status=503)
        await pool.keeps(3, "the metrics API failed: the server is currently unable")
        kube.answer = lambda pods: listed()
        await pool.keeps(3, "the metrics API has no cpu for pod work-")
        kube.answer = sharing(1200)
        await pool.reaches(5)
        kube.answer = sharing(400)
        await pool.reaches(2)


async def test_a_pod_is_its_containers_and_sidecars_against_their_requests(kube):
    async def measured(*arguments, **spec):
        use = await measure(kube, listed(metrics("a"), metrics("other")), *arguments, **spec)
        return use.amount, use.allotted

    assert await measured() == pytest.approx((0.3, 0.6))
    assert await measured("cpu", "app") == (0.25, 0.5)
    assert await measured("memory", "app") == (512, 1024)
    assert await measured("memory", resources={"requests": {"memory": "2Gi"}}) == (512, 2048)
    lacking = Unavailable("container mesh of pod a requests no memory")
    assert await measured("memory") == (512, lacking)


async def test_a_measurement_that_is_partial_stale_or_from_before_readiness_is_none(kube):
    partial = await measure(kube, listed(metrics("a", {"app": USAGE["app"]})))
    assert partial == Unavailable("the metrics API has no cpu for pod a")
    assert "are 6m" in (await measure(kube, listed(metrics("a", age=365)))).cause
    assert await measure(kube, listed(metrics("a", window="1m0s")), ready_for=50) is None
    assert await measure(kube, listed(metrics("a", window="30s")), ready_for=50)


@pytest.mark.parametrize(
    ("reply", "container", "cause"),
    [
        (lambda: web.Response(status=404), None, "is metrics-server installed"),
        (lambda: web.json_response({}), None, "did not answer with pods' metrics"),
        (lambda: listed(metrics("a", {"app": {"cpu": "NaN"}})), "app", "did not answer with"),
        (lambda: listed(metrics("a")), "ap", "pod a has no container 'ap'"),
    ],
)
async def test_a_wrong_answer_has_a_cause(kube, reply, container, cause):
    with pytest.raises(EbbtideError, match=cause):
        await measure(kube, reply(), container=container)


def test_quantities():
    texts = ["2", "1500u", ".5", "1k", "1Ki", "1.5Gi", "1M", "12e3", "1E", "1E3", "3n"]
    amounts = [2, 0.0015, 0.5, 1000, 1024, 1.5 * 2**30, 1e6, 12000, 1e18, 1000, 3e-9]
    assert list(map(parse_quantity, texts)) == amounts
    for wrong in ("", "-1", "1K", "1 m", "1e999", None):
        with pytest.raises(ValueError, match="quantity"):
            parse_quantity(wrong)
