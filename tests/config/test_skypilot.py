"""What a SkyPilot service file means, and what is said about it."""

import os
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.backends.kubernetes.manifest import PodManifest
from ebbtide.config import ConfigError, import_files, load, parse
from tests.config.files import PATH, errors, loaded
from tests.support.fuzzing import examples

RUN = "run: serve $PORT\n"
ONE = "service: {replicas: 1}\n"
IMAGE = "resources: {image_id: 'docker:python:3.12', ports: 8000}\n"
FULL = """\
name: chat
service:
  readiness_probe:
    path: /v1/$ROUTE
    headers: {Authorization: Bearer $AUTH}
    post_data: {model: $MODEL, max_tokens: 1, stream: False, top_p: 0.50, stop: [null, "${x}"]}
    initial_delay_seconds: 1800
    timeout_seconds: 2.5
    endpoint_probe_interval_seconds: 4
    consecutive_failure_threshold_timeout: 10
  load_balancing_policy: round_robin
  load_balancer: {stream_timeout_seconds: 600}
  replica_policy:
    min_replicas: 1
    max_replicas: 8
    num_overprovision: 2
    target_qps_per_replica: 2.5
    upscale_delay_seconds: 120
    downscale_delay_seconds: 0
    autoscaling_rules:
    - type: cron
      metadata: {timezone: Europe/Paris, start: 30 8 * * 1-5, min_replicas: "3"}
    - type: cron
      metadata: {timezone: Europe/Paris, start: 0 19 * * 1-5, max_replicas: "0"}
    - type: node_based
      name: nodes
      metadata: {scale_up_on: node_added, replicas_per_node: 1}
resources:
  cpus: 4+
  memory: 16+
  accelerators: {A100:4, L4:8}
  ports: 8000
envs:
  ROUTE: chat
  MODEL: small
  VERSION: 1.10
  PROMPT: "costs ${x}: #1"
secrets:
  AUTH:
setup: |
  pip install server
run: |
  serve --port $PORT \\
    --key "${AUTH}"
"""


def pool(text, **environment):
    return loaded(text, **environment).pools["service"]


def warnings(text, **options):
    found = parse(text, PATH, {}, **options).warnings
    return [f"{each.line}:{each.column}: {each.message}" for each in found]


def policy(keys):
    return f"service:\n  replica_policy: {{{keys}}}\n{RUN}"


def test_the_defaults_are_skypilots():
    spec = pool("service: {}\n" + RUN)
    keys, probe = spec.settings, spec.template.readiness_probe
    assert (spec.kind, keys.min_replicas, keys.max_replicas) == ("service", 1, 1)
    assert (keys.upscale_delay, keys.downscale_delay, keys.qps_window) == (300, 1200, 60)
    assert (keys.balance, keys.stream_timeout) == ("least_load", 120)
    assert keys.listen == "127.0.0.1:30001"
    assert (probe.path, probe.deadline, probe.timeout, probe.interval) == ("/", 1200, 15, 10)
    assert probe.failures * probe.interval == 180
    assert warnings("service: {}\n" + RUN) == []


def test_each_key_reaches_the_pool():
    spec = pool(FULL, AUTH="opensesame")
    keys, template, probe = spec.settings, spec.template, spec.template.readiness_probe
    assert (keys.min_replicas, keys.max_replicas, keys.spare_replicas) == (3, 10, 2)
    assert (keys.target_qps_per_replica, keys.upscale_delay, keys.downscale_delay) == (2.5, 120, 0)
    assert (keys.balance, keys.stream_timeout, template.port) == ("round_robin", 600, 8000)
    assert (probe.deadline, probe.timeout, probe.interval, probe.failures) == (1800, 2.5, 4, 3)
    assert (probe.path, dict(probe.headers)) == ("/v1/chat", {"Authorization": "Bearer opensesame"})
    body = {"model": "small", "max_tokens": 1, "stream": False, "top_p": 0.5}
    assert probe.model_dump(mode="json")["post_data"] == {**body, "stop": [None, "${x}"]}
    assert [template.env[name] for name in ("VERSION", "PROMPT")] == ["1.10", "costs ${x}: #1"]
    executor = template.profile.executor
    assert (executor.cores, executor.resources["gpu"].amount) == (4, 4)
    assert template.profile.total_memory == 16 * 1024
    assert [rule.name for rule in spec.rules] == ["nodes"]
    bounds = [(rule.min_replicas, rule.max_replicas) for rule in spec.schedules]
    assert bounds == [(5, None), (None, 0)]


