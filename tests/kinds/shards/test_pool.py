"""The real kind and loop on virtual time, with workers that follow their assignments."""

import asyncio
import math
import random
from dataclasses import replace

import pytest

from ebbtide.model.errors import BadInput
from ebbtide.model.leadership import Term
from ebbtide.store.database import StoreError

pytestmark = pytest.mark.looptime
both = pytest.mark.parametrize("handoff", ["overlap", "exclusive"])


@both
async def test_it_grows_by_zones_compacts_after_a_quiet_time_and_reaches_zero(
    stage, world, handoff
):
    await stage.up(handoff=handoff)
    assert world.states() == {}
    await stage.put("a", 3)
    assert (len(world.states()), stage.zones("a"), stage.starts) == (3, [1, 1, 1], 3)
    await stage.put("b", 12)
    await stage.put("c", 6)
    assert (len(world.states()), stage.zones("b"), stage.zones("c")) == (6, [4] * 3, [2] * 3)
    await stage.kind.tenants.remove("b")
    await world.wait(55)
    assert len(world.states()) == 6
    stage.gaps = 0
    await world.wait(10)
    assert sorted(each.ordinal for each in world.fleet.instances.values()) == [0, 1, 2]
    assert (stage.numbers("c"), stage.gaps > 0) == ([*range(6)], handoff == "exclusive")
    for name in "ac":
        await stage.kind.tenants.remove(name)
    await world.wait(65)
    assert world.states() == {}


async def test_a_shrinking_tenant_keeps_its_numbers_dense_and_its_workers_get_its_config(stage):
    await stage.up()
    await stage.put("a", 9)
    await stage.put("a", 4, config={"topic": "t"})
    assert (stage.numbers("a"), stage.zones("a")) == ([0, 1, 2, 3], [1, 1, 2])
    told = [member.published.tenants["a"] for member in stage.kind.membership.present.values()]
    assert {(share.total, share.config["topic"]) for share in told} == {(4, "t")}


@both
async def test_a_dead_worker_costs_only_its_own_vreplicas_a_start(stage, world, handoff):
    await stage.up(handoff=handoff, scheduler="pack")
    await stage.put("a", 7)
    stage.kill(min(stage.layout("a"), key=stage.layout("a").get))
    await world.wait(5)
    assert (stage.numbers("a"), stage.starts) == ([*range(7)], 10)


@both
async def test_a_silent_worker_loses_its_vreplicas_only_after_its_lease(stage, world, handoff):
    await stage.up(handoff=handoff)
    await stage.put("a", 3)
    stage.cut_off.add(silent := min(stage.layout("a")))
    await world.wait(25)
    assert stage.starts == 3
    await world.wait(15)
    assert (stage.starts, world.status().problems) == (4, [f"Worker {silent} fell silent."])
    await world.wait(60)
    assert (silent in world.states(), stage.zones("a")) == (False, [1, 1, 1])


@both
async def test_a_worker_stays_until_it_has_let_go_or_there_is_room(stage, world, handoff):
    await stage.up(handoff=handoff, scheduler="pack")
    await stage.put("a", 6)
    await world.pool.pause(1)
    await world.wait(600)
    assert sorted(world.states().values()) == ["draining", "ready"]
    assert stage.numbers("a") == [*range(6)]
    stage.stuck.update(name for name, state in world.states().items() if state == "draining")
    await stage.put("a", 4, wait=600)
    assert "told to stop 2" in await world.explain()
    stage.stuck.clear()
    await world.wait(10)
    assert (len(world.states()), stage.numbers("a")) == (1, [*range(4)])


async def test_a_worker_that_is_needed_again_goes_on_with_what_it_had(stage, world):
    await stage.up(scheduler="pack")
    await stage.put("a", 8)
    await world.pool.pause(1)
    await world.wait(10)
    await world.pool.resume()
    await world.wait(10)
    assert (list(world.states().values()), stage.starts) == (["ready"] * 2, 8)


@both
async def test_an_update_rolls_with_every_vreplica_handed_over(stage, world, handoff):
    await stage.up(handoff=handoff)
    await stage.put("a", 12)
    old = set(world.states())
    await world.reload(*stage.file({"handoff": handoff, "run": "new"}))
    await world.wait(300)
    assert (old & set(world.states()), stage.numbers("a")) == (set(), [*range(12)])
    assert len(world.states()) == 3 and (handoff == "exclusive" or stage.gaps == 0)


