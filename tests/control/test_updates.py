"""Canaries and rollbacks, with the real loop on virtual time."""

import asyncio
import itertools
import json
import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from ebbtide.kinds.workers import plugin as workers_plugin
from ebbtide.model.errors import BadInput, CannotStart, EbbtideError
from ebbtide.model.worker import Outcomes

pytestmark = pytest.mark.looptime


class Programs:
    """Plays the workers' programs, which `run` names, and the traffic that they answer."""

    def __init__(self, world):
        self.world, self.runs, self.born = world, {}, {}
        self.crashes = lambda run, age: False
        self.fails = lambda run, age: False
        self.rate = 0
        self.answers, self.totals = Counter(), defaultdict(Outcomes)
        world.on_start = self._started

    @property
    def running(self):
        return sorted(self.runs[name] for name in self.world.fleet.instances)

    @property
    def failed(self):
        return sum(count for (_, is_failure), count in self.answers.items() if is_failure)

    async def play(self):
        turns, due = itertools.count(), 0.0
        while True:
            await asyncio.sleep(0.5)
            for name in list(self.world.fleet.instances):
                if self.crashes(*self._about(name)):
                    self.world.fleet.end(name, 3, "boom")
            ready = [
                w.name for w in self.world.pool.groups["default"].workers if w.state == "ready"
            ]
            count, due = divmod(due + self.rate / 2, 1)
            for _ in range(int(count) if ready else 0):
                self._answer(ready[next(turns) % len(ready)])

    def _answer(self, name):
        is_failure, (good, failed) = self.fails(*self._about(name)), self.totals[name]
        self.answers[self.runs[name], is_failure] += 1
        self.totals[name] = Outcomes(good + (not is_failure), failed + is_failure)
        self.world.fleet.changed()

    def _about(self, name):
        return self.runs[name], self.world.clock.now() - self.born[name]

    def _started(self, fleet, name):
        self.runs[name], self.born[name] = fleet.template.run, self.world.clock.now()


@pytest.fixture
async def begin(world, monkeypatch):
    """Starts a pool that runs `old`. With a rate, its kind counts outcomes as a service does."""
    programs, tasks = Programs(world), []

    class Counting(workers_plugin.QueueWorkers):
        def outcomes(self, group, worker):
            return programs.totals[worker]

    async def begin(settings="min_replicas: 3", rate=None):
        if rate is not None:
            monkeypatch.setattr(workers_plugin, "QueueWorkers", Counting)
        programs.rate = rate or 0
        programs.spec = lambda run, more="": world.spec(f"{settings}, {more}", run=run)
        programs.deploy = lambda run, more="": world.reload(programs.spec(run, more))
        await world.up(programs.spec("old"))
        tasks.append(asyncio.create_task(programs.play()))
        await world.wait(20)
        return programs

    yield begin
    for task in tasks:
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()


def state(world):
    update = world.status().update
    return update and update.state


ONE_WORKER = "min_replicas: 1, max_replicas: 1, max_surge: 0"


async def test_a_good_version_is_proved_on_traffic_then_rolled_out_and_watched(world, begin):
    programs = await begin(rate=2)
    await programs.deploy("new")
    await world.wait(28)
    assert (programs.running, state(world)) == (["new", "old", "old", "old"], "canary")
    assert "on trial beside 3 old workers, and has answered 14 requests" in await world.explain()
    await world.wait(10)
    assert (programs.running, state(world)) == (["new"] * 3, "watching")
    await world.wait(600)
    assert (state(world), world.status().problems, world.fleet.started) == (None, [], 6)


async def test_a_rolling_update_is_explained_once(world, begin):
    programs = await begin(ONE_WORKER)
    await world.hold("w1")
    await programs.deploy("new")
    await world.wait(5)
    explanation = await world.explain()
    assert state(world) == "rolling"
    assert "The update, which has 1 old worker left: w1." in explanation
    assert explanation.count("old worker") == 1


@pytest.mark.parametrize(
    ("rate", "more", "seconds"),
    [(0, "", 7), (100, "", 8), (2, "canary_time: 0s", 7), (None, "", 7)],
)
async def test_a_canary_waits_only_for_what_traffic_can_tell(world, begin, rate, more, seconds):
    programs = await begin(rate=rate)
    await programs.deploy("new", more)
    await world.wait(seconds)
    assert programs.running == ["new"] * 3


