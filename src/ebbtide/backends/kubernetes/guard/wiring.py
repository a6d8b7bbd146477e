"""What the guard adds to a new pod of somebody else's workload. Pure."""

from typing import NamedTuple

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.command import delivering_sigterm
from ebbtide.backends.kubernetes.manifest import TOKEN_SOURCE
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.remover import least_grace
from ebbtide.client._transport import POD_TOKEN_FILE
from ebbtide.kube.resources import Json
from ebbtide.model.backend import StopTerms

_VOLUME = "ebbtide-wiring"
_AUTHORITY_FILE = POD_TOKEN_FILE.with_name("controller.pem")


class Wiring(NamedTuple):
    pool: str
    url: str | None
    """The controller's address. None if pods cannot reach it."""
    authority: str | None
    """The controller's certificate, if it has TLS."""
    terms: StopTerms


def is_wired(pod: Pod) -> bool:
    """Whether the guard, or the pod's author, has told the pod where the controller is."""
    by_hand = any(each["name"] == "EBBTIDE_URL" for each in pod.container.get("env", ()))
    return by_hand or labels.annotation(pod.json, labels.WIRED) is not None


def wired(pod: Pod, wiring: Wiring) -> list[Json]:
    """Returns a JSON patch. Whatever the pod's author has set stays as it is."""
    spec, notes = pod.json["spec"], {labels.WIRED: "true"}
    containers, volumes = list(spec["containers"]), spec.get("volumes", [])
    changes: Json = {}
    if wiring.url and not any(volume["name"] == _VOLUME for volume in volumes):
        containers = [_connected(container, wiring) for container in containers]
        changes["/spec/volumes"] = [*volumes, _volume(wiring)]
        notes |= {labels.AUTHORITY: wiring.authority} if wiring.authority else {}

    # With this, even a deletion that the guard never hears of lets the worker finish its task.
    grace = least_grace(wiring.terms)
    if wiring.terms.finishes_work and grace > pod.grace and not pod.has_stop_hook:
        index = spec["containers"].index(pod.container)
        hook = {"preStop": {"exec": {"command": delivering_sigterm(always=False)}}}
        lifecycle = {**(pod.container.get("lifecycle") or {}), **hook}
        containers[index] = {**containers[index], "lifecycle": lifecycle}
        changes["/spec/terminationGracePeriodSeconds"] = grace
        notes[labels.OWN_GRACE] = str(pod.grace)

    changes["/spec/containers"] = containers
    changes["/metadata/annotations"] = {**(pod.json["metadata"].get("annotations") or {}), **notes}
    return [{"op": "add", "path": path, "value": value} for path, value in changes.items()]


def _connected(container: Json, wiring: Wiring) -> Json:
    own, mounts = container.get("env", []), container.get("volumeMounts", [])
    variables: list[Json] = [
        {"name": "EBBTIDE_URL", "value": wiring.url},
        {"name": "EBBTIDE_POOL", "value": wiring.pool},
        {"name": "EBBTIDE_WORKER", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "EBBTIDE_WORKER_TOKEN_FILE", "value": str(POD_TOKEN_FILE)},
    ]
    directory = str(POD_TOKEN_FILE.parent)
    if not any(mount["mountPath"].rstrip("/") == directory for mount in mounts):
        mounts = [*mounts, {"name": _VOLUME, "mountPath": directory, "readOnly": True}]
        if wiring.authority:
            variables.append({"name": "EBBTIDE_CA_FILE", "value": str(_AUTHORITY_FILE)})
    taken = {variable["name"] for variable in own}
    # Ours come first, so that the pod's own variables can refer to them.
    added = [variable for variable in variables if variable["name"] not in taken]
    return {**container, "env": [*added, *own], "volumeMounts": mounts}


def _volume(wiring: Wiring) -> Json:
    sources: list[Json] = [TOKEN_SOURCE]
    if wiring.authority:
        # The file follows the annotation, so a renewed certificate reaches pods that run.
        field = {"fieldPath": f"metadata.annotations['{labels.AUTHORITY}']"}
        sources.append(
            {"downwardAPI": {"items": [{"path": _AUTHORITY_FILE.name, "fieldRef": field}]}}
        )
    return {"name": _VOLUME, "projected": {"sources": sources}}
