"""An ordinary PySpark program: a stage on CPUs, a shuffle, and a stage on GPUs."""

from operator import add
from pathlib import Path

from pyspark import SparkConf, SparkContext, TaskContext
from pyspark.resource import ExecutorResourceRequests, ResourceProfileBuilder, TaskResourceRequests


def on_gpu(pair: tuple[int, int]) -> tuple[int, int, list[str]]:
    return *pair, TaskContext.get().resources()["gpu"].addresses


conf = SparkConf().set("spark.dynamicAllocation.enabled", "true").set("spark.executor.cores", "1")
with SparkContext(conf=conf) as sc:
    executor = ExecutorResourceRequests().cores(1).memory("1g")
    executor.resource("gpu", 1, str(Path(__file__).resolve().with_name("gpus.sh")))
    task = TaskResourceRequests().resource("gpu", 1)
    gpu = ResourceProfileBuilder().require(executor).require(task).build

    sums = sc.parallelize(range(100), 2).map(lambda n: (n % 2, n)).reduceByKey(add, 1)
    for key, total, devices in sorted(sums.map(on_gpu).withResources(gpu).collect()):
        print(f"{key}: {total}, on GPU {devices[0]}")
