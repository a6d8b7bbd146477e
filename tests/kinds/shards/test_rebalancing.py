"""A zone that returns, on virtual time, under a scheduler that breaks every tie the wrong way."""

from collections import Counter
from dataclasses import replace
from decimal import Decimal
from typing import Any

import pytest

from ebbtide.kinds.shards import rebalancing
from ebbtide.model.nodes import ZONE_LABEL, Node
from tests.support.virtual import Steered

pytestmark = pytest.mark.looptime


class Zones:
    """One node in each. Workers go to the emptiest that is up and not shunned."""

    is_settled, problem = True, None

    def __init__(self, world):
        self.world, self.nodes, self.shunned = world, {}, set()
        self.changed = lambda: None
        world.choose_node = self._choose
        self.add("ab")

    def add(self, names):
        self.nodes = self.nodes | {name: Node(name, {ZONE_LABEL: name}) for name in names}
        self.changed()

    def by_ordinal(self):
        instances = sorted(self.world.fleet.instances.values(), key=lambda each: each.ordinal)
        return "".join(each.node for each in instances)

    def close(self):
        pass

    def _choose(self):
        counts = Counter(self.by_ordinal())
        return min(sorted(self.nodes.keys() - self.shunned), key=counts.__getitem__)


class Zoned(Steered):
    zones: Any

    async def topology(self, shared, changed):
        self.zones.changed = changed
        return self.zones


@pytest.fixture
def without_a_zone(stage, world):
    async def start(vreplicas, **keys):
        zones, file = Zones(world), stage.file
        backend = Zoned(world=world, zones=zones)
        stage.file = lambda keys: [replace(spec, backend_settings=backend) for spec in file(keys)]
        await stage.up(zones="[]", capacity=6, min_replicas=3, scale_step=3, **keys)
        await stage.put("a", vreplicas, wait=30)
        assert zones.by_ordinal() == "aba"
        return zones

    return start


@pytest.mark.parametrize("handoff", ["overlap", "exclusive"])
async def test_no_stand_in_takes_the_zone_that_a_worker_is_restarted_for(
    without_a_zone, stage, world, handoff
):
    zones = await without_a_zone(12, handoff=handoff)
    zones.add("c")
    await world.wait(20)
    assert (zones.by_ordinal(), world.fleet.started) == ("abc", 4)
    assert sorted(stage.layout("a").values()) == [4, 4, 4]


async def test_a_full_pool_grows_to_make_room(without_a_zone, stage, world):
    zones = await without_a_zone(18)
    zones.add("c")
    await world.wait(120)
    assert set(Counter(zones.by_ordinal()).values()) in ({1}, {2})
    assert (set(world.states().values()), stage.numbers("a")) == ({"ready"}, [*range(18)])
    assert (set(zones.by_ordinal()), stage.gaps) == (set("abc"), 0)


async def test_a_full_pool_that_cannot_grow_waits_for_room(without_a_zone, stage, world):
    zones = await without_a_zone(18, max_replicas=3)
    zones.add("c")
    await world.wait(120)
    assert (list(world.states().values()), world.fleet.started) == (["ready"] * 3, 3)
    await stage.put("a", 12, wait=20)
    assert zones.by_ordinal() == "abc"


async def test_a_full_pool_that_is_paused_waits_until_it_is_resumed(without_a_zone, world):
    zones = await without_a_zone(18)
    await world.pool.pause(None)
    zones.add("c")
    await world.wait(120)
    assert (list(world.states().values()), world.fleet.started) == (["ready"] * 3, 3)
    await world.pool.resume()
    await world.wait(120)
    assert (set(zones.by_ordinal()), set(world.states().values())) == (set("abc"), {"ready"})


async def test_in_a_spent_budget_the_worker_goes_on_until_there_is_room(
    without_a_zone, stage, world
):
    zones = await without_a_zone(18)
    await world.reload(world.pool.spec, budget={"cores": Decimal(3)})
    zones.add("c")
    await world.wait(120)
    assert sorted(world.states().values()) == ["draining", "ready", "ready"]
    assert stage.numbers("a") == [*range(18)]
    await world.reload(world.pool.spec)
    await world.wait(120)
    assert (set(zones.by_ordinal()), set(world.states().values())) == (set("abc"), {"ready"})
    assert stage.gaps == 0


async def test_a_pool_that_wants_more_than_its_maximum_still_moves_a_worker(
    without_a_zone, stage, world
):
    zones = await without_a_zone(12, max_replicas=5)
    zones.add("c")
    await world.wait(20)
    zones.shunned.update("bc")
    await stage.put("a", 24, wait=20)
    assert zones.by_ordinal() == "abcaa"
    zones.shunned.clear()
    await world.wait(60)
    assert sorted(Counter(zones.by_ordinal()).values()) == [1, 2, 2]


async def test_a_worker_that_comes_back_to_where_it_was_is_tried_again(without_a_zone, world):
    zones = await without_a_zone(12)
    zones.shunned.add("c")
    zones.add("c")
    await world.wait(20)
    assert (zones.by_ordinal(), world.fleet.started) == ("aba", 4)
    zones.shunned.clear()
    await world.wait(30)
    assert (zones.by_ordinal(), world.fleet.started) == ("abc", 5)


async def test_a_zone_that_keeps_workers_out_is_given_up_until_the_zones_change(
    without_a_zone, world, monkeypatch
):
    monkeypatch.setattr(rebalancing, "RETRY_DELAYS", (10, 20, 30))
    zones = await without_a_zone(12)
    zones.shunned.add("c")
    zones.add("c")
    await world.wait(300)
    assert world.fleet.started == 3 + 4
    zones.add("d")
    await world.wait(20)
    assert "d" in zones.by_ordinal()
