"""A pool's recorded history, and what `export` makes of it."""

import pytest

from ebbtide.cli.export import _with_durations
from ebbtide.kinds.history import WRITE_INTERVAL
from ebbtide.model.history import RETENTION, Second
from ebbtide.store.history import MINUTES_IN_A_PAGE
from tests.support.virtual import MONDAY

pytestmark = pytest.mark.looptime
T = int(MONDAY)
FILE = "pools: {p: {kind: jobs, max_replicas: 1}, P: {kind: jobs, max_replicas: 1}}"


async def everything(world, pool="p", since=0):
    seconds = []
    while since is not None:
        page, since = await world.controller.pool(pool).kind.history.read(since)
        seconds += page
    return seconds


async def test_it_adds_up_outlasts_a_restart_and_comes_in_pages(world, store_url):
    world.store_url = store_url
    await world.up(*world.specs(FILE))
    times = [T - 45 * number for number in range(4 * MINUTES_IN_A_PAGE)][::-1]
    world.pool.kind.history.add(Second(at, arrived=2) for at in times)
    await world.wait(WRITE_INTERVAL)
    world.pool.kind.history.add([Second(T, finished=1, work=0.5), Second(T, finished=1, work=2)])
    await world.up(*world.specs(FILE))
    assert await everything(world) == [*(Second(at, 2) for at in times[:-1]), (T, 2, 2, 2.5)]
    assert [second.at for second in await everything(world, since=T - 45)] == times[-2:]
    assert await everything(world, "P") == []


async def test_it_goes_with_age_and_when_its_pool_is_forgotten(world):
    await world.up(*(specs := world.specs(FILE)))
    for pool in world.controller.pools.values():
        pool.kind.history.add([Second(T, 1)])
    await world.reload(specs[0])
    await world.reload(*specs)
    assert await everything(world, "P") == [Second(T, 1)]
    await world.reload(specs[0])
    await world.controller.pool_set.forget("P")
    await world.reload(*specs)
    assert (await everything(world), await everything(world, "P")) == ([Second(T, 1)], [])

    world.clock.jump = RETENTION + 60
    assert await everything(world) == []
    world.pool.kind.history.add([later := Second(T + RETENTION, 1)])
    await world.wait(WRITE_INTERVAL)
    world.clock.jump = 0
    assert await everything(world) == [later]


@pytest.mark.parametrize(
    ("known", "exported"),
    [
        ([None, 2, None, 4, None], [2, 2, 2, 4, 3]),
        ([None, None], [None, None]),
        ([0, None], [0, 0]),
    ],
)
def test_work_that_has_not_ended_is_exported_with_the_mean(known, exported):
    seconds = [{"count": 1, "duration": duration} for duration in known]
    assert [second["duration"] for second in _with_durations(seconds)] == exported
