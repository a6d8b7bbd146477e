"""Splitting long work on the event loop into batches, so that other work can run between them."""

import asyncio
import gc
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_PASSES = 8
"""About as many passes of the event loop as lie between a new connection and its decision."""


async def give_way() -> None:
    """Lets other work run through several steps, so that it waits for one piece of long work.

    After a single pass, a request would wait for another piece at each of its steps.
    """
    # Objects that replace others trigger no collection, and one would later visit them all at once.
    gc.collect(generation=1)
    for _ in range(_PASSES):
        await asyncio.sleep(0)


async def paced(items: Iterable[T], in_a_turn: int) -> AsyncIterator[T]:
    """Yields a copy of the items, and gives the event loop a turn after each `in_a_turn`."""
    for index, item in enumerate(list(items)):
        if index and index % in_a_turn == 0:
            await give_way()
        yield item
