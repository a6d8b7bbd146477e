"""Stages and forecasts, on graphs that are written out."""

import math

from ebbtide.kinds.dask.forecast import Graph, peaks
from ebbtide.kinds.dask.stages import TaskNode, profiles_by_task


def steps(*, merge=False, **sources):
    """Two tasks for each step. `a` reads partition by partition, `*a` all; `@x` is a profile."""
    graph = {}
    for name, text in sources.items():
        words = text.split()
        stage = frozenset(word[1:] for word in words if word[0] == "@")
        step = frozenset(word[1:] for word in words if word[0] == "!")
        for index in range(2):
            inputs = [(word, index) for word in words if word.isalpha()]
            inputs += [(word[1:], each) for word in words if word[0] == "*" for each in range(2)]
            graph[name, index] = TaskNode(inputs, stage, step)
    found = profiles_by_task(graph, merge=merge)
    return {name: "".join(sorted(found[name, 0])) for name in sources if found[name, 0]}


def test_a_stage_reaches_both_ways_and_stops_at_a_regrouping():
    assert steps(a="", b="*a", c="b @x", d="c", e="*d", f="e") == {"b": "x", "c": "x", "d": "x"}


def test_a_step_is_an_exception_within_a_stage():
    assert steps(a="@x", b="a !y", c="b") == {"a": "x", "b": "y", "c": "x"}


def test_a_diamond_is_one_stage():
    assert steps(a="", b="a", c="a", d="b c @x") == dict.fromkeys("abcd", "x")


def test_a_step_that_others_need_stays_where_it_is():
    assert steps(a="", b="a @x", c="a") == {"b": "x"}
    assert steps(a="", b="a @x", c="a @y") == {"b": "x", "c": "y"}
    assert steps(a="", b="a @x", c="*a") == {"b": "x"}


def test_a_conflict_begins_where_the_profiles_meet_and_a_merge_covers_the_stage():
    chain = {"a": "", "b": "a @x", "c": "b @y", "d": "c"}
    assert steps(**chain) == {"a": "x", "b": "x", "c": "xy", "d": "xy"}
    assert steps(**chain, merge=True) == dict.fromkeys("abcd", "xy")
    assert steps(a="@x", b="@y", c="a b")["c"] == "xy"
    assert steps(a="@x", b="*a @y") == {"a": "x", "b": "y"}


def test_a_union_of_two_profiles_is_a_conflict_as_in_spark():
    x, y = frozenset("x"), frozenset("y")
    graph = {("a", 0): TaskNode(stage=x), ("b", 0): TaskNode(stage=y)}
    graph |= {("both", 0): TaskNode([("a", 0)]), ("both", 1): TaskNode([("b", 0)])}
    assert profiles_by_task(graph, merge=False)["both", 0] == {"x", "y"}


def test_delayed_tasks_regroup_where_two_meet():
    graph = {
        "load": TaskNode(),
        "score": TaskNode(["load"], stage=frozenset("x")),
        "other": TaskNode(),
        "sum": TaskNode(["score", "other"]),
    }
    found = profiles_by_task(graph, merge=False)
    assert [key for key in graph if found[key]] == ["load", "score"]


def due(seconds, horizon, slots=2):
    """Six CPU tasks, of which two run, then a barrier that takes no time, then four GPU tasks."""
    cpu, gpu = [f"cpu{n}" for n in range(6)], [f"gpu{n}" for n in range(4)]
    graph = Graph(
        running=cpu[:2],
        ready={"cpu": cpu[2:]},
        lane=lambda task: "gpu" if task in gpu else "cpu",
        priority=lambda task: (),
        missing=lambda task: 6 if task == "barrier" else 1,
        dependents=lambda task: ["barrier"] if task in cpu else gpu if task == "barrier" else [],
    )
    horizons = {"cpu": 60, "gpu": horizon}
    return peaks(graph, lambda task: seconds * (task in cpu), {"cpu": slots}, horizons)["gpu"]


def test_work_is_due_once_what_it_needs_ends_within_the_horizon():
    assert due(seconds=1, horizon=2.9) == 0
    assert due(seconds=1, horizon=3) == 4
    assert due(seconds=1, horizon=1, slots=6) == 4


def test_nothing_is_due_behind_tasks_of_unknown_length_or_without_workers():
    assert due(seconds=math.inf, horizon=60) == due(seconds=1, horizon=60, slots=0) == 0
