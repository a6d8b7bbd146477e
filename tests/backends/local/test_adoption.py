import os
import signal
import subprocess
import sys

import pytest

from ebbtide.backends.processes import session
from ebbtide.model.worker import Exit
from tests.backends.local.harness import IDLE, PATIENT
from tests.probes.processes import alive
from tests.support.waiting import eventually

CONTROLLER = """
import asyncio, os, pathlib, sys
from tests.backends.local.harness import Host

async def main():
    host = await Host(pathlib.Path(sys.argv[1])).__aenter__()
    await host.pool(sys.argv[2]).scale(1)
    os.kill(os.getpid(), 9)

asyncio.run(main())
"""


def crash(pid):
    async def meanwhile():
        os.kill(pid, signal.SIGKILL)
        await eventually(lambda: not alive(pid))

    return meanwhile


async def test_a_worker_outlives_a_killed_controller_and_is_adopted(host, pytestconfig):
    run = f"echo $EBBTIDE_WORKER_TOKEN > token\n{PATIENT}echo still writing; exit 3"
    command = [sys.executable, "-c", CONTROLLER, host.directory, run]
    assert subprocess.run(command, cwd=pytestconfig.rootpath, check=False).returncode == -9
    await host.restart()
    pool = host.pool(run)
    (worker,) = await pool.scale(1)
    assert worker.pid == await host.pid("worker.pid")
    assert (await host.backend.identify(host.lines("token")[0])).name == worker.name
    host.touch("go")
    assert await pool.exits(1) == [Exit(None, "still writing")]


async def test_each_pool_gets_back_its_own_workers_as_they_were(host):
    first, second = await host.pool(name="a").scale(2), await host.pool(name="b").scale(1)
    await host.restart()
    assert set(host.pool(name="a").workers) == set(first)
    pool = host.pool("sleep 301", name="b")
    assert pool.workers == second and second[0].revision != pool.view().revision
    assert (await pool.scale(2))[1].ordinal == 1


async def test_an_older_versions_worker_is_ready_only_if_it_had_passed_its_probe(host):
    pool = host.pool(readiness_probe={"run": 'test "$EBBTIDE_ORDINAL" = 0'})
    await pool.scale(2)
    await eventually(lambda: pool.workers[0].ready)
    await host.restart()
    workers = sorted(host.pool("sleep 301").workers, key=lambda worker: worker.ordinal)
    assert [(w.ready, bool(w.unhealthy)) for w in workers] == [(True, False), (False, True)]


async def test_a_command_runs_beside_a_worker_whose_folder_was_renamed(host):
    (before := host.directory / "before").mkdir()
    pool = host.pool(workdir=before)
    (worker,) = await pool.scale(1)
    after = before.rename(host.directory / "after")
    assert (await pool.fleet.execute(worker.name, "pwd -P", 60)).stdout == f"{after}\n"


async def test_a_signalled_worker_is_not_signalled_again_after_a_restart(host):
    pool = host.pool(PATIENT)
    (worker,) = await pool.scale(1)
    await host.pid("worker.pid")
    await pool.stop(worker)
    await eventually(lambda: host.lines("terms"))
    await host.restart()
    pool = host.pool(PATIENT)
    await pool.stop(worker)
    host.touch("go")
    await pool.exits(1)
    assert host.lines("terms") == ["term"]


async def test_a_worker_that_ended_meanwhile_is_forgotten(host):
    (worker,) = await host.pool().scale(1)
    await host.restart(crash(worker.pid))
    assert (host.pool().workers, await host.records.load()) == ([], {})


async def test_the_children_of_a_worker_that_crashed_meanwhile_are_cleared_away(host):
    (worker,) = await host.pool(f"{IDLE} & echo $! > child.pid; wait").scale(1)
    child = await host.pid("child.pid")
    await host.restart(crash(worker.pid))
    await host.pool().exits(1)
    assert not alive(child)


@pytest.mark.parametrize("birth", ["{boot}/1", "another-boot/{ticks}"])
async def test_a_stranger_that_has_a_workers_pid_is_neither_adopted_nor_signalled(host, birth):
    (worker,) = await host.pool().scale(1)
    record = (await host.records.load())[worker.name]
    stranger = subprocess.Popen(IDLE.split(), start_new_session=True)
    try:
        boot, _, ticks = session.system.birth(stranger.pid).partition("/")
        record |= {"pid": stranger.pid, "birth": birth.format(boot=boot, ticks=ticks)}
        await host.restart(lambda: host.records.save({worker.name: record}))
        pool = host.pool()
        await pool.stop(worker)
        await pool.kill(worker)
        assert (pool.workers, stranger.poll()) == ([], None)
    finally:
        stranger.kill()
        stranger.wait()


async def test_a_dry_run_changes_no_record_and_signals_nobody(host, monkeypatch):
    monkeypatch.setattr(session, "LEFTOVER_GRACE", 0)
    looks, members = [], session.system.members
    host.script("worker.sh", PATIENT)
    (shell,) = await host.pool("./worker.sh; true").scale(1)
    (ended,) = await host.pool(name="other").scale(1)
    child, records = await host.pid("worker.pid"), await host.records.load()
    await host.restart(crash(ended.pid), dry_run=True)

    monkeypatch.setattr(session.system, "members", lambda pid: looks.append(pid) or members(pid))
    pool = host.pool()
    await crash(shell.pid)()
    await eventually(lambda: len(looks) > 4 or not alive(child))
    assert alive(child) and not host.lines("terms")
    host.touch("go")
    await pool.exits(1)
    assert await host.records.load() == records


async def test_a_token_is_known_by_the_digest_that_released_versions_stored(host):
    (worker,) = await host.pool().scale(1)

    async def store_digest_of_abc():
        record = (await host.records.load())[worker.name]
        record["token_digest"] = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
        await host.records.save({worker.name: record})

    await host.restart(store_digest_of_abc)
    assert (await host.backend.identify("abc")).name == worker.name
