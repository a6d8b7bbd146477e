"""Stopping RQ workers loses no job, and never takes one whose state is unknown for idle."""

import asyncio
import sys
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from rq import Queue, Worker

from ebbtide.model.reading import Unavailable
from ebbtide.model.signal import StopMoment, Unrecognised
from ebbtide.model.worker import Instance
from ebbtide.signals.rq import RqRule
from ebbtide.signals.rq import drops as rq_drops
from ebbtide.signals.rq import fronts as rq_fronts
from ebbtide.signals.rq import jobs as rq_jobs
from tests.backends.local.harness import Host
from tests.signals.scaling import scaled
from tests.support.waiting import TIMEOUT, eventually

POD = Instance("pod", "uid", 0, "")
PODS = SimpleNamespace(owner=lambda hostname, pid: "pod")
RQ = f"{sys.executable} -m rq.cli worker high low"


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(rq_drops, "STRANDED_AFTER", 0)
    monkeypatch.setattr(rq_jobs, "_RECHECK_DELAYS", ())


@pytest.fixture
def high(client):
    return Queue("high", connection=client)


@pytest.fixture
async def probe_of(redis_server):
    probes = []

    def open_probe(**keys):
        rule = RqRule(type="rq", url=redis_server.url, queue="high", target=1, **keys)
        probes.append(rule.open_probe())
        return probes[-1]

    yield open_probe
    for probe in probes:
        await probe.close()


@pytest.fixture
def worker(client):
    worker = Worker(["high", "low"], connection=client)
    worker.register_birth()
    worker.set_state("idle")
    return worker


async def prepare(probe):
    notes = {}
    async with asyncio.timeout(TIMEOUT):
        while await probe.drain([POD], {"pod"}, PODS, notes) != {"pod": StopMoment.ANY_TIME}:
            await asyncio.sleep(0.01)
    return notes


async def settle(probe, notes):
    async with asyncio.timeout(TIMEOUT):
        while notes:
            await probe.drain([], (), PODS, notes)


def ledger(directory):
    path = directory / "ledger"
    return sorted(map(int, path.read_text().split())) if path.exists() else []


@pytest.mark.parametrize("queue", ["high", "low"])
async def test_a_dropped_job_goes_back_once_and_a_removed_one_does_not(
    client, worker, probe_of, hurried, queue
):
    client.execute_command(
        *("ACL", "SETUSER", "plain", "on", ">made-up", "~rq:*", "+@all", "-@admin", "-@dangerous")
    )
    jobs = Queue(queue, connection=client)
    removed, cancelled = jobs.enqueue("os.getpid"), jobs.enqueue("os.getpid")
    jobs.remove(removed)
    notes = await prepare(probe_of(username="plain", password="made-up"))
    cancelled.cancel()
    dropped, waiting = jobs.enqueue("os.getpid"), jobs.enqueue("os.getpid")
    jobs.pop_job_id()
    worker.register_death()
    # Two other controllers finish the work from the notes alone.
    others = [probe_of(username="plain", password="made-up") for _ in range(2)]
    await asyncio.gather(*(settle(probe, {"uid": {**notes["uid"]}}) for probe in others))
    assert jobs.job_ids == [dropped.id, waiting.id]


def enqueued(queue, seconds_ago):
    job = queue.enqueue("os.getpid")
    job.enqueued_at = datetime.now(UTC) - timedelta(seconds=seconds_ago)
    job.save()
    return job


async def watch(probe, notes):
    """Two turns of the controller's poller. The first finds the worker's queues."""
    for _ in range(2):
        await probe.drain([POD], (), PODS, notes)
        await probe.poll([POD], PODS)


@pytest.mark.parametrize("lives_on", [False, True], ids=["exits", "is restarted in its pod"])
@pytest.mark.parametrize("arrives", ["before", "at that moment"])
async def test_a_job_goes_back_if_something_else_stops_the_worker(
    client, high, worker, probe_of, hurried, monkeypatch, arrives, lives_on
):
    monkeypatch.setattr(rq_drops, "_BEATS_WITHIN", 0)
    probe, notes = probe_of(), {}
    removed_long_ago, removed_lately = enqueued(high, 3600), enqueued(high, 1)
    high.remove(removed_long_ago)
    await watch(probe, notes)
    high.remove(removed_lately)
    dropped = enqueued(high, 600) if arrives == "before" else None
    await watch(probe, notes)

    worker.heartbeat()
    dropped = dropped or high.enqueue("os.getpid")
    high.pop_job_id()
    worker.register_death()
    if lives_on:
        Worker(["high", "low"], connection=client).register_birth()
        async with asyncio.timeout(TIMEOUT):
            while not high.job_ids:
                await watch(probe, notes)
    await settle(probe, notes)
    assert high.job_ids == [dropped.id]


async def test_a_job_that_is_removed_during_a_stop_stays_removed(high, worker, probe_of, hurried):
    dropped, waiting, overtaken = (enqueued(high, age) for age in (30, 20, 10))
    probe = probe_of()
    notes = await prepare(probe)
    high.pop_job_id()
    high.remove(overtaken)
    worker.register_death()
    high.remove(enqueued(high, -60))  # This job arrives long after the worker's end.
    await settle(probe, notes)
    assert high.job_ids == [dropped.id, waiting.id]


async def test_a_worker_that_is_killed_in_a_job_brings_no_removed_one_back(
    high, worker, probe_of, hurried
):
    probe, job = probe_of(), high.enqueue("os.getpid")
    worker.set_state("busy")
    notes = await prepare(probe)
    high.remove(job)
    await settle(probe, notes)
    assert high.job_ids == []


