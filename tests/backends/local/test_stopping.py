import errno
import os
import signal
from pathlib import Path

import pytest

from ebbtide.backends.processes import session, system
from ebbtide.model.errors import EbbtideError
from ebbtide.model.worker import Exit
from tests.backends.local.harness import IDLE, PATIENT
from tests.probes.processes import alive
from tests.support.servers import program
from tests.support.waiting import eventually, until


@pytest.fixture
def looks(monkeypatch):
    """Waits until the backend has looked at a worker's survivors several more times."""
    seen, members = [], system.members
    monkeypatch.setattr(system, "POLL_INTERVAL", 0.01)
    monkeypatch.setattr(system, "members", lambda pid: seen.append(pid) or members(pid))

    async def several():
        seen.clear()
        await eventually(lambda: len(seen) > 8)

    return several


async def test_sigterm_goes_once_and_to_the_main_process_alone(host):
    pool = host.pool(f"{IDLE} & echo $! > child.pid\n{PATIENT}")
    (worker,) = await pool.scale(1)
    child, _ = await host.pid("child.pid"), await host.pid("worker.pid")
    await pool.stop(worker)
    await eventually(lambda: host.lines("terms"))
    await pool.stop(worker)
    assert pool.workers[0].stopping and alive(child)
    host.touch("go")
    assert await pool.exits(1) == [Exit(0)]
    assert host.lines("terms") == ["term"]
    assert not alive(child)


@pytest.mark.parametrize("run", ["./worker.sh; true", "cd . && ./start.sh; true"])
async def test_a_worker_under_shells_gets_one_sigterm_and_all_the_time_it_needs(
    host, run, looks, monkeypatch
):
    monkeypatch.setattr(session, "LEFTOVER_GRACE", 0)
    host.script("worker.sh", PATIENT)
    host.script("start.sh", "./worker.sh; true")
    pool = host.pool(run)
    (worker,) = await pool.scale(1)
    pid = await host.pid("worker.pid")
    await pool.stop(worker)
    await eventually(lambda: host.lines("terms"))
    await looks()
    assert alive(pid) and len(pool.workers) == 1
    assert pool.fleet.owner(None, pid) == worker.name
    host.touch("go")
    await pool.exits(1)
    assert host.lines("terms") == ["term"]


async def test_a_restart_does_not_send_a_survivor_a_second_sigterm(host, looks):
    host.script("worker.sh", PATIENT)
    pool = host.pool("./worker.sh; true")
    (worker,) = await pool.scale(1)
    await host.pid("worker.pid")
    await pool.stop(worker)
    await eventually(lambda: host.lines("terms"))
    await host.restart()
    pool = host.pool("./worker.sh; true")
    await looks()
    assert pool.workers[0].stopping
    host.touch("go")
    await pool.exits(1)
    assert host.lines("terms") == ["term"]


async def test_the_end_of_a_pipeline_outlives_the_worker_that_writes_to_it(host, looks):
    host.script("worker.sh", f"{PATIENT}echo finished")
    host.script(
        "sink.sh", "echo $$ > sink.pid; cat > output; until [ -e flush ]; do sleep 0.02; done"
    )
    pool = host.pool("./worker.sh | ./sink.sh")
    (worker,) = await pool.scale(1)
    pid, sink = await host.pid("worker.pid"), await host.pid("sink.pid")
    await pool.stop(worker)
    await eventually(lambda: host.lines("terms"))
    host.touch("go")
    await eventually(lambda: not alive(pid))
    await looks()
    assert alive(sink)
    host.touch("flush")
    await pool.exits(1)
    assert host.lines("output") == ["finished"]


async def test_sigkill_reaches_children_in_other_groups_and_sessions(host):
    setsid, timeout = program("setsid", "util-linux"), program("timeout", "coreutils")
    host.script("child.sh", f"echo $$ > $1; exec {IDLE}")
    children = f"{timeout} 300 ./child.sh group.pid & {setsid} ./child.sh session.pid &"
    pool = host.pool(f"trap '' TERM; {children} wait")
    (worker,) = await pool.scale(1)
    pids = [await host.pid("group.pid"), await host.pid("session.pid")]
    await pool.stop(worker)
    await pool.kill(worker)
    (exit,) = await pool.exits(1)
    assert exit.code == -9
    await eventually(lambda: not any(map(alive, pids)))


async def test_no_shell_outlives_a_killed_command_and_runs_the_next(host, monkeypatch):
    host.script("job.sh", f"echo $$ > job.pid; exec {IDLE}")
    host.script("start.sh", "./job.sh; echo done > marks")
    pool = host.pool("./start.sh; echo done > marks")
    (worker,) = await pool.scale(1)
    await host.pid("job.pid")
    members, send = system.members, system.send

    def send_slowly(pids, signal):
        for pid in pids:
            send([pid], signal)
            until(lambda pid=pid: not alive(pid))

    # Pids wrap around, so a child's may be the lower.
    monkeypatch.setattr(system, "members", lambda pid: members(pid)[::-1])
    monkeypatch.setattr(system, "send", send_slowly)
    await pool.kill(worker)
    (exit,) = await pool.exits(1)
    assert (exit.code, host.lines("marks")) == (-9, [])


async def test_the_children_of_a_crashed_worker_are_asked_and_then_killed(host, monkeypatch):
    monkeypatch.setattr(session, "LEFTOVER_GRACE", 300)
    host.script("worker.sh", PATIENT)
    pool = host.pool("./worker.sh; true")
    (worker,) = await pool.scale(1)
    child = await host.pid("worker.pid")
    os.kill(worker.pid, signal.SIGKILL)
    await eventually(lambda: host.lines("terms"))
    monkeypatch.setattr(session, "LEFTOVER_GRACE", 0)
    assert [exit.code for exit in await pool.exits(1)] == [-9]
    assert not alive(child)


async def test_a_process_that_left_the_session_outlives_a_clean_exit(host):
    host.script("daemon.sh", f"echo $$ > daemon.pid; exec {IDLE}")
    pool = host.pool(f"{program('setsid', 'util-linux')} ./daemon.sh &\n{PATIENT}")
    await pool.scale(1)
    daemon = await host.pid("daemon.pid")
    try:
        host.touch("go")
        await pool.exits(1)
        assert alive(daemon)
    finally:
        os.kill(daemon, signal.SIGKILL)


async def test_an_exit_is_noticed_without_a_pidfd(host, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    pool = host.pool()
    await pool.stop(*await pool.scale(1))
    assert await pool.exits(1) == [Exit(-15)]


async def test_running_out_of_descriptors_is_not_taken_for_a_death(host, monkeypatch):
    refusals = []

    def refuse(*arguments):
        refusals.append(arguments)
        raise OSError(errno.EMFILE, "Too many open files")

    pool = host.pool()
    (worker,) = await pool.scale(1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "pidfd_open", refuse)
        patch.setattr(Path, "read_bytes", refuse)
        await eventually(lambda: len(refusals) > 2)
        assert pool.fleet.owner(None, worker.pid) == worker.name
        with pytest.raises(EbbtideError, match="Too many open files"):
            await pool.stop(worker)
    assert pool.workers == [worker]
    await pool.stop(worker)
    assert await pool.exits(1) == [Exit(-15)]
