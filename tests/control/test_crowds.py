"""Many pools: what they cost in commits and passes, and that they take turns with other work."""

import asyncio
from dataclasses import replace
from itertools import pairwise
from unittest import mock

import pytest
from sqlalchemy import event

from ebbtide.control import status
from ebbtide.control.pools import BATCH
from ebbtide.control.readings import NOTIFY_BATCH

pytestmark = pytest.mark.looptime

COUNT = 100


def crowd(world, **keys):
    spec = world.spec(**keys)
    return [replace(spec, name=f"p{number}") for number in range(COUNT)]


def passes(world):
    return sum(fleet.applied for fleet in world.fleets.values())


async def test_new_pools_share_their_commits(world):
    await world.up()
    commits = []
    event.listen(world.database._engine, "commit", commits.append)
    await world.reload(*crowd(world))
    assert len(await world.controller.context.store.load_pools()) == COUNT
    assert len(commits) < COUNT / 5


async def test_a_schedule_costs_no_pass_until_its_edge_or_a_change_of_the_clock(world):
    rule = "{type: cron, start: 0 9 * * *, end: 0 17 * * *, max_replicas: 3}"
    await world.up(*crowd(world, rules=rule))
    before = passes(world)
    await world.wait(3600)
    assert passes(world) == before
    world.clock.jump = 5
    await world.wait(3600)
    assert passes(world) == before + COUNT


async def test_pools_that_share_an_event_decide_a_few_in_a_turn(world):
    await world.up(*crowd(world))
    pushing, counts = asyncio.create_task(world.controller.events.push("load", 1)), []
    for _ in range(COUNT):
        counts.append(sum(fleet.started for fleet in world.fleets.values()))
        await asyncio.sleep(0)
    await pushing
    assert counts[-1] == COUNT
    assert max(after - before for before, after in pairwise(counts)) <= NOTIFY_BATCH


async def test_a_report_takes_turns_and_leaves_out_a_pool_that_goes_meanwhile(world):
    await world.up(*crowd(world))
    pools, last = world.controller.pools, world.controller.pool(f"p{COUNT - 1}")
    assert COUNT > BATCH
    asyncio.get_running_loop().call_soon(pools.pop, last.spec.name)
    assert len((await status.overview(world.controller)).pools) == COUNT - 1
    await last.close()


async def test_rules_are_found_by_name_through_reloads_without_a_look_at_other_pools(world):
    def with_event(name):
        return world.spec(rules=f"{{type: event, name: {name}, target: 1}}")

    class Unlisted(dict):
        values = items = __iter__ = None

    def found(name):
        with mock.patch.object(world.controller, "pools", Unlisted(world.controller.pools)):
            return len(world.controller.rules_named(name))

    await world.up(with_event("old"), world.spec(name="other"))
    assert (found("old"), found("new"), found("load")) == (1, 0, 2)
    await world.reload(with_event("new"))
    assert (found("old"), found("new"), found("load")) == (0, 1, 1)
