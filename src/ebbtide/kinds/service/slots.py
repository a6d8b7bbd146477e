"""Sharing each worker's `concurrency` among the proxies. Pure."""

from collections.abc import Sequence
from typing import NamedTuple


class Need(NamedTuple):
    requests: int
    longest_wait: float


def share_out(workers: Sequence[str], slots: int, needs: Sequence[Need]) -> list[dict[str, int]]:
    """For each proxy, the slots that it should have at each worker."""
    left = _totals(slots * len(workers), needs)
    shares: list[dict[str, int]] = [{} for _ in needs]
    for index, worker in enumerate(workers):
        # Evenly over the workers, so that each proxy can balance among them.
        to_come = len(workers) - index
        here = [total // to_come for total in left]
        neediest = sorted(range(len(needs)), key=lambda proxy: -(left[proxy] % to_come))
        for proxy in neediest[: slots - sum(here)]:
            here[proxy] += 1
        for proxy, count in enumerate(here):
            shares[proxy][worker] = count
            left[proxy] -= count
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
