"""Keeping a group's object for KEDA as it should be, and removing those that nobody keeps."""

import logging
from collections.abc import Callable, Collection, Iterable

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.marks import AFTER_A_CONFLICT
from ebbtide.backends.kubernetes.site import Site, together
from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import Cluster
from ebbtide.kube.resources import POD_TEMPLATES, SCALED_JOBS, SCALED_OBJECTS, Json, Resource
from ebbtide.kube.selector import Selector
from ebbtide.model.clock import Clock
from ebbtide.model.template import fingerprint
from ebbtide.model.waker import Waker

log = logging.getLogger(__name__)

FIRST_SWEEP = 3.0
"""By then the pools have their groups. One that is slower applies its object again."""
SWEEP_INTERVAL = 600.0
SWEEP_RETRY = 10.0


def sweepable(installation: str) -> dict[str, str]:
    """The label of objects whose removal stops no pod."""
    return {"ebbtide/installation": fingerprint(installation)}


class Keeper:
    def __init__(self, site: Site, resource: Resource) -> None:
        self._site = site
        self._resource = resource
        self._applied: tuple[Json, object] | None = None
        self._in_the_way: str | None = None
        self._seen: object = None
        self._objects = site.watch(resource, site.ours, self._changed)

    @property
    def problem(self) -> str | None:
        kind, objects = self._resource.kind, self._objects
        if objects.problem:
            return f"{objects.problem}; is KEDA installed, and may the controller use its objects?"
        if self._in_the_way in objects.items:
            return f"{kind} {self._in_the_way} is being deleted, which needs KEDA to be running"
        for name, thing in objects.items.items():
            if complaint := _complaint(thing):
                return f"KEDA says of {kind} {name}: {complaint}"
        return None

    async def clear(self, keep: str | None) -> bool:
        """Deletes any other object. Returns whether the way is known to be clear."""
        if not self._objects.fresh:
            return False
        items = self._objects.items
        others = [thing for name, thing in items.items() if name != keep]
        await _delete(self._site.cluster, self._resource, others)
        left = (name for name, thing in items.items() if name != keep or _is_going(thing))
        self._in_the_way = next(left, None) if keep else None
        return self._in_the_way is None

    async def keep(self, body: Json) -> None:
        """Applies it if it is new, or if anyone has changed the object since."""
        site, thing = self._site, self._objects.items.get(body["metadata"]["name"])
        if thing is None or self._applied != (body, _edition(thing)):
            seen = {"resourceVersion": thing["metadata"]["resourceVersion"]} if thing else {}
            exact = {**body, "metadata": {**body["metadata"], **seen}}
            try:
                thing = await site.cluster.apply(self._resource, site.namespace, exact)
            except KubeError as error:
                if error.status != 409:
                    raise
                site.wake_at(site.clock.now() + AFTER_A_CONFLICT)  # A status does not wake us.
            else:
                self._applied = body, _edition(thing)

    async def release(self) -> None:
        """Not from the cache, which is still empty if the pool left while no controller ran."""
        site = self._site
        found = await _listed(site.cluster, self._resource, site.namespace, site.ours)
        await _delete(site.cluster, self._resource, found)

    def _changed(self) -> None:
        # KEDA writes the status with every poll.
        objects = self._objects
        things = [(_edition(thing), _complaint(thing)) for thing in objects.items.values()]
        if (seen := (objects.fresh, objects.problem, things)) != self._seen:
            self._seen = seen
            self._site.changed()


class Sweeper:
    """After a crash, an object may belong to a group that was never stored."""

    def __init__(self, clock: Clock, installation: str, kept: Callable[[], Collection[str]]):
        self._clock = clock
        self._selector = Selector.of(sweepable(installation))
        self._kept = kept
        self._places: set[tuple[Cluster, str]] = set()
        self._not_before = 0.0
        self._waker = Waker(clock, self._step)

    def include(self, cluster: Cluster, namespace: str) -> None:
        if (cluster, namespace) not in self._places:
            self._places.add((cluster, namespace))
            self._not_before = self._clock.now() + FIRST_SWEEP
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
            return self._clock.now() + SWEEP_RETRY
        return self._clock.now() + SWEEP_INTERVAL

    async def _sweep(self, cluster: Cluster, namespace: str, resource: Resource) -> None:
        found = await _listed(cluster, resource, namespace, self._selector)
        kept = self._kept()
        for thing in found:
            if labels.label(thing, labels.OWNER) not in kept and not _is_going(thing):
                await _delete(cluster, resource, [thing])
                log.info("removed the leftover %s %s", resource.kind, thing["metadata"]["name"])


async def _listed(
    cluster: Cluster, resource: Resource, namespace: str, selector: Selector
) -> list[Json]:
    try:
        return await cluster.list(resource, namespace, selector)
    except KubeError as error:
        if error.status not in (403, 404):
            raise
        return []  # Or a pool could never be removed from a cluster without KEDA.


async def _delete(cluster: Cluster, resource: Resource, things: Iterable[Json]) -> None:
    # A ScaledJob owns its Jobs, which would be deleted with it.
    orphan = resource == SCALED_JOBS
    await together(
        cluster.delete(resource, head["namespace"], head["name"], uid=head["uid"], orphan=orphan)
        for head in [thing["metadata"] for thing in things if not _is_going(thing)]
    )


def _is_going(thing: Json) -> bool:
    return "deletionTimestamp" in thing["metadata"]


def _edition(thing: Json) -> object:
    return thing["metadata"]["uid"], thing["metadata"].get("generation")


def _complaint(thing: Json) -> str | None:
    for condition in thing.get("status", {}).get("conditions", ()):
        if (condition.get("type"), condition.get("status")) == ("Ready", "False"):
            return str(condition.get("message") or condition.get("reason"))[:500]
    return None
