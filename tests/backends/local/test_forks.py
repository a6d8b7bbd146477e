import json
import os
import signal

import psutil
import pytest

from ebbtide.backends.processes import system
from tests.support.waiting import eventually

PROGRAM = """
import json, os, sys, time

IMPORTED_IN = os.getpid()

def warm_up():
    if os.environ.get("COLD"):
        raise RuntimeError("cannot warm up")

def main(arguments):
    facts = [IMPORTED_IN, os.getsid(0), os.environ["EBBTIDE_WORKER"], arguments]
    print(json.dumps(facts), flush=True)
    if arguments == ["crash"]:
        sys.exit(7)
    time.sleep(300)

if __name__ == "__main__":
    main(sys.argv[1:])
"""


@pytest.fixture
def forking(host):
    (host.directory / "program.py").write_text(PROGRAM)

    def forking(argument="idle", **keys):
        return host.pool(("python", "-m", "program", argument), forks=True, **keys)

    return forking


async def facts(pool, worker):
    return json.loads(await eventually(lambda: pool.log(worker.name)))


async def server_of(pool, worker):
    return (await facts(pool, worker))[0]


async def test_groups_share_one_import_and_each_worker_has_its_own_session(forking):
    first, second = forking("a"), forking("b", name="other")
    [one], [two] = await first.scale(1), await second.scale(1)
    server = await server_of(first, one)
    assert server not in (one.pid, two.pid)
    assert await facts(first, one) == [server, one.pid, one.name, ["a"]]
    assert await facts(second, two) == [server, two.pid, two.name, ["b"]]


async def test_other_variables_get_another_server(forking):
    first, second = forking(), forking(name="other", env={"OMP_NUM_THREADS": "2"})
    [one], [two] = await first.scale(1), await second.scale(1)
    assert await server_of(first, one) != await server_of(second, two)


async def test_exit_codes_and_signals_are_passed_on(forking):
    crashing, idle = forking("crash"), forking(name="other")
    await crashing.scale(1)
    [worker] = await idle.scale(1)
    await facts(idle, worker)
    await idle.stop(worker)
    exits = [*await crashing.exits(1), *await idle.exits(1)]
    assert [exit.code for exit in exits] == [7, -signal.SIGTERM]


async def test_the_server_ends_with_the_controller_and_its_workers_are_adopted(host, forking):
    pool = forking()
    [worker] = await pool.scale(1)
    server = await server_of(pool, worker)
    await host.restart()
    assert not psutil.pid_exists(server)
    assert [each.pid for each in forking().workers] == [worker.pid]


async def test_a_server_that_died_is_replaced(forking):
    pool = forking()
    [first] = await pool.scale(1)
    os.kill(server := await server_of(pool, first), signal.SIGKILL)
    await eventually(lambda: system.birth(server) is None)
    _, second = await pool.scale(2)
    assert await server_of(pool, second) not in (server, second.pid)
    await pool.stop(first)
    assert [exit.code for exit in await pool.exits(1)] == [None]


async def test_without_a_server_a_worker_starts_the_slow_way(forking):
    pool = forking(env={"COLD": "1"})
    [worker] = await pool.scale(1)
    assert await server_of(pool, worker) == worker.pid