@pytest.mark.parametrize(
    ("keys", "bounds"),
    [
        ("min_replicas: 2", (2, 2)),
        ("max_replicas: 3, target_qps_per_replica: 1", (0, 3)),
        ("min_replicas: 2, num_overprovision: 1", (3, 3)),
        (
            "autoscaling_rules: [{type: cron, metadata: "
            "{start: 0 9 * * *, end: 0 17 * * *, min_replicas: 4}}]",
            (0, 4),
        ),
    ],
)
def test_bounds(keys, bounds):
    found = pool(policy(keys)).settings
    assert (found.min_replicas, found.max_replicas) == bounds


@pytest.mark.parametrize(
    ("resources", "cores", "memory", "gpus"),
    [
        ("{cpus: 0.5, memory: 512MB}", 0.5, 512, 0),
        ("{cpus: 2+, memory: 4x}", 2, 8192, 0),
        ("{accelerators: L4}", None, None, 1),
        ("{accelerators: {H100: 8}}", None, None, 8),
        ("{accelerators: ['A100-80GB:2', 'L4:8']}", None, None, 2),
        ("{accelerators: 'T4:0.5'}", None, None, 1),
        ("{cpus: 8, accelerators: tpu-v4-8}", 8, None, 0),
        ("{cpus: 8, any_of: [{cpus: 2, accelerators: {L4:2, T4}}, {cpus: 4}]}", 2, None, 2),
    ],
)
def test_resources_become_a_profile(resources, cores, memory, gpus):
    executor = pool(f"{ONE}{RUN}resources: {resources}").template.profile.executor
    assert (executor.cores, executor.memory) == (cores, memory)
    assert sum(each.amount for each in executor.resources.values()) == gpus


@pytest.mark.parametrize(("accelerator", "target"), [("L4:1", 2), ("H100:1", 9), ("T4", 2)])
def test_a_target_by_accelerator_is_the_one_in_use_or_the_lowest(accelerator, target):
    text = policy("max_replicas: 2, target_qps_per_replica: {'H100:1': 9, L4: 2}")
    text += f"resources: {{accelerators: '{accelerator}'}}"
    assert pool(text).settings.target_qps_per_replica == target


def test_post_data_may_be_a_json_string():
    text = """service: {readiness_probe: {path: /, post_data: '{"a": "1", "b": [2]}'}}\n""" + RUN
    probe = pool(text).template.readiness_probe
    assert probe.model_dump(mode="json")["post_data"] == {"a": "1", "b": [2]}


def test_paths_are_found_beside_the_file_and_then_in_the_current_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("files/near", "near", "far"):
        (tmp_path / name).mkdir(parents=True)
    for name, found in (("near", "files/near"), ("far", "far")):
        text = f"service: {{tls: {{certfile: {name}, keyfile: {name}}}}}\nworkdir: {name}\n{RUN}"
        config = parse(text, Path("files/f.yaml"), {})
        spec = config.pools["service"]
        assert spec.template.workdir == spec.settings.tls.cert_file == tmp_path / found
        assert config.warnings == ()


def test_each_key_without_a_meaning_is_named():
    text = """\
name: chat
num_nodes: 2
file_mounts: {/data: s3://bucket}
workdir: {url: https://example.com/repository.git}
service:
  load_balancing_policy: instance_aware_least_load
  replica_policy:
    min_replicas: 1
    spot_placer: dynamic_fallback
resources:
  use_spot: true
  image_id: ami-123
  accelerators: L4
"""
    named = [re.match(r"(\d+):\d+: '(\w+)'", line).groups() for line in warnings(text + RUN)]
    lines = dict(enumerate(text.splitlines(), 1))
    assert [int(line) for line, _ in named] == [1, 2, 3, 4, 6, 9, 11, 12, 13]
    assert all(lines[int(line)].strip().startswith(key) for line, key in named)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("service: {replica: 2}\n" + RUN, "1:11: unknown key 'replica'; did you mean 'replicas'?"),
        ("service: {replicas: two}\n" + RUN, "1:21: 'replicas' "),
        ("service: {replicas: 1, replica_policy: {min_replicas: 1}}\n" + RUN, "1:21: 'replicas' c"),
        ("service: {readiness_probe: health}\n" + RUN, "1:28: 'readiness_probe' must be a path"),
        ("service: {readiness_probe: {path: /, post_data: '{'}}\n" + RUN, "1:49: 'post_data' is"),
        ("service: {pool: {workers: 2}}\n" + RUN, "1:11: 'pool' makes a pool for SkyPilot's jobs"),
        ("resources: {cpus: 2}\n" + RUN, "1:1: the file has no 'service'"),
        (ONE, "1:1: the file has no 'run'"),
        (ONE + "run: [a, b]", "2:1: 'run' must be shell text"),
        (ONE + RUN + "resources: {cpus: many}", "3:19: 'cpus' must be a number of cores"),
        (ONE + RUN + "resources: {ports: [80, 81]}", "3:13: 'ports' has several ports"),
        (ONE + RUN + "envs:\n  MODEL:", "4:3: 'MODEL' has no value; set it in the environment"),
        (policy("min_replicas: 3, max_replicas: 2"), "2:51: 'max_replicas' is below"),
        (policy("min_replicas: 1, max_replicas: 2"), "2:51: 'max_replicas' differs"),
        (policy("target_qps_per_replica: 1"), "2:3: 'replica_policy' has no 'max_replicas'"),
        (
            policy("max_replicas: 1, autoscaling_rules: [{type: crom}]"),
            "2:64: unknown rule type 'crom'; did you mean 'cron'?",
        ),
        (
            policy("max_replicas: 1, autoscaling_rules: [{type: event, target: 1}]"),
            "2:71: 'target' belongs under 'metadata'",
        ),
    ],
)
def test_one_slip_gives_one_error_in_the_users_own_words(text, start):
    [error] = errors(text)
    assert error.startswith(start)


