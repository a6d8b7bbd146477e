import asyncio

import pytest

from ebbtide.support.tasks import background


async def test_a_task_that_is_cancelled_while_it_ends_its_background_work_stays_cancelled():
    tidying = asyncio.Event()

    async def slow_to_end():
        try:
            await asyncio.Event().wait()
        finally:
            tidying.set()
            await asyncio.sleep(60)

    async def owner():
        async with background(slow_to_end()):
            await asyncio.sleep(0)

    task = asyncio.create_task(owner())
    await tidying.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
