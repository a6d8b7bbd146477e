"""Jobs that wait for others, on the real queue and virtual time."""

import random

import pytest

from ebbtide.client._jobs import id_ranges
from ebbtide.kinds.jobs.queries import linking, managing, sweeps
from ebbtide.kinds.jobs.queries.managing import Which
from ebbtide.kinds.jobs.statuses import statuses_of
from ebbtide.kinds.jobs.values import Definition, DefinitionId, NewJob, Stage
from ebbtide.model.errors import BadInput
from ebbtide.model.team import EVERYTHING, qualified

pytestmark = pytest.mark.looptime

LASTING = "mode: deployment, application: x, min_replicas: 1, max_replicas: 1, lease: 300d"


def new(name="t", project="a", needs=(), **keys):
    return NewJob(Definition(DefinitionId(project, name), needs), ["true"], **keys)


def sweep(name, rows, **keys):
    return [new(name, parameters=row, **keys) for row in rows]


async def add(shop, jobs):
    ids, _ = await shop.queue.submit(jobs)
    await shop.world.wait(0.1)
    return ids


async def seen(shop, key="state"):
    rows = await shop.queue.page(Which(), 0, 1000)
    return {each.id: getattr(each, key) for each in await statuses_of(shop.queue, rows)}


async def test_a_failure_blocks_only_what_depends_on_it_until_it_is_retried(shop, world):
    await shop.up()
    rows = [{"n": "1"}, {"n": "2"}]
    await add(shop, sweep("mesh", rows))
    await add(shop, sweep("solve", rows[::-1], after_definition="mesh"))
    await add(shop, [new("sum", after_definition="solve")])
    assert await seen(shop, "after") == {1: [], 2: [], 3: [2], 4: [1], 5: [3, 4]}
    assert shop.sizes() == {"a/mesh": 2}

    first, second = shop.evaluators("a/mesh")
    assert await first.report() + await second.report() == [1, 2]
    await first.report(1)
    await second.report(2, code=3)
    blocked = "it depends on job 2, which failed"
    reasons = {1: None, 2: "it exited with code 3", 3: blocked, 4: None, 5: blocked}
    assert await seen(shop, "reason") == reasons
    await add(shop, [new("late", after=[5])])
    await world.up(*shop.file())
    states = ["succeeded", "failed", "blocked", "pending", "blocked", "blocked"]
    assert list((await seen(shop)).values()) == states

    await shop.queue.retry(Which([2]))
    reasons = await seen(shop, "reason")
    waits = ["it waits for job 2", "it waits for 2 of 2 jobs", "it waits for job 5"]
    assert [reasons[id] for id in (3, 5, 6)] == waits


async def test_any_history_leaves_each_job_in_the_state_that_its_prerequisites_call_for(
    shop, monkeypatch
):
    monkeypatch.setattr(managing, "BATCH", 3)
    await shop.up(LASTING)
    await shop.world.wait(1)
    [evaluator], dice, after = shop.evaluators("default", slots=3), random.Random(1), {}
    ever = set()
    for _ in range(150):
        some = dice.sample(sorted(after)[-12:], min(len(after), dice.randint(0, 4)))
        match dice.choice("aaffffcrrr"):
            case "a":
                [id] = await add(shop, [new(needs=("x",), after=some)])
                after[id] = some
            case "f":
                await evaluator.report(*evaluator.running, code=int(dice.random() < 0.3))
            case "c":
                await shop.queue.cancel(Which(some[:2]), spare_running=dice.random() < 0.5)
            case "r":
                await shop.queue.retry(Which(dice.choice([some, None])))
        jobs = {row.id: row for row in await shop.queue.page(Which(), 0, 1000)}
        for id, job in jobs.items():
            before = {jobs[each].stage for each in after[id]}
            if job.stage == "cancelled":
                continue
            if before & {"failed", "cancelled", "blocked"}:
                assert job.stage == "blocked"
                assert jobs[job.blocked_by].stage in ("failed", "cancelled")
            else:
                assert job.stage != "blocked"
                assert (job.stage == "waiting") == bool(before - {"succeeded"})
        stages = [job.stage for job in jobs.values()]
        ever.update(stages)
        for queue in shop.queue.ledger.queues.values():
            assert all(queue.counts[stage] == stages.count(stage) for stage in Stage)
            assert sum(queue.due_since.values()) == stages.count("pending")
    assert ever == set(Stage) - {Stage.DELAYED}


