"""Waiting for a condition instead of for a time."""

import asyncio
import time

PATIENCE = 60


def until(condition, timeout=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout}s"
        time.sleep(0.02)
    return value


async def eventually(condition, timeout=PATIENCE):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout}s"
        await asyncio.sleep(0.01)
    return value
