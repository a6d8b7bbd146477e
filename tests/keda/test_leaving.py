"""An evaluator in a ScaledJob exits by itself, and never with a job on its way."""

import asyncio
import itertools
import subprocess
import sys

import pytest

from ebbtide.kinds.jobs.messages import Report
from ebbtide.model.worker import WorkerId
from tests.kinds.jobs.conftest import Shop
from tests.support.servers import free_port


@pytest.mark.looptime
async def test_it_is_told_to_leave_only_once_it_can_claim_no_more(world):
    shop, sequence = Shop(world), itertools.count()
    await shop.up("run: stubborn, downscale_delay: 0s")
    [first] = await shop.submit()
    fleet = world.fleets["p", "a/t"]
    [name] = fleet.instances
    caller = WorkerId(fleet.group, name, name)
    group = world.controller.group_of(caller)

    def report(may_leave=True, **keys):
        told = Report(session="s", sequence=next(sequence), slots=1, may_leave=may_leave, **keys)
        return world.pool.kind.poll(caller, told, lambda: group.may_work(caller))

    assert [task.id for task in (await report()).start] == [first]
    await world.pool.drain(name, force=False)
    await world.wait(1)
    again = await report()  # The first reply was lost.
    assert ([task.id for task in again.start], again.leave) == ([first], False)

    await report(results=[{"id": first, "attempt": 1, "exit_code": 0}])
    async with asyncio.timeout(1):
        assert (await report(wait=True)).leave
    await shop.submit()
    reply = await report()
    assert (reply.start, reply.leave) == ([], True)
    assert not (await report(may_leave=False)).leave


def test_it_does_not_wait_for_ever_for_a_controller():
    program = "from ebbtide.evaluator import loop; loop.ABANDONED_AFTER = 0.2; exit(loop.main())"
    variables = {
        "EBBTIDE_URL": f"http://127.0.0.1:{free_port()}",
        "EBBTIDE_WORKER_TOKEN": "none",
        "EBBTIDE_MAY_LEAVE": "1",
    }
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0 and "no job and no controller" in done.stderr
