from functools import partial

from ebbtide.model.signal import Event
from ebbtide.model.worker import DrainCause, GroupId, SavedWorker, WorkerState
from ebbtide.store import removed
from ebbtide.store.database import Database
from ebbtide.store.state import DECISIONS_KEPT, PastDecision, SavedHold, Store
from tests.scaling.builders import draining, worker

HOLD = SavedHold("task", "thread-1", 5.0, 4321)


def fill(store, pool):
    store.save_pool(pool, f"pools: {pool}")
    store.save_workers(GroupId(pool, "default"), [worker("w1"), worker("w2")])
    store.save_hold(pool, "w1", HOLD)
    store.save_override(pool, 4)
    store.add_decision(pool, PastDecision("default", 1, 2, ["Because."]))


async def test_everything_survives_a_restart(location):
    store = Store(await Database.open(location))
    fill(store, "a")
    store.save_workers(GroupId("a", "default"), [draining("w1", since=7, ordered=8)])
    store.add_decision("a", PastDecision("default", 0, 1, ["The clock was set back."]))
    store.save_event("uploads", Event(2.5, 9))
    await store.database.close()

    store = Store(await Database.open(location))
    pool, events = (await store.load_pools())["a"], await store.load_events()
    assert await store.load_holds() == [("a", "w1", HOLD)]
    await store.database.close()
    assert (pool.source, pool.paused, pool.override) == ("pools: a", True, 4)
    assert pool.groups["default"].desired == 1
    assert pool.groups["default"].workers == {
        "w1": SavedWorker("w1", WorkerState.DRAINING, 7, DrainCause.SCALE_IN, 8),
        "w2": SavedWorker("w2", WorkerState.READY, 0, None, None),
    }
    assert events == {"uploads": Event(2.5, 9)}


async def test_a_plain_pause_differs_from_a_count_of_zero_and_from_none(store):
    for pool, replicas in [("paused", None), ("zero", 0), ("resumed", 3)]:
        store.save_pool(pool, "")
        store.save_override(pool, replicas)
    store.forget_override("resumed")
    states = {name: (p.paused, p.override) for name, p in (await store.load_pools()).items()}
    assert states == {"paused": (True, None), "zero": (True, 0), "resumed": (False, None)}


async def test_a_hold_is_dropped_only_for_its_own_holder(store):
    fill(store, "a")
    store.save_hold("a", "w1", other := HOLD._replace(holder="thread-2"))
    store.forget_hold("a", "w1", HOLD.name, HOLD.holder)
    assert await store.load_holds() == [("a", "w1", other)]


async def test_forgetting_a_workers_holds_leaves_those_of_others(store):
    fill(store, "a")
    store.save_hold("a", "w2", HOLD)
    store.forget_holds([("a", "w1")])
    assert await store.load_holds() == [("a", "w2", HOLD)]


async def test_forgetting_a_pool_leaves_the_others(store):
    fill(store, "b")
    before = await store.load_pools()
    fill(store, "a")
    store.database.run(partial(removed.forget_live, names=["a"]))
    assert await store.load_pools() == before


async def test_the_notes_of_probes_go_and_return_with_their_pool(store):
    async def noted():
        return [await store.records(owner).load() for owner in owners]

    owners = ["pool/probes/probes/default", "pool/probes/probes/a/b", "pool/b/probes/default"]
    for owner in owners:
        await store.records(owner).save({"key": owner})
    before = await noted()
    pools = [removed.RemovedPool("probes", "workers", "", 0, 0, False, None, False)]
    await store.database.run(partial(removed.set_aside, pools=pools))
    assert await noted() == [{}, {}, before[2]]
    await store.database.run(partial(removed.restore, pools=pools))
    assert await noted() == before
    for step in (removed.set_aside, removed.forget, removed.restore):
        await store.database.run(partial(step, pools=pools))
    assert await noted() == [{}, {}, before[2]]


async def test_a_busy_group_keeps_its_latest_decisions_and_pushes_out_nobody_elses(store):
    store.add_decision("a", quiet := PastDecision("quiet", 0, 7, ["Once."]))
    store.add_decision("b", other := PastDecision("busy", 0, 8, []))
    for count in range(DECISIONS_KEPT + 30):
        store.add_decision("a", PastDecision("busy", count, count, []))
    *busy, oldest = await store.decisions("a", 1000)
    assert [each.desired for each in busy] == list(range(DECISIONS_KEPT + 29, 29, -1))
    assert (oldest, await store.decisions("b", 9)) == (quiet, [other])
    assert await store.decisions("a", 2) == busy[:2]
    store.forget_group(GroupId("a", "busy"))
    assert await store.decisions("a", 1000) == [quiet]


async def test_each_plugin_sees_only_its_own_records(store):
    ours, theirs = store.records("ours"), store.records("theirs")
    await theirs.save({"a": 0})
    await ours.save({"a": 1, "b": 2, "c": None})
    await ours.save({"b": {"list": [1, "ü"]}})
    await ours.delete(["a", "never there"])
    assert await ours.load() == {"b": {"list": [1, "ü"]}, "c": None}
    assert await theirs.load() == {"a": 0}
