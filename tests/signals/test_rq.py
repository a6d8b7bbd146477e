import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest
from rq import Queue, Worker
from rq.scheduler import RQScheduler

from ebbtide.model.reading import Value
from ebbtide.model.signal import Replace
from ebbtide.model.worker import Instance
from ebbtide.signals.rq import RqRule
from ebbtide.signals.rq import drops as rq_drops
from ebbtide.signals.rq import scheduler as rq_scheduler
from tests.backends.local.harness import Host
from tests.signals.scaling import scaled
from tests.support.waiting import eventually


@pytest.fixture
def rule(redis_server):
    return lambda **keys: RqRule(type="rq", url=redis_server.url, target=1, **keys)


@pytest.fixture
def queue(client):
    return Queue(connection=client)


@pytest.fixture
async def probe_of(rule):
    probes = []

    def open_probe(**keys):
        probes.append(rule(**keys).open_probe())
        return probes[-1]

    yield open_probe
    for probe in probes:
        await probe.close()


def strand(client, queue):
    """What a worker leaves behind if it is stopped between taking a job and starting it."""
    job = queue.enqueue("os.getpid")
    client.lmove(queue.key, queue.intermediate_queue_key)
    return job


async def test_several_queues_are_summed(client, opened, rule):
    for name in ("high", "low", "low", "other"):
        Queue(name, connection=client).enqueue("os.getpid")
    assert await opened(rule(queue=["high", "low", "low"])).read() == Value(3)


async def test_a_queue_that_never_had_a_job_is_flagged(queue, opened, rule):
    signal = opened(rule())
    assert await signal.read() == Value(0, "RQ has never had a job in 'default'; check the name")
    queue.enqueue("os.getpid").delete()
    assert await signal.read() == Value(0)


async def test_scheduled_jobs_count_once_they_are_due(queue, opened, rule):
    queue.enqueue_at(datetime.now(UTC) + timedelta(hours=1), "os.getpid")
    assert (await opened(rule()).read()).value == 0
    queue.enqueue_at(datetime.now(UTC) - timedelta(hours=1), "os.getpid")
    assert (await opened(rule()).read()).value == 1
    assert (await opened(rule(scheduled=False)).read()).value == 0


async def test_due_jobs_without_a_scheduler_keep_one_worker_and_say_why(
    client, queue, opened, rule, caplog
):
    for _ in range(9):
        queue.enqueue_at(datetime.now(UTC) - timedelta(hours=1), "os.getpid")
    signal = opened(rule())
    assert await signal.read() == Value(1)
    Worker([queue], connection=client).register_birth()
    for _ in range(40):
        reading = await signal.read()
        assert reading.value == 1
        assert "start the workers with --with-scheduler" in reading.note
    assert caplog.text.count("no worker runs a scheduler") == 1
    RQScheduler([queue], connection=client).acquire_locks()
    assert await signal.read() == Value(9)


async def test_an_idle_worker_is_replaced_when_jobs_need_a_scheduler_that_has_gone(
    client, queue, probe_of, monkeypatch
):
    monkeypatch.setattr(rq_scheduler, "VACANT_FOR", 0)
    pods, fleet = [], SimpleNamespace(owner=lambda hostname, pid: hostname)
    probe, heedless = probe_of(), probe_of(scheduled=False)

    def start(name, state):
        worker = Worker([queue], connection=client)
        worker.hostname = name
        worker.register_birth()
        worker.set_state(state)
        pods.append(Instance(name, name, 0, ""))

    async def replaced(probe=probe):
        doing = await probe.poll(pods, fleet)
        return [name for name in doing if isinstance(doing[name], Replace)]

    start("a", "busy")
    start("b", "idle")
    assert await replaced() == []
    queue.enqueue_in(timedelta(hours=1), "os.getpid")
    scheduler = RQScheduler([queue], connection=client)
    scheduler.acquire_locks()
    assert await replaced() == []
    scheduler.release_locks()
    assert (await replaced(), await replaced(heedless)) == (["b"], [])
    # This one starts while the lock is free, and leaves it. Another would do no better.
    start("c", "idle")
    assert await replaced() == []


async def test_a_pool_gets_a_new_scheduler_after_the_locks_holder_is_replaced(
    redis_server, client, queue, tmp_path
):
    rule = {"type": "rq", "url": redis_server.url, "target": 1, "interval": "200ms"}
    run = f"exec {sys.executable} -m rq.cli worker --with-scheduler --url {redis_server.url}"
    async with scaled(tmp_path, rule, run=run, stop_timeout="1s", drain_order="oldest") as pool:
        running = pool.controller.pool("work")
        await running.pause(1)
        await eventually(lambda: client.info("clients")["blocked_clients"] == 1)
        (holder,) = pool.status().workers
        await running.pause(2)
        await eventually(lambda: client.info("clients")["blocked_clients"] == 2)
        # As in an update, the other worker has started while the lock was taken.
        await running.pause(1)
        await pool.reaches(1)
        assert [worker.id for worker in pool.status().workers] != [holder.id]
        assert not client.exists("rq:scheduler-lock:default")
        queue.enqueue_in(timedelta(seconds=1), "os.system", "touch ran")
        await eventually((tmp_path / "ran").exists)
        await pool.reaches(1)