async def test_a_canary_that_vanishes_has_proved_nothing(world, begin):
    programs = await begin(rate=2)
    await programs.deploy("new")
    await world.wait(3)
    world.fleet.end("w4", None)
    await world.wait(15)
    assert programs.running == ["new", "old", "old", "old"]


async def test_canary_time_holds_the_roll_of_any_kind(world, begin):
    programs = await begin()
    await programs.deploy("new", "canary_time: 5m")
    await world.wait(299)
    assert programs.running == ["new", "old", "old", "old"]
    await world.wait(7)
    assert programs.running == ["new"] * 3


@pytest.mark.parametrize(
    ("settings", "breaks_at", "most_failures"),
    [("min_replicas: 3", 15, 8), ("min_replicas: 3", 120, 40), (ONE_WORKER, 15, 12)],
)
async def test_a_version_that_fails_requests_goes_back(
    world, begin, settings, breaks_at, most_failures
):
    programs = await begin(settings, rate=2)
    before = programs.running
    programs.fails = lambda run, age: run == "new" and age > breaks_at
    await programs.deploy("new")
    await world.wait(300)
    assert (programs.running, state(world)) == (before, "rolled_back")
    assert 0 < programs.failed <= most_failures
    [problem] = world.status().problems
    assert "was rolled back" in problem
    assert "because the new version failed" in problem


@pytest.mark.parametrize(
    ("old", "new", "end"), [(0.1, 0.1, "new"), (0.1, 0.3, "old"), (1, 0.3, "new")]
)
async def test_errors_count_only_beyond_those_of_the_old_version(world, begin, old, new, end):
    programs, dice = await begin(rate=20), random.Random(1)
    programs.fails = lambda run, age: dice.random() < {"old": old, "new": new}[run]
    await world.wait(30)
    await programs.deploy("new")
    await world.wait(200)
    assert programs.running == [end] * 3


@pytest.mark.parametrize(
    "settings", ["min_replicas: 3", "min_replicas: 3, max_surge: 0", ONE_WORKER]
)
@pytest.mark.parametrize("life", [0, 15])
async def test_a_version_that_crashes_goes_back(world, begin, settings, life):
    programs = await begin(settings)
    before = programs.running
    programs.crashes = lambda run, age: run == "new" and age > life
    await programs.deploy("new")
    await world.wait(30 + 12 * life)
    assert (programs.running, state(world)) == (before, "rolled_back")
    assert "kept failing (w" in world.status().update.message
    assert "exited with code 3: boom)" in world.status().update.message


async def test_a_pool_at_zero_updates_at_once_and_is_judged_when_it_next_runs(world, begin):
    programs = await begin("downscale_delay: 0")
    await world.load(1)
    await world.wait(5)
    await world.load(0)
    programs.crashes = lambda run, age: run == "new"
    await programs.deploy("new")
    await world.wait(700)
    assert (world.fleet.started, state(world)) == (1, "watching")
    await world.load(2)
    assert programs.running == ["new", "new"]
    await world.wait(30)
    assert (programs.running, state(world)) == (["old", "old"], "rolled_back")


@pytest.mark.parametrize("how", ["stuck", "restarts", "never ready", "refused"])
async def test_other_failures_to_start_go_back_too(world, begin, how):
    programs = await begin()
    fleet = world.fleet
    await programs.deploy("new")
    for second in range(850 if how == "never ready" else 100):
        is_new = fleet.template.run == "new"
        fleet.failure = CannotStart("no such file") if how == "refused" and is_new else None
        for name in [name for name in fleet.instances if programs.runs[name] == "new"]:
            now = world.clock.now()
            is_late = now - programs.born[name] > 400
            changes = {
                "stuck": {"is_stuck": True},
                "restarts": {"restarted_at": now} if second % 5 == 0 else {},
                "never ready": {"unhealthy": "not ready in time"} if is_late else {},
            }
            fleet.update(name, ready=False, **changes.get(how, {}))
            if how == "refused":
                fleet.end(name, 1)
        await world.wait(1)
    assert (programs.running, state(world)) == (["old"] * 3, "rolled_back")


