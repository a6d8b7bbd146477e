"""What the fault simulation has found, each in its smallest form."""

import asyncio
import contextlib
import textwrap
from unittest import mock

import pytest
from sqlalchemy.exc import OperationalError

from ebbtide.control import group
from ebbtide.kinds.dask import messages as dask
from ebbtide.kinds.dask.settings import DaskSettings
from ebbtide.kinds.jobs.messages import Report, Result
from ebbtide.kinds.jobs.queries.managing import Which
from ebbtide.kinds.jobs.values import Definition, DefinitionId, NewJob, Stage
from ebbtide.model.errors import EbbtideError
from ebbtide.model.worker import WorkerId, WorkerState
from ebbtide.scaling.recall import RECALL_DELAY
from ebbtide.scaling.step import step
from tests.support.virtual import Fleet

pytestmark = pytest.mark.looptime

EVENT = "rules: [{type: event, name: load, target: 1}]"


@contextlib.contextmanager
def store_outage(world):
    failure = OperationalError("", None, OSError("the disk is full"))
    with mock.patch.object(world.database, "_transaction", side_effect=failure):
        yield


def slow_store(world):
    async def slowly(function):
        await asyncio.sleep(0.1)
        return function()

    return mock.patch.object(world.database, "_call", slowly)


async def submit(world, name, count, **keys):
    job = NewJob(Definition(DefinitionId("a", name), ()), ["true"], **keys)
    return (await world.queue.submit([job] * count)).ids


def sizes(world):
    return {group.pool: len(f.instances) for group, f in world.fleets.items() if f.instances}


async def test_a_pools_maximum_counts_the_starts_that_another_group_has_under_way(
    world, monkeypatch
):
    async def slowly(fleet, orders, apply=Fleet.apply):
        await asyncio.sleep(1)
        await apply(fleet, orders)

    def note_total(fleet, name):
        totals.append(1 + sum(len(each.instances) for each in world.fleets.values()))

    totals, world.on_start = [], note_total
    monkeypatch.setattr(Fleet, "apply", slowly)
    await world.run_file("pools: {p: {kind: jobs, max_replicas: 2}}")
    await submit(world, "first", 2)
    await world.wait(0.5)
    await submit(world, "second", 2)
    await world.wait(10)
    assert [len(fleet.instances) for fleet in world.fleets.values()] == [1, 1]
    assert max(totals) == 2


async def test_a_pool_that_has_lost_its_share_during_a_delay_comes_to_rest(world, monkeypatch):
    def file(minimum):
        return f"""
        budget: {{cores: 1}}
        pools:
          p: {{run: x, max_replicas: 1, {EVENT}}}
          q: {{run: x, min_replicas: {minimum}, max_replicas: 1}}
        """

    def counted(state, snapshot, now):
        decisions.append(now)
        assert len(decisions) < 300, "it spins"
        return step(state, snapshot, now)

    decisions = []
    monkeypatch.setattr(group, "step", counted)
    await world.run_file(file(0))
    await world.load(1)
    await world.hold("w1")
    await world.load(0)
    await world.run_file(file(1))
    await world.hold("w1", running=True, holder="a reason for another pass")
    await world.wait(5)
    await world.drop("w1")
    await world.drop("w1", holder="a reason for another pass")
    await world.wait(1)
    assert sizes(world) == {"q": 1}


@pytest.mark.parametrize("keys", ["kind: service, listen: '127.0.0.1:0', target_wait: 1s", ""])
async def test_a_reload_that_meets_a_failed_store_is_finished_later(world, keys):
    pool = "{run: x, min_replicas: %d, max_replicas: 2, %s}"
    await world.run_file(f"pools: {{p: {pool % (0, '')}}}")
    with store_outage(world):
        await world.run_file(f"pools: {{q: {pool % (1, keys)}, p: {pool % (2, '')}}}")
        await world.wait(5)
        assert (list(world.controller.pools), sizes(world)) == (["p"], {"p": 2})
    await world.wait(1)
    assert sizes(world) == {"p": 2, "q": 1}


