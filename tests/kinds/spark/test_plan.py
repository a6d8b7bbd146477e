"""The controller's decisions, for states that a real pool passes through too quickly."""

from decimal import Decimal

import pytest

from ebbtide.kinds.spark.census import Census, SparkWorker
from ebbtide.kinds.spark.closing import Closing
from ebbtide.kinds.spark.messages import (
    ExecutorProcess,
    ExecutorUse,
    ProfileLoad,
    SparkProgram,
    SparkWorkerStatus,
)
from ebbtide.kinds.spark.plan import Plan
from ebbtide.model.profile import Executor

CPU, GPU = 0, 1
SHAPES = {CPU: Executor(cores=1), GPU: Executor(cores=2)}


class Pool:
    """Programs and workers. Each worker is on a host of its own unless it is given one."""

    def __init__(self):
        self.programs, self.workers, self.per_worker = {}, [], 1

    def load(self, profile, program="app", **load):
        found = self.programs.setdefault(program, SparkProgram(name=program))
        is_active = "tasks" in load
        found.loads.setdefault(CPU, ProfileLoad(executor=SHAPES[CPU]))
        found.loads[profile] = ProfileLoad(executor=SHAPES[profile], is_active=is_active, **load)

    def worker(self, name, profile=None, *, program="app", shuffle=0, leaving=False, **more):
        """The name's first three letters give the group. `profile` is that of its executor."""
        use = {"free_memory": 100} | {k: more.pop(k) for k in ExecutorUse.model_fields if k in more}
        is_preempted = more.pop("is_preempted", False)
        status = SparkWorkerStatus(**{"state": "open", "host": name, "free_disk": 1000} | more)
        if profile is not None:
            if profile not in self.programs.get(program, SparkProgram(name="")).loads:
                self.load(profile, program)
            self.programs[program].executors[name] = ExecutorUse(**use)
            process = ExecutorProcess(program=program, id=name, profile=profile)
            status.executors = [process.model_copy(update={"shuffle_bytes": shuffle})]
        group = "gpu" if name.startswith("gpu") else "default"
        self.workers.append(SparkWorker(name, group, status, leaving, is_preempted))

    def plan(self, *, finishing=None, ratio="1"):
        def home(executor):
            return "gpu" if executor == SHAPES[GPU] else "default", self.per_worker

        census = Census(self.programs, self.workers, home, Decimal(ratio))
        closing = Closing(census, lambda group: group == "gpu", finishing)
        return Plan(census, closing, lambda group: 10)

    def obstacle(self, name):
        closing = self.plan().closing
        assert (name in closing.chosen) != (name in closing.obstacles)
        return closing.obstacles.get(name)

    def wants(self, group):
        return self.plan().demand(group).replicas

    def may_open(self, name):
        return (plan := self.plan()).may_open(plan.census.workers[name])


@pytest.fixture
def pool():
    return Pool()


def test_the_programs_of_a_pool_add_up(pool):
    pool.load(CPU, wanted=3, tasks=3)
    pool.load(CPU, "other", wanted=4, tasks=4)
    assert (pool.wants("default"), pool.wants("gpu")) == (7, 0)
    assert pool.plan(ratio="0.5").demand("default").replicas == 4


@pytest.mark.parametrize(
    ("next_in", "without_workers", "with_one"), [(None, 0, 0), (25, 0, 0), (15, 0, 1), (9, 2, 2)]
)
def test_the_next_stage_gets_workers_one_start_time_ahead(pool, next_in, without_workers, with_one):
    pool.load(GPU, next_wanted=2, next_in=next_in)
    demand = pool.plan().demand("gpu")
    assert demand.replicas == demand.optional == without_workers
    pool.worker("gpu1", state="closed")
    assert pool.wants("gpu") == with_one


def test_an_early_worker_stays_closed_while_other_work_would_fill_it(pool):
    pool.load(GPU, next_wanted=1, next_in=1)
    pool.load(CPU, wanted=2, tasks=2)
    pool.worker("gpu1", state="closed")
    pool.worker("cpu1", CPU)
    assert not pool.may_open("gpu1")
    pool.worker("cpu2", CPU)
    assert pool.may_open("gpu1")


def test_an_executor_without_data_or_a_stage_needs_no_peer(pool):
    pool.worker("gpu1", GPU, leaving=True)
    assert (pool.obstacle("gpu1"), pool.wants("default")) == (None, 0)


@pytest.mark.parametrize("data", [{"shuffle": 5}, {"cached_blocks": 1}])
def test_the_data_of_the_last_gpu_executor_gets_a_default_executor_to_go_to(pool, data):
    pool.worker("gpu1", GPU, leaving=True, **data)
    assert "no other executor" in pool.obstacle("gpu1")
    assert pool.wants("default") == 1
    pool.worker("cpu1")
    assert pool.plan().extra_executors(registered=[]) == {}
    assert pool.plan().extra_executors(registered=["cpu1"]) == {"app": 1}
    pool.workers.pop()
    pool.worker("cpu1", CPU)
    assert (pool.obstacle("gpu1"), pool.wants("default")) == (None, 1)
    assert pool.plan().extra_executors(registered=["cpu1"]) == {}


def test_an_executor_of_another_program_is_no_place_for_data(pool):
    pool.worker("cpu1", CPU, leaving=True, shuffle=5)
    pool.worker("cpu2", CPU, program="other")
    assert "no other executor" in pool.obstacle("cpu1")


@pytest.mark.parametrize(("shuffle", "is_held"), [(0, True), (5, False)])
def test_an_executor_that_spark_is_about_to_remove_is_no_place_for_data(pool, shuffle, is_held):
    pool.worker("gpu1", GPU, leaving=True, shuffle=5)
    pool.worker("cpu1", CPU, may_expire=True, shuffle=shuffle)
    assert bool(pool.obstacle("gpu1")) == is_held


