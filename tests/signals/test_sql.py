"""The `sql` rule, against PostgreSQL and SQLite."""

import asyncio
import contextlib
import os
import signal
import sqlite3
import threading

import psycopg
import pytest

from ebbtide.model.reading import Value
from ebbtide.signals._common.blocking import OneThread
from tests.signals.scaling import scaled
from tests.signals.sources import error_in, imported, reading_of, signal_of
from tests.support.servers import Postgres
from tests.support.waiting import TIMEOUT, eventually

pytestmark = pytest.mark.xdist_group("sql_rule")

BACKLOG = "SELECT count(*) FROM jobs WHERE state LIKE '%ing';"
JOBS = "CREATE TABLE jobs (state text); INSERT INTO jobs VALUES ('waiting'), ('running'), ('done')"


@pytest.fixture(scope="module")
def server():
    """Not the shared one, because it is stopped."""
    with Postgres() as server:
        yield server


class OnPostgres:
    outage = "Connection refused"

    def __init__(self, server):
        self.url, self.stop, self.start = server.new_store(), server.stop, server.start

    def run(self, script):
        with psycopg.connect(self.url) as connection:
            connection.execute(script)


class OnSqlite:
    outage = "there is no file"
    url = "sqlite:///my #jobs?.db"

    def __init__(self, directory):
        self._path, self._away = directory / "my #jobs?.db", directory / "away"

    def run(self, script):
        with contextlib.closing(sqlite3.connect(self._path)) as connection:
            connection.executescript(script)

    def stop(self):
        self._path.rename(self._away)

    def start(self):
        assert not self._path.exists()
        self._away.rename(self._path)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def database(request, tmp_path):
    is_file = request.param == "sqlite"
    database = OnSqlite(tmp_path) if is_file else OnPostgres(request.getfixturevalue("server"))
    database.run(JOBS)
    return database


@pytest.fixture
def read(tmp_path):
    return lambda url, query, **keys: reading_of(
        tmp_path, {"type": "sql", "url": url, "query": query, **keys}
    )


async def test_it_scales_a_pool_and_keeps_it_through_an_outage(database, tmp_path):
    rule = {"type": "sql", "url": database.url, "query": BACKLOG, "target": 1, "interval": "50ms"}
    async with scaled(tmp_path, rule) as pool:
        await pool.reaches(2)
        database.stop()
        await pool.keeps(2, database.outage)
        database.start()
        database.run("DELETE FROM jobs WHERE state = 'waiting'")
        await pool.reaches(1)


async def test_only_one_number_is_a_value(database, read):
    for query, value in [("SELECT 1.5", 1.5), ("SELECT '7' -- text", 7), ("VALUES (0)", 0)]:
        assert await read(database.url, query) == Value(value)
    for query, cause in [
        ("SELECT 1 WHERE 1 = 0", "no row"),
        ("SELECT max(1) WHERE 1 = 0", "NULL"),
        ("SELECT 1, 2", "2 columns"),
        ("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n", "several"),
        ("SELECT min(state) FROM jobs", "text, not a number"),
        ("SELECT count(*) FROM job", "job"),
    ]:
        assert cause in (await read(database.url, query)).cause


async def test_nothing_can_be_written(database, read, tmp_path):
    before = set(tmp_path.iterdir())
    for query in [
        "DELETE FROM jobs RETURNING 1",
        "WITH gone AS (DELETE FROM jobs RETURNING 1) SELECT count(*) FROM gone",
        "SELECT 1; COMMIT; DELETE FROM jobs",
        f"VACUUM INTO '{tmp_path}/copy'",
        f"ATTACH '{tmp_path}/other' AS other",
        "PRAGMA soft_heap_limit = 0",
    ]:
        assert "the query failed" in (await read(database.url, query)).cause
    assert await read(database.url, BACKLOG) == Value(2)
    assert set(tmp_path.iterdir()) == before


async def test_nor_can_a_function_write(server, read):
    database = OnPostgres(server)
    database.run(
        f"{JOBS}; CREATE FUNCTION f() RETURNS int AS 'DELETE FROM jobs; SELECT 1' LANGUAGE sql"
    )
    assert "read-only transaction" in (await read(database.url, "SELECT f()")).cause


async def test_the_database_ends_a_query_that_takes_too_long(database, read):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) FROM n"
    cause = (await read(database.url, endless, timeout="100ms")).cause
    assert "statement timeout" in cause or "took more than 90ms" in cause