@pytest.mark.parametrize("settings", ["min_replicas: 3", ONE_WORKER])
@pytest.mark.parametrize("harm", ["requests", "workers", "starts", "orders"])
@pytest.mark.parametrize(("after", "seconds"), [(0, 4), (60, 100)])
async def test_an_outage_causes_no_rollback(world, begin, settings, harm, after, seconds):
    programs = await begin(settings, rate=2)
    count, began = len(programs.running), world.clock.now() + after

    def is_out():
        return began <= world.clock.now() < began + seconds

    programs.fails = lambda run, age: harm == "requests" and is_out()
    programs.crashes = lambda run, age: (
        is_out() and (harm == "workers" or (harm == "starts" and age < 1))
    )
    world.fleet.failure = EbbtideError("down") if harm == "orders" else None
    await programs.deploy("new")
    await world.wait(after + seconds)
    world.fleet.failure = None
    await world.wait(120)
    assert (programs.running, state(world)) == (["new"] * count, "watching")


async def test_a_broken_version_goes_back_once_an_outage_has_stopped_hiding_it(world, begin):
    programs = await begin(rate=2)
    programs.fails = lambda run, age: True
    await programs.deploy("new")
    await world.wait(170)
    assert state(world) != "rolled_back"
    programs.fails = lambda run, age: run == "new"
    await world.wait(200)
    assert (programs.running, state(world)) == (["old"] * 3, "rolled_back")


async def test_a_version_that_crashed_at_first_and_then_worked_is_a_good_one(world):
    programs = Programs(world)
    await world.up(world.spec("min_replicas: 1", run="old"))
    for _ in range(10):  # The database is not up yet.
        for name in list(world.fleet.instances):
            world.fleet.end(name, 3)
        await world.wait(0.5)
    await world.wait(30)
    await world.reload(world.spec("min_replicas: 1", run="new"))
    await world.controller.pool_set.roll_back(world.pool)
    await world.wait(30)
    assert programs.running == ["old"]


async def test_a_roll_that_cannot_go_back_goes_on_once_the_crashes_have_ended(world, begin):
    programs = await begin(rate=2)
    programs.crashes = lambda run, age: run == "new"
    await programs.deploy("new", "rollback_window: 0s")
    await world.wait(20)
    assert state(world) == "failing"
    programs.crashes = lambda run, age: False
    await world.wait(300)
    assert (programs.running, state(world)) == (["new"] * 3, None)


async def test_a_lone_crash_long_after_an_outage_causes_no_rollback(world, begin):
    programs = await begin()
    programs.crashes = lambda run, age: run == "new"
    await programs.deploy("new")
    await world.wait(5)
    assert state(world) == "checking"
    programs.crashes = lambda run, age: False
    await world.wait(200)
    world.fleet.end(next(iter(world.fleet.instances)), 137)
    await world.wait(1500)
    assert programs.running == ["new"] * 3


@pytest.mark.parametrize(("new", "end"), [(0.3, "new"), (1, "old")])
async def test_workers_that_exit_when_done_may_fail_as_often_as_before(world, begin, new, end):
    programs, dice = await begin("min_replicas: 1"), random.Random(1)
    for turn in range(500):
        if turn == 100:
            await programs.deploy("new")
        for name in list(world.fleet.instances):
            odds = new if programs.runs[name] == "new" else 0.3
            world.fleet.end(name, int(dice.random() < odds))
        await world.wait(2)
    assert world.fleet.template.run == end


async def test_a_rollback_keeps_held_workers_and_the_written_limits(world, begin):
    programs = await begin("min_replicas: 1")
    await world.reload(world.spec("min_replicas: 1, drain_timeout: 1s", run="old"))
    await world.reload(world.spec("min_replicas: 2, rollback_window: 10s", run="new"))
    await world.wait(20)
    assert state(world) is None
    held = next(iter(world.fleet.instances))
    await world.hold(held)
    await world.controller.pool_set.roll_back(world.pool)
    await world.wait(60)
    assert (held in world.fleet.instances, world.status().desired) == (True, 2)
    await world.drop(held)
    await world.wait(5)
    assert programs.running == ["old", "old"]
    assert "because an operator asked for that" in world.status().update.message


async def test_a_rollback_restores_only_the_rules_that_find_holds(world):
    def spec(run):
        dials = [{"name": "jobs", "key": run, "probe": True}, {"name": "rate", "key": run}]
        return world.spec(run=run, dials=dials)

    await world.up(spec("old"))
    await world.reload(spec("new"))
    await world.controller.pool_set.roll_back(world.pool)
    assert [rule.key for rule in world.pool.spec.rules[1:]] == ["old", "new"]


