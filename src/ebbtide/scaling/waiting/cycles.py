"""Daily and weekly cycles. Each is used only while it predicts better than having no forecast."""

import math
from dataclasses import dataclass, field

from ebbtide.scaling.waiting.observed import SavedNumber

PERIOD = 300.0
DAY = 288
WEEK = 7 * DAY
"""The lengths of a day and a week, in periods."""
_NEWEST = 1 / 3
"""The weight of the latest day or week in the usual one, and of the latest period in a level."""
_CLEARLY = 0.9
"""A forecast must have less than this share of the error of none, or chance could pick it."""
_LEAST_TRIALS = 12
_CHANCE = 10
"""A difference of this many requests from the usual count says nothing about the day."""
_CLOCK_WAS_SET = 30.0


@dataclass(slots=True)
class Cycle:
    usual: dict[int, SavedNumber] = field(default_factory=dict)
    """Arrivals in each period of the cycle that has been watched whole."""
    came: SavedNumber = 0.0
    expected: SavedNumber = 0.0
    """`came` and `expected` cover the last few periods, and compare today with the usual day."""
    error: SavedNumber = 0.0
    error_of_last: SavedNumber = 0.0
    error_of_level: SavedNumber = 0.0
    """The errors without a forecast: of expecting what the last period had, or the last few."""
    trials: SavedNumber = 0.0

    @property
    def error_ratio(self) -> float:
        plain = min(self.error_of_last, self.error_of_level)
        return self.error / plain if plain and self.trials >= _LEAST_TRIALS else math.inf

    def predict(self, place: int) -> float | None:
        usual = self.usual.get(place)
        return usual and usual * (self.came + _CHANCE) / (self.expected + _CHANCE)

    def learn(self, place: int, length: int, count: float, last: float, level: float) -> None:
        if (predicted := self.predict(place)) is None:
            self.usual[place] = count
            return
        kept, usual = 1 - 1 / length, self.usual[place]
        self.error = self.error * kept + _error(predicted, count)
        self.error_of_last = self.error_of_last * kept + _error(last, count)
        self.error_of_level = self.error_of_level * kept + _error(level, count)
        self.trials = self.trials * kept + 1
        self.came += count - _NEWEST * self.came
        self.expected += usual - _NEWEST * self.expected
        usual += _NEWEST * (count - usual)
        self.usual[place] = round(usual, 2) if usual > 0.1 else 0.0


@dataclass(slots=True)
class Cycles:
    daily: Cycle = field(default_factory=Cycle)
    weekly: Cycle = field(default_factory=Cycle)


class Forecast:
    """Counts arrivals in each period, trains both cycles, and chooses which to forecast with."""

    def __init__(self, cycles: Cycles) -> None:
        self.chosen: str | None = None
        self.error_ratio = math.inf
        self._cycles = {"daily": (cycles.daily, DAY), "weekly": (cycles.weekly, WEEK)}
        self._wall: float | None = None
        self._count: float | None = None
        """The arrivals so far in this period. None if part of the period was not watched."""
        self._plain: tuple[float, float] | None = None
        self._choose()

    def learn(self, arrived: int, elapsed: float, wall: float) -> None:
        before, self._wall = self._wall, wall
        if before is None or abs(wall - before - elapsed) > _CLOCK_WAS_SET:
            self._count = self._plain = None
            return
        first, last = int(before // PERIOD), int(wall // PERIOD)
        if first < last:
            # Two weeks of silence have already put every cycle out of use.
            for period in range(first, min(last, first + 2 * WEEK)):
                if self._count is not None:
                    self._close(period, self._count)
                self._count = 0.0
            self._choose()
        if self._count is not None:
            self._count += arrived

    def rate(self, wall: float, ahead: float) -> float:
        """The highest rate expected in the next `ahead` seconds, or 0 without a forecast."""
        if self.chosen is None:
            return 0.0
        first, last = int(wall // PERIOD), int((wall + ahead) // PERIOD)
        return max(map(self._predict, range(first, min(last, first + DAY) + 1))) / PERIOD

    def next_work(self, wall: float) -> float | None:
        """When the next period begins in which work is expected."""
        if self.chosen is None:
            return None
        first = int(wall // PERIOD) + 1
        periods = range(first, first + self._cycles[self.chosen][1])
        return next((period * PERIOD for period in periods if self._predict(period)), None)

    def _predict(self, period: int) -> float:
        assert self.chosen
        cycle, length = self._cycles[self.chosen]
        count = cycle.predict(period % length) or 0.0
        return count if count >= 0.5 else 0.0

    def _close(self, period: int, count: float) -> None:
        last, level = self._plain or (count, count)
        for cycle, length in self._cycles.values():
            cycle.learn(period % length, length, count, last, level)
        self._plain = count, level + _NEWEST * (count - level)

    def _choose(self) -> None:
        self.error_ratio, best = min((c.error_ratio, name) for name, (c, _) in self._cycles.items())
        self.chosen = best if self.error_ratio < _CLEARLY else None


def _error(predicted: float, count: float) -> float:
    """The squared difference of the square roots, whose noise is the same at any rate."""
    return (math.sqrt(predicted) - math.sqrt(count)) ** 2
