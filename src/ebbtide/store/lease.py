"""The leader's lease and the list of controllers, in PostgreSQL and on its clock.

Each change is one statement, so a controller that is paused never has a lock on them. The tables
are outside the store's format: they are needed before anyone may migrate it, and are in no backup.
"""

import asyncio
import contextlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, NamedTuple

import psycopg
from sqlalchemy import Connection

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.leadership import Deposed
from ebbtide.store import migrate
from ebbtide.store.database import Database, StoreError
from ebbtide.store.engines import WRITER_LOCK, postgres_options, sever, shown

_SILENT_AFTER = 0.4
"""A controller without a heartbeat for this fraction of a lease counts as silent."""
_FORGOTTEN_AFTER = 8
"""A silent controller is listed for this many leases: Kubernetes may route to it for 50 s."""

_TABLES = """
    CREATE TABLE ebbtide_leader (
        epoch bigint NOT NULL, holder text, expires_at timestamptz NOT NULL, card json
    );
    ALTER TABLE ebbtide_leader REPLICA IDENTITY FULL;
    INSERT INTO ebbtide_leader VALUES (0, NULL, '-infinity', NULL);
    CREATE TABLE ebbtide_controllers (
        id text PRIMARY KEY, name text NOT NULL, seen_at timestamptz NOT NULL
    )"""
_LEASE = "make_interval(secs => %(lease)s)"
_WRITER = f"""
    FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 2
    AND classid = {WRITER_LOCK} AND objid = hashtext(current_schema())::oid
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
_LOOK = "SELECT epoch, holder, expires_at > now(), card FROM ebbtide_leader"
_HEARTBEAT = """
    INSERT INTO ebbtide_controllers VALUES (%(id)s, %(name)s, now())
    ON CONFLICT (id) DO UPDATE SET name = excluded.name, seen_at = now()"""
_OTHERS = f"""
    SELECT name, seen_at > now() - {_SILENT_AFTER} * {_LEASE} FROM ebbtide_controllers
    WHERE id <> %(id)s AND seen_at > now() - {_FORGOTTEN_AFTER} * {_LEASE} ORDER BY name"""
_TAKE = f"""
    WITH forgotten AS (
        DELETE FROM ebbtide_controllers WHERE seen_at < now() - {_FORGOTTEN_AFTER} * {_LEASE}
    )
    UPDATE ebbtide_leader
    SET epoch = epoch + 1, holder = %(id)s, expires_at = now() + {_LEASE}, card = %(card)s
    WHERE epoch = %(epoch)s AND (expires_at <= now() OR holder = %(id)s) RETURNING epoch"""
_RENEW = f"""
    WITH beat AS ({_HEARTBEAT})
    UPDATE ebbtide_leader SET expires_at = now() + {_LEASE}, card = %(card)s
    WHERE epoch = %(epoch)s AND holder = %(id)s RETURNING epoch"""
_RELEASE = """
    UPDATE ebbtide_leader SET holder = NULL, expires_at = '-infinity' WHERE holder = %(id)s"""
_LEAVE = f"WITH released AS ({_RELEASE}) DELETE FROM ebbtide_controllers WHERE id = %(id)s"


@dataclass(frozen=True, slots=True)
class ControllerInfo:
    """What the other controllers need to know about a leader."""

    id: str
    name: str
    url: str
    """The URL that the controller gives to workers."""
    host: str
    port: int
    keda_host: str | None = None
    keda_port: int | None = None
    guard_host: str | None = None
    guard_port: int | None = None
    certificate: str | None = None
    authority: Mapping[str, str] | None = None
    """The key and certificate of the authority that Ebbtide made, if workers rely on one."""
    token: str | None = None
    """The administrator's token, but only if Ebbtide generated it."""
    alone: bool = False
    """Whether the controller has local workers, which no other controller could take over."""


class LeaseState(NamedTuple):
    epoch: int
    holder: str | None
    is_leased: bool
    card: ControllerInfo | None
    """The details of the latest leader, even if it has left."""


class Others(NamedTuple):
    present: list[str]
    silent: list[str]


