"""The file's `budget`, and whether the pools can live within it."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from ebbtide.config.checking import Checker
from ebbtide.config.tree import Part, shown
from ebbtide.model.budget import Amounts, amounts_of, cost_of
from ebbtide.model.kind import PoolSpec
from ebbtide.model.profile import Profile
from ebbtide.scaling.allocation import total
from ebbtide.scaling.schedule import bounds_at
from ebbtide.support.text import closest, listing, quantity

# Schedules are checked from a fixed date, so that a file that loads today also loads tomorrow.
_FROM = datetime(2028, 1, 1, tzinfo=UTC).timestamp()
_YEAR = 366 * 86400
_MAX_EDGES = 2000
"""How many changes of the schedules are looked through."""


def check_budget(
    capacity: Amounts,
    part: Part,
    pools: Sequence[tuple[PoolSpec, Part]],
    profiles: Sequence[Profile],
    checker: Checker,
) -> None:
    named = {name for profile in (None, *profiles) for name in amounts_of(profile)}
    for name in [name for name in capacity if name not in named]:
        limit = part.find([name])
        if meant := closest(name, {"memory", *named} - capacity.keys()):
            checker.report(
                limit, f"is in no profile, so it would cap nothing; did you mean {meant!r}?"
            )
        else:  # A program may bring a profile of its own.
            checker.problems.warn(limit.at, f"no profile has {shown(name)}, so it caps nothing yet")
    for pool, where in pools:
        cost = cost_of(amounts_of(pool.template.profile), capacity)
        if cost or pool.settings.chooses_profiles:
            with checker.reporting(where, type(pool.backend_settings)):
                pool.backend_settings.check_budget()
        for name in [name for name, amount in cost.items() if amount > capacity[name]]:
            message = (
                f"no worker of {where.subject} can start: one needs more {name} than the budget"
            )
            checker.problems.warn(where.at, message)
        if "memory" in capacity and "memory" in named and "memory" not in cost:
            message = f"{where.subject} has no profile with 'memory', so its memory is not counted"
            if not pool.settings.chooses_profiles:
                checker.problems.warn(where.at, message)
    for name in capacity:
        if problem := _excess(name, capacity[name], [pool for pool, _ in pools]):
            checker.report(part.find([name]), problem)


def _excess(resource: str, limit: Decimal, pools: Sequence[PoolSpec]) -> str | None:
    costs = {pool.name: amounts_of(pool.template.profile).get(resource, 0) for pool in pools}
    pools = [pool for pool in pools if costs[pool.name]]
    if sum(costs[pool.name] * _highest_minimum(pool) for pool in pools) <= limit:
        return None
    for time, minimums in _minimums(pools):
        needs = total(({name: Decimal(costs[name])}, count) for name, count in minimums.items())
        if (needed := sum(needs.values(), Decimal(0))) > limit:
            who = listing(f"{name} {quantity(resource, need)}" for name, need in needs.items())
            when = f" on {datetime.fromtimestamp(time, UTC):%A %d %B at %H:%M} UTC"
            scheduled = any(pool.schedules and pool.name in needs for pool in pools)
            return (
                f"is less than the {quantity(resource, needed)} that the minimums need"
                f"{when * scheduled} ({who}); raise it, or lower a 'min_replicas'"
            )
    return None


def _highest_minimum(pool: PoolSpec) -> int:
    return max([pool.settings.min_replicas, *(rule.min_replicas or 0 for rule in pool.schedules)])


def _minimums(pools: Sequence[PoolSpec]) -> Iterator[tuple[float, Mapping[str, int]]]:
    """Yields the minimums at each change in a year, since schedules may never overlap."""
    minimums: dict[str, int] = {}
    edges = [(_FROM, index) for index in range(len(pools))]
    for _ in range(len(pools) + _MAX_EDGES):
        if not edges:
            return
        time, index = heapq.heappop(edges)
        pool, settings = pools[index], pools[index].settings
        bounds = bounds_at(settings.min_replicas, settings.max_replicas, pool.schedules, time)
        minimums[pool.name] = bounds.lowest
        if bounds.until is not None and bounds.until < _FROM + _YEAR:
            heapq.heappush(edges, (bounds.until, index))
        if not edges or edges[0][0] > time:
            yield time, minimums
