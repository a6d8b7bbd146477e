"""The scheduler's tasks and workers, by lane."""

from collections import defaultdict
from dataclasses import dataclass

from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.messages import SchedulerInstructions, Supply
from ebbtide.kinds.engines.lanes import DEFAULT_LANE

_UNFINISHED = ("waiting", "no-worker", "processing")
_MOVES = "any task that moves data"
_PINNED = "pinned"
"""Where tasks that must run beside an input are counted, since a new worker would not help them."""


@dataclass(slots=True)
class Entry:
    lane: str
    problem: str | None = None
    """Why the task can never run."""
    may_stray: bool = False
    """Whether the workers that the task names are only a preference."""
    moves_data: bool = False
    """Whether this is one of Dask's own tasks, which mostly wait for their inputs to arrive."""
    queued: bool = False
    """Whether the task may have waited for a thread, which makes its duration useless."""
    pinned_to: frozenset[str] | None = None
    """The addresses of the workers that have the task's immovable inputs."""
    state: str = "released"
    since: float = 0.0

    @property
    def counted_in(self) -> str:
        return self.lane if self.pinned_to is None else _PINNED


class LaneLedger:
    """Owns each task's lane and state, the measured durations, and the last instructions."""

    def __init__(self, scheduler: Scheduler, instructions: SchedulerInstructions) -> None:
        self.scheduler = scheduler
        self.instructions = instructions
        self.entries: dict[TaskState, Entry] = {}
        self.signalled: set[str] = set()
        """Workers that have had SIGTERM, of which the controller may not know."""
        self.restarting: set[str] = set()
        """Workers that a program wants replaced."""
        self.immovable: dict[TaskState, str] = {}
        """The results that could not be sent to another worker, each with the cause."""
        self._tasks: defaultdict[tuple[str, str], set[TaskState]] = defaultdict(set)
        self._durations: dict[str, float] = {}
        """By task name, the time from sending a task to its result. Dask measures less."""

    def move(self, task: TaskState, now: float) -> None:
        entry = self.entries[task]
        if entry.state in _UNFINISHED:
            self._tasks[entry.counted_in, entry.state].discard(task)
        if (entry.state, task.state) == ("processing", "memory") and not entry.queued:
            seconds = now - entry.since
            for name in (task.prefix.name, _MOVES) if entry.moves_data else (task.prefix.name,):
                self._durations[name] = (self._durations.get(name, seconds) + seconds) / 2
        entry.state, entry.since = task.state, now
        if task.state != "processing":
            entry.pinned_to = self._holders(task) if task.state == "no-worker" else None
        if task.state in _UNFINISHED:
            self._tasks[entry.counted_in, entry.state].add(task)
        elif task.state == "forgotten":
            del self.entries[task]

    def immovable_inputs(self, task: TaskState) -> list[TaskState]:
        inputs = task.dependencies if self.immovable else ()
        return [each for each in inputs if each in self.immovable]

    def _holders(self, task: TaskState) -> frozenset[str] | None:
        places = [
            frozenset(worker.address for worker in each.who_has or ())
            for each in self.immovable_inputs(task)
        ]
        return frozenset.intersection(*places) if places else None

    def fixed(self, worker: WorkerState) -> set[TaskState]:
        """The actors and results that keep a worker for as long as a program wants them."""
        return worker.actors | (self.immovable.keys() & worker.has_what)

    def duration(self, task: TaskState) -> float | None:
        if task in self.entries and self.entries[task].moves_data:
            # A regrouping comes just before the next stage. Its measurement would be too late.
            return self._durations.get(task.prefix.name, self._durations.get(_MOVES, 0.0))
        computing = internals.compute_time(task)
        return None if computing is None else self._durations.get(task.prefix.name, computing)

    def tasks(self, lane: str, state: str) -> set[TaskState]:
        return self._tasks.get((lane, state), set())

    def lanes(self) -> set[str]:
        """Returns the lanes that have unfinished tasks."""
        return {lane for (lane, _), tasks in self._tasks.items() if tasks} - {_PINNED}

    def lane(self, task: TaskState) -> str:
        return self.entries[task].counted_in if task in self.entries else DEFAULT_LANE

    def supply(self, lane: str) -> Supply:
        return self.instructions.lanes.get(lane) or Supply()

    def is_draining(self, worker: WorkerState) -> bool:
        leaving = self.instructions.draining, self.signalled, self.restarting
        return any(worker.name in names for names in leaving)

    def staying(self, lane: str | None = None) -> list[WorkerState]:
        """The workers that may be given anything new."""
        workers = (worker for worker in self.scheduler.running if not self.is_draining(worker))
        return [worker for worker in workers if lane in (None, lane_of(worker))]

    def lasting(self) -> list[WorkerState]:
        """The workers that stay, and the draining ones that cannot leave."""
        return [w for w in self.scheduler.running if not self.is_draining(w) or self.fixed(w)]

    def stand_ins(self, lane: str) -> list[WorkerState]:
        names = self.supply(lane).stand_ins
        return (
            [worker for worker in self.scheduler.running if worker.name in names] if names else []
        )

    def serving(self, lane: str) -> list[WorkerState]:
        return self.staying(lane) or self.stand_ins(lane)


def lane_of(worker: WorkerState) -> str:
    """A worker that Ebbtide did not start is in no lane."""
    return str(worker.extra.get("lane", ""))
