"""The Kubernetes objects of a file: its documents, and the items of its lists."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ebbtide.config.checking import Checker
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.tree import Items, Map, Node, Part, Scalar
from ebbtide.support.text import quoted

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


@dataclass(frozen=True, eq=False)
class Object:
    node: Map
    checker: Checker
    """The checker of the file that the object is in."""
    group: str
    kind: str
    name: str
    namespace: str | None

    def __str__(self) -> str:
        return f"{self.kind} {quoted(self.name)}"

    def fields(self) -> ObjectFields:
        return ObjectFields(Part(str(self), self.node.at, self.node), self.checker)

    def warn(self, message: str) -> None:
        self.checker.problems.warn(self.node.at, f"{self} {message}")

    def report(self, message: str) -> None:
        self.checker.problems.add(self.node.at, f"{self} {message}")

    def owner(self, kind: str) -> str:
        """The name of the object of this kind that made this one, if there is one."""
        owners = items_at(self.node, "metadata", "ownerReferences")
        return next((text_at(each, "name") for each in owners if text_at(each, "kind") == kind), "")

    def may_share_namespace(self, other: "Object") -> bool:
        """An object without a namespace may be applied to any, so it matches them all."""
        return self.namespace == other.namespace or None in (self.namespace, other.namespace)


class ImportedPool(NamedTuple):
    origin: Object
    name: str
    """The preferred name, which is changed if another pool has it."""
    keys: Map


def node_at(node: Node | None, *path: str) -> Node | None:
    """Returns the node at the path, or None if any step is missing or is not a map."""
    for key in path:
        entry = node.get(key) if isinstance(node, Map) else None
        node = entry.value if entry else None
    return node


def text_at(node: Node | None, *path: str) -> str:
    found = node_at(node, *path)
    return found.text or "" if isinstance(found, Scalar) else ""


def items_at(node: Node | None, *path: str) -> list[Node]:
    found = node_at(node, *path)
    return found.items if isinstance(found, Items) else []


def item_named(items: Iterable[Node], name: str) -> Node | None:
    return next((each for each in items if text_at(each, "name") == name), None)


def is_manifest(root: Node) -> bool:
    if isinstance(root, Items):  # `jq .items` prints a bare list.
        return any(map(is_manifest, root.items))
    keys = root.entries.keys() if isinstance(root, Map) else ()
    return "pools" not in keys and "kind" in keys and ("apiVersion" in keys or "metadata" in keys)


def objects_in(nodes: Iterable[Node], checker: Checker) -> Iterator[Object]:
    for node in nodes:
        kind, version = text_at(node, "kind"), text_at(node, "apiVersion")
        if isinstance(node, Items):
            yield from objects_in(node.items, checker)
        elif not (isinstance(node, Map) and kind and version):
            message = "this is not a Kubernetes object; give it 'apiVersion' and 'kind'"
            checker.problems.add(node.at, message)
        elif kind.endswith("List") and isinstance(items := node_at(node, "items"), Items):
            yield from objects_in(items.items, checker)
        else:
            name, namespace = (text_at(node, "metadata", key) for key in ("name", "namespace"))
            yield Object(node, checker, version.rpartition("/")[0], kind, name, namespace or None)


def distinct(objects: Iterable[Object]) -> list[Object]:
    """Returns the valid objects. A repeat is an error, since the cluster could have either."""
    found: dict[tuple[str, str | None, str], Object] = {}
    for each in objects:
        if not each.name:
            each.checker.problems.add(each.node.at, f"this {each.kind} has no name; add one")
        elif not _NAME.fullmatch(each.name):
            each.report("has a name that Kubernetes refuses; use small letters, digits, '-' or '.'")
        elif found.setdefault((each.kind, each.namespace, each.name), each) is not each:
            each.report("is given twice; keep one of them")
    return list(found.values())
