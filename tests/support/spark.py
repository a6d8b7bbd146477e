"""A PySpark program that knows nothing of Ebbtide, and that a test drives line by line."""

import json
import os
import sys
from collections import Counter

from tests.support.project import EBBTIDE
from tests.support.servers import program
from tests.support.waiting import until

TIMEOUT = 300
DYNAMIC = {"dynamicAllocation_enabled": "true", "executor_cores": 1}
GPUS = """#!/bin/sh
echo '{"name": "gpu", "addresses": ["0", "1"]}'
"""
_SHELL = """
import json, os, sys, time
from operator import add
from pyspark import SparkContext, TaskContext
from pyspark.resource import *

here = os.getcwd()

def step(name):
    '''Notes each run of a task, and waits while the test has the step paused.'''
    def run(items):
        items = list(items)
        with open(f"{here}/runs", "a") as runs:
            print(name, TaskContext.get().partitionId(), file=runs)
        while os.path.exists(f"{here}/{name}.paused"):
            time.sleep(0.1)
        return items
    return run

def addresses(_):
    return sorted(TaskContext.get().resources()["gpu"].addresses)

executor = ExecutorResourceRequests().cores(2).memory("6g").memoryOverhead("2g")
executor.pysparkMemory("2g").resource("gpu", 2, f"{here}/gpus.sh")
task = TaskResourceRequests().cpus(2).resource("gpu", 2)
sc = SparkContext()
gpu = ResourceProfileBuilder().require(executor).require(task).build
for line in open(f"{sys.argv[1]}.questions"):
    try:
        answer = eval(line)
    except Exception as error:
        answer = f"failed: {error}"
    with open(f"{sys.argv[1]}.answers", "a") as answers:
        print(json.dumps(answer, default=repr), file=answers)
"""
_QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"


class SparkShell:
    """Owns the program's process. `settings` are Spark's, without their `spark.`."""

    def __init__(self, project, pool, name="shell", **settings):
        program("java", "default-jdk-headless")
        self._project, self._name, self._asked = project, name, 0
        project.write(_SHELL, "shell.py")
        project.write(GPUS, "gpus.sh")
        (project.directory / "gpus.sh").chmod(0o755)
        usual = {"executor_heartbeatInterval": "2s", "executor_extraJavaOptions": _QUICK_JVM}
        command = [EBBTIDE.removesuffix("ebbtide") + "spark-submit", "--name", name]
        command += ["--driver-java-options", _QUICK_JVM, "--conf", "spark.ui.port=0"]
        for key, value in (usual | settings).items():
            command += ["--conf", f"spark.{key.replace('_', '.')}={value}"]
        project.environment |= {"PYSPARK_PYTHON": sys.executable}
        os.mkfifo(pipe := project.directory / f"{name}.questions")  # spark-submit keeps stdin.
        self._questions = os.open(pipe, os.O_RDWR)
        with (project.directory / f"{name}.log").open("w") as log:
            self.process = project.spawn(
                *(EBBTIDE, "spark", pool, "--", *command, "shell.py", name),
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._project.read(f"{self._name}.log")

    def start(self, expression):
        self._asked += 1
        os.write(self._questions, f"{expression}\n".encode())

    def answer(self):
        def answers():
            assert self.process.poll() is None, self.log
            lines = self._project.read(f"{self._name}.answers").split("\n")[:-1]
            return len(lines) == self._asked and lines

        return json.loads(until(answers, TIMEOUT)[-1])

    def ask(self, expression):
        self.start(expression)
        return self.answer()

    def runs(self, step):
        """How often each of the step's tasks has started."""
        lines = map(str.split, self._project.read("runs").splitlines())
        return sorted(Counter(line[1] for line in lines if line[0] == step).values())

    def pause(self, step):
        self._project.touch(f"{step}.paused")

    def resume(self, step):
        (self._project.directory / f"{step}.paused").unlink()

    def end(self):
        os.close(self._questions)
        return self.process.wait(TIMEOUT)


def run_the_stages(project, shell, restart, check_gpu_worker):
    """The story for every backend. The pool is `etl`, with room for three workers."""

    def workers(**wanted):
        return project.workers("etl", **wanted)

    def gpu_workers():
        return [each for each in workers() if each["group"] != "default"]

    assert shell.ask("sc.master").startswith("spark://")
    assert workers() == []
    for step in ("cpu", "gpu", "last"):
        shell.pause(step)
    shell.start(
        "sorted(sc.parallelize(range(100), 2).mapPartitions(step('cpu'))"
        ".map(lambda x: (x % 4, x)).reduceByKey(add, 1).mapPartitions(step('gpu'))"
        ".map(lambda pair: (pair[0] % 2, pair[1])).withResources(gpu)"
        ".reduceByKey(add, 1).mapPartitions(step('last')).collect())"
    )
    until(lambda: len(shell.runs("cpu")) == 2, TIMEOUT)
    assert (len(workers(group="default")), gpu_workers()) == (2, [])
    restart()
    until(lambda: sum("tasks" in each["holds"] for each in workers()) == 2, TIMEOUT)
    shell.resume("cpu")

    until(lambda: shell.runs("gpu"), TIMEOUT)
    [gpu] = gpu_workers()
    check_gpu_worker(gpu)
    # The GPU stage has fetched its input, so one default executor can keep all of that.
    until(lambda: len(workers(group="default")) == 1, TIMEOUT)
    assert workers(group="default")[0]["holds"] == ["shuffle"]
    shell.resume("gpu")
    until(lambda: shell.runs("last") and not gpu_workers(), TIMEOUT)
    shell.resume("last")
    assert shell.answer() == [[0, 2450], [1, 2500]]
    assert [shell.runs(step) for step in ("cpu", "gpu", "last")] == [[1, 1], [1], [1]]
    assert "Finished decommissioning" in project.run("logs", "etl", gpu["id"], "--lines", "200")

    cached = "sc.parallelize(range(1, 1001), 6).withResources(gpu).map(addresses)"
    assert shell.ask(f"(kept := {cached}.mapPartitions(step('kept')).cache()).count()") == 1000
    until(lambda: not gpu_workers(), TIMEOUT)
    assert shell.ask("kept.map(str).distinct(1).collect()") == ["['0', '1']"]
    assert shell.runs("kept") == [1] * 6
    assert shell.end() == 0
    until(lambda: not workers(), TIMEOUT)
    assert project.client.pool("etl")["problems"] == []
    assert "lost" not in project.log
