from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.model.decision import Bounds, Demand, Limit, Override
from ebbtide.model.reading import UNREAD
from ebbtide.scaling.decide import MAX_PROPOSAL, Memory, replicas_for
from tests.scaling.builders import DOWN, Timeline, rule


@pytest.mark.parametrize(
    ("value", "target", "count"),
    [(0, 5, 0), (1, 5, 1), (5, 5, 1), (5.01, 5, 2), (1.1, 0.1, 11), (1e308, 1e-9, MAX_PROPOSAL)],
)
def test_a_rule_proposes_the_value_over_its_target_rounded_up(value, target, count):
    assert replicas_for(value, Fraction(repr(target))) == count


def test_nothing_is_proposed_up_to_the_activation():
    pool = Timeline(rule(target=2, activation=5), downscale_delay=0)
    assert pool.through({0: 5, 1: 6, 2: 5}) == [0, 3, 0]


def test_the_largest_proposal_wins_and_every_input_is_recorded():
    pool = Timeline(rule("a"), rule("b"), max_replicas=6)
    assert pool.at(0, 2, 7, demand=Demand("jobs", 3, "3 jobs are pending")) == 6
    decision = pool.decision
    assert (decision.winner, decision.wanted) == ("b", 7)
    assert [(p.rule, p.reading.value) for p in decision.proposals] == [("a", 2), ("b", 7)]
    assert [(a.limit, a.before, a.after) for a in decision.adjustments] == [
        (Limit.MAX_REPLICAS, 7, 6)
    ]


def test_a_kinds_demand_competes_with_the_rules_and_expires():
    pool = Timeline()
    assert pool.at(0, 2, demand=Demand("jobs", 5, "busy", valid_until=9)) == 5
    assert (pool.decision.winner, pool.decision.wake_at) == ("jobs", 9)
    assert pool.at(500, 0, demand=Demand("jobs", None, "not known")) == 5


def test_the_delay_keeps_no_more_than_a_kinds_ceiling():
    pool = Timeline(downscale_delay=60)
    assert pool.at(0, 0, demand=Demand("tasks", 5, "busy")) == 5
    assert pool.at(1, 0, demand=Demand("tasks", 1, "asked", ceiling=3)) == 3
    assert pool.at(2, 2, demand=Demand("tasks", 0, "asked", ceiling=0)) == 2
    assert pool.at(3, 0, demand=Demand("tasks", 0, "idle")) == 2


def test_a_minimum_is_a_floor_and_spares_come_on_top():
    assert Timeline(min_replicas=20, max_replicas=200).at(0, 100) == 100
    assert Timeline(spare_replicas=20, max_replicas=200).at(0, 100) == 120
    assert Timeline(spare_replicas=2).at(0, 0) == 2


def test_a_burst_is_met_in_one_step():
    assert Timeline().through({0: 1, 1: 16}) == [1, 16]


def test_a_source_that_hides_work_in_progress_starts_a_worker_for_the_next_message():
    assert Timeline(rule(add_holds=True)).at(0, 1, holds=1) == 2
    assert Timeline(rule()).at(0, 1, holds=1) == 1


def test_prefetched_tasks_keep_the_pool_up_while_the_list_reads_empty():
    pool = Timeline(rule(target=4, add_holds=True), downscale_delay=0)
    assert [pool.at(0, 12), pool.at(1, 0, holds=12), pool.at(2, 0)] == [3, 3, 0]


def test_a_missing_reading_is_not_zero():
    pool = Timeline(min_replicas=1, downscale_delay=10)
    assert pool.through({0: 7, 1: DOWN, 9999: DOWN, 10_000: 0, 10_010: 0}) == [7, 7, 7, 7, 1]


def test_other_rules_can_raise_the_count_while_one_is_unavailable():
    pool = Timeline(rule("a"), rule("b"), downscale_delay=0)
    assert [pool.at(0, 3, 0), pool.at(1, DOWN, 8), pool.at(2, DOWN, 0)] == [3, 8, 8]


