from tests.support.replaying import batch, evenly, play, poisson, pool, replicas_at, service

RQ = {"type": "rq", "url": "redis://localhost", "target": 1}


def test_the_hpa_grows_in_the_steps_of_a_real_one():
    result = play(pool(rules=[RQ]), batch(20, 1000), model="hpa")
    assert result.timeline[:5] == [(0, 1), (15, 4), (30, 8), (45, 16), (60, 20)]
    assert result.label == "hpa (model)"


def test_the_hpa_ignores_a_tenth_more_and_shrinks_after_five_minutes():
    spec = pool(rules=[RQ], min_replicas=1)
    result = play(spec, batch(20, 1000), batch(1, 1, at=200), model="hpa", until=2000)
    assert result.peak_replicas == 20
    assert replicas_at(result, 1280, 1400) == [20, 1]


def test_keda_wakes_at_a_poll_and_goes_to_zero_after_its_cooldown():
    result = play(pool(rules=[RQ]), batch(1, 1, at=5), model="hpa", until=600)
    assert result.timeline == [(0, 0), (30, 1), (330, 0)]


def test_knative_settles_at_seventy_percent_and_goes_to_zero():
    result = play(service(), evenly(10, 400, 1), model="knative", start_delay=1, until=600)
    assert replicas_at(result, 0, 390, 440, 480) == [1, 15, 5, 0]


def test_knative_never_shrinks_in_a_panic():
    result = play(service(min_replicas=1), batch(14, 6, at=100), model="knative", until=300)
    assert replicas_at(result, 107, 160, 250) == [20, 20, 1]


def test_skypilot_waits_five_minutes_to_grow_and_twenty_to_shrink():
    spec = pool(kind="service", min_replicas=1, target_qps_per_replica=1)
    result = play(spec, evenly(4, 600, 0.1, after=0.1), model="skypilot", until=2000)
    assert result.timeline == [(0, 1), (300, 4), (1800, 1)]


def test_the_fixed_pool_is_the_smallest_that_meets_the_aim():
    trace = poisson(4, 600, 2)
    best = play(service(), trace, model="fixed", wait_bound=1)
    fewer = best.peak_replicas - 1
    smaller = play(service(max_replicas=fewer), trace, model="fixed", wait_bound=1)
    assert best.on_time_share >= 0.99 > smaller.on_time_share
    assert (smaller.peak_replicas, "max_replicas" in smaller.setup) == (fewer, True)
