"""How many slots keep the wait within its bound, by a normal approximation of the queue.

A request begins on time if, by its deadline, all that were ahead of it have a slot or have
ended. A slot that is there for `t` seconds takes one of them at once, and `t / service` more.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ebbtide.scaling.waiting.observed import Backlog

LEAD = 1.5
"""In start delays. A worker that comes just at a deadline can take only one request in time."""
CATCH_UP = 2.0
"""Likewise, for a backlog: a worker should work on it for as long as it took to start."""
SETTLES_IN = 8.0
"""In service times."""
LARGEST_LOAD = 1e6
STUCK = 5.0
"""If so many requests should have ended and none has, those that run are not like the others."""


class Outlook(NamedTuple):
    rate: float
    scatter: float
    service: float
    spread: float
    delay: float
    """From this plan until the workers of the next one would be ready."""
    wait: float
    headroom: float
    """In standard deviations."""


class Supply(NamedTuple):
    slots: float
    ready_in: float


def blind_for(delay: float, wait: float) -> float:
    """For how long work will arrive that no later plan can help."""
    return max(LEAD * delay - wait, 0.0)


def standing(outlook: Outlook, running: int) -> float:
    """The slots for what may arrive before a new worker could be of use."""
    rate, scatter, service, _, delay, wait, _ = outlook
    if not (blind := blind_for(delay, wait)):
        return 0.0
    most, short = 0.0, min(wait, blind / 2)
    # A queue may form at any time until then. Before it does, every request has its slot.
    for queueing in (0.0, short, math.sqrt(short * blind)):
        left = math.exp((queueing - blind) / service)
        fresh = rate * (service * (1 - left) + queueing)
        variance = running * left * (1 - left) + scatter * fresh
        turns = (queueing + wait) / service
        most = max(most, _ahead(outlook, running * left + fresh, variance, turns) / (1 + turns))
    # The normal curve is too hopeful for a queue that has time to settle, and for a single slot.
    if blind > SETTLES_IN * service or rate * service < 1:
        return max(most, _exactly(outlook))
    return most


def _exactly(outlook: Outlook) -> int:
    """By Erlang's C formula, with Allen and Cunneen's allowance for the spread."""
    load, allowed = outlook.rate * outlook.service, math.erfc(outlook.headroom / math.sqrt(2)) / 2
    turns = 2 * outlook.wait / outlook.service / (1 + outlook.spread)
    load = min(load, LARGEST_LOAD)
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


def catching_up(outlook: Outlook, present: int, supply: Iterable[Supply]) -> float:
    """The slots for the work that is here and what will join it, given when each could begin."""
    is_blind = blind_for(outlook.delay, outlook.wait) > 0
    deadline = CATCH_UP * outlook.delay if is_blind else outlook.wait
    coming = outlook.rate * (deadline - outlook.wait)
    turns = deadline / outlook.service
    requests, total = _ahead(outlook, present + coming, coming * outlook.scatter, turns), 0.0
    for slots, ready_in in supply:
        each = 1 + max(deadline - ready_in, 0) / outlook.service
        total += min(slots, requests / each)
        requests -= slots * each
        if requests <= 0:
            break
    return total if is_blind else min(total, present)


def rescuing(outlook: Outlook, backlog: Backlog, still_for: float, allowed: float) -> float:
    """The slots for the head of a queue that has not moved for a while, and may not in time."""
    waiting, running, longest = backlog
    # Until this age, the next plan's workers would still be in time.
    safe = outlook.wait - outlook.delay * 1.1
    if longest < safe or not running or not waiting:
        return 0.0
    ending = running / outlook.service
    # Those that began together may end together, so a pause of one service time says nothing.
    if (still := min(still_for, longest)) > 2 * outlook.service and ending * still > STUCK:
        return running + waiting / (1 + outlook.delay / outlook.service)
    if safe > 0 and math.exp(-ending * outlook.delay) > allowed:
        return running + 1 + (waiting - 1) * (1 - safe / longest)
    return 0.0


def _ahead(outlook: Outlook, mean: float, variance: float, turns: float) -> float:
    """The requests to provide for, with headroom also for fewer ending in the time than usual."""
    ending = mean * turns / (1 + turns)
    # Within one service time the ends look random, whatever the spread of the durations.
    deviation = math.sqrt(variance + ending * (1 + outlook.spread * turns) / (1 + turns))
    # Small counts have a longer tail than the normal curve. This is Cornish and Fisher's term.
    skew = max(outlook.headroom**2 - 1, 0) / 6 * min(deviation, 1) / (1 + turns)
    # The half is for rounding: the request itself needs a whole slot.
    return mean + outlook.headroom * deviation + skew + 0.5
