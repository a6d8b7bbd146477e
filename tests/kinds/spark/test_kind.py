"""The controller's side, with reports that the test writes."""

import asyncio
from dataclasses import replace
from unittest.mock import AsyncMock, Mock

import pytest

from ebbtide.api.callers import LiveTokens
from ebbtide.kinds.spark.ending import LastJobs
from ebbtide.kinds.spark.kind import Spark
from ebbtide.kinds.spark.messages import (
    MasterAccess,
    MasterReport,
    ProfileLoad,
    SparkProgram,
    SparkWorkerStatus,
)
from ebbtide.model.clock import Clock
from ebbtide.model.kind import KindContext
from ebbtide.model.profile import Executor
from ebbtide.model.worker import DrainCause, Instance, Worker, WorkerState
from tests.config.files import errors, loaded

FILE = "pools: {etl: {kind: spark, max_replicas: 2}}"
REPORT = MasterReport(access=MasterAccess(url="spark://127.0.0.1:1", secret="hush"))
WORKER = Worker(Instance("w", "w", 0, "v1"), WorkerState.READY, 0)


def done(value=None):
    (future := asyncio.get_running_loop().create_future()).set_result(value)
    return future


@pytest.fixture
async def context():
    view = {"master": {"m": replace(WORKER, instance=Instance("m", "m", 0, "v1"))}}
    view["default"] = {"w": WORKER}
    records = Mock(load=AsyncMock(return_value={}), save=lambda _: done())
    workers = lambda group: view.get(group, {})  # noqa: E731
    return KindContext(Clock(), records, Mock(), workers, view.keys, replace=Mock())


@pytest.fixture
async def spark(context):
    await (spark := Spark(context)).configure(loaded(FILE).pools["etl"])
    yield spark
    await spark.close()


async def test_revoking_a_token_that_has_the_secret_replaces_the_master(spark, context):
    (tokens := context.shared.get(LiveTokens)).replace(["ada", "bob"])
    spark.on_master_report(REPORT)
    assert (await spark.admit_program("ada")).secret == "hush"
    tokens.replace(["ada"])
    spark.on_master_report(REPORT)
    context.replace.assert_not_called()
    tokens.replace([])
    spark.on_master_report(REPORT)
    context.replace.assert_called_once_with("master", "m", DrainCause.OPERATOR)
    assert "hush" not in repr([REPORT, spark.report()])


async def test_a_worker_is_held_until_it_has_reported_and_once_it_may_open(spark, context):
    assert spark.demand("default", 0).replicas is None
    assert [hold.assumed for hold in spark.holds("default", "w")] == [True]
    spark.on_master_report(REPORT)
    assert (await spark.on_worker_report("w", SparkWorkerStatus())).is_open
    context.workers("default")["w"] = draining = WORKER.moved(WorkerState.DRAINING, 0)
    spark.observe("default", draining)
    assert spark.holds("default", "w")
    assert not (await spark.on_worker_report("w", SparkWorkerStatus(state="open"))).is_open
    assert not (await spark.on_worker_report("w", SparkWorkerStatus())).is_open
    assert not spark.holds("default", "w")


def test_a_pool_that_ends_waits_for_running_jobs_and_for_what_it_cannot_see():
    last = LastJobs()

    def is_waited_for(jobs, wanted=0):
        loads = {0: ProfileLoad(executor=Executor(), wanted=wanted)}
        return bool(last.programs_at_work({"app": SparkProgram(name="", jobs=jobs, loads=loads)}))

    assert is_waited_for(None, wanted=1) and not is_waited_for(None)
    assert is_waited_for([7]) and is_waited_for([7, 8]) and not is_waited_for([8])


@pytest.mark.parametrize("key", ["run: spark-class", "readiness_probe: /", "master_profile: big"])
def test_a_key_that_cannot_work_is_refused(key):
    [error] = errors(FILE.replace("2}", f"2, {key}}}"))
    assert key.partition(":")[0] in error
