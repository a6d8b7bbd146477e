import sys

from tests.support.waiting import eventually

SERVER = f"{sys.executable} -m http.server $PORT --bind $HOST"
FILE = {"run": "test -e up", "interval": "10ms", "timeout": 60}


async def test_a_server_is_ready_once_its_path_answers_200(host):
    pool = host.pool(SERVER, readiness_probe={"path": "/up", "timeout": 60})
    assert not (await pool.scale(1))[0].ready
    await eventually(lambda: pool.workers[0].problem == "its readiness probe fails: status 404")
    host.touch("up")
    await eventually(lambda: pool.workers[0].ready)
    assert pool.workers[0].problem is None


async def test_a_worker_that_misses_its_deadline_is_unhealthy(host):
    pool = host.pool(readiness_probe={"run": "echo no model; false", "deadline": "50ms"})
    await pool.scale(1)
    unhealthy = await eventually(lambda: pool.workers[0].unhealthy)
    assert unhealthy == "not ready within 50ms: it exited with code 1: no model"


async def test_a_ready_worker_that_keeps_failing_is_unhealthy(host):
    host.touch("up")
    pool = host.pool(readiness_probe=FILE)
    await pool.scale(1)
    await eventually(lambda: pool.workers[0].ready)
    (host.directory / "up").unlink()
    assert "3 times in a row" in await eventually(lambda: pool.workers[0].unhealthy)
    assert not pool.workers[0].ready


async def test_failures_with_successes_between_them_do_not_add_up(host):
    two_in_three_fail = "echo >> asked; test $(($(wc -l < asked) % 3)) = 1"
    pool = host.pool(readiness_probe=FILE | {"run": two_in_three_fail})
    await pool.scale(1)
    await eventually(lambda: len(host.lines("asked")) > 9 or pool.workers[0].unhealthy)
    assert pool.workers[0].ready


async def test_a_new_versions_probe_does_not_judge_an_adopted_old_worker(host):
    await host.pool().scale(1)
    await host.restart()
    assert host.pool(readiness_probe=FILE).workers[0].ready
