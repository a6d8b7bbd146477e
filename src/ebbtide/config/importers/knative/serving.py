"""A Service of Knative Serving, as a service that runs the same pod."""

from functools import partial

from ebbtide.config.importers.batch import Batch, Keys
from ebbtide.config.importers.behavior import parse_seconds
from ebbtide.config.importers.building import Value, literal, seconds, text_node, unused
from ebbtide.config.importers.fields import ObjectFields, parse_port
from ebbtide.config.importers.knative.autoscaling import PREFIX, Autoscaling
from ebbtide.config.importers.objects import ImportedPool, Object, items_at, node_at, text_at
from ebbtide.config.importers.pods import PodTemplate
from ebbtide.config.tree import Map
from ebbtide.model.units import parse_count
from ebbtide.support.text import quoted

GROUP, KIND = "serving.knative.dev", "Service"

_PORT = 8080
_TIMEOUT = 300.0
_ONE_TIMEOUT = "'stream_timeout' is the only limit, and comes from 'timeoutSeconds'"
_TIMEOUTS = dict.fromkeys(("responseStartTimeoutSeconds", "idleTimeoutSeconds"), _ONE_TIMEOUT)
_NOT_OF_A_POD = ("containerConcurrency", "timeoutSeconds", *_TIMEOUTS)
_HANDLERS = ("httpGet", "tcpSocket", "grpc")
# Each probe has its period written, or it would take that of the one which Ebbtide adds.
_PERIODS = {"readinessProbe": 1, "livenessProbe": 10, "startupProbe": 10}


def convert(batch: Batch) -> list[ImportedPool]:
    return batch.pools(batch.take(GROUP, KIND), partial(_read, batch=batch))


def _read(source: Object, batch: Batch) -> Keys | None:
    spec = source.fields().map("spec")
    if not spec.get("template"):
        source.report(f"has no 'template'; write it as in {GROUP}/v1")
        return None
    pod = PodTemplate(spec.map("template"))
    revision = pod.metadata.text("name")
    _warn_routing(source, spec, revision)
    limit = pod.spec.value("containerConcurrency", parse_count, 0)
    timeout = pod.spec.value("timeoutSeconds", parse_seconds, 0.0) or _TIMEOUT
    pod.spec.ignore_if_set(_TIMEOUTS)
    pod.spec_changes |= dict.fromkeys(_NOT_OF_A_POD)
    (annotations := pod.metadata.map("annotations")).accept_rest()
    scaling = Autoscaling(source, annotations, batch).keys(limit)
    pod.annotations = {key: v for key, v in pod.annotations.items() if not key.startswith(PREFIX)}

    ports = [each for container in pod.containers for each in items_at(container.node, "ports")]
    is_h2c = bool(ports) and text_at(ports[0], "name") == "h2c"
    port, probe = _serve(pod)
    _name_init_containers(pod)
    names = {"K_SERVICE": source.name, "K_CONFIGURATION": source.name}
    names["K_REVISION"] = revision or source.name
    pod_keys = pod.keys(source, batch)
    spec.report_unread()
    return {
        **batch.service(source, "what its Knative route gets"),
        "image": pod_keys.get("image"),
        "port": port,
        "protocol": "http2" if is_h2c else None,
        "env": {key: text_node(literal(name), source.node.at) for key, name in names.items()},
        "readiness_probe": probe,
        "concurrency": limit or None,
        "stream_timeout": seconds(timeout),
        **scaling,
        "pod_template": pod_keys.get("pod_template"),
    }