def test_a_source_that_always_fails_gives_a_steady_fallback():
    pool = Timeline(rule(fallback=5), min_replicas=1)
    assert {pool.at(now, DOWN) for now in range(0, 1000, 7)} == {5}


def test_a_fallback_of_zero_lets_the_pool_empty():
    assert Timeline(rule(fallback=0), downscale_delay=0).through({0: 4, 1: DOWN}) == [4, 0]


def test_the_first_read_does_not_bring_in_the_fallback():
    assert Timeline(rule(fallback=5)).at(0, UNREAD) == 0


def test_spares_do_not_pile_up_during_an_outage():
    assert Timeline(spare_replicas=2).through({0: 3, 1: DOWN, 2: DOWN, 3: DOWN}) == [5] * 4


def test_a_scheduled_minimum_kept_through_an_outage_goes_when_the_reading_returns():
    pool = Timeline()
    assert [pool.at(0, 0, bounds=Bounds(5, 9)), pool.at(1, DOWN), pool.at(2, 0)] == [5, 5, 0]


def test_a_maximum_applies_during_an_outage():
    pool = Timeline()
    assert [pool.at(0, 8), pool.at(1, DOWN, bounds=Bounds(0, 2))] == [8, 2]


def test_the_pool_shrinks_to_the_highest_count_of_the_window():
    pool = Timeline(downscale_delay=60)
    assert pool.through({0: 9, 10: 4, 30: 0, 69: 0, 70: 0, 89: 0, 90: 0}) == [9, 9, 9, 9, 4, 4, 0]


@pytest.mark.parametrize("minimum", [0, 2])
def test_one_timer_governs_shrinking_at_every_size(minimum):
    pool = Timeline(downscale_delay=30, min_replicas=minimum)
    assert pool.through({0: 5, 100: 0}) == [5, 5]
    assert pool.decision.wake_at == 130
    assert pool.at(130, 0) == minimum
    assert pool.decision.wake_at is None


def test_the_upscale_delay_ignores_a_spike_and_never_applies_from_zero():
    pool = Timeline(upscale_delay=20)
    assert pool.through({0: 2, 30: 9, 35: 2, 40: 6, 59: 6, 60: 6}) == [2, 2, 2, 2, 2, 6]


def test_a_dip_does_not_restart_the_upscale_delay():
    pool = Timeline(upscale_delay=300)
    assert pool.through({0: 2, 400: 9, 600: 5, 610: 9, 700: 9, 910: 9}) == [2, 2, 2, 2, 5, 9]


def test_the_timer_shown_is_the_one_that_will_change_the_count():
    pool = Timeline(upscale_delay=20)
    assert pool.through({0: 2, 5: 6}) == [2, 2]
    assert pool.decision.wake_at == 25

    pool = Timeline(upscale_delay=20, downscale_delay=60)
    assert pool.through({0: 3, 30: 9, 35: 3, 50: 0}) == [3, 3, 3, 3]
    assert pool.decision.wake_at == 110


def test_adopted_workers_get_one_full_window():
    pool = Timeline(memory=Memory.adopting(7, 7), downscale_delay=60)
    assert pool.through({1000: 0, 1059: 0, 1060: 0}) == [7, 7, 0]


def test_the_count_survives_a_change_of_settings():
    before = Timeline(max_replicas=5)
    before.at(0, 3)
    assert Timeline(memory=before.memory, max_replicas=1).through({1: UNREAD, 2: 2}) == [1, 1]


def test_a_scheduled_minimum_ends_on_time():
    pool = Timeline(min_replicas=2, downscale_delay=600)
    assert [pool.at(0, 0, bounds=Bounds(8, 100)), pool.at(1, 0)] == [8, 2]


