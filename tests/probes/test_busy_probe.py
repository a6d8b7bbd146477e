import asyncio
import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from ebbtide.kinds.workers import WorkersSettings
from ebbtide.model.reading import Unavailable
from ebbtide.model.worker import Instance
from tests.backends.local.harness import Host


def probes_with(**keys):
    return WorkersSettings(run="true", max_replicas=1, **keys).open_probes()


async def poll(workers, fleet=None, **keys):
    (probe,) = probes_with(busy_probe={"timeout": 60, **keys})
    return list((await probe.poll(workers, fleet)).values())


@pytest.fixture
async def server():
    """A worker that answers with `text` and `status`, once `may_answer` is set."""
    state = SimpleNamespace(text="idle", status=200, requests=[], may_answer=asyncio.Event())
    state.may_answer.set()

    async def answer(request):
        state.requests.append((request.method, request.path_qs, await request.text()))
        state.headers = request.headers
        await state.may_answer.wait()
        return web.Response(text=state.text, status=state.status, headers={"Location": "/next"})

    async with RawTestServer(answer, host="127.0.0.1") as running:
        state.worker = Instance("w", "w", 0, "", host="127.0.0.1", port=running.port)
        yield state
        state.may_answer.set()


def test_there_is_a_probe_only_if_the_pool_has_one():
    assert (len(probes_with()), len(probes_with(busy_probe="/busy"))) == (0, 1)


@pytest.mark.parametrize("text", ["idle", "FALSE\n", "0", '{"busy": false}', '{"busy": 0}'])
async def test_a_clear_no_is_idle(server, text):
    server.text = text
    assert await poll([server.worker], path="/") == [None]


@pytest.mark.parametrize("text", ["Busy", "true", "2", "0.5", '{"busy": 3}'])
async def test_a_clear_yes_is_busy(server, text):
    server.text = text
    assert await poll([server.worker], path="/") == ["busy"]


@pytest.mark.parametrize("text", ["", "ok", "-1", "NaN", "null", "{}", "[" * 200_000], ids=len)
async def test_any_other_answer_is_not_idle(server, text):
    server.text = text
    (answer,) = await poll([server.worker], path="/")
    assert answer.cause.endswith("is not busy, idle or a number")


@pytest.mark.parametrize("status", [302, 404, 503])
async def test_another_status_is_not_idle_and_a_redirect_is_not_followed(server, status):
    server.status = status
    assert await poll([server.worker], path="/") == [Unavailable(f"status {status}")]
    assert len(server.requests) == 1


async def test_the_request_carries_its_headers_and_data(server):
    await poll([server.worker], path="/busy?a=1", headers={"X-Key": "k"}, post_data={"n": 1})
    assert server.requests == [("POST", "/busy?a=1", '{"n": 1}')]
    assert server.headers["X-Key"] == "k"


async def test_a_worker_that_hangs_is_not_idle(server):
    server.may_answer.clear()
    answers = await poll([server.worker], path="/", timeout="50ms")
    assert answers == [Unavailable("no answer within 50ms")]


async def test_workers_that_cannot_be_reached_do_not_spoil_the_others_answers(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        others = [replace(server.worker, name=str(each), port=each) for each in (port, None)]
        assert await poll([server.worker, *others], path="/") == [
            None,
            Unavailable(f"nothing listens on port {port}"),
            Unavailable("the worker has no address yet"),
        ]


@pytest.mark.parametrize(
    ("run", "answers"),
    [
        ("test $EBBTIDE_ORDINAL = 1", [None, "busy"]),
        ("echo $EBBTIDE_ORDINAL", [None, "busy"]),
        ("echo $EBBTIDE_ORDINAL | grep -c 1", [None, "busy"]),
        ("echo 12; echo 13", ["busy"] * 2),
        ("echo crashed >&2; exit 1", [Unavailable("exited with code 1: crashed")] * 2),
        ("echo no database; exit 1", [Unavailable("exited with code 1: no database")] * 2),
        ("echo idle; exit 2", [Unavailable("exited with code 2: idle")] * 2),
    ],
)
async def test_a_command_answers_by_its_output_or_else_by_its_code(tmp_path, run, answers):
    async with Host(tmp_path) as host:
        pool = host.pool()
        assert await poll(await pool.scale(2), pool.fleet, run=run) == answers