async def test_the_gap_that_a_drained_worker_leaves_is_filled(stage, world):
    await stage.up()
    await stage.put("a", 6)
    await world.pool.drain(min(world.states()), force=False)
    await world.wait(120)
    assert sorted(each.ordinal for each in world.fleet.instances.values()) == [0, 1, 2]
    assert (stage.zones("a"), stage.gaps) == ([2, 2, 2], 0)


@pytest.mark.parametrize("run", ["x", "new"])
async def test_a_full_pool_at_its_maximum_hands_over_before_a_time_limit(stage, world, run):
    await stage.up(max_replicas=2)
    await stage.put("a", 8)
    old, fleet = set(world.states()), world.fleet
    fleet.traits = replace(fleet.traits, removes_highest_ordinal=True)
    await world.reload(*stage.file({"max_replicas": 2, "run": run}))  # An update has no room.
    for name in old:
        fleet.update(name, ends_at=world.clock.now() + 120)
    for _ in range(120):
        await world.wait(1)
        assert len(fleet.instances) <= 3
    assert (old & set(world.states()), fleet.started) == (set(), 4)
    assert list(world.states().values()) == ["ready"] * 2
    assert (stage.numbers("a"), stage.gaps) == ([*range(8)], 0)


async def test_a_worker_that_missed_the_change_to_exclusive_is_not_taken_to_have_stopped(
    stage, world
):
    await stage.up()
    await stage.put("a", 3)
    stage.cut_off.add(min(stage.layout("a")))
    await world.reload(*stage.file({"handoff": "exclusive"}))
    await world.wait(300)
    assert stage.starts == 3
    stage.cut_off.clear()
    await world.wait(20)
    stage.cut_off.add(min(stage.layout("a")))
    await world.wait(60)
    assert stage.starts > 3


@both
async def test_a_leader_whose_lease_has_lapsed_renews_no_exclusive_lease(stage, world, handoff):
    # The leader knows of no follower, but one may have started since the store was lost.
    await stage.up(handoff=handoff)
    world.controller.term = term = Term("a", 1, math.inf)
    await stage.put("a", 3)
    layout, term.valid_until = stage.layout("a"), 0
    await world.wait(30)
    assert stage.layout("a") == ({} if handoff == "exclusive" else layout)
    await world.wait(120)
    term.valid_until = math.inf
    await world.wait(5)
    assert stage.layout("a") == layout


async def test_a_tenant_that_can_never_be_placed_is_a_problem(stage, world):
    await stage.up()
    await stage.put("a", 3)
    await stage.put("b", 2, node_selector={"disk": "none"}, wait=60)
    [problem] = world.status().problems
    assert problem.startswith("Tenant 'b' has no place for 2 vreplicas, because no schedulable")
    await stage.put("b", 0)
    assert world.status().problems == []


async def test_a_worker_that_never_asks_is_replaced(stage, world):
    stage.cut_off.add("w1")
    await stage.up()
    await stage.put("a", 12, wait=600)
    assert (len(stage.numbers("a")), world.status().problems) == (
        8,
        ["Worker w1 never asked for an assignment."],
    )
    await world.wait(800)
    assert stage.numbers("a") == [*range(12)]


async def test_a_pool_that_moves_or_is_removed_keeps_its_tenants_until_it_is_forgotten(
    stage, world
):
    await stage.up()
    await stage.put("a", 3)
    [moved] = stage.file({})
    await world.reload(replace(moved, backend="elsewhere"))
    await world.wait(60)
    assert (stage.numbers("a"), stage.starts) == ([0, 1, 2], 6)
    await world.reload()
    await world.wait(60)
    await world.reload(moved)
    await world.wait(60)
    assert stage.numbers("a") == [0, 1, 2]
    await world.reload()
    await world.wait(60)
    await world.controller.pool_set.forget("p")
    await world.reload(moved)
    assert (stage.kind.tenants.all, stage.numbers("a")) == ({}, [])


async def test_full_workers_can_swap_under_overlap(stage, world):
    await stage.up(capacity=1, zones="[a, b]", max_replicas=2)
    zone = "topology.kubernetes.io/zone"
    for first, second in ("ab", "ba"):
        await stage.put("x", 1, wait=0, node_selector={zone: first})
        await stage.put("y", 1, node_selector={zone: second})
        [worker] = stage.layout("x")
        assert "ab"[world.fleet.instances[worker].ordinal] == first and stage.numbers("y") == [0]


