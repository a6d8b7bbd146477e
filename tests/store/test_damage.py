"""A SQLite store that has been harmed, at rest or in use."""

import asyncio
import os
import shutil

import pytest

from ebbtide.model.errors import EbbtideError
from ebbtide.model.signal import Event
from ebbtide.store import database
from ebbtide.store.backup import back_up
from ebbtide.store.database import Database, StoreError
from ebbtide.store.state import Store
from tests.support.disks import SmallDisk
from tests.support.stores import files_of, sql
from tests.support.waiting import eventually

PAGE = 4096
BULK = {str(number): "x" * 1000 for number in range(100)}


async def opened(path):
    return Store(await Database.open(path))


@pytest.fixture
async def stopped(path):
    store = await opened(path)
    await store.records("bulk").save(BULK)
    await store.database.close()
    return path


@pytest.fixture
async def crashed(stopped, tmp_path):
    """What `kill -9` leaves: the last commits are in the log alone."""
    store = await opened(stopped)
    for name in "abc":
        await store.save_event(name, Event(1, 0))
    (left := tmp_path / "left").mkdir()
    for each in tmp_path.glob("state.db*"):
        shutil.copy(each, left)
    await store.database.close()
    return left / "state.db"


def beside(path, suffix):
    return path.with_name(f"{path.name}-{suffix}")


def overwrite(path, at, size=PAGE):
    with path.open("r+b") as file:
        file.seek(at, os.SEEK_SET if at >= 0 else os.SEEK_END)
        file.write(b"?" * size)


def shorten(path, by):
    os.truncate(path, path.stat().st_size - by)


async def assert_refused_untouched(path, cause):
    before = files_of(path)
    with pytest.raises(EbbtideError, match=rf"store .*state\.db: .*{cause}.*'ebbtide restore'"):
        await Database.open(path)
    assert files_of(path) == before
    with pytest.raises(EbbtideError, match=f"cannot be trusted: .*{cause}"):
        back_up(path, path.with_name("backup"))
    assert {name: each for name, each in files_of(path).items() if each or name in before} == before
    assert not path.with_name("backup").exists()


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: overwrite(path, 0, 16), "not a database"),
        (lambda path: overwrite(path, -10 * PAGE), "(damaged|malformed)"),
        (lambda path: shorten(path, 10 * PAGE), "malformed"),
        (lambda path: shorten(path, 10), "(cut short|damaged)"),
        (lambda path: os.truncate(path, 0), "it is empty"),
        (lambda path: path.unlink(), "it is missing"),
    ],
    ids=["header", "middle", "pages cut", "bytes cut", "empty", "missing"],
)
async def test_a_damaged_file_is_refused_untouched(stopped, harm, cause):
    harm(stopped)
    await assert_refused_untouched(stopped, cause)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: beside(path, "wal").unlink(), "latest commits are lost"),
        (lambda path: overwrite(beside(path, "wal"), 0, 16), "latest commits are lost"),
        (lambda path: overwrite(beside(path, "wal"), -5 * PAGE, 1), "latest commits are lost"),
        (lambda path: shorten(beside(path, "wal"), 1), "latest commits are lost"),
        (lambda path: overwrite(path, -10 * PAGE), "(damaged|malformed)"),
        (lambda path: (os.truncate(path, 0), beside(path, "count").unlink()), "it is empty"),
    ],
    ids=["no log", "log's header", "log's middle", "log cut", "middle", "only the log"],
)
async def test_so_is_one_whose_controller_was_killed(crashed, harm, cause):
    harm(crashed)
    await assert_refused_untouched(crashed, cause)


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: None,
        lambda path: beside(path, "shm").unlink(),
        lambda path: overwrite(beside(path, "shm"), 0),
        lambda path: overwrite(beside(path, "count"), 0, 11),
        lambda path: beside(path, "count").write_text("1"),
        lambda path: beside(path, "wal").write_bytes(beside(path, "wal").read_bytes() + b"?" * 999),
    ],
    ids=["nothing", "no index", "index", "count", "count not flushed", "half a commit"],
)
async def test_what_a_crash_or_a_power_cut_leaves_is_no_damage(crashed, harm):
    harm(crashed)
    store = await opened(crashed)
    assert (await store.load_events()).keys() == set("abc")
    await store.database.close()


