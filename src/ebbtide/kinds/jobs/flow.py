"""Turning jobs' arrivals, starts and ends into input for the wait policy and history. Pure."""

import math
from dataclasses import dataclass, field

from ebbtide.model.history import Second
from ebbtide.scaling.waiting import Tally


@dataclass(slots=True)
class Flow:
    """What one commit did to one task definition. Each attempt counts as a job of its own."""

    arrived: list[tuple[float, int]] = field(default_factory=list)
    """Pairs of the time when jobs became due, and their number."""
    waits: list[tuple[float, int]] = field(default_factory=list)
    """Pairs of how long jobs waited until they began or were cancelled, and their number."""
    finished: list[tuple[float, float]] = field(default_factory=list)
    """For each finished job, when it became due and how long it ran."""
    is_paused: bool = False

    def tally(self, target_wait: float | None) -> Tally:
        bound = target_wait or math.inf
        return Tally(
            arrived=0 if self.is_paused else sum(count for _, count in self.arrived),
            started=sum(count for _, count in self.waits),
            late=sum(count for wait, count in self.waits if wait > bound),
            finished=len(self.finished),
            work=sum(work for _, work in self.finished),
            work_squared=sum(work * work for _, work in self.finished),
        )

    def seconds(self) -> list[Second]:
        arrivals = [Second(int(at), arrived=count) for at, count in self.arrived]
        return arrivals + [Second(int(at), finished=1, work=work) for at, work in self.finished]
