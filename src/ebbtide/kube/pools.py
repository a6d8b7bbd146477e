"""The `Pool` resource, and the finalizer that keeps one until its workers are drained."""

import asyncio

from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.resources import ApiResource, Json
from ebbtide.kube.selector import Selector

POOLS = ApiResource("autoscaling.ebbtide/v1alpha1", "Pool", "pools")
FINALIZER = "autoscaling.ebbtide/drain"
_AT_ONCE = 16


def has_finalizer(pool: Json) -> bool:
    return FINALIZER in pool["metadata"].get("finalizers", ())


async def set_finalizer(cluster: KubeCluster, pool: Json, *, is_wanted: bool) -> Json:
    """Raises a 409 if the resource has changed, since the patch replaces others' finalizers too."""
    head = pool["metadata"]
    others = [each for each in head.get("finalizers", ()) if each != FINALIZER]
    patch = {
        "resourceVersion": head["resourceVersion"],
        "finalizers": [*others, FINALIZER] if is_wanted else others,
    }
    return await cluster.patch(POOLS, head["namespace"], head["name"], {"metadata": patch})


async def remove_finalizers(cluster: KubeCluster) -> int:
    """Returns how many resources it freed. Stop the controller first, or it adds them back."""

    async def remove(pool: Json) -> None:
        try:
            await set_finalizer(cluster, pool, is_wanted=False)
        except KubeError as error:
            if error.status not in (404, 409):  # The next listing has the changed resource.
                raise

    freed: set[str] = set()
    while pools := [*filter(has_finalizer, await cluster.list(POOLS, None, Selector()))]:
        for start in range(0, len(pools), _AT_ONCE):
            await asyncio.gather(*map(remove, pools[start : start + _AT_ONCE]))
        freed.update(pool["metadata"]["uid"] for pool in pools)
    return len(freed)
