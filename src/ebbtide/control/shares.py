"""A pool's workers, shared among its groups."""

from collections.abc import Callable
from dataclasses import replace

from ebbtide.model.decision import Adjustment, Decision, Limit
from ebbtide.scaling.sharing import Claim, divide


class Shares:
    def __init__(self, changed: Callable[[str], None]) -> None:
        """The callback hears of a group whose share another one has changed."""
        self._changed = changed
        self._total = 0
        self._claims: dict[str, Claim] = {}
        self._shares: dict[str, int] = {}

    def limit(self, group: str, decision: Decision, total: int) -> Decision:
        wish, weight = decision.desired, decision.demand.weight if decision.demand else 1
        claim = Claim(min(max(decision.wanted, decision.bounds.minimum), wish), wish, weight)
        if (claim, total) != (self._claims.get(group), self._total):
            self._claims[group], self._total = claim, total
            self._divide(group)
        if (share := self._shares[group]) == wish or len(self._claims) == 1:
            return decision
        steps = (*decision.adjustments, Adjustment(Limit.SHARE, wish, share))
        return replace(decision, desired=share, adjustments=steps)

    def forget(self, group: str) -> None:
        if self._claims.pop(group, None):
            self._divide(group)

    def _divide(self, asking: str) -> None:
        before, self._shares = self._shares, divide(self._total, self._claims)
        for group, share in self._shares.items():
            if group != asking and share != before.get(group):
                self._changed(group)
