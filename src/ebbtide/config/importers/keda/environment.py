"""Where a value is kept that a trigger takes from a Secret, a ConfigMap or a container."""

from ebbtide.config.importers.batch import Batch
from ebbtide.config.importers.objects import Object, item_named, items_at, node_at, text_at
from ebbtide.config.importers.references import SecretSource
from ebbtide.config.importers.workloads import containers_of
from ebbtide.config.tree import Node
from ebbtide.support.text import quoted

SECRET, CONFIG_MAP = "Secret", "ConfigMap"
_KEY_REFS = {"secretKeyRef": SECRET, "configMapKeyRef": CONFIG_MAP}
_WHOLE_REFS = {"secretRef": SECRET, "configMapRef": CONFIG_MAP}


def key_of(kind: str, name: str, key: str, near: Object, batch: Batch) -> SecretSource:
    """A key of a Secret or a ConfigMap in the namespace of `near`."""
    where = f" in namespace {quoted(near.namespace)}" if near.namespace else ""
    description = f"the key {quoted(key)} of {kind} {quoted(name)}{where}"
    source = SecretSource((name, key), near.namespace, description)
    if kind == SECRET:
        return source._replace(secret=(name, key))
    found = batch.find("", kind, name, near)
    return source._replace(text=text_at(found.node, "data", key)) if found else source


def container_variable(owner: Object, name: str, batch: Batch, container: str = "") -> SecretSource:
    """Follows the variable to its source, if the container is in the files."""
    description = f"the variable {quoted(name)} of the container that {owner} scales"
    unknown = SecretSource((owner.name, name), owner.namespace, description)
    spec, containers = node_at(owner.node, "spec"), containers_of(owner, batch)
    container = container or text_at(
        node_at(spec, "scaleTargetRef") or spec, "envSourceContainerName"
    )
    found = item_named(containers, container) if container else next(iter(containers), None)
    if (variable := item_named(reversed(items_at(found, "env")), name)) is None:
        return _among(items_at(found, "envFrom"), name, owner, batch) or unknown
    for key, kind in _KEY_REFS.items():
        if ref := node_at(variable, "valueFrom", key):
            return key_of(kind, text_at(ref, "name"), text_at(ref, "key"), owner, batch)
    return unknown._replace(text=text_at(variable, "value"))


def _among(sources: list[Node], name: str, owner: Object, batch: Batch) -> SecretSource | None:
    """Finds the last item of `envFrom` that has the variable, or the only one that may have it."""
    possible = []
    for source in reversed(sources):
        prefix = text_at(source, "prefix")
        for field, kind in _WHOLE_REFS.items():
            if not (name.startswith(prefix) and (holder := text_at(source, field, "name"))):
                continue
            key, given = name.removeprefix(prefix), batch.find("", kind, holder, owner)
            if given is None:
                possible.append(key_of(kind, holder, key, owner, batch))
            elif any(node_at(given.node, part, key) for part in ("data", "stringData")):
                return key_of(kind, holder, key, owner, batch)
    return possible[0] if len(possible) == 1 else None
