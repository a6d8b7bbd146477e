import asyncio
from dataclasses import replace

import pytest
from sqlalchemy.exc import OperationalError

from ebbtide.control.pool import Pool
from ebbtide.model.decision import Demand
from ebbtide.model.errors import NotFound, NotReady
from ebbtide.model.kind import GroupSpec

pytestmark = pytest.mark.looptime

AT_ONCE = "downscale_delay: 0"


async def test_a_restart_keeps_the_count_for_one_full_delay(world):
    await world.up(world.spec())
    await world.load(7)
    await world.load(0)
    await world.wait(50)
    await world.up(world.spec())
    await world.wait(59)
    assert len(world.states()) == 7
    await world.wait(1)
    assert (world.states(), world.fleet.started) == ({}, 7)


async def test_holds_drains_and_events_survive_a_restart(world):
    await world.up(world.spec(AT_ONCE))
    await world.load(2)
    await world.hold("w1")
    await world.hold("w2")
    await world.load(1)
    await world.up(world.spec(AT_ONCE))
    await world.wait(600)
    assert world.states() == {"w1": "ready", "w2": "draining"}
    assert [worker.holds for worker in world.status().workers] == [["work"], ["work"]]


async def test_a_restarted_controller_listens_for_holds_before_it_picks_anyone(world):
    await world.up(world.spec())
    await world.load(2)
    await world.load(1)
    await world.up(world.spec(AT_ONCE))
    await world.wait(9)
    assert "only listens for holds" in await world.explain()
    await world.hold("w2", running=True)
    await world.wait(1)
    assert world.states() == {"w2": "ready"}


async def test_the_time_for_holds_begins_when_a_slow_start_has_ended(world, monkeypatch):
    async def configure(pool, spec, real=Pool.configure, **keys):
        await asyncio.sleep(30 if spec.name == "slow" else 0)
        await real(pool, spec, **keys)

    await world.up(world.spec("min_replicas: 1"))
    monkeypatch.setattr(Pool, "configure", configure)
    await world.up(world.spec("min_replicas: 1", run="newer"), world.spec(name="slow"))
    await world.wait(9)
    assert world.fleet.signals == []
    await world.hold("w1", running=True)
    await world.wait(600)
    assert world.states() == {"w1": "draining", "w2": "ready"}


@pytest.mark.parametrize(("reading", "started"), [(OSError("down"), 3), ("hang", 3), (0, 0)])
async def test_a_count_that_was_kept_for_a_failed_signal_survives_restarts(world, reading, started):
    spec, world.dials["queue"] = world.spec(dials=[{"key": "queue"}]), 3
    await world.up(spec)
    world.dials["queue"] = OSError("down")
    await world.wait(600)
    world.controller.shut_down()
    await world.controller.drained()
    world.dials["queue"] = reading
    await world.up(spec)
    await world.up(spec)
    await world.wait(600)
    assert (len(world.states()), world.fleet.started) == (started, 3 + started)
    world.dials["queue"] = 0
    await world.wait(70)
    assert world.states() == {}


async def test_a_controller_that_stood_still_listens_too(world):
    await world.up(world.spec(AT_ONCE))
    await world.load(1)
    beat = asyncio.create_task(world.controller.context.gaps.beat())
    await world.wait(0)
    beat.cancel()
    await world.wait(30)
    await world.load(0)
    await world.hold("w1", running=True)
    assert world.states() == {"w1": "ready"}


async def test_sigterm_is_not_repeated_after_a_restart(world):
    spec = world.spec(
        AT_ONCE, run="stubborn", dials=[{"key": "q", "probe": True, "graceful": True}]
    )
    world.busy = {"w1"}
    await world.up(spec)
    await world.load(1)
    await world.load(0)
    world.fleet.update("w1", stopping=False)  # The backend's own note of it was lost.
    await world.up(spec)
    await world.wait(600)
    assert world.fleet.signals == [("TERM", "w1")]