def test_errors_come_at_once_and_those_in_rules_point_into_the_file():
    text = FULL.replace("Europe/Paris", "Europe/Pariss", 1).replace("16+", "lots")
    zone, memory = errors(text, AUTH="x")
    assert zone.startswith("22:28: 'timezone' is not a known time zone")
    assert memory.startswith("30:11: 'memory' must be an amount")


@pytest.mark.parametrize("backend", ["local", "kubernetes"])
def test_a_check_needs_no_run_nor_image_nor_secret(backend):
    [warning] = warnings(ONE + "secrets: [secrets:workspace.KEY]", backend=backend, to_run=False)
    assert warning.startswith("2:11: 'KEY' has no value")


@pytest.mark.parametrize(
    ("run", "fixed"),
    [
        ("serve --port 8000", True),
        ("PORT=8000; serve $PORT", True),
        ("serve $PORTAL", True),
        ("serve --port $PORT", False),
        ("serve --port ${PORT:-8000}", False),
    ],
)
def test_several_local_replicas_are_told_of_the_port_variable(run, fixed):
    text = f"service: {{replicas: 2, ports: 8000}}\nrun: {run}\n"
    assert ["several replicas need $PORT" in each for each in warnings(text)] == [True] * fixed
    assert pool(text).settings.max_surge == (0 if fixed else 1)
    assert warnings(text.replace("replicas: 2", "replicas: 1")) == []


def test_a_fixed_port_is_fine_on_kubernetes_but_an_image_is_needed():
    text = "service: {replicas: 2}\nrun: serve --port 8000\n"
    config = parse(text + IMAGE, PATH, {}, backend="kubernetes")
    spec = config.pools["service"]
    assert (spec.template.image, spec.template.port, config.warnings) == ("python:3.12", 8000, ())
    assert spec.settings.max_surge == 1
    with pytest.raises(ConfigError, match="write 'image_id: docker:IMAGE'"):
        parse(text, PATH, {}, backend="kubernetes")


def test_a_pod_has_shared_memory_and_no_memory_limit_as_in_skypilot():
    text = ONE + RUN + "resources: {image_id: 'docker:i', memory: 32+, accelerators: L4}\njob: {}"
    config = parse(text, PATH, {}, backend="kubernetes")
    spec = config.pools["service"]
    pod = PodManifest("service", spec.backend_settings, spec.template, {}, None).pod["spec"]
    [container] = pod["containers"]
    assert container["resources"]["requests"]["memory"] == "32768Mi"
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert {"name": "shm", "mountPath": "/dev/shm"} in container["volumeMounts"]
    assert {"name": "shm", "emptyDir": {"medium": "Memory"}} in pod["volumes"]
    assert "'job' is ignored" in config.warnings[-1].message


@pytest.mark.parametrize("ports", ["", "resources: {ports: 8000}"])
def test_a_port_among_the_envs_becomes_the_pools(ports):
    text = f"service: {{replicas: 2}}\nenvs: {{PORT: 8000}}\n{RUN}{ports}"
    template = pool(text).template
    assert (template.port, dict(template.env), warnings(text)) == (8000, {}, [])


def imported(path, text, backend=None, **environment):
    path.write_text(text)
    return import_files([path], environment, backend=backend)