def _warn_routing(source: Object, spec: ObjectFields, revision: str) -> None:
    latest = {revision, text_at(source.node, "status", "latestCreatedRevisionName"), ""}
    for target in spec.maps("traffic"):
        target.accept_rest()
        target.ignore({"tag": "a pool has one address"})
        name, percent = target.text("revisionName"), target.value("percent", parse_count, 0)
        if percent and name not in latest:
            target.warn(
                "revisionName",
                f"is ignored: the {percent}% of requests that go to {quoted(name)} will go to the "
                "template's version, the only one that the pool runs; check that first",
            )
    metadata = source.fields().map("metadata")
    labels, annotations = metadata.map("labels"), metadata.map("annotations")
    private = "the proxy's Service decides who can reach the pool, so keep its port private"
    keys = ("networking.knative.dev/visibility", f"{GROUP}/visibility")
    labels.ignore(dict.fromkeys(keys, private))
    misplaced = [key for key in annotations.node.entries if key.startswith(PREFIX)]
    annotations.ignore(dict.fromkeys(misplaced, "it counts only under 'template'"))


def _serve(pod: PodTemplate) -> tuple[int, Value]:
    """Puts the container that has the port first. Returns the port, and its readiness probe."""
    pod.containers.sort(key=lambda each: not items_at(each.node, "ports"))
    if not pod.containers:
        return _PORT, None
    worker, port = pod.containers[0], _PORT
    for entry in worker.maps("ports")[:1]:
        entry.accept_rest()
        if entry.text("containerPort") != "0":
            port = entry.value("containerPort", parse_port, _PORT)
    for container in pod.containers:
        pod.changes[container] |= {key: _probe(container, key, port) for key in _PERIODS}
    pod.changes[worker]["ports"] = None
    is_plain, probe = _own_probe(worker, port)
    if is_plain:
        pod.changes[worker]["readinessProbe"] = None
    return port, probe


def _probe(container: ObjectFields, key: str, port: int) -> Value:
    """Fills in what Knative lets a probe leave out, and the kubelet does not."""
    if not isinstance(probe := node_at(container.node, key), Map):
        return None
    keys: dict[str, Value] = {**probe.entries}
    for way in _HANDLERS:
        is_numbered = text_at(probe, way, "port").strip("0").isdigit()
        if isinstance(handler := node_at(probe, way), Map) and not is_numbered:
            keys[way] = {**handler.entries, "port": port}
    if text_at(probe, "periodSeconds") in ("", "0"):
        keys["periodSeconds"] = _PERIODS[key]
    if key == "startupProbe":
        keys.setdefault("failureThreshold", 3)
    return keys if any(probe.get(way) for way in (*_HANDLERS, "exec")) else None


def _own_probe(worker: ObjectFields, port: int) -> tuple[bool, Value]:
    """Says whether `readiness_probe` can replace the kubelet's, which finds a new pod later."""
    probe = node_at(worker.node, "readinessProbe")
    get = node_at(probe, "httpGet")
    handler = get or node_at(probe, "tcpSocket")
    if not isinstance(handler, Map) or text_at(handler, "port") not in ("", "0", str(port)):
        return False, None
    has_more = items_at(handler, "httpHeaders") or text_at(handler, "host")
    if has_more or text_at(handler, "scheme") not in ("", "HTTP"):
        return False, None
    if get is None:
        return True, None
    timing = {"interval": "periodSeconds", "timeout": "timeoutSeconds"}
    keys: dict[str, Value] = {"path": "/" + literal(text_at(get, "path")).removeprefix("/")}
    for key, theirs in {**timing, "failures": "failureThreshold"}.items():
        keys[key] = None if text_at(probe, theirs) == "0" else node_at(probe, theirs)
    return True, keys


def _name_init_containers(pod: PodTemplate) -> None:
    """Knative names a container that has no name, and Kubernetes refuses it."""
    containers = pod.spec.maps("initContainers")
    names = {each.text("name") for each in (*containers, *pod.containers)}
    named: list[Value] = []
    for each in containers:
        each.accept_rest()
        names.add(name := each.text("name") or unused("init", names))
        named.append({**each.node.entries, "name": text_node(name, each.part.at)})
    pod.spec_changes["initContainers"] = named or None
