"""Removing what a controller that has gone, or has lost its rights, can no longer remove."""

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.guard.webhooks import MUTATING, VALIDATING
from ebbtide.backends.kubernetes.marks import unmark
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.requests import delete_all, together
from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.resources import BUDGETS, PODS
from ebbtide.kube.selector import Selector
from ebbtide.model.template import fingerprint

_TRIES = 5


async def delete_webhooks(cluster: KubeCluster, name: str) -> None:
    for resource in (VALIDATING, MUTATING):
        try:
            await cluster.api.request("DELETE", resource.path(None, name))
        except KubeError as error:
            if error.status != 404:
                raise


async def delete_marks(
    cluster: KubeCluster, namespace: str | None, installation: str | None
) -> int:
    """Deletes an installation's disruption budgets, and unmarks its pods. Returns how many pods."""
    ours, spared = (None, fingerprint(installation)), set()
    for budget in await cluster.list(BUDGETS, namespace, Selector.parse(labels.OWNER)):
        if installation and labels.label(budget, labels.INSTALLATION) not in ours:
            spared.add(labels.label(budget, labels.OWNER))
        else:
            await delete_all(cluster, BUDGETS, budget["metadata"]["namespace"], [budget])

    unmarked: set[str] = set()
    for tries_left in reversed(range(_TRIES)):
        held = await cluster.list(PODS, namespace, Selector.parse(labels.HELD))
        pods = [Pod(pod) for pod in held if labels.label(pod, labels.HELD) not in spared]
        unmarked |= {pod.uid for pod in pods}
        try:
            await together(unmark(cluster, pod) for pod in pods)
            break
        except KubeError as error:
            if error.status != 409 or not tries_left:
                raise
    return len(unmarked)
