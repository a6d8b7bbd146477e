"""The annotations by which an operator overrides KEDA."""

from ebbtide.config.importers.fields import ObjectFields
from ebbtide.config.importers.keda.trigger import parse_flag
from ebbtide.config.importers.objects import Object

_PREFIX = "autoscaling.keda.sh/"
PAUSED = f"{_PREFIX}paused"
PAUSED_REPLICAS = f"{_PREFIX}paused-replicas"
PAUSED_SCALE_IN = f"{_PREFIX}paused-scale-in"
PAUSED_SCALE_OUT = f"{_PREFIX}paused-scale-out"
FORCE_ACTIVATION = f"{_PREFIX}force-activation"


def annotations_of(source: Object) -> ObjectFields:
    return source.fields().map("metadata").map("annotations")


def is_on(annotations: ObjectFields, key: str) -> bool:
    """Reads a flag as KEDA does: any value that is not a boolean counts as true."""
    return key in annotations.node.entries and parse_flag(annotations.text(key)) is not False


def leaves_out(source: Object, annotations: ObjectFields, *keys: str) -> bool:
    """Returns True, and warns, if the object is paused, since its pool would start running."""
    for key in keys:
        if is_on(annotations, key):
            annotations.warn(key, f"is set, so {source} is left out; import it once it is resumed")
            return True
    return False
