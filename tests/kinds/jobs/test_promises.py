import asyncio

import pytest

from ebbtide.kinds.jobs.outcomes import MAX_LOSSES
from ebbtide.kinds.jobs.queries.managing import BATCH, Which
from ebbtide.kinds.jobs.values import Definition, DefinitionId, NewJob, Stage
from ebbtide.model.errors import BadInput, NotFound, NotReady
from ebbtide.store.database import StoreError

pytestmark = pytest.mark.looptime


async def one_running(shop, keys="", **job):
    await shop.up(keys)
    [id] = await shop.submit(**job)
    [evaluator] = shop.evaluators()
    assert await evaluator.report() == [id]
    return id, evaluator


async def test_the_highest_priority_starts_first_and_then_the_oldest(shop):
    await shop.up("max_replicas: 1")
    low, high = await shop.submit(2), await shop.submit(2, priority=5)
    assert await shop.evaluators(slots=4)[0].report() == high + low


async def test_a_key_makes_resubmission_safe_and_never_hides_another_job(shop):
    await shop.up()
    assert await shop.submit(2, key="k") == await shop.submit(2, key="k") == [1, 1]
    assert await shop.submit(project="b", key="k") == [2]
    definition = Definition(DefinitionId("a", "t"))
    with pytest.raises(BadInput, match="'k' belongs to job 1, which differs in its command"):
        await shop.queue.submit([NewJob(definition, ["x"]), NewJob(definition, ["y"], key="k")])
    assert await shop.submit() == [3]


async def test_a_job_cannot_change_its_definition(shop):
    await shop.up()
    await shop.submit(needs=("x",))
    await shop.submit()
    with pytest.raises(BadInput, match="differs in its applications"):
        await shop.submit(needs=("y",))
    with pytest.raises(BadInput, match="no profile 'tow'; did you mean 'two'"):
        await shop.submit(name="u", profile="tow")


async def test_lost_replies_cost_no_attempt_and_count_no_result_twice(shop):
    await shop.up("max_replicas: 1")
    first, second = await shop.submit(2, retries=5)
    [evaluator] = shop.evaluators()
    assert await evaluator.report(hears=False) == await evaluator.report() == [first]
    assert await evaluator.report(first, code=1, hears=False) == [second]
    assert await evaluator.report(first, code=1) == [second]
    assert ((await shop.queue.job(first)).failures, await shop.job(second)) == (1, ("running", 1))


async def test_a_failure_is_retried_with_back_off_as_often_as_it_may(shop, world):
    id, evaluator = await one_running(shop, retries=2)
    for delay in (1, 2):
        await evaluator.report(id, code=3, output="a\0b")
        began = world.clock.now()
        assert await evaluator.report(wait=True) == [id]
        assert world.clock.now() - began == pytest.approx(delay, abs=0.05)
    assert await shop.output(id) == ""
    await evaluator.report(id, code=4, output="last\0")
    assert (await shop.job(id), await shop.output(id)) == (("failed", 3), "last\ufffd")
    assert await shop.queue.retry(Which([id], stages=[Stage.FAILED])) == 1
    assert await shop.job(id) == ("pending", 3)


async def test_a_dead_evaluators_job_is_retried_but_not_for_ever(shop, world):
    id, evaluator = await one_running(shop)
    for attempt in range(2, MAX_LOSSES + 1):
        evaluator.die()
        await world.wait(0.5)
        assert await shop.job(id) == ("pending", attempt - 1)
        await world.wait(400)
        [evaluator] = shop.evaluators()
        assert await evaluator.report() == [id]
    evaluator.die()
    await world.wait(1)
    assert await shop.job(id) == ("failed", MAX_LOSSES)


async def test_a_silent_evaluator_loses_its_job_and_its_late_result_is_fenced(shop, world):
    id, silent = await one_running(shop, "lease: 30s, run: stubborn")
    await world.wait(29)
    assert await shop.job(id) == ("running", 1)
    await world.wait(5)
    assert await shop.evaluators()[1].report() == [id]
    await silent.report()
    assert silent.told_to_stop == [id]
    await silent.report(id, output="stale")
    assert (await shop.job(id), await shop.output(id)) == (("running", 2), "")


