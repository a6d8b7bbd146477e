"""Playing a graph forward for a short time, to see which lanes will soon have work."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

BUDGET = 5000
"""The most tasks that one forecast simulates. A later forecast finds the work behind them."""


@dataclass(frozen=True, slots=True)
class Graph(Generic[T]):
    running: Iterable[T]
    ready: Mapping[str, list[T]]
    """The ready tasks of each lane, by priority. Tasks beyond `BUDGET` may be left out."""
    lane: Callable[[T], str]
    priority: Callable[[T], tuple[float, ...]]
    missing: Callable[[T], int]
    """Returns how many inputs a task still lacks."""
    dependents: Callable[[T], Iterable[T]]


def peaks(
    graph: Graph[T],
    remaining: Callable[[T], float],
    slots: Mapping[str, int],
    horizons: Mapping[str, float],
) -> Counter[str]:
    """By lane, the most tasks that are ready or running just as one of them becomes ready."""
    order = itertools.count()
    ends = [(remaining(task), next(order), task) for task in graph.running]
    heapq.heapify(ends)
    busy = Counter(graph.lane(task) for *_, task in ends)
    queues = defaultdict[str, list[tuple[tuple[float, ...], int, T]]](list)
    for lane, tasks in graph.ready.items():
        queues[lane] = [(graph.priority(task), next(order), task) for task in tasks]
    arrived = Counter[T]()
    most = Counter[str]()

    now, horizon = 0.0, max(horizons.values(), default=0.0)
    for _ in range(BUDGET):
        for lane, queue in queues.items():
            while queue and busy[lane] < slots.get(lane, 0):
                *_, task = heapq.heappop(queue)
                busy[lane] += 1
                heapq.heappush(ends, (now + remaining(task), next(order), task))
        if not ends or ends[0][0] > horizon:
            break
        now, _, done = heapq.heappop(ends)
        busy[graph.lane(done)] -= 1
        for task in graph.dependents(done):
            arrived[task] += 1
            if arrived[task] == graph.missing(task):
                lane = graph.lane(task)
                heapq.heappush(queues[lane], (graph.priority(task), next(order), task))
                if now <= horizons.get(lane, 0.0):
                    most[lane] = max(most[lane], len(queues[lane]) + busy[lane])
    return most
