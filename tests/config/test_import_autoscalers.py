"""What HorizontalPodAutoscalers, HTTPScaledObjects and Knative's Services become."""

import json
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.backends.kubernetes.manifest import PodManifest
from ebbtide.config import ConfigError
from ebbtide.control.plan import plan
from tests.config.files import imports_or_is_refused
from tests.config.test_import_keda import WINDOW, converter, scaled, trigger
from tests.support.fuzzing import examples

HPA = """\
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: web
  namespace: shop
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: web
  minReplicas: 2
  maxReplicas: 9
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 60
    - type: ContainerResource
      containerResource:
        name: memory
        container: main
        target:
          type: AverageValue
          averageValue: 1Gi
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 0
      selectPolicy: Max
      policies:
        - {type: Pods, value: 4, periodSeconds: 15}
        - {type: Percent, value: 100, periodSeconds: 15}
    scaleDown:
      stabilizationWindowSeconds: 90
      policies:
        - {type: Percent, value: 100, periodSeconds: 15}
"""
HTTP = """\
apiVersion: http.keda.sh/v1alpha1
kind: HTTPScaledObject
metadata:
  name: api
  namespace: shop
spec:
  hosts:
    - api.example
  scaleTargetRef:
    name: api
    service: api
    port: 80
  replicas:
    min: 0
    max: 4
  scaledownPeriod: 600
  timeouts:
    conditionWait: 1m30s
    responseHeader: 0s
  scalingMetric:
    requestRate:
      targetValue: 15
      window: 2m0s
      granularity: 1s
"""
KNATIVE = """\
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: hello
  namespace: shop
spec:
  template:
    metadata:
      creationTimestamp: null
      annotations:
        autoscaling.knative.dev/target: "20"
        autoscaling.knative.dev/minScale: "1"
        autoscaling.knative.dev/max-scale: "6"
        example/note: kept
    spec:
      containerConcurrency: 0
      timeoutSeconds: 600
      serviceAccountName: hello
      initContainers:
        - image: prepare
      containers:
        - image: logger
        - name: user-container
          image: hello:1
          ports:
            - containerPort: 9000
              name: http1
          readinessProbe:
            successThreshold: 1
            httpGet:
              path: /ready
              port: 0
          livenessProbe:
            tcpSocket: {}
  traffic:
    - latestRevision: true
      percent: 100
"""
ALL = "---\n".join([HPA, HTTP, KNATIVE])


@pytest.fixture
def convert(tmp_path):
    return converter(tmp_path)


def count(result, name, *readings):
    return plan({name: result.pools[name]}, readings, 0, 0)[name].desired


def hpa(version="v2", annotations=None, **spec):
    head = {"apiVersion": f"autoscaling/{version}", "kind": "HorizontalPodAutoscaler"}
    target = {"apiVersion": "extensions/v1beta1", "kind": "Deployment", "name": "app"}
    spec = {"scaleTargetRef": target, "maxReplicas": 9, **spec}
    return {**head, "metadata": {"name": "app", "annotations": annotations}, "spec": spec}


def knative(annotations, **spec):
    source = yaml.safe_load(KNATIVE)
    marks = {f"autoscaling.knative.dev/{key}": value for key, value in annotations.items()}
    pod = {"containers": [{"image": "i"}], **spec}
    source["spec"]["template"] = {"metadata": {"annotations": marks}, "spec": pod}
    return source


def test_each_gives_the_count_of_the_original(convert):
    result = convert(ALL)
    assert [count(result, "web", each) for each in ("cpu=0", "cpu=1.7", "memory=4.5")] == [2, 3, 5]
    assert [count(result, "api", f"qps={each}") for each in (0, 40, 99)] == [0, 3, 4]
    assert [count(result, "hello", f"concurrency={each}") for each in (0, 28, 30)] == [1, 2, 3]
    web, api, hello = (pool.settings for pool in result.pools.values())
    assert (web.downscale_delay, web.max_upscale_step, web.step_interval) == (90, None, None)
    assert (result.pools["web"].rules[1].of, result.pools["web"].rules[1].container) == (
        1024,
        "main",
    )
    assert (api.downscale_delay, api.qps_window, api.queue_timeout) == (600, 120, 90)
    assert (api.listen, hello.listen) == ("127.0.0.1:8080", "127.0.0.1:8081")
    assert re.search("port 8080 .* send the requests for 'api.example' there", result.said)
    assert "ignored" not in result.said
    assert [each.split()[1] for each in result.unprotected] == ["'web'"]


