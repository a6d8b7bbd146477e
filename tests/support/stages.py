"""Dask pools for tests, and tasks that say where they ran."""

import json
import os
import time
from collections import Counter
from pathlib import Path

import distributed

from ebbtide.dask import Cluster, task_resources
from ebbtide.model.profile import Profile
from tests.support.project import ROOT
from tests.support.waiting import until

PYTHONPATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
"""Workers import the tests' tasks, and the release of Dask that the tests have."""
FOUR_GPUS = """echo '{"name": "gpu", "addresses": ["a", "b", "c", "d"]}'"""


def gpus(amount=1, per_task=1, script=FOUR_GPUS, **executor):
    resources = {"gpu": {"amount": amount, "discovery_script": script}}
    return Profile(
        executor={"resources": resources, **executor}, task={"resources": {"gpu": per_task}}
    )


GPU = gpus()
WIDE = Profile(executor={"cores": 2})


def where(*_):
    """`gpu`, `wide` or `default`."""
    if task_resources():
        return "gpu"
    return "wide" if distributed.get_worker().state.nthreads == 2 else "default"


def wait_at(gate, value=None):
    """Leaves a file in the directory `gate`, and returns once that has a file `open`."""
    gate = Path(gate)
    (gate / f"{os.environ['EBBTIDE_WORKER']}.{time.monotonic_ns()}.in").touch()
    until((gate / "open").exists)
    return value


def arrivals(gate):
    """The workers of the tasks that have reached the gate."""
    return [path.name.partition(".")[0] for path in Path(gate).glob("*.in")]


class Completions(distributed.SchedulerPlugin):
    """Counts how often each task has produced its result."""

    name = "completions"

    def __init__(self):
        self.counts = Counter()

    def transition(self, key, start, finish, *args, **kwargs):
        if finish == "memory":
            self.counts[key] += 1


def completions(dask_scheduler):
    return list(dask_scheduler.plugins[Completions.name].counts.items())


class Etl:
    """The pool `etl` of a project's controller, and a Dask client of it."""

    def __init__(self, project):
        self.project = project
        self.client = None

    def write(self, file=(), **keys):
        profiles = {"gpu": GPU.model_dump(mode="json", exclude_defaults=True)}
        pool = {
            "kind": "dask",
            "max_replicas": 6,
            "downscale_delay": 0,
            # The scheduler checks its own invariants after every transition.
            "env": {"PYTHONPATH": PYTHONPATH, "DASK_DISTRIBUTED__SCHEDULER__VALIDATE": "True"},
            **keys,
        }
        self.project.write(json.dumps({"profiles": profiles, "pools": {"etl": pool}, **dict(file)}))

    def connect(self):
        cluster = Cluster.connect("etl", state=self.project.directory / ".ebbtide")
        self.client = distributed.Client(cluster)
        return self.client

    def status(self):
        return self.project.client.pool("etl")

    def workers(self, **wanted):
        return self.project.workers("etl", **wanted)

    def wait_for(self, count, **wanted):
        return self.project.wait_for(count, "etl", **wanted)

    def scheduler_log(self):
        name = self.status()["details"]["scheduler"]
        return self.project.client.logs("etl", name, lines=10_000)["text"]

    def close(self):
        if self.client:
            self.client.close()
