"""The simulated workers. The real `resize` says which of them start, drain and come back."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from ebbtide.model.pool import PoolSettings
from ebbtide.model.worker import DrainCause, Instance, Worker, WorkerState
from ebbtide.scaling.resize import Situation, resize
from ebbtide.simulate.queue import Queue, Server


class SimulatedFleet:
    """Owns the simulated workers, and the timeline of how many there were."""

    def __init__(self, settings: PoolSettings, queue: Queue, start_delay: float) -> None:
        self.size = 0
        """How many workers are starting or ready."""
        self.timeline: list[tuple[float, int]] = [(0.0, 0)]
        self.observe: Callable[[Worker, float], None] = lambda worker, now: None
        self._settings = settings
        self._queue = queue
        self._start_delay = start_delay
        self._numbers = count()
        self._workers: dict[str, Worker] = {}
        self._servers: dict[str, Server] = {}
        self._starting: deque[tuple[float, str]] = deque()
        queue.emptied = lambda server, now: self._stop(server.name, now)

    @property
    def ready(self) -> int:
        return sum(server.is_open for server in self._servers.values())

    @property
    def next_ready(self) -> float:
        return self._starting[0][0] if self._starting else math.inf

    def begin_with(self, size: int) -> None:
        """Starts the replay with this many workers already ready."""
        for _ in range(size):
            self._launch(-self._start_delay)
        self.timeline = [(0.0, size)]
        self.admit(0.0)

    def admit(self, now: float) -> None:
        """Makes ready the workers whose start delay has passed."""
        while self._starting and self._starting[0][0] <= now:
            if worker := self._workers.get(self._starting.popleft()[1]):
                ready = replace(worker.instance, ready=True)
                self._open(Worker(ready, WorkerState.READY, now), now)

    def scale_to(self, desired: int, now: float) -> None:
        if desired == self.size:
            return
        held = {name for name, server in self._servers.items() if server.load}
        # With the ceiling at the count, draining workers are revived before any is started.
        situation = Situation(list(self._workers.values()), held, desired, ceiling=desired)
        moves = resize(self._settings, situation, now)
        self.size += len(moves.revive) - len(moves.drain)
        for name in moves.revive:
            self._open(self._workers[name].moved(WorkerState.READY, now), now)
        for name, cause in moves.drain.items():
            self._drain(name, cause, now)
        for _ in range(moves.start):
            self._launch(now)
        self._note(now)

    def _launch(self, now: float) -> None:
        name = str(number := next(self._numbers))
        self._servers[name] = Server(name)
        self._starting.append((now + self._start_delay, name))
        self.size += 1
        self._set(Worker(Instance(name, name, now, "", number), WorkerState.STARTING, now), now)

    def _open(self, worker: Worker, now: float) -> None:
        self._set(worker, now)
        self._queue.open(self._servers[worker.name])

    def _drain(self, name: str, cause: DrainCause, now: float) -> None:
        self._set(self._workers[name].moved(WorkerState.DRAINING, now, cause), now)
        self._queue.close(server := self._servers[name])
        if not server.load:
            self._stop(name, now)

    def _stop(self, name: str, now: float) -> None:
        del self._servers[name]
        self.observe(Worker(self._workers.pop(name).instance, WorkerState.STOPPED, now), now)
        self._note(now)

    def _set(self, worker: Worker, now: float) -> None:
        self._workers[worker.name] = worker
        self.observe(worker, now)

    def _note(self, now: float) -> None:
        timeline = self.timeline
        if timeline[-1][0] == now:
            timeline.pop()
        if not timeline or timeline[-1][1] != len(self._workers):
            timeline.append((now, len(self._workers)))
