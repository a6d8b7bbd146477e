"""Reading the fields that Kubernetes objects of every kind have."""

from ebbtide.kube.resources import Json


def is_terminating(thing: Json) -> bool:
    return "deletionTimestamp" in thing["metadata"]


def edition(thing: Json) -> tuple[str, object]:
    """A value that changes when the object's spec changes or it is replaced, but not its status."""
    return thing["metadata"]["uid"], thing["metadata"].get("generation")


def condition(thing: Json, kind: str) -> Json:
    """The object's condition of that type, or an empty dict."""
    conditions = (thing.get("status") or {}).get("conditions") or ()
    return next((each for each in conditions if each.get("type") == kind), {})
