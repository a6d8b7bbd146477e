"""The controller's side, in the moments that a real pool passes through too quickly."""

from dataclasses import replace

import pytest

from ebbtide.kinds.dask.messages import SchedulerReport, WorkerUsage
from ebbtide.kinds.dask.processes import Processes
from ebbtide.kinds.engines.groups import Groups
from ebbtide.kinds.engines.starts import OBSTACLE_TIMEOUT, Starts
from ebbtide.model.clock import Clock
from ebbtide.model.errors import BadInput
from ebbtide.model.kind import KindContext
from ebbtide.model.worker import DrainCause, Instance, Worker, WorkerState
from ebbtide.support.certificates import Authority
from tests.scaling import builders

READY = Worker(Instance("a", "a", 0, "v1"), WorkerState.READY, 0)
DRAINING = READY.moved(WorkerState.DRAINING, 0, DrainCause.OPERATOR)
SCHEDULER = replace(READY, instance=Instance("s", "s", 0, "v1"))


class Observed(Processes):
    """Changes the view of workers and then reports the change, as a group does."""

    def __init__(self):
        self.view = view = {"default": {}, "scheduler": {}}
        context = KindContext(Clock(), None, lambda group: None, view.get, view.keys)
        self.groups = Groups(context, "scheduler")
        super().__init__(context, self.groups)

    def note(self, group, worker):
        self.view[group] = {} if worker.state.has_ended else {worker.name: worker}
        self.observe(group, worker)


def holds(processes):
    return [hold.name for hold in processes.holds("default", "a")]


async def test_only_an_answer_to_this_drain_releases_a_worker():
    processes = Observed()
    processes.note("default", DRAINING)
    processes.report = SchedulerReport(address="")
    assert holds(processes) == ["scheduler"]
    processes.report = SchedulerReport(address="", released=processes.to_drain(is_full=False))
    assert holds(processes) == []
    processes.note("default", READY)
    processes.note("default", DRAINING)
    assert holds(processes) == ["scheduler"]


async def test_a_silent_scheduler_holds_its_workers_and_a_dead_one_does_not():
    processes = Observed()
    processes.note("default", DRAINING)
    assert holds(processes) == ["scheduler"]
    processes.note("scheduler", SCHEDULER)
    processes.groups.adopted("scheduler")
    assert holds(processes) == ["scheduler"]
    processes.report = SchedulerReport(address="", workers={"a": WorkerUsage(running=1)})
    processes.note("scheduler", SCHEDULER.moved(WorkerState.FAILED, 0))
    assert holds(processes) == []


async def test_the_last_worker_of_a_full_pool_works_on_unless_it_is_being_scaled_in():
    processes = Observed()
    processes.report = SchedulerReport(address="", workers={"a": WorkerUsage(results=1)})
    processes.note("default", DRAINING)
    assert list(processes.to_drain(is_full=False)) == ["a"]
    assert processes.to_drain(is_full=True) == {}
    processes.note("default", replace(DRAINING, cause=DrainCause.SCALE_IN))
    assert list(processes.to_drain(is_full=True)) == ["a"]


def test_a_group_borrows_the_quickest_start_until_it_has_its_own():
    starts = Starts({"default": [4.0, 5.0, 9.0]})
    assert (starts.time("default"), starts.time("gpu")) == (5, 4)
    starts.see("gpu", "a", now=100)
    launched = {"a": builders.worker("a")}
    assert starts.overdue(launched, timeout=60, now=160) is None
    assert starts.overdue(launched, timeout=60, now=161) == "a has not started within 1m"
    assert starts.overdue({"a": builders.worker("a", left_queue_at=150)}, 60, now=161) is None
    starts.joined(["a"], now=170)
    assert starts.time("gpu") == 70


def test_a_passing_obstacle_fails_nothing():
    starts = Starts({})
    assert starts.lasting("gpu", "refused", now=0) is None
    assert starts.lasting("gpu", None, now=1) is None
    assert starts.lasting("gpu", "refused", now=OBSTACLE_TIMEOUT) is None
    assert starts.lasting("gpu", "refused", now=2 * OBSTACLE_TIMEOUT) == "refused"


def test_only_a_public_key_is_certified():
    with pytest.raises(BadInput, match="public key"):
        Authority.generate().key.certify("not a key", "program")
