"""The guard's two webhook configurations, which tell the API server when to call. Pure."""

import base64
import json
from collections import defaultdict
from collections.abc import Callable, Collection
from enum import StrEnum
from typing import NamedTuple

from ebbtide.backends.kubernetes import labels
from ebbtide.kube.resources import ApiResource, Json
from ebbtide.model.guard import CALL_TIMEOUT, GuardAddress

_GROUP = "admissionregistration.k8s.io/v1"
MUTATING = ApiResource(
    _GROUP, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", namespaced=False
)
VALIDATING = ApiResource(
    _GROUP, "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", namespaced=False
)

_TRIES_AMONG_SEVERAL = 3
_LONGEST_EXPRESSION = 50_000
_PREFIX_LENGTHS = (58, 24, 8, 0)
"""A generated name keeps 58 characters of its prefix. Shorter ones keep an expression small."""

_POD = "oldObject.metadata"
_DISRUPTION = (
    "oldObject.status.conditions.exists(c, c.type == 'DisruptionTarget' && c.status == 'True'"
    " && has(c.reason) && {})"
)
_IS_READY = "oldObject.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')"
# The API server gives a request the pod's own grace period before it asks the guard. After a
# refusal it tries again if the pod has changed, and would then shorten Ebbtide's own deletion.
_SHORTENS = (
    "has(request.options.gracePeriodSeconds) && request.options.gracePeriodSeconds > 0"
    " && request.options.gracePeriodSeconds == oldObject.spec.terminationGracePeriodSeconds"
    f" && request.options.gracePeriodSeconds < {_POD}.deletionGracePeriodSeconds"
)
# The API server checks these itself, so they hold even while no controller answers.
_EXEMPTIONS = {
    "terminating": f"has({_POD}.deletionTimestamp) && !({_SHORTENS})",
    "finished": "has(oldObject.status.phase) && oldObject.status.phase in ['Succeeded', 'Failed']",
    "released": f"has({_POD}.annotations) && '{labels.RELEASE}' in {_POD}.annotations"
    f" && {_POD}.annotations['{labels.RELEASE}'] == 'true'",
    "namespace-deleted": "request.userInfo.username.endsWith(':kube-system:namespace-controller')",
    "preempted": "has(oldObject.status.conditions) && "
    + _DISRUPTION.format("c.reason == 'PreemptionByScheduler'"),
    "node-lost": f"has(oldObject.status.conditions) && !{_IS_READY} && "
    + _DISRUPTION.format("c.reason in ['DeletionByTaintManager', 'DeletionByPodGC']"),
}


class Hook(StrEnum):
    CREATE = "create"
    DELETE = "delete"
    DELETE_HELD = "delete-held"
    EVICT = "evict"


class PodScope(NamedTuple):
    """The pods of one pool, as far as the API server can tell them.

    An eviction names its pod and shows none of its labels, so pods are matched by name.
    """

    namespace: str
    prefix: str
    needs_wiring: bool = False


def client_config(guard: GuardAddress, path: str, authority: str) -> Json:
    trust = {"caBundle": base64.b64encode(authority.encode()).decode()}
    if guard.service is None:
        return {**trust, "url": f"https://{guard.address}{path}"}
    (namespace, name), port = guard.service, guard.address.port
    return {**trust, "service": {"namespace": namespace, "name": name, "port": port, "path": path}}


def webhooks(
    scopes: Collection[PodScope], client: Callable[[Hook], Json], *, is_shared: bool
) -> dict[ApiResource, list[Json]]:
    """Every field is given, so that the result equals what the API server stores."""
    return {
        MUTATING: _wiring([scope for scope in scopes if scope.needs_wiring], client, is_shared),
        VALIDATING: _guarding(scopes, client),
    }


def _wiring(
    scopes: Collection[PodScope], client: Callable[[Hook], Json], is_shared: bool
) -> list[Json]:
    name = "has(object.metadata.generateName) ? object.metadata.generateName : object.metadata.name"
    notes = "object.metadata.annotations"
    unwired = f"!has({notes}) || !('{labels.WIRED}' in {notes})"
    hook = _webhook(
        scopes, client(Hook.CREATE), "CREATE", "pods", f"({name})", {"unwired": unwired}
    )
    # The API server never repeats a call, and a pod that goes unwired can declare no holds.
    tries = range(1, 1 + (_TRIES_AMONG_SEVERAL if is_shared else 1)) if scopes else ()
    return [
        {**hook, "name": f"wiring-{n}.guard.ebbtide", "reinvocationPolicy": "Never"} for n in tries
    ]


def _guarding(scopes: Collection[PodScope], client: Callable[[Hook], Json]) -> list[Json]:
    def deleting(hook: Hook, operator: str) -> Json:
        conditions = {f"not-{name}": f"!({test})" for name, test in _EXEMPTIONS.items()}
        webhook = _webhook(scopes, client(hook), "DELETE", "pods", f"{_POD}.name", conditions)
        selector = {"matchExpressions": [{"key": labels.HELD, "operator": operator}]}
        return {**webhook, "name": f"{hook}.guard.ebbtide", "objectSelector": selector}

    evicting = _webhook(scopes, client(Hook.EVICT), "CREATE", "pods/eviction", "request.name", {})
    hooks = [
        deleting(Hook.DELETE, "DoesNotExist"),
        # Only for held pods does a guard that is out of reach mean no. Their evictions are then
        # refused by the budget that selects the same label.
        {**deleting(Hook.DELETE_HELD, "Exists"), "failurePolicy": "Fail"},
        {**evicting, "name": f"{Hook.EVICT}.guard.ebbtide"},
    ]
    return hooks if scopes else []


def _webhook(
    scopes: Collection[PodScope],
    client: Json,
    operation: str,
    resource: str,
    pod_name: str,
    conditions: dict[str, str],
) -> Json:
    namespaces = sorted({scope.namespace for scope in scopes})
    in_them = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "scope": "Namespaced"}
    of_a_pool = f"{_prefixes(scopes)}[request.namespace].exists(p, {pod_name}.startsWith(p))"
    return {
        "clientConfig": client,
        "rules": [{**rule, "operations": [operation], "resources": [resource]}],
        "namespaceSelector": {"matchExpressions": [in_them]},
        "objectSelector": {},
        "matchConditions": [
            {"name": name, "expression": expression}
            for name, expression in {"of-a-pool": of_a_pool, **conditions}.items()
        ],
        "matchPolicy": "Equivalent",
        "failurePolicy": "Ignore",
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": CALL_TIMEOUT,
        "admissionReviewVersions": ["v1"],
    }


def _prefixes(scopes: Collection[PodScope]) -> str:
    """A map from each namespace to its prefixes. JSON is also valid in an expression."""
    for length in _PREFIX_LENGTHS:
        found = defaultdict(set)
        for scope in scopes:
            found[scope.namespace].add(scope.prefix[:length])
        text = json.dumps({namespace: sorted(found[namespace]) for namespace in sorted(found)})
        if len(text) <= _LONGEST_EXPRESSION:
            break
    return text
