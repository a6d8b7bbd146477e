"""What must hold at each order, judged by what really runs and by the file as it was written.

The invariants that belong to one kind are with its model. These exceptions are allowed:

- `holds`: a forced drain, or a `drain_timeout` that has run out; a hold that could not reach the
  controller; work that began after a poll had found the worker idle; a worker or proxy that was out
  of touch for much of its lease; and a platform's own choice of worker, if its pods or the
  controller changed after the count was worked out.
- `bounds`: a pause at a higher count raises the maximum, and `concurrency` may be exceeded while a
  proxy is out of touch.
- `budget`: workers that the controller cannot have seen.
- `jobs`: a job fails after losing 10 evaluators.
- `timeout`: it is not required during faults, or for about a minute after one that delays orders.
- `converges`: work for which the limits leave no room may wait until they are lifted.

For a few seconds after a reload, an order that was under way may still follow the earlier file.
"""

import asyncio
from collections import Counter

from ebbtide.scaling.trial import UpdateStage
from tests.simulation.loop import Violation

UNDER_WAY = 3.0
"""An order may rest on a decision that is this old, since the store is waited for in between."""


def require(world, condition, invariant, text):
    """It does not raise, since the controller might catch that."""
    if not condition:
        world.loop.fail(Violation(invariant, text))


def check_leader(world, deed):
    require(world, world.loop.owner is world.host, "leader", f"a deposed controller {deed}")


def check_signal(worker, signal):
    has_run_out = worker.drain_timer and worker.drain_timer.may_have_run_out
    if worker.alive and not (worker.is_forced or has_run_out):
        work = worker.protected_work(signal)
        require(worker.world, not work, "holds", f"{worker} is to get {signal} while it has {work}")


def check_arrival(worker):
    """Where holds are exact, nothing can begin while the signal is on its way, either."""
    if worker.is_exact and not worker.stopping:
        check_signal(worker, "SIGTERM")


def check_start(site):
    if site.group.name == "scheduler":  # It is no worker, and no limit applies to it.
        require(
            site.world, not site.workers, "bounds", f"{site.group.pool} gets a second scheduler"
        )
        return
    world, name = site.world, site.group.pool
    in_force = world.limits.in_force()
    workers = list(_counted(world))

    count = sum(pool == name for pool, _ in workers)
    sites = [each for each in world.sites.values() if each.group.pool == name and each.fleet]
    is_updating = any(
        worker.template.revision != each.fleet.template.revision
        for each in sites
        for worker in (*each.workers.values(), *each.fleet.shown)
    )
    # A check starts one more worker of the good version, also when no suspect one is left.
    pool = world.host.controller.pools.get(name)
    is_updating |= bool(pool) and pool.trial_terms.stage is UpdateStage.CHECK
    pools = [(file.pools[name], wall) for file, wall in in_force if name in file.pools]
    maximum = world.operators[name].maximum
    most = max((maximum(p.bounds(wall)[1]) + p.surge * is_updating for p, wall in pools), default=0)
    require(world, count <= most, "bounds", f"pool {name} is to have {count}, and may have {most}")

    used = sum((takes for _, takes in workers), Counter())
    fits = any(
        all(used[each] <= file.budget.get(each, used[each]) for each in takes(site.fleet.template))
        for file, _ in in_force
    )
    require(world, fits, "budget", f"workers are to have {dict(used)} of {world.file.budget}")


def takes(template):
    executor = template.profile.executor
    amounts = {name: int(each.amount) for name, each in executor.resources.items()}
    return Counter(amounts, cores=int(executor.cores))


def _counted(world):
    """The pool and the size of each worker, from when it is ordered until it has gone."""
    stored = {uid for (uid,) in world.disk.rows("SELECT uid FROM workers")}
    for site in world.sites.values():
        if site.group.name == "scheduler":
            continue
        fleet = site.fleet
        # "While a backend is out of reach, its workers count as they were last seen."
        is_known = fleet and fleet.has_answered
        for worker in site.workers.values():
            # "Something else starts pods."
            is_unasked = site.is_counted and worker.seen_by is not world.host
            if (is_known and not is_unasked) or worker.uid in stored:
                yield site.group.pool, takes(worker.template)
        for template in fleet.ordering if fleet else ():
            yield site.group.pool, takes(template)
        for _ in range(site.unmet if is_known else 0):
            yield site.group.pool, takes(site.template) & takes(fleet.template)


class Limits:
    """The files, and the times of day, by which the controller may rightly be acting."""

    def __init__(self, world):
        self._world = world
        self._files, self._lately = [], []

    def in_force(self):
        wall = self._world.wall()
        return [*self._lately, *((f, wall - ago) for f in self._files for ago in (0, UNDER_WAY))]

    def restart(self, file):
        self._files, self._lately = [file], []

    def begin_reload(self, file):
        self._files.append(file)

    def end_reload(self, file):
        self.are_about_to_change()
        self._files = [file]

    def are_about_to_change(self):
        async def expire(lately):
            for _ in range(3):  # In steps, since a frozen controller finishes nothing.
                await asyncio.sleep(UNDER_WAY / 2)
            del lately[: len(present)]

        wall = self._world.wall()
        present = [(file, wall - ago) for file in self._files for ago in (0, UNDER_WAY)]
        self._lately += present
        self._world.host.spawn(expire(self._lately))
