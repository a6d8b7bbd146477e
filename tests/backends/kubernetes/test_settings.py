import pytest

from ebbtide.config import ConfigError
from tests.backends.kubernetes.fakes import pool

APP = "workload: {kind: Deployment, name: app}"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("run: x", "has no 'image'"),
        (f"{APP}, image: i", "cannot go with 'workload'"),
        (f"{APP}, shape: job", "cannot go with 'workload'"),
        (f"{APP}, max_surge: 2", "has no effect, since a workload's own strategy"),
        ("workload: {kind: StatefulSet, name: a}, drain_order: oldest", "its highest ordinal"),
        ("workload: {kind: Deploymnt, name: a}", "did you mean 'Deployment'?"),
        ("workload: {kind: Rollout, name: a}", "add its 'api_version'"),
        ("workload: {kind: Deployment, name: A}", "small letters"),
        ("workload: {kind: Deployment, name: a, selector: ' '}", "empty"),
        ("image: i, namespace: a.b", "1 to 63 small letters"),
        ("image: i, port: 65536", "65535"),
        ("image: i, pod_template: {containers: []}", "'metadata' and 'spec'"),
        ("image: i, pod_template: {metadata: {labels: [a]}}", "must be a map"),
        ("image: i, pod_template: {spec: {containers: [a]}}", "must be a list of maps"),
        (f"{APP}, readiness_probe: /", "cannot go with 'workload'"),
    ],
)
def test_an_error_has_its_place_and_its_remedy(keys, message):
    with pytest.raises(ConfigError, match=r"^f\.yaml:3:\d+: ") as raised:
        pool(keys)
    assert message in str(raised.value)


def test_the_keys_may_stay_in_a_local_pool_except_for_a_workload():
    keys = "context: c, namespace: n, shape: job, port: 90, pod_template: {spec: {}}"
    assert pool(f"run: x, image: i, {keys}", "backend: local").backend == "local"
    with pytest.raises(ConfigError, match="workload"):
        pool(f"run: x, {APP}", "backend: local")


def test_an_existing_workload_can_be_a_service():
    assert pool(f"kind: service, {APP}, port: 90").template.port == 90


def herd(kind="Herd", version="x.io/v1", more=""):
    return f"workload: {{kind: {kind}, api_version: {version}, name: app, {more}}}"


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("image: i", "image: j, shape: pod", True),
        ("image: i", "image: i, shape: job", False),
        ("image: i", "image: i, namespace: n", False),
        (APP, herd("deployment", "apps/v1"), True),
        (herd(), herd(more="selector: a=b"), True),
        (herd(), herd(version="x.io/v2"), False),
        (herd(), herd("herd"), False),
    ],
)
def test_which_changes_make_another_pool(one, other, same):
    assert (pool(one).identity == pool(other).identity) == same


@pytest.mark.parametrize(
    "rule", ["{type: kubernetes_pods, selector: a=b, target: 1}", "{type: external, address: s:1}"]
)
@pytest.mark.parametrize(
    "keys",
    [
        "namespace: shop, workload: {kind: Deployment, name: d}",
        "workload: {kind: Deployment, name: d, namespace: shop}",
    ],
)
def test_a_rule_takes_the_namespace_of_the_pools_pods(keys, rule):
    assert pool(f"{keys}, rules: [{rule}]").rules[0].namespace == "shop"
