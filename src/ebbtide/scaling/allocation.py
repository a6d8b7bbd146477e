"""Dividing workers among groups, within each pool's maximum and the budget that all pools share.

Workers are handed out one at a time. Minimums come first, then pools by priority, and among equals
the pool with the lowest dominant share for its weight. Within a pool, parties take turns by weight.

With teams, each first gets what its guarantee pays for. The rest is lent, a worker at a time, to
the team that has borrowed least for its weight. Minimums and priorities count only within a team.

Workers that a pool only keeps idle come after every pool's work, unless a guarantee pays for them.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from decimal import Decimal
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

from ebbtide.model.budget import NO_BUDGET, Amounts, cost_of, is_device, resource_of
from ebbtide.model.decision import Limit
from ebbtide.model.team import TeamSettings
from ebbtide.support.text import listing, quantity

K = TypeVar("K", bound=Hashable)


class Bid(NamedTuple):
    """How many workers one group asks for, and on what terms."""

    pool: str
    cost: Amounts
    """What one worker takes of every resource, whether or not the budget limits it."""
    wish: int
    minimum: int = 0
    priority: int = 0
    weight: float = 1
    """The pool's weight, which its groups have between them."""
    party: str | None = None
    """Within the pool, the groups of one party take their turns as one."""
    party_weight: int = 1
    need: int | None = None
    """The part of the wish for which there is work. The rest is kept in case more comes."""
    stuck_at: int | None = None
    """The group cannot start more than this, so it reserves no more of its pool's maximum."""
    idle: int = 0
    """The part of the wish that is idle workers, which only a delay keeps."""
    lingering: int = 0
    """More idle workers, whose work has only just ended. They give way to no lower priority."""

    @property
    def reserved(self) -> int:
        return self.wish if self.stuck_at is None else min(self.wish, self.stuck_at)

    @property
    def working(self) -> int:
        return self.wish - self.idle - self.lingering


class Terms(NamedTuple):
    """A team's guarantee and weight. The pools that have no team count as one more team."""

    team: str | None = None
    guarantee: Amounts = NO_BUDGET
    weight: float = 1


def terms_of(
    owners: Mapping[str, str | None], teams: Mapping[str, TeamSettings]
) -> dict[str, Terms]:
    """The terms of each pool that has a team."""
    declared = {name: Terms(name, team.guarantee, team.weight) for name, team in teams.items()}
    return {pool: declared.get(team) or Terms(team) for pool, team in owners.items() if team}


class WorkerShare(NamedTuple):
    workers: int
    limit: Limit = Limit.SHARE
    """What keeps the count below the wish, if anything does."""


class BudgetUsage(NamedTuple):
    """What a group's workers have in any state, with those that have been ordered."""

    workers: int = 0
    amounts: Amounts = NO_BUDGET
    draining: Amounts = NO_BUDGET


class Claim(NamedTuple):
    """All that the allocator knows of a group."""

    bid: Bid | None = None
    pool_maximum: int = 0
    usage: BudgetUsage = BudgetUsage()
    headcount: int = 0
    """The workers that count towards the pool's maximum at this moment."""
    is_short: bool = False
    """The group has fewer up-to-date workers than it has decided on."""
    wants_room: bool = False
    """The group would start more workers if the budget had the capacity free."""


class Grant(NamedTuple):
    """The allocator's answer to a claim."""

    claim: Claim = Claim()
    share: WorkerShare = WorkerShare(0)
    """How many workers the group may want. It may start one only once there is room."""
    room: int = 0
    """How many more workers the budget's free capacity pays for."""
    others: int = 0
    """The headcount of the pool's other groups."""
    is_open: bool = True
    """False while a file is being applied, whose pools may have workers that are not counted."""
    is_tight: bool = False
    """The groups' work needs more than there is of something that this group's workers take."""


def divide(
    capacity: Amounts,
    bids: Mapping[K, Bid],
    had: Mapping[K, int] | None = None,
    maximums: Mapping[str, int] | None = None,
    terms: Mapping[str, Terms] | None = None,
) -> dict[K, WorkerShare]:
    """Divides the workers. A tie goes to whoever `had` the worker, so equals do not swap.

    `maximums` and `terms` are by pool.
    """
    free, had, maximums = dict(capacity), had or {}, maximums or {}
    teams: dict[str | None, _Team[K]] = {}
    pools: dict[str, _Bidder[K]] = {}
    for key, bid in _by_priority(bids, terms or {}):
        its_terms = (terms or {}).get(bid.pool, Terms())
        if its_terms.team not in teams:
            teams[its_terms.team] = _Team(its_terms, capacity, free)
        team = teams[its_terms.team]
        if bid.pool not in pools:
            pools[bid.pool] = _Bidder(capacity, team.pay, had, bid.weight, maximums.get(bid.pool))
            team.ranks[bid.priority].append(pools[bid.pool])
        pools[bid.pool].add(key, bid)
        team.bids.append(bid)

    if guaranteed := [team for team in teams.values() if team.terms.guarantee]:
        # A group that a guarantee pays for must not thereby take its pool's whole maximum.
        sharing = {key: bid for key, bid in bids.items() if bid.pool in maximums}
        ceilings = {k: s.workers for k, s in divide(NO_BUDGET, sharing, had, maximums).items()}
        reserved = total((team.reservation(), 1) for team in guaranteed)
        unreserved = {name: limit - reserved.get(name, 0) for name, limit in capacity.items()}
        _take_turns(team.within_guarantee(unreserved, ceilings) for team in guaranteed)
    if None in teams:  # The administrator set these minimums, unlike those of a team's pools.
        _take_turns([teams[None].turns(_Bidder[K].minimums)])
    _take_turns(team.turns(_Bidder[K].minimums, _Bidder[K].work) for team in teams.values())
    _take_turns(team.turns(_Bidder[K].idlers) for team in teams.values())
    return {key: pools[bid.pool].share(key) for key, bid in bids.items()}


