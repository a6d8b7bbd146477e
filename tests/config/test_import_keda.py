"""What KEDA's objects become, and what is said about the rest."""

import json
import os
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import ClassVar

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from ebbtide.config import ConfigError, import_files, plugins
from ebbtide.control.plan import plan
from ebbtide.model.reading import Unavailable, Value
from ebbtide.model.signal import SignalContext
from ebbtide.model.trigger import FORMULA
from ebbtide.model.units import PositiveNumber
from ebbtide.scaling.decide import Inputs, Memory, decide, propose
from ebbtide.scaling.schedule import bounds_at
from ebbtide.signals.redis import RedisRule
from tests.config.files import errors, loaded

FULL = """\
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: mail
  namespace: shop
spec:
  scaleTargetRef:
    name: mailer
  pollingInterval: 15
  cooldownPeriod: 600
  minReplicaCount: 0
  maxReplicaCount: 12
  triggers:
    - type: redis
      name: backlog
      metadata:
        address: redis.shop:6379
        listName: mail
        listLength: "20"
      authenticationRef:
        name: login
    - type: cron
      metadata:
        timezone: Europe/Berlin
        start: 0 9 * * 1-5
        end: 0 17 * * 1-5
        desiredReplicas: "2"
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: login
  namespace: shop
spec:
  secretTargetRef:
    - parameter: password
      name: redis
      key: password
---
apiVersion: keda.sh/v1alpha1
kind: ScaledJob
metadata:
  name: encode
spec:
  minReplicaCount: 1
  maxReplicaCount: 30
  jobTargetRef:
    activeDeadlineSeconds: 600
    template:
      metadata:
        creationTimestamp: null
        labels:
          app: encode
      spec:
        volumes:
          - name: keys
            secret:
              secretName: encoder-keys
              defaultMode: 0400
        containers:
          - name: ffmpeg
            image: encoder:3
            command: [sh, -c, 'encode ${INPUT}']
  triggers:
    - type: external-push
      metadata:
        scalerAddress: scaler:9090
        queue: videos
"""
LIST = {"address": "redis:6379", "listName": "work"}
WINDOW = {"timezone": "UTC", "start": "0 9 * * *", "end": "0 17 * * *", "desiredReplicas": "3"}


def keda(kind, name, spec, **metadata):
    head = {"apiVersion": "keda.sh/v1alpha1", "kind": kind}
    return {**head, "metadata": {"name": name, **metadata}, "spec": spec}


def trigger(kind="redis", metadata=LIST, login=None, **keys):
    reference = {"authenticationRef": {"name": login}} if login else {}
    return {"type": kind, "metadata": metadata, **reference, **keys}


def scaled(*triggers, meta=None, **spec):
    spec = {"scaleTargetRef": {"name": "app"}, "triggers": triggers or [trigger()], **spec}
    return keda("ScaledObject", "app", spec, **meta or {})


def job(*triggers, container=None, **spec):
    pod = {"containers": [{"name": "main", "image": "i", **(container or {})}]}
    spec = {"jobTargetRef": {"template": {"spec": pod}}, **spec}
    return keda("ScaledJob", "app", {**spec, "triggers": triggers or [trigger()]})


def login(*parameters, kind="TriggerAuthentication", secret="vault", **metadata):
    entries = [{"parameter": each, "name": secret, "key": each} for each in parameters]
    return keda(kind, "login", {"secretTargetRef": entries}, **metadata)


def paused(key, value="true"):
    return {"annotations": {f"autoscaling.keda.sh/{key}": value}}


def behaviour(**directions):
    return {"horizontalPodAutoscalerConfig": {"behavior": directions}}


class Result:
    def __init__(self, imported):
        self.text = imported.yaml()
        self.said = "\n".join(each.message for each in imported.warnings)
        self.data = json.loads(imported.json())["pools"]
        self.pools = loaded(self.text).pools  # With no variable set.
        assert loaded(imported.json()).pools.keys() == self.pools.keys()

    @property
    def rule(self):
        return self.data["app"]["rules"][0]


@pytest.fixture
def convert(tmp_path):
    """Each argument is a file: its text, or its objects."""

    def run(*files):
        paths = [tmp_path / f"{number}.yaml" for number in range(len(files))]
        for path, content in zip(paths, files, strict=True):
            if not isinstance(content, str):
                objects = content if isinstance(content, list) else [content]
                content = "\n---\n".join(json.dumps(each, indent=1) for each in objects)
            path.write_text(content)
        return Result(import_files(paths, {}))

    return run


