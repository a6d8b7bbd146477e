import random

import pytest

from ebbtide.control import declared
from ebbtide.model.errors import BadInput, Draining, EbbtideError

pytestmark = pytest.mark.looptime

AT_ONCE = "downscale_delay: 0"
PROBED = [{"key": "queue", "probe": True}]


async def test_idle_workers_go_first_and_a_busy_one_may_take_for_ever(world):
    await world.up(world.spec(AT_ONCE))
    await world.load(4)
    await world.hold("w3")
    await world.hold("w4")
    await world.load(2)
    assert world.states() == {"w3": "ready", "w4": "ready"}
    await world.load(0)
    await world.wait(7 * 86400)
    assert world.states() == {"w3": "draining", "w4": "draining"}
    assert "w3 to finish: it holds work (for 7d)" in await world.explain()
    await world.drop("w3")
    assert world.states() == {"w4": "draining"}


async def test_a_draining_worker_gets_no_new_hold_unless_the_work_has_begun(world):
    await world.up(world.spec(AT_ONCE))
    await world.load(1)
    await world.hold("w1", "a")
    await world.load(0)
    with pytest.raises(Draining):
        await world.hold("w1", "b")
    await world.hold("w1", "a")
    await world.hold("w1", "c", running=True)
    assert world.status().workers[0].holds == ["a", "c"]


async def test_a_worker_that_was_not_signalled_goes_back_to_work(world):
    await world.up(world.spec(AT_ONCE))
    await world.load(1)
    await world.hold("w1")
    await world.load(0)
    await world.load(1)
    await world.hold("w1", "more")
    assert (world.states(), world.fleet.started) == ({"w1": "ready"}, 1)


async def test_holders_of_one_name_are_kept_apart(world):
    await world.up(world.spec(AT_ONCE))
    await world.load(1)
    await world.hold("w1", holder="a")
    await world.hold("w1", holder="b")
    await world.load(0)
    await world.drop("w1", holder="a")
    assert world.fleet.signals == []
    with pytest.raises(BadInput, match="already dropped"):
        await world.hold("w1", holder="a", running=True)
    await world.drop("w1", holder="b")
    assert world.states() == {}


async def test_a_worker_has_a_limited_number_of_holds(world, monkeypatch):
    monkeypatch.setattr(declared, "MAX_HOLDS", 1)
    await world.up(world.spec("min_replicas: 1"))
    await world.hold("w1", "a")
    with pytest.raises(BadInput, match="the most allowed"):
        await world.hold("w1", "b")


async def test_a_hold_goes_with_its_process_but_only_if_that_could_be_seen(world):
    await world.up(world.spec("min_replicas: 1"))
    world.processes[7] = "w1"
    await world.hold("w1", "seen", pid=7)
    await world.hold("w1", "unseen", pid=8)
    del world.processes[7]
    await world.wait(3)
    assert world.status().workers[0].holds == ["unseen"]


async def test_the_timeouts_run_one_after_the_other(world):
    await world.up(world.spec(f"{AT_ONCE}, drain_timeout: 1h", run="stubborn"))
    await world.load(1)
    await world.hold("w1")
    await world.load(0)
    await world.wait(3599)
    assert world.fleet.signals == []
    await world.wait(299)
    assert world.fleet.signals == [("TERM", "w1")]
    await world.wait(2)
    assert world.fleet.signals == [("TERM", "w1"), ("KILL", "w1")]


async def test_a_lowered_maximum_evicts_nobody_who_has_a_hold(world):
    await world.up(world.spec())
    await world.load(3)
    for worker in world.states():
        await world.hold(worker)
    await world.reload(world.spec("max_replicas: 1"))
    await world.wait(3600)
    assert (world.status().desired, world.fleet.signals) == (1, [])


async def test_an_operator_can_drain_one_worker_and_force_it(world):
    await world.up(world.spec("min_replicas: 1"))
    await world.hold("w1")
    await world.pool.drain("w1", force=False)
    await world.wait(60)
    assert world.states() == {"w1": "draining", "w2": "ready"}
    await world.pool.drain("w1", force=True)
    await world.wait(0)
    assert world.states() == {"w2": "ready"}


async def test_running_work_finishes_on_the_old_command(world):
    await world.up(world.spec("min_replicas: 2"))
    await world.hold("w2")
    await world.reload(world.spec("min_replicas: 2", run="newer"))
    await world.wait(3600)
    assert world.states() == {"w2": "draining", "w3": "ready", "w4": "ready"}
    assert world.status().desired == 2
    await world.drop("w2")
    assert set(world.states()) == {"w3", "w4"}