async def test_an_order_is_not_filled_with_a_larger_profile_than_was_allowed(world):
    def file(cores):
        return f"""
        budget: {{cores: 3}}
        profiles: {{own: {{executor: {{cores: {cores}}}}}}}
        pools: {{p: {{run: x, profile: own, max_replicas: 3, {EVENT}}}}}
        """

    await world.run_file(file(1))
    await world.load(1)
    with slow_store(world):
        drain = asyncio.create_task(world.pool.drain("w1", force=False))
        await world.wait(0)  # Its replacement is allowed, and its stop is being stored.
        await world.run_file(file(3))
        started_beside = []
        world.on_start = lambda fleet, name: started_beside.append(list(fleet.instances))
        world.fleet.template = world.fleet.template.model_copy(update={"run": "stubborn"})
        await drain
        await world.wait(5)
    assert (world.fleet.signals, started_beside) == ([("TERM", "w1")], [])


async def test_a_worker_that_is_evicted_while_a_stop_is_stored_still_takes_up_room(world):
    await world.up(world.spec("max_replicas: 2, downscale_delay: 0", run="stubborn"))
    await world.load(2)
    with slow_store(world):
        shrinking = asyncio.create_task(world.load(1))
        await world.wait(0)
        world.fleet.update("w1", stopping=True)
        await shrinking
        await world.wait(5)
    assert list(world.fleet.instances) == ["w1", "w2"]


async def test_a_worker_that_seems_to_have_started_in_the_future_is_replaced(world):
    await world.up(world.spec("min_replicas: 1"))
    world.fleet.update("w1", started_at=world.clock.now() + 3600)
    world.fleet.end("w1", 0)
    await world.wait(2)
    assert list(world.states()) == ["w2"]


async def test_a_service_that_left_the_file_while_no_controller_ran_is_drained(world):
    keys = "kind: service, run: x, listen: '127.0.0.1:0', min_replicas: 1, max_replicas: 1"
    await world.run_file(f"pools: {{p: {{{keys}}}}}")
    await world.controller.close()
    world.controller = None

    with slow_store(world):
        await world.run_file("pools: {q: {run: x, max_replicas: 1}}")
    await world.wait(11)
    assert sizes(world) == {}


async def test_a_group_starts_no_worker_that_the_next_controller_could_not_find(world):
    await world.run_file("pools: {p: {kind: jobs, max_replicas: 1}}")
    submitted = asyncio.create_task(submit(world, "t", 1))
    while not world.queue.ledger.queues:
        await asyncio.sleep(0)
    with store_outage(world):
        await world.wait(0.5)
        assert sizes(world) == {}
    await submitted
    await world.wait(1)
    assert sizes(world) == {"p": 1}


async def test_a_hold_survives_a_restart_though_its_worker_began_during_an_outage(world):
    await world.up(world.spec())
    with store_outage(world):
        await world.reload(world.spec("min_replicas: 1"))
    await world.hold("w1")
    await world.up(world.spec("downscale_delay: 0"))
    await world.wait(60)
    assert (world.states(), world.fleet.signals) == ({"w1": "draining"}, [])


async def test_what_a_version_takes_is_stored_once_an_outage_is_over(world):
    def file(cores, minimum):
        return f"""
        budget: {{cores: 4}}
        profiles: {{own: {{executor: {{cores: {cores}}}}}}}
        pools:
          p: {{run: x, profile: own, min_replicas: {minimum}, max_replicas: 1, max_surge: 0}}
          q: {{run: x, max_replicas: 4, {EVENT}}}
        """

    await world.run_file(file(1, 0))
    with store_outage(world):
        await world.run_file(file(3, 1))
    await world.wait(2)
    await world.hold("w1")
    await world.run_file(file(1, 0), restart=True)
    await world.load(4)
    await world.wait(5)
    assert sizes(world) == {"p": 1, "q": 1}