async def test_sqlite_is_read_while_it_is_written(tmp_path, read):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as writer:
        writer.executescript(f"PRAGMA journal_mode = WAL; {JOBS}; BEGIN; DELETE FROM jobs")
        assert await read(f"sqlite:///{tmp_path}/a.db", BACKLOG) == Value(2)
    assert await read("sqlite:///a.db", "SELECT count(*) FROM json_each('[1]')") == Value(1)


async def test_postgresqls_own_types(server, read):
    url = server.new_store()
    assert await read(url, "SELECT interval '2 minutes'") == Value(120)
    assert "NaN" in (await read(url, "SELECT 'NaN'::numeric")).cause
    assert "bool" in (await read(url, "SELECT true")).cause


async def test_a_connection_that_is_lost_or_hangs_is_replaced(server, tmp_path):
    keys = {"type": "sql", "url": server.new_store(), "query": "SELECT pg_backend_pid()"}
    async with contextlib.AsyncExitStack() as stack:
        source = signal_of(tmp_path, keys)
        stack.push_async_callback(source.close)
        first = int((await source.read()).value)
        assert await source.read() == Value(first)
        OnPostgres(server).run(f"SELECT pg_terminate_backend({first}, 60000)")
        second = int((await source.read()).value)
        os.kill(second, signal.SIGSTOP)
        stack.callback(os.kill, second, signal.SIGCONT)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(source.read(), 0.1)
        assert (await asyncio.wait_for(source.read(), TIMEOUT)).value not in (first, second)


async def test_calls_that_hang_take_one_thread_and_are_closed_afterwards():
    thread, released, calls = OneThread(), threading.Event(), []
    for _ in range(5):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(
                thread.run(lambda: [calls.append("call"), released.wait()]), 0.01
            )
    await thread.finish(lambda: calls.append("close"))
    assert await eventually(lambda: calls) == ["call"]
    released.set()
    await eventually(lambda: calls == ["call", "close"])


async def test_logins_and_tls(server, read, certificate):
    (ca, server_key), (cert, key) = certificate("server"), certificate("certified")
    url, secure = (
        f"postgresql://127.0.0.1:{server.port}/postgres",
        "SELECT count(*) FROM pg_stat_ssl",
    )
    secure += " WHERE ssl AND pid = pg_backend_pid()"
    login = {"username": "ebbtide", "password": server.PASSWORD}
    assert await read(
        f"host=127.0.0.1 port={server.port} dbname=postgres", secure, **login
    ) == Value(0)
    assert "does not support SSL" in (await read(url, secure, **login, tls={"ca_file": ca})).cause
    for wrong, cause in [("?password=hunter22", "password authentication"), ("?hunter22", "libpq")]:
        said = (await read(url + wrong, secure, username="ebbtide")).cause
        assert cause in said
        assert "hunter22" not in said

    OnPostgres(server).run("CREATE ROLE certified LOGIN")
    server.stop()
    server.use_tls(ca, server_key, cert)
    server.start()
    mutual = {"ca_file": ca, "cert_file": cert, "key_file": key}
    assert await read(url, secure, username="certified", tls=mutual) == Value(1)
    assert await read(url, secure, **login, tls={"verify": False}) == Value(1)
    assert "verify failed" in (await read(url, secure, **login, tls={"ca_file": cert})).cause


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"url": "oracle://db/shop"}, "not a database's URL"),
        ({"url": "postgresql://me:hunter@22@db/shop"}, "percent-encoded"),
        ({"url": "postgresql://me:hunter/22@db/shop"}, "percent-encoded"),
        ({"url": "sqlite://a.db"}, "sqlite:///RELATIVE.db"),
        ({"password": "x"}, "would not be used"),
        ({"query": " "}, "is empty"),
    ],
)
def test_a_wrong_rule_is_refused(keys, message):
    error = error_in({"type": "sql", "url": "sqlite:///a.db", "query": "SELECT 1", **keys})
    assert message in error
    assert "hunter" not in error


def test_kedas_trigger_is_imported(tmp_path):
    query = {"query": "SELECT 1", "targetQueryValue": "1.5"}
    whole = imported(tmp_path, "postgresql", {**query, "connectionFromEnv": "DB"}).rule
    assert (whole["url"], whole["target"]) == ("${APP_DB:-postgresql://unset.invalid}", 1.5)
    parts = {"host": "db", "port": "5432", "userName": "me", "dbName": "a b", "sslmode": "require"}
    rule = imported(tmp_path, "postgresql", {**query, **parts}, "password").rule
    assert rule["url"] == "postgresql://db:5432/a%20b?sslmode=require"
    assert (rule["username"], rule["password"]) == ("me", "${VAULT_PASSWORD:-unset.invalid}")
    said = imported(tmp_path, "postgresql", {**query, **parts}, identity="azure-workload").said
    assert "pod identity" in said
