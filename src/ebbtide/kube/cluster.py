"""One connection and one cache for each cluster, shared by everything that uses it."""

import asyncio
import builtins
from collections.abc import Callable
from typing import Any

from ebbtide.kube import kubeconfig
from ebbtide.kube.api import Api, Fence, KubeError
from ebbtide.kube.listing import pages
from ebbtide.kube.resources import ApiResource, Json, group_path
from ebbtide.kube.selection import Selection
from ebbtide.kube.selector import Selector
from ebbtide.kube.watch import Watch
from ebbtide.support.text import quoted, suggest

_Scope = tuple[ApiResource, str | None]


class KubeCluster:
    """Owns one cluster's client and watches. Once a write returns, every selection shows it."""

    def __init__(self, context: kubeconfig.KubeContext, fence: Fence | None = None) -> None:
        self.api = Api(context, fence)
        self.namespace = context.namespace
        self._resources: dict[tuple[str, str], ApiResource] = {}
        self._watches: dict[_Scope, dict[str | None, Watch]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def discover(self, api_version: str, kind: str) -> ApiResource:
        """Looks up a kind. A miss is not cached, since its definition may be installed later."""
        if known := self._resources.get((api_version, kind)):
            return known
        try:
            served = await self.api.request("GET", group_path(api_version))
        except KubeError as error:
            if error.status != 404:
                raise
            message = f"the cluster does not serve {quoted(api_version)}"
            raise KubeError(message, 404) from None
        found = {
            each["kind"]: ApiResource(api_version, each["kind"], each["name"], each["namespaced"])
            for each in served.get("resources") or ()
            if "/" not in each["name"]
        }
        if kind not in found:
            message = f"{api_version} has no kind {quoted(kind)}; {suggest(kind, found)}"
            raise KubeError(message, 404)
        return self._resources.setdefault((api_version, kind), found[kind])

    def select(
        self,
        resource: ApiResource,
        namespace: str | None,
        selector: Selector,
        changed: Callable[[], None],
        *,
        fields: str | None = None,
        keep_deleted: bool = False,
    ) -> Selection:
        """Starts a live view. `changed` is called after each change, and never from this call."""
        scope = (resource, namespace if resource.namespaced else None)
        watches = self._watches.setdefault(scope, {})
        if fields not in watches:
            watches[fields] = Watch(self.api, *scope, fields)
            self._tasks.add(watches[fields].task)
            watches[fields].task.add_done_callback(self._tasks.discard)
        watch = watches[fields]

        def release(selection: Selection) -> None:
            watch.selections.remove(selection)
            if not watch.selections:
                watches.pop(fields).task.cancel()
                if not watches:
                    del self._watches[scope]

        selection = Selection(selector, changed, keep_deleted, release)
        watch.selections.add(selection)
        return selection

    async def list(
        self, resource: ApiResource, namespace: str | None, selector: Selector
    ) -> builtins.list[Json]:
        """Lists objects from the API server, bypassing the cache."""
        query = {"labelSelector": str(selector)} if selector.requirements else {}
        listing = pages(self.api, resource, namespace, query)
        return [item async for items, _ in listing for item in items]

    async def create(self, resource: ApiResource, namespace: str | None, body: Json) -> Json:
        body = {"apiVersion": resource.api_version, "kind": resource.kind, **body}
        item = await self.api.request("POST", resource.path(namespace), body)
        self._written(resource, namespace, item)
        return item

    async def patch(
        self, resource: ApiResource, namespace: str | None, name: str, merge_patch: Json
    ) -> Json:
        path, content_type = resource.path(namespace, name), "application/merge-patch+json"
        item = await self.api.request("PATCH", path, merge_patch, content_type=content_type)
        self._written(resource, namespace, item)
        return item

    async def edit(
        self, resource: ApiResource, obj: Json, path: str, *changes: tuple[str, object]
    ) -> Json:
        """Sets values by JSON pointer, unless the one at `path` or the uid is not as in `obj`.

        The object's version would be a poor condition, since it changes with each status.
        """
        head = obj["metadata"]
        known: Any = obj
        for key in path.split("/")[1:]:
            known = known.get(key.replace("~1", "/"))  # A test for null matches a missing key.
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": head["uid"]},
            {"op": "test", "path": path, "value": known},
            *({"op": "add", "path": where, "value": value} for where, value in changes),
        ]
        item = await self.api.request(
            "PATCH",
            resource.path(head["namespace"], head["name"]),
            patch,
            content_type="application/json-patch+json",
        )
        self._written(resource, head["namespace"], item)
        return item

    async def apply(self, resource: ApiResource, namespace: str | None, body: Json) -> Json:
        """Applies the body server-side, which removes the fields that only an earlier body had."""
        item = await self.api.request(
            "PATCH",
            resource.path(namespace, body["metadata"]["name"]),
            body,
            query={"force": "true"},
            content_type="application/apply-patch+yaml",
        )
        self._written(resource, namespace, item)
        return item

    async def delete(
        self,
        resource: ApiResource,
        namespace: str | None,
        name: str,
        *,
        uid: str,
        version: str | None = None,
        grace: int | None = None,
        orphan: bool = False,
    ) -> None:
        """Raises a 409 if the name now belongs to another uid, or the version has moved on.

        These preconditions keep a late request, such as an old leader's, from deleting a pod that
        has since been replaced or marked as held.
        """
        policy = "Orphan" if orphan else "Background"
        options: Json = {"propagationPolicy": policy, "preconditions": {"uid": uid}}
        if version is not None:
            options["preconditions"]["resourceVersion"] = version
        if grace is not None:
            options["gracePeriodSeconds"] = grace
        try:
            reply = await self.api.request("DELETE", resource.path(namespace, name), options)
        except KubeError as error:
            if error.status != 404:
                raise
            reply = {}
        # Most kinds answer an outright removal with a Status, but some with the object.
        last = reply if reply.get("kind") == resource.kind else None
        if last and last["metadata"].get("deletionTimestamp"):
            self._written(resource, namespace, last)
        else:
            self._each(resource, namespace, lambda watch: watch.removed(namespace, name, uid, last))

    async def close(self) -> None:
        for watch in [each for watches in self._watches.values() for each in watches.values()]:
            for selection in watch.selections.all():
                selection.close()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self.api.close()

    def _written(self, resource: ApiResource, namespace: str | None, item: Json) -> None:
        if _is_gone(metadata := item.get("metadata") or {}):
            name, uid = metadata["name"], metadata["uid"]
            self._each(resource, namespace, lambda watch: watch.removed(namespace, name, uid, item))
        elif "name" in metadata:
            self._each(resource, namespace, lambda watch: watch.written(item))

    def _each(
        self, resource: ApiResource, namespace: str | None, change: Callable[[Watch], None]
    ) -> None:
        scopes = {(resource, namespace), (resource, None)}
        watches = [watch for scope in scopes for watch in self._watches.get(scope, {}).values()]
        for watch in watches:
            change(watch)
        for watch in watches:
            watch.selections.notify()


def _is_gone(metadata: Json) -> bool:
    """The server removes an object as soon as it has neither grace nor a finalizer left."""
    return metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")


class Clusters:
    """Owns one `KubeCluster` for each kubeconfig context that is in use."""

    def __init__(self, fence: Fence | None = None) -> None:
        self._fence = fence
        self._by_request: dict[str | None, KubeCluster] = {}
        self._by_context: dict[str | None, KubeCluster] = {}
        self._lock = asyncio.Lock()

    async def get(self, context: str | None = None) -> KubeCluster:
        """Reads the configuration and contacts nothing.

        The default is settled once: `kubectl config use-context` must not move a running
        controller to another cluster.
        """
        async with self._lock:
            if context not in self._by_request:
                found = await asyncio.to_thread(kubeconfig.load, context)
                if found.name not in self._by_context:
                    self._by_context[found.name] = KubeCluster(found, self._fence)
                self._by_request[context] = self._by_context[found.name]
            return self._by_request[context]

    async def close(self) -> None:
        async with self._lock:
            clusters, self._by_context, self._by_request = self._by_context, {}, {}
            for cluster in clusters.values():
                await cluster.close()
