"""A pool's maximum, shared among its groups. The budget, which all pools share, comes after."""

from collections.abc import Callable

from ebbtide.control.batching import Batching
from ebbtide.model.decision import Decision, Limit
from ebbtide.scaling.shares import Claim, divide


class Shares:
    def __init__(self, changed: Callable[[str], None]) -> None:
        """The callback hears of a group whose share another one has changed."""
        self._changed = changed
        self.wanting: dict[str, None] = {}
        """The groups that may have any workers. In a crowded pool they are few."""
        self._total = 0
        self._claims: dict[str, Claim] = {}
        self._shares: dict[str, int] = {}
        self._batching = Batching(self._divide)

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
        if (share := self._shares.get(group, 0)) < most and len(self._claims) > 1:
            decision = decision.lowered(Limit.SHARE, share)
        if decision.desired:
            self.wanting[group] = None
        else:
            self.wanting.pop(group, None)
        return decision

    def forget(self, group: str) -> None:
        self.wanting.pop(group, None)
        if self._claims.pop(group, None):
            self._revise(group)

    def _revise(self, asking: str) -> None:
        if not self._batching.puts_off(len(self._claims)):
            self._divide(asking)

    def _divide(self, asking: str | None = None) -> None:
        self._batching.cancel()
        before, self._shares = self._shares, divide(self._total, self._claims)
        for group, share in self._shares.items():
            if group != asking and share != before.get(group, 0):
                self._changed(group)
