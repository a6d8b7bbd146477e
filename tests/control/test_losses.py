import pytest

from ebbtide.control import status
from ebbtide.server import metrics

pytestmark = pytest.mark.looptime

AT_ONCE = "downscale_delay: 0"


async def counted(world):
    [family] = [m for m in await metrics.gather(world.controller) if m.name == "ebbtide_lost_holds"]
    assert all(each.labels.keys() == {"pool", "group", "cause"} for each in family.samples)
    return {sample.labels["cause"]: sample.value for sample in family.samples}


async def start(world, keys="", **more):
    await world.up(world.spec(f"{AT_ONCE}, {keys}", **more))
    await world.load(1)


@pytest.mark.parametrize(("code", "cause"), [(0, "exited"), (1, "exited"), (-9, "killed")])
async def test_a_worker_that_ends_with_a_hold_is_reported(world, caplog, code, cause):
    await start(world)
    await world.hold("w1", "job-7")
    world.fleet.end("w1", code)
    await world.wait(60)
    assert await counted(world) == {cause: 1}
    assert any("w1" in each and "held 'job-7'" in each for each in world.status().problems)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert any("held 'job-7', so work may have been lost" in each for each in warnings)
    await world.wait(3600)
    assert (world.status().problems, await counted(world)) == ([], {cause: 1})


@pytest.mark.parametrize(("code", "expected"), [(0, {}), (1, {}), (137, {"killed": 1})])
async def test_without_a_hold_only_sigkill_is_reported(world, code, expected):
    await start(world)
    world.fleet.end("w1", code)
    await world.wait(0)
    assert await counted(world) == expected


async def test_a_worker_that_is_removed_before_it_runs_is_no_loss(world):
    await start(world, run="stubborn")
    world.fleet.update("w1", running=False)
    await world.load(0)
    world.fleet.end("w1", 137)
    await world.wait(0)
    assert await counted(world) == {}


@pytest.mark.parametrize("key", ["stop_timeout", "drain_timeout"])
async def test_a_timeout_is_named_as_the_cause(world, key):
    await start(world, f"{key}: 1m", run="stubborn")
    if key == "drain_timeout":
        await world.hold("w1")
    await world.load(0)
    await world.wait(400)
    assert await counted(world) == {key: 1}


async def test_a_forced_drain_and_a_forced_shutdown_are_reported(world):
    await start(world)
    await world.hold("w1")
    await world.pool.drain("w1", force=True)
    await world.wait(1)
    await world.hold("w2")
    world.controller.shut_down(force=True)
    await world.controller.drained()
    assert await counted(world) == {"forced": 2}


async def test_a_removal_by_somebody_else_is_reported(world):
    await start(world)
    await world.hold("w1")
    world.fleet.update("w1", stopping=True)
    await world.wait(30)
    world.fleet.end("w1", 137)
    await world.wait(0)
    assert await counted(world) == {"external": 1}


@pytest.mark.parametrize(("code", "expected"), [(0, {}), (-15, {}), (1, {"stop_signal": 1})])
async def test_a_polled_worker_that_finishes_its_last_task_is_no_loss(world, code, expected):
    world.busy = {"w1"}
    await start(world, run="stubborn", dials=[{"key": "q", "probe": True, "graceful": True}])
    await world.load(0)
    await world.wait(5)
    world.fleet.end("w1", code)
    await world.wait(0)
    assert await counted(world) == expected


async def test_a_hold_that_ended_while_no_controller_ran_is_reported_once(world):
    await start(world)
    await world.hold("w1")
    await world.controller.close()
    del world.fleet.instances["w1"]
    world.controller = None
    await world.up(world.spec())
    assert await counted(world) == {"unknown": 1}
    await world.up(world.spec())
    assert await counted(world) == {}


async def test_a_hold_that_dies_with_its_process_or_container_is_reported(world):
    await start(world)
    world.processes[7] = "w1"
    await world.hold("w1", "child", pid=7)
    await world.hold("w1", "main")
    del world.processes[7]
    await world.wait(3)
    world.fleet.update("w1", restarted_at=world.clock.now())
    await world.wait(0)
    assert await counted(world) == {"exited": 2}


async def test_a_loss_outlasts_its_pool(world):
    await start(world, "drain_timeout: 1m")
    await world.hold("w1")
    await world.reload()
    await world.wait(120)
    assert (world.controller.pools, await counted(world)) == ({}, {"drain_timeout": 1})
    [problem] = status.controller_problems(world.controller)
    assert problem.startswith("Pool p: Worker w1 was stopped when its drain_timeout ran out")
