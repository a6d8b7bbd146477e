"""Which group has which jobs, kept in step with the ledger and with the pools."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from ebbtide.kinds.jobs.group import JobGroup
from ebbtide.kinds.jobs.ledger import DefinitionQueue, Flow, Ledger, LedgerUpdate
from ebbtide.kinds.jobs.offers import Offer, route
from ebbtide.kinds.jobs.values import DefinitionId
from ebbtide.model.kind import KindContext
from ebbtide.model.worker import GroupId, Worker


class JobsPool(NamedTuple):
    """A pool, as the queue that all of them share knows it."""

    offer: Offer
    takes_jobs: bool
    changed: Callable[[str], None]
    """Called with a group whose demand or holds may have changed."""
    reshaped: Callable[[str], None]
    """Called at once with a group whose evaluators may need another image or profile."""
    flowed: Callable[[str, Flow], None]
    context: KindContext


class Router:
    """Owns the groups of all jobs pools, and which of them serves each task definition."""

    def __init__(self, ledger: Ledger) -> None:
        self.pools: dict[str, JobsPool] = {}
        self.groups: dict[GroupId, JobGroup] = {}
        self.routes: dict[DefinitionId, GroupId | str] = {}
        """For each queue with unfinished jobs: its group, or why it has none."""
        self._ledger = ledger

    def group(self, group: GroupId) -> JobGroup:
        if group not in self.groups:
            self.groups[group] = JobGroup(self._ledger, partial(self._workers, group))
        return self.groups[group]

    def set_pool(self, name: str, pool: JobsPool | None) -> None:
        if pool:
            self.pools[name] = pool
        else:
            self.pools.pop(name, None)
        queues = [self._ledger.queues[id] for id in self.routes]
        self._follow(queues, queues, set())

    def on_update(self, update: LedgerUpdate) -> None:
        groups = {holder.group for holder in update.holders}
        # A queue has no route before its first job, nor after its last.
        before = {queue: self.routes.get(queue.definition.id) for queue in update.flows}
        self._follow(update.queues | update.redefined, update.redefined, groups)
        for queue, flow in update.flows.items():
            group = self.routes.get(queue.definition.id, before[queue])
            if isinstance(group, GroupId) and (pool := self.pools.get(group.pool)):
                pool.flowed(group.name, flow)

    def touch(self, group: GroupId) -> None:
        """Handles a change to a group's jobs or evaluators, and forgets the group if empty."""
        if job_group := self.groups.get(group):
            job_group.offer_work()
            if job_group.is_empty:
                del self.groups[group]
        if pool := self.pools.get(group.pool):
            pool.changed(group.name)

    def _workers(self, group: GroupId) -> Mapping[str, Worker]:
        pool = self.pools.get(group.pool)
        return pool.context.workers(group.name) if pool else {}

    def _follow(
        self,
        queues: Iterable[DefinitionQueue],
        anew: Iterable[DefinitionQueue],
        touched: set[GroupId],
    ) -> None:
        anew, reshaped = set(anew), set()
        offers = [pool.offer for pool in self.pools.values() if pool.takes_jobs]
        for queue in queues:
            id = queue.definition.id
            before = after = self.routes.get(id)
            if not queue.is_active:
                after = None
                self.routes.pop(id, None)
            elif before is None or queue in anew:
                after = self.routes[id] = route(queue.definition, offers)
            if isinstance(before, GroupId):
                touched.add(before)
                if before != after:
                    del self.groups[before].queues[id]
            if isinstance(after, GroupId):
                touched.add(after)
                self.group(after).queues[id] = queue
                if queue in anew or before != after:
                    reshaped.add(after)
        # Update templates before offering work, or a job could go to an outdated evaluator.
        for group in reshaped:
            self.pools[group.pool].reshaped(group.name)
        for group in touched:
            self.touch(group)
