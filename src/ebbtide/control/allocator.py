"""Every group's claim on its pool's maximum and on the budget, and the answers to them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from ebbtide.model.budget import NO_BUDGET, Amounts, cost_of, device_key, is_device
from ebbtide.model.settings import FrozenDict
from ebbtide.model.worker import GroupId
from ebbtide.scaling.allocation import (
    Bid,
    Claim,
    Grant,
    Terms,
    WorkerShare,
    divide,
    seen_by,
    times_within,
    total,
    who_has,
)
from ebbtide.support.text import quantity

_FEW = 32
"""Dividing takes time for each bid, so with more bids than this it is put off for a moment."""
_DELAY = 0.2


@dataclass(slots=True)
class _Pool:
    """The totals of one pool's claims."""

    bids: dict[GroupId, Bid] = field(default_factory=dict)
    short: dict[GroupId, None] = field(default_factory=dict)
    maximum: int = 0
    wished: int = 0
    headcount: int = 0

    @property
    def is_contended(self) -> bool:
        return len(self.bids) > 1 and self.wished > self.maximum


class Allocator:
    """Owns the claims and the shares. A group that wants nothing and has nothing costs no work.

    Only the allocator wakes a group on another's account, and only if its grant has improved.
    """

    def __init__(self) -> None:
        self.budget = NO_BUDGET
        self.capacity = NO_BUDGET
        """The budget, and the sets of devices that fleets have reported."""
        self.used: dict[str, Decimal] = defaultdict(Decimal)
        self.used_by_team: dict[tuple[str | None, str], Decimal] = defaultdict(Decimal)
        """By team and resource."""
        self._terms: Mapping[str, Terms] = {}
        self._is_open = False
        self._wakes: dict[GroupId, Callable[[], None]] = {}
        self._claims: dict[GroupId, Claim] = {}
        self._pools: dict[str, _Pool] = {}
        self._shares: dict[GroupId, WorkerShare] = {}
        self._wished: dict[str, Decimal] = defaultdict(Decimal)
        self._working: dict[str, Decimal] = defaultdict(Decimal)
        """The part of `_wished` that is for work, and so does not give way to other pools."""
        self._budgeted: Counter[str] = Counter()
        """By pool, how many of its bids the budget limits."""
        self._waiting: dict[GroupId, None] = {}
        self._known: dict[GroupId, Grant] = {}
        """The grant on which each group that waits for room last acted."""
        self._to_check: dict[GroupId, None] = {}
        self._to_divide: dict[str, None] = {}
        self._timer: asyncio.TimerHandle | None = None

    def configure(self, budget: Amounts, terms: Mapping[str, Terms] = FrozenDict()) -> None:
        """Sets the budget, and by pool its team's terms.

        No worker starts until `open`, since some may still be uncounted.
        """
        self._is_open = False
        before, self._terms = self._terms, terms
        if budget != self.budget or any(
            before.get(group.pool) != terms.get(group.pool) for group in self._claims
        ):
            self.budget = budget
            devices = {key: count for key, count in self.capacity.items() if is_device(key)}
            self._start_over({**budget, **devices})

    def add_devices(self, devices: Mapping[str, Sequence[str]]) -> None:
        counts = {device_key(name, each): Decimal(len(each)) for name, each in devices.items()}
        if counts.keys() - self.capacity.keys():
            self._start_over({**self.capacity, **counts})

    def open(self) -> None:
        self._is_open = True
        self._to_check |= self._waiting
        self.notify()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def join(self, group: GroupId, wake: Callable[[], None]) -> None:
        self._wakes[group] = wake

    def leave(self, group: GroupId) -> None:
        self.submit(group, Claim())
        self.notify(group)
        self._wakes.pop(group, None)

    def submit(self, group: GroupId, claim: Claim) -> None:
        """Call `notify` once the group's claim has stopped changing."""
        if claim == (before := self._claims.get(group, Claim())):
            return
        pool = self._pools.setdefault(group.pool, _Pool())
        was_contended = pool.is_contended, self._is_contended()
        was_budgeted = self._budgeted[group.pool] > 0
        self._add(group, pool, before, -1)
        self._add(group, pool, claim, 1)
        self._claims[group] = claim
        _include(pool.short, group, claim.is_short)
        _include(self._waiting, group, claim.wants_room)
        self._to_check |= self._waiting if self.capacity else {}
        self._to_check |= pool.short if claim.headcount != before.headcount else {}

        if (claim.bid, claim.pool_maximum) != (before.bid, before.pool_maximum):
            if was_contended[1] or self._is_contended():
                is_budgeted = was_budgeted or self._budgeted[group.pool] > 0
                self._to_divide |= dict.fromkeys([*+self._budgeted, group.pool] * is_budgeted)
            self._replace_bid(group, pool, claim, was_contended=was_contended[0])
        if claim == Claim():
            del self._claims[group]
            if not (pool.bids or pool.short or pool.headcount):
                del self._pools[group.pool]

    def grant(self, group: GroupId) -> Grant:
        claim, pool = self._claims.get(group, Claim()), self._pools.get(group.pool)
        others = pool.headcount - claim.headcount if pool else 0
        share = self._shares.get(group, WorkerShare(0))
        cost = cost_of(claim.bid.cost, self.capacity) if claim.bid else NO_BUDGET
        is_tight = any(self._working[name] > self.capacity[name] for name in cost)
        return Grant(claim, share, self._room(group, claim), others, self._is_open, is_tight)

    def notify(self, acted: GroupId | None = None) -> None:
        """Wakes the groups that have more room than when they last acted."""
        if acted:
            claim = self._claims.get(acted, Claim())
            self._known.pop(acted, None)
            if claim.is_short or claim.wants_room:
                self._known[acted] = self.grant(acted)
        groups, self._to_check = self._to_check, {}
        for group in groups:
            # Compare with the grant that the group acted on. Comparing with the last one would let
            # two groups whose starts come to nothing wake each other for ever.
            if group in self._known and _is_better(self.grant(group), self._known[group]):
                del self._known[group]
                self._wakes[group]()

    def shortages(self, group: GroupId, amounts: Amounts) -> Iterator[str]:
        """Clauses that say who has what the group's next worker needs."""
        bids = ((claim.bid, self._shares.get(id)) for id, claim in self._claims.items())
        promised = total((bid.cost, share.workers) for bid, share in bids if bid and share)
        for name, amount in cost_of(amounts, self.capacity).items():
            limit = self.capacity[name]
            if amount > limit:
                whole = quantity(name, limit)
                yield f"one worker needs {quantity(name, amount)} {name}, and it has only {whole}"
            elif max(self.used[name], promised.get(name, 0)) + amount > limit:
                yield self._users(name, group)

    def _start_over(self, capacity: Amounts) -> None:
        self.capacity = capacity
        self.used_by_team.clear()
        for group, claim in self._claims.items():
            self._add_to_team(group, claim, 1)
        bids = [claim.bid for claim in self._claims.values() if claim.bid]
        self._budgeted = Counter(bid.pool for bid in bids if cost_of(bid.cost, capacity))
        self._to_divide |= dict.fromkeys(self._pools)
        self._divide()
        for group in self._claims:
            self._wakes[group]()

    def _is_contended(self) -> bool:
        return any(self._wished[name] > limit for name, limit in self.capacity.items())

    def _add(self, group: GroupId, pool: _Pool, claim: Claim, sign: int) -> None:
        pool.headcount += sign * claim.headcount
        self._add_to_team(group, claim, sign)
        for name, amount in claim.usage.amounts.items():
            self.used[name] += sign * amount
        if bid := claim.bid:
            pool.wished += sign * bid.wish
            self._budgeted[group.pool] += sign * bool(cost_of(bid.cost, self.capacity))
            for name, amount in bid.cost.items():
                self._wished[name] += sign * amount * bid.wish
                self._working[name] += sign * amount * bid.working

    def _add_to_team(self, group: GroupId, claim: Claim, sign: int) -> None:
        for name, amount in claim.usage.amounts.items():
            self.used_by_team[self._team(group), name] += sign * amount

    def _team(self, group: GroupId) -> str | None:
        return self._terms.get(group.pool, Terms()).team

    def _replace_bid(
        self, group: GroupId, pool: _Pool, claim: Claim, *, was_contended: bool
    ) -> None:
        if bid := claim.bid:
            pool.bids[group], pool.maximum = bid, claim.pool_maximum
        else:
            pool.bids.pop(group, None)
            self._shares.pop(group, None)
        if was_contended or pool.is_contended:
            self._to_divide[group.pool] = None
        if group.pool not in self._to_divide:
            self._shares |= {group: WorkerShare(bid.wish)} if bid else {}
            return
        if bid:  # Until the budget has been divided again, the group keeps its workers.
            kept = self._shares.get(group, WorkerShare(claim.usage.workers))
            self._shares[group] = kept._replace(workers=min(kept.workers, bid.wish))
        if (
            sum(len(self._pools[name].bids) for name in self._to_divide if name in self._pools)
            <= _FEW
        ):
            self._divide(group)
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_DELAY, self._divide)

    def _divide(self, asking: GroupId | None = None) -> None:
        self.close()
        names, self._to_divide, self._timer = self._to_divide, {}, None
        pools = {name: self._pools[name] for name in names if name in self._pools}
        bids = {group: bid for pool in pools.values() for group, bid in pool.bids.items()}
        had = {group: self._claims[group].usage.workers for group in bids}
        maximums = {name: pool.maximum for name, pool in pools.items() if len(pool.bids) > 1}
        for group, share in divide(self.capacity, bids, had, maximums, self._terms).items():
            before, self._shares[group] = self._shares.get(group), share
            if share != before and group != asking:
                self._wakes[group]()
        self._to_check |= self._waiting
        if asking is None:
            self.notify()

    def _missing(self, group: GroupId) -> int:
        return max(
            0, self._shares.get(group, WorkerShare(0)).workers - self._claims[group].usage.workers
        )

    def _rank(self, group: GroupId) -> tuple[bool, int]:
        bid, count = self._claims[group].bid, self._claims[group].usage.workers
        assert bid
        return count < min(bid.minimum, self._shares[group].workers), bid.priority

    def _room(self, group: GroupId, claim: Claim) -> int:
        cost = cost_of(claim.bid.cost, self.capacity) if claim.bid else NO_BUDGET
        if not (cost and self._is_open):
            return 0
        others = [each for each in self._waiting if each != group and self._missing(each)]

        def leaving_enough_for(counts: Mapping[GroupId, int]) -> int:
            bids = ((self._claims[each].bid, count) for each, count in counts.items())
            kept = total((bid.cost, count) for bid, count in bids if bid)
            free = {n: self.capacity[n] - self.used[n] - kept.get(n, 0) for n in cost}
            return times_within(free, cost)

        missing = {each: self._missing(each) for each in others}
        rank, team = self._rank(group), self._team(group)
        # A priority counts only within a team. Between teams, the guarantees come first.
        ahead = {e: missing[e] for e in others if self._team(e) == team and self._rank(e) > rank}
        owed = self._owed([*ahead, group, *(each for each in others if self._team(each) != team)])
        guaranteed = min(owed.pop(group, 0), leaving_enough_for(ahead))
        within_share = max(guaranteed, leaving_enough_for(owed | ahead))
        # Beyond its share, as for an update's surge, a group gets only what nobody is waiting for.
        return max(min(within_share, self._missing(group)), leaving_enough_for(missing))

    def _owed(self, groups: list[GroupId]) -> dict[GroupId, int]:
        """How many of each group's missing workers its team's guarantee pays for, in this order."""
        owed: dict[GroupId, int] = {}
        spent: dict[tuple[str | None, str], Decimal] = defaultdict(Decimal)
        for group in groups:
            bid, (team, guarantee, _) = (
                self._claims[group].bid,
                self._terms.get(group.pool, Terms()),
            )
            if bid and (cost := cost_of(bid.cost, guarantee)):
                left = {n: guarantee[n] - self.used_by_team[team, n] - spent[team, n] for n in cost}
                owed[group] = min(self._missing(group), times_within(left, cost))
                for name, amount in cost.items():
                    spent[team, name] += amount * owed[group]
        return owed

    def _users(self, name: str, asking: GroupId) -> str:
        def by_pool(part: Callable[[GroupId, Claim], Amounts]) -> Mapping[str, Decimal]:
            parts = ((id.pool, part(id, claim).get(name)) for id, claim in self._claims.items())
            team, terms = self._team(asking), self._terms
            return total(({seen_by(team, p, terms): amount}, 1) for p, amount in parts if amount)

        def due(id: GroupId, claim: Claim) -> Amounts:
            return total(
                [(claim.bid.cost, self._missing(id))] if claim.bid and id != asking else []
            )

        text = who_has(name, self.capacity, by_pool(lambda _, claim: claim.usage.amounts))
        draining = by_pool(lambda _, claim: claim.usage.draining)
        for verb, amounts in (("is draining", draining), ("is due to get", by_pool(due))):
            for pool, amount in sorted(amounts.items(), key=lambda item: -item[1])[:5]:
                text += f"; {pool} {verb} {quantity(name, amount)}"
        team, guarantee, _ = self._terms.get(asking.pool, Terms())
        if name in guarantee:
            text += f"; the budget of team {team} is {quantity(name, guarantee[name])}"
        return text


def _is_better(grant: Grant, known: Grant) -> bool:
    return grant.room > known.room or grant.others < known.others or grant.is_open > known.is_open


def _include(groups: dict[GroupId, None], group: GroupId, is_in: bool) -> None:
    if is_in:
        groups[group] = None
    else:
        groups.pop(group, None)
