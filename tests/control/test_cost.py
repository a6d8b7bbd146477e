"""Workers' time and its cost, on virtual time."""

import asyncio
import math
from dataclasses import replace

import pytest
from pytest import approx

from ebbtide.api.metrics import render
from ebbtide.control.cost.meters import WRITE_INTERVAL
from ebbtide.control.cost.report import report
from ebbtide.model.errors import BadInput, NotFound
from ebbtide.model.kind import GroupSpec
from ebbtide.model.team import EVERYTHING, Scope
from ebbtide.model.worker import Instance
from ebbtide.server import metrics
from ebbtide.store import cost as stored
from ebbtide.store.database import StoreError
from tests.support.virtual import MONDAY

pytestmark = pytest.mark.looptime
HOUR, DAY = 3600, 86400
QUICK = "downscale_delay: 0"


@pytest.fixture(autouse=True)
def usual_interval(world, monkeypatch):
    monkeypatch.setattr("ebbtide.control.cost.meters.WRITE_INTERVAL", WRITE_INTERVAL)


async def spent(world, since=0, by="pool", scope=EVERYTHING, pool=None):
    found = await report(world.controller, scope, since, by, pool)
    return {row.name: row for row in found.rows}


def about(value):
    return approx(value, rel=0.002, abs=0.05)


async def crash(world):
    """Ends the controller without the write that it makes when it closes."""
    meters = world.controller.context.meters
    meters.close = meters._waker.close
    await world.controller.close()


async def test_busy_and_idle_time_beside_a_fixed_pool(world, store_url):
    world.store_url = store_url
    await world.up(world.spec(f"{QUICK}, price: 36"))
    await world.load(4)
    await world.hold("w1")
    await world.wait(100)
    await world.load(1)
    await world.wait(200)
    await world.drop("w1")
    await world.wait(100)
    await world.load(0)
    await world.wait(600)

    row = (await spent(world))["p"]
    assert (row.busy_seconds, row.idle_seconds) == (about(300), about(400))
    assert (row.worker_seconds, row.cost, row.unpriced_seconds) == (about(700), about(7), 0)
    assert (row.peak, row.fixed_worker_seconds, row.fixed_cost) == (4, about(4000), about(40))
    later = (await spent(world, since=MONDAY + 200))["p"]  # That is rounded down to 180.
    assert (later.worker_seconds, later.peak, later.fixed_worker_seconds) == (
        about(220),
        1,
        about(820),
    )
    assert await spent(world, since=MONDAY + 500) == {}

    text = render(await metrics.gather(world.controller)).decode()
    series = {
        name: float(n) for name, n in (x.rsplit(" ", 1) for x in text.splitlines() if x[0] != "#")
    }
    assert series['ebbtide_worker_seconds_total{group="default",pool="p"}'] == about(700)
    assert series['ebbtide_busy_worker_seconds_total{group="default",pool="p"}'] == about(300)
    assert series['ebbtide_cost_total{group="default",pool="p"}'] == about(7)
    assert series['ebbtide_fixed_cost{pool="p"}'] == about(40)
    with pytest.raises(BadInput, match="future"):
        await spent(world, since=MONDAY + DAY)


@pytest.mark.parametrize("keys", ["", "finishes_on_sigterm: true"])
async def test_without_a_source_of_holds_a_worker_is_not_known_to_be_idle(world, keys):
    await world.up(world.spec(keys))
    await world.load(1)
    await world.wait(100)
    row = (await spent(world))["p"]
    assert (row.unknown_seconds, row.idle_seconds, row.cost) == (about(100), 0, None)


async def test_a_probe_that_fails_shows_nothing(world):
    await world.up(
        world.spec("min_replicas: 1", dials=[{"key": "q", "probe": True, "interval": 1}])
    )
    for world.busy in ({"w1"}, set(), OSError("down")):
        await world.wait(100)
    row = (await spent(world))["p"]
    assert [row.busy_seconds, row.idle_seconds, row.unknown_seconds] == approx([100] * 3, abs=2)


