"""Ebbtide's part in the scheduler: it follows Dask's events, and keeps a report up to date."""

import asyncio
from collections.abc import Callable
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin
from distributed.core import Status
from distributed.scheduler import TaskState

from ebbtide.kinds.dask import intake, internals
from ebbtide.kinds.dask.gate import Gate
from ebbtide.kinds.dask.ledger import Entry, LaneLedger, lane_of
from ebbtide.kinds.dask.loads import Loads
from ebbtide.kinds.dask.messages import (
    LEAVE,
    LaneLoad,
    SchedulerInstructions,
    SchedulerReport,
    WorkerUsage,
)
from ebbtide.kinds.dask.requests import Requests
from ebbtide.kinds.dask.retirement import Retirement
from ebbtide.kinds.dask.setups import Setups
from ebbtide.kinds.dask.shuffles import Shuffles
from ebbtide.kinds.engines.lanes import DEFAULT_LANE
from ebbtide.kinds.session import LongPoll
from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput, describe
from ebbtide.support.waker import Waker

_BUSY_INTERVAL = 0.1
_SHORTEST_INTERVAL = 0.02


class PoolPlugin(SchedulerPlugin):
    """Owns the scheduler's ledger, gate and reports, and the two tasks that update them.

    Dask calls the hooks in the middle of its transitions, so they only record what happened.
    """

    name = "ebbtide"

    def __init__(
        self,
        scheduler: Scheduler,
        instructions: SchedulerInstructions,
        send_report: Callable[[SchedulerReport], None],
    ) -> None:
        self._scheduler = scheduler
        self._send_report = send_report
        self._clock = Clock()
        self._ledger = ledger = LaneLedger(scheduler, instructions)
        self._shuffles = Shuffles(ledger)
        self._gate = Gate(ledger, self._shuffles)
        self._retirement = Retirement(ledger)
        self._loads = Loads(ledger)
        self._to_fail: dict[TaskState, str] = {}
        self._occupied: set[str] = set()
        self._requests = Requests(ledger, self._clock, self._wake, self._next_review)
        self._setups = Setups(ledger, self._requests)
        self._warned: set[str] = set()
        self._delays: set[str] = set()
        self._reviewed = LongPoll()
        self._dispatcher = Waker(self._clock, self._dispatch)
        self._reviewer = Waker(self._clock, self._review)
        internals.serve(scheduler, LEAVE, self._leave)

    def instruct(self, instructions: SchedulerInstructions) -> None:
        self._ledger.instructions = instructions
        self._wake()

    def update_graph(self, scheduler: Scheduler, **graph: Any) -> None:
        self._requests.work_arrived()
        self._setups.work_arrived(graph["client"])
        tasks = [scheduler.tasks[key] for key in graph["tasks"]]
        try:
            entries = intake.entries_for(self._ledger, tasks, graph["keys"])
        except Exception as error:
            # Dask would log it, and run the tasks on any worker.
            problem = f"the graph's profiles cannot be worked out: {describe(error)}"
            entries = {
                t: Entry(DEFAULT_LANE, problem) for t in tasks if t not in self._ledger.entries
            }
        for task, entry in entries.items():
            self._ledger.entries[task] = entry
            if entry.lane != DEFAULT_LANE:
                internals.make_eager(task)
            internals.close_gate(task)

    def transition(self, key: Key, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        task = self._scheduler.tasks[key]
        if task.state != "memory":
            self._ledger.immovable.pop(task, None)
        if task in self._ledger.entries:
            self._track(task)
            if task.state in ("released", "erred", "forgotten") and internals.is_barrier(task):
                self._shuffles.end(task)
        self._wake()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        self._setups.worker_joined()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._requests.forget(client)
        self._setups.forget(client)

    def restart(self, scheduler: Scheduler) -> None:
        self._setups.reset()

    def remove_worker(self, scheduler: Scheduler, worker: str, **kwargs: Any) -> None:
        self._shuffles.lose(worker)
        self._wake()

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == internals.UNFETCHABLE:
            self._pin_readers(msg["key"], msg["reader"], msg["cause"])
        # `add_worker` comes before the worker runs. Its status changes only with an event, and so
        # does the number of clients.
        self._wake()

    async def close(self) -> None:
        await self._dispatcher.close()
        await self._reviewer.close()

    def _wake(self) -> None:
        self._dispatcher.wake()
        self._reviewer.wake()

    def _track(self, task: TaskState) -> None:
        """Brings the ledger and the gate up to date with the task's state."""
        entry = self._ledger.entries[task]
        self._ledger.move(task, self._clock.now())
        self._gate.discard(task)
        if task.state != "processing":
            internals.close_gate(task)
        if entry.problem:
            self._to_fail[task] = entry.problem
        elif task.state == "no-worker" and entry.pinned_to == frozenset():
            self._to_fail[task] = self._why_torn(task)
        elif task.state == "no-worker":
            self._gate.add(task)
            self._warn_if_displaced(task)

    async def _dispatch(self) -> None:
        while self._to_fail:
            task, problem = self._to_fail.popitem()
            internals.fail(self._scheduler, task, BadInput(problem))
        self._gate.release(self._clock.now())

    async def _review(self) -> float | None:
        ledger, now = self._ledger, self._clock.now()
        self._refuse()
        await self._dispatch()  # No hook reports a seceded task, so look for free threads.
        participants = self._shuffles.participants()
        self._warn_of_delays()
        in_use = self._requests.are_using_workers(now)
        empty = set() if in_use else self._retirement.advance(participants, now)
        workers = {str(worker.name): worker for worker in self._scheduler.workers.values()}
        self._occupied = {name for name, worker in workers.items() if worker not in empty}
        ledger.signalled &= workers.keys()
        ledger.restarting &= workers.keys()

        lanes = self._loads.measure(now)
        if needs_default := self._requests.waiting + len(self._gate.without_receivers()):
            lanes.setdefault(DEFAULT_LANE, LaneLoad()).ready += needs_default
        tickets = ledger.instructions.draining
        usage = {
            name: WorkerUsage(
                running=len(worker.processing),
                results=len(worker.has_what),
                shuffles=participants[worker.address],
                actors=len(worker.actors),
                immovable=len(ledger.fixed(worker) - worker.actors),
                paused=worker.status is Status.paused,
            )
            for name, worker in workers.items()
        }
        self._send_report(
            SchedulerReport(
                address=self._scheduler.address,
                lanes=lanes,
                workers=usage,
                released={name: tickets[name] for name in tickets.keys() - self._occupied},
                keepers=self._loads.keepers(),
                clients=len(internals.programs(self._scheduler)),
                restarting=sorted(ledger.restarting),
                minimum=self._requests.minimum(),
                maximum=self._requests.maximum(),
            )
        )
        self._reviewed.notify()
        await asyncio.sleep(_SHORTEST_INTERVAL)
        # No hook reports that a copy of a result has arrived, so poll while workers leave.
        leaving = self._occupied & {*tickets, *ledger.signalled}
        if any(not ledger.fixed(workers[name]) for name in leaving):
            return now
        return now + _BUSY_INTERVAL if lanes or leaving else None

    def _refuse(self) -> None:
        for lane in self._ledger.lanes():
            if refusal := self._ledger.supply(lane).refusal:
                for state in ("waiting", "no-worker"):
                    self._to_fail |= dict.fromkeys(self._ledger.tasks(lane, state), refusal)
        problem = "a task names no worker that exists and has its profile"
        self._to_fail |= dict.fromkeys(self._gate.misdirected(), problem)
        if self._ledger.instructions.max_replicas == 1:
            problem = "feeding a shuffle takes a default worker too; raise max_replicas to 2"
            self._to_fail |= dict.fromkeys(self._gate.without_receivers(), problem)

    def _pin_readers(self, key: Key, address: str, cause: str) -> None:
        """A worker could not fetch the result, so the tasks that need it go to where it is."""
        result, reader = self._scheduler.tasks.get(key), self._scheduler.workers.get(address)
        if not (result and reader and result.who_has) or reader in result.who_has:
            return
        self._ledger.immovable[result] = cause
        for task in list(result.waiters or ()):
            if task.processing_on and task.processing_on not in (result.who_has or ()):
                internals.take_back(self._scheduler, task)
            elif task.state == "no-worker" and task in self._ledger.entries:
                self._track(task)
        internals.stop_fetching(self._scheduler, result, reader)

    def _why_torn(self, task: TaskState) -> str:
        inputs = self._ledger.immovable_inputs(task)
        causes = "; ".join(f"{each.key!r}: {self._ledger.immovable[each]}" for each in inputs[:3])
        return (
            f"a task needs results that are on different workers and cannot be sent ({causes}); "
            "make them in one task, or return something that can be pickled"
        )

    def _warn_if_displaced(self, task: TaskState) -> None:
        entry, workers = self._ledger.entries[task], self._scheduler.workers
        if not entry.pinned_to or entry.lane == DEFAULT_LANE or task.prefix.name in self._warned:
            return
        if all(lane_of(workers[address]) != entry.lane for address in entry.pinned_to):
            self._warned.add(task.prefix.name)
            text = (
                f"tasks named {task.prefix.name} run without their profile, on the worker that "
                "has an input which cannot be sent; make that input under the same profile"
            )
            # This method runs in the middle of a transition, where nothing may be sent.
            asyncio.get_running_loop().call_soon(internals.warn, self._scheduler, text)

    def _warn_of_delays(self) -> None:
        delays = {
            supply.delay for supply in self._ledger.instructions.lanes.values() if supply.delay
        }
        for delay in delays - self._delays:
            internals.warn(self._scheduler, delay)
        self._delays = delays

    async def _next_review(self) -> None:
        self._wake()
        await self._reviewed.wait()

    async def _leave(self, name: str) -> None:
        """Returns once a worker that has had SIGTERM can go without loss."""
        self._ledger.signalled.add(name)
        await self._next_review()
        while name in self._occupied:
            await self._reviewed.wait()
