"""The best that any planner could do, by networkx, on a graph with a vertex for every worker."""

import networkx

IMBALANCE, UPSET = 10**4, 10**9


def _network(pool, totals, zone_costs):
    """A vreplica costs 1 wherever it was not before. `zone_costs` lists each one's, in a zone."""
    graph = networkx.MultiDiGraph()
    graph.add_node("sink", demand=sum(totals.values()))
    for name, worker in pool.workers.items():
        graph.add_edge(("worker", name), "sink", capacity=worker.capacity, weight=0)
    for name, tenant in pool.tenants.items():
        graph.add_node(name, demand=-totals[name])
        usable = [each for each in pool.workers.values() if pool.may_keep(tenant, each.name)]
        for zone in {each.zone for each in usable}:
            for cost in zone_costs(name, zone):
                graph.add_edge(name, (name, "zone", zone), capacity=1, weight=cost)
        for each in usable:
            edge = (name, "zone", each.zone), ("worker", each.name)
            graph.add_edge(*edge, capacity=pool.before[name].get(each.name, 0), weight=0)
            if pool.may_add(tenant, each.name):
                graph.add_edge(*edge, capacity=totals[name], weight=1)
    return graph


def _totals(pool):
    return {name: sum(pool.placed[name].values()) for name in pool.tenants}


def _kept(pool, name):
    tenant = pool.tenants[name]
    return {w: count for w, count in pool.before[name].items() if pool.may_keep(tenant, w)}


def _open_zones(pool, name):
    return {w.zone for w in pool.workers.values() if pool.may_add(pool.tenants[name], w.name)}


def most_that_fit(pool):
    graph = networkx.DiGraph()
    graph.add_nodes_from(["source", "sink"])
    for name, worker in pool.workers.items():
        graph.add_edge(("worker", name), "sink", capacity=worker.capacity)
    for name, tenant in pool.tenants.items():
        graph.add_edge("source", name, capacity=tenant.vreplicas)
        for worker, count in _kept(pool, name).items():
            graph.add_edge(name, ("worker", worker), capacity=count)
        for worker in pool.workers:
            if pool.may_add(tenant, worker):
                graph.add_edge(name, ("worker", worker), capacity=tenant.vreplicas)
    return networkx.maximum_flow_value(graph, "source", "sink")


def fewest_moves(pool, balanced):
    """To the planner's totals, and if `balanced` to a zone skew of 1. None if there is no way."""
    totals = _totals(pool)
    required = 0

    def zone_costs(name, zone):
        nonlocal required
        if not balanced:
            return [0] * totals[name]
        each, extra = divmod(totals[name], len(_open_zones(pool, name)))
        required += each
        return [-UPSET] * each + [0] * bool(extra)

    try:
        cost, _ = networkx.network_simplex(_network(pool, totals, zone_costs))
    except networkx.NetworkXUnfeasible:
        return None
    arrivals = cost + required * UPSET
    growth = sum(max(0, totals[name] - sum(pool.before[name].values())) for name in totals)
    return arrivals - growth if arrivals < UPSET else None


def _band(pool, name, max_skew):
    """The fewest and most in a zone, of a tenant that was balanced and has kept its total."""
    had = pool.spread(name, placed=_kept(pool, name))
    low = min((had[each] for each in _open_zones(pool, name)), default=0)
    high = max(had.values(), default=0)
    is_steady = had.total() == sum(pool.placed[name].values()) and high - low <= max_skew
    return (low, high) if is_steady else None


def upset(pool, max_skew):
    return [n for n in pool.tenants if _band(pool, n, max_skew) and pool.skew(n) > max_skew]


def excess_cost(pool, max_skew=1):
    """How far the layout is from the best, by the manual's order of aims, balanced or not."""
    totals = _totals(pool)

    def zone_costs(name, zone):
        if band := _band(pool, name, max_skew):
            low, high = band
            costs = [UPSET * max(0, low - n, n - high) ** 2 for n in range(totals[name] + 1)]
        else:
            costs = [IMBALANCE * n * n for n in range(totals[name] + 1)]
        return [costs[n + 1] - costs[n] for n in range(totals[name])]

    cost = 0
    for name in pool.tenants:
        cost += sum(sum(zone_costs(name, zone)[:n]) for zone, n in pool.spread(name).items())
        cost += sum(max(0, n - pool.before[name].get(w, 0)) for w, n in pool.placed[name].items())
    return cost - networkx.network_simplex(_network(pool, totals, zone_costs))[0]
