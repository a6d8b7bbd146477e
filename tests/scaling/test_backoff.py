from ebbtide.scaling.backoff import STABLE_AFTER, Backoff


def test_the_wait_doubles_up_to_a_minute_and_stays_there():
    backoff, now, waits = Backoff(), 0, []
    for _ in range(2000):
        backoff = backoff.after_failure(started_at=now, now=now + 1)
        waits.append(backoff.until - now - 1)
        now = backoff.until
    assert waits[:7] == [1, 2, 4, 8, 16, 32, 60]
    assert set(waits[7:]) == {60}


def test_workers_that_crash_together_are_one_attempt():
    backoff = Backoff()
    for index in range(20):
        backoff = backoff.after_failure(started_at=0, now=1 + index / 100)
    assert (backoff.failures, backoff.until) == (1, 2)


def test_a_worker_that_exits_cleanly_at_once_does_not_spin():
    backoff = Backoff().after_clean_exit(started_at=50)
    assert (backoff.failures, backoff.until) == (0, 51)


def test_a_clean_exit_does_not_shorten_a_wait():
    assert Backoff(5, 100, 116).after_clean_exit(started_at=50).until == 116


def test_only_a_later_worker_that_stays_up_ends_a_crash_loop():
    failing = Backoff().after_failure(started_at=99, now=100)
    assert failing.after_running(started_at=0, ready_for=500) == failing
    assert failing.after_running(started_at=101, ready_for=STABLE_AFTER - 1) == failing
    assert failing.after_running(started_at=101, ready_for=STABLE_AFTER) == Backoff()
