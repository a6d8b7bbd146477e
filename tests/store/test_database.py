import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import event

from ebbtide.model.errors import NotFound
from ebbtide.model.signal import Event
from ebbtide.store.database import Database, StoreError
from ebbtide.store.state import SavedHold, Store


def committed_events(location):
    connect = psycopg.connect if isinstance(location, str) else sqlite3.connect
    with closing(connect(location)) as connection:
        return dict(connection.execute("SELECT name, value FROM events").fetchall())


async def test_a_write_is_committed_when_it_returns(store, location):
    await store.save_event("a", Event(1, 0))
    assert committed_events(location) == {"a": 1}


async def test_writes_that_wait_together_share_a_commit_and_keep_their_order(store, location):
    commits = []
    event.listen(await store.database.run(lambda db: db.engine), "commit", commits.append)
    await asyncio.gather(*(store.save_event("a", Event(value, 0)) for value in range(100)))
    assert (len(commits), committed_events(location)) == (1, {"a": 99})


async def test_a_write_that_nobody_waits_for_is_committed_by_closing(location):
    store = Store(await Database.open(location))
    store.save_event("a", Event(1, 0))
    store.save_event("b", Event(2, 0)).cancel()
    await store.database.close()
    assert committed_events(location) == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    "bad",
    [
        lambda store: store.save_event("bad", Event(None, 0)),
        lambda store: store.save_pool("bad", object()),
        lambda store: store.save_pool("bad", "\udcff"),
        lambda store: store.save_hold("p", "w", SavedHold("h", "x", 0, 2**80)),
        lambda store: store.records("owner").save({"key": object()}),
    ],
    ids=["null", "unbindable", "surrogate", "overflow", "not json"],
)
async def test_one_bad_write_fails_alone_and_is_no_outage(store, location, bad):
    good, failing = store.save_event("a", Event(1, 0)), bad(store)
    await asyncio.gather(good, store.save_event("b", Event(2, 0)))
    with pytest.raises(StoreError):
        await failing
    assert committed_events(location) == {"a": 1, "b": 2}
    await asyncio.gather(bad(store), return_exceptions=True)
    assert store.database.failure is None


async def test_an_operation_that_refuses_is_undone_and_keeps_its_error(store, location):
    def refuse(db):
        db.exec_driver_sql("INSERT INTO events VALUES ('half', 1, 0)")
        raise NotFound("no such thing")

    refused = store.database.run(refuse)
    await store.save_event("a", Event(1, 0))
    with pytest.raises(NotFound):
        await refused
    assert committed_events(location) == {"a": 1}


async def test_an_outage_is_logged_once_and_ends_by_itself(path, caplog):
    store = Store(await Database.open(path))
    await store.database.run(lambda db: db.exec_driver_sql("PRAGMA busy_timeout = 0").all())
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(3):
            with pytest.raises(StoreError, match="locked"):
                await store.save_event("a", Event(1, 0))
    assert store.database.failure == "the store failed: database is locked"
    assert caplog.text.count("database is locked") == 1
    await store.save_event("b", Event(2, 0))
    assert (store.database.failure, committed_events(path)) == (None, {"b": 2})
    await store.database.close()


async def test_a_store_without_a_file_or_a_thread_works():
    store = Store(await Database.open(None, threaded=False))
    await store.save_event("a", Event(1, 2))
    assert await store.load_events() == {"a": Event(1, 2)}
    await store.database.close()