def _by_priority(bids: Mapping[K, Bid], terms: Mapping[str, Terms]) -> Iterator[tuple[K, Bid]]:
    """The bids. Lingering workers count as working if their team has a bid of lower priority.

    Otherwise a gap between two requests would lose a service its worker to an hour's batch job.
    """
    teams = {key: terms.get(bid.pool, Terms()).team for key, bid in bids.items()}
    lowest: dict[str | None, int] = {}
    for key, bid in bids.items():
        lowest[teams[key]] = min(bid.priority, lowest.get(teams[key], bid.priority))
    for key, bid in bids.items():
        yield key, bid._replace(lingering=0) if bid.priority > lowest[teams[key]] else bid


def times_within(free: Amounts, cost: Amounts) -> int:
    return max(0, min(int(free[name] // amount) for name, amount in cost.items()))


def total(parts: Iterable[tuple[Amounts, int]]) -> dict[str, Decimal]:
    """The sum of the costs, each multiplied by its count of workers."""
    sums: dict[str, Decimal] = defaultdict(Decimal)
    for cost, count in parts:
        for name, amount in cost.items() if count else ():
            sums[name] += amount * count
    return dict(sums)


def who_has(resource: str, capacity: Amounts, by_pool: Mapping[str, Decimal]) -> str:
    """A clause that says which pools or teams have how much of a resource."""
    most_first = sorted(by_pool.items(), key=lambda item: -item[1])
    users = [f"{pool} has {quantity(resource, amount)}" for pool, amount in most_first if amount]
    whole = quantity(resource, capacity[resource])
    whose = "this machine's" if is_device(resource) else "the budget's"
    return f"of {whose} {whole} {resource_of(resource)}, {listing(users) or 'none is in use'}"


def seen_by(team: str | None, pool: str, terms: Mapping[str, Terms]) -> str:
    """What a pool is called to a team, which must not learn the names of another's pools."""
    owner = terms.get(pool, Terms()).team
    return pool if owner == team else f"team {owner}" if owner else "the administrator"


_Turns = Iterator[tuple[float, ...]]
"""Yields a place in the queue. When resumed, it takes one worker if that still fits."""


class _Team(Generic[K]):
    """Owns one team's pools, and what they have been given so far."""

    def __init__(self, terms: Terms, capacity: Amounts, free: dict[str, Decimal]) -> None:
        self.terms = terms
        self.bids: list[Bid] = []
        self.ranks: dict[int, list[_Bidder[K]]] = defaultdict(list)
        """The pools by priority."""
        self._capacity = capacity
        self._free = free
        self._taken: dict[str, Decimal] = defaultdict(Decimal)
        self._borrowed = 0.0
        self._unreserved: dict[str, Decimal] | None = None
        """While the guarantees are served, the capacity that none of them needs."""

    def reservation(self) -> Amounts:
        """The part of the guarantee for which the team has a use."""
        wished = total((bid.cost, bid.reserved) for bid in self.bids)
        return {n: min(part, wished[n]) for n, part in self.terms.guarantee.items() if n in wished}

    def within_guarantee(self, unreserved: dict[str, Decimal], ceilings: Mapping[K, int]) -> _Turns:
        self._unreserved = unreserved
        yield from self.turns(
            lambda pool: pool.minimums(ceilings),
            lambda pool: pool.reservations(ceilings),
            lambda pool: pool.idlers(ceilings),
        )
        self._unreserved = None
        for pool in chain.from_iterable(self.ranks.values()):
            pool.may_borrow()

    def turns(self, *rounds: "Callable[[_Bidder[K]], _Turns]") -> _Turns:
        for turns_of in rounds:
            for priority in sorted(self.ranks, reverse=True):
                for *_, is_new in heapq.merge(*map(turns_of, self.ranks[priority])):
                    yield self._borrowed, -self.terms.weight, is_new

    def pay(self, cost: Amounts) -> bool:
        """Pays for one worker, if it fits."""
        (_, guarantee, weight), unreserved = self.terms, self._unreserved
        if any(self._free[name] < amount for name, amount in cost.items()):
            return False
        if unreserved is not None:
            # A guarantee of GPUs also brings their workers' cores, but not another team's.
            extra = {name: amount for name, amount in cost.items() if name not in guarantee}
            left = unreserved | {name: part - self._taken[name] for name, part in guarantee.items()}
            if extra == cost or any(left[name] < amount for name, amount in cost.items()):
                return False
            for name, amount in extra.items():
                unreserved[name] -= amount
        for name, amount in cost.items():
            self._free[name] -= amount
            self._taken[name] += amount
            borrowed = self._taken[name] - guarantee.get(name, 0)
            self._borrowed = max(self._borrowed, _share(borrowed, self._capacity[name], weight))
        return True


class _Bidder(Generic[K]):
    """Owns one pool's bids, and what they have been given so far."""

    def __init__(
        self,
        capacity: Amounts,
        pay: Callable[[Amounts], bool],
        had: Mapping[K, int],
        weight: float,
        maximum: int | None,
    ) -> None:
        self._capacity = capacity
        self._pay = pay
        self._had = had
        self._weight = weight
        self._left = maximum
        self._bids: dict[K, Bid] = {}
        self._parties: dict[Hashable, list[K]] = defaultdict(list)
        self._counts: dict[K, int] = {}
        self._unaffordable: set[K] = set()
        self._capped: set[K] = set()
        """The groups that the pool's maximum has cut short."""
        self._taken: dict[str, Decimal] = defaultdict(Decimal)
        self._dominant = 0.0

    def add(self, key: K, bid: Bid) -> None:
        self._bids[key] = bid._replace(cost=cost_of(bid.cost, self._capacity))
        self._parties[bid.party or (key,)].append(key)
        self._counts[key] = 0

    def share(self, key: K) -> WorkerShare:
        return WorkerShare(
            self._counts[key], Limit.BUDGET if key in self._unaffordable else Limit.SHARE
        )

    def minimums(self, ceilings: Mapping[K, int] | None = None) -> _Turns:
        return self._fill(lambda bid: min(bid.minimum, bid.reserved), ceilings)

    def reservations(self, ceilings: Mapping[K, int] | None = None) -> _Turns:
        yield from self._fill(lambda bid: min(bid.need or 0, _at_work(bid)), ceilings)
        yield from self._fill(_at_work, ceilings)

    def idlers(self, ceilings: Mapping[K, int] | None = None) -> _Turns:
        return self._fill(lambda bid: bid.reserved, ceilings)

    def may_borrow(self) -> None:
        """What a guarantee could not pay for is tried again."""
        self._unaffordable.clear()

    def work(self) -> _Turns:
        yield from self.reservations()
        # A stuck group goes on trying in whatever room its pool's other groups leave.
        left, self._left = self._left, None
        self._capped = {key for key, bid in self._bids.items() if self._counts[key] < _at_work(bid)}
        yield from self._fill(lambda bid: bid.working)
        self._left = left

    def _fill(
        self, limit_of: Callable[[Bid], int], ceilings: Mapping[K, int] | None = None
    ) -> _Turns:
        def is_open(key: K) -> bool:
            if ceilings and key in ceilings and self._counts[key] >= ceilings[key]:
                return False
            is_out = key in self._unaffordable or key in self._capped
            return not is_out and self._counts[key] < limit_of(self._bids[key])

        for key in self._in_turn(is_open):
            if self._left == 0:
                return
            cost = self._bids[key].cost
            if cost:
                yield self._dominant, -self._weight, self._counts[key] >= self._had.get(key, 0)
            if self._pay(cost):
                self._take(key)
            else:
                self._unaffordable.add(key)

    def _in_turn(self, is_open: Callable[[K], bool]) -> Iterator[K]:
        """Whoever has least for their weight is next, so each gets one before any gets two."""
        parties = []
        for order, keys in enumerate(self._parties.values()):
            members = [(self._counts[key], n, key) for n, key in enumerate(keys) if is_open(key)]
            weight = max(self._bids[key].party_weight for key in keys)
            count = sum(self._counts[key] for key in keys)
            heapq.heapify(members)
            parties += [(count / weight, -weight, order, count, members)] if members else []
        heapq.heapify(parties)
        while parties:
            _, rank, order, count, members = heapq.heappop(parties)
            before, number, key = heapq.heappop(members)
            yield key
            count += self._counts[key] - before
            if is_open(key):
                heapq.heappush(members, (self._counts[key], number, key))
            if members:
                heapq.heappush(parties, (count / -rank, rank, order, count, members))

    def _take(self, key: K) -> None:
        self._counts[key] += 1
        self._left = None if self._left is None else self._left - 1
        for name, amount in self._bids[key].cost.items():
            self._taken[name] += amount
            part = _share(self._taken[name], self._capacity[name], self._weight)
            self._dominant = max(self._dominant, part)


def _at_work(bid: Bid) -> int:
    return min(bid.working, bid.reserved)


def _share(amount: Decimal, capacity: Decimal, weight: float) -> float:
    # Round the share, or 3/7 at a weight of 3 would not tie with 1/7.
    return float(f"{float(amount) / float(capacity) / weight:.12g}")


def _take_turns(queues: Iterable[_Turns]) -> None:
    """The queue with the lowest place has the next turn."""
    for _ in heapq.merge(*queues):
        pass
