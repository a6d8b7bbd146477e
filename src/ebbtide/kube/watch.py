"""Following one collection: list, watch, and list again after any break."""

import asyncio
import contextlib
import logging
import random

from ebbtide.kube.api import Api, KubeError
from ebbtide.kube.cache import Cache, slim
from ebbtide.kube.listing import pages
from ebbtide.kube.resources import ApiResource, Json
from ebbtide.kube.selection import Selections
from ebbtide.kube.selector import has_fields
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.support.backoff import retry_delay

log = logging.getLogger(__name__)

_NAMESPACES = ApiResource("v1", "Namespace", "namespaces", namespaced=False)
_SERVER_TIMEOUT = 45
CLIENT_TIMEOUT = 60.0
"""The server ends each watch well before this, so a longer one has a dead connection."""
SHORTEST = 1.0
FIRST_DELAY = 0.2
_LONGEST_DELAY = 5.0
_LONGEST_REFUSED_DELAY = 30.0
STABLE_AFTER = 10.0
"""A watch that lasts this long shows that the outage is over."""


class Watch:
    """Owns the task that follows one collection, with its cache and its selections."""

    def __init__(
        self, api: Api, resource: ApiResource, namespace: str | None, fields: str | None
    ) -> None:
        self.selections = Selections()
        self._api = api
        self._resource = resource
        self._namespace = namespace
        self._fields = fields
        self._query = {"fieldSelector": fields} if fields else {}
        self._cache = Cache(resource.namespaced and namespace is None, self.selections.update)
        self._in_sync_since: float | None = None
        self._now = asyncio.get_running_loop().time
        self.task = asyncio.create_task(self._run(), name=f"watch {resource.plural}")

    def written(self, item: Json) -> None:
        self._cache.written(item, belongs=has_fields(item, self._fields))

    def removed(self, namespace: str | None, name: str, uid: str, last: Json | None) -> None:
        self._cache.removed(self._cache.key(namespace, name), uid, last)

    async def _run(self) -> None:
        outage = _Outage()
        while True:
            try:
                version = await self._list()
                while True:
                    version = await self._follow(version)
            except Exception as error:
                if (
                    self._in_sync_since is not None
                    and self._now() - self._in_sync_since > STABLE_AFTER
                ):
                    outage = _Outage()
                self._in_sync_since = None
                where = f" in {self._namespace}" if self._namespace else ""
                problem = f"cannot watch {self._resource.plural}{where}: {describe(error)}"
                if await self._has_lost_its_namespace(error):
                    self._cache.listed([], "0")
                    self.selections.set_state(True, None)
                else:
                    self.selections.set_state(False, problem)
                self.selections.notify()
                delay = outage.record(error, problem, self._resource.optional)
            await asyncio.sleep(delay)

    async def _has_lost_its_namespace(self, error: Exception) -> bool:
        """A deleted namespace takes our rights with it, and yet it is known to have no objects."""
        if self._namespace and isinstance(error, KubeError) and error.status == 403:
            with contextlib.suppress(KubeError):
                return await find_namespace(self._api, self._namespace) is None
        return False

    async def _list(self) -> str:
        items, version = [], ""
        async for page in pages(self._api, self._resource, self._namespace, self._query):
            items += [slim(item) for item in page[0]]
            version = page[1]
        self._cache.listed(items, version)
        self.selections.notify()
        return version

    async def _follow(self, version: str) -> str:
        """Applies events until the server ends the watch. Returns the version to resume from."""
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(_SERVER_TIMEOUT),
        }
        path, started = self._resource.path(self._namespace), self._now()
        async with self._api.stream(path, query, CLIENT_TIMEOUT) as events:
            # Report being in sync only now, since a role may be allowed to list but not to watch.
            if self._in_sync_since is None:
                self._in_sync_since = self._now()
                self.selections.set_state(True, None)
                self.selections.notify()
            async for event in events:
                version = self._apply(event)
        if self._now() - started < SHORTEST:
            if version == query["resourceVersion"]:
                raise KubeError("the server ended the watch at once")
            await asyncio.sleep(FIRST_DELAY)
        return version

    def _apply(self, event: Json) -> str:
        kind, item = event.get("type"), event.get("object") or {}
        if kind == "ERROR":
            message = item.get("message") or "the server reported an error"
            raise KubeError(message, item.get("code", 0))
        version = item.get("metadata", {}).get("resourceVersion")
        if kind not in ("ADDED", "MODIFIED", "DELETED", "BOOKMARK") or not version:
            raise KubeError("the server sent something that is not an event")
        self._cache.watched(kind, item)
        self.selections.notify()
        return str(version)


async def find_namespace(api: Api, name: str) -> Json | None:
    try:
        return await api.request("GET", _NAMESPACES.path(name=name))
    except KubeError as error:
        if error.status != 404:
            raise
    return None


class _Outage:
    """A run of failures, which is logged once and retried ever more slowly."""

    def __init__(self) -> None:
        self._failures = 0
        self._refusals = 0
        self._logged = False

    def record(self, error: Exception, problem: str, is_optional: bool) -> float:
        """Records a failure, and returns the delay before the next try."""
        status = error.status if isinstance(error, KubeError) else 0
        routine = status == 410 and not self._failures
        if not (routine or self._logged or (is_optional and status == 404)):
            self._logged = True
            log.warning("%s", problem, exc_info=None if isinstance(error, EbbtideError) else error)
        self._failures += 1
        # Refusals have their own count, since a starting server answers 403 until it has read its
        # roles.
        self._refusals = self._refusals + 1 if status in (403, 404) else 0
        longest = _LONGEST_REFUSED_DELAY if self._refusals else _LONGEST_DELAY
        delay = retry_delay(self._refusals or self._failures, FIRST_DELAY, longest)
        return 0.0 if routine else delay * random.uniform(0.5, 1)