class Lease:
    """Owns a separate connection for the lease, so that no slow transaction delays a renewal."""

    def __init__(self, url: str, card: ControllerInfo, seconds: float) -> None:
        self.card = card
        self.seconds = seconds
        self._url = url
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self._lock = asyncio.Lock()

    async def open(self) -> None:
        """Connects, and creates the tables. Writes nothing to a store of a newer format."""
        try:
            connection = await self._connect()
            # Two controllers may start on an empty database together.
            turn = f"({WRITER_LOCK + 1}, hashtext(current_schema()))"
            await connection.execute(f"SELECT pg_advisory_lock{turn}")
            [[leader, versions]] = await self._run(
                f"SELECT to_regclass('ebbtide_leader'), to_regclass('{migrate.VERSION_TABLE}')"
            )
            if versions:
                await self._refuse_newer()
            if not leader:
                await (await Database.open(self._url)).close()
                await connection.execute(_TABLES)
            await connection.execute(f"SELECT pg_advisory_unlock{turn}")
        except psycopg.Error as error:
            raise self._cannot_open(error) from None

    async def look(self) -> LeaseState:
        [[epoch, holder, is_leased, card]] = await self._run(_LOOK)
        # Ignore the fields that a later release may have added.
        known = card and {
            each.name: card[each.name] for each in fields(ControllerInfo) if each.name in card
        }
        return LeaseState(epoch, holder, is_leased, ControllerInfo(**known) if known else None)

    async def heartbeat(self) -> None:
        await self._run(_HEARTBEAT)

    async def others(self) -> Others:
        rows = await self._run(_OTHERS)
        return Others(*([name for name, is_in in rows if is_in is side] for side in (True, False)))

    async def has_writer(self) -> bool:
        return bool(await self._run(f"SELECT pid {_WRITER}"))

    async def take(self, epoch: int) -> bool:
        """Takes the lease under the next epoch, unless the given one is leased or already over."""
        # In a rolling upgrade, a newer leader may have migrated the store since this one started.
        await self._refuse_newer()
        return bool(await self._run(_TAKE, epoch))

    async def evict_writer(self) -> None:
        """Ends the old leader's session, which may be paused in a transaction past its fence."""
        await self._run(f"SELECT pg_terminate_backend(pid) {_WRITER}")

    async def renew(self, epoch: int) -> bool:
        """Renews the lease, even an expired one, unless another controller has taken it."""
        return bool(await self._run(_RENEW, epoch))

    async def release(self, *, for_good: bool) -> None:
        await self._run(_LEAVE if for_good else _RELEASE)

    def fence(self, epoch: int, db: Connection) -> None:
        """Raises unless we lead. No row lock is needed: a successor waits for the writer's lock."""
        found = db.exec_driver_sql("SELECT epoch, holder FROM ebbtide_leader").one()
        if tuple(found) != (epoch, self.card.id):
            raise Deposed

    async def aclose(self) -> None:
        if connection := self._connection:
            self._connection = None
            await connection.close()

    async def _refuse_newer(self) -> None:
        for [version] in await self._run(f"SELECT version_num FROM {migrate.VERSION_TABLE}"):
            try:
                migrate.refuse_newer(version)
            except EbbtideError as error:
                raise self._cannot_open(error) from None

    def _cannot_open(self, error: Exception) -> EbbtideError:
        return EbbtideError(f"cannot open the store {shown(self._url)}: {describe(error)}")

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        options: dict[str, Any] = {**postgres_options(self._url), "connect_timeout": 3}
        connection = await psycopg.AsyncConnection.connect(**options, autocommit=True)
        self._connection = connection
        await self._execute(
            connection,
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') = 'off'",
        )
        return connection

    async def _run(self, statement: str, epoch: int | None = None) -> list[Any]:
        card = self.card
        values = {"id": card.id, "name": card.name, "epoch": epoch, "lease": self.seconds}
        if "%(card)s" in statement:
            values["card"] = json.dumps(asdict(card))
        async with self._lock:
            try:
                connection = self._connection or await self._connect()
                return await self._execute(connection, statement, values)
            except (psycopg.Error, asyncio.CancelledError) as error:
                await self.aclose()
                if isinstance(error, psycopg.Error):
                    raise StoreError(f"the store failed: {describe(error)}") from None
                raise

    async def _execute(
        self, connection: psycopg.AsyncConnection[Any], statement: str, values: Any = None
    ) -> list[Any]:
        # Run the statement in its own task: a cancelled driver would wait for the server.
        answer = asyncio.ensure_future(connection.execute(statement, values))
        try:
            await asyncio.wait([answer], timeout=self.seconds / 2)
        finally:
            if is_late := not answer.done():
                sever(connection)
                with contextlib.suppress(psycopg.Error):
                    await answer
        if is_late:
            raise psycopg.OperationalError("it does not answer")
        cursor = answer.result()
        return await cursor.fetchall() if cursor.description else []
