"""All pools, kept in line with the file."""

import asyncio
import logging
import sys
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass, field
from pathlib import Path

from ebbtide.control.budget import Budget
from ebbtide.control.calendar import Calendar
from ebbtide.control.changes import PoolChanges
from ebbtide.control.context import Context
from ebbtide.control.declared import DeclaredHolds
from ebbtide.control.events import PushedEvents
from ebbtide.control.losses import Losses
from ebbtide.control.pool import Pool
from ebbtide.control.readings import Readings
from ebbtide.control.retried_writes import RETRY_INTERVAL, RetriedWrites
from ebbtide.control.versions import Versions
from ebbtide.control.watchdog import Watchdog
from ebbtide.control.workforce import Workforce
from ebbtide.model.backend import Backend, BackendContext
from ebbtide.model.budget import NO_BUDGET, Amounts
from ebbtide.model.clock import Clock
from ebbtide.model.errors import EbbtideError, NotFound, NotReady
from ebbtide.model.kind import PoolSpec
from ebbtide.model.leadership import Term
from ebbtide.model.pacing import paced
from ebbtide.model.secrets import Redactor
from ebbtide.model.shared import Shared
from ebbtide.model.signal import SignalContext, SignalRule
from ebbtide.model.text import listing, quoted, suggest
from ebbtide.model.waker import Waker
from ebbtide.model.worker import WorkerId
from ebbtide.store.database import StoreError
from ebbtide.store.state import SavedPool, Store
from ebbtide.vault import Vault

log = logging.getLogger(__name__)

BATCH = 20
"""The pools that share a commit, and that are dealt with before the event loop gets a turn."""


@dataclass(frozen=True, slots=True)
class Surroundings:
    directory: Path
    """Where the file is."""
    state_directory: Path
    recall: Callable[[str], PoolSpec]
    """Turns a stored `PoolSpec.source` back into its spec."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """What a process on this machine needs in order to find the controller."""
    redact: Redactor = field(default_factory=Redactor)
    dry_run: bool = False
    serves: bool = True
    """Whether kinds may take their users' traffic in this process."""


