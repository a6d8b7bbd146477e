"""Act: moving a group's workers to the count that was decided."""

import logging
from collections.abc import Callable, Sequence

from ebbtide.control.context import Context
from ebbtide.control.group_budget import GroupBudget
from ebbtide.control.workforce import Workforce
from ebbtide.model.backend import Orders
from ebbtide.model.decision import Decision
from ebbtide.model.errors import EbbtideError, NotReady, describe
from ebbtide.model.pool import PoolSettings
from ebbtide.model.text import duration
from ebbtide.model.waker import earliest
from ebbtide.model.worker import DrainCause, Worker, WorkerState
from ebbtide.scaling.backoff import Backoff
from ebbtide.scaling.resize import Moves, Situation, resize
from ebbtide.scaling.stopping import Stops, stops_due

log = logging.getLogger(__name__)


def overdue(worker: str, settings: PoolSettings) -> str:
    return (
        f"{worker} still runs {duration(settings.stop_timeout)} after its stop signal, and is not "
        "killed, since it may have work. End it with 'ebbtide drain --force', or give the pool a "
        "'busy_probe' or a 'stop_timeout'."
    )


class Actor:
    def __init__(
        self,
        context: Context,
        workforce: Workforce,
        budget: GroupBudget,
        dismiss: Callable[[str], None],
    ) -> None:
        self.problem: str | None = None
        """Why the last orders failed."""
        self.overdue: set[str] = set()
        """The workers that have outlasted `stop_timeout`, and are not known to be idle."""
        self._context = context
        self._workforce = workforce
        self._budget = budget
        self._dismiss = dismiss
        self._retry = Backoff()

    async def act(
        self, settings: PoolSettings, decision: Decision, ceiling: int, now: float
    ) -> float | None:
        """Returns when the same situation would next call for something else."""
        workforce = self._workforce
        self._take_back(now)
        moves = self._move(settings, decision.desired, ceiling, now)
        most = len(workforce.workers) + moves.start
        workforce.expected = most if moves.start else 0
        revision = workforce.view.revision
        stops = await self._stops(settings, now)
        if workforce.view.revision != revision:
            most = 0  # The budget allowed them by the last version's profile.

        # Nothing is awaited between the last look at the holds and the orders.
        workers = workforce.workers
        staying = [w for w in workers if not w.instance.stopping and w.name not in stops.stop]
        holds = {worker.name: workforce.holds(worker) for worker in workers}
        orders = Orders(
            decision=decision,
            size=len(staying) + max(0, min(moves.start, most - len(workers))),
            stop=frozenset(stops.stop),
            kill=frozenset(stops.kill),
            held=frozenset(name for name in holds if holds[name]),
            busy=frozenset(name for name in holds if any(h.may_block for h in holds[name])),
            draining=frozenset(w.name for w in workers if w.state is WorkerState.DRAINING),
            surplus=frozenset(w.name for w in workers if w.cause is DrainCause.SCALE_IN),
        )
        for name in sorted(stops.overdue - self.overdue):
            log.warning("%s", overdue(name, settings), extra={"pool": workforce.group.pool})
        self.overdue = stops.overdue
        for name in orders.stop:
            self._dismiss(name)
        retry_at = await self.give(orders)
        ends = workforce.backoff.until, workforce.backoff.failing_until, workforce.quiet_until
        waits = [time for time in ends if time > now]
        if moves.revive:  # An update without surge may have been waiting for that drain to end.
            waits.append(now)
        return earliest(moves.wake_at, stops.wake_at, retry_at, *waits)

    async def give(self, orders: Orders) -> float | None:
        """Returns when to try again, if the fleet fails."""
        self._workforce.killed |= orders.kill
        try:
            await self._workforce.fleet.apply(orders)
        except EbbtideError as error:
            return self.fail(error)
        self.problem, self._retry = None, Backoff()
        return None

    def fail(self, error: EbbtideError) -> float:
        problem = self._context.redact(describe(error))
        if problem != self.problem:
            log.error("%s", problem, extra={"pool": self._workforce.group.pool})
        now = self._context.clock.now()
        self.problem = problem
        if now >= self._retry.until:  # A try that came early must not put off the next.
            self._retry = self._retry.after_failure(now, now)
        return self._retry.until

    def _take_back(self, now: float) -> None:
        lifecycles = self._workforce.lifecycles
        for name in self._workforce.view.reprieve.workers & lifecycles.workers.keys():
            worker = lifecycles.workers[name]
            if worker.cause is DrainCause.SCALE_IN and not worker.instance.stopping:
                lifecycles.cancel_stop(name, now)

    def _move(self, settings: PoolSettings, desired: int, ceiling: int, now: float) -> Moves:
        workforce = self._workforce
        holds_are_known = workforce.polled.primed and now >= workforce.quiet_until
        desired = max(desired, workforce.view.reprieve.floor)
        if not workforce.fleet.traits.surges:
            settings = settings.model_copy(update={"max_surge": 0})
        if workforce.view.pinned:
            # A worker that cannot be removed had better work.
            usable = (
                w.cause in (None, DrainCause.SCALE_IN)
                for w in workforce.workers
                if w.stop_ordered_at is None and not w.instance.stopping
            )
            desired = max(desired, sum(usable))
        situation = Situation(
            workers=workforce.workers,
            held={
                worker.name
                for worker in workforce.workers
                if any(worker.instance.displaced or not h.movable for h in workforce.holds(worker))
            },
            desired=desired,
            ceiling=ceiling,
            revision=workforce.view.revision,
            traits=workforce.fleet.traits,
            failing=now < workforce.backoff.failing_until,
            may_start=now >= workforce.backoff.until,
            may_drain=holds_are_known,
            allowance=self._budget.allowance(),
        )
        moves = resize(settings, situation, now)
        for name in moves.revive:
            workforce.lifecycles.revive(name, now)
        for name, cause in moves.drain.items():
            workforce.lifecycles.drain(name, cause, now)
            if cause is DrainCause.UNHEALTHY:
                workforce.count_failure(workforce.lifecycles.workers[name], now)
        workforce.polled.follow(workforce.workers)
        self._budget.report(moves.start)
        self._budget.wait(for_room=moves.wants_room)
        return moves

    async def _stops(self, settings: PoolSettings, now: float) -> Stops:
        lifecycles = self._workforce.lifecycles
        stops = self._due(settings, self._workforce.workers, now)
        if first := {
            name for name in stops.stop if lifecycles.workers[name].stop_ordered_at is None
        }:
            before = {w.instance.uid: w for w in self._workforce.workers if w.name in first}
            try:
                await lifecycles.order_stop(first, now)
            except NotReady:
                # The next controller would send a second SIGTERM, so only the idle get a first.
                before = {}
            # A hold may have come in meanwhile. And a fleet would fill the place of a worker that
            # was evicted meanwhile, were that still counted in the order's size.
            self._workforce.absorb(self._context.clock.now())
            workers = [before.get(w.instance.uid, w) for w in self._workforce.workers]
            ordered = first | {w.name for w in workers if w.stop_ordered_at is not None}
            stops = self._due(settings, workers, now)
            stops.stop &= ordered
        lifecycles.mark_free(stops.free, now)
        return stops

    def _due(self, settings: PoolSettings, workers: Sequence[Worker], now: float) -> Stops:
        workforce = self._workforce
        if not any(worker.state is WorkerState.DRAINING for worker in workers):
            return Stops()
        holds = {worker.name: workforce.holds(worker) for worker in workers}
        maybe_busy = {worker.name for worker in workers if workforce.may_be_busy(worker)}
        stops = stops_due(settings, workers, holds, workforce.fleet.traits, now, maybe_busy)
        if now < workforce.quiet_until:
            forced = {worker.name for worker in workers if worker.cause is DrainCause.FORCED}
            stops.stop &= forced
            stops.kill &= forced
            stops.free &= forced
        return stops
