"""What a group asks of the allocator."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ebbtide.model.budget import Amounts
from ebbtide.model.decision import Decision, Limit
from ebbtide.model.pool import PoolSettings
from ebbtide.model.worker import Worker, WorkerState
from ebbtide.scaling.allocation import Bid, BudgetUsage, total
from ebbtide.scaling.state import GroupState, Snapshot

_KEEPING = {Limit.DOWNSCALE_DELAY, Limit.STEP_INTERVAL, Limit.MAX_DOWNSCALE_STEP}


def bid_for(
    pool: str, settings: PoolSettings, decision: Decision, cost: Amounts, had: int | None = None
) -> Bid:
    """Under a budget, a delay keeps only the workers that the group `had`, and adds none."""
    wish, minimum = decision.desired, min(decision.bounds.minimum, decision.desired)
    demand = decision.demand
    if had is not None:
        wish = min(wish, max(undelayed(decision), had))
    party, weight = (demand.party, demand.weight) if demand else (None, 1)
    need = min(max(decision.wanted - (demand.optional if demand else 0), minimum), wish)
    return Bid(pool, cost, wish, minimum, settings.priority, settings.weight, party, weight, need)


def undelayed(decision: Decision) -> int:
    """The count without the workers that only a delay or a step limit keeps."""
    steps, desired = decision.adjustments, decision.desired
    if any(step.limit.is_by_operator for step in steps):
        return desired
    kept = [step.before for step in steps if step.limit in _KEEPING and step.before < step.after]
    return min(desired, max(min(kept, default=desired), decision.bounds.minimum))


def usage_of(state: GroupState, snapshot: Snapshot, starting: int = 0) -> BudgetUsage:
    workers = state.workers.values()
    staying = sum(not worker.instance.stopping for worker in workers)
    coming = max(starting, (state.view.requested or 0) - staying)
    draining = (worker for worker in workers if worker.state is WorkerState.DRAINING)
    return BudgetUsage(
        workers=len(workers) + coming,
        amounts=total([*_costs(workers, snapshot), (snapshot.amounts, coming)]),
        draining=total(_costs(draining, snapshot)),
    )


def assumed_usage(state: GroupState, snapshot: Snapshot) -> BudgetUsage:
    """Assumes that an earlier controller's workers run, until the backend can be reached."""
    versions = [snapshot.amounts, *snapshot.old_amounts.values()]
    largest = dict(sorted(pair for each in versions for pair in each.items()))
    return BudgetUsage(state.ordered, total([(largest, state.ordered)]))


def _costs(workers: Iterable[Worker], snapshot: Snapshot) -> Iterator[tuple[Amounts, int]]:
    """An old version's workers have what its profile gave them."""
    for revision, count in Counter(worker.instance.revision for worker in workers).items():
        is_old = snapshot.amounts and snapshot.view.revision not in (None, revision)
        yield (snapshot.old_amounts.get(revision) if is_old else None) or snapshot.amounts, count
