"""The bounds that a pool's cron rules will set."""

import asyncio
from functools import lru_cache

from ebbtide.api.routes import Reply
from ebbtide.control.pool import Pool
from ebbtide.model.cron import CronRule
from ebbtide.scaling.schedule import bounds_at

_MOST_WINDOWS = 8
_MOST_FIRINGS = 50


class Window(Reply):
    start: float | None
    """Null for the present window."""
    end: float | None
    rules: list[str]
    min_replicas: int
    max_replicas: int


async def coming(pool: Pool) -> list[Window]:
    present, settings = pool.bounds(), pool.spec.settings
    if present.until is None:
        return []
    limits = settings.min_replicas, settings.max_replicas
    return await asyncio.to_thread(_windows, *limits, pool.spec.schedules, present.until)


@lru_cache(maxsize=64)
def _windows(minimum: int, maximum: int, rules: tuple[CronRule, ...], edge: float) -> list[Window]:
    found: list[Window] = []
    time = edge - 1
    for _ in range(_MOST_FIRINGS):
        bounds = bounds_at(minimum, maximum, rules, time)
        if found and found[-1].rules == list(bounds.active):
            found[-1].end = bounds.until
        elif len(found) == _MOST_WINDOWS:
            break
        else:
            found.append(
                Window(
                    start=time if found else None,
                    end=bounds.until,
                    rules=list(bounds.active),
                    min_replicas=bounds.lowest,
                    max_replicas=bounds.maximum,
                )
            )
        if bounds.until is None:
            break
        time = bounds.until
    return found
