"""Faults that a real API server cannot be made to show on demand."""

import asyncio
import math

import pytest

from ebbtide.kube import api
from ebbtide.kube.api import Api, KubeError
from ebbtide.kube.kubeconfig import KubeContext, Login
from ebbtide.kube.resources import PODS, TOKEN_REVIEWS
from ebbtide.kube.selector import Selector
from ebbtide.model.leadership import Term
from tests.kube.objects import ignore


def start(client, method="GET", body=None, **options):
    return asyncio.create_task(client.request(method, "/x", body, **options))


async def test_a_busy_server_is_asked_again_a_few_times(fake, kube):
    task = start(kube.api, "POST", {"a": 1})
    for _ in range(4):
        call = await fake.next()
        assert await call.request.json() == {"a": 1}
        assert call.request.headers["User-Agent"].startswith("ebbtide/")
        call.reply({"message": "slow down"}, 429, {"Retry-After": "0"})
    with pytest.raises(KubeError, match="slow down"):
        await task


@pytest.mark.parametrize(
    ("body", "status", "headers", "problem"),
    [
        ({"message": "later"}, 429, {"Retry-After": "3600"}, "later"),
        ({}, 307, {"Location": "/elsewhere"}, "answered 307"),
        ("<html>", 502, None, "answered 502 Bad Gateway"),
        ("<html>", 200, None, "did not answer as a Kubernetes API"),
    ],
)
async def test_other_answers_are_final(body, status, headers, problem, fake, kube):
    task = start(kube.api)
    (await fake.next()).reply(body, status, headers)
    with pytest.raises(KubeError, match=problem):
        await task
    assert fake.calls.empty()


async def test_a_write_without_an_answer_is_not_repeated(fake, kube):
    task = start(kube.api, "POST", {})
    (await fake.next()).cut()
    with pytest.raises(KubeError, match="the connection was lost") as caught:
        await task
    assert caught.value.status == 0
    assert fake.calls.empty()


async def test_a_lease_that_lapses_stops_even_a_retry_but_no_read_or_review(fake):
    term = Term("a", 1, math.inf)
    client = Api(KubeContext("fake", fake.url), term.check)
    task = start(client, "DELETE", {})
    call, term.valid_until = await fake.next(), 0
    call.reply({"message": "slow down"}, 429, {"Retry-After": "0"})
    with pytest.raises(KubeError, match="no worker is started or stopped"):
        await task
    for method, path in (("GET", "/x"), ("POST", TOKEN_REVIEWS.path())):
        task = asyncio.create_task(client.request(method, path))
        (call := await fake.next()).reply({})
        assert (call.request.method, await task) == (method, {})
    await client.close()


async def test_a_quoted_token_is_hidden(fake):
    client = Api(KubeContext("fake", fake.url, login=Login(token=b"hunter2")))
    task = start(client)
    (await fake.next()).reply({"message": "hunter2 is wrong"}, 401)
    with pytest.raises(KubeError, match=r"credentials: \*\*\* is wrong"):
        await task
    await client.close()


async def test_requests_are_bounded_and_watches_are_not_counted(fake, kube):
    for number in range(api.MAX_REQUESTS):
        kube.select(PODS, f"n{number}", Selector(), ignore)
        await fake.list(1)
        await fake.watch(1)
    tasks = [start(kube.api) for _ in range(api.MAX_REQUESTS)]
    calls = [await fake.next() for _ in tasks]
    with pytest.raises(KubeError, match=r"no answer from the Kubernetes API .* within 100ms"):
        await start(kube.api, timeout=0.1)
    assert fake.calls.empty()
    for call in calls:
        call.reply({})
    await asyncio.gather(*tasks)


async def test_closing_fails_requests_with_a_sentence(fake, kube):
    task = start(kube.api)
    await fake.next()
    await kube.close()
    for each in (task, start(kube.api)):
        with pytest.raises(KubeError):
            await each