async def test_a_new_price_replaces_no_worker_and_leaves_the_past_alone(world):
    def file(profile="", pool="profile: a"):
        profiles = (
            f"a: {{executor: {{cores: 1}}, {profile}}}, b: {{executor: {{cores: 2}}, price: 3600}}"
        )
        p = f"run: stubborn, min_replicas: 1, max_replicas: 1, {pool}"
        return f"profiles: {{{profiles}}}\npools: {{p: {{{p}}}}}"

    for text in (
        file(),
        file("price: 36"),
        file("price: 72"),
        file("price: 72", "profile: a, price: 360"),
    ):
        await world.run_file(text)
        await world.wait(100)
    row = (await spent(world))["p"]
    assert (row.cost, row.unpriced_seconds, world.fleet.started) == (about(13), about(100), 1)

    # The old worker does not exit, and keeps the price of its own profile through a restart.
    await world.run_file(file(pool="profile: b"))
    await world.wait(50)
    await world.run_file(file(pool="profile: b"), restart=True)
    await world.wait(50)
    assert (await spent(world))["p"].cost == about(13 + 10 + 100)


async def test_which_price_a_group_has(world):
    profiles = (
        "default: {executor: {cores: 4}, price: 1}, gpu: {executor: {cores: 8}, price: 5}, "
        "light: {task: {cpus: 2}}, plain: {executor: {cores: 3}}"
    )

    def price(keys, profile=None, **group):
        [spec] = world.specs(f"profiles: {{{profiles}}}\npools: {{p: {{max_replicas: 1, {keys}}}}}")
        chosen = spec.profiles[profile].resolve(spec.profiles["default"]) if profile else None
        template = spec.settings.template(chosen) if profile else spec.template
        return spec.price_of(GroupSpec(template, profile_name=profile, **group))

    assert price("run: x") is None
    assert price("run: x, profile: gpu") == 5
    assert price("run: x, profile: gpu, price: 0") == 0
    assert price("run: x, profile: light") == price("kind: jobs", "light") == 1
    assert price("kind: jobs, price: 2", "gpu") == 5
    assert price("kind: jobs, price: 2", "plain") == 2
    assert price("kind: jobs, profile: gpu", "plain") is None
    assert price("kind: jobs, price: 2", supporting=True) is None


async def test_the_time_without_a_controller_counts_once(world, store_url):
    world.store_url = store_url
    spec = world.spec("price: 3600")
    await world.up(spec)
    await world.load(4)
    await world.hold("w1")
    await world.wait(100)
    seen = world.controller.context.meters.stored_until - MONDAY
    await crash(world)
    await world.wait(400)
    fleet, now = world.fleet, world.clock.now()
    gone = replace(fleet.instances.pop("w2"), ended_at=now)
    unseen = Instance("job", "job", now - 300, "", ended_at=now - 250)
    fleet.view = {"ended_earlier": [gone, unseen]}
    fleet.instances.pop("w3")  # Nothing says when this one ended.
    fleet.update("w4", ended_at=now + 100)
    fleet.end("w4", 0)
    await world.wait(500)
    world.controller = None
    await world.up(replace(spec, settings=spec.settings.model_copy(update={"max_replicas": 1})))

    estimated = (1000 - seen) / 2
    expected = 1000 + 500 + seen + estimated + 600 + 50
    row = (await spent(world))["p"]
    assert (row.worker_seconds, row.cost, row.peak) == (about(expected), about(expected), 4)
    assert (row.busy_seconds, row.idle_seconds) == (about(seen), about(3 * seen))
    assert row.estimated_seconds == about(estimated)
    by_group = await spent(world, by="group", since=MONDAY + 300)
    assert by_group["p/default"].estimated_seconds == about(seen + estimated - 300)
    await world.wait(10)
    await world.up(world.pool.spec)
    assert (await spent(world))["p"].worker_seconds == about(expected + 10)


async def test_a_vanished_worker_ends_when_the_platform_says_that_it_stopped_it(world):
    await world.up(world.spec())
    await world.load(2)
    fleet, began_at = world.fleet, world.clock.now()
    await world.wait(100)
    fleet.synced = False
    fleet.changed()
    await world.wait(1000)

    async def stopped_at(uids):
        assert set(uids) == {"w1", "w2"}
        await asyncio.sleep(1)
        return {"w1": began_at + 110}

    fleet.stopped_at, fleet.synced = stopped_at, True
    fleet.instances.clear()
    await world.load(0)
    row = (await spent(world))["p"]
    assert (row.worker_seconds, row.estimated_seconds) == (approx(710, abs=3), approx(510, abs=3))


