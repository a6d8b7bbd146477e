"""The controller: its pools, and what they share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ebbtide.api.plugin import PluginContext
from ebbtide.control.allocator import Allocator
from ebbtide.control.backends import Backends
from ebbtide.control.calendar import Calendar
from ebbtide.control.changes import PoolChanges
from ebbtide.control.context import Context
from ebbtide.control.cost.meters import Meters
from ebbtide.control.credentials import CredentialCache
from ebbtide.control.declared import DeclaredHolds
from ebbtide.control.events import PushedEvents
from ebbtide.control.gaps import Gaps
from ebbtide.control.group import Group
from ebbtide.control.kinds import Kinds
from ebbtide.control.losses import Losses
from ebbtide.control.pool import Pool
from ebbtide.control.pools import BATCH, PoolSet
from ebbtide.control.readings import Readings
from ebbtide.control.retried_writes import RetriedWrites
from ebbtide.control.roster import Roster
from ebbtide.model.backend import BackendContext
from ebbtide.model.budget import NO_BUDGET, Amounts
from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput, NotFound, NotReady
from ebbtide.model.gateway import GatewayOptions
from ebbtide.model.kind import Kind, PoolSpec
from ebbtide.model.leadership import Term
from ebbtide.model.shared import Shared
from ebbtide.model.signal import SignalContext, SignalRule
from ebbtide.model.source import Listing
from ebbtide.model.team import EVERYTHING, NO_TEAMS, Scope, Teams
from ebbtide.model.worker import WorkerId
from ebbtide.store.state import SavedHold, Store
from ebbtide.support.pacing import paced
from ebbtide.support.secrets import Redactor
from ebbtide.support.text import quoted, suggest


@dataclass(frozen=True, slots=True)
class ControllerOptions:
    directory: Path
    """The directory of the configuration file."""
    state_directory: Path
    recall: Callable[[str], PoolSpec]
    """Turns a stored `PoolSpec.source` back into its spec."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """What a process on this machine needs in order to find the controller."""
    redact: Redactor = field(default_factory=Redactor)
    dry_run: bool = False
    gateway: GatewayOptions | None = None
    """Without this, the controller neither starts proxies nor looks for any."""


class Controller:
    """Owns the pools, the backends and all that they share. The API asks it for each of them."""

    def __init__(self, clock: Clock, store: Store, options: ControllerOptions) -> None:
        self.events = PushedEvents(clock, store)
        self.roster = Roster()
        self.file_problem: str | None = None
        """Why the file as it stands is not in use."""
        self.source_problem: str | None = None
        """Why the `Pool` resources as they stand are not in use."""
        self.term: Term | None = None
        """None unless the store is one that other controllers could share."""
        redact = options.redact
        self._shared = Shared()
        signals = SignalContext(clock, options.directory, self.events, lambda: None, self._shared)
        credentials = CredentialCache(clock, self._shared, redact)
        self._shared.provide(credentials)
        self.context = Context(
            clock=clock,
            store=store,
            readings=Readings(signals, redact, credentials),
            gaps=Gaps(clock),
            redact=redact,
            dry_run=options.dry_run,
            shared=self._shared,
            recall=options.recall,
            open_kind=lambda spec, context: self.kinds.open(spec, context),
            fence=lambda: self.term.check() if self.term else None,
            credentials=credentials,
            allocator=Allocator(),
            declared=DeclaredHolds(clock, store),
            losses=Losses(clock),
            writes=RetriedWrites(clock),
            calendar=Calendar(clock),
            changes=PoolChanges(),
            meters=Meters(clock, store, lambda name: name in self.pools),
        )
        self._options = options
        self._backends = Backends(self._backend_context)
        self._shrank = asyncio.Event()
        self.pool_set = PoolSet(self.context, self._backends, self.roster, self._shrank.set)
        self.pools: Mapping[str, Pool] = self.pool_set.open
        self.kinds: Kinds = Kinds(self._plugin_context)
        self._by_rule: dict[str, dict[str, None]] = {}
        """For a rule's name, the pools that may have it at present."""

    async def start(
        self, listing: Listing, budget: Amounts = NO_BUDGET, teams: Teams = NO_TEAMS
    ) -> None:
        with self.context.gaps.starting():
            self._share(listing, budget, teams)
            for plugin in self.kinds.all:
                await plugin.load()
            await self.events.load()
            await self.context.declared.load()
            await self.context.meters.load()
            await self.pool_set.start(listing)
            groups = {group.id for pool in self.pools.values() for group in pool.groups.values()}
            self.context.meters.release_all_but(groups, self.pool_set.failures)
            self._index_rules(listing.pools)
            self._share(listing, budget, teams)  # The store may have had pools that are not listed.
            self.context.allocator.open()
        for plugin in self.kinds.all:
            plugin.start()

    async def configure(
        self, listing: Listing, budget: Amounts = NO_BUDGET, teams: Teams = NO_TEAMS
    ) -> None:
        self._index_rules(listing.pools)
        self._share(listing, budget, teams)
        try:
            await self.pool_set.configure(listing)
        finally:
            self.context.allocator.open()

    def pool(self, name: str, scope: Scope = EVERYTHING) -> Pool:
        self.check_scope(name, scope)
        if name in self.pools:
            return self.pools[name]
        if name in self.pool_set.failures:
            raise NotFound(self.pool_set.problem(name))
        raise self._no_pool(name, scope)

    def sees(self, pool: str, scope: Scope) -> bool:
        # A pool that changes its team stays the old team's for as long as it has the old settings.
        team = self.pools[pool].spec.team if pool in self.pools else self.roster.owner(pool)
        return scope.has_pool(pool, team)

    def check_scope(self, pool: str, scope: Scope) -> None:
        """Raises the same error for another team's pool as for one that does not exist."""
        is_known = pool in self.pools or pool in self.pool_set.failures
        if not (scope.is_everything or (is_known and self.sees(pool, scope))):
            raise self._no_pool(pool, scope)

    def rules_named(self, name: str, team: str | None = None) -> list[SignalRule]:
        pools = filter(None, map(self.pools.get, self._by_rule.get(name, ())))
        specs = (pool.spec for pool in pools if not pool.removed and pool.spec.team == team)
        return [rule for spec in specs for rule in spec.rules if rule.name == name]

    async def in_turns(self, scope: Scope = EVERYTHING) -> AsyncIterator[Pool]:
        """The pools, for a report that would hold up the loop if there were thousands."""
        async for name in paced([name for name in self.pools if self.sees(name, scope)], BATCH):
            if name in self.pools and self.sees(name, scope):
                yield self.pools[name]

    async def identify(self, token: str) -> WorkerId | None:
        return await self._backends.identify(token)

    def group_of(self, worker: WorkerId) -> Group:
        if group := self._group_of(worker):
            return group
        raise NotReady(f"the controller does not run the pool of {worker.name}")

    async def take_hold(
        self,
        worker: WorkerId,
        name: str,
        holder: str,
        pid: int | None,
        *,
        running: bool,
        pid_namespace: str | None = None,
    ) -> None:
        """A worker that no pool runs at present can hold too, for when one does again."""
        hold = SavedHold(name, holder, self.context.clock.now(), pid)
        if group := self._group_of(worker):
            await group.take_hold(worker, hold, running=running, pid_namespace=pid_namespace)
        else:
            await self.context.declared.take(
                worker, hold._replace(pid=None), lambda: None, running=running, is_draining=False
            )

    async def drop_hold(self, worker: WorkerId, name: str, holder: str) -> bool:
        """Returns whether the worker is draining."""
        group = self._group_of(worker)
        await self.context.declared.drop(
            worker, (name, holder), group.wake if group else lambda: None
        )
        return group is not None and group.is_draining(worker)

    def shut_down(self, *, force: bool = False) -> None:
        """Drains the workers that end with the controller. With `force`, kills them."""
        self.pool_set.shut_down(force=force)

    async def drained(self) -> None:
        while any(g.holds_up_shutdown for p in self.pools.values() for g in p.groups.values()):
            self._shrank.clear()
            await self._shrank.wait()

    async def close(self) -> None:
        """Closes the controller, and leaves its remaining workers running."""
        await self.pool_set.close()
        await self.context.meters.close()
        self.context.allocator.close()
        await self.context.calendar.close()
        await self.context.writes.close()
        await self._backends.close()
        for plugin in self.kinds.all:
            await plugin.close()
        await self._shared.close()

    def _share(self, listing: Listing, budget: Amounts, teams: Teams) -> None:
        self.roster.configure(teams, listing, (pool.spec for pool in self.pools.values()))
        self.context.allocator.configure(budget, self.roster.terms())

    def _no_pool(self, name: str, scope: Scope) -> NotFound:
        advice = suggest(name, (each for each in self.pools if self.sees(each, scope)))
        return NotFound(f"there is no pool {quoted(name)}; {advice}")

    def _group_of(self, worker: WorkerId) -> Group | None:
        pool = self.pools.get(worker.group.pool)
        group = pool.groups.get(worker.group.name) if pool else None
        return group if group and not group.gone else None

    def _backend_context(self, name: str) -> BackendContext:
        return BackendContext(
            clock=self.context.clock,
            records=self.context.store.records(f"backend/{name}"),
            directory=self._options.directory,
            state_directory=self._options.state_directory,
            variables=self._options.variables,
            dry_run=self._options.dry_run,
            shared=self._shared,
            fence=self.context.fence,
        )

    def _plugin_context(self, kind: str) -> PluginContext[Any]:
        def is_own(pool: Pool) -> bool:
            return self.kinds.plugins.get(pool.spec.kind) is self.kinds.plugins[kind]

        def pool(name: str) -> Kind:
            if not is_own(found := self.pool(name)):
                raise BadInput(f"pool {name} is not of kind {kind}")
            return found.kind

        def exists(name: str) -> bool:
            return (
                is_own(self.pools[name]) if name in self.pools else name in self.pool_set.failures
            )

        def may_work(worker: WorkerId) -> bool:
            group = self._group_of(worker)
            return group is not None and group.may_work(worker)

        return PluginContext(
            clock=self.context.clock,
            database=self.context.store.database,
            redact=self.context.redact,
            dry_run=self.context.dry_run,
            pool=pool,
            pool_names=lambda: [name for name, p in self.pools.items() if is_own(p)],
            worker=lambda worker: self.group_of(worker).find(worker),
            may_work=may_work,
            kept_periods=self.pool_set.kept_periods,
            exists=exists,
            gateway=self._options.gateway,
        )

    def _index_rules(self, specs: Mapping[str, PoolSpec]) -> None:
        earlier = [*(pool.spec for pool in self.pools.values()), *self.pool_set.wanted.values()]
        self._by_rule = {}
        for spec in (*earlier, *specs.values()):
            for rule in spec.rules:
                self._by_rule.setdefault(rule.name, {})[spec.name] = None