async def test_silence_does_not_count_while_the_backend_is_out_of_reach(shop, world):
    id, _ = await one_running(shop)
    world.fleets["p", "a/t"].synced = False
    await shop.up()
    await world.wait(600)
    assert await shop.job(id) == ("running", 1)


async def test_a_worker_that_never_asks_for_jobs_is_reported(shop, world):
    await shop.up()
    await shop.submit()
    await world.wait(61)
    assert world.status().problems == ["Worker w1 has not asked for jobs; see its log."]


async def test_a_running_job_is_a_hold_for_as_long_as_its_lease_is_renewed(shop, world):
    id, evaluator = await one_running(shop)
    await world.pool.pause(0)
    for _ in range(100):
        await evaluator.report(wait=True)
    assert [(w.state, w.holds) for w in world.status().workers] == [("draining", [f"job-{id}"])]
    await shop.submit()
    assert await evaluator.report(id) == []
    await world.wait(0.1)
    assert shop.sizes() == {}


async def test_a_claim_is_a_hold_before_it_is_committed(shop, world):
    await shop.up()
    await shop.submit()
    [evaluator] = shop.evaluators()
    claim = asyncio.create_task(evaluator.report())
    await asyncio.sleep(0)
    assert [worker.holds for worker in world.status().workers] == [["claim"]]
    await claim


async def test_a_cancelled_job_holds_its_slot_until_it_has_stopped(shop, world):
    id, evaluator = await one_running(shop)
    poll = asyncio.create_task(evaluator.report(wait=True))
    await world.wait(1)
    await shop.queue.cancel(Which([id]))
    await world.wait(0.1)
    assert (poll.done(), evaluator.told_to_stop, shop.sizes()) == (True, [id], {"a/t": 1})
    await evaluator.report(id, output="so far")
    await world.wait(0.1)
    assert (await shop.job(id), shop.sizes()) == (("cancelled", 1), {})
    assert await shop.output(id) == "so far"


async def test_a_restart_reruns_nothing_and_finds_who_died_meanwhile(shop, world):
    await shop.up()
    ids = await shop.submit(2)
    alive, dead = shop.evaluators()
    await alive.report()
    await dead.report()
    await world.controller.close()
    await world.wait(3600)
    del world.fleets["p", "a/t"].instances[dead.caller.name]
    world.controller = None
    await shop.up()
    await world.wait(30)
    assert [await shop.job(id) for id in ids] == [("running", 1), ("pending", 1)]
    await alive.report(ids[0])
    assert await shop.job(ids[0]) == ("succeeded", 1)


@pytest.mark.parametrize("counted", [True, False])
async def test_a_commit_that_breaks_off_is_found_out(shop, world, monkeypatch, counted):
    await shop.up("max_replicas: 1")
    [id] = await shop.submit()
    [evaluator], real = shop.evaluators(), world.database._transaction

    def broken(operations):
        monkeypatch.undo()
        if counted:
            real(operations)
        raise StoreError("the connection broke")

    monkeypatch.setattr(world.database, "_transaction", broken)
    with pytest.raises(NotReady):
        await evaluator.report()
    await world.wait(0.1)
    assert (await evaluator.report(), await shop.job(id)) == ([id], ("running", 1))


async def test_finished_jobs_are_pruned_and_their_ids_are_not_used_again(shop, world):
    await shop.up("keep_finished: 1h, max_replicas: 0")
    await shop.queue.define(DefinitionId("b", "kept"))
    ids = await shop.submit(BATCH + 1)
    assert await shop.queue.cancel(Which(project="a")) == len(ids)
    await world.wait(3590)
    assert await shop.job(ids[-1]) == ("cancelled", 0)
    await world.wait(20)
    with pytest.raises(NotFound, match="pruned"):
        await shop.job(ids[-1])
    assert (list(shop.queue.ledger.queues), list(shop.queue.ledger.projects)) == (
        [("b", "kept")],
        ["b"],
    )
    assert await shop.submit() == [ids[-1] + 1]
