"""The simulated work: one queue, served in order by whichever worker has a free slot."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush
from typing import NamedTuple

from ebbtide.scaling.waiting import Backlog, Tally
from ebbtide.simulate.result import Floats


class Capacity(NamedTuple):
    slots: int | None = 1
    """The slots of each worker, or None for no limit."""
    max_queue: float = math.inf
    queue_timeout: float = math.inf


@dataclass(eq=False, slots=True)
class Server:
    """A worker, as the queue sees it."""

    name: str
    load: int = 0
    is_open: bool = False


class Queue:
    """Owns every request's state. `take_tally`, `backlog` and `watch` reveal only the past."""

    def __init__(self, arrivals: Floats, durations: Floats, capacity: Capacity, bound: float):
        self.now = 0.0
        self.running = 0
        self.ended_at = 0.0
        """When the last request so far ended, in any way."""
        self.waits = [0.0] * len(arrivals)
        self.unserved: list[int] = []
        self.watch: Callable[[int, float], None] | None = None
        """Called at each change in the number of requests that wait or run."""
        self.emptied: Callable[[Server, float], None] = lambda server, now: None
        """Called when a closed server has ended its last request."""
        self._arrivals: list[float] = [*arrivals.tolist(), math.inf]
        self._durations: list[float] = durations.tolist()
        self._slots = capacity.slots or math.inf
        self._capacity = capacity
        self._bound = bound
        self._next = 0
        self._waiting: deque[int] = deque()
        self._free: deque[Server] = deque()
        self._ends: list[tuple[float, int, Server]] = [(math.inf, -1, Server(""))]
        self._tallied = self._started = self._late = self._finished = 0
        self._work = self._work_squared = 0.0

    @property
    def arrived(self) -> int:
        return self._next

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def next_arrival(self) -> float:
        """When the next request comes. Scalers may sleep until then, but not decide by it."""
        return self._arrivals[self._next]

    @property
    def next_change(self) -> float:
        """When a request next arrives, ends or times out. This too is only for sleeping."""
        time = min(self._arrivals[self._next], self._ends[0][0])
        if self._waiting:
            return min(time, self._arrivals[self._waiting[0]] + self._capacity.queue_timeout)
        return time

    def backlog(self) -> Backlog:
        waiting = self._waiting
        longest = self.now - self._arrivals[waiting[0]] if waiting else 0.0
        return Backlog(len(waiting), self.running, longest)

    def take_tally(self) -> Tally:
        tally = Tally(
            self._next - self._tallied,
            self._started,
            self._late,
            self._finished,
            self._work,
            self._work_squared,
        )
        self._tallied = self._next
        self._started = self._late = self._finished = 0
        self._work = self._work_squared = 0.0
        return tally

    def open(self, server: Server) -> None:
        server.is_open = True
        while self._waiting and server.load < self._slots:
            self._begin(self._waiting.popleft(), server, self.now)
        if server.load < self._slots:
            self._free.append(server)

    def close(self, server: Server) -> None:
        if server.is_open and server.load < self._slots:
            self._free.remove(server)
        server.is_open = False

    def advance(self, until: float, *, stop_for_queue: bool = False) -> bool:
        """Gives True if it stopped early, because a request was the first to have to wait."""
        arrivals, ends, waiting, free = self._arrivals, self._ends, self._waiting, self._free
        slots, timeout, watch = self._slots, self._capacity.queue_timeout, self.watch
        while True:
            arrival, end = arrivals[self._next], ends[0][0]
            now = end if end <= arrival else arrival
            if waiting and (deadline := arrivals[waiting[0]] + timeout) < now and deadline <= until:
                self._turn_away(waiting.popleft(), deadline)
            elif now > until:
                self.now = until
                return False
            elif end <= arrival:
                _, index, server = heappop(ends)
                self._end(index, server, now)
            else:
                index = self._next
                self._next += 1
                if watch:
                    watch(1, now)
                if free:
                    server = free.popleft()
                    self._begin(index, server, now)
                    if server.load < slots:
                        free.append(server)
                elif len(waiting) >= self._capacity.max_queue:
                    self._turn_away(index, now)
                else:
                    waiting.append(index)
                    if stop_for_queue and len(waiting) == 1:
                        self.advance(now)  # Also take the requests of the same instant.
                        return True

    def give_up(self) -> None:
        """Turns away the requests that are still waiting."""
        while self._waiting:
            self._turn_away(self._waiting.popleft(), self.now)

    def _begin(self, index: int, server: Server, now: float) -> None:
        self.waits[index] = wait = now - self._arrivals[index]
        self._started += 1
        if wait > self._bound:
            self._late += 1
        self.running += 1
        server.load += 1
        heappush(self._ends, (now + self._durations[index], index, server))

    def _end(self, index: int, server: Server, now: float) -> None:
        duration = self._durations[index]
        self._finished += 1
        self._work += duration
        self._work_squared += duration * duration
        self.running -= 1
        self.ended_at = now
        server.load -= 1
        if self.watch:
            self.watch(-1, now)
        if not server.is_open:
            if not server.load:
                self.emptied(server, now)
        elif self._waiting:
            self._begin(self._waiting.popleft(), server, now)
        elif server.load == self._slots - 1:
            self._free.append(server)

    def _turn_away(self, index: int, now: float) -> None:
        self.waits[index] = now - self._arrivals[index]
        self.unserved.append(index)
        self._started += 1
        self._late += 1
        self.ended_at = now
        if self.watch:
            self.watch(-1, now)
