"""Knative's scheduler and descheduler ConfigMaps, each pair as a pool of the `shards` kind."""

import re
from collections.abc import Iterator

from ebbtide.config import plugins
from ebbtide.config.importers.batch import Batch
from ebbtide.config.importers.building import Value, build_map, failing_command, literal
from ebbtide.config.importers.objects import (
    ImportedPool,
    Object,
    distinct,
    items_at,
    node_at,
    text_at,
)
from ebbtide.config.tree import Node, Part
from ebbtide.model.settings import SettingError
from ebbtide.model.units import parse_count

_CAPACITY = 20
_MAX_REPLICAS = 100

_LISTS = ("predicates", "priorities")
_NO_IMAGE = "registry.invalid/replace-me"


def convert(batch: Batch) -> list[ImportedPool]:
    objects, backend = batch.objects, batch.backend
    maps = [each for each in objects if _is_policy(each)]
    policies = distinct(maps)
    removing = [each for each in policies if _is_descheduler(each)]
    placing = [each for each in policies if each not in removing]
    controllers = [(each, variables) for each in objects for variables in _controllers(each)]
    pools, paired = [], []
    batch.read.update(maps)
    for scheduler in placing:
        variables: dict[str, Node] = {}
        capacity = None
        for controller, candidate in controllers:
            named = text_at(candidate["SCHEDULER_CONFIG"]) == scheduler.name
            if named and controller.may_share_namespace(scheduler):
                variables, capacity = candidate, _capacity(controller, candidate)
                batch.read.add(controller)
        wanted = text_at(variables.get("DESCHEDULER_CONFIG"))
        near = [each for each in removing if each.may_share_namespace(scheduler)]
        matching = [
            each
            for each in near
            if (each.name == wanted if wanted else _stem(each) == _stem(scheduler))
        ]
        # A lone scheduler and descheduler belong together, whatever their names.
        lone = near if len(placing) == len(removing) == 1 and not wanted else []
        descheduler = next(iter(matching or lone), None)
        paired.append(descheduler)
        pools.append(_pool(scheduler, descheduler, capacity, backend))
    pools += [_pool(None, each, None, backend) for each in removing if each not in paired]
    return pools


def _is_policy(source: Object) -> bool:
    """Recognises a scheduler's ConfigMap, but not the cluster autoscaler's `priorities`."""
    found = [node_at(source.node, "data", key) is not None for key in _LISTS]
    plausible = all(found) or (any(found) and "scheduler" in source.name)
    return source.kind == "ConfigMap" and plausible


def _is_descheduler(source: Object) -> bool:
    priorities = text_at(source.node, "data", "priorities")
    return "descheduler" in source.name or '"RemoveWith' in priorities


def _stem(source: Object) -> str:
    return re.sub(r"^config-|-?(de)?scheduler", "", source.name).strip("-") or "shards"


def _controllers(source: Object) -> Iterator[dict[str, Node]]:
    """The variables of each container that names a scheduler's ConfigMap."""
    for container in items_at(source.node, "spec", "template", "spec", "containers"):
        variables = {
            text_at(variable, "name"): value
            for variable in items_at(container, "env")
            if (value := node_at(variable, "value"))
        }
        if "SCHEDULER_CONFIG" in variables:
            yield variables


def _capacity(controller: Object, variables: dict[str, Node]) -> int | None:
    if (node := variables.get("POD_CAPACITY")) is None:
        return None
    try:
        return parse_count(text_at(node))
    except ValueError as error:
        controller.checker.report(Part("POD_CAPACITY", node.at, node), str(error))
        return None


def _pool(
    scheduler: Object | None, descheduler: Object | None, capacity: int | None, backend: str | None
) -> ImportedPool:
    origin = scheduler or descheduler
    assert origin
    is_local = backend in (None, plugins.DEFAULT_BACKEND)
    worker = "run" if is_local else "image"
    keys: dict[str, Value] = {
        "kind": "shards",
        worker: failing_command("this pool has no worker yet") if is_local else _NO_IMAGE,
        "capacity": _CAPACITY if capacity is None else capacity,
        "max_replicas": _MAX_REPLICAS,
        "scheduler": _policy(scheduler, removes=False) if scheduler else None,
        "descheduler": _policy(descheduler, removes=True) if descheduler else None,
    }
    guesses = f"'max_replicas' ({_MAX_REPLICAS}; Knative has no limit)"
    if capacity is None:
        guesses += f" and 'capacity' ({_CAPACITY}, as Knative ships POD_CAPACITY)"
    origin.warn(f"names no worker; replace the pool's {worker!r}, and check {guesses}")
    if not (scheduler and descheduler):
        other = "descheduler" if scheduler else "scheduler"
        origin.warn(f"came without its {other}'s ConfigMap, so the pool has the default {other}")
    return ImportedPool(origin, _stem(origin), build_map(keys, origin.node.at))


def _policy(source: Object, removes: bool) -> Value:
    from ebbtide import placement  # Imported late, since every command loads this module.

    data = source.fields().map("data")
    texts = {key: text for key in _LISTS if (text := data.text(key))}
    data.get("_example")  # Knative's ConfigMaps keep their documentation there.
    data.report_unread()
    read = placement.descheduler_from_config_map if removes else placement.scheduler_from_config_map
    try:
        policy = read(texts).model_dump(mode="json")
    except SettingError as error:
        key = str(error.path[0])
        data.checker.problems.add(data.at(key), f"{key!r} {error}")
        return None
    return {key: [_plain(entry) for entry in entries] for key, entries in policy.items()}


def _plain(value: object) -> Value:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if item != {}}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    return value if value is None or isinstance(value, int | float) else literal(str(value))
