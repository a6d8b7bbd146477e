"""What the queue tells the wait policy and the history, and what becomes of the answer."""

import pytest

from ebbtide.kinds.jobs.queries.managing import Which
from ebbtide.kinds.jobs.spares import Spares
from ebbtide.model.history import Second
from tests.support.virtual import MONDAY

pytestmark = pytest.mark.looptime
T = int(MONDAY)
WAIT = "target_wait: 5s"
LASTING = f"{WAIT}, mode: deployment, application: app"


@pytest.fixture
def store_url():
    return None


async def history(world):
    seconds, _ = await world.pool.kind.history.read(0)
    return [second._replace(work=round(second.work)) for second in seconds]


@pytest.mark.parametrize(
    ("keys", "group"),
    [
        (WAIT, "a/t"),
        (LASTING, "default"),
        (LASTING.replace("deployment", "statefulset"), "default"),
    ],
)
async def test_the_policy_hears_of_each_job_when_a_live_system_can(shop, world, told, keys, group):
    await shop.up(keys)
    first, second = await shop.submit(2, needs=("app",))
    evaluator = shop.evaluators(group)[0]
    await world.wait(3)
    await evaluator.report()
    await world.wait(4)
    assert told.total() == (2, 1, 0, 0, 0, 0)
    assert told.backlog == pytest.approx((1, 1, 7), abs=1.1)
    await evaluator.report(first)
    assert told.total() == pytest.approx((2, 2, 1, 1, 4, 16), abs=0.1)
    await world.wait(2)
    await evaluator.report(second)
    assert told.total() == pytest.approx((2, 2, 1, 2, 6, 20), abs=0.2)
    assert await history(world) == [Second(T, 2, 2, 6)]


async def test_a_start_ends_when_the_evaluator_asks_for_a_job(shop, world):
    await shop.up(LASTING)
    await shop.submit(needs=("app",))
    await world.wait(20)
    assert set(world.states().values()) == {"ready"}
    await shop.evaluators("default")[0].report()
    assert world.status().details["start_delay"] == pytest.approx(20, rel=0.1)


async def test_a_back_off_and_a_pause_are_no_wait(shop, world, told):
    await shop.up(f"{WAIT}, downscale_delay: 1h")  # One evaluator sees every attempt.
    [id] = await shop.submit(retries=9)
    evaluator = shop.evaluators()[0]
    for _ in range(5):  # The last back-off is longer than the target.
        while not await evaluator.report():
            await world.wait(0.5)
        await evaluator.report(id, code=1)
    assert told.total()[:4] == (5, 5, 0, 5)
    await shop.queue.set_project("a", None, True)
    await shop.submit(3)
    await world.wait(60)
    assert told.backlog == (0, 0, 0)
    await shop.queue.set_project("a", None, False)
    await world.wait(1)
    await shop.queue.cancel(Which())
    assert told.total()[:3] == (5, 9, 0)


async def test_a_restart_is_neither_a_burst_nor_a_long_job_and_waits_go_on(shop, world, told):
    await shop.up(WAIT)
    first, _ = await shop.submit(2)
    evaluator = shop.evaluators()[0]
    await evaluator.report()
    await world.controller.close()
    world.controller = None
    await world.wait(100)
    await shop.up(WAIT)
    assert told.backlog == pytest.approx((1, 1, 100), abs=1)
    await evaluator.report(first)
    assert told.total()[:4] == (2, 2, 1, 0)
    assert await history(world) == [Second(T, 2)]


async def test_a_definition_keeps_evaluators_between_its_jobs_and_goes_at_last(shop, world):
    world.start_delay = 20
    await shop.up(f"{WAIT}, lease: 1d")
    evaluators = {}
    for _ in range(100):
        await shop.submit()
        for evaluator in shop.evaluators():
            evaluator = evaluators.setdefault(evaluator.caller, evaluator)
            while evaluator.running or await evaluator.report():
                await world.wait(0.2)
                await evaluator.report(*evaluator.running)
        await world.wait(1)
    assert (world.status().details["pending"], shop.sizes().keys()) == (0, {"a/t"})
    for _ in range(120):
        await world.wait(30 * bool(world.status().groups))
    assert (shop.sizes(), world.status().groups) == ({}, {})

    await shop.up(WAIT)
    assert world.status().details["service_time"] == pytest.approx(0.2, rel=0.2)


async def test_a_pool_without_a_target_has_a_history_too(shop, world, told):
    await shop.up()
    [id] = await shop.submit()
    [evaluator] = shop.evaluators()
    await evaluator.report()
    await world.wait(30)
    await evaluator.report(id)
    assert (await history(world), told.tallies) == ([Second(T, 1, 1, 30)], [])


def test_idle_evaluators_get_only_the_room_that_jobs_leave():
    spares = Spares()
    assert spares.limit("idle", wanted=6, needed=0, room=8) == 6
    assert spares.limit("busy", wanted=5, needed=5, room=8) == 5
    assert spares.limit("idle", wanted=6, needed=0, room=8) == 3
    assert spares.limit("busy", wanted=8, needed=50, room=8) == 8
    assert spares.limit("idle", wanted=6, needed=0, room=8) == 0
    spares.forget("busy")
    assert spares.limit("idle", wanted=6, needed=0, room=8) == 6
