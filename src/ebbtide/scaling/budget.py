"""Dividing the budget: minimums first, then by priority, then by dominant share and weight."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Generic, NamedTuple, TypeVar

from ebbtide.model.budget import Amounts
from ebbtide.model.decision import Decision, Limit
from ebbtide.model.pool import PoolSettings
from ebbtide.model.text import listing, quantity

K = TypeVar("K", bound=Hashable)

_KEEPING = {Limit.DOWNSCALE_DELAY, Limit.STEP_INTERVAL, Limit.MAX_DOWNSCALE_STEP}
_IMPOSED = {Limit.PAUSE, Limit.OVERRIDE}


class Bid(NamedTuple):
    """What one group asks of the budget."""

    pool: str
    cost: Amounts
    """Of one worker. It is not empty."""
    wish: int
    minimum: int = 0
    priority: int = 0
    weight: float = 1
    """The pool's, which its groups have between them."""
    party: str | None = None
    """Within the pool, the groups of one party take their turns as one."""


def bid_for(pool: str, settings: PoolSettings, decision: Decision, cost: Amounts, had: int) -> Bid:
    """A delay keeps the workers that the pool `had`. It never gets others in their place."""
    wish, minimum = decision.desired, min(decision.bounds.minimum, decision.desired)
    steps = decision.adjustments
    if not any(step.limit in _IMPOSED for step in steps):
        kept = [
            step.before for step in steps if step.limit in _KEEPING and step.before < step.after
        ]
        wish = min(wish, max(min(kept, default=wish), minimum, had))
    party = decision.demand.party if decision.demand else None
    return Bid(pool, cost, wish, minimum, settings.priority, settings.weight, party)


def divide(
    capacity: Amounts, bids: Mapping[K, Bid], had: Mapping[K, int] | None = None
) -> dict[K, int]:
    """A tie goes to whoever `had` the worker, so that equals do not take it from each other."""
    shares = dict.fromkeys(bids, 0)
    free = dict(capacity)
    ranks: dict[int, dict[str, _Bidder[K]]] = defaultdict(dict)
    for key, bid in bids.items():
        if bid.wish:
            pools = ranks[bid.priority]
            if bid.pool not in pools:
                pools[bid.pool] = _Bidder(capacity, shares, had or {}, bid.weight)
            pools[bid.pool].bids[key] = bid
    for for_minimums in (True, False):
        for priority in sorted(ranks, reverse=True):
            _fill(free, list(ranks[priority].values()), for_minimums)
    return shares


def times_within(free: Amounts, cost: Amounts) -> int:
    return max(0, min(int(free[name] // amount) for name, amount in cost.items()))


def total(parts: Iterable[tuple[Amounts, int]]) -> dict[str, Decimal]:
    """Of so many workers at each cost."""
    sums: dict[str, Decimal] = defaultdict(Decimal)
    for cost, count in parts:
        for name, amount in cost.items() if count else ():
            sums[name] += amount * count
    return dict(sums)


def who_has(resource: str, capacity: Amounts, by_pool: Mapping[str, Decimal]) -> str:
    """A clause."""
    most_first = sorted(by_pool.items(), key=lambda item: -item[1])
    users = [f"{pool} has {quantity(resource, amount)}" for pool, amount in most_first if amount]
    whole = quantity(resource, capacity[resource])
    return f"of the budget's {whole} {resource}, {listing(users) or 'none is in use'}"


class _Bidder(Generic[K]):
    """One pool."""

    def __init__(
        self, capacity: Amounts, shares: dict[K, int], had: Mapping[K, int], weight: float
    ) -> None:
        self.bids: dict[K, Bid] = {}
        self._capacity = capacity
        self._shares = shares
        self._had = had
        self._weight = weight
        self._taken: dict[str, Decimal] = defaultdict(Decimal)
        self._dominant = 0.0

    def turns(self, free: dict[str, Decimal], for_minimums: bool) -> Iterator[tuple[float, ...]]:
        """Yields its place in the queue. When resumed, it takes one worker if that still fits."""
        sizes = Counter(bid.party for bid in self.bids.values())
        seen: Counter[str | None] = Counter()
        queue = []
        for order, (key, bid) in enumerate(self.bids.items()):
            stride, offset = (sizes[bid.party], seen[bid.party]) if bid.party else (1, 0)
            seen[bid.party] += 1
            queue.append((self._shares[key] * stride + offset, order, stride, key))
        heapq.heapify(queue)
        while queue:
            turn, order, stride, key = heapq.heappop(queue)
            bid, share = self.bids[key], self._shares[key]
            if share >= (bid.minimum if for_minimums else bid.wish):
                continue
            yield self._dominant, -self._weight, share >= self._had.get(key, 0)
            if all(free[name] >= amount for name, amount in bid.cost.items()):
                self._take(key, free)
                heapq.heappush(queue, (turn + stride, order, stride, key))

    def _take(self, key: K, free: dict[str, Decimal]) -> None:
        self._shares[key] += 1
        for name, amount in self.bids[key].cost.items():
            free[name] -= amount
            self._taken[name] += amount
            part = float(self._taken[name]) / float(self._capacity[name]) / self._weight
            # Rounded, or 3/7 at a weight of 3 would not tie with 1/7.
            self._dominant = max(self._dominant, float(f"{part:.12g}"))


def _fill(free: dict[str, Decimal], pools: list[_Bidder[K]], for_minimums: bool) -> None:
    turns = [pool.turns(free, for_minimums) for pool in pools]
    queue = [(place, order) for order, each in enumerate(turns) if (place := next(each, None))]
    heapq.heapify(queue)
    while queue:
        _, order = heapq.heappop(queue)
        if place := next(turns[order], None):
            heapq.heappush(queue, (place, order))
