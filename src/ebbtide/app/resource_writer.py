"""Writing the statuses and the finalizers of `Pool` resources."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping

from ebbtide.app import resource_status
from ebbtide.app.resource_status import ResourceVerdict, is_settled, pool_of
from ebbtide.control.controller import Controller
from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.objects import is_terminating, spec_version
from ebbtide.kube.pools import POOLS, has_finalizer, set_finalizer
from ebbtide.kube.resources import Json
from ebbtide.kube.selection import Selection
from ebbtide.kube.watch import find_namespace
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

_LEAST_INTERVAL = 1.0
"""The time between two passes, which is also the least between two writes to one resource."""
_SWEEP_INTERVAL = 10.0
"""Every resource is looked at this often, since a pool announces only its decisions."""
_SETTLE_TIMEOUT = 30.0
"""A pool that is still finding out its state keeps its last status for this long."""
_AT_ONCE = 8
"""Most of the connections to the API server are left for scaling."""


class ResourceWriter:
    """Owns the set of resources that are due for a check, and writes the statuses that differ."""

    def __init__(self, cluster: KubeCluster, resources: Selection, controller: Controller) -> None:
        self._cluster = cluster
        self._resources = resources
        self._controller = controller
        self._clock = controller.context.clock
        self._verdicts: Mapping[str, ResourceVerdict] = {}
        self._due: dict[str, None] = {}
        self._unsettled_since: dict[str, float] = {}
        self._next_pass = self._next_sweep = 0.0
        self._is_running = False
        self._failure: int | None = None
        self._waker = Waker(self._clock, self._step)

    def follow(self, verdicts: Mapping[str, ResourceVerdict]) -> None:
        before, self._verdicts = self._verdicts, verdicts
        for name, verdict in verdicts.items():
            if verdict != before.get(name):
                self._note(name)
        for name in self._unsettled_since.keys() - verdicts.keys():
            del self._unsettled_since[name]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        listeners = self._controller.context.changes.listeners
        listeners.append(self._note)
        self._is_running = not self._controller.context.dry_run
        self._waker.wake()
        try:
            yield
        finally:
            listeners.remove(self._note)
            await self._waker.close()

    def _note(self, name: str) -> None:
        if name in self._verdicts:
            if not self._due:
                self._waker.wake()
            self._due[name] = None

    async def _step(self) -> float | None:
        now = self._clock.now()
        if not self._is_running:
            return None
        if now < self._next_pass:
            return self._next_pass
        if now >= self._next_sweep:
            self._due |= dict.fromkeys(self._verdicts)
            self._next_sweep = now + _SWEEP_INTERVAL
        # While the watch is down, the cache cannot say what a resource already has.
        if self._resources.in_sync:
            names, self._due = iter(self._due), {}

            async def work() -> None:
                for name in names:
                    if not await self._try(name):
                        self._due[name] = None
                    await asyncio.sleep(0)

            await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
        self._next_pass = self._clock.now() + _LEAST_INTERVAL
        return self._next_pass if self._due else self._next_sweep

    async def _try(self, name: str) -> bool:
        """Returns False if the resource needs another look soon."""
        try:
            return await self._update(name)
        except KubeError as error:
            if error.status in (404, 409):  # The resource has changed since the watch showed it.
                return False
            if error.status != self._failure:
                log.warning("cannot write to the resource: %s", error, extra={"pool": name})
            self._failure = error.status
        except Exception:  # A bug that one pool meets must not stop the others' statuses.
            log.exception("cannot work out the resource's status", extra={"pool": name})
        return True  # The next sweep tries again.

    async def _update(self, name: str) -> bool:
        verdict = self._verdicts.get(name)
        resource = self._resources.items.get(verdict.key) if verdict else None
        if verdict is None or resource is None or spec_version(resource) != verdict.spec_version:
            return True  # The source is about to give a new verdict.
        if verdict.outcome is None:
            if not has_finalizer(resource):
                return True
            if not await self._must_stay(name, resource):
                await set_finalizer(self._cluster, resource, is_wanted=False)
                return True
        elif pool_of(self._controller, name) and not has_finalizer(resource):
            resource = await set_finalizer(self._cluster, resource, is_wanted=True)

        if settled := is_settled(self._controller, name, verdict):
            self._unsettled_since.pop(name, None)
        elif (
            self._clock.now()
            < self._unsettled_since.setdefault(name, self._clock.now()) + _SETTLE_TIMEOUT
        ):
            return False
        status = resource_status.status_of(self._controller, name, verdict, resource)
        if resource_status.differs(status, resource.get("status") or {}):
            head = resource["metadata"]
            await self._cluster.api.request(
                "PATCH",
                POOLS.path(head["namespace"], head["name"], "status"),
                {"metadata": {"resourceVersion": head["resourceVersion"]}, "status": status},
                content_type="application/merge-patch+json",
            )
            self._failure = None
        return settled and verdict.outcome is not None

    async def _must_stay(self, name: str, resource: Json) -> bool:
        """Whether a deleted resource still has workers that the controller can wait for."""
        if (pool := pool_of(self._controller, name)) is None:
            return False
        groups = pool.groups.values()
        if not any(group.workers or group.state.view.synced for group in groups):
            # No worker is known. If the namespace refuses the controller, none ever will be.
            return not any(group.state.view.problems for group in groups)
        # Kubernetes deletes an ending namespace's pods anyway, and the controller's rights there.
        namespace = await find_namespace(self._cluster.api, resource["metadata"]["namespace"])
        return namespace is not None and not is_terminating(namespace)
