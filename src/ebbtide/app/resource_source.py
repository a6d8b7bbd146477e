"""`Pool` resources as a source of pools."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import NamedTuple

from ebbtide.app.file_source import FileSource
from ebbtide.app.port_users import PortUsers
from ebbtide.app.resource_status import INVALID, ResourceVerdict
from ebbtide.app.resource_writer import ResourceWriter
from ebbtide.config.resources import Grant, pool_name, read_resource
from ebbtide.control.controller import Controller
from ebbtide.kube.cluster import Clusters, KubeCluster
from ebbtide.kube.objects import is_terminating, spec_version
from ebbtide.kube.pools import POOLS
from ebbtide.kube.resources import Json
from ebbtide.kube.selector import Selector
from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.kind import PoolSpec
from ebbtide.model.source import Listing
from ebbtide.support.text import plural
from ebbtide.support.waker import Waker

log = logging.getLogger(__name__)

MAX_IN_NAMESPACE = 1000
"""All teams' pools share the controller's memory and time."""
_FIRST_LIST_TIMEOUT = 10.0
"""How long a start waits for the resources. Without them it runs the stored pools."""


class _Read(NamedTuple):
    """The result of reading a resource, valid until it or its namespace's team changes."""

    inputs: object
    outcome: PoolSpec | EbbtideError


class ResourceSource:
    """Owns the watch on the cluster's resources, and the pool or the error that each one gives."""

    def __init__(self, cluster: KubeCluster, file: FileSource, controller: Controller) -> None:
        self._file = file
        self._controller = controller
        self._waker = Waker(controller.context.clock, self._step)
        self._selection = cluster.select(POOLS, None, Selector(), self._waker.wake)
        self._writer = ResourceWriter(cluster, self._selection, controller)
        self._changed: Callable[[], Awaitable[None]] | None = None
        self._has_synced = False
        self._reads: dict[str, _Read] = {}
        self._listed: object = None

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, file: FileSource, controller: Controller
    ) -> AsyncIterator["ResourceSource"]:
        source = cls(await controller.context.shared.get(Clusters).get(), file, controller)
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(source._selection.synced(), _FIRST_LIST_TIMEOUT)
            yield source
        finally:
            await source._waker.close()
            source._selection.close()

    def listing(self) -> Listing:
        """A watch that breaks keeps what it last saw, so only a resource's deletion removes it."""
        verdicts = self._verdicts()
        self._listed = self._summary(verdicts)
        self._writer.follow(verdicts)
        # An error under the name of one of the file's pools would be taken for that pool's.
        outcomes = {n: v.outcome for n, v in verdicts.items() if n not in self._file.loaded.pools}
        return Listing(
            {name: each for name, each in outcomes.items() if isinstance(each, PoolSpec)},
            {name: each for name, each in outcomes.items() if isinstance(each, EbbtideError)},
            self._has_synced,
        )

    @contextlib.asynccontextmanager
    async def watching(self, changed: Callable[[], Awaitable[None]]) -> AsyncIterator[None]:
        log.info("watching %s", plural(len(self._selection.items), "Pool resource"))
        self._changed = changed
        self._waker.wake()
        try:
            async with self._writer.running():
                yield
        finally:
            await self._waker.close(timeout=10)

    async def _step(self) -> None:
        if self._changed is None:
            return
        problem = self._selection.problem
        if problem and not self._has_synced:
            problem += "; check its rights, and that the output of 'ebbtide crds' is applied"
        self._controller.source_problem = problem and (
            f"Pool resources keep their last settings, since the controller {problem}"
        )
        # Most events are of statuses, and must not make the controller go through every pool.
        if self._summary(verdicts := self._verdicts()) == self._listed:
            self._writer.follow(verdicts)
            return
        await self._changed()
        self._waker.wake()  # The change may have freed a port that another resource waits for.

    def _summary(self, verdicts: dict[str, ResourceVerdict]) -> object:
        outcomes = ((name, each.outcome) for name, each in verdicts.items() if each.outcome)
        texts = {
            name: str(each) if isinstance(each, Exception) else each for name, each in outcomes
        }
        return self._has_synced, texts

    def _verdicts(self) -> dict[str, ResourceVerdict]:
        self._has_synced |= self._selection.in_sync
        loaded, verdicts, reads = self._file.loaded, {}, {}
        ports = PortUsers((pool.spec for pool in self._controller.pools.values()), loaded.pools)
        surplus = beyond_the_limit(self._selection.items.values())
        # After a restart no pool runs yet, and those that ran before must get their routes first.
        for key, resource in sorted(
            self._selection.items.items(), key=lambda i: not _was_valid(i[1])
        ):
            name = pool_name(resource)
            outcome: PoolSpec | EbbtideError | None = None
            if name in surplus:
                outcome = BadInput(f"a namespace may have {MAX_IN_NAMESPACE} pools; delete some")
            elif not is_terminating(resource):
                reads[name] = self._read(name, resource)
                outcome = reads[name].outcome
            if outcome and name in loaded.pools:
                outcome = BadInput(f"the controller's file has a pool {name}; rename one of them")
            if isinstance(outcome, PoolSpec) and (refusal := ports.admit(outcome)):
                outcome = BadInput(refusal)
            verdicts[name] = ResourceVerdict(key, spec_version(resource), outcome)
        self._reads = reads
        return verdicts

    def _read(self, name: str, resource: Json) -> _Read:
        teams, profiles = self._file.loaded.controller.all_teams, self._file.loaded.profiles
        inputs = spec_version(resource), teams, profiles
        if (known := self._reads.get(name)) and known.inputs == inputs:
            return known
        try:
            grant = Grant.of(resource["metadata"]["namespace"], teams, profiles)
            spec = read_resource(resource, grant)
        except EbbtideError as error:
            return _Read(inputs, error.with_traceback(None))
        except Exception as error:  # A bug that one resource meets must not stop all the others.
            return _Read(inputs, BadInput(f"reading it raised {type(error).__name__}; report this"))
        return _Read(inputs, spec)


def _was_valid(resource: Json) -> bool:
    conditions = (resource.get("status") or {}).get("conditions") or ()
    return bool(conditions) and all(each.get("reason") != INVALID for each in conditions)


def beyond_the_limit(resources: Collection[Json]) -> set[str]:
    """The pools of the newest resources, in each namespace that has too many."""
    ages = defaultdict(list)
    for each in resources if len(resources) > MAX_IN_NAMESPACE else ():
        if not is_terminating(each):
            head = each["metadata"]
            ages[head["namespace"]].append((head["creationTimestamp"], pool_name(each)))
    return {name for found in ages.values() for _, name in sorted(found)[MAX_IN_NAMESPACE:]}
