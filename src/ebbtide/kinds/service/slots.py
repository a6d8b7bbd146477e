"""Sharing each worker's `concurrency` among the proxies. Pure."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Need(NamedTuple):
    requests: int
    longest_wait: float
    in_flight: Mapping[str, int] = {}


def share_slots(workers: Sequence[str], slots: int, needs: Sequence[Need]) -> list[dict[str, int]]:
    """For each proxy, the slots that it should have at each worker.

    Only free slots move, since a request may take hours. A proxy that has more than its share may
    start nothing, so that whichever of its requests ends first makes room.
    """
    shares = [{worker: need.in_flight.get(worker, 0) for worker in workers} for need in needs]
    free = {worker: max(0, slots - sum(share[worker] for share in shares)) for worker in workers}
    totals = _totals(slots * len(workers), needs)
    owed = [total - sum(share.values()) for total, share in zip(totals, shares, strict=True)]
    left, to_come = [0] * len(needs), 0
    for proxy in sorted(range(len(needs)), key=lambda proxy: -needs[proxy].longest_wait):
        left[proxy] = min(max(owed[proxy], 0), sum(free.values()) - to_come)
        to_come += left[proxy]
        if owed[proxy] < 0:
            shares[proxy] = dict.fromkeys(workers, 0)
    for worker in (worker for worker in workers if free[worker] and to_come):
        # Spread the slots evenly over the workers, so that each proxy can balance among them.
        count = min(free[worker], to_come)
        here = [total * count // to_come for total in left]
        neediest = sorted(range(len(needs)), key=lambda proxy: -(left[proxy] * count % to_come))
        for proxy in neediest[: count - sum(here)]:
            here[proxy] += 1
        for proxy, given in enumerate(here):
            shares[proxy][worker] += given
            left[proxy] -= given
        to_come -= count
    return shares


def _totals(total: int, needs: Sequence[Need]) -> list[int]:
    asked = sum(need.requests for need in needs)
    if asked <= total:
        spare = (total - asked) // max(len(needs), 1)
        totals = [need.requests + spare for need in needs]
        order = sorted(range(len(needs)), key=lambda proxy: totals[proxy])
    else:
        # Slots are kept back for the oldest requests, or a quiet proxy's would never be served.
        order = sorted(range(len(needs)), key=lambda proxy: -needs[proxy].longest_wait)
        order = [proxy for proxy in order if needs[proxy].requests]
        shared = max(total - len(order), 0)
        totals = [shared * need.requests // asked for need in needs]
    for index in range(total - sum(totals) if order else 0):
        totals[order[index % len(order)]] += 1
    return totals
