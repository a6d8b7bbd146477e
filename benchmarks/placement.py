"""Times the planner in seconds of CPU, and fails if it misses a target."""

import gc
import statistics
import sys
import time
from collections.abc import Callable
from itertools import cycle
from typing import TypeVar

from ebbtide.placement import Cluster, Scheduler, SchedulerPolicy, Tenant, Worker
from ebbtide.placement.planner import Planner

T = TypeVar("T")

TENANTS, VREPLICAS, WORKERS, CAPACITY = 10_000, 10, 6_000, 20
WORKERS_PER_NODE = 10
ROUNDS, LOSSES = 5, 50

KNATIVE = SchedulerPolicy.model_validate(
    {
        "predicates": [{"name": "NoMaxResourceCount", "args": {"num_partitions": 100}}],
        "priorities": [
            {"name": "AvailabilityZonePriority", "weight": 10, "args": {"max_skew": 2}},
            {"name": "LowestOrdinalPriority", "weight": 2},
            {"name": "EvenPodSpread", "weight": 2, "args": {"max_skew": 2}},
        ],
    }
)


def timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.process_time()
    result = work()
    return time.process_time() - began, result


def workers(count: int, zones: str = "abc") -> list[Worker]:
    """They are dealt to the letters of `zones` in turn."""
    nodes = count // WORKERS_PER_NODE // len(zones) * len(zones)
    return [
        Worker(name=f"w{n}", ordinal=n, capacity=CAPACITY, node=f"n{n % nodes}", zone=zone)
        for n, zone in zip(range(count), cycle(zones))
    ]


def bulk(
    tenants: int, size: int, scheduler: Scheduler = "spread", zones: str = "abc"
) -> tuple[float, Planner]:
    """From an empty planner to the whole plan, the setters included."""
    members = workers(size, zones)
    demand = [Tenant(name=f"t{n}", vreplicas=VREPLICAS) for n in range(tenants)]
    planner = Planner(scheduler)

    def place() -> None:
        for worker in members:
            planner.set_worker(worker)
        for tenant in demand:
            planner.set_tenant(tenant)
        plan = planner.plan()
        assert len(plan.changed) == tenants and not plan.pending

    gc.collect()
    return timed(place)[0], planner


def losses(planner: Planner) -> list[float]:
    """Milliseconds for each of some busy workers, lost one after another."""
    times = []
    gc.collect()  # Or one of them pays for a full collection that the bulk left due.
    for number in range(LOSSES):
        planner.remove_worker(f"w{number * 97}")
        seconds, plan = timed(planner.plan)
        assert plan.changed
        times.append(seconds * 1000)
    return times


def say_losses(name: str, times: list[float]) -> None:
    print(f"{name}: median {statistics.median(times):.1f} ms, worst {max(times):.1f} ms")


def targets() -> bool:
    small, large = [], []
    for _ in range(ROUNDS):  # They alternate and last as long, so that a busy spell slows both.
        small.append(statistics.mean(bulk(TENANTS, WORKERS)[0] for _ in range(10)))
        large.append(bulk(10 * TENANTS, 10 * WORKERS)[0])
    first, ratio = statistics.median(small), statistics.median(large) / statistics.median(small)
    print(f"{TENANTS} tenants x {VREPLICAS} on {WORKERS} workers: {first:.2f} s (target 1 s)")
    print(f"ten times that: {first * ratio:.2f} s, or {ratio:.1f} times as long (target 12)")
    times = losses(bulk(TENANTS, WORKERS)[1])
    say_losses("one lost worker (target 10 ms)", times)
    return first < 1 and ratio < 12 and max(times) < 10


def other_cases() -> None:
    for name, scheduler in (("pack", "pack"), ("Knative's shipped policy", KNATIVE)):
        print(f"under {name}: {bulk(TENANTS, WORKERS, scheduler)[0]:.2f} s")
    needed = TENANTS * VREPLICAS // CAPACITY
    for name, size, zones in (
        ("99% full", needed + LOSSES, "abc"),
        ("with no slot to spare", needed, "abc"),
        ("with zones too unequal to balance", needed + 200, "aaabbc"),
    ):
        seconds, planner = bulk(TENANTS, size, zones=zones)
        say_losses(f"a pool {name}: {seconds:.2f} s; one lost worker", losses(planner))

    planner = bulk(TENANTS, WORKERS)[1]
    seconds, size = timed(lambda: planner.compacted(Cluster(capacity=CAPACITY)))
    print(f"finding that it compacts to {size} workers: {seconds:.2f} s")
    zone = workers(WORKERS)[::3]
    for worker in zone:
        planner.remove_worker(worker.name)
    seconds, plan = timed(planner.plan)
    print(f"a zone is lost: {seconds:.2f} s, {plan.moves} moves")
    for worker in zone:
        planner.set_worker(worker)
    seconds, plan = timed(planner.plan)
    print(f"it returns: {seconds:.2f} s, {plan.moves} moves")


def main() -> int:
    met = targets()
    other_cases()
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
