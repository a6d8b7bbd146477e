"""Removing the objects for KEDA that no group keeps any more."""

import logging
from collections.abc import Callable, Collection

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.requests import delete_all, list_if_possible, together
from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.objects import is_terminating
from ebbtide.kube.resources import POD_TEMPLATES, SCALED_JOBS, SCALED_OBJECTS, ApiResource
from ebbtide.kube.selector import Selector
from ebbtide.model.clock import Clock
from ebbtide.model.template import fingerprint
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

_FIRST_SWEEP = 3.0
"""By then the pools have their groups. A slower group applies its object again."""
_SWEEP_INTERVAL = 600.0
_SWEEP_RETRY = 10.0


def sweepable(installation: str) -> dict[str, str]:
    """The label of objects whose removal stops no pod."""
    return {labels.INSTALLATION: fingerprint(installation)}


class Sweeper:
    """Owns the periodic search for objects of groups that a crash left unstored."""

    def __init__(self, clock: Clock, installation: str, kept: Callable[[], Collection[str]]):
        self._clock = clock
        self._selector = Selector.of(sweepable(installation))
        self._kept = kept
        self._places: set[tuple[KubeCluster, str]] = set()
        self._not_before = 0.0
        self._waker = Waker(clock, self._step)

    def include(self, cluster: KubeCluster, namespace: str) -> None:
        if (cluster, namespace) not in self._places:
            self._places.add((cluster, namespace))
            self._not_before = self._clock.now() + _FIRST_SWEEP
            self._waker.wake()

    async def close(self) -> None:
        await self._waker.close()

    async def _step(self) -> float:
        if self._clock.now() < self._not_before:
            return self._not_before
        try:
            await together(
                self._sweep(*place, resource)
                for place in self._places
                for resource in (SCALED_JOBS, SCALED_OBJECTS, POD_TEMPLATES)
            )
        except KubeError:  # The groups report an outage.
            return self._clock.now() + _SWEEP_RETRY
        return self._clock.now() + _SWEEP_INTERVAL

    async def _sweep(self, cluster: KubeCluster, namespace: str, resource: ApiResource) -> None:
        found = await list_if_possible(cluster, resource, namespace, self._selector)
        kept = self._kept()
        for obj in found:
            if labels.label(obj, labels.OWNER) not in kept and not is_terminating(obj):
                await delete_all(cluster, resource, namespace, [obj])
                log.info("removed the leftover %s %s", resource.kind, obj["metadata"]["name"])
