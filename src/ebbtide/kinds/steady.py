"""The demand that `plan` shows for a pool with `target_wait`, with nothing learnt. Pure."""

import math
from collections.abc import Mapping

from ebbtide.model.decision import Demand
from ebbtide.model.reading import Reading, Value
from ebbtide.scaling.waiting import Goal
from ebbtide.support.text import duration, number

_ASSUMED_SERVICE_TIME = 1.0
_HIGHEST_LOAD = 1e9


def given_time(readings: Mapping[str, Reading]) -> float:
    return reading.value if isinstance(reading := readings["service_time"], Value) else 0.0


def for_rate(goal: Goal, qps: float, concurrency: float, service_time: float) -> Demand:
    """Returns the demand for a load. Any two figures give the third, and 0 means unknown."""
    if not (qps or concurrency):
        return Demand("requests", 0, "there are no requests")
    each = service_time or (concurrency / qps if qps and concurrency else _ASSUMED_SERVICE_TIME)
    each = min(max(each, 1e-9), 1e9)
    load = max(qps * each, concurrency)
    slots = _erlang_c(min(load, _HIGHEST_LOAD), goal.wait / each, 1 - goal.on_time)
    assumed = "" if service_time or (qps and concurrency) else " (unless service_time is set)"
    reason = (
        f"requests come at random, {load / each:.6g} a second, and take {each:.6g}s{assumed}; "
        f"{number(goal.on_time * 100)}% are to begin within {duration(goal.wait)}"
    )
    return Demand("requests", math.ceil(slots / goal.slots), reason)


def for_backlog(goal: Goal, jobs: int, service_time: float) -> tuple[int, str]:
    """Returns the workers needed to start all jobs in time, and a clause that explains it."""
    if not service_time:
        return math.ceil(jobs / goal.slots), ", each in a slot (unless service_time is set)"
    turns = 1 + int(min(goal.wait / service_time + 1e-9, jobs))
    clause = f" of {service_time:.6g}s, to begin within {duration(goal.wait)}"
    return math.ceil(jobs / turns / goal.slots), clause


def _erlang_c(load: float, wait: float, late: float) -> int:
    """The fewest slots that keep the late share within `late`. `wait` is in service times."""
    # Erlang B's recursion forgets where it began, so a high load need not count up from 0.
    slots = max(int(load - 10 * math.sqrt(load)), 0)
    blocked = 1 - slots / load if slots else 1.0
    while True:
        slots += 1
        blocked = load * blocked / (slots + load * blocked)
        if slots > load:
            waits = slots * blocked / (slots - load * (1 - blocked))
            if waits * math.exp((load - slots) * wait) <= late:
                return slots
