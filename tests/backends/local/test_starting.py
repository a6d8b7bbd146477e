import asyncio
import os
import socket
import threading

import psutil
import pytest

from ebbtide.backends.local import LocalSettings
from ebbtide.backends.processes import spawn
from ebbtide.model.backend import Orders
from ebbtide.model.errors import EbbtideError, NotFound
from ebbtide.model.settings import SettingError
from ebbtide.model.template import Template
from ebbtide.model.worker import Exit
from ebbtide.store.database import StoreError
from tests.backends.local.harness import IDLE
from tests.probes.processes import alive
from tests.support.waiting import eventually


@pytest.fixture
def spawned(monkeypatch):
    children, real = [], spawn.spawn

    def record(*arguments):
        children.append(real(*arguments))
        return children[-1]

    monkeypatch.setattr(spawn, "spawn", record)
    return children


def test_a_pool_needs_a_command():
    with pytest.raises(SettingError, match="has no 'run'"):
        LocalSettings().check(Template())


async def test_orders_can_be_repeated_and_a_size_never_removes_anyone(host):
    pool = host.pool()
    workers = await pool.scale(3)
    assert [(worker.ordinal, worker.ready) for worker in workers] == [(n, True) for n in range(3)]
    assert len({worker.port for worker in workers}) == 3
    assert await pool.scale(3) == await pool.scale(0) == workers


async def test_the_lowest_free_ordinal_is_used_under_a_new_name(host):
    pool = host.pool()
    first, _ = await pool.scale(2)
    await pool.stop(first)
    await pool.exits(1)
    _, third = await pool.scale(2)
    assert third.ordinal == 0 and third.name != first.name


async def test_a_worker_gets_its_variables_and_a_credential_of_its_own(host, monkeypatch):
    monkeypatch.setenv("EBBTIDE_TOKEN", "made-up")
    pool = host.pool(f"env > env; touch written; {IDLE}", env={"COLOUR": "a b"})
    (worker,) = await pool.scale(1)
    await eventually((host.directory / "written").exists)
    variables = dict(line.partition("=")[::2] for line in host.lines("env"))
    expected = {
        "EBBTIDE_URL": "http://controller.invalid",
        "EBBTIDE_POOL": "pool",
        "EBBTIDE_WORKER": worker.name,
        "EBBTIDE_ORDINAL": "0",
        "HOST": "127.0.0.1",
        "PORT": str(worker.port),
        "COLOUR": "a b",
        "EBBTIDE_TOKEN": None,
    }
    assert {name: variables.get(name) for name in expected} == expected

    token = variables["EBBTIDE_WORKER_TOKEN"]
    assert token not in str(await host.records.load())
    assert (await host.backend.identify(token)).name == worker.name
    assert await host.backend.identify(token + "x") is None
    await pool.kill(worker)
    await pool.exits(1)
    assert await host.backend.identify(token) is None
    assert await host.records.load() == {}


@pytest.mark.parametrize("run", [IDLE, IDLE.split()])
async def test_the_program_of_a_simple_command_is_the_main_process(host, run):
    (worker,) = await host.pool(run).scale(1)
    assert await eventually(lambda: psutil.Process(worker.pid).cmdline() == IDLE.split())


@pytest.mark.parametrize(
    ("run", "exit"),
    [
        (["echo", "$HOME", "a  b"], Exit(0, "$HOME a  b")),
        ("A=/b printenv A", Exit(0, "/b")),
        ("exit 7", Exit(7)),
        ("cat\necho read nothing", Exit(0, "read nothing")),
        ("seq 9; echo broken >&2; exit 3", Exit(3, "6\n7\n8\n9\nbroken")),
        ("kill -9 $$", Exit(-9)),
    ],
)
async def test_an_exit_is_reported_with_its_code_and_last_output(host, run, exit):
    pool = host.pool(run)
    await pool.scale(1)
    assert await pool.exits(1) == [exit]
    assert not pool.fleet.observe().new_exits


async def test_a_missing_program_is_an_exit_that_names_it(host):
    pool = host.pool(["no-such-program"])
    await pool.scale(1)
    (exit,) = await pool.exits(1)
    assert exit.code == 127 and "no-such-program" in exit.output


async def test_an_exit_that_the_loop_has_not_seen_is_not_replaced(host, spawned):
    pool = host.pool()
    (worker,) = await pool.scale(1)
    wakes = pool.wakes
    await pool.kill(worker)
    await eventually(lambda: pool.wakes > wakes)
    await pool.fleet.apply(Orders(None, size=1))
    assert len(spawned) == 1


async def test_a_new_template_applies_only_to_new_workers(host):
    pool = host.pool()
    (old,) = await pool.scale(1)
    pool.fleet.configure(LocalSettings(), changed := Template(run="sleep 301"))
    kept, new = await pool.scale(2)
    assert kept == old and alive(old.pid)
    assert new.revision == pool.view().revision == changed.revision != old.revision


async def test_a_missing_directory_fails_the_start_and_can_be_put_right(host):
    pool = host.pool(workdir=host.directory / "app")
    with pytest.raises(EbbtideError, match=r"cannot start a worker: No such file.*app"):
        await pool.scale(2)
    assert (pool.workers, await host.records.load()) == ([], {})
    assert not list(host.directory.glob("logs/*/*"))
    (host.directory / "app").mkdir()
    assert [psutil.Process(w.pid).cwd() for w in await pool.scale(1)] == [f"{host.directory}/app"]


async def test_a_worker_that_cannot_be_recorded_never_runs(host, spawned, monkeypatch):
    async def fail(records):
        raise StoreError("the disk is full")

    monkeypatch.setattr(host.records, "save", fail)
    with pytest.raises(StoreError):
        await host.pool("touch ran").scale(2)
    assert [child.returncode for child in spawned] == [0, 0]
    assert not (host.directory / "ran").exists()
    assert not list(host.directory.glob("logs/*/*"))


async def test_a_start_that_is_cancelled_half_way_leaves_no_process(host, spawned, monkeypatch):
    record, proceed = spawn.spawn, threading.Event()

    def slow_after_the_first(*arguments):
        if spawned:
            proceed.wait(60)
        return record(*arguments)

    monkeypatch.setattr(spawn, "spawn", slow_after_the_first)
    start = asyncio.create_task(host.pool("touch ran").scale(3))
    await eventually(lambda: spawned)
    start.cancel()
    proceed.set()
    with pytest.raises(asyncio.CancelledError):
        await start
    assert [child.returncode for child in spawned] == [0, 0, 0]
    assert not (host.directory / "ran").exists()


async def test_a_process_is_traced_to_its_worker(host):
    pool = host.pool(f"{IDLE} & echo $! > child.pid; wait")
    (worker,) = await pool.scale(1)
    child = await host.pid("child.pid")
    assert pool.fleet.owner(None, child) == worker.name
    assert pool.fleet.owner(socket.gethostname(), worker.pid) == worker.name
    assert pool.fleet.owner("another-machine", child) is None
    assert {pool.fleet.owner(None, pid) for pid in (os.getpid(), 0, -1, 2**70)} == {None}


async def test_a_command_runs_with_the_workers_variables_but_not_its_credential(host):
    pool = host.pool()
    (worker,) = await pool.scale(1)
    result = await pool.fleet.execute(worker.name, "echo $EBBTIDE_PID $EBBTIDE_WORKER_TOKEN", 60)
    assert result.stdout.split() == [str(worker.pid)]
    with pytest.raises(NotFound):
        await pool.fleet.execute("nobody", "true", 60)
