"""Imported pools as `Pool` resources. The controller's own reader decides which are printed."""

from collections import defaultdict
from collections.abc import Iterable

from ebbtide.config.importers.building import unused
from ebbtide.config.importers.keda.rules import STAND_IN_TYPE
from ebbtide.config.importers.objects import ImportedPool, Object
from ebbtide.config.resources import BACKEND, Grant, read_resource
from ebbtide.config.tree import to_data
from ebbtide.config.variables import Variables
from ebbtide.kube.pools import POOLS
from ebbtide.kube.resources import Json
from ebbtide.model.address import Address
from ebbtide.model.errors import BadInput
from ebbtide.model.settings import typed
from ebbtide.model.trigger import UNSET

_LONGEST_NAME = 63
"""The limit is for NAMESPACE.NAME."""
_ANY_NAMESPACE = "default"


def resources_of(pools: Iterable[ImportedPool]) -> list[Json]:
    """Leaves out, with a warning, each pool that needs what a resource may not have."""
    names: dict[str | None, set[str]] = defaultdict(set)
    resources = []
    for pool in pools:
        origin = pool.origin
        name = _name(pool, names[origin.namespace])
        metadata = {"name": name, **({"namespace": origin.namespace} if origin.namespace else {})}
        head = {"apiVersion": POOLS.api_version, "kind": POOLS.kind, "metadata": metadata}
        resource = {**head, "spec": _spec(pool)}
        try:
            _check(resource, origin)
        except BadInput as error:
            origin.warn(f"is left out: {'; '.join(str(error).splitlines())}")
        else:
            names[origin.namespace].add(name)
            resources.append(resource)
    return resources


def _name(pool: ImportedPool, taken: set[str]) -> str:
    room = _LONGEST_NAME - len(f"{pool.origin.namespace or _ANY_NAMESPACE}.")
    if len(pool.name) <= room and pool.name not in taken:
        return pool.name
    name = unused(pool.name[: max(room - len(f"-{len(taken) + 1}"), 1)].rstrip(".-"), taken)
    pool.origin.warn(f"becomes the Pool {name!r}, since its own name is taken or too long")
    return name


def _spec(pool: ImportedPool) -> Json:
    # A resource has no variables, so each gives way to its placeholder, and no text is escaped.
    filled = Variables({}, pool.origin.checker.problems).fill(pool.keys)
    spec: Json = typed(to_data(filled))
    spec.pop("namespace", None)
    if spec.get("backend") == BACKEND:
        del spec["backend"]
    if "rules" in spec:
        spec["rules"] = [*map(_without_command, spec["rules"])]
    return spec


def _without_command(rule: Json) -> Json:
    """A resource may run no command, so its stand-in is a formula that never has a value."""
    if rule["type"] != STAND_IN_TYPE:
        return rule
    kept: Json = {key: rule[key] for key in ("target", "fallback") if key in rule}
    return {"type": "formula", "name": rule["name"], "expression": "1 / 0", **kept}


def _check(resource: Json, origin: Object) -> None:
    spec, namespace = resource["spec"], origin.namespace or _ANY_NAMESPACE
    if UNSET in str(spec.get("pod_template")):
        raise BadInput("its pod spells out a secret, which is not copied")
    ports = (Address.parse(spec["listen"]).port,) if "listen" in spec else ()
    metadata = {**resource["metadata"], "namespace": namespace}
    read_resource({**resource, "metadata": metadata}, Grant(namespace, ports))
    for port in ports:
        origin.warn(f"works once the controller's file has {port} among its team's 'ports'")