def test_a_job_that_passes_the_front_of_a_fast_queue_unseen_may_have_been_dropped(monkeypatch):
    monkeypatch.setattr(rq_fronts, "_DEPTH", 2)
    now = time.time()
    fronts = [rq_fronts.Front(now - 1, "ab", now - 300), rq_fronts.Front(now, "yz", now - 200)]

    def was_gone(age):
        job = rq_jobs.Job("m", "high", datetime.fromtimestamp(now - age, UTC).isoformat())
        return rq_fronts.left_too_early(job, fronts, now - 1)

    assert [was_gone(age) for age in (400, 250, 100)] == [True, False, True]


async def test_a_job_that_another_worker_starts_is_not_put_back(high, worker, probe_of):
    probe = probe_of()
    notes = await prepare(probe)
    job = high.enqueue("os.getpid")
    high.pop_job_id()
    await probe.drain([], (), PODS, notes)
    worker.prepare_execution(job)
    await settle(probe, notes)
    assert high.job_ids == []


async def test_the_signal_waits_while_a_worker_is_slow_to_start_its_job(
    high, worker, probe_of, monkeypatch
):
    monkeypatch.setattr(rq_jobs, "_RECHECK_DELAYS", ())
    monkeypatch.setattr(rq_drops, "STRANDED_AFTER", 3600)
    probe, job = probe_of(), high.enqueue("os.getpid")
    high.pop_job_id()
    assert await probe.drain([POD], {"pod"}, PODS, {}) == {"pod": StopMoment.NOT_YET}
    worker.prepare_execution(job)
    assert (await prepare(probe))["uid"]["stop"]["unlisted"] == []


async def test_a_queue_that_is_deleted_during_a_stop_stays_empty(
    client, high, worker, probe_of, hurried
):
    notes = await prepare(probe_of())
    high.enqueue_many([Queue.prepare_data("os.getpid") for _ in range(50)])
    client.delete(high.key)
    await settle(probe_of(), notes)
    assert high.job_ids == []


async def test_a_user_who_may_not_search_is_warned_and_can_still_scale_in(
    client, worker, probe_of, caplog
):
    client.execute_command("ACL", "SETUSER", "default", "-scan")
    await settle(probe_of(), await prepare(probe_of()))
    assert "cannot requeue the jobs that stopped RQ workers drop" in caplog.text


async def test_a_worker_is_unknown_while_redis_has_lost_it(client, high, worker, probe_of):
    probe, notes = probe_of(), {}
    assert await probe.poll([POD], PODS) == {"pod": None}
    await probe.drain([POD], (), PODS, notes)
    client.flushall()
    lost = {"pod": Unavailable("Redis has lost this worker's registration")}
    assert await probe.poll([POD], PODS) == lost

    restarted = probe_of()
    await restarted.drain([POD], (), PODS, notes)
    worker.heartbeat(90)  # As it does during a job.
    assert await restarted.poll([POD], PODS) == lost
    worker.heartbeat()  # As it does while it waits for one.
    assert await restarted.poll([POD], PODS) == {"pod": None}
    worker.set_state("busy")
    assert await restarted.poll([POD], PODS) == {"pod": "running a job"}
    worker.register_death()
    assert await restarted.poll([POD], PODS) == {"pod": None}
    client.flushall()  # Its entry expires while the process lingers.
    assert await restarted.poll([POD], PODS) == {"pod": None}


async def test_a_real_worker_stays_held_when_redis_goes_back_to_a_snapshot(
    redis_server, client, high, probe_of, tmp_path
):
    async with Host(tmp_path) as host:
        pool, probe = host.pool(f"{RQ} --url {redis_server.url}"), probe_of()
        (worker,) = await pool.scale(1)
        high.enqueue("os.system", "touch began; sleep 600")
        await eventually((tmp_path / "began").exists)
        (key,) = client.smembers("rq:workers")
        client.hset(key, "state", "idle")
        await pool.stop(worker)
        await eventually(lambda: client.hexists(key, "shutdown_requested_date"))
        assert "running job" in (await probe.poll(pool.workers, pool.fleet))[worker.name]


async def test_workers_that_are_not_rqs_are_scaled_in(redis_server, high, probe_of, tmp_path):
    assert await probe_of().poll([POD], PODS) == {"pod": Unrecognised()}
    job = high.enqueue("os.getpid")
    rule = {"type": "rq", "url": redis_server.url, "queue": "high", "target": 1, "interval": "50ms"}
    async with scaled(tmp_path, rule) as pool:
        await pool.reaches(1)
        job.delete()
        await pool.reaches(0)


async def test_stock_workers_that_are_stopped_under_a_backlog_lose_no_job(
    redis_server, client, high, tmp_path, monkeypatch
):
    """The short form of benchmarks/rq_stops.py."""
    monkeypatch.setattr(rq_drops, "STRANDED_AFTER", 3)
    rule = {"type": "rq", "url": redis_server.url, "queue": ["high", "low"], "target": 1000}
    keys = {"run": f"{RQ} --url {redis_server.url}", "max_replicas": 20}
    sent = 0

    def feed_until(condition):
        nonlocal sent
        while len(high) < 20:
            high.enqueue("os.system", f"echo {sent} >> ledger")
            sent += 1
        return condition

    async with scaled(tmp_path, rule, **keys) as pool:
        running = pool.controller.pool("work")
        (group,) = running.working_groups()
        for _ in range(3):
            earlier = client.smembers("rq:workers")
            await running.pause(3)
            await eventually(
                lambda old=earlier: feed_until(len(client.smembers("rq:workers") - old) == 3)
            )
            await running.pause(0)
            await eventually(lambda: feed_until(all(w.instance.stopping for w in group.workers)))
        await running.pause(1)
        await eventually(lambda: len(ledger(tmp_path)) >= sent)
    assert ledger(tmp_path) == list(range(sent))