async def test_what_cannot_be_waited_for_is_refused_and_adds_nothing(shop, monkeypatch):
    await shop.up("max_replicas: 0")
    await add(shop, [*sweep("mesh", [{"n": 1, "m": "a"}]), new("plain"), new(key="k")])
    monkeypatch.setattr(linking, "MAX_DEPENDENCIES", 2)
    for keys, cause in [
        ({"after": [99]}, "there is no job 99 to wait for"),
        ({"after": [4]}, "there is no job 4 to wait for"),
        ({"after": [1], "project": qualified("team", "a")}, "there is no job 1 to wait for"),
        ({"after": ["k"], "project": "b"}, "no earlier job with the key 'k'"),
        ({"after": ["me"], "key": "me"}, "no earlier job with the key 'me'"),
        ({"after": [1, 2, "k"]}, "more than 2 prerequisites"),
        ({"after_definition": "mash"}, "no jobs of 'a/mash' to wait for; did you mean 'mesh'"),
        ({"after_definition": "plain", "parameters": {"n": 1}}, "not a sweep's rows"),
        ({"after_definition": "mesh", "parameters": {"n": 1}}, "which also have 'm'"),
        ({"after_definition": "mesh", "parameters": {"n": 2, "m": "a"}}, "row with 'n=2', 'm=a'"),
    ]:
        for send in (shop.queue.submit, shop.queue.check):
            with pytest.raises(BadInput, match=cause):
                await send([new(), new(**keys)])
    await shop.queue.check([new(after=[1])])
    assert list(await seen(shop)) == [1, 2, 3]


async def test_a_row_is_found_by_the_earlier_sweeps_columns_and_its_latest_run_counts(shop):
    await shop.up("max_replicas: 0")
    await add(shop, sweep("mesh", [{"wing": "a"}, {"wing": 2}]))
    await shop.queue.cancel(Which([1]))
    solves = [{"mach": mach, "wing": wing} for wing in ("a", "2") for mach in (0.5, 0.8)]
    await add(
        shop,
        [
            *sweep("mesh", [{"wing": "a"}], key="again"),
            *sweep("solve", solves, after_definition="mesh"),
            new("sum", after_definition="mesh"),
            new("note", after=["again"]),
        ],
    )
    assert list((await seen(shop, "after")).values())[3:] == [[3], [3], [2], [2], [2, 3], [3]]


@pytest.mark.parametrize(
    ("submissions", "awaited"),
    [
        (["a:123", "a:124"], "124"),
        (["a:123", "a:12"], "12"),
        (["a:123", "a:12", "a:123"], "123"),
        (["a:12", "a:23", "a:34"], "34"),
        (["a:123", "b:3"], "123"),
        (["a:12", "b:23", "a:1"], "123"),
        (["a:12", "a:34", "a:3"], "123"),
    ],
)
@pytest.mark.parametrize("has_keys", [False, True])
async def test_a_summary_leaves_out_the_rows_that_a_sweeps_file_has_lost(
    shop, submissions, awaited, has_keys
):
    """Each submission is a file's name and its rows."""
    await shop.up("max_replicas: 0")
    for file, rows in (each.split(":") for each in submissions):
        jobs = [new("solve", parameters={"n": n}, key=n if has_keys else None) for n in rows]
        submitted = sweeps.Sweep(file, id_ranges(await add(shop, jobs)))
        await shop.queue.record_sweep(DefinitionId("a", "solve"), submitted)
    [summary] = await add(shop, [new("sum", after_definition="solve")])
    parameters = await seen(shop, "parameters")
    assert {parameters[id]["n"] for id in (await seen(shop, "after"))[summary]} == set(awaited)


async def test_a_key_is_refused_once_its_job_would_wait_for_a_newer_one(shop):
    await shop.up("max_replicas: 0")
    script = [
        new("mesh", key="m1", parameters={"n": 1}),
        new("solve", key="s1", parameters={"n": 1}, after_definition="mesh"),
        new("sum", key="sum", after_definition="solve"),
        new("solve", key="s2", parameters={"n": 2}),
        new("sum", key="second sum", after_definition="solve"),
        new("solve", key="s3", after=["sum", "second sum"]),
    ]
    assert await add(shop, script) == await add(shop, script) == [1, 2, 3, 4, 5, 6]
    assert [id for job in script for id in await add(shop, [job])] == [1, 2, 3, 4, 5, 6]

    row = new("solve", key="s4", parameters={"n": 4})
    for jobs in (
        [row, script[2]],
        [new("mesh", parameters={"n": 1}), script[1]],
        [row, new("solve", key="s3", after=["s4"])],
    ):
        with pytest.raises(BadInput, match="does not wait for the newer job 7; give"):
            await shop.queue.submit(jobs)
    assert await add(shop, [script[2], row]) == await add(shop, [script[2], row]) == [3, 7]


