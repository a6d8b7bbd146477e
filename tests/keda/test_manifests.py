import re

import pytest
import yaml

from ebbtide.kinds.jobs.values import DefinitionId
from ebbtide.model.errors import BadInput
from tests.keda.printing import invoke, printed

THEIRS = {"workload": {"kind": "deployment", "name": "app", "namespace": "shop"}, "max_replicas": 5}
JOBS = {"kind": "jobs", "max_replicas": 8, "max_replicas_per_group": 3}
PROMETHEUS = {"trigger": "prometheus", "server": "http://p:9090/"}


def test_a_scaled_object_adds_no_limits_delays_or_steps_of_its_own(tmp_path):
    cron = {"type": "cron", "start": "0 9 * * *", "end": "0 17 * * *", "max_replicas": 7}
    keda = {"cluster_authentication": "ca", "metadata": {"unsafeSsl": "true"}}
    pool = {**THEIRS, "min_replicas": 2, "rules": [cron], "keda": keda}
    [thing] = printed(tmp_path, {"p": pool}, "--namespace", "work", "--keda-tls")
    spec = thing["spec"]
    assert (thing["kind"], thing["metadata"]["namespace"]) == ("ScaledObject", "shop")
    assert spec["scaleTargetRef"] == {"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"}
    assert [spec[key] for key in ("minReplicaCount", "maxReplicaCount", "cooldownPeriod")] == [
        0,
        7,
        0,
    ]
    behavior = spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]
    assert [way["stabilizationWindowSeconds"] for way in behavior.values()] == [0, 0]
    metadata = {"scalerAddress": "ebbtide.work.svc:7313", "pool": "p", "group": "default"}
    assert spec["triggers"] == [
        {
            "type": "external-push",
            "metadata": {**metadata, "enableTLS": "true", "unsafeSsl": "true"},
            "authenticationRef": {"kind": "ClusterTriggerAuthentication", "name": "ca"},
        }
    ]


def test_with_prometheus_keda_is_given_the_pools_minimum_and_delay(tmp_path):
    pool = {**JOBS, "mode": "deployment", "application": "a", "keda": PROMETHEUS}
    workload, thing = printed(
        tmp_path,
        {"p": {**pool, "min_replicas": 1, "profile": "two"}},
        profiles={"two": {"executor": {"cores": 2}}},
    )
    spec = thing["spec"]
    assert "replicas" not in workload["spec"]
    assert spec["scaleTargetRef"]["name"] == workload["metadata"]["name"]
    assert [spec[key] for key in ("minReplicaCount", "maxReplicaCount", "cooldownPeriod")] == [
        1,
        3,
        60,
    ]
    metadata = spec["triggers"][0]["metadata"]
    assert (metadata["threshold"], metadata["ignoreNullValues"]) == ("2", "false")


def test_names_are_valid_and_distinct_for_any_project(tmp_path):
    projects = ["a", "A", "a.", "a/b", "a%2Fb", "-", "x" * 200, "x" * 199 + "y"]
    projects += [chr(0x4E00 + number) for number in range(300)]
    groups = [f"--group={DefinitionId(project, 't')}" for project in projects]
    things = printed(tmp_path, {"P" * 40: JOBS}, *groups)
    names = {thing["metadata"]["name"] for thing in things}
    assert len(names) == len(projects)
    assert all(re.fullmatch(r"[a-z0-9][a-z0-9-]{0,52}[a-z0-9]", name) for name in names)
    spec = things[0]["spec"]
    assert (spec["maxReplicaCount"], spec["rollout"]) == (3, {"strategy": "gradual"})


def test_a_scaled_job_that_may_start_nothing_is_paused(tmp_path):
    [thing] = printed(tmp_path, {"p": {**JOBS, "max_replicas": 0}}, "--group=a/t")
    assert thing["spec"]["maxReplicaCount"] == 1
    assert thing["metadata"]["annotations"] == {"autoscaling.keda.sh/paused": "true"}


def test_the_yaml_means_the_same_to_kubernetes(tmp_path):
    env = {"SWITCH": "on", "TIME": "17:00", "MODE": "0755", "TEXT": "a\n...\n%YAML 1.1\n"}
    env["HASH"] = "0891234"  # Text in YAML 1.1, but a number to Go's parser.
    pools = {"p": {"image": "i", "max_replicas": 1, "env": env}, "jobs": JOBS}
    pools["served"] = {"keda": {"apply": False}, "max_replicas": 1}
    env["ANSWER"] = "y"
    result = invoke(tmp_path, pools)
    assert list(yaml.safe_load_all(result.stdout)) == printed(tmp_path, pools)
    assert "'y'" in result.stdout
    assert "'0891234'" in result.stdout
    for note in ("p applies objects of its own", "jobs is left out", "served is left out"):
        assert note in result.stderr


def test_a_secret_from_the_environment_is_not_printed(tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter22")
    volume = {"name": "v", "secret": {"secretName": "${API_TOKEN}"}}
    pool = {"image": "i", "max_replicas": 1, "pod_template": {"spec": {"volumes": [volume]}}}
    assert len(printed(tmp_path, {"p": pool})) == 2
    with pytest.raises(BadInput, match="a secret would be printed"):
        printed(tmp_path, {"p": {**pool, "env": {"URL": "https://x/${API_TOKEN}"}}})


@pytest.mark.parametrize(
    ("pool", "flags", "complaint"),
    [
        (JOBS, ["--group", "a"], "write PROJECT/DEFINITION"),
        (JOBS, ["--group", "100%/t"], "%25"),
        (THEIRS, ["--group", "a/t"], "needs a jobs pool"),
        (THEIRS, ["--pool", "q"], "there is no pool 'q'"),
        (THEIRS, ["--url", "ebbtide:7311"], "the URL must be"),
        (THEIRS, ["--namespace", "A b"], "cannot be a namespace"),
        (THEIRS, ["--backend", "kubernetes"], "no pool is behind KEDA"),
    ],
)
def test_bad_options_are_named(tmp_path, pool, flags, complaint):
    with pytest.raises(BadInput, match=complaint):
        invoke(tmp_path, {"p": pool}, *flags)
