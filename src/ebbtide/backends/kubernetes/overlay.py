"""Laying `pod_template` over a pod, much as a strategic merge patch would."""

from typing import Any

_MERGED_BY = {
    "containers": "name",
    "env": "name",
    "initContainers": "name",
    "ports": "containerPort",
    "volumeMounts": "mountPath",
    "volumes": "name",
}
_WAYS_TO_PROBE = {"exec", "grpc", "httpGet", "tcpSocket"}


def overlaid(base: Any, overlay: Any, key: str = "") -> Any:
    """Maps merge, a null removes a key, and some lists merge by their items' names."""
    if isinstance(base, dict) and isinstance(overlay, dict):
        if key.endswith("Probe") and (ways := _WAYS_TO_PROBE & overlay.keys()):
            # Kubernetes refuses a probe that has two handlers.
            base = {name: part for name, part in base.items() if name not in _WAYS_TO_PROBE - ways}
        merged = {name: overlaid(base.get(name), part, name) for name, part in overlay.items()}
        return {name: part for name, part in {**base, **merged}.items() if part is not None}
    if isinstance(base, list) and isinstance(overlay, list) and key in _MERGED_BY:
        return _merged_list(base, overlay, key)
    return overlay


def _merged_list(base: list[Any], overlay: list[Any], key: str) -> list[Any]:
    merged = list(base)
    names = [item.get(_MERGED_BY[key]) for item in base]
    for item in overlay:
        # A container without a name is the worker's.
        default = names[0] if key == "containers" else None
        name = item.get(_MERGED_BY[key], default) if isinstance(item, dict) else None
        if name is None or name not in names:
            merged.append(item)
        else:
            # A variable or volume has one source, so two cannot be mixed.
            index = names.index(name)
            merged[index] = item if key in ("env", "volumes") else overlaid(merged[index], item)
    return merged
