import asyncio

import pytest

from ebbtide.kinds.jobs import gauges
from ebbtide.kinds.jobs.queries.managing import Which
from ebbtide.kinds.jobs.values import Definition, DefinitionId, NewJob
from ebbtide.model.errors import EbbtideError

pytestmark = pytest.mark.looptime
LASTING = "mode: deployment, application: fluent"


async def test_starting_evaluators_are_supply_and_running_jobs_are_demand(shop, world):
    world.start_delay = 30
    await shop.up("max_replicas: 10")
    await shop.submit(3)
    await world.wait(40)
    assert world.fleets["p", "a/t"].started == 3
    for evaluator in shop.evaluators():
        await evaluator.report()
    await shop.submit(1)
    assert world.fleets["p", "a/t"].started == 4


async def test_a_group_has_its_definitions_shape_and_cap_and_goes_with_its_work(shop, world):
    await shop.up("max_replicas: 10, max_replicas_per_group: 3")
    await shop.submit(9, name="many")
    ids = await shop.submit(2, profile="two")
    assert shop.sizes() == {"a/many": 3, "a/t": 1}
    fleet = world.fleets["p", "a/t"]
    assert fleet.template.profile.executor.cores == 2
    [evaluator] = shop.evaluators(slots=2)
    assert await evaluator.report() == ids
    await evaluator.report(*ids)
    await world.wait(0.1)
    assert (shop.sizes(), fleet.released) == ({"a/many": 3}, True)
    assert world.status().groups.keys() == {"a/many"}


async def test_jobs_per_replica_sets_the_backlog(shop):
    await shop.up("jobs_per_replica: 5")
    await shop.submit(11)
    assert shop.sizes() == {"a/t": 3}


async def test_groups_share_the_pool_by_priority_and_no_running_job_is_stopped(shop, world):
    await shop.up()
    await shop.submit(100)
    first = shop.evaluators()
    jobs = [await evaluator.report() for evaluator in first]
    await shop.queue.set_project("b", 3, None)
    await shop.submit(100, project="b")
    assert (shop.sizes(), world.fleets["p", "a/t"].signals) == ({"a/t": 4}, [])
    assert "Its share of the pool's workers is 1" in await world.explain()
    given = [await evaluator.report(*job) for evaluator, job in zip(first, jobs, strict=True)]
    await world.wait(0.1)
    assert (sum(map(len, given)), shop.sizes()) == (1, {"a/t": 1, "b/t": 3})


async def test_the_room_of_a_group_that_is_gone_passes_to_the_next(shop, world):
    await shop.up("max_replicas: 1, run: stubborn")
    ids = await shop.submit()
    await shop.submit(name="u")
    [evaluator] = shop.evaluators()
    await evaluator.report()
    await evaluator.report(*ids)
    await world.wait(1)
    evaluator.die()
    await world.wait(1)
    assert shop.sizes() == {"a/u": 1}


async def test_a_project_gains_nothing_by_having_more_definitions(shop, world):
    await shop.up()
    for name in "tuvw":
        await shop.submit(9, name=name)
    await shop.submit(9, project="b")
    await world.wait(1)
    assert shop.sizes() == {"a/t": 1, "a/u": 1, "b/t": 2}


async def test_very_many_groups_share_the_pool_too(shop, world):
    await shop.up()
    definitions = [Definition(DefinitionId("a", str(number))) for number in range(200)]
    await shop.queue.submit([NewJob(definition, ["true"]) for definition in definitions])
    await world.wait(1)
    assert list(shop.sizes().values()) == [1] * 4
    await shop.queue.cancel(Which(project="a"))
    await world.wait(1)
    assert (shop.sizes(), world.status().groups) == ({}, {})


async def test_a_group_that_cannot_start_says_so_and_leaves_its_share_to_the_others(shop, world):
    await shop.up("max_replicas: 1")
    await shop.submit()
    world.fleets["p", "a/t"].failure = EbbtideError("there is no GPU")
    shop.evaluators()[0].die()
    await shop.submit(name="u")
    await world.wait(5)
    assert shop.sizes() == {"a/u": 1}
    assert shop.queue.obstacle(DefinitionId("a", "t")).endswith("there is no GPU")


async def test_an_operators_count_is_the_whole_pools(shop, world):
    await shop.up()
    await world.pool.pause(2)
    await shop.submit(9)
    assert shop.sizes() == {"a/t": 2}
    await shop.submit(9, name="u")
    assert shop.sizes() == {"a/t": 1, "a/u": 1}


