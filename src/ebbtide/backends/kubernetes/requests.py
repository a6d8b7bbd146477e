"""Requests about several objects."""

import asyncio
from collections.abc import Awaitable, Iterable

from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.objects import is_terminating
from ebbtide.kube.resources import SCALED_JOBS, ApiResource, Json
from ebbtide.kube.selector import Selector


async def together(requests: Iterable[Awaitable[object]]) -> None:
    """Awaits every request before raising, so that none is still running in the next pass."""
    for outcome in await asyncio.gather(*requests, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


async def list_if_possible(
    cluster: KubeCluster, resource: ApiResource, namespace: str, selector: Selector
) -> list[Json]:
    """Lists for a clean-up, which must also work without the rights or without KEDA."""
    try:
        return await cluster.list(resource, namespace, selector)
    except KubeError as error:
        if error.status not in (403, 404):
            raise
        return []


async def delete_all(
    cluster: KubeCluster, resource: ApiResource, namespace: str, objs: Iterable[Json]
) -> None:
    # A ScaledJob owns its Jobs, which would be deleted with it.
    orphan = resource == SCALED_JOBS
    await together(
        cluster.delete(resource, namespace, head["name"], uid=head["uid"], orphan=orphan)
        for head in [obj["metadata"] for obj in objs if not is_terminating(obj)]
    )
