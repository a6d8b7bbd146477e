import sys
import time

import pytest

from ebbtide.backends.local.usage import Times, spent
from tests.support.waiting import eventually

PYTHON = f"{sys.executable} -IS"
BURN = "import time\nwhile time.process_time() < 0.1: pass\n"
FORKS = """
import os, time
shared = b"x" * (64 << 20)
os.fork(), os.fork()
os.setsid() if os.getsid(0) != os.getpid() else None
with open("forks", "a") as file:
    print(os.getpid(), file=file)
time.sleep(300)
"""


async def test_children_that_come_and_go_between_two_reads_are_counted(host):
    (host.directory / "burn.py").write_text(BURN)
    burns = f"for i in 1 2 3; do {PYTHON} burn.py; done"
    pool = host.pool(f"mkfifo go; echo 1 >> log; read _ < go; {burns}; echo 2 >> log; sleep 300")
    bystander = host.pool(name="other")
    workers = [*await pool.scale(1), *await bystander.scale(1)]
    meter = pool.fleet.meter("cpu", None)
    await eventually(lambda: host.lines("log"))
    assert (await meter.read(workers)).workers == {}

    (host.directory / "go").write_text("\n")
    await eventually(lambda: len(host.lines("log")) == 2)
    earliest = time.time()
    uses = (await meter.read(workers)).workers
    busy, idle = (uses[each.name] for each in workers)
    assert busy.amount * (time.time() - busy.since) > 0.25
    assert busy.amount * (earliest - busy.since) < 0.6
    assert idle.amount * (earliest - idle.since) < 0.05


@pytest.mark.parametrize(
    ("after", "seconds"),
    [
        pytest.param({1: (11, 5), 2: (102, 0)}, 3, id="both run on"),
        pytest.param({1: (11, 107)}, 3, id="a reaped child is not counted again"),
        pytest.param({1: (11, 5)}, 1, id="an orphan takes nothing away"),
        pytest.param({1: (10, 5), 2: (100, 0), 3: (1, 2)}, 3, id="a new child, with its own"),
        pytest.param({1: (10, 106), 2: (2, 0)}, 3, id="a pid is used again"),
    ],
)
def test_each_second_is_counted_once(after, seconds):
    before = {1: Times(10, 5), 2: Times(100, 0)}
    assert spent(before, {pid: Times(*each) for pid, each in after.items()}) == seconds


async def test_memory_that_forks_share_is_counted_once_even_outside_the_session(host):
    (host.directory / "forks.py").write_text(FORKS)
    pool = host.pool(f"{PYTHON} forks.py")
    [worker] = await pool.scale(1)
    meter = pool.fleet.meter("memory", None)
    await eventually(lambda: len(host.lines("forks")) == 4)
    assert 64 < (await meter.read([worker])).workers[worker.name].amount < 100

    await pool.kill(worker)
    await pool.exits(1)
    assert (await meter.read([worker])).workers == {}
