"""Pools of a worker that prints its surroundings, and holds for as long as a file exists."""

import json
import sys

import pytest

from tests.support.waiting import until
from tests.support.yarn import HOST

SLOW = [pytest.mark.slow, pytest.mark.timeout(600)]
"""A test may start a cluster and several masters, each of which is a JVM."""
ONE_CLUSTER = [*SLOW, pytest.mark.xdist_group("yarn")]
PORT = 7311

WORKER = """
import json, os, pathlib, time
from ebbtide.worker import hold

print("variables", json.dumps({"pid": os.getpid(), **{
    name: os.environ.get(name) for name in ("CONTAINER_ID", "CUDA_VISIBLE_DEVICES")
}}))
busy = pathlib.Path(os.environ["PROJECT"], os.environ["EBBTIDE_POOL"] + ".busy")
if busy.exists():
    with hold():
        while busy.exists():
            time.sleep(0.1)
        print("finished its work", flush=True)
time.sleep(3600)
"""


def pool(project, site, name, yarn=(), env=(), **keys):
    """It has one worker for each unit of the event of its name."""
    project.write(WORKER, "worker.py")
    return {
        "run": "python worker.py",
        "env": {"PROJECT": str(project.directory), **dict(env)},
        "max_replicas": 10,
        "downscale_delay": "0s",
        "rules": [{"type": "event", "name": name, "target": 1}],
        "yarn": {"url": site.url, "python": sys.executable, "files": ["worker.py"], **dict(yarn)},
        **keys,
    }


def write(project, pools, **executors):
    profiles = {name: {"executor": executor} for name, executor in executors.items()}
    project.write(json.dumps({"backend": "yarn", "profiles": profiles, "pools": pools}))


def up(project, *arguments, port=PORT):
    project.up("--listen", f"{HOST}:{port}", *arguments)


def facts(project, pool, count=1):
    """What each of the pool's workers has printed of itself."""

    def printed():
        lines = project.run("logs", pool).splitlines()
        found = [json.loads(line.split("variables ")[1]) for line in lines if "variables " in line]
        return len(found) >= count and found

    return until(printed)


def says(project, pool, text):
    try:
        until(lambda: text in json.dumps(project.client.explain(pool)))
    except AssertionError:
        pytest.fail(project.run("explain", pool))


def held(project, pool, count=1, state="ready"):
    def found():
        workers = [each for each in project.workers(pool, state=state) if each["holds"]]
        return len(workers) == count and workers

    return until(found)
