"""A pipeline with one GPU stage: a group for each profile, beside Dask's Adaptive and on/off.

64 CPU tasks of 1 s, a P2P shuffle, 8 GPU tasks of 2 s, and 16 CPU tasks of 0.5 s. The tasks sleep.
Every worker has one thread, is forked from a process that has imported Dask, and talks TLS.
"""

import argparse
import asyncio
import json
import logging
import multiprocessing
import os
import statistics
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import dask
import dask.array as da
import distributed
import numpy as np
from distributed.deploy.spec import ProcessInterface
from harness import controller, verdict

from ebbtide.dask import Cluster, with_resources

CPUS, GPUS = 8, 4
IDLE = 0.0
"""Ebbtide's `downscale_delay`."""
TUNED = {"interval": "100ms", "wait_count": 5, "target_duration": "1s"}
"""By default Adaptive looks once a second, and aims to finish what it sees in 5 s."""
FORKS = multiprocessing.get_context("forkserver")
# All that this file imports, since each worker loads it.
FORKS.set_forkserver_preload(["dask.array", "dask.dataframe", "ebbtide.dask", "distributed.deploy"])


class Cost(NamedTuple):
    makespan: float
    worker_seconds: float
    gpu_seconds: float


def load(block: np.ndarray) -> np.ndarray:
    time.sleep(1)
    return block + 1


def infer(block: np.ndarray) -> np.ndarray:
    time.sleep(2)
    return block * 2


def finish(block: np.ndarray) -> np.ndarray:
    time.sleep(0.5)
    return block - 1


def pipeline(on_gpu: Callable[[da.Array], da.Array]) -> da.Array:
    meta = np.zeros((0, 0))
    loaded = da.ones((64, 64), chunks=(1, 64)).map_blocks(load, meta=meta)
    with dask.config.set({"array.chunk-size": 64 * 8}):  # Or Dask joins the inputs first.
        shuffled = loaded.rechunk((64, 8), method="p2p")
    inferred = on_gpu(shuffled.map_blocks(infer, meta=meta))
    return inferred.rechunk((32, 8), method="tasks").map_blocks(finish, meta=meta)


def slow_start(seconds: float) -> str:
    """A preload script, which a worker runs before it joins."""
    return f"import asyncio\nasync def dask_setup(worker):\n    await asyncio.sleep({seconds})\n"


class Meter:
    """Counts a worker from when it is ordered until it has gone, or the result is there."""

    def __init__(self, count: Callable[[], tuple[int, int]]) -> None:
        self._count = count
        self._seconds = np.zeros(2)
        self._done = threading.Event()

    def run(self, work: Callable[[], np.ndarray]) -> Cost:
        thread = threading.Thread(target=self._sample)
        began = time.monotonic()
        thread.start()
        try:
            assert (work() == 3).all()
        finally:
            makespan = time.monotonic() - began
            self._done.set()
            thread.join()
        return Cost(makespan, *self._seconds)

    def _sample(self) -> None:
        last = time.monotonic()
        while not self._done.wait(0.1):
            counts, now = np.array(self._count()), time.monotonic()
            self._seconds += counts * (now - last)
            last = now


def with_ebbtide(delay: float) -> Cost:
    devices = ["echo", json.dumps({"name": "gpu", "addresses": list(range(GPUS))})]
    gpu = {
        "executor": {"resources": {"gpu": {"amount": 1, "discovery_script": devices}}},
        "task": {"resources": {"gpu": 1}},
    }
    pool = {
        "kind": "dask",
        "max_replicas": CPUS + GPUS,
        "downscale_delay": IDLE,
        "profiles": {"default": {"max_replicas": CPUS}, "gpu": {"max_replicas": GPUS}},
        "env": {"DASK_DISTRIBUTED__WORKER__PRELOAD": repr([slow_start(delay)])},
    }
    with (
        controller({"etl": pool}, profiles={"gpu": gpu}) as running,
        Cluster.connect("etl", state=running.home / ".ebbtide") as cluster,
        distributed.Client(cluster),
    ):

        def count() -> tuple[int, int]:
            status = running.client.pool("etl")
            return status["replicas"], status["groups"]["gpu"]["replicas"]

        return Meter(count).run(pipeline(lambda array: with_resources(array, "gpu")).compute)


