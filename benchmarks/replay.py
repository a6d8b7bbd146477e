"""Times the replay of a day with a million requests in seconds of CPU, against a bare queue."""

import json
import sys
import time
from heapq import heapreplace
from pathlib import Path

import numpy as np
from harness import verdict

from ebbtide.config.loading import parse
from ebbtide.simulate.replay import replay
from ebbtide.simulate.result import Floats

REQUESTS, DAY = 1_000_000, 86400
POOLS = {
    "target_wait": {"kind": "service", "target_wait": "5s"},
    "target_qps_per_replica": {"kind": "service", "concurrency": 1, "target_qps_per_replica": 0.7},
    "concurrency": {"kind": "service", "concurrency": 1},
    "jobs": {"kind": "jobs"},
    "a rule on a queue": {"rules": [{"type": "rq", "url": "redis://localhost", "target": 2}]},
}


def bare_queue(arrivals: Floats, durations: Floats) -> float:
    """The floor: a fixed pool, in the fewest lines."""
    began, free_at, waits = time.process_time(), [0.0] * 16, []
    for arrival, duration in zip(arrivals.tolist(), durations.tolist(), strict=True):
        begun = max(arrival, free_at[0])
        waits.append(begun - arrival)
        heapreplace(free_at, begun + duration)
    return time.process_time() - began


def timed(keys: dict, arrivals: Floats, durations: Floats) -> float:
    file = json.dumps({"pools": {"pool": {"run": "work", "max_replicas": 100, **keys}}})
    pool = parse(file, Path("ebbtide.yaml")).pools["pool"]
    began = time.process_time()
    replay(pool, arrivals, durations, start_delay=10)
    return time.process_time() - began


def main() -> bool:
    random = np.random.default_rng(0)
    arrivals = 1.7e9 + np.sort(random.uniform(0, DAY, REQUESTS))
    durations = random.exponential(1, REQUESTS)
    met = []
    for name, keys in POOLS.items():
        floor = bare_queue(arrivals, durations)
        tenth = timed(keys, arrivals[: REQUESTS // 10], durations[: REQUESTS // 10])
        whole = timed(keys, arrivals, durations)
        met += [whole < 20, whole < 12 * tenth]
        print(
            f"{name}: {whole:.1f} s ({verdict(met[-2])}), {whole / floor:.0f} times a bare queue, "
            f"{whole / tenth:.1f} times a tenth of it ({verdict(met[-1])})",
            flush=True,
        )
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
