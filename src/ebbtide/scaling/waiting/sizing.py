"""How many slots keep the wait within its bound, by a normal approximation of the queue.

A request begins on time if, by its deadline, all that were ahead of it have a slot or have
ended. A slot that is there for `t` seconds takes one of them at once, and `t / service` more.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ebbtide.scaling.waiting.observed import Backlog

LEAD = 1.5
"""How far to plan ahead, in start delays. A worker that comes just at a deadline can take only one
request in time.
"""
CATCH_UP = 2.0
"""The start delays in which to clear a backlog: one to start a worker, and one to work."""
_SETTLES_IN = 8.0
"""The service times after which a queue has reached its steady state."""
_LARGEST_LOAD = 1e6
_STUCK = 5.0
"""If this many requests should have ended and none has, the running ones are unusually slow."""


class Estimates(NamedTuple):
    rate: float
    """Arrivals in a second."""
    scatter: float
    """The variance of arrivals, as a multiple of that of Poisson ones."""
    service: float
    """The mean seconds that a request takes."""
    spread: float
    """The variance of that time, over the square of its mean."""
    delay: float
    """The seconds from this plan until the workers of the next one would be ready."""
    wait: float
    headroom: float
    """The safety margin, in standard deviations."""


class SlotSupply(NamedTuple):
    slots: float
    ready_in: float


def blind_for(delay: float, wait: float) -> float:
    """For how long work will arrive that no later plan can help."""
    return max(LEAD * delay - wait, 0.0)


def standing(estimates: Estimates, running: int) -> float:
    """The slots for what may arrive before a new worker could be of use."""
    rate, scatter, service, _, delay, wait, _ = estimates
    if not (blind := blind_for(delay, wait)):
        return 0.0
    most, short = 0.0, min(wait, blind / 2)
    # A queue may form at any time until then. Before it does, every request has its slot.
    for queueing in (0.0, short, math.sqrt(short * blind)):
        left = math.exp((queueing - blind) / service)
        fresh = rate * (service * (1 - left) + queueing)
        variance = running * left * (1 - left) + scatter * fresh
        turns = (queueing + wait) / service
        most = max(most, _ahead(estimates, running * left + fresh, variance, turns) / (1 + turns))
    # The normal curve is too hopeful for a queue that has time to settle, and for a single slot.
    if blind > _SETTLES_IN * service or rate * service < 1:
        return max(most, _exactly(estimates))
    return most


def _exactly(estimates: Estimates) -> int:
    """The slots needed by Erlang's C formula, with Allen and Cunneen's allowance for spread."""
    load, allowed = (
        estimates.rate * estimates.service,
        math.erfc(estimates.headroom / math.sqrt(2)) / 2,
    )
    turns = 2 * estimates.wait / estimates.service / (1 + estimates.spread)
    load = min(load, _LARGEST_LOAD)
    # The recursion soon forgets where it began, so it need not begin at 0.
    slots = int(max(load - 4 * math.sqrt(load), 0))
    blocked = 1 - slots / load if slots else 1.0
    while True:
        slots += 1
        blocked = load * blocked / (slots + load * blocked)
        if slots > load:
            waits = blocked / (1 - load / slots * (1 - blocked))
            if waits * math.exp((load - slots) * turns) <= allowed:
                return slots


def catching_up(estimates: Estimates, present: int, supply: Iterable[SlotSupply]) -> float:
    """The slots for the work that is here and what will join it, given when each could begin."""
    is_blind = blind_for(estimates.delay, estimates.wait) > 0
    deadline = CATCH_UP * estimates.delay if is_blind else estimates.wait
    coming = estimates.rate * (deadline - estimates.wait)
    turns = deadline / estimates.service
    requests, total = _ahead(estimates, present + coming, coming * estimates.scatter, turns), 0.0
    for slots, ready_in in supply:
        each = 1 + max(deadline - ready_in, 0) / estimates.service
        total += min(slots, requests / each)
        requests -= slots * each
        if requests <= 0:
            break
    return total if is_blind else min(total, present)


def rescuing(estimates: Estimates, backlog: Backlog, still_for: float, allowed: float) -> float:
    """The slots for the head of a queue that has not moved for a while, and may not in time."""
    waiting, running, longest = backlog
    # Until this age, the next plan's workers would still be in time.
    safe = estimates.wait - estimates.delay * 1.1
    if longest < safe or not running or not waiting:
        return 0.0
    ending = running / estimates.service
    # Requests that began together may end together, so a pause of one service time says nothing.
    if (still := min(still_for, longest)) > 2 * estimates.service and ending * still > _STUCK:
        return running + waiting / (1 + estimates.delay / estimates.service)
    if safe > 0 and math.exp(-ending * estimates.delay) > allowed:
        return running + 1 + (waiting - 1) * (1 - safe / longest)
    return 0.0


def _ahead(estimates: Estimates, mean: float, variance: float, turns: float) -> float:
    """The requests to provide for, with headroom also for fewer ending in the time than usual."""
    ending = mean * turns / (1 + turns)
    # Within one service time the ends look random, whatever the spread of the durations.
    deviation = math.sqrt(variance + ending * (1 + estimates.spread * turns) / (1 + turns))
    # Small counts have a longer tail than the normal curve. This is Cornish and Fisher's term.
    skew = max(estimates.headroom**2 - 1, 0) / 6 * min(deviation, 1) / (1 + turns)
    # The half is for rounding: the request itself needs a whole slot.
    return mean + estimates.headroom * deviation + skew + 0.5
