"""After a run has converged, one pool gets a good version, and then one that meets trouble.

| trouble            | the last version                          | so the pool must run |
| `crashing_version` | crashes soon after it is ready            | the good version     |
| `failing_version`  | fails every request                       | the good version     |
| `update_in_outage` | is sound, but no worker can start for now | the last version     |
"""

import asyncio
from dataclasses import replace

from tests.simulation.convergence import converge
from tests.simulation.invariants import require
from tests.simulation.schedule import GOOD_VERSION, LAST_VERSION, File

_TIMEOUT = 600.0


async def update_in_trouble(world, name, trouble):
    def deploy(version):
        pool = replace(world.file.pools[name], version=version, minimum=2, maximum=3)
        world.reload(File({**world.file.pools, name: pool}, {}))

    dice, model = world.dice, world.models[name]
    world.file = world.file.roomy()
    deploy(GOOD_VERSION)
    await converge(world)
    await asyncio.sleep(10)

    world.note(f"the next version of {name} has this trouble: {trouble}")
    model.trouble = trouble
    deploy(LAST_VERSION)
    if trouble == "update_in_outage":
        world.inflict("bad_starts", seconds := dice.choice([6, 12, 25]))
        await asyncio.sleep(seconds)
    else:
        model.rolled_back_to = GOOD_VERSION
        if world.schedule.has_restart_in_update:
            world.later(dice.uniform(1, 12), world.inflict, "crash_controller", 2)
        deadline = world.loop.now + _TIMEOUT
        while not _is_rolled_back(world, name) and not world.loop.failure:
            require(world, world.loop.now < deadline, "converges", f"{name} is not rolled back")
            if model.peers or dice.random() < 0.2:
                model.demand()
            await asyncio.sleep(3)
    await converge(world)


def _is_rolled_back(world, name):
    pool = world.host.controller.pools.get(name) if world.host.serves else None
    return pool and pool.updates.state.rollback