@pytest.mark.parametrize("form", ["yaml", "json"])
@pytest.mark.parametrize(("text", "backend"), [(FULL, None), (ONE + RUN + IMAGE, "kubernetes")])
def test_an_import_loads_to_the_same_pool(tmp_path, form, text, backend):
    path, environment = tmp_path / "f.yaml", {"AUTH": "opensesame"}
    output = getattr(imported(path, text, backend, **environment), form)()
    assert "opensesame" not in output
    again = parse(output, path, environment)
    assert again.pools == load(path, environment, backend=backend).pools
    assert again.warnings == ()


def test_secrets_that_are_spelt_out_are_imported_as_variables(tmp_path):
    text = """\
service:
  readiness_probe:
    path: /ready?pin=$PIN
    headers: {X-Api-Key: hush-header, Authorization: Bearer $HF_TOKEN}
  replica_policy:
    max_replicas: 2
    autoscaling_rules:
    - {type: redis, metadata: {url: "redis://:hush@a", key: a, target: 1}}
    - {type: redis, metadata: {url: "redis://:hush@b", key: b, target: 1}}
envs: {HF_TOKEN: hush-token, MAX_TOKENS: 131072}
secrets: {PIN: hush}
"""
    path = tmp_path / "f.yaml"
    result = imported(path, text + RUN)
    assert "hush" not in result.yaml() + result.json() + str(result.warnings)
    environment = {
        "SECRET_X_API_KEY": "hush-header",
        "SECRET_URL": "redis://:hush@a",
        "SECRET_URL_2": "redis://:hush@b",
        "HF_TOKEN": "hush-token",
        "PIN": "hush",
    }
    asked = [re.search(r"set (\w+) in", each.message)[1] for each in result.warnings]
    assert asked == list(environment)
    assert parse(result.yaml(), path, environment).pools == load(path, {}).pools


@pytest.mark.parametrize(
    "variable",
    ["STORAGE: AccountName=a;AccountKey=hush", "SENTRY_DSN: hush", "ARGS: --api-key hush"],
)
def test_a_secret_inside_a_variable_is_not_imported(tmp_path, variable):
    result = imported(tmp_path / "f.yaml", f"{ONE}{RUN}envs:\n  {variable}\n")
    assert "hush" not in result.yaml()


def test_a_secret_of_any_name_is_known_to_the_redactor_and_is_not_stored():
    config = loaded(FULL, AUTH="opensesame")
    assert "opensesame" in config.secrets
    assert "opensesame" not in config.pools["service"].source


def test_several_files_get_names_and_ports_of_their_own(tmp_path):
    paths = [tmp_path / name for name in ("a.yaml", "b.yaml", "c.yaml")]
    for path, name in zip(paths, ("", "name: my chat\n", "name: a\n"), strict=True):
        path.write_text(name + ONE + RUN + "resources: {cpus: 2}")
    pools = loaded(import_files(paths, {}).yaml()).pools
    ports = {name: spec.settings.listen[-5:] for name, spec in pools.items()}
    assert ports == {"a": "30001", "my-chat": "30002", "a-2": "30003"}


@pytest.mark.parametrize(
    ("text", "message"), [("pools: {}", "an Ebbtide file already"), ("a: b", "cannot be imported")]
)
def test_other_files_are_not_imported(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        imported(tmp_path / "f.yaml", text)


@given(
    st.sampled_from([each.span() for each in re.finditer(r"(?<=: )[^\n,{}\[\]]+", FULL)]),
    st.sampled_from(
        [
            *("", "[]", "{}", "[[a]]", "{a: b}", "{a}", "''", '"\\0"', '"\\ud800"', "!x y", "é"),
            *("-1", "0", "1e999", "1e-9", "100000", "9" * 5000, ".nan", "0.3", "~nobody9/x"),
            *("$", "$AUTH", "$$AUTH", "'${'", "'${AUTH}'", "'$${AUTH}'", "$MODEL", "'${GONE}'"),
        ]
    ),
)
@examples(200)
def test_a_wrong_value_gives_errors_or_a_pool_that_can_be_stored(span, piece):
    try:
        spec = pool(FULL[: span[0]] + piece + FULL[span[1] :], AUTH="opensesame")
    except ConfigError as error:
        assert not re.search("cannot be checked|opensesame", str(error))
    else:
        assert pool(spec.source, AUTH="opensesame") == spec


def test_public_samples_load_and_import():
    if not (folder := os.environ.get("SAMPLES_DIR")):
        pytest.skip("set SAMPLES_DIR to a folder of sky-*.yaml files")
    paths = sorted(Path(folder).glob("sky-*.yaml"))
    assert paths
    for path in paths:
        assert parse(import_files([path], {}).yaml(), path, {}).pools == load(path, {}).pools
