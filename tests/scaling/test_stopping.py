from hypothesis import given
from hypothesis import strategies as st

from ebbtide.model.backend import Traits
from ebbtide.model.worker import DrainCause, Hold
from ebbtide.scaling.stopping import Stops, stops_due
from tests.scaling.builders import draining, settings, worker

TASK = Hold("task", 0)
WARM = Hold("rq", 0, finishes_on_sigterm=True)


def due(one, *holds, now=0, **keys):
    return stops_due(settings(**keys), [one], {one.name: holds}, Traits(), now)


def test_only_a_draining_worker_is_signalled():
    assert due(worker("w")) == Stops()
    assert due(draining("w")) == Stops(stop={"w"})


def test_a_long_task_is_left_to_finish():
    assert due(draining("w"), TASK, now=10**7) == Stops()


def test_a_stated_deadline_ends_the_wait():
    one = draining("w", since=100)
    assert due(one, TASK, now=129, drain_timeout=30) == Stops(wake_at=130)
    assert due(one, TASK, now=130, drain_timeout=30) == Stops(stop={"w"})


def test_sigkill_comes_a_full_stop_timeout_after_the_last_hold():
    signalled = draining("w", ordered=0, stopping=True)
    assert due(signalled, WARM, now=5000) == Stops()
    assert due(signalled, now=6000) == Stops(free={"w"}, wake_at=6300)
    free = draining("w", ordered=0, stopping=True, free=6000)
    assert due(free, now=6299) == Stops(free={"w"}, wake_at=6300)
    assert due(free, now=6300).kill == {"w"}


def test_a_hold_that_returns_calls_off_the_kill():
    assert due(draining("w", ordered=0, stopping=True, free=0), TASK, now=999) == Stops()


def test_a_worker_that_finishes_on_sigterm_gets_it_at_once():
    assert due(draining("w"), WARM).stop == {"w"}
    assert due(draining("w"), WARM, TASK).stop == set()


def test_an_order_that_may_have_arrived_is_repeated_only_to_an_idle_worker():
    assert due(draining("w", ordered=0), WARM).stop == set()
    assert due(draining("w", ordered=0)).stop == {"w"}


def test_a_forced_drain_disregards_holds_but_still_gives_time():
    assert due(draining("w", DrainCause.FORCED), TASK) == Stops(stop={"w"})
    signalled = draining("w", DrainCause.FORCED, ordered=0, stopping=True)
    assert due(signalled, TASK) == Stops(free={"w"}, wake_at=300)


def test_a_worker_that_was_signalled_by_another_is_killed_only_without_a_hold():
    leaving = draining("w", DrainCause.EXTERNAL, stopping=True, free=0)
    assert due(leaving, TASK, now=999, drain_timeout=1) == Stops()
    assert due(leaving, now=1).kill == set()
    assert due(leaving, now=999).kill == {"w"}


def test_a_fleet_that_shrinks_from_the_top_waits_for_the_top():
    workers = [worker("w0"), draining("w1"), draining("w2"), draining("w3")]
    traits = Traits(removes_highest_ordinal=True)
    assert stops_due(settings(), workers, {"w2": [TASK]}, traits, 0).stop == {"w3"}
    assert stops_due(settings(), workers, {}, traits, 0).stop == {"w1", "w2", "w3"}


@given(
    cause=st.sampled_from(sorted(set(DrainCause) - {DrainCause.FORCED})),
    holds=st.lists(st.sampled_from([TASK, WARM]), min_size=1, max_size=3),
    ordered=st.none() | st.just(0),
    free=st.none() | st.just(0),
    stopping=st.booleans(),
    now=st.integers(0, 10_000),
    drain_timeout=st.none() | st.just(10_001),
    stop_timeout=st.sampled_from([0, 300]),
)
def test_no_signal_ever_interrupts_a_held_worker(
    cause, holds, ordered, free, stopping, now, drain_timeout, stop_timeout
):
    one = draining("w", cause, ordered=ordered, free=free, stopping=stopping)
    signals = due(one, *holds, now=now, drain_timeout=drain_timeout, stop_timeout=stop_timeout)
    assert not signals.kill and not signals.free
    assert not signals.stop or (TASK not in holds and ordered is None and not stopping)
