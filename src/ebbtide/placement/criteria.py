"""A preset or a policy, reduced to the data that the planner works from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ebbtide.placement.interface import Domain, Limits, Plugin
from ebbtide.placement.policy import Descheduler, DeschedulerPolicy, Scheduler, SchedulerPolicy
from ebbtide.support.text import listing

# This exceeds any count of vreplicas, so each level of a preset outranks all below it.
_RANK = 2**24
_IN_ORDER = {Domain.ZONE: _RANK**2, Domain.NODE: _RANK, Domain.WORKER: 1}


@dataclass(frozen=True, slots=True)
class Criteria:
    summary: str
    predicates: tuple[tuple[str, Plugin], ...] = ()
    priorities: tuple[tuple[str, Plugin, int], ...] = ()
    spread: Mapping[Domain, int] = field(default_factory=dict)
    """The cost of each vreplica that the tenant already has in a domain."""
    max_skew: Mapping[Domain, int] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    scales_by: Domain | None = None

    @property
    def bounds(self) -> dict[Domain, int]:
        """Every bound on skew, whether from a priority or a predicate."""
        bounds = dict(self.max_skew)
        if strict := self.limits.worker_skew:
            bounds[Domain.WORKER] = min(strict, bounds.get(Domain.WORKER, strict))
        return bounds


# Ties go to the lowest ordinal when adding and the highest when removing, which is all of `pack`.
_SCHEDULERS = {
    "spread": Criteria(
        "spread, which balances zones, then prefers distinct nodes and workers, then low ordinals",
        spread=_IN_ORDER,
        max_skew={Domain.ZONE: 1},
        scales_by=Domain.ZONE,
    ),
    "pack": Criteria("pack, which fills the lowest ordinals first"),
}
_DESCHEDULERS = {"spread": Criteria("spread", spread=_IN_ORDER), "pack": Criteria("pack")}


def scheduling(scheduler: Scheduler) -> Criteria:
    return _SCHEDULERS[scheduler] if isinstance(scheduler, str) else _reduce(scheduler)


def descheduling(descheduler: Descheduler | None, scheduler: Criteria) -> Criteria:
    """Without a descheduler, removal keeps tenants spread if the scheduler spreads at all."""
    if descheduler is None:
        descheduler = "spread" if scheduler.spread or scheduler.bounds else "pack"
    return _DESCHEDULERS[descheduler] if isinstance(descheduler, str) else _reduce(descheduler)


def _reduce(policy: SchedulerPolicy | DeschedulerPolicy) -> Criteria:
    predicates = tuple((entry.name, entry.plugin()) for entry in policy.predicates)
    priorities = tuple((e.name, e.plugin(), e.weight) for e in policy.priorities if e.weight)
    weights: dict[Domain, int] = {}
    max_skew: dict[Domain, int] = {}
    for _, plugin, weight in priorities:
        if spread := plugin.spread():
            weights[spread.over] = weights.get(spread.over, 0) + weight
            if bound := _tightest([spread.max_skew, max_skew.get(spread.over)]):
                max_skew[spread.over] = bound
    limits = [plugin.limits() for _, plugin in predicates]
    filters = listing(name for name, _ in predicates) or "capacity alone"
    ranks = listing(f"{name} (weight {weight})" for name, _, weight in priorities) or "ordinal"
    return Criteria(
        summary=f"a policy that filters by {filters} and ranks by {ranks}",
        predicates=predicates,
        priorities=priorities,
        spread=weights,
        max_skew=max_skew,
        limits=Limits(
            workers=_tightest(each.workers for each in limits),
            worker_skew=_tightest(each.worker_skew for each in limits),
        ),
        scales_by=next((over for over in (Domain.NODE, Domain.ZONE) if over in weights), None),
    )


def _tightest(bounds: Iterable[int | None]) -> int | None:
    return min(filter(None, bounds), default=None)
