"""The workload that an object scales, and the bounds of its count."""

from typing import NamedTuple

from ebbtide.config.importers.batch import Batch
from ebbtide.config.importers.building import Value, literal, text_node
from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.objects import Object, items_at, node_at, text_at
from ebbtide.config.tree import Node, Scalar
from ebbtide.model.units import parse_count

MAX_REPLICAS = 100
_KIND, _VERSION = "Deployment", "apps/v1"
# The cluster serves these kinds only in apps/v1, but an HPA may still name an older version.
_OLDER = ("apps/v1beta1", "apps/v1beta2", "extensions/v1beta1")


class ReplicaRange(NamedTuple):
    minimum: int
    maximum: int

    def keys(self) -> dict[str, Value]:
        return {"min_replicas": self.minimum, "max_replicas": self.maximum}


def read_range(fields: ObjectFields, low: str, high: str, least: int = 0) -> ReplicaRange:
    """`least` is the default of the minimum."""
    minimum = fields.value(low, parse_count, least)
    maximum = fields.value(high, parse_count, MAX_REPLICAS)
    if minimum > maximum:
        message = f"is above the maximum of {maximum}; lower it, or raise {high!r}"
        fields.checker.report(fields.part.find([low]), message)
    return ReplicaRange(minimum, maximum)


def read_workload(target: ObjectFields, name_key: str = "name") -> dict[str, Value]:
    def placed(key: str, text: str) -> Scalar:
        return text_node(literal(text), target.part.find([key]).at)

    version = target.text("apiVersion", _VERSION)
    return {
        "kind": placed("kind", target.text("kind", _KIND)),
        "name": placed(name_key, target.required(name_key)),
        "api_version": None if version in (_VERSION, *_OLDER) else placed("apiVersion", version),
    }


def containers_of(source: Object, batch: Batch) -> list[Node]:
    """The containers that an object scales, or none if its workload is not in the files."""
    spec = node_at(source.node, "spec", "jobTargetRef")
    if target := node_at(source.node, "spec", "scaleTargetRef"):
        group = (text_at(target, "apiVersion") or _VERSION).rpartition("/")[0]
        kind, name = text_at(target, "kind") or _KIND, text_at(target, "name")
        workload = batch.find(group, kind, name, source)
        spec = node_at(workload.node, "spec") if workload else None
    return items_at(spec, "template", "spec", "containers")
