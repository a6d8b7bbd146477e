"""Choosing the workers of each P2P shuffle, who must then stay until it is over."""

from collections import Counter

from distributed.scheduler import TaskState, WorkerState

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.ledger import LaneLedger, lane_of
from ebbtide.kinds.engines.lanes import DEFAULT_LANE


class Shuffles:
    """Owns the choice of the workers that receive each shuffle's outputs."""

    def __init__(self, ledger: LaneLedger) -> None:
        self._ledger = ledger
        self._receivers: dict[TaskState, set[str]] = {}
        """By barrier, the default workers that get the outputs."""
        self._asked_at: dict[TaskState, float] = {}

    def receivers(self, barrier: TaskState, now: float) -> set[str]:
        """Returns the addresses that get the outputs, or none while the shuffle must wait."""
        if not self._receivers.get(barrier):
            supply = self._ledger.supply(DEFAULT_LANE)
            waited = now - self._asked_at.setdefault(barrier, now)
            # The first transfer fixes where the outputs go, so wait for workers that are coming.
            if waited < 2 * supply.start_time + 1 and (supply.starting or self._will_grow()):
                return set()
            self._receivers[barrier] = {worker.address for worker in self._choose_receivers()}
            internals.steer(barrier, self._receivers[barrier])
        return self._receivers[barrier]

    def has_begun(self, barrier: TaskState) -> bool:
        return bool(self._receivers.get(barrier))

    def receives(self, barrier: TaskState, worker: WorkerState) -> bool:
        return worker.address in self._receivers.get(barrier, ())

    def end(self, barrier: TaskState) -> None:
        self._asked_at.pop(barrier, None)
        if self._receivers.pop(barrier, None):
            internals.steer(barrier, set())

    def lose(self, address: str) -> None:
        for receivers in self._receivers.values():
            receivers.discard(address)

    def participants(self) -> Counter[str]:
        """By address, in how many shuffles a worker takes part."""
        scheduler = self._ledger.scheduler
        return Counter(
            address
            for barrier, receivers in self._receivers.items()
            for address in {*receivers, *internals.participants(scheduler, barrier)}
        )

    def _will_grow(self) -> bool:
        """Whether more default workers are likely, though the controller may not know yet."""
        ledger = self._ledger
        tasks = sum(len(ledger.tasks(DEFAULT_LANE, each)) for each in ("no-worker", "processing"))
        threads = sum(worker.nthreads for worker in ledger.staying(DEFAULT_LANE))
        return tasks > threads and not ledger.instructions.is_full

    def _choose_receivers(self) -> list[WorkerState]:
        ledger, participants = self._ledger, self.participants()
        bound = [
            worker
            for worker in ledger.scheduler.running
            if worker.address in participants and lane_of(worker) == DEFAULT_LANE
        ]
        staying = sorted(ledger.serving(DEFAULT_LANE), key=lambda w: w.address not in participants)
        # A shuffle that filled the pool would wait for ever for an input from another profile.
        room = ledger.instructions.max_replicas - len(ledger.lanes() - {DEFAULT_LANE})
        room -= sum(map(ledger.is_draining, bound))
        # The second side of a join must begin, even if the first one's receivers are all draining.
        return staying[: max(room, 0)] or bound or staying[:1]
