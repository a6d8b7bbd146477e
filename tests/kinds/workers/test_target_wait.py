"""A `workers` pool with `target_wait`: the real loop, on virtual time."""

from dataclasses import replace

import pytest

from ebbtide.model.errors import EbbtideError
from ebbtide.model.reading import Unavailable
from tests.kinds.workers.broker import Broker, Rule

pytestmark = pytest.mark.looptime


@pytest.fixture
def store_url():
    return None


def changed(broker, **changes):
    flow = broker.flow
    broker.flow = lambda: replace(flow(), **changes)


@pytest.mark.parametrize(
    ("like", "shape", "rate", "mean", "most"),
    [
        ("rq", {}, 8, 0.3, 1.5),
        ("celery", {"slots": 4, "prefetch": 4}, 2, 10, 1.5),
        ("rabbitmq", {"prefetch": 10}, 2, 2, 1.5),
        ("stream", {}, 0.5, 15, 1.5),
        ("kafka", {}, 8, 0.5, 1.75),
        ("list", {"slots": 4}, 2, 10, 1.5),
        ("sqs", {}, 4, 1, 2.5),
    ],
)
async def test_every_broker_shows_enough_to_be_on_time_at_little_more_than_the_work(
    world, like, shape, rate, mean, most
):
    broker = Broker(world, like, **shape)
    await world.up(broker.spec())
    await broker.traffic(rate, mean, 100)
    begun, spent = len(broker.waits), broker.cost()
    await broker.traffic(rate, mean, 100, seed=2)
    broker.send(*[mean] * int(rate * 20))
    await broker.traffic(rate, mean, 100, seed=3)

    slots, learnt = shape.get("slots", 1), world.status().details
    assert broker.on_time(30, begun) >= 0.99
    assert broker.cost() - spent < most * 220 * rate * mean / slots
    assert learnt["concurrency"] == slots
    assert 5 <= learnt["start_delay"] <= 11  # To their backend, the workers are ready at once.
    if like != "sqs":  # It counts nothing, so most of its short tasks are never seen.
        assert learnt["service_time"] == pytest.approx(mean, rel=0.25)
        seconds, _ = await world.pool.kind.history.read(0)
        assert sum(each.arrived for each in seconds) == pytest.approx(broker.arrived, rel=0.15)


async def test_a_failed_reading_keeps_the_count_and_teaches_nothing(world):
    broker = Broker(world, "rq")
    await world.up(broker.spec())
    await broker.traffic(2, 2, 100)
    count, broker.failure = world.status().desired, EbbtideError("no route")
    await broker.traffic(2, 2, 600)
    assert (world.status().desired, world.status().details["waiting"]) == (count, None)
    assert "The queue of rule q cannot be seen." in await world.explain()

    broker.failure = None
    await broker.traffic(2, 2, 10)
    learnt = world.status().details
    assert learnt["service_time"] == pytest.approx(2, rel=0.2)
    assert learnt["arrival_rate"] == pytest.approx(2, rel=0.5)

    await world.reload(broker.spec(fallback=20))
    broker.failure = EbbtideError("no route")
    await world.wait(2)
    assert world.status().desired == 20


async def test_it_remembers_after_a_restart_and_rests_without_work(world, told):
    broker = Broker(world, "celery", slots=3)
    await world.up(broker.spec())
    await broker.traffic(2, 4, 90)
    before, count = world.status().details, world.status().desired
    await world.up(broker.spec())
    await world.wait(1)
    after = world.status().details
    assert (after["concurrency"], after["start_delay"]) == (3, before["start_delay"])
    assert (
        after["service_time"] == pytest.approx(4, rel=0.25) and world.status().desired >= count - 1
    )
    assert "a worker runs 3 tasks at once" in await world.explain()

    await world.wait(900)
    asked = told.asked
    await world.wait(100)
    assert (world.status().replicas, told.asked) == (0, asked)
    broker.send(1)
    await world.wait(30)
    assert len(broker.waits) == broker.arrived


async def test_consumers_outside_the_pool_take_the_place_of_workers_while_they_help(world):
    broker = Broker(world, "rq")
    for name in "abcdefgh":
        broker.add_consumer(name)
    await world.up(broker.spec())
    await broker.traffic(5, 2, 100)
    spent = broker.cost()
    await broker.traffic(5, 2, 100, seed=2)
    assert (broker.cost() - spent) / 100 < 6  # The work alone keeps ten busy.

    for name in "abcdefgh":  # They hang, and stay in the broker's list.
        broker.consumers[name].prefetch = 0
    await broker.traffic(5, 2, 100, seed=3)
    assert broker.on_time(30) >= 0.99 and len(broker.queue) < 150


