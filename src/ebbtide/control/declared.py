"""The holds that workers take themselves."""

import math
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field

from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput, Draining
from ebbtide.model.worker import Hold, WorkerId
from ebbtide.store.state import SavedHold, Store

MAX_HOLDS = 1000
"""The most holds that one worker may have."""
_OVERTAKEN_KEPT = 10_000

_Key = tuple[str, str]
"""A hold's name and holder."""


@dataclass(slots=True)
class _Holder:
    pool: str
    """The pool under which the worker's rows are stored. The worker may be another's by now."""
    holds: dict[_Key, SavedHold] = field(default_factory=dict)
    running: set[_Key] = field(default_factory=set)
    """The holds that were declared on work which had already been taken."""
    has_asked: bool = False
    """The worker has declared a hold that could have been refused."""
    last_running_at: float | None = None
    task_ended_at: float = -math.inf


class DeclaredHolds:
    """Owns every declared hold, by its worker's uid.

    No pool owns them: the pods of an existing workload keep their holds when their pool is renamed
    or removed.
    """

    def __init__(self, clock: Clock, store: Store) -> None:
        self._clock = clock
        self._store = store
        self._workers: dict[str, _Holder] = {}
        self._declaring: set[str] = set()
        # A request to take a hold can time out and still arrive, even after the hold was dropped.
        self._overtaken: dict[tuple[str, str, str], None] = {}

    async def load(self) -> None:
        for pool, uid, hold in await self._store.load_holds():
            holder = self._workers.setdefault(uid, _Holder(pool))
            self._declaring.add(pool)
            holder.holds[hold.name, hold.holder] = hold
            # The store does not record this, so assume it.
            holder.running.add((hold.name, hold.holder))

    def of(self, uid: str) -> list[Hold]:
        holder = self._workers.get(uid)
        holds = holder.holds.items() if holder else ()
        return [Hold(h.name, h.since, running=key in holder.running) for key, h in holds if holder]

    def knows(self, uid: str) -> bool:
        return uid in self._workers

    def asks_first(self, uid: str) -> bool:
        """Whether the worker has only ever declared its holds before it took the work."""
        holder = self._workers.get(uid)
        return holder is not None and holder.has_asked and holder.last_running_at is None

    def were_taken_in(self, pool: str) -> bool:
        """Whether this controller knows of any hold that a worker of the pool has declared."""
        return pool in self._declaring

    def task_ended_at(self, uid: str) -> float:
        holder = self._workers.get(uid)
        return holder.task_ended_at if holder else -math.inf

    def last_running_at(self, uid: str) -> float | None:
        """When the worker last declared a hold on work that it had already taken."""
        holder = self._workers.get(uid)
        return holder.last_running_at if holder else None

    async def take(
        self,
        worker: WorkerId,
        hold: SavedHold,
        changed: Callable[[], None],
        *,
        running: bool,
        is_draining: bool,
    ) -> None:
        """Raises if the store fails, but the hold then stands until the controller ends."""
        self._declaring.add(worker.group.pool)
        holder = self._workers.setdefault(worker.uid, _Holder(worker.group.pool))
        holder.has_asked |= not running
        if (key := (hold.name, hold.holder)) not in holder.holds:
            if (worker.uid, *key) in self._overtaken:
                raise BadInput("this holder has already dropped the hold; use a new holder")
            if is_draining and not running:
                raise Draining(f"{worker.name} is draining, and must take no more work")
            if len(holder.holds) >= MAX_HOLDS:
                raise BadInput(f"{worker.name} has {MAX_HOLDS} holds, which is the most allowed")
            holder.holds[key] = hold
            if running:
                holder.running.add(key)
                holder.last_running_at = hold.since
            changed()
        await self._store.save_hold(holder.pool, worker.uid, holder.holds[key])

    async def drop(self, worker: WorkerId, key: _Key, changed: Callable[[], None]) -> None:
        holder = self._workers.get(worker.uid) or _Holder(worker.group.pool)
        if key in holder.running:
            holder.running.remove(key)
            holder.task_ended_at = self._clock.now()
        if holder.holds.pop(key, None):
            changed()
        if key[1]:
            self._overtaken[worker.uid, *key] = None
            if len(self._overtaken) > _OVERTAKEN_KEPT:
                del self._overtaken[next(iter(self._overtaken))]
        await self._store.forget_hold(holder.pool, worker.uid, *key)

    def has_processes(self, uid: str) -> bool:
        """Whether any of the worker's holds ends with a process that the controller can see."""
        holder = self._workers.get(uid)
        return holder is not None and any(hold.pid for hold in holder.holds.values())

    def void(self, uid: str, is_dead: Callable[[SavedHold], bool]) -> list[str]:
        """Drops the holds whose process has died. Returns their names."""
        if (holder := self._workers.get(uid)) is None:
            return []
        dead = [key for key, hold in holder.holds.items() if is_dead(hold)]
        for key in dead:
            del holder.holds[key]
            holder.running.discard(key)
            self._store.forget_hold(holder.pool, uid, *key)
        return [name for name, _ in dead]

    def forget(self, uids: Iterable[str]) -> None:
        """Drops all that is kept of workers that have ended."""
        holders = ((uid, self._workers.pop(uid, None)) for uid in uids)
        if rows := [(holder.pool, uid) for uid, holder in holders if holder]:
            self._store.forget_holds(rows)

    async def forget_orphans(self, pools: Container[str]) -> None:
        """Drops the holds that were taken in removed pools, by workers that no pool has now."""
        theirs = [uid for uid, holder in self._workers.items() if holder.pool in pools]
        if theirs:
            known = await self._store.worker_uids()
            self.forget(uid for uid in theirs if uid not in known)
