"""How long a request takes, and how long a worker takes to start."""

import math
from dataclasses import dataclass, field

from ebbtide.scaling.waiting.observed import SavedNumber, Tally

_SAMPLES = 400
"""A mean of this many durations is good to 5%, if their spread is as large as the mean."""
_SECONDS = 60.0
"""A duration fades only when both `_SAMPLES` more have followed, and this much time has passed."""
_SHORTEST = 1e-6
_STARTS = 16


@dataclass(slots=True)
class ServiceTime:
    """How long requests take. Quick ones end first, so the time of those still running counts."""

    finished: SavedNumber = 0.0
    work: SavedNumber = 0.0
    work_squared: SavedNumber = 0.0
    busy: SavedNumber = 0.0
    unfinished: SavedNumber = 0.0
    """The part of `busy` that no duration has accounted for yet."""

    @property
    def mean(self) -> float | None:
        if not self.busy and not self.finished:
            return None
        return max(max(self.busy, self.work) / max(self.finished, 1), _SHORTEST)

    @property
    def spread(self) -> float:
        """The variance over the square of the mean. It is taken for 1 until there are samples."""
        if not (self.work**2):
            return 1.0
        seen = max(self.work_squared * self.finished / self.work**2 - 1, 0)
        return (seen * self.finished + 5) / (self.finished + 5)

    def learn(self, tally: Tally, ran_before: int, running: int, elapsed: float) -> float:
        """Returns the seconds of work that were done in that time."""
        samples = _SAMPLES * min(max(self.spread, 1), 9) ** 0.5
        kept = math.exp(-min(tally.finished / samples, elapsed / _SECONDS))
        # Count only the requests that surely ran throughout: most quick ones are never seen
        # running.
        throughout = min(max(ran_before - tally.finished, 0), running) * elapsed
        spent = max(throughout, tally.work - self.unfinished)
        self.unfinished = max(self.unfinished + spent - tally.work, 0) if running else 0.0
        self.busy = self.busy * kept + spent
        self.finished = self.finished * kept + tally.finished
        self.work = self.work * kept + tally.work
        self.work_squared = self.work_squared * kept + tally.work_squared
        return spent


@dataclass(slots=True)
class StartDelay:
    recent: list[SavedNumber] = field(default_factory=list)

    @property
    def usual(self) -> float | None:
        """The upper quartile: it errs on the slow side, but one stuck worker does not move it."""
        return sorted(self.recent)[len(self.recent) * 3 // 4] if self.recent else None

    def learn(self, seconds: float) -> None:
        self.recent = [*self.recent[1 - _STARTS :], seconds]
