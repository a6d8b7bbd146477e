"""Removing what a controller that has gone, or has lost its rights, can no longer remove."""

from collections.abc import Iterator

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.guard.webhooks import MUTATING, VALIDATING
from ebbtide.backends.kubernetes.marks import unmark
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.requests import delete_all, together
from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.resources import BUDGETS, PODS, Json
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


async def delete_marks(cluster: KubeCluster, namespace: str, installation: str | None) -> int:
    """Deletes an installation's disruption budgets and unmarks its pods. Returns how many pods."""
    budgets = await cluster.list(BUDGETS, namespace, Selector.parse(labels.OWNER))
    ours = (None, fingerprint(installation))
    others = [
        b for b in budgets if installation and labels.label(b, labels.INSTALLATION) not in ours
    ]
    await delete_all(cluster, BUDGETS, namespace, [b for b in budgets if b not in others])

    spared = {labels.label(budget, labels.OWNER) for budget in others}
    unmarked: set[str] = set()
    for tries_left in reversed(range(_TRIES)):
        pods = list(_marked(await cluster.list(PODS, namespace, Selector()), spared))
        unmarked |= {pod.uid for pod in pods}
        try:
            await together(unmark(cluster, pod) for pod in pods)
            break
        except KubeError as error:
            if error.status != 409 or not tries_left:
                raise
    return len(unmarked)


def _marked(pods: list[Json], spared: set[str | None]) -> Iterator[Pod]:
    for pod in pods:
        held = labels.label(pod, labels.HELD)
        if held not in spared and (held or labels.annotation(pod, labels.REPLACED)):
            yield Pod(pod)