class Controller:
    def __init__(self, clock: Clock, store: Store, surroundings: Surroundings) -> None:
        self.pools: dict[str, Pool] = {}
        self.events = PushedEvents(clock, store)
        self.file_problem: str | None = None
        """Why the file as it stands is not in use."""
        self.term: Term | None = None
        """None unless the store is one that other controllers could share."""
        self.stranded: dict[str, str] = {}
        """Why a pool that has left the file cannot be drained."""
        self._unclaimed: dict[str, SavedPool] = {}
        redact = surroundings.redact
        self._shared = Shared()
        signals = SignalContext(
            clock, surroundings.directory, self.events, lambda: None, self._shared
        )
        vault = Vault(clock, self._shared, redact)
        self._shared.provide(vault)
        self.context = Context(
            clock=clock,
            store=store,
            readings=Readings(signals, redact, vault),
            watchdog=Watchdog(clock),
            redact=redact,
            dry_run=surroundings.dry_run,
            serves=surroundings.serves and not surroundings.dry_run,
            shared=self._shared,
            recall=surroundings.recall,
            vault=vault,
            budget=Budget(),
            declared=DeclaredHolds(clock, store),
            losses=Losses(clock),
            writes=RetriedWrites(clock),
            calendar=Calendar(clock),
            changes=PoolChanges(),
        )
        self._surroundings = surroundings
        self._backends: dict[str, Backend] = {}
        self._wanted: Mapping[str, PoolSpec] = {}
        self._by_rule: dict[str, dict[str, None]] = {}
        """For a rule's name, the pools that may have it at present."""
        self._shutting_down = False
        self._shrank = asyncio.Event()
        self._changing = asyncio.Lock()
        self._waker = Waker(clock, self._catch_up)

    async def start(self, specs: Mapping[str, PoolSpec], budget: Amounts = NO_BUDGET) -> None:
        with self.context.watchdog.starting():
            await self._start(specs, budget)

    async def _start(self, specs: Mapping[str, PoolSpec], budget: Amounts) -> None:
        self.context.budget.configure(budget)
        await self.events.load()
        await self.context.declared.load()
        self._unclaimed = saved = await self.context.store.load_pools()
        first = dict(specs)
        for name, pool in saved.items():
            if not pool.source or (name in specs and specs[name].source == pool.source):
                continue
            try:
                earlier = self.context.recall(pool.source)
                await self._prepare([earlier])
            except EbbtideError as error:
                if name not in specs:
                    self._strand(name, pool, error)
                continue
            if name not in specs or specs[name].identity != earlier.identity:
                first[name] = earlier
        await self._prepare(specs.values())
        self._want(specs, first.values())
        for some in _batches(list(first.values())):
            await self._add(some)
        if not await self._reconcile():
            self._waker.wake()
        self.context.budget.open()

    async def configure(self, specs: Mapping[str, PoolSpec], budget: Amounts = NO_BUDGET) -> None:
        """Changes nothing if a backend or an extra that the pools need cannot be had."""
        await self._prepare(specs.values())
        self._want(specs, [*(pool.spec for pool in self.pools.values()), *self._wanted.values()])
        self.context.budget.configure(budget)
        try:
            if await self._catch_up() is not None:
                log.warning("the rest of the file will be applied once the store works again")
                self._waker.wake()
        finally:
            self.context.budget.open()

    def pool(self, name: str) -> Pool:
        if name not in self.pools:
            raise NotFound(f"there is no pool {quoted(name)}; {suggest(name, self.pools)}")
        return self.pools[name]

    def rules_named(self, name: str) -> list[SignalRule]:
        pools = filter(None, map(self.pools.get, self._by_rule.get(name, ())))
        rules = (rule for pool in pools if not pool.removed for rule in pool.spec.rules)
        return [rule for rule in rules if rule.name == name]

    async def in_turns(self) -> AsyncIterator[Pool]:
        """All pools, for a report that would hold up the loop if there were thousands."""
        async for name in paced(self.pools, BATCH):
            if pool := self.pools.get(name):
                yield pool

    async def identify(self, token: str) -> WorkerId | None:
        for backend in list(self._backends.values()):
            if worker := await backend.identify(token):
                return worker
        return None

    def workforce(self, worker: WorkerId) -> Workforce:
        pool = self.pools.get(worker.group.pool)
        if group := pool.groups.get(worker.group.name) if pool else None:
            return group.workforce
        raise NotReady(f"the controller does not run the pool of {worker.name}")

    def shut_down(self, *, force: bool = False) -> None:
        """Drains the workers that end with the controller. With `force`, kills them."""
        self._shutting_down = True
        for pool in self.pools.values():
            pool.shut_down(force=force)

    async def drained(self) -> None:
        while any(g.holds_up_shutdown for p in self.pools.values() for g in p.groups.values()):
            self._shrank.clear()
            await self._shrank.wait()

    async def close(self) -> None:
        """Whatever still runs is left running."""
        await self._waker.close(patience=10)
        await asyncio.gather(*(pool.close() for pool in self.pools.values()))
        self.context.budget.close()
        await self.context.calendar.close()
        await self.context.writes.close()
        await asyncio.gather(*(backend.close() for backend in self._backends.values()))
        await self._shared.close()

    def _strand(self, name: str, saved: SavedPool, error: EbbtideError) -> None:
        if workers := [w.name for group in saved.groups.values() for w in group.workers.values()]:
            self.stranded[name] = (
                f"Pool {name} has left the file, but cannot be drained, so {listing(workers)} may "
                f"still run. Put it back, or mend this and restart: {error}"
            )
            log.warning("%s", self.stranded[name])

    async def _prepare(self, specs: Iterable[PoolSpec]) -> None:
        for spec in specs:
            of_rules = (rule.needs for rule in spec.rules)
            for extra in (spec.settings.needs, spec.backend_settings.needs, *of_rules):
                if extra and extra.module not in sys.modules:
                    await asyncio.to_thread(extra.load, f"pool {spec.name}")
            if spec.backend not in self._backends:
                backend = spec.backend_settings.open(self._backend_context(spec.backend))
                await backend.start()
                self._backends[spec.backend] = backend
            await self._backends[spec.backend].prepare(spec.backend_settings)

    def _backend_context(self, name: str) -> BackendContext:
        return BackendContext(
            clock=self.context.clock,
            records=self.context.store.records(f"backend/{name}"),
            directory=self._surroundings.directory,
            state_directory=self._surroundings.state_directory,
            variables=self._surroundings.variables,
            dry_run=self._surroundings.dry_run,
            shared=self._shared,
        )

    def _want(self, specs: Mapping[str, PoolSpec], earlier: Iterable[PoolSpec]) -> None:
        by_rule: dict[str, dict[str, None]] = {}
        for spec in (*earlier, *specs.values()):
            for rule in spec.rules:
                by_rule.setdefault(rule.name, {})[spec.name] = None
        self._wanted, self._by_rule = specs, by_rule

    def _is_wanted(self, spec: PoolSpec) -> bool:
        wanted = self._wanted.get(spec.name)
        return wanted is not None and wanted.identity == spec.identity

    async def _add(self, specs: Sequence[PoolSpec]) -> None:
        # Before they have workers, which a later controller may have to drain.
        stored = self.context.store.save_pools({spec.name: spec.source for spec in specs})
        versions = await Versions.load(self.context, [spec.name for spec in specs])
        await stored
        for spec, its_versions in zip(specs, versions, strict=True):
            await self._open(spec, its_versions)

    async def _open(self, spec: PoolSpec, versions: Versions) -> None:
        saved, backend = self._unclaimed.get(spec.name, SavedPool()), self._backends[spec.backend]
        pool = Pool(self.context, spec, backend, saved, versions, self._pool_shrank)
        try:
            await pool.configure(spec, removed=not self._is_wanted(spec))
        except BaseException:
            await pool.close()
            raise
        # Only now: a kind that is not configured yet cannot answer a request.
        self.pools[spec.name] = pool
        self._unclaimed.pop(spec.name, None)
        self.stranded.pop(spec.name, None)
        if self._shutting_down:
            pool.shut_down(force=False)

    def _pool_shrank(self, pool: Pool) -> None:
        self._shrank.set()
        if pool.removed and not pool.groups:
            self._waker.wake()

    async def _catch_up(self) -> float | None:
        """Returns when to try again, if a pool needs the store and that has failed."""
        return None if await self._reconcile() else self.context.clock.now() + RETRY_INTERVAL

    async def _reconcile(self) -> bool:
        """Returns whether all is done. A pool that waits for the store holds up no other."""
        is_done = True
        async with self._changing:
            async for name, pool in paced(self.pools.items(), BATCH):
                if self._is_wanted(pool.spec):
                    is_done &= await _unless_the_store_fails(pool.configure(self._wanted[name]))
                    continue
                await pool.configure(pool.spec, removed=True)
                if not pool.groups:
                    await pool.close()
                    del self.pools[name]
                    # One that only moves, as to another namespace, keeps its tenants and the like.
                    moves = name in self._wanted and self._wanted[name].kind == pool.spec.kind
                    self.context.writes.cancel(name)
                    self.context.store.forget_pool(
                        name, keep=f"pool/{name}/kind" if moves else None
                    )
                    log.info("is removed", extra={"pool": name})
            # A pool whose kind or backend changed starts anew once the old one is gone.
            new = [spec for name, spec in self._wanted.items() if name not in self.pools]
            for some in _batches(new):
                if not self._shutting_down:
                    is_done &= await _unless_the_store_fails(self._add(some))
        return is_done


def _batches(specs: Sequence[PoolSpec]) -> Iterator[Sequence[PoolSpec]]:
    return (specs[start : start + BATCH] for start in range(0, len(specs), BATCH))


async def _unless_the_store_fails(change: Awaitable[None]) -> bool:
    try:
        await change
    except StoreError:
        return False
    return True
