"""Two searches in a directed graph, given as the cost of each edge from each vertex."""

from collections import deque
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

V = TypeVar("V", bound=Hashable)


def shortest_path(graph: Mapping[V, Mapping[V, int]], starts: Iterable[V], goal: V) -> list[V]:
    """The path to the goal with the fewest edges. Empty if there is none."""
    parent = {start: start for start in starts}
    queue = deque(parent)
    while queue and goal not in parent:
        vertex = queue.popleft()
        for neighbour in graph.get(vertex, ()):
            if neighbour not in parent:
                parent[neighbour] = vertex
                queue.append(neighbour)
    if goal not in parent:
        return []
    path = [goal]
    while parent[path[-1]] != path[-1]:
        path.append(parent[path[-1]])
    return path[::-1]


def negative_cycles(graph: Mapping[V, Mapping[V, int]]) -> list[list[V]]:
    """Some disjoint negative cycles, found by Bellman-Ford. Empty only if there is none."""
    distance: dict[V, int] = {}
    parent: dict[V, V] = {}
    frontier = dict.fromkeys(graph)
    while frontier:
        improved: dict[V, None] = {}
        for vertex in frontier:
            here = distance.get(vertex, 0)
            for neighbour, cost in graph.get(vertex, {}).items():
                if here + cost < distance.get(neighbour, 0):
                    distance[neighbour], parent[neighbour] = here + cost, vertex
                    improved[neighbour] = None
        # Any cycle of parents is negative, and one shows long before the last round.
        if cycles := _cycles(parent, improved):
            return cycles
        frontier = improved
    return []


def _cycles(parent: Mapping[V, V], starts: Iterable[V]) -> list[list[V]]:
    cycles = []
    seen: set[V] = set()
    for vertex in starts:
        trail = []
        while vertex in parent and vertex not in seen:
            seen.add(vertex)
            trail.append(vertex)
            vertex = parent[vertex]
        if vertex in trail:
            cycles.append(trail[trail.index(vertex) :][::-1])
    return cycles