async def test_the_operator_may_go_on_without_the_lost_commits(crashed):
    shorten(beside(crashed, "wal"), 1)
    with pytest.raises(EbbtideError, match=r"delete state\.db-count to go on without them"):
        await Database.open(crashed)
    beside(crashed, "count").unlink()
    store = await opened(crashed)
    assert (await store.load_events()).keys() == set("ab")
    await store.database.close()


async def test_the_count_of_commits_may_wrap(stopped):
    sql(stopped, f"PRAGMA user_version = {2**31 - 1}")
    beside(stopped, "count").unlink()
    older = stopped.read_bytes()
    store = await opened(stopped)
    await store.save_event("a", Event(1, 0))
    await store.database.close()
    await (await Database.open(stopped)).close()
    stopped.write_bytes(older)
    await assert_refused_untouched(stopped, "latest commits are lost")


async def test_a_newer_format_that_is_only_in_the_log_is_refused_untouched(crashed, tmp_path):
    newer = await Database.open(crashed)
    await newer.run(lambda db: db.exec_driver_sql("UPDATE ebbtide_version SET version_num = '9'"))
    path = shutil.copytree(crashed.parent, tmp_path / "newer") / "state.db"
    await newer.close()
    before = files_of(path)
    with pytest.raises(EbbtideError, match="newer Ebbtide"):
        await Database.open(path)
    assert files_of(path) == before


async def test_damage_that_is_met_in_use_ends_all_writing(stopped):
    store = await opened(stopped)
    await store.save_event("a", Event(1, 0))
    overwrite(stopped, -10 * PAGE)
    before = files_of(stopped)
    with pytest.raises(StoreError, match=r"malformed.*'ebbtide restore'"):
        await store.records("bulk").load()
    with pytest.raises(StoreError, match=r"malformed.*'ebbtide restore'"):
        await store.save_event("b", Event(1, 0))
    assert "malformed" in store.database.failure
    await store.database.close()
    assert files_of(stopped) == before


@pytest.mark.parametrize("name", ["state.db", "state.db-wal"])
async def test_nothing_is_acknowledged_into_a_file_that_has_been_removed(stopped, name):
    store = await opened(stopped)
    await store.save_event("a", Event(1, 0))
    stopped.with_name(name).unlink()
    with pytest.raises(StoreError, match=f"{name} has been removed or replaced"):
        await store.save_event("b", Event(1, 0))
    await store.database.close()
    if name == "state.db":
        await assert_refused_untouched(stopped, "it is missing")
    else:  # A clean stop still has the log open, and saves it.
        assert sql(stopped, "SELECT name FROM events") == [("a",)]


async def test_a_full_disk_is_a_failure_until_it_has_room_again(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(database, "PROBE_INTERVAL", 0.01)
    with SmallDisk(tmp_path / "disk") as disk:
        store = await opened(disk.path / "state.db")
        await store.save_event("a", Event(1, 0))
        disk.fill()
        for _ in range(3):
            with pytest.raises(StoreError, match=f"full; free some space .* {disk.path}$"):
                await store.records("bulk").save(BULK)
            assert (await store.load_events()).keys() == {"a"}
            assert store.database.failure  # Although it can be read.
        assert caplog.text.count("the store failed") == 1
        with pytest.raises(EbbtideError, match=r"cannot back up .*(full|No space)"):
            await asyncio.to_thread(back_up, disk.path / "state.db", disk.path / "backup")
        disk.free()
        await eventually(lambda: store.database.failure is None)  # Although nobody writes.
        assert await store.records("bulk").load() == {}
        await store.database.close()
        assert {each.name for each in disk.path.iterdir()} == {"state.db", "state.db-count"}


async def test_a_full_disk_answers_a_read_that_waited_with_writes(tmp_path):
    with SmallDisk(tmp_path / "disk") as disk:
        store = await opened(disk.path / "state.db")
        await store.save_event("a", Event(1, 0))
        disk.fill()
        queued = store.save_event("b", Event(2, 0)), store.load_events()
        small, read, large = await asyncio.gather(
            *queued, store.records("bulk").save(BULK), return_exceptions=True
        )
        assert read == {"a": Event(1, 0)}
        assert isinstance(small, StoreError) and isinstance(large, StoreError)
        await store.database.close()
