"""A pool's workers, shared among its groups."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from ebbtide.model.decision import Adjustment, Decision, Limit
from ebbtide.scaling.sharing import Claim, divide

FEW = 32
"""With more groups than this, changes are gathered, since each division looks at all of them."""
GATHERING = 0.2


class Shares:
    def __init__(self, changed: Callable[[str], None]) -> None:
        """The callback hears of a group whose share another one has changed."""
        self._changed = changed
        self._total = 0
        self._claims: dict[str, Claim] = {}
        self._shares: dict[str, int] = {}
        self._later: asyncio.TimerHandle | None = None

    def limit(self, group: str, decision: Decision, total: int, stuck_at: int | None) -> Decision:
        """A group that cannot start more claims only what it has, and tries in any room left."""
        wish, demand = decision.desired, decision.demand
        most = wish if stuck_at is None else min(wish, stuck_at)
        claim = Claim(min(max(decision.wanted, decision.bounds.minimum), most), most)
        if demand:
            claim = claim._replace(weight=demand.weight, party=demand.party)
        if (claim, total) != (self._claims.get(group), self._total):
            self._claims[group], self._total = claim, total
            self._revise(group)
        if (share := self._shares.get(group, 0)) >= most or len(self._claims) == 1:
            return decision
        steps = (*decision.adjustments, Adjustment(Limit.SHARE, wish, share))
        return replace(decision, desired=share, adjustments=steps)

    def forget(self, group: str) -> None:
        if self._claims.pop(group, None):
            self._revise(group)

    def _revise(self, asking: str) -> None:
        if len(self._claims) <= FEW:
            self._divide(asking)
        elif self._later is None:
            self._later = asyncio.get_running_loop().call_later(GATHERING, self._divide)

    def _divide(self, asking: str | None = None) -> None:
        if self._later:
            self._later.cancel()
            self._later = None
        before, self._shares = self._shares, divide(self._total, self._claims)
        for group, share in self._shares.items():
            if group != asking and share != before.get(group, 0):
                self._changed(group)
