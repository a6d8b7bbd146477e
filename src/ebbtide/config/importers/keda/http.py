"""An HTTPScaledObject of KEDA's HTTP add-on, as a service on the same workload."""

import re
from collections.abc import Sequence

from pydantic import ValidationError

from ebbtide.config.importers.batch import Batch, Keys
from ebbtide.config.importers.behavior import Cooldown, read_pace
from ebbtide.config.importers.building import Value, literal, seconds, text_node
from ebbtide.config.importers.fields import ObjectFields, parse_port, parse_positive
from ebbtide.config.importers.keda import pausing
from ebbtide.config.importers.keda.rules import Rules
from ebbtide.config.importers.keda.trigger import Owner
from ebbtide.config.importers.objects import Object, item_named, items_at, text_at
from ebbtide.config.importers.workloads import containers_of, read_range, read_workload
from ebbtide.config.problems import Place
from ebbtide.config.tree import Node
from ebbtide.model.route import PRESENT, Route
from ebbtide.model.units import parse_duration
from ebbtide.support.text import listing, quoted

GROUP, KIND = "http.keda.sh", "HTTPScaledObject"
NO_INITIAL_COOLDOWN = "the count that is found is kept for 'downscale_delay'"

_SKIP = "httpscaledobject.keda.sh/skip-scaledobject-creation"
_TARGET = 100.0
_WINDOW = 60.0
_PORT = re.compile(r":\d+$")


def read_http_scaled_object(source: Object, batch: Batch) -> Keys | None:
    """Returns the pool's keys, or None if the object is paused."""
    if pausing.leaves_out(source):
        return None
    if text_at(source.node, "metadata", "annotations", _SKIP) == "true":
        source.warn("leaves scaling to a ScaledObject; give that too, for its bounds and triggers")
    spec = source.fields().map("spec")
    target = spec.map("scaleTargetRef")
    # Before version 0.7 of the add-on, the name's key was `deployment`.
    workload = read_workload(target, "deployment" if target.get("deployment") else "name")
    service = _service(source, spec, target, batch)
    counts = pausing.activated(source, read_range(spec.map("replicas"), "min", "max"))
    spec.ignore_if_set({"initialCooldownPeriod": NO_INITIAL_COOLDOWN})
    pace = read_pace(spec.empty(), Cooldown(spec, "scaledownPeriod", *counts))
    rules = Rules(Owner(source, batch, counts.minimum))
    rules.warn_if_never_wakes(*counts, is_service=True)
    counts = pausing.held(source, counts, rules, pace.may_shrink)
    spec.report_unread()
    return {
        "workload": workload,
        **service,
        **counts.keys(),
        **pace.keys,
        "rules": [*rules.nodes] or None,
    }


def read_by(scaled_object: Object, trigger: Node, batch: Batch) -> Object | None:
    """The HTTPScaledObject whose requests a trigger counts, if it is in the files."""
    name = text_at(trigger, "metadata", "httpScaledObject")
    return batch.find(GROUP, KIND, name, scaled_object) if name else None


def take_trigger(scaled_object: Object, triggers: list[ObjectFields], batch: Batch) -> Keys:
    """Removes the trigger that counts requests, and returns a service's keys in its place."""
    for trigger in triggers:
        if source := read_by(scaled_object, trigger.node, batch):
            triggers.remove(trigger)
            trigger.accept_rest()
            spec = source.fields().map("spec")
            return _service(source, spec, spec.map("scaleTargetRef"), batch)
    return {}


def _service(source: Object, spec: ObjectFields, target: ObjectFields, batch: Batch) -> Keys:
    route = _route(spec)
    senders = f"the requests for {listing(map(quoted, route.host or ['*']))}"
    spec.ignore({"coldStartTimeoutFailoverRef": "a request waits for a worker, or gets 503"})
    timeouts = spec.map("timeouts")
    timeouts.ignore_if_set({"responseHeader": "'stream_timeout' would also end a quiet stream"})
    wait = timeouts.value("conditionWait", parse_duration, 0.0)
    return {
        **batch.routed_service(source, route, senders),
        "route": _written(route, spec.node.at) or None,
        "port": _port(source, target, batch),
        **_target(spec),
        "queue_timeout": seconds(wait) if wait else None,
    }


def _route(spec: ObjectFields) -> Route:
    """To the add-on, an empty host or `*` is any host, and slashes around a prefix mean nothing."""
    spec.get("hosts")
    spec.get("pathPrefixes")
    hosts = [text_at(each) for each in items_at(spec.node, "hosts")] or [spec.text("host")]
    paths = [text_at(each).strip("/") for each in items_at(spec.node, "pathPrefixes")]
    headers = {each.required("name"): each.text("value", PRESENT) for each in spec.maps("headers")}
    keys = {
        "host": None if {"", "*"} & {*hosts} else [_PORT.sub("", host) for host in hosts],
        "path": [f"/{path}" for path in paths] if paths and all(paths) else None,
        "headers": headers,
    }
    try:
        return Route.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
        where = " ".join(map(str, first["loc"][:1])) or "route"
        cause = first["msg"].removeprefix("Value error, ")
        spec.checker.report(spec.part, f"cannot be imported: its {where} {cause}")
        return Route()


def _written(route: Route, at: Place) -> Keys:
    def texts(values: Sequence[str] | None) -> Value:
        nodes: list[Value] = [text_node(literal(each), at) for each in values or ()]
        return nodes[0] if len(nodes) == 1 else nodes or None

    headers = {name: texts([value]) for name, value in route.headers.items()}
    keys = {"host": texts(route.host), "path": texts(route.path), "headers": headers or None}
    return {key: value for key, value in keys.items() if value is not None}


def _target(spec: ObjectFields) -> Keys:
    metric = spec.map("scalingMetric")
    rate, concurrency = metric.map("requestRate"), metric.map("concurrency")
    pending = spec.value("targetPendingRequests", parse_positive, _TARGET)
    at_once = concurrency.value("targetValue", parse_positive, _TARGET)
    if not metric.get("requestRate"):
        return {"target_concurrency": at_once if metric.get("concurrency") else pending}
    if metric.get("concurrency"):
        metric.checker.report(rate.part, "cannot go with 'concurrency'; keep one of them")
    rate.get("granularity")  # This key only sizes the add-on's buckets.
    return {
        "target_qps_per_replica": rate.value("targetValue", parse_positive, _TARGET),
        "qps_window": seconds(rate.value("window", parse_duration, 0.0) or _WINDOW),
    }


def _port(source: Object, target: ObjectFields, batch: Batch) -> int | None:
    """The add-on calls a port of a Service, and the proxy calls the pods' own."""
    name, port_name = target.text("service"), target.text("portName")
    port: int | None = target.value("port", parse_port, None)
    service = batch.find("", "Service", name, source)
    ports = items_at(service.node, "spec", "ports") if service else []
    key, wanted = ("port", str(port)) if port else ("name", port_name)
    entry = next((each for each in ports if text_at(each, key) == wanted), None)
    text = text_at(entry, "targetPort") or text_at(entry, "port")
    declared = [each for c in containers_of(source, batch) for each in items_at(c, "ports")]
    try:
        return parse_port(text and (text_at(item_named(declared, text), "containerPort") or text))
    except ValueError:
        guess = "the same" if port else "their first"
        target.warn(
            "port" if port else "portName",
            f"is that of Service {quoted(name)}, and the pods' port is taken to be {guess}; "
            "check the pool's 'port', or give the Service and the workload too",
        )
        return port
