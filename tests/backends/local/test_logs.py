import os
import shutil
import subprocess

import pytest

from ebbtide.backends.processes import logs
from ebbtide.model.errors import NotFound
from tests.backends.local.harness import PATIENT
from tests.support.waiting import eventually


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 10)
    return tmp_path / "w.log"


def write(log, text):
    with log.open("a") as file:
        file.write(text)


async def test_a_running_workers_log_is_rotated_and_it_writes_on_without_a_hole(host, monkeypatch):
    monkeypatch.setattr(logs, "MAX_BYTES", 200)
    monkeypatch.setattr(logs, "ROTATE_INTERVAL", 0.01)
    pool = host.pool(f"seq 100\n{PATIENT}echo after")
    (worker,) = await pool.scale(1)
    await eventually(lambda: len(host.lines(f"logs/pool/{worker.name}.log.1")) == 100)
    host.touch("go")
    await pool.exits(1)
    assert pool.log(worker.name) == "after\n"
    assert (await pool.fleet.logs(worker.name, 3, None)).text == "99\n100\nafter\n"


@pytest.mark.parametrize("name", ["nobody", "../../notes", "a\0b", "x" * 999])
async def test_only_the_pools_own_logs_can_be_read(host, name):
    pool = host.pool()
    await pool.scale(1)
    host.touch("notes.log")
    with pytest.raises(NotFound):
        await pool.fleet.logs(name, 10, None)


def test_a_follower_sees_each_line_once_also_across_a_rotation(log):
    write(log, "one\ntwo\n")
    first = logs.tail(log, 1)
    write(log, "three\n")
    logs.rotate(log)
    write(log, "four\n")
    second = logs.tail(log, 1, first.cursor)
    assert (first.text, second.text) == ("two\n", "three\nfour\n")
    assert logs.tail(log, 1, second.cursor).text == ""


def test_nothing_is_lost_that_is_written_during_a_rotation(log, monkeypatch):
    write(log, before := "a line\n" * 2000)
    if subprocess.run(["fallocate", "-c", "-l4096", shutil.copy(log, f"{log}.trial")]).returncode:
        pytest.skip("this file system cannot cut the start of a file")
    monkeypatch.setattr(logs, "MAX_BYTES", 10_000)
    cursor = logs.tail(log, 1).cursor

    def after_a_write(shorten):
        return lambda *arguments: (write(log, "late\n"), shorten(*arguments))[1]

    monkeypatch.setattr(os, "ftruncate", after_a_write(os.ftruncate))
    monkeypatch.setattr(logs, "_cut_start", after_a_write(logs._cut_start))
    logs.rotate(log)
    assert log.stat().st_size < 10_000
    assert logs.previous_of(log).read_text() + log.read_text() == before + "late\n"
    assert logs.tail(log, 1, cursor).text == "late\n"


def test_a_flood_is_cut_to_its_end(log):
    write(log, "x" * 1000 + "end")
    logs.rotate(log)
    assert (log.read_text(), log.with_name("w.log.1").read_text()) == ("", "x" * 17 + "end")


def test_binary_output_and_a_bad_cursor_are_no_error(log):
    log.write_bytes(b"a\n\xff")
    assert logs.tail(log, 1, "nonsense").text == "\ufffd"
    assert logs.tail(log, 0) == ("", "3")


def test_only_the_oldest_logs_of_ended_workers_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "ENDED_KEPT", 1)
    for time, name in enumerate(["live.log", "old.log.1", "old.log", "recent.log"]):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (time, time))
    logs.prune(tmp_path, {"live"})
    assert {path.name for path in tmp_path.iterdir()} == {"live.log", "recent.log"}
