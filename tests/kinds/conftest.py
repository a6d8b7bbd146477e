import pytest

from ebbtide.kinds import learning
from ebbtide.scaling.waiting import Backlog, Tally, WaitPolicy


class Told:
    def __init__(self):
        self.tallies, self.backlog = [], Backlog()
        self.asked = self.saves = 0

    def total(self):
        return Tally(*map(sum, zip(*self.tallies, strict=True)))


@pytest.fixture
def told(monkeypatch):
    """Overhears the real wait policies."""
    told = Told()

    class Overheard(WaitPolicy):
        def observe(self, tally):
            told.tallies.append(tally)
            super().observe(tally)

        def demand(self, backlog, now, wall):
            told.backlog, told.asked = backlog, told.asked + 1
            return super().demand(backlog, now, wall)

        def save(self, wall):
            told.saves += 1
            return super().save(wall)

    monkeypatch.setattr(learning, "WaitPolicy", Overheard)
    return told
