"""The policy's face: observations in, a demand out."""

import math
from typing import Any

from ebbtide.model.decision import Demand
from ebbtide.model.text import duration, plural
from ebbtide.model.worker import Worker, WorkerState
from ebbtide.scaling.waiting.observed import Backlog, Goal, Tally


class WaitPolicy:
    def __init__(self, goal: Goal, name: str = "requests") -> None:
        """`name` is the demand's, and the plural by which its reason calls the work."""
        self.goal = goal
        """May be replaced at any time. What has been learnt is kept."""
        self._name = name
        self._arrived = 0
        self._rate = 0.0
        self._service = 0.0
        self._delay = 0.0
        self._at: float | None = None
        self._starting: set[str] = set()

    def observe(self, tally: Tally) -> None:
        self._arrived += tally.arrived
        if tally.finished:
            self._service += 0.2 * (tally.work / tally.finished - self._service)

    def observe_worker(self, worker: Worker, now: float) -> None:
        if worker.state is WorkerState.STARTING:
            self._starting.add(worker.name)
        elif worker.name in self._starting:
            self._starting.remove(worker.name)
            if worker.state is WorkerState.READY:
                self._delay = now - worker.instance.started_at

    def demand(self, backlog: Backlog, now: float, wall: float) -> Demand:
        elapsed, self._at = 0.0 if self._at is None else now - self._at, now
        self._rate = self._rate * math.exp(-elapsed / 10) + self._arrived / 10
        self._arrived = 0
        if self._rate < 0.01 and not backlog.waiting + backlog.running:
            return Demand(self._name, 0, f"there are no {self._name}", waiting=0)
        load = self._rate * self._service
        slots = load + math.sqrt(load) + backlog.waiting * min(1, self._service / self.goal.wait)
        replicas = max(1, math.ceil(slots / self.goal.slots))
        reason = f"{plural(replicas, 'worker')} keep the wait within {duration(self.goal.wait)}"
        return Demand(self._name, replicas, reason, now + 1, waiting=backlog.waiting)

    def learnt(self) -> list[str]:
        """Clauses for `explain`, such as "a worker takes 12s to start"."""
        return [f"a worker takes {duration(self._delay)} to start"] if self._delay else []

    def figures(self) -> dict[str, float | None]:
        """The same as numbers. None is what it has yet to learn."""
        return {
            "arrival_rate": self._rate,
            "service_time": self._service or None,
            "start_delay": self._delay or None,
        }

    def save(self, wall: float) -> dict[str, Any]:
        """Fit for JSON, and some tens of kilobytes at most. Once a minute is often enough."""
        return {"service": self._service, "delay": self._delay}

    def restore(self, saved: object, wall: float) -> bool:
        """Before the first `demand`. Data that it cannot use changes nothing, and gives False."""
        if not isinstance(saved, dict) or saved.keys() != {"service", "delay"}:
            return False
        self._service, self._delay = saved["service"], saved["delay"]
        return True