async def test_a_broken_new_command_never_takes_the_old_workers_down(world):
    await world.up(world.spec("min_replicas: 2"))
    await world.reload(world.spec("min_replicas: 2", run="crash"))
    await world.wait(3600)
    assert world.states() == {"w1": "ready", "w2": "ready"}


async def test_work_in_progress_can_be_added_to_a_source_that_hides_it(world):
    world.dials["queue"] = 1
    await world.up(world.spec(dials=[{"key": "queue", "add_holds": True}]))
    world.dials["queue"] = 0
    await world.wait(1)
    await world.hold("w1")
    await world.wait(3600)
    assert world.states() == {"w1": "ready"}
    world.dials["queue"] = 1
    await world.wait(1)
    assert len(world.states()) == 2


async def test_a_failed_poll_is_not_counted_as_more_work(world):
    world.dials["queue"], world.busy = 1, OSError("refused")
    await world.up(world.spec(dials=[{**PROBED[0], "add_holds": True}]))
    await world.wait(60)
    assert world.fleet.started == 1


async def test_a_polled_worker_is_signalled_only_after_a_new_poll_shows_it_idle(world):
    await world.up(world.spec(AT_ONCE, dials=[{**PROBED[0], "interval": 60}]))
    await world.load(1)
    await world.wait(5)
    world.busy = {"w1"}  # since the last poll
    await world.load(0)
    await world.wait(600)
    assert world.fleet.signals == []
    world.busy = set()
    await world.wait(1)
    assert world.fleet.signals == [("TERM", "w1")]


async def test_a_poll_that_began_before_the_drain_does_not_count(world):
    world.poll_time = 3
    await world.up(world.spec(AT_ONCE, dials=PROBED))
    await world.load(1)
    await world.wait(4)
    world.busy = {"w1"}
    await world.load(0)
    await world.wait(60)
    assert world.fleet.signals == []


@pytest.mark.parametrize("answer", [OSError("refused"), "hang"])
async def test_a_failed_poll_counts_as_held(world, answer):
    await world.up(world.spec(AT_ONCE, dials=PROBED))
    await world.load(1)
    world.busy = answer
    await world.load(0)
    await world.wait(600)
    assert world.fleet.signals == []
    assert "the poll failed, which counts as busy" in await world.explain()


@pytest.mark.parametrize(
    ("settings", "graceful"), [(AT_ONCE, True), (f"{AT_ONCE}, finishes_on_sigterm: true", False)]
)
async def test_one_that_finishes_on_sigterm_gets_it_once_and_all_its_time(
    world, settings, graceful
):
    await world.up(
        world.spec(settings, run="stubborn", dials=[{**PROBED[0], "graceful": graceful}])
    )
    world.busy = {"w1"}
    await world.load(1)
    await world.load(0)
    assert world.fleet.signals == [("TERM", "w1")]
    await world.wait(1000)
    world.busy = set()
    await world.wait(299)
    assert world.fleet.signals == [("TERM", "w1")]
    await world.wait(3)
    assert world.states() == {}


@pytest.mark.parametrize("graceful", ["true", "false"])
async def test_a_worker_that_is_not_known_to_be_idle_is_listed_and_not_killed(world, graceful):
    await world.up(world.spec(f"{AT_ONCE}, finishes_on_sigterm: {graceful}", run="stubborn"))
    await world.load(1)
    await world.load(0)
    await world.wait(299)
    assert world.status().problems == []
    await world.wait(7 * 86400)
    assert world.fleet.signals == [("TERM", "w1")]
    [problem] = world.status().problems
    assert "w1 still runs 5m after its stop signal" in problem and "drain --force" in problem
    await world.pool.drain("w1", force=True)
    await world.wait(0)
    assert world.states() == {}


@pytest.mark.parametrize("limit", ["stop_timeout: 5m", "drain_timeout: 1m"])
async def test_a_timeout_that_the_user_wrote_applies_to_any_worker(world, limit):
    await world.up(world.spec(f"{AT_ONCE}, {limit}", run="stubborn"))
    await world.load(1)
    await world.load(0)
    await world.wait(301)
    assert world.fleet.signals == [("TERM", "w1"), ("KILL", "w1")]


async def test_a_worker_that_finishes_on_sigterm_gets_it_under_a_declared_hold(world):
    keys = f"{AT_ONCE}, finishes_on_sigterm: true, stop_timeout: 1s"
    await world.up(world.spec(keys, run="stubborn"))
    await world.load(1)
    await world.hold("w1")
    await world.load(0)
    await world.wait(3600)
    assert world.fleet.signals == [("TERM", "w1")]
    await world.drop("w1")
    await world.wait(2)
    assert world.states() == {}