@both
async def test_a_restart_moves_nothing(stage, world, store_url, handoff):
    world.store_url = store_url
    await stage.up(handoff=handoff, tenants="{filed: {vreplicas: 5}}")
    await stage.put("a", 7, config={"x": 1}, partitions=3)
    before, starts = dict(stage.running), stage.starts
    await stage.up(handoff=handoff, tenants="{filed: {vreplicas: 5}}")
    await world.wait(300)
    assert (stage.running, stage.starts) == (before, starts)
    with pytest.raises(BadInput, match="is in the file"):
        await stage.put("filed", 1)


async def test_a_last_worker_that_is_lost_across_a_restart_is_made_up_for(stage, world):
    await stage.up()
    await stage.put("a", 18, wait=30)
    stage.kill(max(world.fleet.instances.values(), key=lambda each: each.ordinal).name)
    await stage.up()
    await world.wait(120)
    assert (len(world.states()), stage.zones("a")) == (6, [6, 6, 6])


async def test_a_tenants_rules_set_its_vreplicas_and_outlast_a_restart(stage, world):
    await stage.up()
    await stage.put(
        "a", 1, max_vreplicas=6, rules=[{"type": "event", "name": "load", "target": 10}]
    )
    await world.load(45)
    await world.wait(5)
    assert stage.numbers("a") == [*range(5)]
    await world.load(0)
    await stage.up()
    await world.wait(50)
    assert (stage.numbers("a"), stage.starts) == ([*range(5)], 5)
    await world.wait(20)
    assert stage.numbers("a") == [0]


async def test_shutting_down_gives_up_the_vreplicas_and_keeps_the_tenants(stage, world):
    await stage.up()
    await stage.put("a", 3)
    world.controller.shut_down()
    await asyncio.wait_for(world.controller.drained(), 10)
    await stage.up()
    await world.wait(5)
    assert stage.numbers("a") == [0, 1, 2]


@both
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
async def test_whatever_happens_the_promises_hold_and_it_settles(
    stage, world, monkeypatch, handoff, seed
):
    chance, delays, wanted = random.Random(seed), random.Random(seed), {}
    stage.delay = lambda: delays.choice([0.01, 0.01, 3])
    await stage.up(handoff=handoff, downscale_delay=10)

    def fail(operations):
        raise StoreError("the disk is full")

    for _ in range(40):
        event, workers = chance.random(), sorted(stage.tasks.keys() & world.fleet.instances.keys())
        if event < 0.5:
            name = chance.choice("abcd")
            wanted[name] = chance.randrange(9)
            await stage.put(name, wanted[name], wait=0)
        elif event < 0.6:
            await stage.up(handoff=handoff, downscale_delay=10)
        elif event < 0.65:
            with monkeypatch.context() as patch:
                patch.setattr(world.database, "_transaction", fail)
                await world.wait(chance.choice([2, 40]))
        elif event < 0.7:
            stage.cut_off &= set(stage.running) - set(workers)
        elif workers and event < 0.8:
            stage.kill(chance.choice(workers))
        elif workers and event < 0.9:
            stage.cut_off.add(chance.choice(workers))
        elif workers:
            await world.pool.drain(chance.choice(workers), force=False)
        await world.wait(chance.choice([0.2, 1, 5, 40]))
    stage.cut_off &= set(stage.running) - set(world.states())
    await world.wait(900)
    for name, count in wanted.items():
        zones = [0] * (3 - len(stage.zones(name))) + stage.zones(name)
        assert (stage.numbers(name), zones[-1] - zones[0] <= 1) == ([*range(count)], True)
    # It may rest between two steps, if it lost its last worker and is balanced without.
    assert -(-len(world.states()) // 3) == -(-sum(wanted.values()) // 12)
    assert stage.kind.membership.members.keys() == world.states().keys()


@both
async def test_the_promises_hold_when_all_is_done_in_turns_as_in_a_large_pool(
    stage, world, handoff, monkeypatch
):
    monkeypatch.setattr("ebbtide.kinds.shards.membership.FEW_VREPLICAS", 0)
    monkeypatch.setattr("ebbtide.kinds.shards.tenants.TENANTS_AT_ONCE", 1)

    async def slowly():
        await asyncio.sleep(0.005)  # Acknowledgements come meanwhile.

    for module in ("support.pacing", "kinds.shards.membership", "kinds.shards.kind"):
        monkeypatch.setattr(f"ebbtide.{module}.give_way", slowly)
    await stage.up(handoff=handoff, downscale_delay=1)
    rules = [{"type": "event", "name": "load", "target": 1}]
    for name in "abc":
        await stage.put(name, rules=rules, max_vreplicas=8, downscale_delay=0, wait=0)
    for size in (8, 2, 5):
        await world.load(size)
        await world.wait(10)
        assert [stage.numbers(name) for name in "abc"] == [list(range(size))] * 3
