import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, inspect

from ebbtide.model.errors import EbbtideError
from ebbtide.store import migrate, schema
from ebbtide.store.database import Database


async def create(path, *statements):
    await (await Database.open(path)).close()
    with closing(sqlite3.connect(path)) as connection, connection:
        for statement in statements:
            connection.execute(statement)


def layout(path):
    engine = create_engine(f"sqlite:///{path}")
    found = inspect(engine)
    tables = {
        table: (
            [{**column, "type": str(column["type"])} for column in found.get_columns(table)],
            [
                {
                    **index,
                    "dialect_options": {
                        key: str(value) for key, value in index["dialect_options"].items()
                    },
                }
                for index in found.get_indexes(table)
            ],
        )
        for table in found.get_table_names()
    }
    engine.dispose()
    return tables


async def test_the_migrations_arrive_at_the_schema_of_a_fresh_store(path, tmp_path):
    await create(path)
    engine = create_engine(f"sqlite:///{tmp_path / 'migrated.db'}")
    with engine.begin() as connection:
        migrate.upgrade(connection)
    engine.dispose()
    assert layout(tmp_path / "migrated.db") == layout(path)
    assert layout(path).keys() > schema.metadata.tables.keys()


def test_the_version_names_the_last_migration():
    scripts = ScriptDirectory(str(Path(migrate.__file__).with_name("migrations")))
    assert scripts.get_heads() == [schema.VERSION]


async def test_an_older_format_is_upgraded_on_opening(path):
    drops = [f"DROP TABLE {table}" for table in schema.metadata.tables]
    await create(path, *drops, "DELETE FROM ebbtide_version")
    await create(path)
    assert layout(path).keys() > schema.metadata.tables.keys()


@pytest.mark.parametrize(("version", "advice"), [("9999", "newer Ebbtide"), ("0", "format")])
async def test_a_format_that_is_not_known_is_refused_untouched(path, version, advice):
    await create(path, f"UPDATE ebbtide_version SET version_num = '{version}x'")
    before = path.read_bytes()
    with pytest.raises(EbbtideError, match=advice):
        await Database.open(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("intact", [0, 100])
async def test_a_damaged_file_is_named_and_left_alone(path, intact):
    await create(path)
    path.write_bytes(damaged := path.read_bytes()[:intact] + b"rubbish " * 9000)
    with pytest.raises(
        EbbtideError, match=r"cannot open the store .*state\.db.*move state.db\* away"
    ):
        await Database.open(path)
    assert path.read_bytes() == damaged


async def test_a_missing_directory_is_a_sentence(tmp_path):
    with pytest.raises(EbbtideError, match="unable to open"):
        await Database.open(tmp_path / "missing" / "state.db")


async def test_a_path_is_not_read_as_a_url(tmp_path):
    await create(path := tmp_path / "a?b#c%20 ü.db")
    assert path.stat().st_size > 0
