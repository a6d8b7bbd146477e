"""Broken watches, and races between a watch and the replies to writes."""

import asyncio

import pytest

from ebbtide.kube import watch
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import PODS
from ebbtide.kube.selector import Selector
from tests.kube.objects import ignore, names, stored
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(watch, "FIRST_DELAY", 0.001)
    monkeypatch.setattr(watch, "SHORTEST", 600)
    monkeypatch.setattr(watch, "STABLE_AFTER", 600)


def versions(selection):
    return {key: int(item["metadata"]["resourceVersion"]) for key, item in selection.items.items()}


async def opened(fake, kube, *items, **options):
    """A selection that was listed at version 10, its watch, and every state that it has shown."""
    shown = []
    pods = kube.select(
        PODS, "n", Selector(), lambda: shown.append(versions(pods)), keep_deleted=True, **options
    )
    await fake.list(10, *items)
    stream = await fake.watch(10)
    await pods.synced()
    shown.clear()
    return pods, stream, shown


async def write(fake, coroutine, reply):
    task = asyncio.create_task(coroutine)
    (await fake.next()).reply(reply)
    await task


async def catch_up(pods, stream, version):
    await stream.event("ADDED", stored("end", version))
    await eventually(lambda: "end" in pods.items)


async def test_a_watch_that_ends_resumes_from_its_bookmark(fake, kube):
    pods, stream, shown = await opened(fake, kube)
    await stream.event("BOOKMARK", {"metadata": {"resourceVersion": "20"}})
    stream.end()
    stream = await fake.watch(20)
    assert (pods.in_sync, shown) == (True, [])
    stream.end()
    await eventually(lambda: "ended the watch at once" in (pods.problem or ""))


@pytest.mark.parametrize(
    "fault",
    [
        b'{"type": "ERROR", "object": {"code": 410, "message": "too old"}}\n',
        b'{"type": "ADDED", "object": {}}\n',
        b"<html>\n",
        "cut",
        "silence",
    ],
)
async def test_any_break_is_followed_by_a_list(fault, fake, kube, monkeypatch):
    monkeypatch.setattr(watch, "CLIENT_TIMEOUT", 0.5 if fault == "silence" else 60)
    pods, stream, _ = await opened(fake, kube, stored("a", 1), stored("b", 2), stored("c", 3))
    monkeypatch.setattr(watch, "CLIENT_TIMEOUT", 60)
    if fault == "cut":
        stream.cut()
    elif fault != "silence":
        await stream.send(fault)
    await eventually(lambda: pods.problem)
    assert (pods.in_sync, len(pods.items)) == (False, 3)

    await fake.list(30, stored("a", 1), stored("c", 25, uid="2"))
    await fake.watch(30)
    await eventually(lambda: pods.in_sync)
    assert (versions(pods), pods.problem) == ({"a": 1, "c": 25}, None)
    assert [item["metadata"]["uid"] for item in pods.take_deleted()] == ["b1", "c1"]


async def test_a_failed_list_deletes_nothing_and_is_logged_once(fake, kube, caplog):
    pods, stream, _ = await opened(fake, kube, stored("a", 1))
    stream.cut()
    (await fake.next()).reply({})
    (await fake.next()).reply({"metadata": {"resourceVersion": "20", "continue": "c"}, "items": []})
    (await fake.next()).reply({"message": "the token is too old"}, 410)
    assert "continue" not in (await fake.next()).query
    assert (pods.in_sync, versions(pods), pods.take_deleted()) == (False, {"a": 1}, [])
    assert len(caplog.messages) == 1


def test_retries_slow_down_and_refusals_start_afresh(monkeypatch):
    monkeypatch.setattr(watch, "FIRST_DELAY", 0.2)
    outage = watch._Outage()

    def delays(status):
        return [outage.record(KubeError("", status), "", False) for _ in range(20)]

    expired, away, refused = delays(410), delays(0), delays(403)
    assert expired[0] == 0 < expired[1]
    assert 2.5 <= min(away) < max(away) <= 5
    assert refused[0] <= 0.2 < 15 <= refused[-1] <= 30


async def test_a_line_of_several_megabytes(fake, kube):
    pods, stream, _ = await opened(fake, kube)
    await stream.event("ADDED", stored("a", 11, annotations={"k": "x" * 5_000_000}))
    await catch_up(pods, stream, 12)
    assert len(pods.items["a"]["metadata"]["annotations"]["k"]) == 5_000_000