async def test_a_worker_that_is_ordered_during_two_reloads_counts_by_its_own_profile(
    world, monkeypatch
):
    def file(cores):
        return f"""
        budget: {{cores: 4}}
        profiles: {{own: {{executor: {{cores: {cores}}}}}}}
        pools:
          p: {{run: x, profile: own, max_replicas: 1, max_surge: 0, {EVENT}}}
        """

    async def slowly(fleet, orders, apply=Fleet.apply):
        await apply(fleet, orders)
        if fleet.instances and not is_seen.is_set():
            hidden, fleet.instances = fleet.instances, {}
            await is_seen.wait()
            fleet.instances = hidden

    is_seen = asyncio.Event()
    monkeypatch.setattr(Fleet, "apply", slowly)
    await world.run_file(file(3))
    await world.load(1)
    for cores in (2, 1):
        await world.run_file(file(cores))
    with mock.patch.object(Fleet, "apply"):  # So that it stays.
        is_seen.set()
        await world.wait(1)
        assert world.controller.context.allocator.used["cores"] == 3


async def test_a_dask_update_without_surge_lets_the_only_keeper_of_results_work_on(world):
    file = "pools: {p: {kind: dask, max_replicas: 4, max_surge: 0, env: {VERSION: %s}}}"
    with mock.patch.object(DaskSettings, "needs", None):
        await world.run_file(file % "old")
        world.pool.kind.on_report(
            dask.SchedulerReport(address="", lanes={"default": dask.LaneLoad(ready=1)})
        )
        await world.wait(1)
        [name] = world.fleet.instances
        usage = {name: dask.WorkerUsage(results=1)}
        world.pool.kind.on_report(
            dask.SchedulerReport(address="", workers=usage, keepers=1, clients=1)
        )
        await world.run_file(file % "new")
    await world.wait(5)
    assert world.states()[name] == "draining"
    kind = world.pool.kind
    assert name not in (await kind.instructions("")).draining
    await world.run_file("pools: {}")
    await world.wait(1)
    assert name in (await kind.instructions("")).draining


async def test_a_new_keeper_of_dask_results_leaves_the_budget_to_tasks(world):
    file = """
        budget: {gpu: 1}
        profiles:
          small: {executor: {cores: 1}}
          large: {executor: {cores: 1, resources: {gpu: 1}}}
          gpu: {executor: {cores: 2, resources: {gpu: 1}}}
        pools: {p: {kind: dask, max_replicas: 4, max_surge: 0, profile: %s, profiles: {gpu: {}}}}
    """

    async def report(group, **more):
        lane = world.pool.kind._groups.lanes[group]
        lanes = {lane: dask.LaneLoad(ready=1)}
        world.pool.kind.on_report(dask.SchedulerReport(address="", lanes=lanes, **more))
        await world.wait(5)

    with mock.patch.object(DaskSettings, "needs", None):
        await world.run_file(textwrap.dedent(file % "small"))
        await report("default")
        [name] = world.fleets["p", "default"].instances
        results = {"workers": {name: dask.WorkerUsage(results=1)}, "keepers": 1}
        await report("default", **results)
        await world.run_file(textwrap.dedent(file % "large"))
    await report("gpu", **results)
    [worker] = world.pool.groups["gpu"].state.workers.values()
    assert worker.state is WorkerState.READY


async def test_an_update_begins_once_another_group_has_left_it_room(world):
    file = "pools: {p: {kind: jobs, max_replicas: %d, downscale_delay: 0, env: {VERSION: %s}}}"
    await world.run_file(file % (4, "old"))
    await submit(world, "first", 1)
    others = await submit(world, "second", 3)
    await world.wait(1)
    staying, leaving = (world.fleets["p", f"a/{name}"] for name in ("first", "second"))
    [old] = staying.instances
    with mock.patch.object(leaving, "apply"):  # Its workers are slow to go.
        await world.run_file(file % (2, "new"))
        await world.queue.cancel(Which(ids=others))
        await world.wait(5)
    assert list(staying.instances) == [old]
    for name in list(leaving.instances):
        leaving.end(name, 0)
    await world.wait(1)
    assert set(staying.instances) - {old}