async def test_a_paused_pool_comes_back_at_its_count(world):
    await world.up(world.spec())
    await world.load(3)
    await world.pool.pause(None)
    await world.load(0)
    world.controller.shut_down()
    await world.controller.drained()
    assert world.fleet.instances == {}
    await world.up(world.spec())
    assert (world.status().paused, len(world.states())) == (True, 3)


async def test_shutdown_waits_for_holds_until_it_is_forced(world):
    await world.up(world.spec("min_replicas: 2"))
    await world.hold("w1")
    world.controller.shut_down()
    drained = asyncio.create_task(world.controller.drained())
    await world.wait(3600)
    assert (world.states(), drained.done()) == ({"w1": "draining"}, False)
    world.controller.shut_down(force=True)
    await drained
    assert world.fleet.signals == [("TERM", "w2"), ("KILL", "w1")]


@pytest.mark.parametrize("change", ["reload", "up"])
async def test_a_pool_that_leaves_the_file_is_drained_and_forgotten(world, change):
    await world.up(world.spec("min_replicas: 2"))
    await world.hold("w1")
    await getattr(world, change)()
    await world.wait(600)
    assert world.states() == {"w1": "draining"}
    await world.drop("w1")
    await world.wait(1)
    assert world.fleet.released
    with pytest.raises(NotFound):
        world.status()
    assert await world.controller.context.store.load_pools() == {}


async def test_a_pool_that_returns_while_it_drains_keeps_its_workers(world):
    await world.up(world.spec("min_replicas: 1"))
    await world.hold("w1")
    await world.reload()
    await world.reload(world.spec("min_replicas: 1"))
    assert world.states() == {"w1": "ready"}


async def test_a_pool_that_changes_its_backend_is_drained_first(world):
    await world.up(spec := world.spec("min_replicas: 1"))
    await world.hold("w1")
    await world.reload(replace(spec, backend="other"))
    assert world.states() == {"w1": "draining"}
    await world.drop("w1")
    assert (world.status().backend, world.states()) == ("other", {"w2": "ready"})


async def test_a_reload_keeps_readings_and_delays(world):
    world.dials["queue"] = 3
    await world.up(world.spec(dials=[{"key": "queue"}]))
    world.dials["queue"] = 0
    await world.wait(40)
    await world.reload(world.spec("max_replicas: 9", dials=[{"key": "queue"}]))
    assert len(world.states()) == 3
    await world.wait(22)
    assert world.states() == {}


async def test_groups_come_and_go_with_the_kind_and_share_the_pools_maximum(world):
    await world.up(spec := world.spec(f"{AT_ONCE}, max_replicas: 5"))
    await world.load(3)
    groups = {**world.pool.kind.groups(), "gpu": GroupSpec(spec.template, max_replicas=4)}
    world.pool.kind.groups = lambda: groups
    world.pool.kind.demand = lambda name, now: Demand("tasks", 9, "x") if name == "gpu" else None
    world.pool._kind_changed("gpu")
    await world.wait(0)
    assert {name: group.replicas for name, group in world.status().groups.items()} == {
        "default": 3,
        "gpu": 2,
    }
    await world.load(0)
    assert world.status().groups["gpu"].replicas == 4
    del groups["gpu"]
    world.pool._kind_changed("gpu")
    await world.wait(0)
    assert (list(world.status().groups), world.states()) == (["default"], {})


async def test_while_the_store_fails_nothing_is_acknowledged_and_no_hold_is_lost(world):
    await world.up(world.spec(AT_ONCE))
    await world.load(2)

    def full(operations):
        raise OperationalError("", None, OSError("disk is full"))

    world.database._transaction = full
    with pytest.raises(NotReady, match="disk is full"):
        await world.controller.events.push("load", 5, add=True)
    with pytest.raises(NotReady):
        await world.hold("w1")
    await world.wait(0)
    assert world.status().rules[0].value == 2
    assert "disk is full" in await world.explain()
    world.controller.shut_down()
    await world.wait(60)
    assert world.states() == {"w1": "draining"}
