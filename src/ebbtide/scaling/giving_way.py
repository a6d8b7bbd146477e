"""Which of a group's idle workers give way to another pool's work, and how soon."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

from ebbtide.model.decision import Decision, Limit
from ebbtide.scaling.allocation import Bid, Grant
from ebbtide.scaling.recent import RecentCounts

LEAST_PATIENCE = 5.0
MISSED_WITHIN = 60.0
"""A group that needs a worker back this soon after giving way should have kept it."""
SLOW_FOR = 600.0
"""How long such a group then stays slow to give way."""


def needed_now(decision: Decision, undelayed: int) -> int:
    """The part of the undelayed count that remains without the kind's lingering workers."""
    demand = decision.demand
    if demand is None or not demand.lingering:
        return undelayed
    others = (proposal.replicas or 0 for proposal in decision.proposals)
    wanted = max([(demand.replicas or 0) - demand.lingering, *others])
    spare = sum(s.after - s.before for s in decision.adjustments if s.limit is Limit.SPARE_REPLICAS)
    is_whole = wanted and any(step.limit is Limit.ON_OFF for step in decision.adjustments)
    return undelayed if is_whole else min(undelayed, wanted + spare)


def is_fixed(decision: Decision) -> bool:
    """Whether an operator has set the count, or a reading is missing. No worker is then spare."""
    if decision.demand and not decision.demand.is_known:
        return True
    is_unread = any(proposal.replicas is None for proposal in decision.proposals)
    return is_unread or any(step.limit.is_by_operator for step in decision.adjustments)


@dataclass(frozen=True, slots=True)
class GivingWay:
    """Keeps two pools from taking a worker from each other at every pause in their work.

    A group gives way at once. If it soon needs the worker back, it becomes slow to give way: its
    workers must first be idle for as long as one takes to start.
    """

    working: RecentCounts = field(default_factory=RecentCounts)
    patience: float = 0.0
    slow_until: float = -math.inf
    gave_way_at: float = -math.inf
    kept: int = 0
    """The share that the group was left with when it last gave way."""

    @property
    def wake_at(self) -> float | None:
        return min((past.until + self.patience for past in self.working.peaks), default=None)

    def following(self, working: int, now: float) -> Self:
        patience = self.patience if now < self.slow_until else 0.0
        recent = self.working.record(working, now, 0.0, patience)
        return replace(self, working=recent, patience=patience)

    def marked(self, bid: Bid, undelayed: int) -> Bid:
        """The bid, with the parts of its wish that give way."""
        spare = max(0, bid.wish - self.working.highest)
        idle = min(spare, max(0, bid.wish - undelayed))
        return bid._replace(idle=idle, lingering=spare - idle)

    def answered(self, grant: Grant, start_time: float, now: float) -> Self:
        if (bid := grant.claim.bid) is None:
            return self
        share = grant.share.workers
        if bid.working <= share < min(bid.wish, grant.claim.usage.workers):
            return replace(self, gave_way_at=now, kept=share)
        if bid.working <= self.kept or now >= self.gave_way_at + MISSED_WITHIN:
            return self
        # Taking the worker back from a pool that still has work wastes that pool's start too.
        factor = 2 if grant.is_tight and share > self.kept else 1
        patience = max(LEAST_PATIENCE, start_time, factor * self.patience)
        until = now + patience + SLOW_FOR
        return replace(self, patience=patience, slow_until=until, gave_way_at=-math.inf)