async def test_jobs_that_only_a_worker_can_recover_are_demand(client, queue, opened, rule):
    strand(client, queue)
    client.zadd(queue.started_job_registry.key, {"dead:execution": 1})
    client.zadd(queue.ready_job_registry.key, {"dependent": 1})
    assert await opened(rule()).read() == Value(3, "RQ has yet to clean up 1 job of dead workers")


@pytest.mark.parametrize("entry", ["{}", "{}:execution"], ids=["rq 1", "rq 2"])
async def test_a_job_that_is_both_taken_and_started_is_one_job_and_not_stranded(
    client, queue, opened, rule, probe_of, monkeypatch, entry
):
    monkeypatch.setattr(rq_drops, "STRANDED_AFTER", 0)
    client.zadd(queue.started_job_registry.key, {entry.format(strand(client, queue).id): 2**40})
    await probe_of().drain([], (), None, {})
    assert queue.job_ids == []
    assert await opened(rule()).read() == Value(1)


async def test_another_key_prefix_is_followed(client, opened, rule):
    client.rpush("shop:queue:default", "job")
    assert await opened(rule(prefix="shop")).read() == Value(1)


async def test_a_stranded_job_goes_back_to_the_front_once_after_a_wait(
    client, queue, probe_of, monkeypatch
):
    stranded, waiting = strand(client, queue), queue.enqueue("os.getpid")
    probes = probe_of(), probe_of()
    for probe in probes:
        await probe.drain([], (), None, {})
    assert queue.job_ids == [waiting.id]
    monkeypatch.setattr(rq_drops, "STRANDED_AFTER", 0)
    for probe in probes:
        await probe.drain([], (), None, {})
    assert queue.job_ids == [stranded.id, waiting.id]
    assert client.llen(queue.intermediate_queue_key) == 0


async def test_requeueing_can_be_turned_off_and_spares_cancelled_jobs(
    client, queue, probe_of, monkeypatch
):
    monkeypatch.setattr(rq_drops, "STRANDED_AFTER", 0)
    job = strand(client, queue)
    await probe_of(requeue_stranded=False).drain([], (), None, {})
    job.cancel()
    await probe_of().drain([], (), None, {})
    assert queue.job_ids == []


async def test_a_server_without_scripts_still_answers_the_poll(
    client, queue, probe_of, monkeypatch, caplog
):
    monkeypatch.setattr(rq_drops, "STRANDED_AFTER", 0)
    strand(client, queue)
    client.execute_command("ACL", "SETUSER", "default", "-eval")
    assert await probe_of().drain([], (), None, {}) == {}
    assert await probe_of().poll([], None) == {}
    assert "cannot requeue" in caplog.text


@pytest.mark.parametrize("wrapper", ["", "cd . && "], ids=["directly", "under a shell"])
async def test_a_real_worker_has_a_hold_and_finishes_its_job_after_sigterm(
    redis_server, client, queue, opened, rule, probe_of, tmp_path, wrapper
):
    signal, probe = opened(rule()), probe_of()
    async with Host(tmp_path) as host:
        pool = host.pool(f"{wrapper}{sys.executable} -m rq.cli worker --url {redis_server.url}")
        workers = await pool.scale(2)
        await eventually(lambda: client.info("clients")["blocked_clients"] == 2)
        idle = dict.fromkeys(worker.name for worker in workers)
        assert await probe.poll(workers, pool.fleet) == idle

        job = queue.enqueue("os.system", "touch began; until [ -e go ]; do sleep 0.02; done")
        await eventually((tmp_path / "began").exists)
        (busy,) = [name for name, doing in (await probe.poll(workers, pool.fleet)).items() if doing]
        holding = idle | {busy: f"running job {job.id!r}"}
        assert await probe.poll(workers, pool.fleet) == holding
        assert await probe_of(queue="another").poll(workers, pool.fleet) == holding
        assert await signal.read() == Value(1)

        # RQ can linger for a minute after it has signed off, so its exit is not waited for.
        await pool.stop(*workers)
        await eventually(lambda: client.scard("rq:workers") == 1)
        await eventually(lambda: "warm shut down" in pool.log(busy))
        assert await probe.poll(workers, pool.fleet) == holding
        (tmp_path / "go").touch()
        await eventually(lambda: client.scard("rq:workers") == 0)
        assert await probe.poll(workers, pool.fleet) == idle
    assert job.return_value() == 0
    assert await signal.read() == Value(0)
