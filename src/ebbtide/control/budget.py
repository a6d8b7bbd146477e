"""The budget as it stands: each group's share of it, and what the workers have taken.

A share is what a group may want. It may start a worker only once the capacity is really free.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from ebbtide.control.batching import Batching
from ebbtide.model.budget import NO_BUDGET, Amounts, cost_of
from ebbtide.model.text import quantity
from ebbtide.model.worker import GroupId
from ebbtide.scaling.budget import Bid, divide, times_within, total, who_has


@dataclass(eq=False, slots=True)
class Account:
    """What the budget knows of one group."""

    group: GroupId
    wake: Callable[[], None]
    amounts: Amounts = NO_BUDGET
    """What a new worker takes, of every resource, so that the budget can change."""
    used: Amounts = NO_BUDGET
    """What its workers have, in any state, and those that were ordered."""
    count: int = 0
    """How many those are."""
    settled: Amounts = NO_BUDGET
    """`used`, when the others were last told of it."""
    draining: Amounts = NO_BUDGET
    bid: Bid | None = None
    share: int = 0

    @property
    def missing(self) -> int:
        return max(0, self.share - self.count) if self.bid else 0

    @property
    def rank(self) -> tuple[bool, int]:
        assert self.bid
        return self.count < min(self.bid.minimum, self.share), self.bid.priority


class Budget:
    def __init__(self) -> None:
        self.capacity = NO_BUDGET
        self.used: dict[str, Decimal] = defaultdict(Decimal)
        self.is_open = False
        self._accounts: dict[GroupId, Account] = {}
        self._bidders: dict[GroupId, Account] = {}
        self._wished: dict[str, Decimal] = defaultdict(Decimal)
        self._is_contended = False
        self._waiting: dict[GroupId, Account] = {}
        self._batching = Batching(self._divide)

    def configure(self, capacity: Amounts) -> None:
        """Nobody starts a worker until `open`: there may be pools whose workers are uncounted."""
        self.is_open = False
        if capacity != self.capacity:
            self.capacity = capacity
            for account in self._accounts.values():
                if bid := account.bid:
                    cost = cost_of(account.amounts, capacity)
                    self._replace_bid(account, bid._replace(cost=cost) if cost else None)
                account.wake()
            self._divide()

    def open(self) -> None:
        self.is_open = True
        self._wake_waiting()

    def close(self) -> None:
        self._batching.cancel()

    def join(self, account: Account) -> None:
        self._accounts[account.group] = account

    def leave(self, account: Account) -> None:
        self.spend(account, NO_BUDGET, 0)
        self.settle(account)
        self.ask(account, None)
        self._waiting.pop(account.group, None)
        self._accounts.pop(account.group, None)

    def ask(self, account: Account, bid: Bid | None) -> None:
        """Sets its share, and wakes the others whose shares change."""
        bid = bid if bid and bid.wish else None
        if bid == account.bid:
            return
        self._replace_bid(account, bid)
        fits = all(self._wished[name] <= limit for name, limit in self.capacity.items())
        if fits and not self._is_contended:
            account.share = bid.wish if bid else 0
        elif not self._batching.puts_off(len(self._bidders)):
            self._divide(account)
        self._wake_waiting(account)  # Less may be kept for it.

    def spend(self, account: Account, used: Amounts, count: int) -> None:
        before, account.used, account.count = account.used, used, count
        for name in before.keys() | used.keys():
            self.used[name] += used.get(name, 0) - before.get(name, 0)

    def settle(self, account: Account) -> None:
        """Wakes those that wait, if it has less than when it last settled.

        Not after each `spend`: two groups whose orders fail would wake each other for ever.
        """
        before, account.settled = account.settled, account.used
        if any(account.used.get(name, 0) < before.get(name, 0) for name in self.capacity):
            self._wake_waiting(account)

    def room(self, account: Account) -> int:
        """How many more workers it may order."""
        if not self.is_open or account.bid is None:
            return 0
        cost = account.bid.cost
        free = {name: self.capacity[name] - self.used[name] for name in cost}
        others = [a for a in self._waiting.values() if a is not account and a.missing]

        def leaving_enough_for(accounts: list[Account]) -> int:
            kept = total((each.amounts, each.missing) for each in accounts)
            return times_within({name: free[name] - kept.get(name, 0) for name in free}, cost)

        within_share = leaving_enough_for([each for each in others if each.rank > account.rank])
        # Beyond its share, as for an update's surge, it gets only what nobody is waiting for.
        return max(min(within_share, account.missing), leaving_enough_for(others))

    def wait(self, account: Account, *, for_room: bool) -> None:
        if for_room:
            self._waiting[account.group] = account
        elif self._waiting.pop(account.group, None):
            self._wake_waiting()

    def is_waiting(self, account: Account) -> bool:
        return account.group in self._waiting

    def shortages(self, account: Account) -> Iterator[str]:
        """Clauses that say who has what the group's next worker needs."""
        cost = cost_of(account.amounts, self.capacity)
        promised = total((each.amounts, each.share) for each in self._bidders.values())
        for name, amount in cost.items():
            limit = self.capacity[name]
            if amount > limit:
                whole = quantity(name, limit)
                yield f"one worker needs {quantity(name, amount)} {name}, and it has only {whole}"
            elif max(self.used[name], promised.get(name, 0)) + amount > limit:
                yield self._users(name, account)

    def _users(self, name: str, asking: Account) -> str:
        def by_pool(part: Callable[[Account], Decimal]) -> Mapping[str, Decimal]:
            parts = (({a.group.pool: part(a)}, 1) for a in self._accounts.values() if part(a))
            return total(parts)

        none = Decimal(0)
        text = who_has(name, self.capacity, by_pool(lambda each: each.used.get(name, none)))
        draining = by_pool(lambda each: each.draining.get(name, none))
        owed = by_pool(
            lambda each: each.amounts.get(name, none) * each.missing * (each is not asking)
        )
        for verb, amounts in (("is draining", draining), ("is due to get", owed)):
            for pool, amount in sorted(amounts.items(), key=lambda item: -item[1])[:5]:
                text += f"; {pool} {verb} {quantity(name, amount)}"
        return text

    def _replace_bid(self, account: Account, bid: Bid | None) -> None:
        for sign, each in ((-1, account.bid), (1, bid)):
            for name, amount in total([(each.cost, each.wish)] if each else []).items():
                self._wished[name] += sign * amount
        # Until the next division it keeps what it has.
        kept = account.share if account.bid else account.count
        account.bid, account.share = bid, min(kept, bid.wish if bid else 0)
        if bid:
            self._bidders[account.group] = account
        else:
            self._bidders.pop(account.group, None)

    def _divide(self, asking: Account | None = None) -> None:
        self._batching.cancel()
        bids = {group: each.bid for group, each in self._bidders.items() if each.bid}
        had = {group: each.count for group, each in self._bidders.items()}
        shares = divide(self.capacity, bids, had)
        self._is_contended = any(shares[group] < bid.wish for group, bid in bids.items())
        for group, share in shares.items():
            account = self._bidders[group]
            if share != account.share:
                account.share = share
                if account is not asking:
                    account.wake()
        self._wake_waiting(asking)

    def _wake_waiting(self, but: Account | None = None) -> None:
        for account in self._waiting.values():
            if account is not but:
                account.wake()
