"""Where a group's objects are, and the watches that follow them."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

from ebbtide.backends.kubernetes import labels
from ebbtide.backends.kubernetes.pod import Pod
from ebbtide.backends.kubernetes.requests import delete_all, list_if_possible, together
from ebbtide.kube.api import KubeError
from ebbtide.kube.cluster import KubeCluster
from ebbtide.kube.names import slug
from ebbtide.kube.resources import PODS, ApiResource, Json
from ebbtide.kube.selection import Selection
from ebbtide.kube.selector import Selector
from ebbtide.model.clock import Clock
from ebbtide.model.template import fingerprint
from ebbtide.model.worker import DEFAULT_GROUP, GroupId


class Naming(NamedTuple):
    """How a group's objects are named and recognised."""

    key: str
    prefix: str
    name: str
    labels: dict[str, str]

    @classmethod
    def of(cls, installation: str, group: GroupId) -> Self:
        key, alone = fingerprint([installation, *group]), group.name == DEFAULT_GROUP
        prefix = slug(group.pool if alone else "-".join(group), 32)
        own = {
            "app.kubernetes.io/managed-by": "ebbtide",
            labels.POOL: slug(group.pool, 63),
            labels.OWNER: key,
        }
        # Thousands of a pool's groups may have one prefix, as when their names are not Latin.
        return cls(key, prefix, f"{prefix}-{key[:6] if alone else key}", own)


class Site:
    """Owns a group's watches and its timer, in one namespace of one cluster."""

    def __init__(
        self,
        cluster: KubeCluster,
        namespace: str,
        installation: str,
        group: GroupId,
        clock: Clock,
        changed: Callable[[], None],
    ) -> None:
        self.cluster = cluster
        self.namespace = namespace
        self.group = group
        self.clock = clock
        self.changed = changed
        self.installation = installation
        self.is_guarded = False
        """Whether the API server is known to ask the guard before it removes the group's pods."""
        self.key, self.prefix, self.name, self.labels = Naming.of(installation, group)
        self.ours = Selector.of({labels.OWNER: self.key})
        self._selections: list[Selection] = []
        self._timer: asyncio.TimerHandle | None = None

    def watch(
        self,
        resource: ApiResource,
        selector: Selector,
        changed: Callable[[], None] | None = None,
        *,
        fields: str | None = None,
        keep_deleted: bool = False,
    ) -> Selection:
        selection = self.cluster.select(
            resource,
            self.namespace,
            selector,
            changed or self.changed,
            fields=fields,
            keep_deleted=keep_deleted,
        )
        self._selections.append(selection)
        return selection

    def unwatch(self, selection: Selection) -> None:
        self._selections.remove(selection)
        selection.close()

    def wake_at(self, time: float) -> None:
        """Keeps only the earliest time, so a caller must ask again in each pass."""
        loop = asyncio.get_running_loop()
        when = loop.time() + max(time - self.clock.now(), 0) + 0.01
        if self._timer is None or when < self._timer.when():
            self._stop_timer()
            self._timer = loop.call_at(when, self._ring)

    async def create(
        self, resource: ApiResource, name: str, owner: Json | None, body: Json, **metadata: object
    ) -> Json:
        head: Json = {"name": name, "labels": self.labels, **metadata}
        if owner:
            head["ownerReferences"] = [owner]
        return await self.cluster.create(resource, self.namespace, {"metadata": head, **body})

    async def live_pods(self, selector: Selector, owns: Callable[[Pod], bool]) -> list[Pod]:
        """Lists from the API server itself, since the cache may be behind."""
        pods = map(Pod, await self.cluster.list(PODS, self.namespace, selector))
        return [pod for pod in pods if owns(pod) and not pod.finished and not pod.terminating]

    async def list_if_possible(self, resource: ApiResource, selector: Selector) -> list[Json]:
        return await list_if_possible(self.cluster, resource, self.namespace, selector)

    async def delete(self, resource: ApiResource, objs: Iterable[Json]) -> None:
        await delete_all(self.cluster, resource, self.namespace, objs)

    async def delete_if_unchanged(
        self, resource: ApiResource, objs: Iterable[Json], grace: int | None = None
    ) -> None:
        """Deletes objects only as we saw them, since a changed one may have taken on work."""

        async def delete(head: Json) -> None:
            uid, version = head["uid"], head["resourceVersion"]
            try:
                await self.cluster.delete(
                    resource, self.namespace, head["name"], uid=uid, version=version, grace=grace
                )
            except KubeError as error:
                if error.status != 409:  # The change will wake the loop.
                    raise

        await together(delete(obj["metadata"]) for obj in objs)

    def close(self) -> None:
        self._stop_timer()
        while self._selections:
            self._selections.pop().close()

    def _ring(self) -> None:
        self._timer = None
        self.changed()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


def reference(resource: ApiResource, obj: Json) -> Json:
    name, uid = obj["metadata"]["name"], obj["metadata"]["uid"]
    return {"apiVersion": resource.api_version, "kind": resource.kind, "name": name, "uid": uid}