async def test_an_old_worker_is_not_signalled_on_the_word_of_a_new_version(world):
    await world.up(world.spec("min_replicas: 1"))
    await world.hold("w1")
    await world.reload(world.spec("min_replicas: 1, finishes_on_sigterm: true", run="newer"))
    await world.wait(600)
    assert (world.states()["w1"], world.fleet.signals) == ("draining", [])


@pytest.mark.parametrize(("running", "signals"), [(True, [("TERM", "w1")]), (False, [])])
async def test_a_graceful_framework_is_signalled_under_its_own_tasks_only(world, running, signals):
    await world.up(world.spec(AT_ONCE, run="stubborn", dials=[{**PROBED[0], "graceful": True}]))
    await world.load(1)
    await world.hold("w1", running=running)
    await world.load(0)
    await world.wait(600)
    assert world.fleet.signals == signals


async def test_a_frameworks_worker_is_not_signalled_between_two_tasks(world):
    await world.up(world.spec(AT_ONCE))
    await world.load(1)
    await world.hold("w1", holder="0", running=True)
    await world.load(0)
    for task in range(10):
        await world.wait(10)
        await world.drop("w1", holder=str(task))
        await world.wait(0.5)
        await world.hold("w1", holder=str(task + 1), running=True)
    assert world.fleet.signals == []
    assert "keeps taking tasks while it drains" in world.status().problems[0]
    await world.drop("w1", holder="10")
    await world.wait(1)
    assert world.fleet.signals == [("TERM", "w1")]


@pytest.mark.parametrize("gap", ["outage", "refused hold"])
async def test_after_the_backend_failed_workers_have_time_to_declare_their_holds(world, gap):
    await world.up(world.spec(AT_ONCE))
    await world.load(2)
    if gap == "outage":
        world.fleet.synced, world.fleet.view = False, {"problems": ["cannot watch pods"]}
        world.fleet.changed()
        await world.wait(60)
    world.fleet.synced = True
    world.fleet.view = {"refused_hold_at": world.clock.now()} if gap != "outage" else {}
    await world.load(1)
    await world.wait(9)
    await world.hold("w2", running=True)
    assert world.fleet.signals == []
    await world.wait(1)
    assert world.states() == {"w2": "ready"}


@pytest.mark.parametrize("graceful", [True, False])
async def test_a_failed_stop_is_repeated_unless_a_hold_forbids_it(world, graceful):
    await world.up(world.spec(f"{AT_ONCE}, finishes_on_sigterm: {graceful}", run="stubborn"))
    await world.load(1)
    world.fleet.failure = EbbtideError("not now")
    await world.load(0)
    await world.hold("w1", running=True)
    world.fleet.failure = None
    await world.wait(60)
    assert world.fleet.signals == [("TERM", "w1")] * graceful


async def test_old_workers_keep_their_probe_through_an_update(world):
    await world.up(world.spec("min_replicas: 1", dials=PROBED))
    world.busy = {"w1"}
    await world.reload(world.spec("min_replicas: 1", run="newer"))
    await world.wait(600)
    assert world.states() == {"w1": "draining", "w2": "ready"}
    world.busy = set()
    await world.wait(2)
    assert world.states() == {"w2": "ready"}


@pytest.mark.parametrize("seed", range(20))
async def test_whatever_happens_no_held_worker_is_signalled(world, seed):
    chance, held = random.Random(seed), set()

    def spec():
        delay, most = chance.choice([0, 5]), chance.randint(1, 6)
        run = chance.choice(["work", "newer", "stubborn"])
        return world.spec(
            f"downscale_delay: {delay}, max_replicas: {most}, stop_timeout: 5m", run=run
        )

    await world.up(spec())
    for _ in range(150):
        step = chance.random()
        worker = chance.choice(list(world.fleet.instances) or [None])
        signalled = len(world.fleet.signals)
        if step < 0.25:
            await world.load(chance.randint(0, 8))
        elif step < 0.55 and worker and world.states()[worker] != "draining":
            await world.hold(worker)
            held.add(worker)
        elif step < 0.75 and worker:
            held.discard(worker)
            await world.drop(worker)
        elif step < 0.8 and worker:
            world.fleet.end(worker, 1)
        elif step < 0.9:
            await chance.choice([world.up, world.reload])(spec())
        await world.wait(chance.choice([0, 0, 1, 20, 400]))
        assert not held & {name for _, name in world.fleet.signals[signalled:]}

    for worker in held & set(world.states()):
        await world.drop(worker)
    await world.load(0)
    await world.wait(400)
    assert world.states() == {}
