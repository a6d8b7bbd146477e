import copy
from dataclasses import replace

import pytest

from ebbtide.backends.kubernetes.manifest import PodManifest
from ebbtide.backends.kubernetes.overlay import overlaid
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.probes import note_on
from tests.backends.kubernetes.fakes import pool


def manifest(keys="", executor="{}"):
    top = f"backend: kubernetes\nprofiles: {{big: {{executor: {executor}}}}}"
    spec = pool(f"image: i, profile: big, {keys}", top)
    return PodManifest(
        "p", spec.backend_settings, spec.template, {"ebbtide/owner": "key"}, "http://e:1"
    )


@pytest.mark.parametrize(
    ("executor", "cpu", "limits"),
    [
        ("{cores: 0.25}", "250m", {}),
        ("{cores: 2, memory: 1g}", "2000m", {"memory": "1408Mi"}),
        ("{memory: 10g}", None, {"memory": "11264Mi"}),
        ("{memory: 1g, memory_overhead: 100m}", None, {"memory": "1124Mi"}),
        ("{resources: {gpu: 2}}", None, {"nvidia.com/gpu": "2"}),
        ("{resources: {gpu: {amount: 1, vendor: amd.com}}}", None, {"amd.com/gpu": "1"}),
        ("{resources: {licence: 1}}", None, {}),
    ],
)
def test_a_profile_becomes_requests_and_limits(executor, cpu, limits):
    [container] = manifest(executor=executor).pod["spec"]["containers"]
    requests = {**limits, **({"cpu": cpu} if cpu else {})}
    assert container["resources"] == {"requests": requests, "limits": limits}


@pytest.mark.parametrize(("shape", "policy"), [("pod", "Never"), ("statefulset", "Always")])
def test_an_overlay_cannot_disown_a_pod_or_change_who_restarts_it(shape, policy):
    overlay = "{metadata: {labels: {ebbtide/owner: x, a: b}}, spec: {restartPolicy: OnFailure}}"
    pod = manifest(f"shape: {shape}, pod_template: {overlay}").pod
    assert pod["metadata"]["labels"].items() >= {"ebbtide/owner": "key", "a": "b"}.items()
    assert pod["spec"]["restartPolicy"] == policy


def test_an_overlay_from_the_file_adds_to_the_worker_and_to_its_volumes():
    spec = "{containers: [{envFrom: [{secretRef: {name: s}}]}], volumes: [{name: v, emptyDir: {}}]}"
    made = manifest(f"pod_template: {{spec: {spec}}}").pod["spec"]
    [container] = made["containers"]
    assert (container["image"], container["envFrom"]) == ("i", [{"secretRef": {"name": "s"}}])
    assert [volume["name"] for volume in made["volumes"]] == ["ebbtide", "v"]


def test_the_kubelet_is_never_told_to_restart_an_unready_worker():
    [container] = manifest("readiness_probe: /up, port: 90").pod["spec"]["containers"]
    assert container["readinessProbe"]["httpGet"]["port"] == 90
    assert container["startupProbe"]["failureThreshold"] == 2**31 - 1
    assert "livenessProbe" not in container


@pytest.mark.parametrize("keys", ["kind: service", "readiness_probe: {path: /, post_data: {a: 1}}"])
def test_the_kubelet_only_connects_for_a_tcp_probe_or_a_post(keys):
    [container] = manifest(f"port: 90, {keys}").pod["spec"]["containers"]
    assert container["readinessProbe"]["tcpSocket"] == {"port": 90}
    assert "httpGet" not in container["readinessProbe"]
    assert {"name": "PORT", "value": "90"} in container["env"]


def test_a_pods_note_has_its_probe_exactly():
    probe = "{path: /, post_data: {a: 1, b: '1', c: [no, null]}, headers: {X: 1}, interval: 50ms}"
    made = manifest(f"readiness_probe: {probe}")
    assert note_on(Pod(made.pod)).probe == made.template.readiness_probe


@pytest.mark.parametrize(
    ("keys", "url", "early"),
    [
        ("", "http://e:1", True),
        ("", None, False),
        ("readiness_probe: {run: 'true'}", "http://e:1", False),
        ("pod_template: {spec: {containers: [{readinessProbe: {grpc: {}}}]}}", "http://e:1", False),
    ],
)
def test_when_the_controller_may_ask_in_the_kubelets_place(keys, url, early):
    made = replace(manifest(f"kind: service, {keys}"), controller_url=url)
    assert note_on(Pod(made.pod)).early == early


@pytest.mark.parametrize(
    ("keys", "rolls"),
    [
        ("env: {A: b}", True),
        ("port: 90", True),
        ("pod_template: {spec: {hostname: h}}", True),
        ("stop_timeout: 1h", False),
        ("min_replicas: 2", False),
    ],
)
def test_what_replaces_running_pods(keys, rolls):
    assert (manifest(keys).revision != manifest().revision) == rolls


WORKER = {"name": "worker", "image": "i"}


@pytest.mark.parametrize(
    ("key", "base", "overlay", "result"),
    [
        ("labels", {"a": 1, "b": 2}, {"b": None, "c": 3}, {"a": 1, "c": 3}),
        ("startupProbe", {"tcpSocket": {}, "n": 1}, {"exec": {}}, {"exec": {}, "n": 1}),
        ("startupProbe", {"tcpSocket": {}, "n": 1}, {"n": 2}, {"tcpSocket": {}, "n": 2}),
        ("args", ["a", "b"], ["c"], ["c"]),
        ("containers", [WORKER], [{"tty": True}], [{**WORKER, "tty": True}]),
        ("containers", [WORKER], [{"name": "side"}], [WORKER, {"name": "side"}]),
        (
            "env",
            [{"name": "A", "value": "1"}, {"name": "B"}],
            [{"name": "A", "valueFrom": {}}],
            [{"name": "A", "valueFrom": {}}, {"name": "B"}],
        ),
        (
            "ports",
            [{"containerPort": 1}],
            [{"containerPort": 1, "name": "x"}, {"containerPort": 2}],
            [{"containerPort": 1, "name": "x"}, {"containerPort": 2}],
        ),
        ("volumes", [{"name": "a"}], ["nonsense"], [{"name": "a"}, "nonsense"]),
    ],
)
def test_an_overlay_merges_without_changing_its_parts(key, base, overlay, result):
    before = copy.deepcopy((base, overlay))
    assert overlaid({key: base, "other": 1}, {key: overlay}) == {key: result, "other": 1}
    assert (base, overlay) == before
