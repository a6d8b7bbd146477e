import json
from collections import Counter
from pathlib import Path

import pytest

from ebbtide import config
from ebbtide.control.plan import plan
from ebbtide.evaluator.devices import variables_by_slot
from ebbtide.kinds.jobs.fair_share import Contender, FairShare
from ebbtide.kinds.jobs.router import Offer, route
from ebbtide.kinds.jobs.values import Definition, DefinitionId

FILE = """
profiles:
  gpu: {executor: {cores: 4, resources: {gpu: 2}}, task: {resources: {gpu: 1}}}
  big: {executor: {cores: 8}, task: {cpus: 8}}
  half: {task: {resources: {gpu: 0.5}}}
pools:
  any: {kind: jobs, max_replicas: 9, applications: [python, "maxwell:24"]}
  fluent: {kind: jobs, mode: deployment, application: fluent, profile: gpu, max_replicas: 9}
  old: {kind: jobs, mode: statefulset, application: "fluent:23", image: old, max_replicas: 9}
"""


def load(text):
    return config.parse(text, Path("f")).pools


@pytest.mark.parametrize(
    ("needs", "keys", "expected"),
    [
        ((), {}, "any"),
        (("maxwell", "python:3"), {}, "any"),
        (("fluent:23",), {}, "old"),
        (("fluent:24",), {}, "fluent"),
        (("fluent:23",), {"profile": "gpu"}, "fluent"),
        (("fluent:23",), {"image": "new"}, "fluent"),
        (("maxwell:25",), {}, "any does not have maxwell:25"),
        (("fluent",), {"profile": "big"}, "fluent has too little cpu for each job"),
        (("fluent:24",), {"profile": "half"}, "fluent"),
        ((), {"profile": "half"}, "any has no executor for it, since task(gpu=0.5) does not fit"),
        ((), {"profile": "gone"}, "any knows no profile 'gone'"),
    ],
)
def test_a_definition_goes_to_the_choosiest_pool_that_can_run_it(needs, keys, expected):
    specs = load(FILE).values()
    offers = [Offer(s.name, s.settings, s.template.profile, s.profiles) for s in specs]
    found = route(Definition(DefinitionId("p", "t"), needs, **keys), offers)
    assert expected in found if " " in expected else found.pool == expected


@pytest.mark.parametrize(("key", "cores"), [("", 6), (", profile: big", 8)])
def test_task_requests_alone_take_the_pools_executor_or_else_the_files_default(key, cores):
    profiles = (
        "{default: {executor: {cores: 6}}, big: {executor: {cores: 8}}, a: {task: {cpus: 2}}}"
    )
    [s] = load(f"profiles: {profiles}\npools: {{p: {{kind: jobs, max_replicas: 1{key}}}}}").values()
    offer = Offer(s.name, s.settings, s.template.profile, s.profiles)
    profile = offer.profile_for(Definition(DefinitionId("p", "t"), (), "a"))
    assert (profile.executor.cores, profile.tasks_per_executor) == (cores, cores // 2)


def test_group_names_are_distinct_for_any_names():
    assert len({str(DefinitionId(*id)) for id in [("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c")]}) == 3


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ("min_replicas: 1", "'min_replicas' needs mode deployment"),
        ("application: x", "'application' needs mode deployment"),
        ("rules: [{type: event, target: 1}]", "needs mode deployment"),
        ("rules: [{type: cron, start: 0 1 * * *, end: 0 2 * * *, min_replicas: 1}]", "needs mode"),
        ("mode: deployment", "has no 'application'"),
        ("mode: deployment, application: 'a,b'", "must be NAME or NAME:VERSION"),
    ],
)
def test_a_key_that_would_have_no_effect_is_refused(keys, error):
    with pytest.raises(config.ConfigError, match=error):
        load(f"pools: {{p: {{kind: jobs, max_replicas: 3, {keys}}}}}")


def test_a_plan_counts_slots():
    decisions = plan(load(FILE), ["jobs=5"], 0, 0)
    assert {name: each.desired for name, each in decisions.items()} == {
        "any": 5,
        "fluent": 3,
        "old": 5,
    }


def test_slots_go_to_the_project_that_has_least_for_its_priority():
    a, b, other = DefinitionId("a", "t"), DefinitionId("b", "t"), DefinitionId("b", "u")
    contenders = [Contender(a, 2, 99), Contender(b, 0, 99), Contender(other, 0, 1)]
    assert FairShare().take(contenders, {"a": 1, "b": 2}, 7) == {a: 1, b: 5, other: 1}


def test_a_newcomer_takes_turns_from_the_start():
    a, b, turns = DefinitionId("a", "t"), DefinitionId("b", "t"), FairShare()
    turns.take([Contender(a, 0, 999)], {"a": 1}, 100)
    both = [Contender(a, 0, 99), Contender(b, 0, 99)]
    assert sum((turns.take(both, {"a": 1, "b": 1}, 1) for _ in range(6)), Counter()) == {a: 3, b: 3}


@pytest.mark.parametrize(
    ("slots", "per_job", "expected"),
    [
        (2, 2, ["a,b", "c,d"]),
        (3, 2, ["a,b", "c,d"]),
        (6, 0.5, ["a", "b", "c", "d", "a", "b"]),
        (2, None, ["a,b,c,d"] * 2),
    ],
)
def test_each_slot_has_its_own_devices(monkeypatch, slots, per_job, expected):
    monkeypatch.setenv("EBBTIDE_RESOURCES", json.dumps({"gpu": list("abcd")}))
    found = variables_by_slot(slots, {"gpu": {"amount": 4, "per_job": per_job}})
    assert [each["CUDA_VISIBLE_DEVICES"] for each in found] == expected


def test_in_a_container_the_gpus_are_numbered_from_0(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    resources = {"gpu": {"amount": 2, "per_job": 1}, "licence": {"amount": 2, "per_job": 1}}
    assert [each["CUDA_VISIBLE_DEVICES"] for each in variables_by_slot(2, resources)] == ["0", "1"]