async def test_a_jobs_retry_does_not_wait_for_a_clock_that_was_set_back(world):
    await world.run_file("pools: {p: {kind: jobs, max_replicas: 1}}")
    [id] = await submit(world, "t", 1, retries=1)
    await world.wait(1)
    caller = WorkerId(world.fleets["p", "a/t"].group, "w1", "w1")
    for sequence, results in enumerate([[], [Result(id=id, attempt=1, exit_code=1)]]):
        report = Report(session="s", sequence=sequence, slots=1, results=results)
        await world.pool.kind.poll(caller, report, lambda: True)
    assert (await world.queue.job(id)).stage == Stage.DELAYED
    world.clock.jump = -86400
    await world.wait(61)
    assert (await world.queue.job(id)).stage == Stage.PENDING


async def test_groups_do_not_pass_a_share_of_the_budget_back_and_forth(world, monkeypatch):
    passes = []

    async def counted(each, run=group.Group._reconcile):
        passes.append(each)
        return await run(each) if len(passes) < 100 else None  # Or time would stand still.

    monkeypatch.setattr(group.Group, "_reconcile", counted)
    monkeypatch.setattr(Fleet, "apply", mock.AsyncMock())  # So no worker breaks a tie.
    await world.run_file("{budget: {cores: 3}, pools: {p: {kind: jobs, max_replicas: 3}}}")
    for project, name, count in (("a", "first", 1), ("b", "second", 2), ("a", "third", 1)):
        job = NewJob(Definition(DefinitionId(project, name)), ["true"])
        await world.queue.submit([job] * count)
        await world.wait(1)
    assert len(passes) < 100
    assert world.status().desired == 3


async def test_a_recalled_worker_waits_until_the_higher_count_has_been_published(world):
    async def remove_nobody(orders):
        if fleet.failure:
            raise fleet.failure

    await world.up(world.spec("downscale_delay: 0"))
    await world.load(2)
    await world.wait(5)
    fleet = world.fleet
    fleet.apply, fleet.view = remove_nobody, {"outside_count": 2}
    await world.load(1)
    fleet.failure = EbbtideError("the API server is down")
    await world.load(2)
    await world.wait(3 * RECALL_DELAY)
    # The autoscaler can still read 1, so the worker must not be given work.
    assert sorted(world.states().values()) == ["draining", "ready"]
    fleet.failure = None
    fleet.changed()
    await world.wait(RECALL_DELAY - 1)
    assert sorted(world.states().values()) == ["draining", "ready"]
    await world.wait(2)
    assert sorted(world.states().values()) == ["ready", "ready"]


async def test_a_pause_keeps_across_a_restart_a_count_that_the_store_had_missed(world):
    world.dials["d"] = 1
    spec = world.spec(dials=[{"key": "d", "interval": 1}])
    await world.up(spec)
    await world.wait(5)
    with store_outage(world):
        world.dials["d"] = 3
        await world.wait(5)
    await world.pool.pause(None)
    await world.up(spec)
    assert world.status().desired == 3


async def test_a_removed_group_stays_while_its_count_may_yet_start_workers(world):
    await world.up(world.spec())
    fleet = world.fleet
    fleet.view = {"requested": 2}
    await world.reload()
    await world.wait(5)
    assert not fleet.released
    fleet.view = {"requested": 0}
    fleet.changed()
    await world.wait(1)
    assert fleet.released


async def test_a_schedulers_late_report_does_not_replace_a_newer_one(world):
    def report(session, sequence, ready):
        lanes = {"default": dask.LaneLoad(ready=ready)}
        world.pool.kind.on_report(
            dask.SchedulerReport(address="", lanes=lanes, session=session, sequence=sequence)
        )
        return world.pool.kind.report().details["ready"]

    with mock.patch.object(DaskSettings, "needs", None):
        await world.run_file("pools: {p: {kind: dask, max_replicas: 4}}")
    assert [report("a", 2, 5), report("a", 1, 0), report("restarted", 1, 3)] == [5, 5, 3]