async def test_a_job_with_files_learns_of_prerequisites_that_have_no_outputs(shop):
    await shop.up("max_replicas: 0")
    files = {"outputs": ["table.csv"]}
    await add(
        shop, [new(key="k"), new(after=["k"]), new(after=["k"], files=files), new(files=files)]
    )
    rows = await shop.queue.page(Which(), 0, 10)
    assert [row.files for row in rows] == [None, None, {**files, "inherits": True}, files]


async def test_retention_neither_strands_nor_releases_a_job(shop, world):
    await shop.up(f"{LASTING}, keep_finished: 1h")
    await world.wait(1)
    [evaluator] = shop.evaluators("default", slots=3)
    await add(shop, [new(needs=("x",))] * 3)
    await add(shop, [new(needs=("x",), after=[1, 2])])
    await evaluator.report()
    await evaluator.report(1, 3)

    async def hours_pass(hours):
        world.clock.jump += hours * 3600
        await world.wait(130)

    await hours_pass(2)
    assert await seen(shop) == {1: "succeeded", 2: "running", 4: "waiting"}
    await evaluator.report(2, code=1)
    await shop.queue.cancel(Which([4]))
    await hours_pass(0.7)
    await add(shop, [new(needs=("x",), after=[4])])
    await hours_pass(0.7)
    assert await seen(shop) == {4: "cancelled", 5: "blocked"}
    await shop.queue.retry(Which([4]))
    assert set((await seen(shop, "reason")).values()) == {
        "it depends on job 2, which has been pruned"
    }
    await hours_pass(2)
    assert await seen(shop) == {}


async def test_the_next_definitions_evaluators_start_just_ahead_and_not_for_a_hung_job(shop, world):
    await shop.up("max_replicas_per_group: 1, downscale_delay: 0, lease: 1h")
    await add(shop, [new("mesh")] * 2)
    await add(shop, [new("solve", after=[2])])
    [mesher] = shop.evaluators("a/mesh")
    await mesher.report()
    await world.wait(100)
    assert shop.sizes() == {"a/mesh": 1}
    assert await mesher.report(1) == [2]
    await world.wait(90)
    assert shop.sizes() == {"a/mesh": 1}
    await world.wait(10)
    assert shop.sizes() == {"a/mesh": 1, "a/solve": 1}
    assert await shop.evaluators("a/solve")[0].report() == []
    await world.wait(200)
    assert shop.sizes() == {"a/mesh": 1}


async def test_evaluators_that_start_ahead_take_no_room_from_jobs_that_are_due(shop, world):
    await shop.up("max_replicas: 2, lease: 1h")
    await add(shop, [new("mesh")] * 6)
    await add(shop, [new("solve", after=[id]) for id in (2, 3)])
    first, second = shop.evaluators("a/mesh")
    await first.report()
    await second.report()
    await world.wait(20)
    await first.report(1)
    await world.wait(25)
    assert shop.queue.lookahead.upcoming
    assert shop.sizes() == {"a/mesh": 2}
    assert await second.report() == [] and second.running
    assert await first.report(3) == [4]


async def test_jobs_are_listed_by_their_pool_and_by_their_dependencies(shop):
    idle = "{kind: jobs, mode: deployment, max_replicas: 0, application: %s}"
    await shop.up("max_replicas: 0", f"q: {idle % 'x'}", f"r: {idle % 'y'}")
    await add(shop, [new(key="a"), new("u", needs=("x",), after=["a"]), new(after=["a"])])

    async def listed(**keys):
        return [row.id for row in await shop.queue.page(Which(**keys), 0, 10)]

    by_pool = [await listed(definitions=shop.queue.definitions_of(p, EVERYTHING)) for p in "pqr"]
    assert by_pool == [[1, 3], [2], []]
    assert (await listed(waits_for=1), await listed(needed_by=3)) == ([2, 3], [1])
