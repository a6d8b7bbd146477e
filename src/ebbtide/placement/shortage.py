"""When slots are short: which tenants go without, and making room for those that are confined."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from ebbtide.placement.greedy import Filler
from ebbtide.placement.interface import Domain
from ebbtide.placement.layout import PoolLayout, TenantState


def shed(layout: PoolLayout, worker: int) -> list[str]:
    """Brings a worker down to its capacity, and returns who lost vreplicas.

    First go those that are due to leave the zone anyway, and then those of whoever has most on the
    worker, so that no tenant loses its last vreplica if there is no room elsewhere.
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


def share_room(had: Mapping[TenantState, int], room: int) -> dict[TenantState, int]:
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


def make_room(layout: PoolLayout, shares: Iterable[TenantState]) -> None:
    """Finds room for tenants that are on as many workers as they may be, all of them full.

    It tops up, trades up and moves neighbours. This is bin packing, so the steps are heuristics:
    they may miss a layout that fits more.
    """
    most_room = layout.open_room().max(initial=0)
    for share in shares:
        while most_room and share.lacking and len(share.placed) >= layout.limit(share):
            had = share.total
            Filler(layout).top_up(share, share.lacking)
            may_trade = most_room > min(share.placed.values())
            if not (
                share.total > had
                or (may_trade and _trade_up(layout, share))
                or _clear_out(layout, share)
            ):
                break
            most_room = layout.open_room().max()


def _trade_up(layout: PoolLayout, share: TenantState) -> bool:
    """Moves the tenant's smallest part to a roomier worker, in the same zone if possible."""
    pool = layout.pool
    source = min(share.placed, key=share.placed.__getitem__)
    count = share.placed[source]
    workers = pool.views[share.selector].workers
    room = np.minimum(layout.open_room()[workers], count + share.lacking)
    if room.max() <= count:
        return False
    best = workers[room == room.max()]
    is_near = pool.topology.domains[Domain.ZONE][best] == pool.topology.zone[source]
    layout.move(share, source, int(best[is_near.argmax()]), count)
    return True


def _clear_out(layout: PoolLayout, share: TenantState) -> bool:
    """Moves another tenant off one of this tenant's workers, without upsetting zone balance."""
    pool = layout.pool
    zones = pool.topology.domains[Domain.ZONE]
    for source in filter(pool.is_schedulable, share.placed):
        others = (layout.shares[name] for name in layout.residents[source])
        movable = [other for other in others if not layout.is_confined(other)]
        for other in sorted(movable, key=lambda other: source not in layout.fresh(other)):
            workers = pool.views[other.selector].workers
            workers = workers[layout.open_room()[workers] > 0]
            if Domain.ZONE in pool.adding.max_skew:
                workers = workers[zones[workers] == zones[source]]
            if len(workers):
                near = workers[: len(other.placed) + 1].tolist()
                target = min(near, key=lambda worker: other.placed.get(worker, 0))
                count = min(share.lacking, other.placed[source], layout.room[target])
                layout.move(other, source, target, count)
                return True
    return False