def test_of_workers_that_all_leave_the_cheapest_keeps_the_data(pool):
    for name, profile in (("cpu1", CPU), ("cpu2", CPU), ("gpu1", GPU)):
        pool.worker(name, profile, leaving=True, shuffle=5)
    assert pool.plan().closing.chosen == {"gpu1", "cpu1"}


@pytest.mark.parametrize("data", [{"shuffle": 300}, {"cached_blocks": 1, "cached_in_memory": 60}])
def test_no_more_data_moves_than_the_peers_have_room_for(pool, data):
    pool.worker("cpu1", CPU)
    pool.worker("cpu2", CPU, leaving=True, **data)
    pool.worker("cpu3", CPU, leaving=True, free_memory=0, free_disk=1000, host="cpu1", **data)
    assert pool.obstacle("cpu2") is None
    assert "no room" in pool.obstacle("cpu3")


@pytest.mark.parametrize(
    ("reads", "more", "is_held"),
    [
        ([GPU], {}, True),
        ([CPU], {}, False),
        ([CPU], {"may_have_received": True}, True),
        ([GPU], {"is_preempted": True}, False),
    ],
)
def test_shuffle_data_stays_while_a_stage_reads_it(pool, reads, more, is_held):
    pool.load(CPU, wanted=1, tasks=9, reads=reads)
    pool.worker("cpu1", CPU)
    pool.worker("gpu1", GPU, leaving=True, shuffle=5, **more)
    assert bool(pool.obstacle("gpu1")) == is_held


def test_in_a_full_pool_data_moves_before_the_stage_that_reads_it_starts(pool):
    pool.load(GPU, wanted=2, tasks=2, reads=[CPU])
    pool.worker("cpu1", CPU, shuffle=5)
    pool.worker("cpu2", CPU, leaving=True, shuffle=5)
    pool.worker("gpu1", state="closed")
    assert (pool.obstacle("cpu2"), pool.may_open("gpu1")) == (None, False)
    pool.worker("gpu2", state="closed")  # With room for both, nothing has to move.
    assert "reads" in pool.obstacle("cpu2") and pool.may_open("gpu1")


@pytest.mark.parametrize(("host", "is_held"), [("cpu1", True), ("another", False)])
def test_the_output_of_an_active_stage_moves_only_to_another_host(pool, host, is_held):
    pool.load(CPU, wanted=2, tasks=9, may_write=True)
    pool.worker("cpu1", CPU)
    pool.worker("cpu2", CPU, leaving=True, host=host)
    assert bool(pool.obstacle("cpu2")) == is_held


def test_what_is_not_known_is_held(pool):
    pool.worker("cpu1", CPU, leaving=True)
    pool.programs["app"].is_stale = True
    assert "slow to answer" in pool.obstacle("cpu1")
    pool.programs["app"].why_immovable = "its driver's API cannot be read"
    assert "cannot be read" in pool.obstacle("cpu1")
    del pool.programs["app"]
    assert "does not know" in pool.obstacle("cpu1")
    assert list(pool.plan().holds(pool.workers[0])) == ["executors"]


@pytest.mark.parametrize(
    ("squatter", "load", "is_cleared"),
    [
        ({"profile": CPU, "shuffle": 5}, {}, True),
        ({"profile": GPU, "program": "other"}, {}, True),
        ({"profile": CPU, "tasks": 1}, {"wanted": 2, "tasks": 2}, False),
        ({"profile": GPU, "program": "other", "shuffle": 5}, {}, False),
    ],
)
def test_a_worker_that_other_executors_take_is_cleared_or_replaced(
    pool, squatter, load, is_cleared
):
    pool.load(CPU, **load)
    pool.worker("cpu1", CPU)
    pool.worker("gpu1", **squatter)
    assert not pool.plan().closing.chosen
    pool.load(GPU, wanted=1, tasks=1, reads=[CPU])
    assert pool.plan().closing.chosen == ({"gpu1"} if is_cleared else set())
    assert pool.wants("gpu") == (1 if is_cleared else 2)


def test_a_pool_that_ends_waits_for_its_last_jobs_and_not_for_data(pool):
    pool.worker("cpu1", CPU, leaving=True, shuffle=5)
    assert pool.plan(finishing=[]).closing.chosen == {"cpu1"}
    assert not pool.plan(finishing=["app"]).closing.chosen


@pytest.mark.parametrize("state", ["open", "closing"])
def test_an_empty_executor_stays_while_it_is_the_only_place_for_data(pool, state):
    pool.worker("cpu1", CPU, leaving=True, shuffle=5, state=state)
    pool.worker("cpu2", CPU, leaving=True)
    assert pool.plan().closing.chosen == {"cpu1"}


def test_an_executor_that_is_starting_is_waited_for(pool):
    pool.worker("cpu1", CPU, leaving=True)
    pool.programs["app"].executors.clear()
    assert "still starting" in pool.obstacle("cpu1")


def test_cores_that_an_idle_program_occupies_are_not_free_for_another(pool):
    pool.per_worker = 4
    pool.worker("cpu1", CPU, shuffle=5, cores=4)
    pool.load(CPU, "other", wanted=3, tasks=3)
    assert pool.wants("default") == 1
    pool.workers[0].status.executors[0].cores = 4
    assert pool.wants("default") == 2
    pool.worker("cpu2", CPU, program="other", cores=4)
    pool.workers[1].status.executors[0].cores = 4
    assert (pool.wants("default"), pool.plan().census.lacks_executors("default")) == (2, False)