def test_older_versions_of_an_hpa(convert):
    memory = {"type": "Resource", "resource": {"name": "memory", "targetAverageUtilization": 50}}
    policy = {"Type": "Pods", "Value": 2, "PeriodSeconds": 60}
    behavior = {
        "ScaleUp": None,
        "ScaleDown": {"StabilizationWindowSeconds": 9, "Policies": [policy]},
    }
    annotations = {
        "autoscaling.alpha.kubernetes.io/metrics": json.dumps([memory]),
        "autoscaling.alpha.kubernetes.io/behavior": json.dumps(behavior),
    }
    for source, targets in [
        (hpa(), {"cpu": 0.8}),
        (hpa("v1"), {"cpu": 0.8}),
        (hpa("v2beta1", metrics=[memory]), {"memory": 0.5}),
        (hpa("v1", annotations), {"memory": 0.5}),
        (hpa("v1", annotations, targetCPUUtilizationPercentage=30), {"cpu": 0.3, "memory": 0.5}),
    ]:
        pool = convert(source).pools["app"]
        assert {rule.type: rule.target for rule in pool.rules} == targets
        assert (pool.settings.min_replicas, pool.backend_settings.workload.api_version) == (1, None)
    assert (pool.settings.downscale_delay, pool.settings.max_downscale_step) == (9, 2)


@pytest.mark.parametrize("kind", ["Pods", "Object", "External"])
def test_a_metric_from_an_adapter_gets_a_stand_in(convert, kind):
    body = {"metric": {"name": "jobs|waiting"}, "target": {"type": "Value", "value": "9"}}
    result = convert(hpa(metrics=[{"type": kind, kind.lower(): body}], minReplicas=0))
    assert f"the {kind} metric 'jobs|waiting' is not imported" in result.said
    assert (result.rule["name"], result.rule["type"]) == ("jobs-waiting", "command")
    assert "could never wake" in result.said


def test_objects_that_others_made_give_no_second_pool(convert):
    def made_by(kind, name, thing, **labels):
        thing["metadata"] |= {"ownerReferences": [{"kind": kind, "name": name}], "labels": labels}
        return thing

    counting = trigger("external-push", {"scalerAddress": "s:1", "httpScaledObject": "api"})
    made = [
        made_by("HTTPScaledObject", "api", scaled(counting)),
        made_by("ScaledObject", "app", hpa()),
        made_by("PodAutoscaler", "hello-1", hpa(), **{"serving.knative.dev/service": "hello"}),
    ]
    made[2]["metadata"]["name"] = "hello-1"
    assert list(convert(HTTP, KNATIVE, made).pools) == ["api", "hello"]
    assert "it belongs to the ScaledObject 'app'; import that" in convert(made[1]).said
    assert "scales the same workload as ScaledObject 'app'" in convert([scaled(), hpa()]).said

    # A ScaledObject that the user wrote has the bounds, and may have more triggers.
    [pool] = convert(
        HTTP, scaled(counting, trigger("cron", WINDOW), maxReplicaCount=7)
    ).data.values()
    assert (pool["target_qps_per_replica"], pool["max_replicas"]) == (15, 7)
    assert [rule["type"] for rule in pool["rules"]] == ["cron"]


def test_the_pods_port_is_found_behind_the_services(convert):
    ports = [{"name": "web", "port": 80, "targetPort": "http"}]
    service = {"apiVersion": "v1", "kind": "Service", "spec": {"ports": ports}}
    pod = {"spec": {"containers": [{"ports": [{"name": "http", "containerPort": 8000}]}]}}
    workload = {"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": pod}}
    others = [{**each, "metadata": {"name": "api"}} for each in (service, workload)]
    for text in (HTTP, HTTP.replace("port: 80", "portName: web")):
        result = convert(text, others)
        assert result.data["api"]["port"] == 8000 and "taken to be" not in result.said
    assert "the pods' port is taken to be the same" in convert(HTTP).said


@pytest.mark.parametrize(
    ("spec", "target"),
    [("", 100), ("targetPendingRequests: 7", 7), ("scalingMetric: {concurrency: {}}", 100)],
)
def test_an_http_scaled_object_counts_concurrency_by_default(convert, spec, target):
    text = HTTP[: HTTP.index("scalingMetric")] + spec
    result = convert(text)
    assert result.data["api"]["target_concurrency"] == target


def test_http_scaled_objects_keep_their_routes_and_share_a_port_where_they_can(convert):
    def routed(name, **keys):
        source = yaml.safe_load(HTTP)
        source["metadata"]["name"] = source["spec"]["scaleTargetRef"]["name"] = name
        source["spec"] |= keys
        return source

    headers = [{"name": "X-Tier", "value": "1"}, {"name": "X-Key"}]
    result = convert(
        [
            routed("a", pathPrefixes=["/"]),
            routed("b", hosts=["api.example:80"], pathPrefixes=["v1/", "/v2"], headers=headers),
            routed("c", hosts=["*"]),
            routed("d", hosts=["*.example"], pathPrefixes=["/v3"]),
        ]
    )
    narrow = {"path": ["/v1", "/v2"], "headers": {"X-Tier": "1", "X-Key": "*"}}
    assert [(pool["listen"][-4:], pool.get("route")) for pool in result.data.values()] == [
        ("8080", {"host": "api.example"}),
        ("8080", {"host": "api.example", **narrow}),
        ("8080", None),
        ("8081", {"host": "*.example", "path": "/v3"}),
    ]
    assert "cannot share port 8080 with pool shop/a" in result.said
    with pytest.raises(ConfigError, match="cannot be imported: its host must be a name"):
        convert([routed("a", hosts=["a b"])])