async def test_older_events_do_not_undo_a_write(fake, kube):
    pods, stream, shown = await opened(fake, kube, stored("a", 9))
    await write(fake, kube.patch(PODS, "n", "a", {}), stored("a", 100))
    for version in (99, 100, 101):
        await stream.event("MODIFIED", stored("a", version))
    await catch_up(pods, stream, 102)
    assert [state["a"] for state in shown] == [100, 101, 101]


async def test_an_older_list_does_not_undo_writes(fake, kube):
    before = stored("patched", 1), stored("deleted", 2)
    pods, stream, _ = await opened(fake, kube, *before)
    stream.cut()
    listing = await fake.next()
    await write(fake, kube.patch(PODS, "n", "patched", {}), stored("patched", 21))
    await write(fake, kube.create(PODS, "n", {}), stored("created", 22))
    await write(fake, kube.delete(PODS, "n", "deleted", uid="deleted1"), {"kind": "Status"})
    listing.reply({"metadata": {"resourceVersion": "20"}, "items": before})
    stream = await fake.watch(20)
    await stream.event("MODIFIED", stored("deleted", 23))
    await catch_up(pods, stream, 24)
    assert versions(pods) == {"patched": 21, "created": 22, "end": 24}
    assert names(pods.take_deleted()) == ["deleted"]


async def test_a_late_reply_does_not_bring_an_object_back(fake, kube):
    pods, stream, _ = await opened(fake, kube)
    creating = asyncio.create_task(kube.create(PODS, "n", {}))
    call = await fake.next()
    await stream.event("ADDED", stored("a", 11))
    await stream.event("DELETED", stored("a", 12))
    await catch_up(pods, stream, 13)
    call.reply(stored("a", 11))
    await creating
    assert versions(pods) == {"end": 13}


async def test_the_end_of_an_object_spares_its_namesake(fake, kube):
    pods, stream, _ = await opened(fake, kube, stored("a", 1))
    await write(fake, kube.create(PODS, "n", {}), stored("a", 12, uid="2"))
    await write(fake, kube.delete(PODS, "n", "a", uid="a1"), {"kind": "Status"})
    await stream.event("DELETED", stored("a", 11))
    await catch_up(pods, stream, 13)
    assert versions(pods) == {"a": 12, "end": 13}
    assert [item["metadata"]["uid"] for item in pods.take_deleted()] == ["a1"]


async def test_a_write_outside_the_fields_is_left_out(fake, kube):
    pods, _, _ = await opened(fake, kube, fields="metadata.name=a")
    for version, name in enumerate("ab", 11):
        await write(fake, kube.create(PODS, "n", {}), stored(name, version))
    assert versions(pods) == {"a": 11}


async def test_a_cluster_restored_from_a_backup_is_believed(fake, kube):
    pods, stream, _ = await opened(fake, kube, stored("a", 9))
    await write(fake, kube.create(PODS, "n", {}), stored("b", 11))
    stream.cut()
    await fake.list(5, stored("a", 4))
    await fake.watch(5)
    assert versions(pods) == {"a": 4}


async def test_selections_share_one_watch_until_the_last_closes(fake, kube, caplog):
    first, stream, _ = await opened(fake, kube, stored("a", 1))
    calls = []
    second = kube.select(PODS, "n", Selector(), lambda: calls.append(1))
    broken = kube.select(PODS, "n", Selector(), lambda: 1 / 0)
    assert (second.in_sync, versions(second), calls) == (True, {"a": 1}, [])
    first.close()
    await catch_up(second, stream, 11)
    assert (len(calls), first.in_sync, broken.in_sync) == (2, False, True)
    assert "ZeroDivisionError" in caplog.text

    for each in (first, second, broken):
        each.close()
    await stream.done.wait()
    assert fake.calls.empty()
    await opened(fake, kube)


async def test_an_event_is_matched_against_few_of_many_selections(fake, kube, monkeypatch):
    def labels(number):
        return {"app": "shared", "pool": str(number)}

    pools = [kube.select(PODS, "n", Selector.of(labels(each)), ignore) for each in range(1000)]
    matches, calls = Selector.matches, []
    monkeypatch.setattr(Selector, "matches", lambda *args: calls.append(1) or matches(*args))
    await fake.list(10, stored("a", 1, labels=labels(500)))
    stream = await fake.watch(10)
    assert list(pools[500].items) == ["a"]
    await stream.event("MODIFIED", stored("a", 11, labels=labels(700)))
    await eventually(lambda: pools[700].items)
    assert not pools[500].items
    assert len(calls) < 10
