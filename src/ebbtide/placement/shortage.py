"""Which tenants go without, when there are too few slots."""

from collections import Counter
from collections.abc import Mapping

from ebbtide.placement.interface import Domain
from ebbtide.placement.layout import PoolLayout, TenantState


def shed(layout: PoolLayout, worker: int) -> list[str]:
    """Brings a worker down to its capacity, and returns who lost vreplicas.

    First go those that are due to leave the zone anyway, and then those of whoever has most on the
    worker, so that nobody is silenced if there is no room elsewhere.
    """
    pool, excess = layout.pool, -layout.room[worker]
    if excess <= 0:
        return []
    ranked = []
    for name in layout.residents[worker]:
        share = layout.shares[name]
        held, surplus = share.placed[worker], 0
        if Domain.ZONE in pool.adding.max_skew and (zones := pool.reach(share.selector).zones):
            in_zone = layout.counts(share, Domain.ZONE)[pool.topology.zone[worker]]
            surplus = in_zone + share.wanted // -len(zones)
        for nth in range(min(held, excess)):
            ranked.append((nth < surplus, held - nth, share.total, share.arrival, name))
    losses = Counter(name for *_, name in sorted(ranked, reverse=True)[:excess])
    for name, count in losses.items():
        layout.remove(layout.shares[name], {worker: count})
    return list(losses)


def rations(had: Mapping[TenantState, int], room: int) -> dict[TenantState, int]:
    """Shares out the room: one slot to each tenant with none, then what each has just lost, then
    the rest in order.
    """
    granted = dict.fromkeys(had, 0)
    for goals in (dict.fromkeys(had, 1), had, {share: share.wanted for share in had}):
        for share, goal in goals.items():
            extra = max(0, min(room, min(goal, share.wanted) - share.total - granted[share]))
            granted[share] += extra
            room -= extra
    return granted