def test_a_lifted_maximum_applies_at_once():
    pool = Timeline(upscale_delay=60)
    assert [pool.at(0, 9, bounds=Bounds(0, 2)), pool.at(1, 9)] == [2, 9]


def test_a_maximum_beats_a_minimum():
    assert Timeline().at(0, 9, bounds=Bounds(5, 0)) == 0


def test_steps_come_one_interval_apart():
    pool = Timeline(max_upscale_step=3, max_downscale_step=4, downscale_delay=0)
    assert pool.through({0: 8, 9: 8, 10: 8, 20: 8}) == [3, 3, 6, 8]
    assert pool.through({21: 0, 30: 0, 39: 0, 40: 0}) == [8, 4, 4, 0]


def test_a_gap_between_changes_spares_consumers_a_rebalance():
    pool = Timeline(step_interval=30, downscale_delay=0)
    assert pool.through({0: 2, 5: 4, 10: 16}) == [2, 2, 2]
    assert pool.decision.wake_at == 30
    assert pool.at(30, 16) == 16


def test_the_step_interval_does_not_delay_waking():
    assert Timeline(step_interval=30, downscale_delay=0).through({0: 1, 30: 0, 31: 4}) == [1, 0, 4]


def test_steps_are_measured_within_the_bounds():
    down = Timeline(max_replicas=10, max_downscale_step=2, downscale_delay=0)
    assert down.through({0: 500, 10: 0}) == [10, 8]
    assert Timeline(min_replicas=5, max_upscale_step=2).through({0: 0, 1: 50}) == [5, 7]


def test_a_pause_keeps_the_count_and_an_override_beats_the_bounds():
    pool = Timeline(max_replicas=5, downscale_delay=0)
    assert pool.at(0, 3) == 3
    assert pool.at(1, 0, override=Override(Limit.PAUSE)) == 3
    assert pool.at(2, 0, override=Override(Limit.OVERRIDE, 9)) == 9
    assert pool.at(3, 1) == 1


CHANGES = st.lists(st.tuples(st.integers(1, 25), st.integers(0, 9)), min_size=1, max_size=25)
DELAYS = st.sampled_from([0, 1, 10, 30])


@given(CHANGES, DELAYS, DELAYS)
def test_the_delays_agree_with_looking_at_every_second_of_the_window(changes, up, down):
    """The pool decides only on a change or on its own timer. The oracle does so every second."""
    pool = Timeline(upscale_delay=up, downscale_delay=down)
    seconds = [0] * 30 + [wanted for length, wanted in changes for _ in range(length)]
    expected = 0
    for now, wanted in list(enumerate(seconds))[30:]:
        lowest = min(seconds[now - up : now + 1]) if expected else wanted
        expected = min(max(expected, lowest), max(seconds[now - down : now + 1]))
        if not pool.decision or wanted != seconds[now - 1] or pool.decision.wake_at == now:
            pool.at(now, wanted)
        assert pool.decision.desired == expected


@given(CHANGES, DELAYS, DELAYS, st.integers(1, 3), st.integers(0, 3), st.integers(3, 8))
def test_steps_keep_their_size_and_spacing_and_arrive(changes, up, down, step, minimum, maximum):
    pool = Timeline(
        upscale_delay=up,
        downscale_delay=down,
        max_upscale_step=step,
        max_downscale_step=step,
        min_replicas=minimum,
        max_replicas=maximum,
    )
    count, changed_at, now = minimum, -100, 0
    for length, wanted in [*changes, (1000, changes[-1][1])]:
        end = now + length
        while now < end:
            before, count = count, pool.at(now, wanted)
            assert minimum <= count <= maximum
            if count != before:
                assert abs(count - before) <= step
                assert now - changed_at >= 10 or before == 0
                changed_at = now
            wake_at = pool.decision.wake_at
            assert wake_at is None or wake_at > now
            now = min(wake_at or end, end)
    assert count == min(max(wanted, minimum), maximum)
