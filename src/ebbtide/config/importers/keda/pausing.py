"""The annotations by which an operator overrides KEDA."""

from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda.rules import Rules
from ebbtide.config.importers.keda.trigger import parse_flag
from ebbtide.config.importers.objects import Object
from ebbtide.config.importers.workloads import ReplicaRange
from ebbtide.model.units import parse_count

_PREFIX = "autoscaling.keda.sh/"
_PAUSED = f"{_PREFIX}paused"
_PAUSED_REPLICAS = f"{_PREFIX}paused-replicas"
_PAUSED_SCALE_IN = f"{_PREFIX}paused-scale-in"
_PAUSED_SCALE_OUT = f"{_PREFIX}paused-scale-out"
_FORCE_ACTIVATION = f"{_PREFIX}force-activation"


def leaves_out(source: Object) -> bool:
    """Returns True, and warns, if the object is paused, since its pool would start running."""
    annotations, keys = _annotations(source), [_PAUSED]
    if source.kind != "ScaledJob":
        keys = [] if annotations.text(_PAUSED_REPLICAS) else [_PAUSED, _PAUSED_SCALE_OUT]
    for key in keys:
        if _is_on(annotations, key):
            annotations.warn(key, f"is set, so {source} is left out; import it once it is resumed")
            return True
    return False


def activated(source: Object, counts: ReplicaRange) -> ReplicaRange:
    annotations = _annotations(source)
    if _is_on(annotations, _FORCE_ACTIVATION) and not counts.minimum and counts.maximum:
        annotations.warn(_FORCE_ACTIVATION, "becomes 'min_replicas: 1'")
        return counts._replace(minimum=1)
    return counts


def held(source: Object, counts: ReplicaRange, rules: Rules, may_shrink: bool) -> ReplicaRange:
    """Returns the bounds that a pause leaves, and adds a stand-in if the count must not fall."""
    annotations = _annotations(source)
    if paused := _is_on(annotations, _PAUSED_SCALE_IN):
        message = "becomes a rule that is always unavailable, to keep the count"
        annotations.warn(_PAUSED_SCALE_IN, message)
    if paused or not may_shrink:
        rules.keep_count("KEDA")
    pinned: int | None = annotations.value(_PAUSED_REPLICAS, parse_count, None)
    if pinned is None:
        return counts
    message = f"becomes both bounds; to resume, set them to {counts.minimum} and {counts.maximum}"
    annotations.warn(_PAUSED_REPLICAS, message)
    return ReplicaRange(pinned, pinned)


def _annotations(source: Object) -> ObjectFields:
    return source.fields().map("metadata").map("annotations")


def _is_on(annotations: ObjectFields, key: str) -> bool:
    """Reads a flag as KEDA does: any value that is not a boolean counts as true."""
    return key in annotations.node.entries and parse_flag(annotations.text(key)) is not False
