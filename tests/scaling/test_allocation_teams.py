from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ebbtide.scaling.allocation import Bid, Terms, total
from tests.scaling.test_allocation import RESOURCES, amounts, divide, fits

GPU = amounts(gpu=1)


def shares(capacity, teams, maximums=None, **bids):
    """A bid's first letter is its team, if there is one of that name."""
    bids = {n: Bid(**{"pool": n, "wish": 99, "cost": GPU, **bid}) for n, bid in bids.items()}
    teams = {name: Terms(name, amounts(**has), weight) for name, (has, weight) in teams.items()}
    terms = {bid.pool: teams[name[0]] for name, bid in bids.items() if name[0] in teams}
    return tuple(divide(amounts(**capacity), bids, None, maximums, terms).values())


@pytest.mark.parametrize(
    ("bids", "expected"),
    [
        ({"a": {}}, (12,)),
        ({"a": {}, "b": {}}, (9, 3)),
        ({"a": {"wish": 1}, "b": {}}, (1, 11)),
        ({"a": {}, "b": {"priority": 9, "minimum": 12, "weight": 99}}, (9, 3)),
        ({"a": {}, "b1": {}, "b2": {}, "b3": {}}, (9, 1, 1, 1)),
        ({"a1": {}, "a2": {"priority": 1}, "b": {}}, (0, 9, 3)),
        ({"a1": {"minimum": 2}, "a2": {"priority": 1}, "b": {}}, (2, 7, 3)),
        ({"a": {}, "b": {}, "own": {"minimum": 12}}, (6, 2, 4)),
        ({"a": {"wish": 0}, "b": {}, "own": {"priority": 9}}, (0, 7, 5)),
    ],
)
def test_budgets_come_first_and_the_rest_is_lent_by_weight(bids, expected):
    assert shares({"gpu": 12}, {"a": ({"gpu": 6}, 3), "b": ({"gpu": 2}, 1)}, **bids) == expected


def test_a_budget_of_gpus_brings_cores_but_not_another_teams():
    a, b = {"cost": amounts(gpu=1, cores=2)}, {"cost": amounts(cores=1)}
    teams = {"a": ({"gpu": 4}, 1), "b": ({}, 1000)}
    assert shares({"gpu": 4, "cores": 10}, teams, a=a, b=b) == (4, 2)
    assert shares({"gpu": 4, "cores": 10}, teams | {"b": ({"cores": 6}, 1)}, a=a, b=b) == (2, 6)


def test_a_group_that_the_budget_pays_for_leaves_the_others_their_part_of_the_pool():
    groups = {"a1": {"pool": "p"}, "a2": {"pool": "p", "cost": amounts(cores=1)}}
    assert shares({"gpu": 9, "cores": 9}, {"a": ({"gpu": 9}, 1)}, {"p": 6}, **groups) == (3, 3)


@st.composite
def markets(draw):
    """Each team's budget names every resource. A pool's first letter is its team."""
    part = st.integers(0, 8).map(Decimal)
    weight = st.sampled_from([1, 2, 100])
    teams = {t: Terms(t, {name: draw(part) for name in RESOURCES}, draw(weight)) for t in "abc"}
    capacity = total([*((team.guarantee, 1) for team in teams.values()), (GPU, draw(part))])
    amount = st.sampled_from([Decimal(each) for each in ("0.5", "1", "3")])
    bids = {}
    names = st.sampled_from(["a1", "a2", "a3", "b1", "b2", "b3", "c1", "own"])
    for name in draw(st.lists(names, unique=True)):
        cost = draw(st.dictionaries(st.sampled_from(RESOURCES), amount, min_size=1))
        wish = draw(st.integers(0, 15))
        minimum, priority = draw(st.integers(0, wish)), draw(st.integers(0, 2))
        bids[name] = Bid(name, cost, wish, minimum, priority, draw(weight))
    return capacity, bids, {name: teams[name[0]] for name in bids if name[0] in teams}


@given(markets())
def test_it_is_never_exceeded_and_nothing_wanted_is_left_over(market):
    capacity, bids, terms = market
    got = divide(capacity, bids, None, None, terms)
    assert fits(capacity, bids, got)
    for name, bid in bids.items():
        assert got[name] <= bid.wish
        assert got[name] == bid.wish or not fits(capacity, bids, got | {name: got[name] + 1})


@given(markets())
def test_whatever_others_ask_a_team_is_short_only_of_what_its_budget_cannot_pay_for(market):
    capacity, bids, terms = market
    got = divide(capacity, bids, None, None, terms)
    for name, (team, guarantee, _) in terms.items():
        own = {each: bid for each, bid in bids.items() if each[0] == team}
        one_more = got | {name: got[name] + 1}
        assert got[name] == bids[name].wish or not fits(guarantee, own, one_more)


@given(markets(), st.integers(1, 5))
def test_a_team_gains_nothing_by_raising_all_its_priorities(market, more):
    capacity, bids, terms = market
    louder = {n: b._replace(priority=b.priority + more * (n[0] == "a")) for n, b in bids.items()}
    assert divide(capacity, louder, None, None, terms) == divide(capacity, bids, None, None, terms)


@given(markets())
def test_the_division_settles_once_the_pools_have_it(market):
    capacity, bids, terms = market
    got = divide(capacity, bids, None, None, terms)
    assert divide(capacity, bids, got, None, terms) == got
