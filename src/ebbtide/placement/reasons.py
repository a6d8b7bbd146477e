"""Why a tenant has its layout, in sentences."""

from collections.abc import Iterable

from ebbtide.placement.interface import Domain
from ebbtide.placement.layout import PoolLayout, TenantState
from ebbtide.placement.scoring import Selector
from ebbtide.placement.values import Pending
from ebbtide.support.text import listing, plural


def pending(layout: PoolLayout, shares: Iterable[TenantState]) -> dict[str, Pending]:
    reasons: dict[Selector, str | None] = {}
    result = {}
    for share in shares:
        if share.selector not in reasons:
            reasons[share.selector] = _shortage(layout, share.selector)
        reason, limit = reasons[share.selector], layout.limit(share)
        if reason is None or len(share.placed) >= limit:
            workers = plural(limit, "worker")
            reason = f"its partitions allow {workers}, with no room for more"
        result[share.name] = Pending(share.lacking, reason)
    return result


def _shortage(layout: PoolLayout, selector: Selector) -> str | None:
    pool = layout.pool
    schedulable, allows = pool.schedulable, pool.views[selector].allows
    if not schedulable.any():
        return "no worker is schedulable"
    if not (schedulable & allows).any():
        return f"no schedulable worker passes {_filters(layout, selector)}"
    if layout.open_room()[allows].any():
        return None
    if allows[schedulable].all():
        return "every schedulable worker is full"
    return f"every worker that passes {_filters(layout, selector)} is full"


def _filters(layout: PoolLayout, selector: Selector) -> str:
    filters = []
    if selector:
        filters.append(f"its node selector ({listing(f'{k}={v}' for k, v in selector)})")
    if predicates := layout.pool.adding.predicates:
        filters.append(f"the predicates ({listing(name for name, _ in predicates)})")
    return " and ".join(filters)


def explain(layout: PoolLayout, share: TenantState) -> list[str]:
    pool = layout.pool
    sentences = [_where(layout, share), f"The scheduler is {pool.adding.summary}."]
    schedulable = pool.schedulable
    usable = int((schedulable & pool.views[share.selector].allows).sum())
    if usable < (total := int(schedulable.sum())):
        workers = plural(total, "schedulable worker")
        sentences.append(
            f"It may use {usable} of {workers}, by {_filters(layout, share.selector)}."
        )
    if layout.is_confined(share):
        source = "Its partitions keep" if share.partitions else "NoMaxResourceCount keeps"
        sentences.append(f"{source} it to {plural(layout.limit(share), 'worker')}.")
    if share.placed:
        sentences += [_skew(layout, share, *bound) for bound in pool.adding.bounds.items()]
    if closed := [pool.workers[w].name for w in share.placed if not pool.is_schedulable(w)]:
        sentences.append(f"It keeps what it has on {listing(closed)}, but gets no more there.")
    if share.lacking:
        waiting = "1 vreplica is" if share.lacking == 1 else f"{share.lacking} vreplicas are"
        reason = pending(layout, [share])[share.name].reason
        sentences.append(f"{waiting} pending, because {reason}.")
    if share.placed:
        sentences.append("A running vreplica is not moved merely because a better worker has room.")
    return sentences


def _where(layout: PoolLayout, share: TenantState) -> str:
    has = f"It has {share.total} of {plural(share.wanted, 'vreplica')}"
    if not share.placed:
        return f"{has}."
    workers = layout.pool.workers
    ordered = sorted(share.placed, key=lambda worker: workers[worker].ordinal)
    parts = listing(f"{share.placed[worker]} on {workers[worker].name}" for worker in ordered)
    nodes, zones = (len(layout.counts(share, domain)) for domain in (Domain.NODE, Domain.ZONE))
    return f"{has}, on {plural(nodes, 'node')} in {plural(zones, 'zone')}: {parts}."


def _skew(layout: PoolLayout, share: TenantState, domain: Domain, bound: int) -> str:
    skew = layout.skew(share, domain)
    fact = f"Its {domain} skew is {skew}"
    if domain is Domain.ZONE:
        counts, names = layout.counts(share, domain), layout.pool.topology.zone_names
        others = (
            layout.pool.reach(share.selector).zones if len(counts) < layout.limit(share) else ()
        )
        zones = sorted({*counts, *others})
        parts = (f"{counts.get(zone, 0)} in {names[zone] or 'no zone'}" for zone in zones)
        fact += f" ({listing(parts)})"
    if skew <= bound:
        return f"{fact}, within the bound of {bound}."
    limit = "its limit on workers, or " if layout.is_confined(share) else ""
    return (
        f"{fact}, above the bound of {bound}: the emptier {domain}s have no room for it, "
        f"or using them would break {limit}another bound or another tenant's balance."
    )
