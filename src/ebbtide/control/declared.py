"""The holds that a group's workers take themselves."""

from collections.abc import Callable, Iterable

from ebbtide.model.errors import BadInput, Draining
from ebbtide.model.worker import Hold, Worker, WorkerState
from ebbtide.store.state import SavedHold, Store

MAX_HOLDS = 1000
"""For each worker."""
_SWEEP_INTERVAL = 2.0
_OVERTAKEN_KEPT = 10_000


class DeclaredHolds:
    def __init__(self, pool: str, store: Store, changed: Callable[[], None]) -> None:
        self._pool = pool
        self._store = store
        self._changed = changed
        self._holds: dict[str, dict[tuple[str, str], SavedHold]] = {}
        # A take that timed out may still arrive, even after its drop.
        self._overtaken: dict[tuple[str, str, str], None] = {}
        self._swept_at = 0.0

    def restore(self, uid: str, holds: Iterable[SavedHold]) -> None:
        self._holds[uid] = {(hold.name, hold.holder): hold for hold in holds}

    def forget(self, uid: str) -> None:
        self._holds.pop(uid, None)

    def void(self, uid: str, before: float) -> None:
        for key, hold in list(self._holds.get(uid, {}).items()):
            if hold.since < before:
                del self._holds[uid][key]
                self._store.forget_hold(self._pool, uid, *key)

    def of(self, worker: Worker) -> list[Hold]:
        holds = self._holds.get(worker.instance.uid, {})
        return [Hold(hold.name, hold.since) for hold in holds.values()]

    async def take(self, worker: Worker, hold: SavedHold, *, running: bool) -> None:
        """If the store fails this raises, but the hold stands for as long as we run."""
        uid, key = worker.instance.uid, (hold.name, hold.holder)
        holds = self._holds.setdefault(uid, {})
        if key not in holds:
            if (uid, *key) in self._overtaken:
                raise BadInput("this holder has already dropped the hold; use a new holder")
            if worker.state is WorkerState.DRAINING and not running:
                raise Draining(f"{worker.name} is draining, and must take no more work")
            if len(holds) >= MAX_HOLDS:
                raise BadInput(f"{worker.name} has {MAX_HOLDS} holds, which is the most allowed")
            holds[key] = hold
            self._changed()
        await self._store.save_hold(self._pool, uid, holds[key])

    async def drop(self, uid: str, name: str, holder: str) -> None:
        if self._holds.get(uid, {}).pop((name, holder), None):
            self._changed()
        if holder:
            self._overtaken[uid, name, holder] = None
            if len(self._overtaken) > _OVERTAKEN_KEPT:
                del self._overtaken[next(iter(self._overtaken))]
        await self._store.forget_hold(self._pool, uid, name, holder)

    def sweep(self, is_alive: Callable[[int], bool], now: float) -> float | None:
        """Drops the holds of processes that have died. Returns when to look again."""
        tied = [
            (uid, hold, hold.pid)
            for uid, holds in self._holds.items()
            for hold in holds.values()
            if hold.pid is not None
        ]
        if now >= self._swept_at + _SWEEP_INTERVAL:
            self._swept_at = now
            for uid, hold, pid in tied:
                if not is_alive(pid):
                    del self._holds[uid][hold.name, hold.holder]
                    self._store.forget_hold(self._pool, uid, hold.name, hold.holder)
        return self._swept_at + _SWEEP_INTERVAL if tied else None
