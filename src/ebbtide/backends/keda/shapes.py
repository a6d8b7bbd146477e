"""The Kubernetes backend's shapes, with the count left to KEDA."""

from dataclasses import replace

from ebbtide.backends.keda.steering import KedaSteering
from ebbtide.backends.kubernetes.other_scalers import OtherScalers
from ebbtide.backends.kubernetes.remover import Remover
from ebbtide.backends.kubernetes.requests import together
from ebbtide.backends.kubernetes.shapes import PodOrders, counted, jobs
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.resources import JOBS, Json
from ebbtide.model.backend import Traits

_TIME_TO_LEAVE = 10.0
"""A dismissed worker that has not exited by then gets SIGTERM."""


class ScalersBesideKeda(OtherScalers):
    """Finds other scalers, but expects KEDA to write the count and to undo other writes."""

    own_scaled_object: str | None = None
    """The ScaledObject that may scale the workload. None for any."""

    def overwritten(self, writer: str | None, before: int, after: int) -> None:
        pass

    def _is_own(self, scaled_object: str) -> bool:
        return self.own_scaled_object in (None, scaled_object)


class _CountedByKeda(counted.OwnedWorkloads):
    """Creates the present version's workload even at zero, so that KEDA has something to scale.

    The base class creates a workload only when it needs a pod, so it is asked for one.
    """

    def __init__(self, site: Site, remover: Remover, steering: KedaSteering) -> None:
        super().__init__(site, remover)
        self._target: str | None = None
        self._steering = steering

    def _set_target(self, name: str) -> None:
        # An earlier version has lost its ScaledObject, and is steered directly.
        if name != self._target:
            self._steerings.pop(self._target or "", None)
            self._steerings[name], self._target = self._steering, name

    async def _create(self, name: str, spec: Json, work: PodOrders) -> None:
        await super()._create(name, {**spec, "replicas": 0}, work)


class KedaDeployments(_CountedByKeda, counted.Deployments):
    async def _current(self, name: str, size: int, desired: int, work: PodOrders) -> None:
        self._set_target(name)
        if name not in self._objects.items:
            await super()._current(name, 1, desired, work)
        await super()._current(name, size, desired, work)


class KedaStatefulSet(_CountedByKeda, counted.StatefulSet):
    async def apply(self, work: PodOrders) -> None:
        self._set_target(self._site.name)
        if self._site.name not in self._objects.items:
            await super().apply(replace(work, orders=replace(work.orders, size=1)))
        await super().apply(work)


class KedaJobs(jobs.WorkerJobs):
    """Owns the times at which workers were dismissed. KEDA creates their Jobs."""

    # KEDA counts an old version's Jobs too, so it would start nothing beside them.
    traits = Traits(surges=False)

    def __init__(self, site: Site, remover: Remover) -> None:
        super().__init__(site, remover)
        self._dismissed_at: dict[str, float] = {}

    async def apply(self, work: PodOrders) -> None:
        orders, now = work.orders, self._site.clock.now()
        self._dismissed_at = {pod.uid: self._dismissed_at.get(pod.uid, now) for pod in work.leaving}
        lingering = []
        for pod in work.leaving:
            deadline = self._dismissed_at[pod.uid] + _TIME_TO_LEAVE
            if now >= deadline or pod.phase == "Pending" or pod.name in orders.held:
                lingering.append(pod)
            else:
                self._site.wake_at(deadline)

        awaited = self._awaited()
        unwanted = awaited if orders.size == 0 else []
        await together(
            [
                self._remover.stop(lingering),
                self._site.delete_if_unchanged(JOBS, unwanted),
                self._site.delete(JOBS, self._over(work, awaited)),
                *([self._ensure_owner(work.manifest)] if work.live else []),
            ]
        )

    async def release(self) -> None:
        """Deletes the Jobs, which outlive their ScaledJob and so escape garbage collection."""
        await self._site.delete(JOBS, list(self._jobs.items.values()))
        await super().release()
