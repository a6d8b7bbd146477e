"""A PySpark pipeline with one GPU stage: a spark pool from zero, beside a fixed standalone cluster.

18 CPU tasks of 15 s, a shuffle, 4 GPU tasks of 10 s, a shuffle, and 3 CPU tasks of 20 s. The tasks
sleep. The time runs from the creation of the Spark context, when the fixed cluster is already up.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError
from urllib.request import urlopen

from harness import controller, directory, free_port, listens, running, until, verdict

from ebbtide.spark import Cluster

CPUS, GPUS = 3, 2
PROGRAM = """
import sys, time
from operator import add
from pyspark import SparkConf, SparkContext, TaskContext
from pyspark.resource import ExecutorResourceRequests, ResourceProfileBuilder, TaskResourceRequests

master, devices, runs, cpus = sys.argv[1:]

def step(name, seconds):
    def run(pairs):
        pairs = list(pairs)
        with open(runs, "a") as file:
            print(name, TaskContext.get().partitionId(), file=file)
        time.sleep(seconds)
        return pairs
    return run

conf = SparkConf().setMaster(master).set("spark.executor.cores", 1)
conf.set("spark.dynamicAllocation.enabled", "true")
conf.set("spark.dynamicAllocation.maxExecutors", cpus)
SparkContext._ensure_initialized()
print("began", flush=True)
sc = SparkContext(conf=conf)
executor = ExecutorResourceRequests().cores(1).memory("2g").resource("gpu", 1, devices)
gpu = ResourceProfileBuilder().require(executor).require(TaskResourceRequests().resource("gpu", 1))
pairs = sc.parallelize([(n % 36, n) for n in range(3600)], 18).mapPartitions(step("cpu", 15))
pairs = pairs.reduceByKey(add, 4).mapPartitions(step("gpu", 10)).withResources(gpu.build)
pairs = pairs.map(lambda pair: (pair[0] % 3, pair[1])).reduceByKey(add, 3)
print(pairs.mapPartitions(step("last", 20)).values().sum(), flush=True)
"""


class Cost(NamedTuple):
    makespan: float
    gpu_seconds: float
    repeats: int


def run(home: Path, master_url: str, gpu_workers: Callable[[], int]) -> Cost:
    """Counts a GPU worker from when it is ordered until it has gone, or the result is there."""
    command = [sys.executable, "-c", PROGRAM, master_url, devices(home), home / "runs", str(CPUS)]
    with (
        (home / "driver.log").open("w") as log,
        running(*command, stdout=subprocess.PIPE, stderr=log) as program,
    ):
        assert program.stdout
        assert program.stdout.readline() == b"began\n"
        os.set_blocking(program.stdout.fileno(), False)
        began = last = time.monotonic()
        gpu_seconds = 0.0
        while not (answer := program.stdout.readline()):
            assert program.poll() is None, (home / "driver.log").read_text()
            time.sleep(0.25)
            gpu_seconds += gpu_workers() * ((now := time.monotonic()) - last)
            last = now
    assert int(answer) == sum(range(3600))
    runs = Counter((home / "runs").read_text().splitlines())
    return Cost(last - began, gpu_seconds, runs.total() - len(runs))


def devices(home: Path, count: int = GPUS) -> Path:
    (script := home / f"gpus-{count}.sh").write_text(
        f"#!/bin/sh\necho '{json.dumps({'name': 'gpu', 'addresses': list('0123'[:count])})}'\n"
    )
    script.chmod(0o755)
    return script


def with_ebbtide() -> Cost:
    pool = {
        "kind": "spark",
        "max_replicas": CPUS + GPUS,
        "max_replicas_per_group": GPUS,
        "profiles": {"default": {"max_replicas": CPUS}},
        "downscale_delay": 2,
    }
    with (
        controller({"etl": pool}) as up,
        Cluster.connect("etl", state=up.home / ".ebbtide") as cluster,
    ):

        def gpu_workers() -> int:
            return sum(each["group"] != "default" for each in up.client.pool("etl")["workers"])

        return run(up.home, cluster.master_url, gpu_workers)


def with_fixed_cluster() -> Cost:
    """Stock daemons without encryption. The smallest worker is filled first, so nothing stalls."""
    port, web = free_port(), free_port()
    url = f"spark://127.0.0.1:{port}"
    with directory() as home, contextlib.ExitStack() as daemons:
        log = daemons.enter_context((home / "daemons.log").open("w"))

        def start(name: str, settings: dict[str, object], *arguments: str) -> None:
            options = " ".join(f"-Dspark.{key}={value}" for key, value in settings.items())
            command = "spark-class", f"org.apache.spark.deploy.{name}", "--host", "127.0.0.1"
            variables = {**os.environ, "SPARK_DAEMON_JAVA_OPTS": options}
            daemons.enter_context(running(*command, *arguments, env=variables, stderr=log))

        def workers() -> int:
            try:
                with urlopen(f"http://127.0.0.1:{web}/json/") as reply:
                    return int(json.load(reply)["aliveworkers"])
            except HTTPError:  # The master listens before it has this page.
                return 0

        policy = {"deploy.workerSelectionPolicy": "MEMORY_FREE_ASC", "master.rest.enabled": False}
        start("master.Master", policy, "--port", str(port), "--webui-port", str(web))
        until(lambda: listens(web))
        gpu = {"worker.resource.gpu.amount": 1}
        gpu_settings = gpu | {"worker.resource.gpu.discoveryScript": devices(home, 1)}
        for index in range(CPUS + GPUS):
            settings, memory = ({}, "1g") if index < CPUS else (gpu_settings, "2g")
            shape = "--cores", "1", "--memory", memory, "--webui-port", "0"
            start("worker.Worker", settings, *shape, "--work-dir", str(home / str(index)), url)
        until(lambda: workers() == CPUS + GPUS, interval=0.5)
        return run(home, url, lambda: GPUS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1)
    runs = parser.parse_args().runs
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"

    rounds = [(with_ebbtide(), with_fixed_cluster()) for _ in range(runs)]
    costs = []
    for name, results in zip(("Ebbtide", "Fixed"), zip(*rounds, strict=True), strict=True):
        costs.append(cost := Cost(*map(statistics.median, zip(*results, strict=True))))
        each = ", ".join(f"{result.makespan:.1f}" for result in results)
        print(
            f"{name:8} {cost.makespan:.1f} s ({each}), {cost.gpu_seconds:.0f} GPU-worker-seconds, "
            f"{sum(result.repeats for result in results)} tasks repeated"
        )
    ours, fixed = costs
    gpu, slower = ours.gpu_seconds / fixed.gpu_seconds, ours.makespan / fixed.makespan
    print(
        f"{gpu:.2f} of the GPU-worker-seconds ({verdict(gpu <= 0.5)}), and {slower:.2f} of the "
        f"makespan ({verdict(slower <= 1.25)}). The machine's load: {os.getloadavg()[1]:.1f}"
    )


if __name__ == "__main__":
    main()
