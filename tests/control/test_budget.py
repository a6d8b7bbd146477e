import json
import random

import pytest

from ebbtide.control import status
from ebbtide.model.errors import Draining, EbbtideError
from ebbtide.model.worker import WorkerId

pytestmark = pytest.mark.looptime


def file(gpus, **pools):
    """Each pool has a worker for each unit of the event of its name. `gpus` is for one worker."""
    profiles = {f"g{n}": {"executor": {"resources": {"gpu": n}}} for n in (1, 2, 3)}
    described = {
        name: {
            "run": "work",
            "max_replicas": 10,
            "downscale_delay": 0,
            "rules": [{"type": "event", "name": name, "target": 1}],
            "profile": f"g{keys.get('gpus', 1)}",
            **{key: value for key, value in keys.items() if key != "gpus"},
        }
        for name, keys in pools.items()
    }
    budget = None if gpus is None else {"gpu": gpus}
    return json.dumps({"budget": budget, "profiles": profiles, "pools": described})


class Meter:
    """Adds up what the fleets' workers really have, whatever the controller thinks."""

    def __init__(self, world):
        self.world, self.sizes, self.peak = world, {}, 0
        world.on_start = self._started

    def _started(self, fleet, name):
        self.sizes[name] = fleet.template.profile.executor.resources["gpu"].amount
        self.peak = max(self.peak, self.used + self.sizes[name])

    @property
    def used(self):
        return sum(self.sizes[name] for f in self.world.fleets.values() for name in f.instances)


@pytest.fixture
def meter(world):
    return Meter(world)


async def want(world, **loads):
    for name, load in loads.items():
        await world.controller.events.push(name, load)
    await world.wait(0)


def counts(world):
    return {g.pool: len(f.instances) for g, f in world.fleets.items() if f.instances}


async def hold(world, pool, worker, *, drop=False):
    caller = WorkerId(world.fleets[pool, "default"].group, worker, worker)
    if drop:
        await world.controller.drop_hold(caller, "work", "")
    else:
        await world.controller.take_hold(caller, "work", "", None, running=False)
    await world.wait(0)


async def test_capacity_is_taken_back_only_by_draining(world, meter):
    await world.run_file(file(3, low={}, high={"priority": 1}))
    await want(world, low=9)
    for worker in ("w1", "w2"):
        await hold(world, "low", worker)
    await want(world, high=5)
    await world.wait(3600)
    assert counts(world) == {"low": 2, "high": 1}
    assert world.fleets["low", "default"].signals == [("TERM", "w3")]
    said = await world.explain("high")
    assert "The budget allows 3 instead of 5." in said
    assert "of the budget's 3 gpu, low has 2, high has 1; low is draining 2." in said
    assert (await status.overview(world.controller)).budget["gpu"].used == 3

    await hold(world, "low", "w1", drop=True)
    assert counts(world) == {"low": 1, "high": 2}
    await want(world, high=0)
    assert counts(world) == {"low": 3}
    assert "w2" in world.fleets["low", "default"].instances
    assert meter.peak == 3


async def test_what_comes_free_goes_to_the_highest_priority_that_waits(world):
    await world.run_file(file(3, old={}, mid={"priority": 1}, top={"priority": 2, "gpus": 2}))
    await want(world, old=3)
    for worker in ("w1", "w2", "w3"):
        await hold(world, "old", worker)
    await want(world, mid=1, top=1)
    await hold(world, "old", "w1", drop=True)
    assert counts(world) == {"old": 2}
    assert "top is due to get 2" in await world.explain("mid")
    await hold(world, "old", "w2", drop=True)
    assert counts(world) == {"old": 1, "top": 1}


async def test_a_delay_keeps_workers_but_gets_no_more(world):
    await world.run_file(file(4, a={"downscale_delay": 60}, b={"priority": 1}))
    await want(world, a=9, b=3)
    await want(world, a=0)
    await want(world, b=0)
    assert counts(world) == {"a": 1}


async def test_an_operator_cannot_exceed_it_and_a_pause_keeps_what_there_is(world):
    await world.run_file(file(4, a={}, b={}))
    await want(world, a=9, b=9)
    await world.controller.pool("a").pause(None)
    await want(world, b=0)
    assert counts(world) == {"a": 2}
    await world.controller.pool("a").pause(8)
    await world.wait(0)
    assert counts(world) == {"a": 4}