async def count_after_an_hour(pool, directory, running):
    """With every other source idle."""
    proposals = []
    for rule in pool.rules:
        reading = Value(0)
        if rule.type == "command":
            reading = await rule.open(SignalContext(None, directory, None, None)).read()
            assert isinstance(reading, Unavailable) and "KEDA" in reading.cause
        proposals.append(propose(rule, reading))
    limits = pool.settings
    inputs = Inputs(bounds_at(limits.min_replicas, limits.max_replicas, (), 0), proposals)
    _, memory = decide(limits, inputs, Memory.adopting(running, running), 0)
    return decide(limits, inputs, memory, 3600)[0].desired


def test_a_scaled_object_scales_the_same_workload(convert):
    result = convert(FULL)
    assert result.data["mail"] == {
        "backend": "kubernetes",
        "namespace": "shop",
        "workload": {"kind": "Deployment", "name": "mailer"},
        "min_replicas": 0,
        "max_replicas": 12,
        "downscale_delay": "600s",
        "rules": [
            {
                "type": "redis",
                "name": "backlog",
                "url": "redis://redis.shop:6379",
                "password": "${REDIS_PASSWORD:-unset.invalid}",
                "key": "mail",
                "target": 20,
                "interval": "15s",
            },
            {
                "type": "cron",
                "timezone": "Europe/Berlin",
                "start": "0 9 * * 1-5",
                "end": "0 17 * * 1-5",
                "min_replicas": 2,
            },
        ],
    }
    assert "REDIS_PASSWORD for the controller, to the key 'password' of Secret" in result.said
    assert "does not delay the end of a cron window" in result.said


def test_a_scaled_job_runs_the_same_pod_to_its_end(convert):
    result = convert(FULL)
    pool = result.pools["encode"]
    assert (pool.settings.spare_replicas, pool.settings.downscale_delay) == (1, 0)
    assert (pool.backend_settings.shape, pool.settings.image) == ("job", "encoder:3")
    assert (pool.rules[0].fallback, pool.rules[0].stream) == (0, True)
    template = json.loads(json.dumps(pool.backend_settings.pod_template))
    assert template["metadata"]["labels"] == {"app": "encode"}
    assert template["metadata"]["annotations"]["ebbtide/hold"]
    assert template["spec"] == {
        "activeDeadlineSeconds": 600,
        "volumes": [{"name": "keys", "secret": {"secretName": "encoder-keys", "defaultMode": 256}}],
        "containers": [{"name": "worker", "command": ["sh", "-c", "encode ${INPUT}"]}],
    }


def test_lists_json_and_separate_files_give_the_same_pools(convert):
    objects = list(YAML(typ="safe").load_all(FULL))[:2]
    for each in objects:
        each["status"] = {"conditions": []}
        each["metadata"] |= {"uid": "1", "annotations": {"last-applied": '{"password":"hush-1"}'}}
    expected = {"mail": convert(FULL).data["mail"]}
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    for files in ([listed], [json.dumps(objects)], objects, objects[::-1]):
        assert convert(*files).data == expected


def test_other_objects_are_named_and_their_values_are_not_read(convert):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "vault"}}
    secret["stringData"] = {"password": "hush-hush"}
    result = convert([secret, login("password"), scaled(trigger(login="login"))])
    assert "kind 'Secret' are not imported: 'vault'" in result.said
    assert "hush" not in result.text + result.said


def test_skypilot_files_and_namesakes_get_pools_of_their_own(convert):
    twins = [scaled(meta={"namespace": name}) for name in ("a", "b")]
    result = convert(twins, "name: a-app\nservice: {replicas: 1}\nrun: serve $PORT")
    backends = {name: pool.backend for name, pool in result.pools.items()}
    assert backends == {"a-app": "local", "a-app-2": "kubernetes", "b-app": "kubernetes"}


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        (scaled(trigger("gcp-pubsub", {}), trigger()), "'gcp-pubsub' trigger is not imported"),
        (scaled(trigger(metricType="Value")), "'metricType' is not AverageValue"),
        (scaled(trigger(login="absent")), "'absent' is not in the files"),
        (
            [scaled(trigger(login="login"), meta={"namespace": "a"}), login(namespace="b")],
            "'login' is not in the files",
        ),
        (
            [scaled(trigger(login="login")), login(namespace="a"), login(namespace="b")],
            "several namespaces",
        ),
        (scaled(trigger("kubernetes-workload", {"groupByNode": "true"})), "'groupByNode'"),
        (
            scaled(trigger("cron", WINDOW), advanced={FORMULA: {"formula": "a", "target": "1"}}),
            "'scalingModifiers' is not imported",
        ),
        (scaled(meta=paused("paused-scale-in")), "to keep the count"),
        (scaled(advanced=behaviour(scaleDown={"selectPolicy": "Disabled"})), "to keep the count"),
    ],
)
async def test_what_does_not_carry_over_cannot_shrink_the_pool(convert, tmp_path, objects, reason):
    result = convert(objects)
    assert reason in result.said
    assert await count_after_an_hour(result.pools["app"], tmp_path, running=7) == 7


