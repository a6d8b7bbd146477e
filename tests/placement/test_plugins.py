"""Plugins of other packages, found through their entry points."""

import json
import tomllib
from pathlib import Path
from typing import ClassVar

import pytest
from click.testing import CliRunner
from pydantic import ValidationError

from ebbtide.cli.place import place
from ebbtide.model import plugins as registry
from ebbtide.model.errors import EbbtideError, NotReady
from ebbtide.placement import DeschedulerPolicy, Plugin, Role
from ebbtide.placement.interface import PLUGINS
from tests.placement.pools import Pool, policy, worker, workers

EXAMPLE = Path(__file__).parents[2] / "examples/placement-plugin"
AVOID_SPOT = {"name": "AvoidNodeLabel", "args": {"label": "lifecycle", "value": "spot"}}


class Scripted(Plugin):
    roles = frozenset(Role)
    answers: ClassVar[list] = []

    def cost(self, workers, tenants):
        return self.answers[0](workers)

    mask = cost


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch):
    """What pip would leave behind for the example, with two more entry points."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    points = project["entry-points"]["ebbtide.placement"]
    points |= {"Scripted": f"{__name__}:Scripted", "Broken": "no_such_module:Broken"}
    info = tmp_path / "ebbtide_node_label-0.1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    lines = [f"{name} = {target}" for name, target in points.items()]
    (info / "entry_points.txt").write_text("\n".join(["[ebbtide.placement]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.setattr(PLUGINS, "_loaded", {})
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()


def test_the_example_does_what_its_readme_says():
    result = CliRunner().invoke(place, [str(EXAMPLE / "pool.yaml")], catch_exceptions=False)
    placed = json.loads(result.stdout)["placed"]
    assert placed == {"orders": {"w-1": 4, "w-0": 1}, "backfill": {"w-0": 2}}


def test_a_predicate_empties_a_worker_that_comes_to_fail_it():
    pool = Pool([worker(0), worker(1, capacity=1)], policy(predicates=[AVOID_SPOT]))
    pool.want("t", 2).plan()
    pool.set(worker(0, labels={"lifecycle": "spot"}))
    plan = pool.planner.plan()
    assert plan.changed == {"t": {"w1": 1}}
    reason = plan.pending["t"].reason
    assert reason == "every worker that passes the predicates (AvoidNodeLabel) is full"


def test_a_plugins_own_arguments_are_checked_at_load():
    with pytest.raises(ValidationError, match="needs the argument 'label'"):
        policy("AvoidNodeLabel")


def test_a_broken_plugin_is_an_error_only_where_it_is_named():
    with pytest.raises(ValidationError, match="plugin 'Broken' fails to load"):
        policy("Broken")
    with pytest.raises(ValidationError, match="did you mean 'AvoidNodeLabel'"):
        policy("AvoidLabel")


@pytest.mark.parametrize("scale", [1e-300, 1, 1e308])
def test_only_a_weight_decides_how_much_a_cost_counts(scale):
    Scripted.answers[:] = [lambda table: (1 - table.ordinal) * scale]
    for weight, chosen in ((4, "w0"), (6, "w2")):
        priorities = (
            {"name": "Scripted", "weight": weight},
            {"name": "LowestOrdinalPriority", "weight": 5},
        )
        pool = Pool(workers("aaa"), policy(*priorities))
        assert pool.want("t", 1).plan().changed == {"t": {chosen: 1}}


def test_a_deschedulers_predicate_spares_a_worker_until_last():
    Scripted.answers[:] = [lambda table: table.name != "w1"]
    pool = Pool(workers("aa"), "pack", DeschedulerPolicy(predicates=["Scripted"]))
    assert pool.want("t", 1, {"w0": 2, "w1": 2}).plan().changed == {"t": {"w1": 1}}


@pytest.mark.parametrize(
    "answer",
    [
        lambda table: 1 / 0,
        lambda table: [1],
        lambda table: [float("nan")] * len(table),
        lambda table: table.ordinal.sort(),
    ],
)
def test_a_plugin_that_fails_is_named_and_the_plan_can_be_tried_again(answer):
    Scripted.answers[:] = [lambda table: table.ordinal]
    pool = Pool(workers("aa"), policy("Scripted"))
    pool.want("kept", 1).want("gone", 1).plan()
    Scripted.answers[:] = [answer]
    pool.lose("w0")
    pool.set(worker(2))
    pool.drop("gone")
    with pytest.raises(EbbtideError, match="placement plugin 'Scripted'"):
        pool.plan()
    with pytest.raises(NotReady):
        pool.planner.explain("kept")
    Scripted.answers[:] = [lambda table: -table.ordinal]
    assert pool.plan().changed == {"gone": {}, "kept": {"w2": 1}}