def test_a_knative_service_runs_the_same_pod(convert):
    pool = convert(KNATIVE).pools["hello"]
    pod = PodManifest("hello", pool.backend_settings, pool.template, {}, None).pod
    assert "knative" not in json.dumps(pod) and pod["metadata"]["annotations"]["example/note"]
    spec = pod["spec"]
    assert not spec.keys() & {"containerConcurrency", "timeoutSeconds"}
    assert spec["initContainers"] == [{"image": "prepare", "name": "init"}]
    worker, sidecar = spec["containers"]
    assert (worker["image"], sidecar) == ("hello:1", {"name": "worker-2", "image": "logger"})
    variables = {each["name"]: each.get("value") for each in worker["env"]}
    assert (variables["PORT"], variables["K_SERVICE"]) == ("9000", "hello")
    assert worker["readinessProbe"]["httpGet"].items() >= {("path", "/ready"), ("port", 9000)}
    assert worker["livenessProbe"]["tcpSocket"] == {"port": 9000}
    assert pool.settings.stream_timeout == 600


@pytest.mark.parametrize(
    ("annotations", "limit", "keys", "said"),
    [
        ({}, 0, {"target_concurrency": 70, "max_replicas": 100}, "has no 'max-scale'"),
        ({}, 3, {"target_concurrency": 2.1, "concurrency": 3}, ""),
        ({"target": "50", "targetUtilizationPercentage": "90"}, 10, {"target_concurrency": 9}, ""),
        ({"metric": "rps", "window": "2m"}, 1, {"target_qps_per_replica": 140}, ""),
        ({"window": "10s", "scale-down-delay": "15m"}, 0, {"downscale_delay": "910s"}, ""),
        ({"min-scale": "2", "minScale": "5"}, 0, {"min_replicas": 2}, ""),
        ({"activation-scale": "3"}, 0, {}, "'activation-scale' is ignored"),
        (
            {"class": "hpa.autoscaling.knative.dev", "metric": "memory", "target": "75"},
            0,
            {
                "min_replicas": 1,
                "target_concurrency": None,
                "rules": [{"type": "memory", "target": "100%", "of": "75Mi", "interval": "15s"}],
            },
            "",
        ),
    ],
)
def test_the_annotations_of_a_knative_service(convert, annotations, limit, keys, said):
    result = convert(knative(annotations, containerConcurrency=limit))
    assert {key: result.data["hello"].get(key) for key in keys} == keys
    assert said in result.said


def test_a_knative_service_takes_the_clusters_defaults_and_names_what_it_loses(convert):
    data = {"container-concurrency-target-percentage": "0.5", "enable-scale-to-zero": "false"}
    head = {"name": "config-autoscaler", "namespace": "knative-serving"}
    source = knative({}, containers=[{"image": "i", "ports": [{"name": "h2c"}]}])
    source["spec"]["traffic"] = [{"revisionName": "old", "percent": 90}, {"tag": "new"}]
    source["metadata"]["labels"] = {"networking.knative.dev/visibility": "cluster-local"}
    result = convert(
        [source, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": head, "data": data}]
    )
    assert result.data["hello"].items() >= {("target_concurrency", 50), ("min_replicas", 1)}
    assert result.data["hello"]["protocol"] == "http2"
    for said in ("the 90% of requests that go to 'old'", "'tag'", "port private"):
        assert said in result.said


@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ("  maxReplicas: 9\n", "", "'spec' has no 'maxReplicas'"),
        ("minReplicas", "minReplica", "did you mean 'minReplicas'?"),
        ("averageUtilization: 60", "averageUtilization: 0", "must be more than 0"),
        ("averageValue: 1Gi", "averageValue: 1GB", "'averageValue' must be a quantity"),
        ("min: 0", "min: 5", "'min' is above the maximum of 4"),
        ("scalingMetric:", "scalingMetric:\n    concurrency: {}", "cannot go with 'concurrency'"),
        ("max-scale", "max-scal", "did you mean 'max-scale'?"),
        ('minScale: "1"', 'minScale: "7"', "'max-scale' is below the minimum of 7"),
    ],
)
def test_a_mistake_gets_one_error(convert, right, wrong, error):
    with pytest.raises(ConfigError) as raised:
        convert(ALL.replace(right, wrong, 1))
    (problem,) = raised.value.problems
    assert error in problem.message


@given(
    st.sampled_from([each.span() for each in re.finditer(r"(?<=: ).+|(?<=:)(?:\n {8}.+)+", ALL)]),
    st.sampled_from(
        ["", "[]", "{}", "[[a]]", "[{}]", "{a: b}", "''", "é", "-1", "0", "1e999", "'${'"]
    ),
)
@examples(60)
def test_a_wrong_value_gives_errors_or_a_valid_file(tmp_path_factory, span, piece):
    path = tmp_path_factory.getbasetemp() / "autoscalers.yaml"
    path.write_text(f"{ALL[: span[0]]} {piece}{ALL[span[1] :]}")
    imports_or_is_refused(path)
