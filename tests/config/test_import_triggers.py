"""KEDA's triggers as rules, and their secrets as references."""

import re
from datetime import datetime
from typing import ClassVar

import pytest

from ebbtide.config import ConfigError, plugins
from ebbtide.control.plan import plan
from ebbtide.model.signal import SignalContext
from ebbtide.signals.redis import RedisRule
from tests.config.files import loaded
from tests.config.test_import_keda import (
    LIST,
    WINDOW,
    converter,
    job,
    login,
    scaled,
    trigger,
)


@pytest.fixture
def convert(tmp_path):
    return converter(tmp_path)


def test_a_cron_window_never_lowers_the_minimum(convert):
    pools = convert(scaled(trigger("cron", WINDOW), minReplicaCount=5)).pools
    noon = datetime.fromisoformat("2026-03-02T12:00Z").timestamp()
    assert plan(pools, [], 0, noon)["app"].desired == 5


@pytest.mark.parametrize(
    ("start", "end", "differs"),
    [("0 22 ? * *", "0 6 * * *", False), ("0 9 * * 1-5", "0 17 * * *", True)],
)
def test_a_cron_window_that_keda_reads_otherwise_is_named(convert, start, end, differs):
    result = convert(scaled(trigger("cron", {**WINDOW, "start": start, "end": end})))
    assert ("does not take turns" in result.said) == differs


STREAM = {"address": "r:1", "stream": "s"}


@pytest.mark.parametrize(
    ("kind", "metadata", "keys"),
    [
        ("redis", {**LIST, "activationListLength": "3"}, {"target": 5, "activation": 3}),
        (
            "redis",
            {"host": "::1", "port": "7", "listName": "a", "databaseIndex": "2", "enableTLS": "1"},
            {"url": "rediss://[::1]:7/2"},
        ),
        (
            "redis",
            {"hostFromEnv": "HOST", "port": "7", "listName": "a"},
            {"url": "redis://${APP_HOST:-unset.invalid}:7"},
        ),
        (
            "redis-cluster",
            {"addresses": "a:1, b:2", "listName": "a"},
            {"url": "redis://a:1,b:2", "cluster": True},
        ),
        (
            "redis-sentinel-streams",
            {"hosts": "a,b", "ports": "1,2", "sentinelMaster": "m", "stream": "s"},
            {"url": "redis://a:1,b:2", "sentinel": {"master": "m"}, "key": "s"},
        ),
        ("redis-streams", {**STREAM, "streamLength": "9"}, {"target": 9, "group": None}),
        (
            "redis-streams",
            {**STREAM, "consumerGroup": "g", "pendingEntriesCount": "8"},
            {"target": 8, "group": "g"},
        ),
        ("redis-cluster-streams", {**STREAM, "consumerGroup": "g", "lagCount": "7"}, {"target": 7}),
        (
            "kubernetes-workload",
            {"podSelector": "app in (a, b)", "value": "0.5"},
            {"type": "kubernetes_pods", "selector": "app in (a, b)", "target": 0.5},
        ),
        (
            "external",
            {"scalerAddress": "s:1", "enableTLS": "true", "urlFromEnv": "URL", "maxTokens": "9"},
            {
                "address": "s:1",
                "object_name": "app",
                "tls": True,
                "stream": None,
                "metadata": {
                    "enableTLS": True,
                    "urlFromEnv": "${APP_URL:-unset.invalid}",
                    "maxTokens": 9,
                },
            },
        ),
    ],
)
def test_triggers(convert, kind, metadata, keys):
    rule = convert(scaled(trigger(kind, metadata))).rule
    assert {key: rule.get(key) for key in keys} == keys


@pytest.mark.parametrize(
    ("source", "keys"),
    [
        (trigger("cpu", {"value": "60"}, metricType="Utilization"), {"target": 0.6, "of": None}),
        (trigger("cpu", {"value": "150", "containerName": "a"}), {"target": 1.5, "container": "a"}),
        (trigger("cpu", {"value": "250m", "type": "AverageValue"}), {"target": 1, "of": 0.25}),
        (trigger("memory", {"value": "1.5Gi"}, metricType="AverageValue"), {"of": 1536}),
        (trigger("memory", {"value": "500M"}, metricType="AverageValue"), {"of": 477}),
    ],
)
def test_the_pods_own_use(convert, source, keys):
    fallback = {"failureThreshold": 0, "replicas": 4}
    result = convert(scaled(source, minReplicaCount=1, fallback=fallback))
    [rule] = result.pools["app"].rules
    assert {key: getattr(rule, key) for key in keys} == keys
    assert (rule.type, rule.fallback, result.said) == (source["type"], None, "")


def test_the_pods_own_use_is_not_read_for_jobs_nor_as_a_total(convert):
    assert "does not read it for a ScaledJob" in convert(job(trigger("cpu", {"value": "5"}))).said
    total = trigger("cpu", {"value": "5"}, metricType="Value")
    assert "neither Utilization nor AverageValue" in convert(scaled(total)).said
    with pytest.raises(ConfigError, match="'value' must be a quantity"):
        convert(scaled(trigger("memory", {"value": "lots"}, metricType="AverageValue")))


