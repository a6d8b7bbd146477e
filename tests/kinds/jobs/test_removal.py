"""The results of a jobs pool that has left the file."""

import pytest

from ebbtide.kinds.jobs.queries.managing import Which

pytestmark = pytest.mark.looptime

DAY = 86400


async def finish_one(shop):
    [id] = await shop.submit()
    await shop.queue.cancel(Which([id]))
    return id


async def kept(shop):
    return [row.id for row in await shop.queue.page(Which(), 0, 100)]


async def skip(world, days):
    world.clock.jump += days * DAY
    await world.wait(3700)


@pytest.mark.parametrize("change", ["reload", "up"])
@pytest.mark.parametrize(("keep", "days"), [("90d", 90), ("9d", 30)])
async def test_they_stay_for_30_days_or_their_own_retention(shop, world, change, keep, days):
    await shop.up(f"keep_finished: {keep}, max_replicas: 0")
    id = await finish_one(shop)
    await skip(world, 8)
    await getattr(world, change)(world.spec(name="other"))
    await skip(world, days - 1)
    await world.up(world.spec(name="other"))
    assert await kept(shop) == [id]
    await skip(world, 1)
    assert await kept(shop) == []


async def test_later_results_are_pruned_as_usual_and_forget_frees_the_rest(shop, world):
    await shop.up("keep_finished: 90d, max_replicas: 0")
    old = await finish_one(shop)
    await world.reload(*world.specs("pools: {q: {kind: jobs, max_replicas: 0, keep_finished: 1h}}"))
    await world.wait(10)
    await finish_one(shop)
    await skip(world, 1)
    assert await kept(shop) == [old]
    await world.controller.pool_set.forget("p")
    await world.wait(61)
    assert await kept(shop) == []
