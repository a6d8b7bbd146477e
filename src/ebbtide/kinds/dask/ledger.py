"""The scheduler's tasks and workers, by lane."""

from collections import defaultdict
from dataclasses import dataclass

from distributed import Scheduler
from distributed.scheduler import TaskState, WorkerState

from ebbtide.kinds.dask import internals
from ebbtide.kinds.dask.messages import DEFAULT_LANE, Instructions, Supply

_UNFINISHED = ("waiting", "no-worker", "processing")
_MOVES = "any task that moves data"


@dataclass(slots=True)
class Entry:
    lane: str
    problem: str | None = None
    """Why it can never run."""
    may_stray: bool = False
    """The workers that it names are only a preference."""
    moves_data: bool = False
    """It is one of Dask's own, which mostly waits for its inputs to arrive."""
    queued: bool = False
    """It may have waited for a thread, so its time says nothing of others like it."""
    state: str = "released"
    since: float = 0.0


class Ledger:
    def __init__(self, scheduler: Scheduler, instructions: Instructions) -> None:
        self.scheduler = scheduler
        self.instructions = instructions
        self.entries: dict[TaskState, Entry] = {}
        self.signalled: set[str] = set()
        """Workers that have had SIGTERM, of which the controller may not know."""
        self._tasks: defaultdict[tuple[str, str], set[TaskState]] = defaultdict(set)
        self._durations: dict[str, float] = {}
        """By name, from sending a task until its result, which is longer than Dask measures."""

    def move(self, task: TaskState, now: float) -> None:
        entry = self.entries[task]
        if entry.state in _UNFINISHED:
            self._tasks[entry.lane, entry.state].discard(task)
        if (entry.state, task.state) == ("processing", "memory") and not entry.queued:
            seconds = now - entry.since
            for name in (task.prefix.name, _MOVES) if entry.moves_data else (task.prefix.name,):
                self._durations[name] = (self._durations.get(name, seconds) + seconds) / 2
        entry.state, entry.since = task.state, now
        if task.state in _UNFINISHED:
            self._tasks[entry.lane, entry.state].add(task)
        elif task.state == "forgotten":
            del self.entries[task]

    def duration(self, task: TaskState) -> float | None:
        if task in self.entries and self.entries[task].moves_data:
            # A regrouping comes just before the next stage. Its measurement would be too late.
            return self._durations.get(task.prefix.name, self._durations.get(_MOVES, 0.0))
        computing = internals.compute_time(task)
        return None if computing is None else self._durations.get(task.prefix.name, computing)

    def tasks(self, lane: str, state: str) -> set[TaskState]:
        return self._tasks.get((lane, state), set())

    def lanes(self) -> set[str]:
        """Those with unfinished tasks."""
        return {lane for (lane, _), tasks in self._tasks.items() if tasks}

    def lane(self, task: TaskState) -> str:
        return self.entries[task].lane if task in self.entries else DEFAULT_LANE

    def supply(self, lane: str) -> Supply:
        return self.instructions.lanes.get(lane) or Supply()

    def is_draining(self, worker: WorkerState) -> bool:
        return worker.name in self.instructions.draining or worker.name in self.signalled

    def staying(self, lane: str | None = None) -> list[WorkerState]:
        """The workers that may be given anything new."""
        workers = (worker for worker in self.scheduler.running if not self.is_draining(worker))
        return [worker for worker in workers if lane in (None, lane_of(worker))]


def lane_of(worker: WorkerState) -> str:
    """A worker that Ebbtide did not start is in no lane."""
    return str(worker.extra.get("lane", ""))
