"""What a group has seen of the version that it runs, by which an update is judged."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple, Self

from ebbtide.model.worker import Outcomes
from ebbtide.scaling.error_rate import ErrorRate


class UpdateStage(Enum):
    FIRST = auto()
    """The pool has no good version to go back to, and the present one has yet to work."""
    TRIAL = auto()
    """A new version is being watched."""
    CHECK = auto()
    """The new version is suspect. The last good one runs again, to show whether it does better."""
    SETTLED = auto()


class TrialTerms(NamedTuple):
    """What a pool asks its groups to find out."""

    stage: UpdateStage = UpdateStage.SETTLED
    number: int = 0
    """Rises with each update."""
    may_go_back: bool = False


class Finding(Enum):
    OPEN = auto()
    FAILING = auto()
    WORKS = auto()
    PASSED = auto()
    """The version has worked for the whole `rollback_window`."""
    SUSPECT = auto()
    """The version fails enough for a check."""
    UNCLEAR = auto()
    """The check did not show the suspect version to be worse, so its trial goes on."""
    WORSE = auto()

    @property
    def ends_the_stage(self) -> bool:
        return self not in (Finding.OPEN, Finding.FAILING, Finding.WORKS)


class Symptom(Enum):
    ERRORS = auto()
    CRASHES = auto()
    CANNOT_START = auto()


class Crashes(NamedTuple):
    total: int = 0
    in_a_row: int = 0
    """Counts only the crashes of processes that began after the previous crash."""
    last_at: float = -math.inf
    longest_life: float = 0.0
    """The longest time that one of the crashed processes had been ready."""

    def adding(self, began_at: float, ended_at: float, life: float, weight: int = 1) -> "Crashes":
        if began_at < self.last_at:
            return self._replace(total=self.total + 1)
        life = max(life, self.longest_life)
        return Crashes(self.total + 1, self.in_a_row + weight, ended_at, life)


class Suspicion(NamedTuple):
    revision: str
    symptom: Symptom
    errors: ErrorRate
    life: float


class CheckHistory(NamedTuple):
    """What the earlier checks of one update have found."""

    good_one_worked: bool = False
    """The last check's workers did well, but that may have been because an outage had ended."""
    life: float = 0.0
    """How long a worker of the new version lasted before that check."""
    acquittals: int = 0
    """How many checks have found the good version to do no better."""
    no_check_until: float = -math.inf


@dataclass(frozen=True, slots=True)
class Trial:
    """A group's evidence for one stage. `own` and `crashes` are of the version that it starts."""

    terms: TrialTerms = field(default_factory=TrialTerms)
    revision: str | None = None
    began_at: float = -math.inf
    finding: Finding = Finding.OPEN
    own: ErrorRate = field(default_factory=ErrorRate)
    others: ErrorRate = field(default_factory=ErrorRate)
    """The other versions' outcomes, while a worker of this one was ready beside them."""
    usual: ErrorRate = field(default_factory=ErrorRate)
    """The outcomes from before the update."""
    counted: Mapping[str, Outcomes] = field(default_factory=dict)
    """By uid, the totals that have been taken in."""
    last_outcome_at: float = -math.inf
    crashes: Crashes = field(default_factory=Crashes)
    exits: ErrorRate = field(default_factory=ErrorRate)
    """How workers of any version have exited, up to the last one that finished its work."""
    has_finished: bool = False
    """A worker has done its work and exited with 0."""
    is_proven: bool = False
    watched_for: float = 0.0
    watched_since: float | None = None
    suspicion: Suspicion | None = None
    doubts: CheckHistory = field(default_factory=CheckHistory)
    holds_roll: bool = False
    """No more workers are replaced for now."""
    wake_at: float | None = None

    @property
    def checks(self) -> Symptom | None:
        """What this group's check is about. None if the check is for another group's sake."""
        is_checking = self.terms.stage is UpdateStage.CHECK and self.suspicion
        return self.suspicion.symptom if is_checking and self.suspicion else None

    def handed_on(self) -> Self:
        """What the pool's next group starts with, where groups come and go with their work."""
        return type(self)(self.terms, doubts=self.doubts, watched_for=self.watched_for)

    def under(self, terms: TrialTerms, revision: str | None, now: float) -> Self:
        """Starts afresh if the stage or the version has changed."""
        if terms == self.terms:
            # A kind may change its template a moment before its pool changes the terms.
            is_judged = terms.stage is not UpdateStage.SETTLED and not self.finding.ends_the_stage
            if revision == self.revision or not is_judged:
                return self
        was_updating = self.terms.stage in (UpdateStage.TRIAL, UpdateStage.CHECK)
        was_good = not was_updating or self.finding is Finding.WORKS
        fresh = type(self)(
            terms, revision, now, counted=self.counted, last_outcome_at=self.last_outcome_at
        )
        fresh = replace(fresh, exits=self.exits)
        if terms.number != self.terms.number:
            return replace(fresh, usual=self.own if was_good and self.own.total else self.usual)
        suspicion = self.suspicion if terms.stage is UpdateStage.CHECK else None
        kept = replace(fresh, usual=self.usual, doubts=self.doubts, watched_for=self.watched_for)
        return replace(kept, suspicion=suspicion)