async def test_a_pool_that_carries_over_does_shrink(convert, tmp_path):
    result = convert(scaled())
    assert result.said == ""
    assert await count_after_an_hour(result.pools["app"], tmp_path, running=7) == 0


async def test_a_job_whose_trigger_has_no_rule_is_not_run_again(convert, tmp_path):
    pool = convert(job(trigger("gcp-pubsub", {}))).pools["app"]
    assert await count_after_an_hour(pool, tmp_path, running=7) == 0


@pytest.mark.parametrize("meta", [paused("paused"), paused("paused-scale-out", "yes")])
def test_a_paused_object_is_left_out(convert, meta):
    result = convert(scaled(meta=meta))
    assert not result.pools and "ScaledObject 'app' is left out" in result.said


@pytest.mark.parametrize(
    ("spec", "keys", "said"),
    [
        ({}, {"min_replicas": 0, "max_replicas": 100, "downscale_delay": "300s"}, ""),
        ({"meta": paused("paused", "false")}, {"max_replicas": 100}, ""),
        ({"meta": paused("paused-replicas", "0")}, {"max_replicas": 0}, "to 0 and 100"),
        ({"meta": paused("force-activation")}, {"min_replicas": 1}, "force-activation"),
        ({"cooldownPeriod": 5}, {"downscale_delay": "300s"}, "shorter than the HPA's"),
        ({"cooldownPeriod": 5, "maxReplicaCount": 1}, {"downscale_delay": "5s"}, ""),
        ({"cooldownPeriod": 900, "minReplicaCount": 1}, {"downscale_delay": "300s"}, "to zero"),
        ({"idleReplicaCount": 0, "minReplicaCount": 3}, {"min_replicas": 3}, "idleReplicaCount"),
        ({"someNewField": 1}, {}, "'someNewField' is ignored"),
        ({"advanced": {"restoreToOriginalReplicaCount": True}}, {}, "turn it off first"),
        (
            {
                "advanced": behaviour(
                    scaleUp={"stabilizationWindowSeconds": 20},
                    scaleDown={"policies": [{"type": "Pods", "value": 2, "periodSeconds": 60}]},
                )
            },
            {"upscale_delay": "20s", "max_downscale_step": 2, "step_interval": "60s"},
            "both directions",
        ),
        (
            {
                "advanced": behaviour(
                    scaleUp={"policies": [{"type": "Percent", "value": 50, "periodSeconds": 15}]}
                )
            },
            {"max_upscale_step": None},
            "not a percentage",
        ),
    ],
)
def test_the_fields_of_a_scaled_object(convert, spec, keys, said):
    result = convert(scaled(**spec))
    assert {key: result.data["app"].get(key) for key in keys} == keys
    assert said in result.said if said else not result.said


@pytest.mark.parametrize(("behavior", "count"), [("static", 4), ("currentReplicasIfHigher", None)])
def test_only_a_static_fallback_sets_a_count(convert, behavior, count):
    result = convert(scaled(fallback={"failureThreshold": 3, "replicas": 4, "behavior": behavior}))
    assert result.rule.get("fallback") == count and "is ignored" in result.said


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
    keda_triggers: ClassVar = ("barn", "burning-barn", FORMULA)
    target: PositiveNumber | None = None

    @classmethod
    def from_keda(cls, trigger):
        if trigger.type == "burning-barn":
            raise RuntimeError("hush")
        key = trigger.required("formula", "stall")
        return {"key": key, "target": trigger.target("target")}


@pytest.fixture
def barn(monkeypatch):
    monkeypatch.setitem(plugins.RULES._loaded, "barn", BarnRule)


def test_a_rule_of_another_package_extends_the_import(convert, barn):
    rule = convert(scaled(trigger("barn", {"stall": "a", "target": "2"}))).rule
    assert rule == {"type": "barn", "key": "a", "target": 2, "interval": "30s"}
    with pytest.raises(ConfigError, match=r"BarnRule raised RuntimeError; report"):
        convert(scaled(trigger("burning-barn", {})))


