"""Copying every row between PostgreSQL and a SQLite file. JSON is copied as text, unparsed."""

import sqlite3
from collections.abc import Sequence
from typing import Any, cast

import psycopg
from sqlalchemy import JSON, Table

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.store import migrate, schema
from ebbtide.store.engines import engine_for, postgres_options
from ebbtide.store.statements import Counts, count

_BATCH = 200
"""Rows are fetched in small batches, since one may have 256 KiB. A file's chunk has far more."""
_LOCK_TIMEOUT = "500ms"

_AnyConnection = sqlite3.Connection | psycopg.Connection[Any]


def format_of(url: str) -> str:
    try:
        with psycopg.connect(**postgres_options(url, writes=False)) as source:
            return _format(source)
    except psycopg.Error as error:
        raise EbbtideError(describe(error)) from None


def dump(url: str, target: sqlite3.Connection, version: str, tables: Sequence[Table]) -> Counts:
    """Copies one snapshot into the target's empty tables, without the controller's locks."""
    try:
        with psycopg.connect(**postgres_options(url, writes=False)) as source:
            source.isolation_level, source.read_only = psycopg.IsolationLevel.REPEATABLE_READ, True
            # The server may be configured to round floats.
            source.execute("SET extra_float_digits = 3")
            if _format(source) != version:
                raise EbbtideError("a controller has just changed its format; try again")
            for table in tables:
                columns = (f'"{c.name}"' + "::text" * isinstance(c.type, JSON) for c in table.c)
                with source.cursor(table.name) as rows:
                    rows.itersize = 1 if table is schema.file_contents else _BATCH
                    rows.execute(f"SELECT {', '.join(columns)} FROM {table.name}")
                    marks = ", ".join("?" * len(table.c))
                    insert = f"INSERT INTO {table.name} ({_names(table)}) VALUES ({marks})"
                    target.executemany(insert, rows)
            return _verified(source, target, tables)
    except psycopg.Error as error:
        raise EbbtideError(describe(error)) from None


def load(source: sqlite3.Connection, url: str) -> Counts:
    """Loads all rows in one transaction under the writer's lock, so no controller sees half."""
    engine = engine_for(url, _LOCK_TIMEOUT)
    try:
        with engine.begin() as connection:
            migrate.migrate(connection)
            target = cast(psycopg.Connection[Any], connection.connection.driver_connection)
            if taken := [name for name, rows in count(target).items() if rows]:
                raise EbbtideError(
                    f"it is not empty (see its table {taken[0]!r}); use a new database or schema"
                )
            for table in schema.metadata.sorted_tables:
                _load_table(source, target, table)
            return _verified(source, target, schema.metadata.sorted_tables)
    finally:
        engine.dispose()


def _load_table(source: sqlite3.Connection, target: psycopg.Connection[Any], table: Table) -> None:
    try:
        with target.cursor().copy(f"COPY {table.name} ({_names(table)}) FROM STDIN") as copy:
            for row in source.execute(f"SELECT {_names(table)} FROM {table.name}"):
                copy.write_row(row)
        if (serial := table.autoincrement_column) is not None:
            sequence = f"pg_get_serial_sequence('{table.name}', '{serial.name}')"
            target.execute(f"SELECT setval({sequence}, max({serial.name})) FROM {table.name}")
        target.execute(f"ANALYZE {table.name}")
    except psycopg.Error as error:
        # The rest of the driver's message quotes the row, which may have a secret.
        cause = error.diag.message_primary or describe(error)
        raise EbbtideError(f"it did not take the table {table.name!r}: {cause}") from None


def _format(source: psycopg.Connection[Any]) -> str:
    if source.execute("SELECT to_regclass(%s)", [migrate.VERSION_TABLE]).fetchone() == (None,):
        raise EbbtideError("no controller has run with it")
    [[version]] = source.execute(f"SELECT max(version_num) FROM {migrate.VERSION_TABLE}")
    migrate.refuse_newer(version or "")
    return str(version)


def _names(table: Table) -> str:
    return ", ".join(f'"{column.name}"' for column in table.c)


def _verified(source: _AnyConnection, target: _AnyConnection, tables: Sequence[Table]) -> Counts:
    names = [table.name for table in tables]
    expected, found = count(source, names), count(target, names)
    for name, rows in expected.items():
        if found[name] != rows:
            raise EbbtideError(f"the table {name!r} has {rows} rows, but {found[name]} arrived")
    return found
