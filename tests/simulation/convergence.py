"""Once the faults have ended, all work gets done and each pool comes to rest at the right size."""

import asyncio
import math
from collections import Counter

from tests.simulation.invariants import require
from tests.simulation.schedule import PROFILES

TIMEOUT = 900.0
"""A proxy that fell silent holds its workers for 10 minutes."""
AT_REST = 2.0
STUCK = 20.0


async def converge(world):
    """A file may leave too little room for the work. Then it is given more, and must finish."""
    deadline, before, since = world.loop.now + TIMEOUT, None, 0.0
    while True:
        await asyncio.sleep(2)
        now, gaps = world.loop.now, list(_gaps(world))
        for worker in (each for model in world.models.values() for each in model.workers()):
            is_overdue = worker.drain_timer and worker.drain_timer.is_overdue
            require(world, not is_overdue, "timeout", f"{worker} has outlasted drain_timeout")
        if gaps != before:
            before, since = gaps, now
        if not gaps and now - since >= AT_REST:
            return
        require(world, now < deadline, "converges", "; ".join(gaps))
        if gaps and now - since >= STUCK and _is_cramped(world):
            world.reload(world.file.roomy())
            since = now


def _gaps(world):
    if not world.host.serves:
        yield "no controller runs"
        return
    for name, model in world.models.items():
        workers = model.workers()
        if (pool := world.file.pools.get(name)) is None:
            if workers or name in world.host.controller.pools:
                yield f"pool {name} has left the file, and is still there with {workers}"
            continue
        yield from model.unfinished()
        if (operator := world.operators[name]).is_waiting:
            yield f"{operator} has had no answer"
        for worker in workers:
            if not worker.ready or worker.stopping:
                yield f"{worker} is not ready"
            elif worker.template.env["VERSION"] != str(model.rolled_back_to or pool.version):
                yield f"{worker} is of the wrong version"
            elif worker.group.name == "default" and worker.takes != PROFILES[pool.profile]:
                yield f"{worker} has an old profile"
        count, due = len(_proper(model)), _due(world, pool)
        if count > due or (count < due and _could_grow(world, pool)):
            yield f"pool {name} has {count} workers, and not {due}"
    if any(amount < 0 for amount in _free(world).values()):
        yield "the budget is exceeded"


def _proper(model):
    return [worker for worker in model.workers() if worker.group.name != "scheduler"]


def _due(world, pool):
    minimum, maximum = pool.bounds(world.wall())
    model = world.models[pool.name]
    unpaused = min(max(model.wanted(), minimum), maximum)
    return world.operators[pool.name].due(unpaused, running=len(_proper(model)))


def _free(world):
    used = sum((w.takes for model in world.models.values() for w in _proper(model)), Counter())
    return {name: limit - used[name] for name, limit in world.file.budget.items()}


def _could_grow(world, pool):
    """With what is free, and what others have that it comes before."""
    free, wall = Counter(_free(world)), world.wall()
    if world.file.in_teams():
        return _team_could_grow(world, pool)
    lacks_minimum = len(_proper(world.models[pool.name])) < pool.bounds(wall)[0]
    for other in world.file.pools.values():
        if other is not pool and (lacks_minimum or other.priority < pool.priority):
            for worker in _proper(world.models[other.name])[other.bounds(wall)[0] :]:
                free.update(worker.takes)
    needs = PROFILES[pool.profile]
    return all(free[name] >= needs[name] for name in needs.keys() & world.file.budget.keys())


def _team_could_grow(world, pool):
    """With what is free, or with what is left of its team's budget, whoever has borrowed that."""
    own = (other for other in world.file.pools.values() if other.team == pool.team)
    used = sum((w.takes for other in own for w in _proper(world.models[other.name])), Counter())
    left = {name: part - used[name] for name, part in world.file.guarantee(pool.team).items()}
    needs = {n: need for n, need in PROFILES[pool.profile].items() if n in world.file.budget}
    return any(all(room.get(n, 0) >= needs[n] for n in needs) for room in (_free(world), left))


def _awaited(world, but):
    """What the other pools lack. The budget may keep it for them."""
    amounts = Counter()
    for pool in world.file.pools.values():
        lacking = _due(world, pool) - len(_proper(world.models[pool.name]))
        for _ in range(0 if pool is but else lacking):
            amounts.update(PROFILES[pool.profile])
    return amounts


def _is_cramped(world):
    """Work that needs one more worker, if only to move out of another, waits as it should."""
    free, wall = _free(world), world.wall()
    for name, model in world.models.items():
        pool, count = world.file.pools.get(name), len(_proper(model))
        if pool and (needed := model.room_needed()):
            # Old workers may take less of a resource than their successors will.
            own = sum((worker.takes for worker in _proper(model)), Counter())
            # And the successors of the pool's minimum come before all its other work.
            kept = [worker for worker in _proper(model) if worker.group.name == "default"]
            successor, minimum = Counter(PROFILES[pool.profile]), pool.bounds(wall)[0]
            owed = sum((successor - Counter(w.takes) for w in kept[:minimum]), Counter())
            own.subtract(_awaited(world, but=pool))
            is_short = any(
                free[each] - owed[each] < need
                or (needed < math.inf and free[each] + own[each] < need * needed)
                for each, need in model.largest().items()
                if each in free
            )
            if is_short or min(count, needed - 1) >= pool.bounds(wall)[1]:
                return True
    return False
