"""Waiting for a condition instead of for a time."""

import asyncio
import time

TIMEOUT = 60


def until(condition, timeout=2 * TIMEOUT):
    """Returns the condition's first true value. The wait may span the start of several programs."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still {value!r} after {timeout}s"
        time.sleep(min(0.02 + waited / 10, 0.25))  # Asking takes CPU from what is awaited.
    return value


async def eventually(condition, timeout=TIMEOUT):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {timeout}s"
        await asyncio.sleep(0.01)
    return value
