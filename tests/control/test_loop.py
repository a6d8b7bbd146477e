import asyncio

import pytest

from ebbtide.model.errors import EbbtideError, NotFound

pytestmark = pytest.mark.looptime


async def test_goes_to_the_count_in_one_step_and_counts_workers_on_their_way(world):
    world.start_delay = 30
    await world.up(world.spec())
    await world.load(6)
    assert set(world.states().values()) == {"starting"}
    for value in (5, 6, 4, 6):
        await world.load(value)
    await world.wait(31)
    assert world.fleet.started == 6
    assert set(world.states().values()) == {"ready"}


async def test_shrinks_when_the_delay_ends_and_says_which_timer_holds_it(world):
    await world.up(world.spec())
    await world.load(5)
    await world.load(0)
    await world.wait(44)
    assert (
        "downscale_delay holds the count at 5 instead of 0, for another 16s"
        in await world.explain()
    )
    await world.wait(15)
    assert len(world.states()) == 5
    await world.wait(1)
    assert world.states() == {}


async def test_an_idle_group_costs_nothing(world):
    await world.up(world.spec("min_replicas: 2"))
    await world.wait(120)
    passes, tasks = world.fleet.applied, asyncio.all_tasks()
    await world.wait(86400)
    assert world.fleet.applied == passes
    assert tasks == {asyncio.current_task()}


async def test_a_poll_wakes_the_group_only_when_it_differs(world):
    await world.up(world.spec(dials=[{"key": "queue"}]))
    passes = world.fleet.applied
    await world.wait(100)
    assert (world.fleet.applied, len(world.reads)) == (passes, 100)
    world.dials["queue"] = 3
    await world.wait(1)
    assert world.status().desired == 3


async def test_an_old_reading_starts_no_worker_for_work_that_is_done(world):
    world.dials["queue"] = 6
    dial = {"key": "queue", "interval": 30, "target": 2}
    await world.up(world.spec("downscale_delay: 0s", dials=[dial]))
    await world.wait(5)
    for name in list(world.states())[:2]:
        world.fleet.end(name, 0)
    await world.wait(20)
    assert (world.fleet.started, world.status().desired) == (3, 1)
    assert "leaves out the share of 2 workers that finished" in await world.explain()
    await world.wait(6)  # The next read gives the same number, which is now new work.
    assert (world.fleet.started, world.status().desired) == (5, 3)


async def test_identical_reads_are_shared_at_the_shortest_interval(world):
    world.dials["queue"] = 4
    await world.up(
        world.spec(dials=[{"key": "queue", "interval": 10}]),
        world.spec(name="q", dials=[{"key": "queue", "interval": 2, "target": 2}]),
    )
    world.reads.clear()
    await world.wait(21)
    assert len(world.reads) == 10
    assert (world.status("p").desired, world.status("q").desired) == (4, 2)


async def test_a_source_that_hangs_delays_no_other(world):
    world.dials["slow"] = "hang"
    await world.up(world.spec(dials=[{"key": "slow", "timeout": 30}, {"key": "quick"}]))
    world.dials["quick"] = 2
    await world.wait(1)
    assert world.status().desired == 2
    await world.wait(30)
    assert world.status().rules[1].unavailable == "no answer within 30s"


@pytest.mark.parametrize("answer", [OSError("refused"), float("nan"), float("inf"), -2, "hang"])
async def test_a_failing_source_keeps_the_count(world, answer):
    world.dials["queue"] = 4
    await world.up(world.spec(dials=[{"key": "queue"}]))
    world.dials["queue"] = answer
    await world.wait(600)
    assert len(world.states()) == 4
    assert "Rule queue is unavailable" in await world.explain()


async def test_a_fallback_is_steady(world):
    world.dials["queue"] = OSError("400")
    await world.up(world.spec("min_replicas: 1", dials=[{"key": "queue", "fallback": 5}]))
    await world.wait(3600)
    assert (world.fleet.started, world.fleet.signals) == (5, [])


async def test_a_password_in_a_failure_is_hidden(world, caplog):
    world.dials["queue"] = OSError("cannot reach redis://me:hunter22@db")
    await world.up(world.spec(dials=[{"key": "queue"}]))
    shown = await world.explain() + caplog.text
    assert "redis://me:***@db" in shown
    assert "hunter22" not in shown


