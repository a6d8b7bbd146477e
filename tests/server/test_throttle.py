import asyncio

import pytest
from aiohttp import web

from ebbtide.server.throttle import BYTES_PER_REQUEST, Throttle

pytestmark = pytest.mark.looptime


async def served(throttle, key, seconds):
    """How many requests get through, for a caller who asks again as soon as it is answered."""
    now, count = asyncio.get_running_loop().time, 0
    end = now() + seconds
    while now() < end:
        try:
            async with throttle.turn(key):
                count += 1
        except web.HTTPTooManyRequests:
            pass
    return count


async def test_a_caller_gets_a_burst_and_then_the_rate_whatever_others_do():
    throttle = Throttle("a token", rate=10, burst=30, at_once=4)
    *flood, other = await asyncio.gather(*(served(throttle, key, 100) for key in "aaaaaaab"))
    assert 1020 <= sum(flood) <= 1030 and 1020 <= other <= 1030


async def test_bytes_count_and_the_refusal_says_how_long_to_wait():
    throttle = Throttle("a token", rate=10, burst=30, at_once=4)
    async with throttle.turn("a") as charge:
        charge(75 * BYTES_PER_REQUEST)
    with pytest.raises(web.HTTPTooManyRequests) as refusal:
        async with throttle.turn("a"):
            pass
    assert refusal.value.headers["Retry-After"] == "5"
    await asyncio.sleep(5)
    async with throttle.turn("a"):
        pass
