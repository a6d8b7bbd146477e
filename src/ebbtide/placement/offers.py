"""The order in which a tenant would take slots, found without looking at every worker.

A slot costs its worker's price, plus a step for each vreplica that the tenant already has in that
zone, on that node and on that worker. So the successive costs within a zone, a node or a worker
only rise, and the cheapest slots overall are a merge of sorted streams. A stream is started only
when the merge gets to it, so a tenant costs the same in a pool of any size.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush, heapreplace
from itertools import chain, count, islice
from operator import add
from typing import NamedTuple

from ebbtide.placement.pool import WorkerTopology
from ebbtide.placement.scoring import INDEX

_END = 1 << 256
_WORKER = 2


class Shelf:
    """Workers by zone and node. Each group lists the cheapest price of each member, in order."""

    def __init__(self, topology: WorkerTopology, prices: Iterable[int]) -> None:
        """`prices` must be sorted."""
        self.price: dict[int, int] = {}
        self._domains = topology.zone, topology.node, range(topology.size)
        self._top: list[int] = []
        zones: dict[int, list[int]] = {}
        nodes: dict[int, list[int]] = {}
        self._groups = zones, nodes
        for price in prices:
            worker = price & INDEX
            self.price[worker] = price
            zone, node = topology.zone[worker], topology.node[worker]
            if node in nodes:
                nodes[node].append(price)
                continue
            nodes[node] = [price]
            if zone in zones:
                zones[zone].append(price)
            else:
                zones[zone] = [price]
                self._top.append(price)

    def discard(self, worker: int) -> None:
        if (price := self.price.pop(worker, None)) is None:
            return
        (zones, nodes), (zone, node, _) = self._groups, self._domains
        successor = None
        for heads in (nodes[node[worker]], zones[zone[worker]], self._top):
            position = bisect_left(heads, price)
            del heads[position]
            if successor is not None:
                insort(heads, successor)
            if position:
                return
            successor = heads[0] if heads else None

    def offers(
        self,
        steps: Sequence[int],
        held: Sequence[Mapping[int, int]],
        slots: Callable[[int], int],
    ) -> Iterator[int]:
        """Yields a worker for each slot, cheapest first. Nothing may change during iteration.

        `steps` and `held` are by zone, node and worker. `slots` says how many a worker offers,
        which must be at least 1 where the tenant holds nothing.
        """
        merge = _Merge(self._domains, self._groups, steps, held, slots)
        return map(INDEX.__and__, merge.costs(0, self._top))


class _Merge(NamedTuple):
    domains: Sequence[Sequence[int]]
    groups: Sequence[Mapping[int, list[int]]]
    steps: Sequence[int]
    held: Sequence[Mapping[int, int]]
    slots: Callable[[int], int]

    def costs(self, level: int, heads: list[int]) -> Iterator[int]:
        step, domain, held = self.steps[level], self.domains[level], self.held[level]
        # Until its stream is started, a member's cost here is only a lower bound.
        heap: list[tuple[int, int, Iterator[int] | None]] = []
        for head in chain(heads, (_END,)):
            while heap and heap[0][0] < head:
                cost, member, rest = heap[0]
                if rest is None:
                    rest = self._stream(level, member)
                else:
                    yield cost
                if (following := next(rest, None)) is None:
                    heappop(heap)
                else:
                    heapreplace(heap, (following, member, rest))
            if head is not _END:
                already = held.get(domain[head & INDEX])
                if not already:
                    yield head
                heappush(heap, (head + step * (already or 1), head, None))

    def _stream(self, level: int, head: int) -> Iterator[int]:
        key = self.domains[level][head & INDEX]
        step, already = self.steps[level], self.held[level].get(key, 0)
        costs: Iterator[int]
        if level == _WORKER:
            costs = islice(count(head + step * already, step), self.slots(key))
        else:
            within = self.costs(level + 1, self.groups[level][key])
            costs = map(add, within, count(step * already, step))
        if not already:
            next(costs)  # The first cost is the head, which has already been yielded.
        return costs