async def test_no_more_workers_start_than_the_broker_can_give_work_to(world):
    broker = Broker(world, "kafka")
    changed(broker, most_workers=4)
    broker.send(*[10] * 200)
    await world.up(broker.spec())
    await world.wait(60)
    assert world.status().desired == 4
    assert "the broker can give work to only 4 workers" in await world.explain()


async def test_several_rules_are_one_queue_and_any_of_them_can_be_unavailable(world, told):
    first, second = Broker(world, "stream"), Broker(world, "sqs")
    spec = first.spec("target_wait: 30s, max_replicas: 0")
    await world.up(replace(spec, rules=(*spec.rules, Rule(type="q", name="other", broker=second))))
    await world.wait(2)
    first.send(1, 1)
    second.send(1, 1, 1)
    await world.wait(3)
    assert (told.total().arrived, told.backlog.waiting) == (5, 5)
    second.failure = EbbtideError("no route")
    await world.wait(2)
    assert "queue of rule other cannot be seen, but the pool has work" in await world.explain()
    assert (told.total().arrived, told.total().finished, told.backlog.waiting) == (5, 0, 2)


@pytest.mark.parametrize("fallback", [None, 2])
async def test_a_queue_that_cannot_be_read_blocks_shrinking_but_not_growth(world, fallback):
    first, second = Broker(world, "rq"), Broker(world, "sqs")
    world.on_start = first._on_start
    second.failure = EbbtideError("no route")
    spec, other = first.spec(), Rule(type="q", name="other", broker=second, fallback=fallback)
    await world.up(replace(spec, rules=(*spec.rules, other)))
    await first.traffic(4, 3, 120)
    assert (grown := world.status().desired) >= 12
    assert first.on_time(30, 200) == 1
    await world.wait(1800)
    assert world.status().desired >= grown if fallback is None else world.status().desired == 2
    second.failure = None
    await world.wait(1800)
    assert world.status().desired == 0


@pytest.mark.parametrize("fallback", [None, 0])
async def test_a_backlog_gets_a_worker_while_another_queue_cannot_be_seen(world, fallback):
    first, second = Broker(world, "stream"), Broker(world, "sqs")
    second.failure = EbbtideError("no route")
    spec, other = first.spec(), Rule(type="q", name="other", broker=second, fallback=fallback)
    await world.up(replace(spec, rules=(*spec.rules, other)))
    await world.wait(5)
    assert world.status().desired == 0
    first.send(60)
    await world.wait(3)
    assert world.status().desired == 1


async def test_a_queue_that_cannot_show_enough_says_why_and_still_gets_a_worker(world):
    broker = Broker(world, "stream")
    broker.refusal = Unavailable("it has no group")
    broker.send(1)
    await world.up(broker.spec())
    await world.wait(3)
    assert world.status().desired == 1
    assert "Rule q cannot be used for target_wait: it has no group." in await world.explain()


async def test_target_wait_can_be_added_to_a_pool_that_runs_and_removed_again(world):
    broker = Broker(world, "rq")
    plain = world.specs("pools: {p: {run: stubborn, max_replicas: 60, downscale_delay: 0}}")[0]
    plain = replace(plain, rules=broker.spec(target=1).rules)
    await world.up(plain)
    broker.send(*[100] * 3)
    await world.wait(10)
    await world.reload(broker.spec())
    await world.wait(10)
    assert (world.status().desired, world.status().details["in_flight"]) == (3, 3)
    await world.reload(plain)
    await world.wait(10)
    assert (world.status().desired, world.status().details, world.fleet.signals) == (3, {}, [])
    assert world.pool.kind.history is None


async def test_with_a_target_the_counters_keep_the_one_worker_that_keeps_up(world):
    broker = Broker(world, "rq")
    plain = world.specs("pools: {p: {run: stubborn, max_replicas: 60, downscale_delay: 5s}}")[0]
    await world.up(replace(plain, rules=broker.spec(target=100).rules))
    await broker.traffic(5, 0.001, 60)
    assert (world.fleet.started, world.fleet.signals) == (1, [])
    await world.wait(30)
    flows = broker.flows
    await world.wait(30)
    assert (world.status().replicas, broker.flows) == (0, flows)


async def test_the_count_returns_if_the_broker_is_down_after_a_restart_without_workers(world):
    broker = Broker(world, "rq")
    await world.up(broker.spec())
    broker.send(*[500] * 4)
    await world.wait(60)
    await world.controller.close()
    world.controller, broker.failure = None, EbbtideError("no route")
    world.fleet.instances.clear()
    await world.up(broker.spec())
    await world.wait(2)
    assert world.status().desired == 4
