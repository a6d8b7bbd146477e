"""Following and setting the count of a workload that exists already."""

import asyncio
import contextlib
from collections.abc import Callable

from ebbtide.backends.kubernetes.other_scalers import OtherScalers, writer_of_count
from ebbtide.backends.kubernetes.settings import Workload
from ebbtide.backends.kubernetes.site import Site
from ebbtide.kube import objects
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import ApiResource, Json
from ebbtide.kube.selection import Selection
from ebbtide.kube.selector import Selector
from ebbtide.model.errors import EbbtideError
from ebbtide.support.waker import Waker

_RETRY_INTERVAL = 3.0


class Scale:
    """Owns a workload's count. It watches the object, and reads the scale subresource."""

    def __init__(
        self,
        site: Site,
        workload: Workload,
        other_scalers: OtherScalers,
        changed: Callable[[], None],
    ) -> None:
        self.resource: ApiResource | None = workload.resource
        self.replicas = 0
        self.selector = ""
        self._site = site
        self._workload = workload
        self._other_scalers = other_scalers
        self._changed = changed
        self._objects: Selection | None = None
        self._failure: str | None = None
        self._read_at: tuple[str, object] | None = None
        self._seen: tuple[object, ...] = ()
        self._attempted: int | None = None
        self._lock = asyncio.Lock()
        self._waker = Waker(site.clock, self._step)
        self._waker.wake()

    @property
    def obj(self) -> Json | None:
        return self._objects.items.get(self._workload.name) if self._objects else None

    @property
    def synced(self) -> bool:
        watched = self._objects is not None and self._objects.in_sync
        return watched and self._read_at is not None and self._read_at == self._spec_version()

    @property
    def is_missing(self) -> bool:
        return self._objects is not None and self._objects.in_sync and self.obj is None

    @property
    def problem(self) -> str | None:
        if self.is_missing:
            kind, name = self._workload.kind, self._workload.name
            return f"there is no {kind} {name} in the namespace {self._site.namespace}"
        return (self._objects.problem if self._objects else None) or self._failure

    async def write(self, count: int) -> None:
        async with self._lock:
            assert self._read_at
            # Write only if the count is still the one we know. Testing the object's version would
            # fail whenever a pod changed.
            unchanged = {"replicas": self.replicas} if self.replicas else {}
            patch = [
                {"op": "test", "path": "/metadata/uid", "value": self._read_at[0]},
                {"op": "test", "path": "/spec", "value": unchanged},
                {"op": "add", "path": "/spec/replicas", "value": count},
            ]
            # The write may succeed even if no answer comes.
            earlier, self._attempted = self._attempted, count
            try:
                await self._site.cluster.api.request(
                    "PATCH", self._path("scale"), patch, content_type="application/json-patch+json"
                )
            except KubeError as error:
                if 400 <= error.status < 500:
                    self._attempted = earlier
                raise
            self.replicas, self._attempted = count, None

    async def close(self) -> None:
        await self._waker.close()

    def _path(self, subresource: str | None = None) -> str:
        assert self.resource
        return self.resource.path(self._site.namespace, self._workload.name, subresource)

    def _spec_version(self) -> tuple[str, object] | None:
        """Changes whenever the count or the selector may have."""
        return None if (obj := self.obj) is None else objects.spec_version(obj)

    def _objects_changed(self) -> None:
        # The watch is of the whole namespace, and most of its changes are to statuses.
        assert self._objects
        # A selector that is still missing would come with a change to this object's own status.
        version = self.obj["metadata"]["resourceVersion"] if self.obj else None
        waiting = version if not self.selector else None
        seen = self._objects.in_sync, self._objects.problem, self._spec_version(), waiting
        if seen != self._seen:
            self._seen = seen
            self._waker.wake()

    async def _step(self) -> float | None:
        try:
            await self._refresh()
        except EbbtideError as error:
            self._failure = str(error)
        else:
            self._failure = None
        self._changed()
        return self._site.clock.now() + _RETRY_INTERVAL if self._failure else None

    async def _refresh(self) -> None:
        site, workload = self._site, self._workload
        if self.resource is None:
            self.resource = await site.cluster.discover(workload.api_version or "", workload.kind)
        if self._objects is None:
            self._objects = site.watch(self.resource, Selector(), self._objects_changed)
        spec_version = self._spec_version()
        if not self._objects.in_sync or spec_version is None or (self.synced and self.selector):
            return
        async with self._lock:
            try:
                scale = await site.cluster.api.request("GET", self._path("scale"))
            except KubeError as error:
                if error.status == 404:
                    raise EbbtideError(
                        f"{workload.kind} {workload.name} has no scale subresource"
                    ) from None
                raise
            count = scale["spec"].get("replicas", 0)
            same_object = self._read_at is not None and self._read_at[0] == spec_version[0]
            if same_object and count not in (self.replicas, self._attempted):
                self._other_scalers.overwritten(await self._writer(), self.replicas, count)
            self.replicas, self._read_at = count, spec_version
            self.selector = scale.get("status", {}).get("selector", "")

    async def _writer(self) -> str | None:
        with contextlib.suppress(KubeError):
            return writer_of_count(await self._site.cluster.api.request("GET", self._path()))
        return None