async def test_cron_edges_apply_at_once_and_follow_a_clock_that_is_set(world):
    rule = "{type: cron, start: 0 9 * * *, end: 0 17 * * *, min_replicas: 3}"
    await world.up(world.spec("downscale_delay: 1h", rules=rule))
    await world.wait(9 * 3600 - 1)
    assert world.states() == {}
    await world.wait(1)
    assert len(world.states()) == 3
    world.clock.jump = 10 * 3600
    await world.wait(60)
    assert world.states() == {}
    world.clock.jump = 3600
    await world.wait(60)
    assert len(world.states()) == 3


async def test_events_add_up_from_zero_and_expire(world):
    await world.up(world.spec(rules="{type: event, name: uploads, target: 1, ttl: 30s}"))
    push = world.controller.events.push
    assert [await push("uploads", n, add=True) for n in (2, 3, -9, 4)] == [2, 5, 0, 4]
    await world.wait(29)
    assert world.status().rules[1].value == 4
    await world.wait(1)
    assert world.status().rules[1].value == 0
    assert await push("uploads", 1, add=True) == 1
    with pytest.raises(NotFound, match="did you mean 'uploads'"):
        await push("upload", 1)


async def test_a_crash_loop_backs_off_and_a_new_command_ends_it(world):
    await world.up(world.spec("min_replicas: 1", run="crash"))
    await world.wait(300)
    assert world.fleet.started == 10  # after 1, 2, 4, 8, 16, 32 s, and then every minute
    assert "exited with code 3; the next start is in" in await world.explain()
    assert world.status().ended[0].output == "boom"
    await world.reload(world.spec("min_replicas: 1"))
    assert list(world.states().values()) == ["ready"]
    assert world.status().problems == []


async def test_a_backend_that_fails_is_reported_and_tried_again(world):
    await world.up(world.spec())
    world.fleet.failure = EbbtideError("the quota is used up")
    await world.load(2)
    await world.wait(100)
    assert world.status().problems == ["The quota is used up."]
    assert world.fleet.applied < 12
    world.fleet.failure = None
    await world.wait(60)
    assert (len(world.states()), world.status().problems) == (2, [])


async def test_no_orders_are_given_on_a_stale_view(world):
    await world.up(world.spec("downscale_delay: 0"))
    await world.load(3)
    world.fleet.synced = False
    await world.load(0)
    await world.wait(600)
    assert len(world.fleet.instances) == 3
    assert "out of date" in await world.explain()
    world.fleet.synced = True
    world.fleet.changed()
    await world.wait(0)
    assert world.states() == {}


async def test_a_dry_run_decides_without_acting(world):
    await world.up(world.spec(), dry_run=True)
    await world.load(4)
    assert (world.status().desired, world.fleet.applied) == (4, 0)


async def test_a_pause_keeps_the_count_and_an_override_beats_the_bounds(world):
    await world.up(world.spec("downscale_delay: 0"))
    await world.load(3)
    await world.pool.pause(None)
    await world.load(8)
    assert len(world.states()) == 3
    await world.pool.pause(12)
    await world.wait(0)
    assert len(world.states()) == 12
    await world.pool.resume()
    await world.wait(0)
    assert len(world.states()) == 8


async def test_an_unhealthy_worker_is_replaced(world):
    await world.up(world.spec("min_replicas: 1"))
    world.fleet.update("w1", ready=False, unhealthy="its probe fails")
    await world.wait(2)
    assert world.states() == {"w2": "ready"}
    assert world.status().ended[0].state == "failed"


async def test_each_change_is_recorded_with_its_reasons(world):
    await world.up(world.spec())
    await world.load(25)
    [latest, first] = await world.controller.context.store.decisions("p", 10)
    assert (first.desired, latest.desired) == (0, 10)
    assert latest.reasons == [
        "Rule load reads 25; at 1 for each worker, it proposes 25.",
        "max_replicas lowers 25 to 10.",
    ]


async def test_an_update_without_surge_goes_on_once_a_draining_worker_is_back_at_work(world):
    settings = "max_surge: 0, downscale_delay: 0"
    await world.up(world.spec(settings))
    await world.load(2)
    for worker in ("w1", "w2"):
        await world.hold(worker)
    await world.load(1)
    await world.reload(world.spec(settings, run="new"))
    await world.drop("w1")
    await world.load(2)
    await world.wait(60)
    assert world.states() == {"w2": "draining", "w3": "ready"}
