"""Choosing the workers of each P2P shuffle, who must then stay until it is over."""

from collections import Counter

from distributed.scheduler import TaskState, WorkerState

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.ledger import Ledger, lane_of
from ebbtide.kinds.dask.messages import DEFAULT_LANE


class Shuffles:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._crews: dict[TaskState, set[str]] = {}
        """By barrier, the default workers that get the outputs."""
        self._asked_at: dict[TaskState, float] = {}

    def crew(self, barrier: TaskState, now: float) -> set[str]:
        """Empty while the shuffle should not begin."""
        if not self._crews.get(barrier):
            supply = self._ledger.supply(DEFAULT_LANE)
            waited = now - self._asked_at.setdefault(barrier, now)
            # The outputs are fixed by the first transfer. Begun on one worker, they all go there.
            if waited < 2 * supply.start_time + 1 and (supply.starting or self._will_grow()):
                return set()
            self._crews[barrier] = {worker.address for worker in self._recruits()}
            internals.steer(barrier, self._crews[barrier])
        return self._crews[barrier]

    def has_begun(self, barrier: TaskState) -> bool:
        return bool(self._crews.get(barrier))

    def end(self, barrier: TaskState) -> None:
        self._asked_at.pop(barrier, None)
        if self._crews.pop(barrier, None):
            internals.steer(barrier, set())

    def lose(self, address: str) -> None:
        for crew in self._crews.values():
            crew.discard(address)

    def members(self) -> Counter[str]:
        """By address, in how many shuffles a worker takes part."""
        scheduler = self._ledger.scheduler
        return Counter(
            address
            for barrier, crew in self._crews.items()
            for address in {*crew, *internals.participants(scheduler, barrier)}
        )

    def _will_grow(self) -> bool:
        """The controller may not have heard of the tasks yet."""
        ledger = self._ledger
        tasks = sum(len(ledger.tasks(DEFAULT_LANE, each)) for each in ("no-worker", "processing"))
        threads = sum(worker.nthreads for worker in ledger.staying(DEFAULT_LANE))
        return tasks > threads and not ledger.instructions.is_full

    def _recruits(self) -> list[WorkerState]:
        ledger, members = self._ledger, self.members()
        bound = [
            worker
            for worker in ledger.scheduler.running
            if worker.address in members and lane_of(worker) == DEFAULT_LANE
        ]
        staying = sorted(ledger.staying(DEFAULT_LANE), key=lambda w: w.address not in members)
        # A shuffle that filled the pool would wait for ever for an input from another profile.
        room = ledger.instructions.max_replicas - len(ledger.lanes() - {DEFAULT_LANE})
        room -= sum(map(ledger.is_draining, bound))
        # The second side of a join must begin, even if the first one's crew is all draining.
        return staying[: max(room, 0)] or bound or staying[:1]
