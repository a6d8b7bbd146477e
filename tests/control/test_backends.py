"""What the loop does for every backend: it fences their orders, and needs no optional ability."""

import math
from dataclasses import replace

import pytest

from ebbtide.model.errors import NotFound
from ebbtide.model.leadership import Deposed, Term
from tests.support.virtual import Fleet

pytestmark = pytest.mark.looptime

LOSSES = {
    "deposed": lambda term: term.ended.set(),
    "lapsed": lambda term: setattr(term, "valid_until", 0),
}


async def leading_two_workers(world):
    await world.up(world.spec("downscale_delay: 0"))
    await world.load(2)
    await world.wait(30)
    world.controller.term = Term("a", 1, math.inf)
    return world.controller.term


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("change", ["start", "stop", "kill", "removal"])
async def test_a_leader_without_its_lease_gives_no_order(world, loss, change):
    term = await leading_two_workers(world)
    LOSSES[loss](term)
    before = world.fleet.applied
    if change == "kill":
        await world.pool.drain("w1", force=True)
    elif change == "removal":
        await world.reload()
    else:
        await world.load(5 if change == "start" else 0)
    await world.wait(600)
    assert (world.fleet.applied, len(world.fleet.instances)) == (before, 2)


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_leader_without_its_lease_releases_no_fleet(world, loss):
    term = await leading_two_workers(world)
    world.fleet.traits = replace(world.fleet.traits, externally_owned=True)
    LOSSES[loss](term)
    await world.reload()
    await world.wait(600)
    assert not world.fleet.released


async def test_orders_go_out_again_once_the_lease_is_renewed(world):
    term = await leading_two_workers(world)
    term.valid_until = 0
    await world.load(0)
    assert "until the lease in the store is renewed" in await world.explain()
    term.valid_until = math.inf
    await world.wait(600)
    assert sorted(world.fleet.signals) == [("TERM", "w1"), ("TERM", "w2")]


async def test_a_backend_can_check_the_fence_between_its_own_calls(world):
    term = await leading_two_workers(world)
    world.context.fence()
    term.ended.set()
    with pytest.raises(Deposed):
        world.context.fence()


async def test_without_the_lease_keda_is_told_to_grow_but_never_to_shrink(world):
    term = await leading_two_workers(world)
    world.fleet.traits = replace(world.fleet.traits, counted_elsewhere=True)
    world.fleet.view = {"requested": 2, "published": 1}
    group = world.pool.groups["default"]
    await world.load(1)
    assert group.published_count() == 1
    term.valid_until = 0
    assert group.published_count() == 2
    await world.load(5)
    assert group.published_count() == 5


async def test_a_forced_shutdown_does_not_wait_for_the_lease(world):
    term = await leading_two_workers(world)
    term.valid_until = 0
    world.controller.shut_down(force=True)
    await world.controller.drained()
    assert world.fleet.signals == []


async def test_a_pool_says_which_ability_its_backend_lacks(world, monkeypatch):
    class Smallest(Fleet):
        owner = is_alive = None

    monkeypatch.setattr("tests.support.virtual.Fleet", Smallest)
    await world.up(world.spec("downscale_delay: 0, busy_probe: {run: is-busy}"))
    await world.load(1)
    await world.hold("w1", pid=7)
    await world.load(0)
    await world.wait(60)
    assert "work" in " ".join(world.status().workers[0].holds)
    await world.drop("w1")
    await world.wait(60)
    assert world.fleet.signals == []
    assert "backend cannot run a command in a worker" in await world.explain()
    with pytest.raises(NotFound, match="keeps no logs"):
        await world.pool.logs("w1", 10, None)
