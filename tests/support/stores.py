"""Looking into a store from outside."""

import contextlib
import json
import sqlite3

import psycopg
from sqlalchemy import JSON

from ebbtide.store import schema


def sql(location, statement):
    connect = psycopg.connect if isinstance(location, str) else sqlite3.connect
    with contextlib.closing(connect(location)) as connection, connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


def contents(location):
    """Every row, in a form that is the same for both databases."""

    def value(column, stored):
        if stored is None or not is_json(column):
            return stored
        return ["json", json.loads(str(stored))]  # SQLite keeps a JSON number as a number.

    def is_json(column):
        return isinstance(column.type, JSON)

    found = {}
    for name, table in schema.metadata.tables.items():
        as_text = "::text" * isinstance(location, str)
        columns = ", ".join(f'"{each.name}"' + as_text * is_json(each) for each in table.c)
        rows = [
            [*map(value, table.c, row)] for row in sql(location, f"SELECT {columns} FROM {name}")
        ]
        keys = [number for number, each in enumerate(table.c) if each.primary_key]
        found[name] = sorted(rows, key=lambda row: [row[number] for number in keys])
    return found


def files_of(path):
    """A SQLite store's bytes. The index of its log has no data, and any reader rebuilds it."""
    files = path.parent.glob(f"{path.name}*")
    return {each.name: each.read_bytes() for each in files if not each.name.endswith("-shm")}