async def test_the_metrics_forget_a_removed_pool_after_an_hour(world):
    await world.run_file("pools: {old: {run: x, min_replicas: 1, max_replicas: 1}}")
    await world.wait(100)
    await world.run_file("pools: {new: {run: x, max_replicas: 1}}")
    await world.wait(HOUR - 100)
    assert world.controller.context.meters.totals.keys() == {"old", "new"}
    await world.wait(200)
    assert world.controller.context.meters.totals.keys() == {"new"}
    assert (await spent(world))["old"].worker_seconds == about(100)


async def test_a_wait_for_a_machine_is_no_running_time_and_an_outage_loses_none(world):
    await world.up(world.spec())
    world.on_start = lambda fleet, name: asyncio.get_running_loop().call_soon(
        lambda: fleet.update(name, **{"left_queue_at" if name == "w1" else "placed_at": math.inf})
    )
    await world.load(2)
    await world.wait(300)
    assert (await report(world.controller, EVERYTHING, 0, "pool")).total.worker_seconds < 0.1
    world.fleet.update("w1", left_queue_at=world.clock.now())
    world.fleet.update("w2", placed_at=world.clock.now())
    for world.fleet.synced in (True, False, True):
        world.fleet.changed()
        await world.wait(100)
    assert (await spent(world))["p"].worker_seconds == about(600)


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_commit_that_fails_is_counted_once(world, is_stored):
    await world.up(world.spec("min_replicas: 1"))
    await world.wait(30)
    run = world.database.run

    async def fail(operation):
        if is_stored:
            await run(operation)
        raise StoreError("the connection broke")

    world.database.run = fail
    await world.wait(100)
    world.database.run = run
    await world.wait(20)
    assert (await spent(world))["p"].worker_seconds == about(150)


async def test_cost_stays_with_the_team_and_the_name_that_a_pool_had(world):
    def file(**teams):
        pools = (
            f"{n}: {{run: x, team: {t}, min_replicas: 1, max_replicas: 1}}"
            for n, t in teams.items()
        )
        return f"teams: {{a: {{}}, b: {{}}}}\npools: {{{', '.join(pools)}}}"

    for pools in ({"old": "a", "moved": "a"}, {"new": "a", "moved": "b"}):
        await world.run_file(file(**pools))
        await world.wait(100)
    await world.controller.pool_set.forget("old")

    async def seconds(**query):
        return {
            name: round(row.worker_seconds) for name, row in (await spent(world, **query)).items()
        }

    assert await seconds(by="team") == {"a": 300, "b": 100}
    assert await seconds(scope=Scope("a")) == {"old": 100, "new": 100, "moved": 100}
    assert await seconds(scope=Scope("b"), by="group") == {"moved/default": 100}
    assert await seconds(scope=Scope("a", namespaces=frozenset({"x"}))) == {}
    assert (await spent(world, pool="old"))["old"].fixed_worker_seconds == about(100)
    for scope, pool in ((Scope("b"), "old"), (Scope("b"), "new"), (EVERYTHING, "odl")):
        with pytest.raises(NotFound, match="there is no pool"):
            await spent(world, scope=scope, pool=pool)
    text = render(await metrics.gather(world.controller, Scope("b"))).decode()
    [line] = (each for each in text.splitlines() if each.startswith("ebbtide_worker_seconds"))
    assert 'pool="moved"' in line and float(line.split()[-1]) == about(100)


async def test_years_take_few_rows_and_idle_pools_write_nothing(world, monkeypatch):
    spec = world.spec(QUICK)
    await world.up(spec)
    await world.load(1)
    for _ in range(2):
        await world.wait(1)
        await world.controller.close()
        world.controller = None
        world.clock.jump += 300 * DAY
        await world.up(spec)
    await world.wait(10)
    await world.load(0)
    await world.wait(100)
    assert (await spent(world))["p"].worker_seconds == about(600 * DAY)
    now = world.clock.wall()
    for age, step in ((HOUR, 60), (10 * DAY, HOUR), (100 * DAY, DAY)):
        found = await report(world.controller, EVERYTHING, now - age, "pool")
        assert now - age - step < found.since <= now - age
        assert found.total.worker_seconds == approx(now - 100 - found.since, abs=1)
    count = "SELECT count(*) FROM worker_time"
    assert await world.database.read(lambda db: db.exec_driver_sql(count).scalar()) < 1000

    writes = []
    monkeypatch.setattr(stored, "add", lambda *_, **batch: writes.append(batch))
    await world.wait(DAY)
    await spent(world)
    assert writes == []
