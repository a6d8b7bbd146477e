"""Whose job is next, in a group that serves several projects. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from ebbtide.kinds.jobs.values import DefinitionId


class Contender(NamedTuple):
    id: DefinitionId
    running: int
    available: int


class FairShare:
    """Owns the count of turns that each waiting project and task definition has had."""

    def __init__(self) -> None:
        self._passes: dict[str, Fraction] = {}
        """For each waiting project, the turns that it has had, divided by its priority."""
        self._last_turn: dict[DefinitionId, int] = {}
        self._turn = 0

    def take(
        self, contenders: Sequence[Contender], priorities: Mapping[str, int], count: int
    ) -> Counter[DefinitionId]:
        """Picks up to `count` jobs. Projects share slots by priority, or else take turns."""
        left = {each.id: each.available for each in contenders if each.available > 0}
        running = Counter({each.id: each.running for each in contenders})
        busy = Counter[str]()
        for each in contenders:
            busy[each.id.project] += each.running
        # A new project starts level with the others, or it would get every turn for a long time.
        level = min((self._passes[i.project] for i in left if i.project in self._passes), default=0)
        passes = self._passes = {
            id.project: self._passes.get(id.project, Fraction(level)) for id in left
        }
        last_turn = self._last_turn = {id: self._last_turn.get(id, 0) for id in left}

        def rank(id: DefinitionId) -> tuple[object, ...]:
            priority = priorities[id.project]
            share = busy[id.project] / priority
            return share, passes[id.project], -priority, running[id], last_turn[id]

        taken = Counter[DefinitionId]()
        for _ in range(min(count, sum(left.values()))):
            id = min((id for id in left if taken[id] < left[id]), key=rank)
            self._turn += 1
            last_turn[id] = self._turn
            passes[id.project] += Fraction(1, priorities[id.project])
            for counter in (taken, running):
                counter[id] += 1
            busy[id.project] += 1
        return taken
