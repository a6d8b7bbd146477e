import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from ebbtide.model.errors import EbbtideError
from ebbtide.model.signal import Event
from ebbtide.store import engines, migrate, schema
from ebbtide.store.database import Database, StoreError
from ebbtide.store.state import Store
from tests.support.relay import Relay
from tests.support.servers import Postgres, free_port
from tests.support.stores import sql
from tests.support.waiting import until


async def test_a_second_controller_is_refused_until_the_first_has_gone(postgres, monkeypatch):
    monkeypatch.setitem(engines._SESSION, "lock_timeout", "50ms")
    first = await Database.open(url := postgres.new_store())
    with pytest.raises(EbbtideError, match="another controller is using it"):
        await Database.open(url)
    await (await Database.open(postgres.new_store())).close()
    await first.close()
    monkeypatch.undo()
    await (await Database.open(url)).close()


async def test_a_crash_of_the_server_loses_nothing_acknowledged_and_ends_by_itself():
    with Postgres() as server:
        url = server.new_store().replace("options=", "options=-csynchronous_commit%3Doff%20")
        store = Store(await Database.open(url))
        await store.save_event("a", Event(1, 0))
        server.stop()
        server.start()
        await store.save_event("b", Event(2, 0))  # Finds its connection dead, and makes another.
        server.stop()
        with pytest.raises(StoreError):
            await store.save_event("c", Event(3, 0))
        assert store.database.failure
        server.start()
        assert (await store.load_events()).keys() == {"a", "b"}
        await store.database.close()


async def test_a_server_that_turns_read_only_under_a_session_is_left():
    with Postgres() as first:
        url = first.new_store()
        await (await Database.open(url)).close()
        with Postgres(first) as second, Relay(("127.0.0.1", first.port)) as relay:
            store = Store(await Database.open(url.replace(f":{first.port}/", f":{relay.port}/")))
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute("ALTER SYSTEM SET default_transaction_read_only = on")
                connection.execute("SELECT pg_reload_conf()")
                until(
                    lambda: connection.execute("SHOW transaction_read_only").fetchone() == ("on",)
                )
            with pytest.raises(StoreError, match="read-only"):
                while True:
                    await store.save_event("a", Event(1, 0))
            sql(url.replace(f":{first.port}/", f":{second.port}/"), "SELECT pg_promote()")
            relay.targets = [("127.0.0.1", second.port)]
            await store.save_event("b", Event(2, 0))
            assert "b" in await store.load_events()
            await store.database.close()


@pytest.mark.parametrize("tail", ["", "?nonsense=1", "%zz"])
async def test_a_store_that_cannot_be_opened_is_named_without_its_password(tail):
    with pytest.raises(EbbtideError, match=r"cannot open the store postgresql://127") as failure:
        await Database.open(f"postgresql://me:hunter22@127.0.0.1:{free_port()}/db{tail}")
    assert "hunter22" not in str(failure.value)


async def test_another_programs_table_is_left_alone(postgres):
    with psycopg.connect(url := postgres.new_store()) as connection:
        connection.execute("CREATE TABLE jobs (theirs text)")
    with pytest.raises(EbbtideError, match="table 'jobs' that is not Ebbtide's"):
        await Database.open(url)


def test_the_migrations_arrive_at_the_schema(postgres):
    engine = engines.engine_for(postgres.new_store())
    with engine.begin() as connection:
        migrate.upgrade(connection)
        context = MigrationContext.configure(
            connection, opts={"version_table": migrate.VERSION_TABLE}
        )
        assert compare_metadata(context, schema.metadata) == []
    engine.dispose()