def test_above_a_minimum_activation_holds_nothing_back(convert):
    triggers = [
        trigger("redis", {**LIST, "activationListLength": "100"}),
        trigger("external", {"scalerAddress": "s:1"}),
    ]
    pools = convert(scaled(*triggers, minReplicaCount=1)).pools
    assert plan(pools, ["redis=50"], 0, 0)["app"].desired == 10
    assert not pools["app"].rules[1].use_activity


def test_certificates_are_mounted_and_unused_keys_are_named(convert):
    reference = {"authenticationRef": {"name": "login", "kind": "ClusterTriggerAuthentication"}}
    source = login("tls", "ca", "address", kind="ClusterTriggerAuthentication")
    source["spec"]["podIdentity"] = {"provider": "aws"}
    result = convert(scaled(trigger("redis", {**LIST, "listLenght": "9"}, **reference)), source)
    assert result.rule["url"] == "rediss://redis:6379"
    assert result.rule["tls"] == {"ca_file": "/etc/secrets/vault/ca"}
    for said in ("in KEDA's namespace", "mean 'listLength'", "parameter 'address'", "'aws'"):
        assert said in result.said


def test_secrets_of_one_name_in_two_namespaces_get_two_variables(convert):
    objects = [scaled(trigger(login="login"), meta={"namespace": each}) for each in "ab"]
    result = convert(objects, [login("password", namespace=each) for each in "ab"])
    pools = loaded(result.text, VAULT_PASSWORD="p@ss/1", VAULT_PASSWORD_2="2").pools
    assert [pool.rules[0].password for pool in pools.values()] == ["p@ss/1", "2"]


def test_a_rule_whose_variable_is_not_set_reads_nothing(convert):
    metadata = {"scalerAddress": "127.0.0.1:1", "queueFromEnv": "QUEUE"}
    local = {"address": "127.0.0.1:1", "listName": "a", "passwordFromEnv": "P"}
    pool = convert(scaled(trigger("external", metadata), trigger("redis", local))).pools["app"]
    for rule in pool.rules:
        with pytest.raises(Exception, match="needs a variable that is not set"):
            rule.open(SignalContext(None, None, None, None))


def test_secrets_that_are_spelt_out_are_not_printed(convert):
    metadata = {
        "scalerAddress": "s:1",
        "apiKey": "hush",
        "db": "host=a password=hush",
        "broker": "amqp://me:hush@a",
        "headers": "Authorization=Bearer hushhush",
    }
    container = {
        "env": [
            {"name": "DB_PASSWORD", "value": "hush"},
            {"name": "TOKEN_FILE", "value": "/run/token"},
            {"name": "API_TOKEN", "valueFrom": {"secretKeyRef": {"name": "api", "key": "token"}}},
        ],
        "args": ["--token", "hush", "--password=hush", "run --api-key hush", "x token=$TOKEN"],
    }
    triggers = trigger("external", metadata), trigger("redis", {**LIST, "password": "hush"})
    result = convert(job(*triggers, container=container))
    assert "hush" not in result.text + result.said
    assert len(set(re.findall(r"set (\w+) for the controller", result.said))) == 9
    for kept in ("/run/token", "secretKeyRef", "x token=$TOKEN"):
        assert kept in result.text


def test_what_a_job_loses_is_named(convert):
    strategy = {"strategy": "accurate", "multipleScalersCalculation": "sum"}
    source = job(scalingStrategy=strategy, rollout={}, successfulJobsHistoryLimit=1)
    target = source["spec"]["jobTargetRef"]
    target |= {"parallelism": 4, "completions": 1, "backoffLimit": 2, "suspend": True}
    target["template"]["spec"]["containers"].append({"name": "worker", "image": "proxy"})
    result = convert(source)
    assert set(re.findall(r"(?m)^'(\w+)'", result.said)) == {
        *("strategy", "multipleScalersCalculation", "successfulJobsHistoryLimit"),
        *("parallelism", "backoffLimit", "suspend", "name"),
    }
    containers = result.data["app"]["pod_template"]["spec"]["containers"]
    assert [each["name"] for each in containers] == ["worker", "worker-2"]


class BarnRule(RedisRule):
    keda_triggers: ClassVar = ("barn", "burning-barn")

    @classmethod
    def from_keda(cls, trigger):
        if trigger.type == "burning-barn":
            raise RuntimeError("hush")
        key = trigger.required("stall")
        return {"key": key, "target": trigger.target("target")}


@pytest.fixture
def barn(monkeypatch):
    monkeypatch.setitem(plugins.RULES._loaded, "barn", BarnRule)


def test_a_rule_of_another_package_extends_the_import(convert, barn):
    rule = convert(scaled(trigger("barn", {"stall": "a", "target": "2"}))).rule
    assert rule == {"type": "barn", "key": "a", "target": 2, "interval": "30s"}
    with pytest.raises(ConfigError, match=r"BarnRule raised RuntimeError; report"):
        convert(scaled(trigger("burning-barn", {})))
