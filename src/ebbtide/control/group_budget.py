"""One group's side of the budget: what it asks for, and what its workers have taken."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from ebbtide.control.budget import Account, Budget
from ebbtide.control.versions import Versions
from ebbtide.control.workforce import Workforce
from ebbtide.model.budget import NO_BUDGET, Amounts, amounts_of, cost_of
from ebbtide.model.decision import Decision, Limit
from ebbtide.model.kind import GroupSpec
from ebbtide.model.pool import PoolSettings
from ebbtide.model.worker import Worker, WorkerState
from ebbtide.scaling.budget import bid_for, total
from ebbtide.scaling.resize import Allowance
from ebbtide.store.state import SavedGroup


class GroupBudget:
    def __init__(
        self,
        budget: Budget,
        workforce: Workforce,
        versions: Versions,
        saved: SavedGroup,
        wake: Callable[[], None],
    ) -> None:
        self._budget = budget
        self._workforce = workforce
        self._versions = versions
        self._account = Account(workforce.group, wake)
        self._has_a_share = False
        self._remembered: int | None = max(len(saved.workers), saved.desired or 0)
        budget.join(self._account)

    @property
    def cut_to(self) -> int | None:
        """Its share, if that is less than it asked for.

        Never cached: a pool's groups would pass an outdated share back and forth for ever.
        """
        account = self._account
        return account.share if account.bid and account.share < account.bid.wish else None

    @property
    def is_waiting(self) -> bool:
        """For capacity that is its due, or for a surge."""
        return self._budget.is_waiting(self._account)

    def configure(self, spec: GroupSpec) -> None:
        self._account.amounts = NO_BUDGET if spec.supporting else amounts_of(spec.template.profile)
        if self._remembered is not None and not self._workforce.view.fresh:
            # Its workers may well be running, though its backend is out of reach.
            versions = [
                self._account.amounts,
                *self._versions.all_amounts(self._account.group.name),
            ]
            largest = dict(sorted(pair for each in versions for pair in each.items()))
            used = total([(largest, 0 if spec.supporting else self._remembered)])
            self._budget.spend(self._account, used, self._remembered)
            self._budget.settle(self._account)
        elif self._remembered is not None:
            self.report(0)

    def close(self) -> None:
        self._budget.leave(self._account)

    def limit(self, settings: PoolSettings, decision: Decision) -> Decision:
        account, bid = self._account, None
        if cost := cost_of(account.amounts, self._budget.capacity):
            # Even a share of 0. Going by its draining workers, it would bid for them again.
            had = account.share if self._has_a_share else account.count
            bid = bid_for(account.group.pool, settings, decision, cost, had)
        self._has_a_share = bid is not None
        self._budget.ask(account, bid)
        return decision.lowered(Limit.BUDGET, account.share) if bid else decision

    def allowance(self) -> Allowance | None:
        """None if the budget does not limit the group. Call `report` next, awaiting nothing."""
        if not cost_of(self._account.amounts, self._budget.capacity):
            return None
        self._measure(0)
        account, workers = self._account, self._workforce.workers
        room = self._budget.room(account) + account.count - len(workers)
        as_new = total([(account.amounts, account.count)])
        is_larger = any(account.used.get(n, 0) > as_new.get(n, 0) for n in self._budget.capacity)
        return Allowance(room, is_larger, may_grow=not self._budget.is_open)

    def report(self, starting: int) -> None:
        """Takes note of the workers that there are, and of those that are about to be ordered."""
        self._measure(starting)
        self._budget.settle(self._account)

    def wait(self, *, for_room: bool) -> None:
        self._budget.wait(self._account, for_room=for_room)

    def shortages(self) -> list[str]:
        is_short = self.cut_to is not None or self.is_waiting
        return list(self._budget.shortages(self._account)) if is_short else []

    def _measure(self, starting: int) -> None:
        workforce, account = self._workforce, self._account
        if not workforce.view.fresh:
            return
        self._remembered = None
        workers = workforce.workers
        staying = sum(not worker.instance.stopping for worker in workers)
        coming = max(starting, (workforce.view.requested or 0) - staying)
        used = total([*self._costs(workers), (account.amounts, coming)])
        account.draining = total(self._costs(w for w in workers if w.state is WorkerState.DRAINING))
        self._budget.spend(account, used, len(workers) + coming)

    def _costs(self, workers: Iterable[Worker]) -> Iterator[tuple[Amounts, int]]:
        """An old version's workers have what its profile gave them."""
        account = self._account
        for revision, count in Counter(worker.instance.revision for worker in workers).items():
            is_old = account.amounts and self._workforce.view.revision not in (None, revision)
            old = self._versions.amounts(account.group.name, revision) if is_old else None
            yield old or account.amounts, count
