import math

from ebbtide.model.worker import DrainCause, Hold, LongestWork, WorkerState
from ebbtide.scaling.expiry import REMEMBERED_FOR, WorkTimes, expiry, work_times
from ebbtide.scaling.resize import Moves
from tests.scaling.builders import draining, worker
from tests.scaling.test_resize import moves, starting

HOUR = 3600


def limited(name="w0", waited=0, **keys):
    """It was submitted at time 0, and may run for an hour."""
    return worker(name, since=waited, left_queue_at=waited, ends_at=waited + HOUR, **keys)


def queued(name, **keys):
    return worker(name, state=WorkerState.STARTING, running=False, left_queue_at=math.inf, **keys)


def deadlines(one, longest=0):
    """When it begins to expire, and when it has expired."""
    times = WorkTimes(LongestWork(longest, 0))
    replace_at = expiry([one], times, one.since).wake_at
    between = expiry([one], times, replace_at)
    assert (between.expiring, between.expired) == ({one.name}, set())
    assert expiry([one], times, between.wake_at).expired == {one.name}
    return replace_at, between.wake_at


def test_a_worker_drains_early_enough_for_the_longest_work_and_always_gets_some_use():
    assert deadlines(limited())[1] == HOUR - 360
    assert deadlines(limited(), longest=1000)[1] == HOUR - 1260
    assert deadlines(limited(), longest=5 * HOUR)[1] == 360


def test_the_replacement_is_asked_for_early_enough_for_the_wait_in_the_queue():
    replace_at, drain_at = deadlines(limited(waited=400))
    assert drain_at - replace_at == 510
    replace_at, drain_at = deadlines(limited(waited=10 * HOUR))
    assert replace_at - 10 * HOUR == (drain_at - 10 * HOUR) / 2


def test_work_is_timed_while_it_runs_and_is_forgotten_after_a_week():
    def after(times, now, *holds, stored=None):
        return work_times(times, stored, [limited()], {"w0": holds}, now)

    no_work = Hold("poll", 0, assumed=True), Hold("results", 0, movable=True)
    times = after(WorkTimes(), 150, Hold("job", 100), *no_work)
    assert times.longest.seconds == 50
    assert expiry([limited()], times, 150).wake_at < HOUR / 2
    times = after(after(times, 400), 900)
    assert times.longest == (300, 400)
    assert after(WorkTimes(), 1000, stored=times.longest).longest == (300, 400)
    assert after(times, 401 + REMEMBERED_FOR).longest.seconds == 0


def test_an_expiring_worker_works_on_until_its_replacement_is_ready():
    old, keys = worker("w0"), {"expiring": {"w0"}}
    assert moves([old], 1, **keys) == Moves(start=1)
    assert moves([old, queued("w1")], 1, **keys) == Moves()
    assert moves([old, worker("w1")], 1, **keys).drain == {"w0": DrainCause.TIME_LIMIT}
    assert set(moves([old, queued("w1")], 0, **keys).drain) == {"w0", "w1"}
    assert moves([draining("w0")], 1, **keys) == Moves(start=1)


def test_at_the_maximum_only_a_worker_that_the_platform_will_end_gets_a_stand_in():
    two, full = [worker("w0"), worker("w1")], {"ceiling": 2, "expiring": {"w0", "w1"}}
    assert [moves(two, 2, surge=surge, **full).start for surge in (0, 1, 5)] == [0, 1, 2]
    assert moves([*two, queued("w2")], 2, **full) == Moves()
    by_operator = draining("w1", DrainCause.OPERATOR)
    assert moves([worker("w0"), by_operator], 2, ceiling=2, surge=5, expiring={"w0"}).start == 1
    assert moves([worker("w0", is_preempted=True)], 1, ceiling=1).start == 1


def test_a_worker_whose_end_is_near_drains_without_waiting_for_anything():
    workers = [worker("w0"), worker("w1", is_preempted=True)]
    plan = moves(workers, 2, held={"w0", "w1"}, expiring={"w0"}, expired={"w0"}, may_drain=False)
    assert plan == Moves(2, {"w0": DrainCause.TIME_LIMIT, "w1": DrainCause.PREEMPTED})
    assert moves([draining("w1", is_preempted=True)], 1).revive == []


def test_queued_workers_are_withdrawn_before_any_other_is_drained():
    workers = [queued("w0"), starting("w1"), worker("w2", displaced=True)]
    assert list(moves(workers, 2).drain) == ["w0"]
    old = [queued("w0", revision="old"), worker("w1", revision="old")]
    assert moves(old, 2).drain == {"w0": DrainCause.UPDATE}
