"""Improving a layout of shapes over cells, as a min-cost flow.

An edge from one cell to another is the cheapest move of one vreplica between them. A path that ends
in a cell with room places a pending vreplica, and a cycle of negative cost betters the layout.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from heapq import heappop, heappush
from itertools import combinations, islice, pairwise
from typing import NamedTuple

from ebbtide.placement.costs import Costs
from ebbtide.placement.graph import negative_cycles, shortest_path
from ebbtide.placement.scoring import Selector
from ebbtide.placement.shapes import TenantShape, TenantShapes, zone_of

_FREE = -1
"""The vertex that every cell with room leads to, and that leads to every cell."""
_NUMBER_BITS = 32
_NUMBER = (1 << _NUMBER_BITS) - 1

_Changes = dict[TenantShape, dict[int, int]]


class _Move(NamedTuple):
    shape: TenantShape
    source: int
    target: int


class MinCostFlow:
    """Owns the graph of possible moves, and applies the chosen moves to the shapes.

    Vertices from 0 up are cells. Those below `_FREE` are gates, one for each class and zone. A move
    costs the same to any open cell of a zone, so it needs only an edge to the gate.
    """

    def __init__(
        self,
        shapes: TenantShapes,
        room: dict[int, int],
        open_cells: Mapping[Selector, Sequence[int]],
        max_skew: int | None,
    ) -> None:
        self.changed: dict[str, None] = {}
        self._shapes = shapes
        self._room = room
        self._max_skew = max_skew
        self._graph: dict[int, dict[int, int]] = {cell: {} for cell in room}
        self._gates: dict[Selector, dict[int, int]] = {}
        for selector, cells in open_cells.items():
            gates = self._gates[selector] = {}
            for cell in cells:
                gate = gates.setdefault(zone_of(cell), _FREE - 1 - len(self._graph))
                self._graph.setdefault(gate, {})[cell] = 0
        self._graph[_FREE] = dict.fromkeys(room, 0)
        for cell in room:
            self._fill(cell, 0)
        self._costs: dict[TenantShape, Costs] = {}
        self._numbers: dict[TenantShape, int] = {}
        self._numbered: list[TenantShape | None] = []
        self._movers: dict[int, dict[int, list[int]]] = {cell: defaultdict(list) for cell in room}
        """For each edge a heap of the shapes that can make the move, as a cost and a number."""
        self._dead_ends: set[tuple[int, ...]] = set()
        for shape in shapes.members:
            self._link(shape)

    def place(self, name: str, lacking: int) -> None:
        """Finds room for as many as possible, moving others out of the way."""
        while lacking:
            shape = self._shapes.of[name]
            starts = (*self._gates[shape.selector].values(), *self._vacated(shape))
            # Placing others never opens a path from where there was none.
            if starts in self._dead_ends or not (path := shortest_path(self._graph, starts, _FREE)):
                self._dead_ends.add(starts)
                return
            cells = [vertex for vertex in path if vertex >= 0]
            changes = _changes(self._moves(path))
            amount = min(lacking, self._room[cells[-1]])
            while self._cost({**changes, shape: {cells[0]: 1}}, amount) is None:
                amount //= 2
            movers = [(self._members(each, 1), each) for each in changes]
            for names, each in movers:
                self._apply(names, changes[each], amount)
            self._apply([name], {cells[0]: 1}, amount)
            lacking -= amount

    def improve(self) -> None:
        while cycles := negative_cycles(self._graph):
            for moves in [self._moves(_closed(cycle)) for cycle in cycles]:
                # Another of these cycles may have used up a shape.
                if all(move.shape in self._shapes.members for move in moves):
                    self._cancel(_changes(self._untangled(moves)))

    def _moves(self, path: list[int]) -> list[_Move]:
        moves = []
        for index, (source, vertex) in enumerate(pairwise(path)):
            if source >= 0 and vertex != _FREE:
                target = vertex if vertex >= 0 else path[index + 2]
                shape = self._numbered[self._movers[source][vertex][0] & _NUMBER]
                assert shape is not None
                moves.append(_Move(shape, source, target))
        return moves

    def _untangled(self, moves: list[_Move]) -> list[_Move]:
        """Two moves of one tenant between zones may each count on the same gain.

        Swapping their targets cuts the cycle in two that cost no more, so one is negative.
        """
        for (i, first), (j, second) in combinations(enumerate(moves), 2):
            if first.shape == second.shape and _changes_zone(first) and _changes_zone(second):
                halves = (
                    [*moves[:i], first._replace(target=second.target), *moves[j + 1 :]],
                    [second._replace(target=first.target), *moves[i + 1 : j]],
                )
                untangled = [self._untangled(half) for half in halves]
                return min(untangled, key=lambda half: self._cost(_changes(half), 1) or 0)
        return moves

    def _cancel(self, changes: _Changes) -> None:
        """Goes round the cycle for as many tenants, and as often for each, as pays."""
        net: dict[int, int] = {}
        for cells in changes.values():
            for cell, change in cells.items():
                net[cell] = net.get(cell, 0) + change
        rooms = [self._room[cell] for cell, change in net.items() if change > 0]
        tenants = min(*(len(self._shapes.members[shape]) for shape in changes), *rooms, 1 << 62)
        amount, cost = 1, self._cost(changes, 1) or 0
        while all(2 * amount * tenants <= room for room in rooms):
            doubled = self._cost(changes, 2 * amount)
            if doubled is None or doubled >= cost:
                break
            amount, cost = 2 * amount, doubled
        # Choose the tenants first, because applying a change adds members to other shapes.
        movers = [(self._members(shape, tenants), cells) for shape, cells in changes.items()]
        for names, cells in movers:
            self._apply(names, cells, amount)

    def _cost(self, changes: _Changes, amount: int) -> int | None:
        total = 0
        for shape, cells in changes.items():
            cost = self._costs[shape].of_changes((c, n * amount) for c, n in cells.items())
            if cost is None:
                return None
            total += cost
        return total

    def _members(self, shape: TenantShape, number: int) -> list[str]:
        # Read from the end: a dict that is emptied from the front gets slow to start reading.
        return list(islice(reversed(self._shapes.members[shape]), number))

    def _apply(self, names: list[str], cells: Mapping[int, int], amount: int) -> None:
        old = self._shapes.of[names[0]]
        counts = dict(old.counts)
        for cell, change in cells.items():
            counts[cell] = counts.get(cell, 0) + change * amount
            self._fill(cell, change * amount * len(names))
        new = old._replace(counts=tuple(sorted(item for item in counts.items() if item[1])))
        for name in names:
            self._shapes.put(name, new)
            self.changed[name] = None
        if new not in self._numbers:
            self._link(new)
        if old not in self._shapes.members:
            self._unlink(old)

    def _fill(self, cell: int, amount: int) -> None:
        self._room[cell] -= amount
        if self._room[cell] > 0:
            self._graph[cell][_FREE] = 0
        else:
            self._graph[cell].pop(_FREE, None)

    def _vacated(self, shape: TenantShape) -> list[int]:
        counts = self._costs[shape].counts
        return [cell for cell, had in shape.origin if counts.get(cell, 0) < had]

    def _link(self, shape: TenantShape) -> None:
        gates = self._gates[shape.selector]
        costs = self._costs[shape] = Costs(shape, gates, self._max_skew)
        targets = [(gate, zone, *costs.of_arriving(zone, False)) for zone, gate in gates.items()]
        for cell in self._vacated(shape):
            targets.append((cell, zone_of(cell), *costs.of_arriving(zone_of(cell), True)))
        number = self._numbers[shape] = len(self._numbered)
        self._numbered.append(shape)
        for source in costs.counts:
            home, (stay, leave) = zone_of(source), costs.of_leaving(source)
            movers, edges = self._movers[source], self._graph[source]
            for vertex, zone, near, far in targets:
                if vertex != source:
                    cost = stay + near if zone == home else leave + far
                    heap = movers[vertex]
                    heappush(heap, cost << _NUMBER_BITS | number)
                    edges[vertex] = heap[0] >> _NUMBER_BITS

    def _unlink(self, shape: TenantShape) -> None:
        self._numbered[self._numbers.pop(shape)] = None
        targets = [*self._gates[shape.selector].values(), *self._vacated(shape)]
        for source in self._costs.pop(shape).counts:
            movers, edges = self._movers[source], self._graph[source]
            for vertex in targets:
                heap = movers[vertex]
                while heap and self._numbered[heap[0] & _NUMBER] is None:
                    heappop(heap)
                if heap:
                    edges[vertex] = heap[0] >> _NUMBER_BITS
                else:
                    edges.pop(vertex, None)


def _closed(cycle: list[int]) -> list[int]:
    """The cycle as a path that starts and ends at a cell, so that no gate splits a move."""
    start = cycle.index(max(cycle))
    return cycle[start:] + cycle[: start + 1]


def _changes_zone(move: _Move) -> bool:
    return zone_of(move.source) != zone_of(move.target)


def _changes(moves: list[_Move]) -> _Changes:
    changes: _Changes = {}
    for shape, source, target in moves:
        cells = changes.setdefault(shape, {})
        cells[source] = cells.get(source, 0) - 1
        cells[target] = cells.get(target, 0) + 1
    return changes
