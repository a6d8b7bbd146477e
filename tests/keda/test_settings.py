import json
from pathlib import Path

import pytest

from ebbtide import config
from ebbtide.control.plan import plan

PROMETHEUS = "keda: {trigger: prometheus, server: 'http://p:9090'}"
LASTING = f"kind: jobs, mode: deployment, application: a, {PROMETHEUS}"
CRON = "{type: cron, start: 0 9 * * *, end: 0 17 * * *, max_replicas: 1}"


def pool(keys, backend="keda"):
    text = f"backend: {backend}\npools:\n  p: {{max_replicas: 9, {keys}}}\n"
    return config.parse(text, Path("f.yaml"), {}).pools["p"]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("run: x", "has no 'image'"),
        ("keda: {apply: false}, drain_timeout: 1h", "has no effect, since without a 'workload'"),
        ("keda: {apply: false}, finishes_on_sigterm: true", "knows of no pods"),
        ("image: i, shape: pod", "write deployment or statefulset"),
        ("image: i, keda: {aply: false}", "did you mean 'apply'"),
        ("image: i, keda: {address: '7313'}", "write HOST:PORT"),
        ("image: i, keda: {polling_interval: 100ms}", "polling_interval"),
        ("image: i, keda: {metadata: {pool: other}}", "is set by Ebbtide"),
        ("image: i, keda: {authentication: a, cluster_authentication: b}", "keep one"),
        ("image: i, keda: {server: 'http://p'}", "does not go with trigger external"),
        (f"image: i, {PROMETHEUS}", "needs a pool of kind jobs"),
        ("kind: jobs, keda: {trigger: prometheus}", "has no 'server'"),
        ("kind: jobs, keda: {trigger: prometheus, server: 'p:9090'}", "must be a URL"),
        ("kind: jobs, keda: {trigger: prometheus, server: 'http://u:hunter22@p'}", "credentials"),
        ("kind: jobs, keda: {trigger: prometheus, server: 'http://p', labels: {a-b: c}}", "a-b"),
        (f"kind: jobs, {PROMETHEUS}, rules: [{CRON}]", "bypasses"),
        (f"{LASTING}, rules: [{{type: event, name: e, target: 1}}]", "bypasses"),
        (f"{LASTING}, spare_replicas: 1", "bypasses"),
        (f"{LASTING}, scale: on_off", "bypasses"),
    ],
)
def test_what_could_not_work_is_refused(keys, complaint):
    with pytest.raises(config.ConfigError) as refusal:
        pool(keys)
    assert complaint in str(refusal.value)
    assert str(refusal.value).startswith("f.yaml:3:") and "hunter22" not in str(refusal.value)


def test_the_keda_key_may_stay_on_another_backend():
    assert pool(LASTING, "local").backend == "local"


def test_other_objects_or_another_owner_of_them_make_it_another_pool():
    plain = pool("kind: jobs, mode: deployment, application: a")
    assert pool(LASTING).identity == plain.identity != pool("kind: jobs").identity
    assert pool("image: i").identity == pool("image: i, shape: deployment").identity
    assert pool("image: i").identity != pool("image: i, keda: {apply: false}").identity


@pytest.mark.parametrize(("load", "desired"), [(0, 0), (0.5, 0), (1, 9), (1000, 9)])
def test_on_off_is_all_or_nothing(tmp_path, load, desired):
    rule = {"type": "event", "name": "load", "target": 5, "activation": 0.5}
    pools = {"p": {"run": "x", "max_replicas": 9, "scale": "on_off", "rules": [rule]}}
    loaded = config.parse(json.dumps({"pools": pools}), tmp_path / "f.yaml", {})
    assert plan(loaded.pools, [f"load={load}"], 0, 0)["p"].desired == desired
