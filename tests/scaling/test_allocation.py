from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.model.decision import Limit
from ebbtide.scaling import allocation
from ebbtide.scaling.allocation import Bid, total

RESOURCES = ("cores", "gpu", "licence")


def amounts(**given):
    return {name: Decimal(str(amount)) for name, amount in given.items()}


def divide(*market):
    return {name: share.workers for name, share in allocation.divide(*market).items()}


def shares(capacity, had=None, **bids):
    bids = {name: Bid(**{"pool": name, "wish": 99, **bid}) for name, bid in bids.items()}
    return divide(amounts(**capacity), bids, had)


GPU = {"cost": amounts(gpu=1)}


@pytest.mark.parametrize(
    ("gpus", "a", "b", "expected"),
    [
        (8, {}, {}, (4, 4)),
        (8, {"weight": 3}, {}, (6, 2)),
        (7, {"weight": 0.5}, {"weight": 3}, (1, 6)),
        (8, {"wish": 1}, {}, (1, 7)),
        (8, {}, {"priority": 1}, (0, 8)),
        (8, {"minimum": 3}, {"priority": 1}, (3, 5)),
        (8, {"minimum": 3}, {}, (4, 4)),
        (8, {"weight": 100}, {"priority": 1, "wish": 5}, (3, 5)),
        (8, {}, {"cost": amounts(gpu=4)}, (4, 1)),
        (3, {}, {"priority": 1, "cost": amounts(gpu=2)}, (1, 1)),
        (0, {}, {}, (0, 0)),
    ],
)
def test_two_pools(gpus, a, b, expected):
    assert tuple(shares({"gpu": gpus}, a=GPU | a, b=GPU | b).values()) == expected


def test_each_pool_is_measured_by_the_resource_of_which_it_takes_most():
    a, b = {"cost": amounts(cores=1, memory=4)}, {"cost": amounts(cores=3, memory=1)}
    assert shares({"cores": 9, "memory": 18}, a=a, b=b) == {"a": 3, "b": 2}


def test_fractions_of_a_core_add_up_exactly():
    assert shares({"cores": 0.3}, a={"cost": amounts(cores=0.1)}) == {"a": 3}


def test_a_tie_takes_nothing_away():
    assert shares({"gpu": 3}, {"b": 2}, a=GPU, b=GPU) == {"a": 1, "b": 2}


def test_neither_a_pool_nor_a_project_gains_by_having_more_groups():
    many = {f"x{n}": GPU | {"pool": "jobs", "party": "x"} for n in range(6)}
    got = shares({"gpu": 12}, **many, y=GPU | {"pool": "jobs", "party": "y"}, other=GPU)
    assert (got["other"], got["y"]) == (6, 3)


def test_a_group_that_the_budget_cuts_leaves_the_pools_maximum_to_the_others():
    bids = {"gpu": Bid("p", amounts(gpu=1), 9), "cpu": Bid("p", amounts(cores=1), 9)}
    got = allocation.divide(amounts(gpu=1), bids, None, {"p": 6})
    assert got == {"gpu": (1, Limit.BUDGET), "cpu": (5, Limit.SHARE)}


def test_a_stuck_group_reserves_only_what_it_has_and_still_tries():
    bids = {"stuck": Bid("p", {}, 4, stuck_at=1), "other": Bid("p", {}, 9)}
    assert divide({}, bids, None, {"p": 4}) == {"stuck": 4, "other": 3}


bids_of_one_pool = st.builds(
    lambda need, more, weight: Bid("p", {}, need + more, party_weight=weight, need=need),
    *(st.integers(0, 9), st.integers(0, 9), st.integers(1, 4)),
)


@given(st.integers(0, 30), st.dictionaries(st.text("abcde", max_size=1), bids_of_one_pool))
def test_a_maximum_wastes_nothing_and_meets_needs_before_wishes(maximum, bids):
    got = divide({}, bids, None, {"p": maximum})
    assert sum(got.values()) == min(maximum, sum(bid.wish for bid in bids.values()))
    assert all(got[name] <= bid.wish for name, bid in bids.items())
    for short in (name for name, bid in bids.items() if got[name] < bid.need):
        for name, bid in bids.items():
            assert got[name] <= bid.need
            assert (got[name] - 1) / bid.party_weight <= got[short] / bids[short].party_weight


@st.composite
def markets(draw):
    capacity = {name: Decimal(draw(st.integers(0, 24))) for name in RESOURCES}
    amount = st.sampled_from([Decimal(each) for each in ("0.5", "1", "2", "3")])
    bids = {}
    for name in "abcde"[: draw(st.integers(1, 5))]:
        wish = draw(st.integers(0, 15))
        bids[name] = Bid(
            name,
            draw(st.dictionaries(st.sampled_from(RESOURCES), amount, min_size=1)),
            wish,
            draw(st.integers(0, min(wish, 2))),
            draw(st.integers(0, 1)),
            draw(st.sampled_from([1, 2, 5])),
        )
    return capacity, bids


def fits(capacity, bids, counts):
    used = total((bid.cost, counts[name]) for name, bid in bids.items())
    return all(amount <= capacity[name] for name, amount in used.items())


@given(markets())
def test_it_is_never_exceeded_and_nothing_wanted_is_left_over(market):
    capacity, bids = market
    got = divide(capacity, bids)
    assert fits(capacity, bids, got)
    for name, bid in bids.items():
        assert got[name] <= bid.wish
        assert got[name] == bid.wish or not fits(capacity, bids, got | {name: got[name] + 1})


@given(markets())
def test_minimums_come_first_and_then_priority(market):
    capacity, bids = market
    got = divide(capacity, bids)
    minimums = {name: bid.minimum for name, bid in bids.items()}
    if not fits(capacity, bids, minimums):
        return
    assert all(got[name] >= minimums[name] for name in bids)
    # The lower pools make no difference to the higher ones, beyond their minimums.
    modest = {n: b if b.priority else b._replace(wish=b.minimum) for n, b in bids.items()}
    alone = divide(capacity, modest)
    assert all(got[name] == alone[name] for name, bid in bids.items() if bid.priority)


@given(markets())
def test_no_pool_is_ahead_of_one_that_its_last_worker_could_have_served(market):
    capacity, bids = market
    got = divide(capacity, bids)

    def dominant(name, count):
        bid = bids[name]
        return (
            max(Fraction(a * count) / Fraction(capacity[r]) for r, a in bid.cost.items())
            / bid.weight
        )

    for rich, poor in ((a, b) for a in bids for b in bids if a != b):
        is_rival = bids[rich].priority == bids[poor].priority and got[poor] < bids[poor].wish
        swapped = got | {rich: got[rich] - 1, poor: got[poor] + 1}
        if is_rival and got[rich] > bids[rich].minimum and fits(capacity, bids, swapped):
            assert dominant(rich, got[rich] - 1) <= dominant(poor, got[poor])


@given(markets())
def test_the_division_is_stable_once_the_pools_have_it(market):
    got = divide(*market)
    assert divide(*market, got) == got
