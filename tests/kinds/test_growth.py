"""Four times the task definitions, tenants or workers take about four times the operations."""

import contextlib
import sys

import pytest

from ebbtide.kinds.jobs.values import Definition, DefinitionId, NewJob
from ebbtide.kinds.shards.tenant import TenantSettings
from ebbtide.kinds.shards.timetable import Timetable
from tests.kinds.spark.test_plan import CPU, Pool

pytestmark = pytest.mark.looptime

MOST = 5
"""Quadratic growth would give up to 16."""


@contextlib.contextmanager
def counting(counts):
    """Appends how many lines of Ebbtide's were run."""
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: count if "/ebbtide/" in frame.f_code.co_filename else None)
    try:
        yield
    finally:
        sys.settrace(before)
    counts.append(lines)


async def test_task_definitions_cost_the_same_each_to_submit_to_load_and_to_stop(world):
    [spec] = world.specs("pools: {p: {kind: jobs, max_replicas: 2, lease: 1h}}")
    submitting, resting, starting, stopping = [], [], [], []
    for first, last in (0, 100), (100, 400):
        await world.up(spec)
        ids = [DefinitionId("a", f"t{number}") for number in range(first, last)]
        with counting(submitting):
            await world.queue.submit([NewJob(Definition(id), ["true"]) for id in ids])
            await world.wait(30)
        with counting(resting):
            await world.wait(600)
        with counting(starting):
            await world.up(spec)
            await world.wait(30)
        with counting(stopping):
            world.controller.shut_down()
            await world.controller.drained()
            await world.wait(1)
    assert resting[1] <= resting[0]
    for few, many in submitting, starting, stopping:
        assert many < MOST * few


async def test_tenants_cost_the_same_each_to_set_and_a_read_is_never_stale(world):
    pool = "kind: shards, run: x, capacity: 1, max_replicas: 1"
    await world.up(*world.specs(f"pools: {{a: {{{pool}}}, b: {{{pool}}}}}"))
    rules = [{"type": "event", "name": "lag", "target": 1}]
    setting = []
    for name, count in ("a", 150), ("b", 600):
        shards = world.controller.pool(name).kind
        with counting(setting):
            for number in range(count):
                config = {"password": f"password-{number}"}
                settings = TenantSettings(vreplicas=1, config=config, rules=rules, max_vreplicas=2)
                await shards.tenants.put(f"t{number}", settings)
                await shards.planned_unless_in_a_burst(f"t{number}")
                await world.wait(0)
        await shards.planned()
        assert len(shards.ownership.targets) == count
        for number in range(30):
            await shards.tenants.put(f"late{number}", TenantSettings(vreplicas=1))
        await world.wait(0.3)
        assert len(shards.ownership.targets) == count + 30
    assert setting[1] < MOST * setting[0]


def test_a_timetable_gives_each_item_at_its_latest_time():
    table = Timetable()
    for item, time in ("a", 5), ("b", 1), ("c", 2), ("b", 7), ("c", None):
        table.set(item, time)
    assert (table.earliest(), table.take(4), table.take(6)) == (5, [], ["a"])
    assert (table.take(9), table.earliest()) == (["b"], None)


def test_spark_workers_cost_the_same_each_to_choose_for_closing():
    planning = []
    for count in (100, 400):
        pool = Pool()
        for number in range(count):
            pool.worker(f"cpu{number}", CPU, shuffle=1, leaving=bool(number % 2))
        with counting(planning):
            assert len(pool.plan().closing.chosen) == count // 2
    assert planning[1] < MOST * planning[0]
