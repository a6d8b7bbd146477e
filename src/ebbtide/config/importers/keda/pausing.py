"""The annotations by which an operator overrides KEDA."""

from ebbtide.config.importers.fields import Fields
from ebbtide.config.importers.keda.trigger import parse_flag
from ebbtide.config.importers.objects import Object

_PREFIX = "autoscaling.keda.sh/"
PAUSED = f"{_PREFIX}paused"
PAUSED_REPLICAS = f"{_PREFIX}paused-replicas"
PAUSED_SCALE_IN = f"{_PREFIX}paused-scale-in"
PAUSED_SCALE_OUT = f"{_PREFIX}paused-scale-out"
FORCE_ACTIVATION = f"{_PREFIX}force-activation"


def annotations_of(source: Object) -> Fields:
    return source.fields().map("metadata").map("annotations")


def is_on(annotations: Fields, key: str) -> bool:
    """To KEDA, whatever is not a boolean is true."""
    return key in annotations.node.entries and parse_flag(annotations.text(key)) is not False


def leaves_out(source: Object, annotations: Fields, *keys: str) -> bool:
    """A file cannot pause a pool, and must not start what an operator has stopped."""
    for key in keys:
        if is_on(annotations, key):
            annotations.warn(key, f"is set, so {source} is left out; import it once it is resumed")
            return True
    return False
