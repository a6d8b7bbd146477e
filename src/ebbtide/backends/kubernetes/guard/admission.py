"""Reading an admission request, and answering it for the fleet that has its pod."""

import base64
import json
from collections.abc import Callable, Iterable

from ebbtide.backends.kubernetes.guard.fleet import GuardedFleet
from ebbtide.backends.kubernetes.guard.registration import Registration
from ebbtide.backends.kubernetes.guard.removals import Removal
from ebbtide.backends.kubernetes.guard.webhooks import Hook
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.kube.resources import Json

_OWNERS = {
    "system:kube-controller-manager",
    *(
        f"system:serviceaccount:kube-system:{name}-controller"
        for name in ("replicaset", "replication", "statefulset")
    ),
}
_ALLOWED = {"allowed": True}


async def respond(registration: Registration, hook: Hook, request: Json) -> Json:
    """Returns the `response` of an AdmissionReview, without its uid."""
    namespace = request["namespace"]
    fleets = [fleet for fleet in registration.fleets if fleet.site.namespace == namespace]
    if hook is Hook.CREATE:
        found = _find(fleets, lambda fleet: fleet.recognise(request["object"]))
        return _patched(await found[0].wire(found[1])) if found else _ALLOWED

    if hook is Hook.EVICT:
        name, options = request["name"], request["object"].get("deleteOptions") or {}
        found = None if registration.notice(name) else _find(fleets, lambda fleet: fleet.pod(name))
    else:
        options = request.get("options") or {}
        found = _find(fleets, lambda fleet: fleet.recognise(request["oldObject"]))
    # The API server itself refuses a request that was meant for an earlier pod of this name.
    if found is None or (options.get("preconditions") or {}).get("uid") not in (None, found[1].uid):
        return _ALLOWED

    fleet, pod = found
    removal = Removal(
        pod,
        grace=options.get("gracePeriodSeconds"),
        is_eviction=hook is Hook.EVICT,
        is_by_owner=request["userInfo"].get("username") in _OWNERS,
        is_dry_run=bool(request.get("dryRun") or options.get("dryRun")),
    )
    if (refusal := await fleet.removals.review(removal)) is None:
        return _ALLOWED
    message = f"pod {pod.name} of pool {fleet.site.group.pool} cannot go yet: {refusal.reason}"
    status: Json = {"code": 429, "reason": "TooManyRequests", "message": message}
    # A client that is told when to retry waits in place, which would hold up every ReplicaSet.
    if refusal.is_brief and not removal.is_by_owner:
        status["details"] = {"retryAfterSeconds": 1}
    return {"allowed": False, "status": status}


def _find(
    fleets: Iterable[GuardedFleet], look: Callable[[GuardedFleet], Pod | None]
) -> tuple[GuardedFleet, Pod] | None:
    """During a rename two fleets have the pod, and the one that stays must answer."""
    found = ((fleet, pod) for fleet in fleets if (pod := look(fleet)))
    return min(found, key=lambda pair: pair[0].is_leaving, default=None)


def _patched(patch: list[Json]) -> Json:
    text = base64.b64encode(json.dumps(patch).encode()).decode()
    return {**_ALLOWED, "patchType": "JSONPatch", "patch": text} if patch else _ALLOWED
