"""Long work that must stay on the event loop, done in turns with everything else."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")


async def paced(items: Iterable[T], in_a_turn: int) -> AsyncIterator[T]:
    """Yields a copy of the items, and gives the event loop a turn after each `in_a_turn`."""
    for index, item in enumerate(list(items)):
        if index and index % in_a_turn == 0:
            await asyncio.sleep(0)
        yield item