async def test_a_cron_maximum_holds_jobs_back(shop, world):
    await shop.up(
        "max_replicas: 4, rules: [{type: cron, start: 0 0 * * *, end: 0 1 * * *, max_replicas: 0}]"
    )
    await shop.submit(2)
    assert shop.sizes() == {}
    await world.wait(3600)
    assert shop.sizes() == {"a/t": 2}


async def test_a_lasting_group_serves_all_projects_by_priority(shop):
    await shop.up(f"{LASTING}, max_replicas: 1")
    await shop.queue.set_project("b", 3, None)
    of_a = await shop.submit(20, needs=("fluent:24",))
    await shop.submit(20, project="b", needs=("fluent",))
    [evaluator], order, last = shop.evaluators("default"), [], []
    for _ in range(12):
        order += (last := await evaluator.report(*last))
    assert [id for id in order if id in of_a] == of_a[:3]


async def test_a_paused_project_is_no_demand_and_starts_nothing(shop, world):
    await shop.up(f"{LASTING}, min_replicas: 1")
    await shop.queue.set_project("a", None, True)
    ids = await shop.submit(3, needs=("fluent",))
    [evaluator] = shop.evaluators("default")
    assert shop.queue.obstacle(DefinitionId("a", "t")) == "its project is paused"
    poll = asyncio.create_task(evaluator.report(wait=True))
    await world.wait(1)
    assert not poll.done()
    await shop.queue.set_project("a", None, False)
    await world.wait(0.1)
    assert (poll.result(), shop.sizes()) == (ids[:1], {"default": 3})


async def test_a_job_that_no_pool_can_run_says_so_and_starts_once_one_can(shop, world):
    await shop.up(LASTING)
    await shop.submit(needs=("maxwell",))
    assert shop.queue.obstacle(DefinitionId("a", "t")) == "no pool can run it: p serves only fluent"
    await world.reload(*shop.file(LASTING, "q: {kind: jobs, max_replicas: 1}"))
    await world.wait(0.1)
    assert (shop.queue.obstacle(DefinitionId("a", "t")), shop.sizes()) == (None, {"a/t": 1})


async def test_a_removed_pool_finishes_its_jobs_while_another_takes_the_rest(shop, world):
    other = "q: {kind: jobs, max_replicas: 1}"
    await shop.up("max_replicas: 1", other)
    first, second = await shop.submit(2)
    [old] = shop.evaluators()
    await old.report()
    await world.reload(*shop.file("", other)[1:])
    await world.wait(1)
    assert await shop.evaluators(pool="q")[0].report() == [second]
    await old.report(first)
    await world.wait(0.1)
    assert (await shop.job(first), list(world.controller.pools)) == (("succeeded", 1), ["q"])


async def test_running_jobs_finish_on_the_old_image_and_new_ones_get_the_new(shop, world):
    await shop.up("max_replicas: 1")
    first, second = await shop.submit(2)
    [old] = shop.evaluators()
    await old.report()
    await shop.queue.define(DefinitionId("a", "t"), image="solver:2")
    assert await old.report(first) == []
    await world.wait(5)
    [new] = shop.evaluators()
    assert (await new.report(), world.fleets["p", "a/t"].template.image) == ([second], "solver:2")


def series(queue):
    samples = (sample for metric in gauges.gather(queue) for sample in metric.samples)
    return {(each.name[8:-5], *each.labels.values()): each.value for each in samples}


async def test_a_finished_definition_reads_0_and_then_vanishes(shop, world):
    await shop.up(f"{LASTING}, max_replicas: 1")
    ids = await shop.submit(3, needs=("fluent:24", "python"))
    [evaluator] = shop.evaluators("default")
    await evaluator.report()
    assert series(shop.queue) == {
        ("pending", "a", "t", "fluent:24,python"): 2,
        ("running", "a", "t", "fluent:24,python"): 1,
        ("application_pending", "fluent"): 2,
        ("application_pending", "python"): 2,
        ("application_running", "fluent"): 1,
        ("application_running", "python"): 1,
    }
    for id in ids:
        await evaluator.report(id)
    await world.wait(gauges.LINGER - 1)
    assert list(series(shop.queue).values()) == [0] * 6
    await world.wait(2)
    assert series(shop.queue) == {
        ("application_pending", "fluent"): 0,
        ("application_running", "fluent"): 0,
    }
