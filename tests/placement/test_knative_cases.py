"""Outcomes recorded from Knative's scheduler: we match the sound ones and better the weak ones."""

import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from ebbtide.placement import CandidateNode, Cluster, DeschedulerPolicy, Worker
from tests.placement.pools import SCHEDULABLE, STARTING, UNSCHEDULABLE, Pool, policy

_FILE = Path(__file__).parents[1] / "data/placement.json"
CASES = {case["id"]: case for case in json.loads(_FILE.read_text())["cases"]}

BETTER_LAYOUTS = {
    "all-or-nothing": {"t0": {"w-0": 8}},
    "random-tie": {"t0": {"w-0": 1}},
    "ha-skew-left-alone": {"t0": {"w-0": 4, "w-1": 4, "w-2": 4}},
    "ha-ordinal-beats-zone": {"t0": {"w-0": 1, "w-22": 1, "w-23": 1}},
    "zone-lost-no-room": {"t0": {"w-0": 8, "w-1": 8}},
    "even-filter-strands": {"t0": {"w-0": 4, "w-1": 3}, "t1": {"w-0": 3, "w-1": 3}},
    "shrink-node": {"t0": {"w-0": 2, "w-1": 2, "w-2": 2, "w-3": 2}},
    "shrink-highest": {"t0": {"w-0": 3, "w-1": 1}},
}
BETTER_SIZES = {"scale-node-step": 12, "empty-tail-kept": 3}
REFUSED = {"bad-args": "did you mean 'max_skew'", "misspelt-predicate": "did you mean 'PodFits"}


def sound(*actions):
    return [
        k for k, case in CASES.items() if case["verdict"] == "sound" and case["action"] in actions
    ]


def planned(case):
    rules, scheduler, descheduler = case["policy"], "pack", None
    if "builtin" not in rules:
        scheduler = policy(*rules["priorities"], predicates=rules["predicates"])
        descheduler = DeschedulerPolicy(priorities=rules["removal_priorities"])
    pool = Pool([], scheduler, descheduler)
    for pod in case["pods"]:
        unusable = STARTING if pod["state"] == "pending" else UNSCHEDULABLE
        facts = {key: pod[key] for key in ("name", "ordinal", "node", "zone", "capacity")}
        pool.set(Worker(**facts, availability=SCHEDULABLE if pod["schedulable"] else unusable))
    for tenant in case["tenants"]:
        pool.want(tenant["name"], tenant["want"], tenant["placed"])
    return pool, pool.plan()


def size(case):
    planner = planned(case)[0].planner
    nodes = [
        CandidateNode(name=n["name"], zone=n["zone"])
        for n in case["nodes"]
        if n["state"] == "ready"
    ]
    cluster = Cluster(capacity=8, nodes=nodes)
    if case["action"] == "autoscale_periodic":
        return planner.compacted(cluster)
    return planner.workers_wanted(cluster).workers


def test_every_weak_case_has_its_better_outcome_here():
    weak = {name for name, case in CASES.items() if case["verdict"] == "weak"}
    assert weak == {*BETTER_LAYOUTS, *BETTER_SIZES, *REFUSED}


@pytest.mark.parametrize("name", sound("schedule"))
def test_a_sound_layout_is_matched(name):
    (observed,) = CASES[name]["observed"]
    pool, plan = planned(CASES[name])
    assert list(plan.pending) == observed["retry"]
    if name == "reserved-uncommitted":
        # Knative gives the last tenant nothing. We also fill the four slots that it leaves free.
        assert pool.placed == {**observed["placed"], "t2": {"w-1": 4}}
    else:
        assert pool.placed == observed["placed"]


@pytest.mark.parametrize("name", sound("autoscale_triggered", "autoscale_periodic"))
def test_a_sound_size_is_matched(name):
    (observed,) = CASES[name]["observed"]
    assert size(CASES[name]) == observed["pod_count"] - len(observed["evicted"])


@pytest.mark.parametrize("name", BETTER_LAYOUTS)
def test_a_weak_layout_is_bettered(name):
    assert planned(CASES[name])[0].placed == BETTER_LAYOUTS[name]


@pytest.mark.parametrize("name", BETTER_SIZES)
def test_a_weak_size_is_bettered(name):
    assert size(CASES[name]) == BETTER_SIZES[name] < CASES[name]["observed"][0]["pod_count"]


@pytest.mark.parametrize("name", REFUSED)
def test_a_mistake_that_knative_ignores_is_refused(name):
    with pytest.raises(ValidationError, match=REFUSED[name]):
        planned(CASES[name])
