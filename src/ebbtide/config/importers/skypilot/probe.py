"""`service.readiness_probe`."""

import json
import math
from dataclasses import replace

from ebbtide.config.importers.building import Value, seconds
from ebbtide.config.importers.skypilot import keys, values
from ebbtide.config.importers.skypilot.section import Section
from ebbtide.config.problems import Place
from ebbtide.config.tree import Items, Map, MapEntry, Node, Scalar, to_data
from ebbtide.model.settings import typed
from ebbtide.model.units import MAX_COUNT, parse_duration

_INITIAL_DELAY = 1200.0
_TIMEOUT = 15.0
_INTERVAL = 10.0
_FAILURE_THRESHOLD = 180.0

_MAX_DEPTH = 24  # `post_data` must stay within the file's depth limit once it is in a pool.


def read_probe(service: Section, has_setup: bool) -> dict[str, Value]:
    written = service.get("readiness_probe")
    if written and isinstance(written.node, Map):
        probe = service.section("readiness_probe", keys.PROBE)
        if not probe.has("path"):
            probe.missing("path")
        path = _path(probe, "path")
    else:
        probe = Section(service.part._replace(node=Map(service.part.at, {})), service.context, ())
        path = _path(service, "readiness_probe")

    interval = probe.value("endpoint_probe_interval_seconds", values.period, _INTERVAL)
    threshold = probe.value(
        "consecutive_failure_threshold_timeout", parse_duration, _FAILURE_THRESHOLD
    )
    return {
        "path": path,
        "headers": probe.node.get("headers"),
        "post_data": _post_data(probe),
        "timeout": seconds(probe.value("timeout_seconds", values.period, _TIMEOUT)),
        "interval": seconds(interval),
        "deadline": seconds(_deadline(probe, has_setup)),
        "failures": min(max(math.ceil(round(threshold / interval, 6)), 1), MAX_COUNT),
    }


def _path(section: Section, key: str) -> Value:
    return section.node.entries[key] if section.value(key, _check_path, None) else "/"


def _check_path(text: str) -> str:
    if not text.startswith("/") or not text.isprintable():
        raise ValueError("must be a path that starts with '/', such as /health")
    return text


def _deadline(probe: Section, has_setup: bool) -> float:
    key = "initial_delay_seconds"
    deadline = probe.value(key, parse_duration, _INITIAL_DELAY)
    if deadline < 0.01:
        probe.warn(key, f"would leave no replica the time to start, so {_INITIAL_DELAY:g} is used")
        return _INITIAL_DELAY
    if has_setup and deadline < _INITIAL_DELAY:
        probe.warn(key, "includes the time that 'setup' takes here; raise it if that is slow")
    return deadline


def _post_data(probe: Section) -> MapEntry | None:
    if (entry := probe.node.get("post_data")) is None:
        return None
    node = entry.value
    try:
        if isinstance(node, Scalar):
            return MapEntry(entry.at, _from_json(json.loads(node.text or ""), node.at))
        return MapEntry(entry.at, _as_json(node))
    except (ValueError, RecursionError):
        probe.report("post_data", "is not valid JSON; correct it, or write it as a map")
        return None


def _from_json(data: object, at: Place, depth: int = 0) -> Node:
    if depth > _MAX_DEPTH:
        raise ValueError
    if isinstance(data, dict):
        "".join(data).encode()  # Half of a surrogate pair raises.
        return Map(at, {k: MapEntry(at, _from_json(v, at, depth + 1)) for k, v in data.items()})
    if isinstance(data, list):
        return Items(at, [_from_json(item, at, depth + 1) for item in data])
    if data is None or isinstance(data, str):
        (data or "").encode()
        return Scalar(at, data)
    return Scalar(at, json.dumps(data, allow_nan=False), unquoted=True)


def _as_json(node: Node) -> Node:
    """Respells True and 1.50, which would lose their types when the pool is printed as JSON."""
    if isinstance(node, Map):
        return Map(node.at, {k: MapEntry(at, _as_json(v)) for k, (at, v) in node.entries.items()})
    if isinstance(node, Items):
        return Items(node.at, [_as_json(item) for item in node.items])
    value = typed(to_data(node))
    return replace(node, text=json.dumps(value)) if isinstance(value, int | float) else node
