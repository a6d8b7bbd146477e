"""Reading the fields that Kubernetes objects of every kind have."""

from ebbtide.kube.resources import Json


def is_terminating(obj: Json) -> bool:
    return "deletionTimestamp" in obj["metadata"]


def spec_version(obj: Json) -> tuple[str, object]:
    """A value that changes when the object's spec changes or it is replaced, but not its status."""
    return obj["metadata"]["uid"], obj["metadata"].get("generation")


def condition(obj: Json, kind: str) -> Json:
    """The object's condition of that type, or an empty dict."""
    conditions = (obj.get("status") or {}).get("conditions") or ()
    return next((each for each in conditions if each.get("type") == kind), {})
