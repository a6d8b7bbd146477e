"""Applying a group's ScaledObject or ScaledJob, and deleting those of earlier versions."""

from ebbtide.backends.kubernetes.marks import AFTER_A_CONFLICT
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube.api import KubeError
from ebbtide.kube.objects import condition, is_terminating, spec_version
from ebbtide.kube.resources import ApiResource, Json


class Applier:
    """Owns the watch on a group's KEDA objects, and the body that was last applied."""

    def __init__(self, site: Site, resource: ApiResource) -> None:
        self._site = site
        self._resource = resource
        self._applied: tuple[Json, object] | None = None
        self._blocking: str | None = None
        self._seen: object = None
        self._objects = site.watch(resource, site.ours, self._changed)

    @property
    def problem(self) -> str | None:
        kind, objects = self._resource.kind, self._objects
        if objects.problem:
            return f"{objects.problem}; is KEDA installed, and may the controller use its objects?"
        if self._blocking in objects.items:
            return f"{kind} {self._blocking} is being deleted, which needs KEDA to be running"
        for name, obj in objects.items.items():
            if complaint := _complaint(obj):
                return f"KEDA says of {kind} {name}: {complaint}"
        return None

    async def clear(self, keep: str | None) -> bool:
        """Deletes all objects but `keep`. Returns whether none is known to be in the way."""
        if not self._objects.in_sync:
            return False
        items = self._objects.items
        others = [obj for name, obj in items.items() if name != keep]
        await self._site.delete(self._resource, others)
        left = (name for name, obj in items.items() if name != keep or is_terminating(obj))
        self._blocking = next(left, None) if keep else None
        return self._blocking is None

    async def keep(self, body: Json) -> None:
        """Applies the body if it is new, or if anyone has changed the object since."""
        site, obj = self._site, self._objects.items.get(body["metadata"]["name"])
        if obj is None or self._applied != (body, spec_version(obj)):
            seen = {"resourceVersion": obj["metadata"]["resourceVersion"]} if obj else {}
            exact = {**body, "metadata": {**body["metadata"], **seen}}
            try:
                obj = await site.cluster.apply(self._resource, site.namespace, exact)
            except KubeError as error:
                if error.status != 409:
                    raise
                # The conflict may be a change of status, which wakes nobody, so set a timer.
                site.wake_at(site.clock.now() + AFTER_A_CONFLICT)
            else:
                self._applied = body, spec_version(obj)

    async def release(self) -> None:
        """Lists from the API: the cache is empty if the pool left while no controller ran."""
        site = self._site
        await site.delete(self._resource, await site.list_if_possible(self._resource, site.ours))

    def _changed(self) -> None:
        # KEDA writes the status with every poll.
        objects = self._objects
        objs = [(spec_version(obj), _complaint(obj)) for obj in objects.items.values()]
        if (seen := (objects.in_sync, objects.problem, objs)) != self._seen:
            self._seen = seen
            self._site.changed()


def _complaint(obj: Json) -> str | None:
    ready = condition(obj, "Ready")
    if ready.get("status") != "False":
        return None
    return str(ready.get("message") or ready.get("reason"))[:500]