@pytest.mark.parametrize(("before", "after"), [(1, 1), (1, 2), (2, 1), (3, 1), (2, 3)])
async def test_an_update_makes_its_own_room_in_a_full_budget(world, meter, before, after):
    await world.run_file(file(6, a={"gpus": before}))
    await want(world, a=9)
    await world.run_file(file(6, a={"gpus": after, "run": "new"}), restart=before == 2)
    await world.wait(60)
    fleet = world.fleets["a", "default"]
    assert [each.revision for each in fleet.instances.values()] == [fleet.template.revision] * (
        6 // after
    )
    assert meter.peak == 6


async def test_an_update_surges_where_there_is_room(world):
    world.start_delay = 5
    await world.run_file(file(3, a={}))
    await want(world, a=2)
    await world.wait(10)
    await world.run_file(file(3, a={"run": "new"}))
    assert counts(world) == {"a": 3}
    assert not world.fleets["a", "default"].signals


async def test_workers_that_cannot_be_seen_after_a_restart_still_count(world):
    text = file(3, a={}, b={})
    await world.run_file(text)
    await want(world, b=2)
    world.fleets["b", "default"].synced = False
    await world.run_file(text, restart=True)
    await want(world, a=3)
    await world.wait(60)
    assert counts(world) == {"a": 1, "b": 2}


async def test_a_budget_that_is_added_to_many_pools_stops_no_more_than_it_must(world):
    pools = {f"p{n}": {} for n in range(50)}
    await world.run_file(file(None, **pools))
    await want(world, **dict.fromkeys(pools, 2))
    await world.run_file(file(60, **pools))
    await world.wait(1)
    assert sorted(counts(world).values()) == [1] * 40 + [2] * 10
    assert sum(fleet.started for fleet in world.fleets.values()) == 100


async def test_groups_whose_orders_fail_do_not_keep_each_other_awake(world):
    await world.run_file(file(4, a={}, b={}, c={}))
    await want(world, c=2)
    await hold(world, "c", "w1")
    await hold(world, "c", "w2")
    for pool in "ab":
        world.fleets[pool, "default"].failure = EbbtideError("refused")
    await want(world, a=5, b=5, c=0)
    await world.wait(60)
    assert world.fleets["a", "default"].applied < 30


@pytest.mark.parametrize("seed", range(25))
async def test_whatever_happens_it_is_never_exceeded_and_ends_up_used(world, meter, seed):
    chance, names, held = random.Random(seed), "abc", set()
    world.start_delay = chance.choice([0, 3])
    pools = {
        name: {"priority": chance.randint(0, 1), "weight": chance.randint(1, 3)} for name in names
    }
    capacity = 7
    await world.run_file(file(capacity, **pools))
    for step in range(60):
        name = chance.choice(names)
        fleet = world.fleets[name, "default"]
        worker = chance.choice([*fleet.instances] or [None])
        match chance.choice(["load", "load", "hold", "hold", "drop", "crash", "change", "wait"]):
            case "load":
                await want(world, **{name: chance.randint(0, 8)})
            case "hold" if worker:
                try:
                    await hold(world, name, worker)
                    held.add((name, worker))
                except Draining:
                    pass
            case "drop" if held:
                held.remove(pair := chance.choice(sorted(held)))
                await hold(world, *pair, drop=True)
            case "crash" if worker:
                held.discard((name, worker))
                fleet.end(worker, 1)
            case "change":
                pools[name] |= {"gpus": chance.randint(1, 3), "run": f"work{step}"}
                capacity += chance.random() < 0.2
                await world.run_file(file(capacity, **pools), restart=chance.random() < 0.4)
            case _:
                await world.wait(chance.choice([1, 15]))
        await world.wait(0)
        assert meter.peak <= capacity
        assert all(worker in world.fleets[pool, "default"].instances for pool, worker in held)

    for pair in sorted(held):
        await hold(world, *pair, drop=True)
    await want(world, **dict.fromkeys(names, 8))
    await world.wait(900)
    assert meter.peak <= capacity
    for name in names:
        fleet, size = world.fleets[name, "default"], pools[name].get("gpus", 1)
        assert world.status(name).replicas == world.status(name).desired
        assert len(fleet.instances) == 8 or meter.used + size > capacity
        assert {each.revision for each in fleet.instances.values()} <= {fleet.template.revision}
