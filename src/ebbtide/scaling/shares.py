"""Dividing a number of workers among those who want more of them than there are."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)


class Claim(NamedTuple):
    need: int
    """For the work that there is."""
    wish: int
    """With the workers that are only kept in case more comes."""
    weight: int = 1
    party: str | None = None


def divide(total: int, claims: Mapping[str, Claim]) -> dict[str, int]:
    """Among the parties first, so that none gains by making more claims."""
    parties: dict[Hashable, dict[str, Claim]] = defaultdict(dict)
    for name, claim in claims.items():
        parties[claim.party or (name,)][name] = claim
    together = {}
    for party, own in parties.items():
        needs, wishes, weights, _ = zip(*own.values(), strict=True)
        together[party] = Claim(sum(needs), sum(wishes), max(weights))
    shares: dict[str, int] = {}
    for party, share in _divide(total, together).items():
        shares |= _divide(share, parties[party])
    return shares


def _divide(total: int, claims: Mapping[K, Claim]) -> dict[K, int]:
    """By weight, and every need before any wish. In a tie, the earlier claim comes first."""
    if sum(claim.wish for claim in claims.values()) <= total:
        return {name: claim.wish for name, claim in claims.items()}
    shares = dict.fromkeys(claims, 0)
    for limits in ([c.need for c in claims.values()], [c.wish for c in claims.values()]):
        # Whoever has least for their weight is next, so each gets one before any gets two.
        queue = [
            (shares[name] / claim.weight, -claim.weight, order, name, limit)
            for order, ((name, claim), limit) in enumerate(zip(claims.items(), limits, strict=True))
            if shares[name] < limit
        ]
        heapq.heapify(queue)
        while queue and total:
            _, rank, order, name, limit = heapq.heappop(queue)
            shares[name] += 1
            total -= 1
            if shares[name] < limit:
                heapq.heappush(queue, (shares[name] / -rank, rank, order, name, limit))
    return shares
