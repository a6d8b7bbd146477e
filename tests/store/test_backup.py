import sqlite3
from contextlib import closing

import pytest

from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.signal import Event
from ebbtide.store import backup, postgres_copy
from ebbtide.store.backup import back_up, restore
from ebbtide.store.database import Database
from ebbtide.store.directory import StateDirectory
from ebbtide.store.state import PastDecision, Store
from tests.support.filled import filled
from tests.support.servers import free_port
from tests.support.stores import contents, files_of, sql

AWKWARD = {
    "number": 1798227853.7998688,
    "large": 2**62,
    "null": None,
    "digits": "007",
    "text": "\0 \ud800 \\N \t\n ü",
    "tab\t\\N\n": [0.1 + 0.2, {"": True}],
}


@pytest.fixture
def source(tmp_path):
    return filled(tmp_path / "source.db")


@pytest.fixture
def state(tmp_path):
    return StateDirectory(tmp_path / "state")


@pytest.fixture
def place(store_url, state):
    return store_url or state.database


async def test_everything_comes_through_a_restore_and_a_backup(
    source, state, store_url, place, tmp_path
):
    store = Store(await Database.open(source))
    await store.records("odd").save(AWKWARD)
    await store.database.close()
    before, original = files_of(source), contents(source)
    rows = {name: len(each) for name, each in original.items()}

    assert restore(source, state, store_url) == rows
    assert (contents(place), files_of(source)) == (original, before)
    store = Store(await Database.open(place))
    assert back_up(place, copy := tmp_path / "copy") == rows
    assert (contents(copy), copy.stat().st_mode & 0o777) == (original, 0o600)
    assert files_of(copy).keys() == {"copy"} and not [*tmp_path.rglob("*draft*")]

    assert await store.records("odd").load() == AWKWARD
    await store.add_decision("tasks", latest := PastDecision("default", 0, 9, []))
    assert await store.decisions("tasks", 1) == [latest]  # Its id follows those that came along.
    await store.database.close()


def test_a_backup_of_postgresql_is_of_one_instant(postgres, source, state, tmp_path, monkeypatch):
    restore(source, state, url := postgres.new_store())
    names = postgres_copy._names

    def while_another_writes(table):
        sql(url, "UPDATE counters SET value = value + 1; UPDATE workers SET since = since + 1")
        return names(table)

    monkeypatch.setattr(postgres_copy, "_names", while_another_writes)
    back_up(url, tmp_path / "copy")
    assert contents(tmp_path / "copy") == contents(source) != contents(url)


async def test_a_backup_neither_waits_for_a_transaction_nor_sees_it(store, location, tmp_path):
    await store.save_event("a", Event(1, 0))

    def back_up_in_the_middle(db):
        db.exec_driver_sql("UPDATE events SET value = 2")
        back_up(location, tmp_path / "copy")

    await store.database.run(back_up_in_the_middle)
    assert sql(tmp_path / "copy", "SELECT value FROM events") == [(1,)]


def test_a_backup_overwrites_nothing(source, tmp_path, monkeypatch):
    (link := tmp_path / "link").symlink_to(target := tmp_path / "copy")
    for taken in (source, link, tmp_path):
        with pytest.raises(BadInput, match="is not overwritten"):
            back_up(source, taken)
    monkeypatch.setattr(backup, "_verified", lambda draft: target.write_text("meanwhile"))
    with pytest.raises(EbbtideError, match="File exists"):
        back_up(source, target)
    assert target.read_text() == "meanwhile"


def test_there_is_no_backup_of_a_store_that_was_never_used(location, tmp_path):
    with pytest.raises(EbbtideError, match="no controller has run with it"):
        back_up(location, tmp_path / "copy")
    assert not [*tmp_path.iterdir()]


async def test_a_store_that_has_anything_is_not_restored_over(source, state, store_url, place):
    state.path.mkdir()
    store = Store(await Database.open(place))
    await store.save_event("a", Event(1, 0))
    await store.database.close()
    before = contents(place)
    with pytest.raises(EbbtideError, match=r"is not empty|there is a store already"):
        restore(source, state, store_url)
    assert contents(place) == before


async def test_nor_is_one_that_is_in_use(postgres, source, state):
    with state.locked(), pytest.raises(EbbtideError, match="is using the state directory"):
        restore(source, state, None)
    database = await Database.open(url := postgres.new_store())
    with pytest.raises(EbbtideError, match="another controller is using it"):
        restore(source, state, url)
    await database.close()
    restore(source, state, url)  # Its tables are there, but empty.


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("UPDATE ebbtide_version SET version_num = '9999'", "newer Ebbtide"),
        ("DROP TABLE ebbtide_version", "is not a backup"),
        ("DROP TABLE workers", "no such table"),
    ],
)
def test_a_wrong_file_restores_nothing(source, state, store_url, statement, cause):
    sql(source, statement)
    with pytest.raises(EbbtideError, match=cause):
        restore(source, state, store_url)
    assert [each.name for each in state.path.iterdir()] == ["lock"]
    assert not store_url or sql(store_url, "SELECT to_regclass('jobs')") == [(None,)]


def test_a_row_that_postgresql_refuses_undoes_the_move_and_is_not_shown(postgres, source, state):
    sql(source, """UPDATE records SET value = '{"password": hunter22 }' WHERE key = 'epoch'""")
    with pytest.raises(EbbtideError, match="did not take the table 'records'") as failure:
        restore(source, state, url := postgres.new_store())
    assert "hunter22" not in str(failure.value) and postgres.PASSWORD not in str(failure.value)
    assert sql(url, "SELECT to_regclass('jobs')") == [(None,)]


async def test_rows_that_do_not_arrive_undo_the_move(postgres, source, state):
    await (await Database.open(url := postgres.new_store())).close()
    body = "BEGIN RETURN CASE WHEN NEW.id <> 4 THEN NEW END; END"
    sql(url, f"CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS '{body}'")
    sql(url, "CREATE TRIGGER lose BEFORE INSERT ON jobs FOR EACH ROW EXECUTE FUNCTION lose()")
    with pytest.raises(EbbtideError, match="'jobs' has 5 rows, but 4 arrived"):
        restore(source, state, url)
    assert not any(contents(url).values())


def test_a_backup_with_a_damaged_page_is_not_restored(source, state):
    with closing(sqlite3.connect(source)) as db:
        [[page]] = db.execute("SELECT rootpage FROM sqlite_master WHERE name = 'jobs'")
    with source.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(bytes(4096))
    with pytest.raises(EbbtideError, match=r"source\.db cannot be trusted"):
        restore(source, state, None)
    assert not state.database.exists()


def test_a_server_that_is_away_is_named_without_its_password(source, state, tmp_path):
    url = f"postgresql://me:hunter22@127.0.0.1:{free_port()}/db"
    for copy in (lambda: back_up(url, tmp_path / "copy"), lambda: restore(source, state, url)):
        with pytest.raises(EbbtideError, match=r"postgresql://127.*refused") as failure:
            copy()
        assert "hunter22" not in str(failure.value)
