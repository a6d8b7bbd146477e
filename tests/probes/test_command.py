import asyncio
import os
import sys
from pathlib import Path

import psutil
import pytest

from ebbtide.model.errors import EbbtideError
from ebbtide.probes.command import MAX_OUTPUT, inherited_environment, run_command
from tests.probes.processes import alive, pid_in
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

CHILD = "sleep 300 & echo $! > child.pid"


@pytest.fixture
def run(tmp_path):
    return lambda command, timeout=60: run_command(command, tmp_path, dict(os.environ), timeout)


async def test_the_code_and_both_streams_come_back(run):
    assert await run("cat; printf 'a\\377'; echo b >&2; exit 3") == (3, "a\ufffd", "b\n")


async def test_a_child_in_the_background_neither_delays_the_answer_nor_stays(run, tmp_path):
    assert (await run(f"{CHILD}; echo 5")).stdout == "5\n"
    child = await pid_in(tmp_path / "child.pid")
    await eventually(lambda: not alive(child))


async def test_a_slow_command_times_out(run):
    with pytest.raises(EbbtideError, match="no answer within 50ms"):
        await run("sleep 300; true", 0.05)


async def test_a_cancelled_command_takes_its_children_with_it(run, tmp_path):
    running = asyncio.create_task(run(f"{CHILD}; wait", None))
    child = await pid_in(tmp_path / "child.pid")
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await eventually(lambda: not alive(child))


@pytest.mark.parametrize("turns", range(1, 7))
async def test_a_command_that_is_cancelled_as_it_starts_leaves_nothing(run, turns):
    before = set(psutil.Process().children())
    running = asyncio.create_task(run("sleep 300 & wait", None))
    for _ in range(turns):
        await asyncio.sleep(0)
    running.cancel()
    await eventually(running.done)
    assert running.cancelled()
    assert set(psutil.Process().children()) <= before


async def test_endless_output_ends_the_command(run):
    with pytest.raises(EbbtideError, match="printed more than 64 KiB"):
        await run("yes")


async def test_of_long_error_output_the_end_is_kept(run):
    result = await run("seq 100000 >&2")
    assert len(result.stderr) == MAX_OUTPUT and result.stderr.endswith("100000\n")


async def test_a_missing_program_is_named(run):
    with pytest.raises(EbbtideError, match="cannot run 'no-such-program': No such file"):
        await run(["no-such-program"])


def test_commands_find_ebbtide_but_none_of_its_tokens(monkeypatch):
    for name in ("EBBTIDE_TOKEN", "EBBTIDE_WORKER_TOKEN", "SHOP_TOKEN"):
        monkeypatch.setenv(name, "made-up")
    variables = inherited_environment()
    assert [name for name in variables if variables[name] == "made-up"] == ["SHOP_TOKEN"]
    assert variables["PATH"].endswith(str(Path(sys.executable).parent))
