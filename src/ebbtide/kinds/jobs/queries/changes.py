"""What an operation did, so that memory can follow once it is committed."""

from collections import Counter
from dataclasses import dataclass, field

from ebbtide.kinds.jobs.values import Attempt, Definition, DefinitionId, Project, Stage


@dataclass(slots=True)
class Changes:
    is_full_state: bool = False
    """Whether these changes are the whole state, as after a load."""
    projects: list[Project] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    counts: Counter[tuple[DefinitionId, Stage]] = field(default_factory=Counter)
    due: Counter[tuple[DefinitionId, float]] = field(default_factory=Counter)
    """The change in the number of pending jobs, by the time at which they became due."""
    started: list[Attempt] = field(default_factory=list)
    ended: list[int] = field(default_factory=list)
    """Jobs that are no longer running."""
    seconds: dict[int, float] = field(default_factory=dict)
    """How long each ended job ran, if its evaluator has said so."""
    returned: set[int] = field(default_factory=set)
    """The ended jobs that never began."""
    stored: dict[str, int] = field(default_factory=dict)
    """By team, the bytes that its jobs now take up."""
    forgotten: list[DefinitionId] = field(default_factory=list)
    forgotten_projects: list[str] = field(default_factory=list)

    def move(self, definition: DefinitionId, before: Stage, after: Stage) -> None:
        self.counts[definition, before] -= 1
        self.counts[definition, after] += 1
