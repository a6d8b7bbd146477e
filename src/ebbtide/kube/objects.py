"""Reading what objects of every kind have."""

from ebbtide.kube.resources import Json


def is_terminating(thing: Json) -> bool:
    return "deletionTimestamp" in thing["metadata"]


def edition(thing: Json) -> tuple[str, object]:
    """Changes with its spec, and when another object takes its name. Not with its status."""
    return thing["metadata"]["uid"], thing["metadata"].get("generation")


def condition(thing: Json, kind: str) -> Json:
    """Empty if it has none of that type."""
    conditions = (thing.get("status") or {}).get("conditions", ())
    return next((each for each in conditions if each.get("type") == kind), {})