def serve(address: str, options: dict[str, Any]) -> None:
    async def work() -> None:
        worker = await distributed.Worker(address, **options)
        await worker.finished()
        os._exit(0)

    logging.disable()
    asyncio.run(work())


class Forked(ProcessInterface):
    """A worker for Dask's own cluster manager."""

    def __init__(self, scheduler: str, **options: Any) -> None:
        super().__init__()
        self.process = FORKS.Process(target=serve, args=(scheduler, options), daemon=True)

    async def start(self) -> None:
        self.process.start()
        await super().start()

    async def close(self) -> None:
        self.process.kill()
        await super().close()


def with_dask(delay: float, adapt: dict[str, Any] | None) -> Cost:
    """Adaptive has one shape of worker, so all have GPUs. On/off has both for the whole run."""
    local = {
        "host": "127.0.0.1",
        "protocol": "tls",
        "security": (security := distributed.Security.temporary()),
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
    }
    cpu = {"cls": Forked, "options": {**local, "nthreads": 1, "preload": [slow_start(delay)]}}
    gpu = {"cls": Forked, "options": {**cpu["options"], "resources": {"gpu": 1}}}
    scheduler = {"cls": distributed.Scheduler, "options": local}
    with (
        distributed.SpecCluster(scheduler=scheduler, worker=gpu, security=security) as cluster,
        distributed.Client(cluster) as client,
    ):

        def count() -> tuple[int, int]:
            specs = list(cluster.worker_spec.values())
            return len(specs), sum("resources" in spec["options"] for spec in specs)

        def pinned(array: da.Array) -> da.Array:
            array.dask.layers[array.name].annotations = {"resources": {"gpu": 1}}
            return array

        def work() -> np.ndarray:
            if adapt is not None:
                cluster.adapt(maximum=CPUS, **adapt)
                return client.compute(pipeline(lambda array: array)).result()
            cluster.worker_spec |= {f"cpu-{n}": cpu for n in range(CPUS)}
            cluster.scale(CPUS + GPUS)
            client.wait_for_workers(CPUS + GPUS)
            # Dask loses annotations when it optimises.
            array = pipeline(pinned)
            return client.compute(array, optimize_graph=False).result()

        return Meter(count).run(work)


POLICIES: dict[str, Callable[[float], Cost]] = {
    "Ebbtide": with_ebbtide,
    "Adaptive": lambda delay: with_dask(delay, {}),
    "Tuned Adaptive": lambda delay: with_dask(delay, TUNED),
    "On/off": lambda delay: with_dask(delay, None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs = parser.parse_args().runs
    logging.disable(logging.ERROR)
    (warming := FORKS.Process(target=int)).start()
    warming.join()

    for delay in (0, 5):
        print(f"Starts delayed by {delay} s; the median of {runs}, and each makespan")
        # In turns, so that whatever else the machine does falls on all alike.
        rounds = [[policy(delay) for policy in POLICIES.values()] for _ in range(runs)]
        costs = {}
        for name, results in zip(POLICIES, zip(*rounds, strict=True), strict=True):
            costs[name] = cost = Cost(*map(statistics.median, zip(*results, strict=True)))
            each = ", ".join(f"{result.makespan:.1f}" for result in results)
            print(
                f"  {name:14} {cost.makespan:5.1f} s ({each}), {cost.worker_seconds:.0f} "
                f"worker-seconds, {cost.gpu_seconds:.1f} GPU-worker-seconds",
                flush=True,
            )
        print(f"  The machine's load: {os.getloadavg()[1]:.1f}")
        for name in ("Adaptive", "Tuned Adaptive"):
            gpu = costs["Ebbtide"].gpu_seconds / costs[name].gpu_seconds
            slower = costs["Ebbtide"].makespan / costs[name].makespan
            print(
                f"  Against {name}: {gpu:.3f} of its GPU-worker-seconds ({verdict(gpu <= 0.25)}), "
                f"{slower:.2f} of its makespan ({verdict(slower <= 1.1)})"
            )


if __name__ == "__main__":
    main()
