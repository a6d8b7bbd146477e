"""Statements that both databases understand, built once: building costs more than running."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Executable, Row, Table, bindparam, delete, insert, text
from sqlalchemy.dialects import postgresql, sqlite

from ebbtide.store.schema import metadata

Values = Mapping[str, Any]
AnyRow = Row[*tuple[Any, ...]]
Counts = dict[str, int]
"""The rows of each table."""


@cache
def _upsert(table: Table, dialect: str) -> Executable:
    new = postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)
    values = {
        column.name: new.excluded[column.name] for column in table.c if not column.primary_key
    }
    return new.on_conflict_do_update(index_elements=list(table.primary_key), set_=values)


@cache
def _delete(table: Table, columns: tuple[str, ...]) -> Executable:
    return delete(table).where(*(table.c[name] == bindparam(name) for name in columns))


def add(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    """Inserts many rows, which all name the same columns."""
    if connection.dialect.name != "postgresql":
        connection.execute(insert(table), rows)
        return
    # As one value. The driver would send a statement for each row.
    names = ", ".join(f'"{table.c[name].name}"' for name in rows[0])
    source = f"json_populate_recordset(NULL::{table.name}, CAST(:rows AS json))"
    statement = text(f"INSERT INTO {table.name} ({names}) SELECT {names} FROM {source}")
    connection.execute(statement, {"rows": json.dumps(rows, ensure_ascii=False)})


def put(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    """Inserts the rows, replacing any that have the same primary key."""
    if rows:
        connection.execute(_upsert(table, connection.dialect.name), rows)


def remove(connection: Connection, table: Table, keys: Sequence[Values]) -> None:
    """Deletes the rows that match one of the keys, which all name the same columns."""
    if keys:
        connection.execute(_delete(table, tuple(keys[0])), keys)


def count(driver: Any, tables: Iterable[str] = metadata.tables) -> Counts:
    """On a connection of either driver."""
    return {name: driver.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables}