def test_a_rule_may_take_over_the_formula(convert, barn):
    modifiers = {FORMULA: {"formula": "a * 2", "target": "4"}}
    result = convert(scaled(trigger("barn", {"stall": "x"}, name="a"), advanced=modifiers))
    rules = [(rule.name, rule.key, rule.target) for rule in result.pools["app"].rules]
    assert rules == [("a", ("x",), None), ("barn", ("a * 2",), 4)]


@pytest.mark.parametrize(
    ("right", "wrong", "error"),
    [
        ("minReplicaCount: 0", "minReplicaCont: 3", "11:3: unknown key 'minReplicaCont'; did you"),
        ("minReplicaCount: 0", "minReplicaCount: 13", "11:20: 'minReplicaCount' is above the max"),
        ("Count: 12", "Count: many", "12:20: 'maxReplicaCount' must be a whole number"),
        ("name: mailer", "kind: Deployment", "7:3: 'scaleTargetRef' has no 'name'"),
        ("name: mailer", "name: ${APP}", "8:11: 'name' must be 1 to 253"),
        ('"20"', '"0"', "19:21: 'listLength' must be more than 0"),
        ("listName: mail", "list: mail", "16:7: 'metadata' has no 'listName'"),
        ("Europe/Berlin", "Berlin", "24:19: 'timezone' is not a known time zone"),
        ("0 9 * * 1-5", "0 0 9 * * 1-5", "25:16: 'start' must have five fields"),
        ("scaler:9090", "http://scaler", "67:24: 'address' is not a gRPC address"),
        ("keda.sh/v1alpha1", "keda.k8s.io/v1alpha1", "1:1: ScaledObject 'mail' is not of KEDA 2"),
        ("name: encode", "name: ${APP}", "40:1: ScaledJob '${APP}' has a name that Kubernetes"),
        ("kind: ScaledJob", "kind: scaledjob", "40:1: scaledjob 'encode' is of no kind"),
        ("kind: ScaledJob", "king: ScaledJob", "40:1: this is not a Kubernetes object"),
    ],
)
def test_a_mistake_gets_one_located_error(convert, right, wrong, error):
    with pytest.raises(ConfigError) as raised:
        convert(FULL.replace(right, wrong, 1))
    (problem,) = raised.value.problems
    assert f"0.yaml:{error}" in str(problem)


def test_repeated_objects_and_files_without_any_are_refused(convert):
    with pytest.raises(ConfigError, match=r"1.yaml:1:1: ScaledObject 'app' is given twice"):
        convert(scaled(), scaled())
    for content in (login("password"), {"apiVersion": "v1", "kind": "List", "items": []}):
        with pytest.raises(ConfigError, match="nothing to import"):
            convert(content)


def test_other_commands_point_to_import():
    (error,) = errors(FULL)
    assert error.startswith("1:1: this is a Kubernetes object") and "'ebbtide import'" in error


@given(
    st.sampled_from([each.span() for each in re.finditer(r"(?<=: ).+|(?<=:)(?:\n {6}.+)+", FULL)]),
    st.sampled_from(
        [
            *("", "[]", "{}", "[[a]]", "[{}]", "{a: b}", "{a}", "''", '"\\0"', "!x y", "é", "a,b"),
            *("-1", "0", "1e999", "0.3", "100001", "9" * 5000, ".nan", "'${'", "'${A}'", "'$${A}'"),
        ]
    ),
)
@settings(max_examples=100)
def test_a_wrong_value_gives_errors_or_a_valid_file(tmp_path_factory, span, piece):
    path = tmp_path_factory.getbasetemp() / "keda.yaml"
    path.write_text(f"{FULL[: span[0]]} {piece}{FULL[span[1] :]}")
    try:
        imported = import_files([path], {})
    except ConfigError as error:
        assert "report this bug" not in str(error)
    else:
        assert loaded(imported.yaml()).pools


def test_the_command_reads_standard_input_and_warns_on_standard_error():
    command = [sys.executable, "-m", "ebbtide", "import", "-"]
    done = subprocess.run(command, input=FULL, capture_output=True, text=True, check=True)
    assert list(loaded(done.stdout).pools) == ["mail", "encode"]
    assert "set REDIS_PASSWORD" in done.stderr


def test_public_samples_import():
    if not (folder := os.environ.get("SAMPLES_DIR")):
        pytest.skip("set SAMPLES_DIR to a folder of keda-*.yaml files")
    paths = sorted(Path(folder).glob("keda-*.yaml"))
    assert paths
    for path in paths:
        result = Result(import_files([path], {}))
        assert len(result.pools) == len(re.findall("(?m)^kind: Scaled", path.read_text()))
        for pool in result.pools.values():
            stand_ins = [rule.name for rule in pool.rules if rule.type == "command"]
            assert all(name in result.said for name in stand_ins)
