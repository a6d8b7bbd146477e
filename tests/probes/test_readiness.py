import asyncio

import pytest

from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.worker import Instance
from ebbtide.probes import readiness
from ebbtide.support.tasks import background
from tests.support.servers import free_port


@pytest.mark.parametrize("keys", [{"path": "/"}, {"tcp": True}])
async def test_a_closed_port_is_a_problem_only_once_the_start_is_slow(keys, monkeypatch):
    probe, reports = ReadinessProbe(**keys), asyncio.Queue()
    worker = Instance("w", "w", 0, "", host="127.0.0.1", port=free_port())

    def report(verdict):
        reports.put_nowait(verdict.problem)

    async with background(
        readiness.follow(probe, lambda: readiness.check_port(probe, worker), report)
    ):
        assert await reports.get() is None
        monkeypatch.setattr(readiness, "USUAL_START", 0)
        while (problem := await reports.get()) is None:
            pass
    assert problem == f"its readiness probe fails: nothing listens on port {worker.port}"
