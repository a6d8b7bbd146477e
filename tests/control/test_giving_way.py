"""Idle workers give way to other pools' work, under a budget and for a machine's devices."""

import json
from dataclasses import replace

import pytest

from ebbtide.kinds.service.settings import Load, ServiceSettings
from ebbtide.kinds.workers import Workers
from ebbtide.model.worker import WorkerId
from tests.control.test_budget import counts, file, want

pytestmark = pytest.mark.looptime

KEEPS = {"downscale_delay": 300, "finishes_on_sigterm": True}


@pytest.fixture(params=["budget", "devices"])
def share(request, world):
    """Runs the pools on so many GPUs."""

    async def run(gpus, **pools):
        await world.run_file(file(gpus if request.param == "budget" else None, **pools))
        for fleet in world.fleets.values() if request.param == "devices" else ():
            fleet.view = {"devices": {"gpu": list("abcd"[:gpus])}}
            fleet.changed()
        await world.wait(0)

    return run


def starts(world):
    return sum(fleet.started for fleet in world.fleets.values())


@pytest.mark.parametrize("priority", [0, 1])
async def test_an_idle_worker_gives_way_at_once_and_only_to_work(world, share, priority):
    await share(1, a=KEEPS | {"priority": priority}, b=KEEPS)
    await want(world, a=1)
    await want(world, a=0)
    await world.wait(20)
    assert counts(world) == {"a": 1}
    await want(world, b=1)
    assert counts(world) == {"b": 1}
    await want(world, b=0)
    await world.wait(200)
    assert (counts(world), starts(world)) == ({"b": 1}, 2)


async def test_a_worker_that_is_not_known_to_be_idle_keeps_its_delay(world, share):
    await share(1, a={"downscale_delay": 300}, b=KEEPS)
    await want(world, a=1)
    await want(world, a=0, b=1)
    await world.wait(290)
    assert counts(world) == {"a": 1}
    await world.wait(20)
    assert counts(world) == {"b": 1}


async def test_a_held_worker_stays_at_work_until_its_hold_ends(world, share):
    await share(1, a=KEEPS, b=KEEPS)
    await want(world, a=1)
    caller = WorkerId(world.fleets["a", "default"].group, "w1", "w1")
    await world.controller.take_hold(caller, "task", "", None, running=False)
    await want(world, a=0, b=1)
    await world.wait(30)
    assert [worker.state for worker in world.status("a").workers] == ["ready"]
    await world.controller.drop_hold(caller, "task", "")
    await world.wait(0)
    assert counts(world) == {"b": 1}


@pytest.mark.parametrize(
    "keys",
    [
        {"min_replicas": 1},
        {"rules": [{"type": "cron", "start": "0 0 * * *", "end": "0 9 * * *", "min_replicas": 1}]},
    ],
)
async def test_a_minimum_does_not_give_way(world, share, keys):
    await share(1, a=KEEPS | keys, b={"priority": 1})
    await want(world, b=1)
    await world.wait(600)
    assert counts(world) == {"a": 1}


async def test_a_paused_pool_does_not_give_way(world, share):
    await share(1, a=KEEPS, b={})
    await want(world, a=1)
    await want(world, a=0)
    await world.controller.pool("a").pause(None)
    await want(world, b=1)
    assert counts(world) == {"a": 1}


async def test_a_guarantee_keeps_an_idle_worker_from_other_teams_but_not_from_its_own(world):
    pools = json.loads(file(1, a=KEEPS | {"team": "x"}, b={"team": "y"}, c={"team": "x"}))
    await world.run_file(json.dumps(pools | {"teams": {"x": {"budget": {"gpu": 1}}, "y": {}}}))
    push = world.controller.events.push
    for name, value in (("x\x1fa", 1), ("x\x1fa", 0), ("y\x1fb", 1)):
        await push(name, value)
        await world.wait(1)
    assert counts(world) == {"a": 1}
    await push("x\x1fc", 1)
    await world.wait(0)
    assert counts(world) == {"c": 1}


@pytest.mark.parametrize(("priority", "pause"), [(0, 2), (1, 2), (1, 25)])
async def test_a_pool_with_short_pauses_stops_giving_way(world, share, priority, pause):
    """Pool a always has more work soon, and b never runs out of it for longer than a does."""
    world.start_delay = 3
    await share(1, a=KEEPS | {"priority": priority}, b=KEEPS)
    for _ in range(500 // (pause + 4)):
        await want(world, a=1, b=0 if counts(world) == {"b": 1} and not priority else 1)
        await world.wait(4)
        await want(world, a=0, b=1)
        await world.wait(pause)
    assert 3 <= starts(world) <= (9 if pause > 2 else 3)
    await world.wait(60)
    assert counts(world) == {"b": 1}


@pytest.mark.parametrize(("priority", "winner"), [(0, "b"), (1, "a")])
async def test_a_service_whose_rate_lingers_gives_way_to_no_lower_priority(
    world, share, monkeypatch, priority, winner
):
    await share(1, a={"priority": priority, "finishes_on_sigterm": True}, b={})
    demand = ServiceSettings(max_replicas=1, listen="127.0.0.1:0").demand(Load(qps=0.1))
    assert demand == replace(demand, replicas=1, lingering=1)
    service = world.controller.pool("a").kind
    monkeypatch.setattr(Workers, "demand", lambda self, *_: demand if self is service else None)
    world.fleets["a", "default"].changed()
    await world.wait(1)
    assert counts(world) == {"a": 1}
    await want(world, b=1)
    assert counts(world) == {winner: 1}


async def test_a_pool_says_that_it_lacks_a_device_and_updates_without_a_spare_one(world):
    await world.run_file(file(None, a={}))
    fleet = world.fleets["a", "default"]
    fleet.view = {"devices": {"gpu": ["0"]}}
    fleet.changed()
    await world.wait(0)
    await want(world, a=2)
    assert world.status("a").problems == [
        "Another worker needs 1 gpu device, and 0 of this machine's 1 are free."
    ]
    text = await world.explain("a")
    assert "Its share of this machine's devices allows 1 instead of 2." in text
    assert "of this machine's 1 gpu, a has 1" in text
    await world.run_file(file(None, a={"run": "new"}))
    await world.wait(5)
    assert (list(fleet.instances), fleet.started) == (["w2"], 2)