async def test_a_rollback_outlasts_a_restart_and_ends_with_the_next_change(world, begin):
    programs = await begin()
    programs.crashes = lambda run, age: run == "new"
    await programs.deploy("new")
    await world.wait(5)
    assert state(world) == "checking"
    await world.up(programs.spec("new"))
    await world.wait(60)
    started = world.fleet.started
    await world.up(programs.spec("new"))
    await programs.deploy("new")
    await world.controller.pool_set.roll_back(world.pool)
    await world.wait(60)
    assert (state(world), world.fleet.started) == ("rolled_back", started)

    programs.crashes = lambda run, age: False
    await programs.deploy("new", "max_replicas: 7")
    await world.wait(10)
    assert (programs.running, state(world)) == (["new"] * 3, "watching")


async def test_the_last_good_version_is_the_last_that_worked(world, begin):
    programs = await begin()
    programs.crashes = lambda run, age: run.startswith("bad")
    for run, seconds in (("second", 10), ("bad1", 1), ("bad2", 60)):
        await programs.deploy(run)
        await world.wait(seconds)
    assert (programs.running, state(world)) == (["second"] * 3, "rolled_back")
    started = world.fleet.started
    await programs.deploy("second")
    assert (state(world), world.fleet.started) == (None, started)


async def test_a_window_of_zero_leaves_the_rollback_to_the_operator(world, begin):
    programs = await begin(rate=2)
    programs.fails = lambda run, age: run == "new"
    await programs.deploy("new", "rollback_window: 0s")
    await world.wait(200)
    assert (programs.running, state(world)) == (["new", "old", "old", "old"], "failing")


async def test_there_is_no_way_back_to_a_version_that_never_worked(world):
    await world.up(world.spec("min_replicas: 1", run="crash"))
    await world.wait(5)
    await world.reload(world.spec("min_replicas: 1, env: {A: b}", run="crash"))
    await world.wait(60)
    assert state(world) is None
    with pytest.raises(BadInput, match="no earlier version of it has worked"):
        await world.controller.pool_set.roll_back(world.pool)


async def test_someone_elses_template_is_not_rolled_back(world, monkeypatch):
    await world.up(world.spec("min_replicas: 1"))
    observe = world.fleet.observe
    monkeypatch.setattr(world.fleet, "observe", lambda: replace(observe(), revision=None))
    await world.reload(world.spec("min_replicas: 1, port: 81"))
    assert state(world) is None
    with pytest.raises(BadInput, match="kubectl rollout undo"):
        await world.controller.pool_set.roll_back(world.pool)


async def test_the_images_of_an_engines_groups_go_back_together(world, monkeypatch):
    async def restart(tag):
        monkeypatch.setenv("TAG", tag)
        pool = {"kind": "spark", "max_replicas": 2, "image": "cpu:${TAG}"}
        pool["profiles"] = {"gpu": {"image": "gpu:${TAG}"}}
        file = {"profiles": {"gpu": {"executor": {"cores": 2}}}, "pools": {"p": pool}}
        await world.run_file(json.dumps(file), restart=True)

    await restart("1")
    await restart("2")
    await world.controller.pool_set.roll_back(world.pool)
    await restart("2")
    images = {name: group.spec.template.image for name, group in world.pool.groups.items()}
    assert images == {"master": "cpu:1", "default": "cpu:1", "gpu": "gpu:1"}


async def test_variables_are_not_stored_and_an_image_still_goes_back(world, monkeypatch):
    async def restart(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        keys = 'min_replicas: 1, image: "app:${TAG}", env: {DB: "${DB}"}'
        await world.up(world.spec(keys))
        await world.wait(20)

    await restart(TAG="1", DB="first-secret")
    await restart(TAG="2", DB="second-secret")
    await world.controller.pool_set.roll_back(world.pool)
    await restart()
    assert (world.fleet.template.image, world.fleet.template.env) == (
        "app:1",
        {"DB": "second-secret"},
    )
    stored = await world.database.read(
        lambda db: [tuple(row) for row in db.exec_driver_sql("SELECT * FROM records")]
    )
    assert "${DB}" in json.dumps(stored)
    assert "-secret" not in json.dumps(stored)

    await restart(TAG="3")
    await restart(DB="third-secret")
    with pytest.raises(BadInput, match="have changed, and are not stored"):
        await world.controller.pool_set.roll_back(world.pool)
