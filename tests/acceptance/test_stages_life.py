"""A dask pool's beginnings and ends: the example, restarts, and a pool inside a program."""

import asyncio
import contextlib
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import dask.bag as db
import dask.dataframe as dd
import distributed
import pandas as pd
import psutil
import pytest

from ebbtide import EbbtideError
from ebbtide.dask import Cluster, task_resources, with_resources
from ebbtide.model.errors import BadInput
from ebbtide.model.profile import MANAGER, Profile
from ebbtide.resources import ExecutorResourceRequests, ResourceProfileBuilder, TaskResourceRequests
from tests.support.project import ROOT
from tests.support.stages import FOUR_GPUS, GPU, PYTHONPATH, WIDE, Etl, arrivals, wait_at, where
from tests.support.waiting import until


@pytest.fixture
def etl(project):
    with contextlib.closing(Etl(project)) as etl:
        yield etl


def test_the_example(project):
    shutil.copytree(ROOT / "examples" / "stages", project.directory, dirs_exist_ok=True)
    project.up()
    assert project.spawn(sys.executable, "pipeline.py").wait(120) == 0
    project.wait_for(0, "etl")
    ended = project.client.pool("etl")["ended"]
    logs = {each["id"]: project.client.logs("etl", each["id"])["text"] for each in ended}
    assert {each["group"] for each in ended if "scoring" in logs[each["id"]]} == {"gpu"}
    assert "  group gpu to 0: " in project.run("explain", "etl")
    assert project.stop() == 0
    assert not project.descendants()


def stall_heartbeats(gate, dask_scheduler):
    async def heartbeat(**_):
        gate.touch()
        await asyncio.Event().wait()

    dask_scheduler.handlers["heartbeat_worker"] = heartbeat


def test_a_worker_that_is_stopped_in_a_heartbeat_logs_no_error(etl, tmp_path):
    etl.write()
    etl.project.up()
    client = etl.connect()
    kept = client.submit(where)
    distributed.wait(kept)
    [worker] = etl.wait_for(1, group="default")
    client.run_on_scheduler(stall_heartbeats, tmp_path / "beating")
    until((tmp_path / "beating").exists)
    kept.release()
    etl.wait_for(0)
    log = etl.project.client.logs("etl", worker["id"], lines=10_000)["text"]
    assert "ebbtide-stop" in log and "ERROR" not in log


def test_work_outlives_the_controller_and_a_dead_scheduler_is_replaced(etl, tmp_path):
    project = etl.project
    etl.write()
    project.up()
    client = etl.connect()
    kept = client.submit(where)
    running = client.submit(with_resources(wait_at, WIDE), tmp_path, kept)
    [worker] = until(lambda: arrivals(tmp_path))
    scheduler = etl.status()["details"]["scheduler"]

    project.stop(signal.SIGKILL)
    assert client.submit(where, kept).result() == "default"
    unserved = client.submit(with_resources(where, GPU))
    project.up()
    assert unserved.result() == "gpu"
    etl.wait_for(1, id=worker, state="ready", holds=["tasks", "results"])
    (tmp_path / "open").touch()
    assert running.result() == "default" and arrivals(tmp_path) == [worker]
    assert etl.status()["details"]["scheduler"] == scheduler

    pid = client.run_on_scheduler(lambda: psutil.Process().pid)
    client.close()
    psutil.Process(pid).kill()
    until(lambda: etl.status()["details"]["scheduler"] not in (None, scheduler))
    cached = etl.connect().submit(where)
    assert cached.result() == "default"
    assert project.stop() == 0  # It gives the cached result up.
    assert not project.descendants()
    assert "PRIVATE KEY" not in project.log


class Unpackers(distributed.SchedulerPlugin):
    name = "unpackers"

    def start(self, scheduler):
        self.scheduler, self.workers = scheduler, set()

    def transition(self, key, start, finish, *args, **kwargs):
        task = self.scheduler.tasks[key]
        if finish == "memory" and any("barrier" in str(each.key) for each in task.dependencies):
            self.workers |= {worker.name for worker in task.who_has}


def unpackers(dask_scheduler):
    return len(dask_scheduler.plugins[Unpackers.name].workers)


def test_slow_starts_are_foreseen_and_waited_for_and_hopeless_ones_fail_tasks(etl, tmp_path):
    # Each worker takes two seconds to join, and tasks named `upstream` are known to take one.
    etl.project.write("import time\n\ndef dask_setup(worker):\n    time.sleep(2)\n", "slow.py")
    durations = "DASK_DISTRIBUTED__SCHEDULER__DEFAULT_TASK_DURATIONS"
    env = {
        "PYTHONPATH": PYTHONPATH,
        "DASK_DISTRIBUTED__WORKER__PRELOAD": "['slow']",
        durations: "{'upstream': '1s'}",
    }
    etl.write(env=env)
    etl.project.up()
    client = etl.connect()
    first = client.submit(where)
    distributed.wait(first)  # Now a start has been measured.
    upstream = client.submit(wait_at, tmp_path, first, key="upstream-1")
    downstream = client.submit(with_resources(where, GPU), upstream)
    until(lambda: "1 task is due within" in str(etl.project.client.explain("etl")["decisions"]))
    assert not upstream.done()
    (tmp_path / "open").touch()
    assert downstream.result() == "gpu"

    # The one default worker could do all of this long before the others have joined.
    etl.wait_for(1)
    frame = dd.from_pandas(pd.DataFrame({"key": range(30)}), npartitions=3)
    client.register_plugin(Unpackers())
    assert len(frame.shuffle("key", shuffle_method="p2p").compute()) == 30
    assert client.run_on_scheduler(unpackers) > 1

    etl.write(env=env, max_replicas=1, profiles={"gpu": {"max_replicas": 0}})
    until(lambda: etl.status()["max_replicas"] == 1)
    with pytest.raises(EbbtideError, match=r"group gpu, for .* its max_replicas is 0"):
        client.submit(with_resources(where, GPU), 2).result()
    with pytest.raises(EbbtideError, match="only worker has to keep results"):
        client.submit(with_resources(where, WIDE), upstream).result()
    client.cancel([first, upstream, downstream])
    etl.wait_for(0)
    with pytest.raises(EbbtideError, match="feeding a shuffle takes a default worker too"):
        with_resources(frame, WIDE).assign(a=1).shuffle("key", shuffle_method="p2p").compute()

    # A rollback to the last good version would otherwise race with the task's failure.
    etl.write(env=env | {"DASK_DISTRIBUTED__WORKER__PRELOAD": "['missing']"}, rollback_window=0)
    until(lambda: etl.status()["max_replicas"] == 6)
    with pytest.raises(EbbtideError, match="exited with code 1: ModuleNotFoundError"):
        client.submit(with_resources(where, WIDE), 3).result()


def test_an_embedded_pool_merges_profiles_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(MANAGER, "default", MANAGER.default)
    (script := Path("gpus.sh")).write_text(f"#!/bin/sh\n{FOUR_GPUS}")
    script.chmod(0o755)
    executor = ExecutorResourceRequests().cores(2).memory("6g").resource("gpu", 2, "./gpus.sh")
    task = TaskResourceRequests().cpus(2).resource("gpu", 2)
    gpu = ResourceProfileBuilder().require(executor).require(task).build
    small = Profile(executor={"memory": "2g"})
    keys = {"profile": small, "profiles": {gpu: {"max_replicas": 1}}, "merge_conflicts": True}

    before = set(psutil.Process().children(recursive=True))
    with Cluster(max_replicas=3, **keys) as cluster, distributed.Client(cluster) as client:
        assert small.id == 0 and "Cluster dask" in client._repr_html_()
        numbers = with_resources(db.range(12, npartitions=6), gpu)
        seen = numbers.map(lambda x: (x, task_resources()["gpu"].addresses)).compute()
        assert seen == [(x, ["a", "b"]) for x in range(12)]

        def worker(_):
            return distributed.get_worker().memory_manager.memory_limit, len(task_resources())

        large = Profile(executor={"memory": "8g"})
        both = with_resources(numbers.map(worker), large)
        assert set(both.compute()) == {(large.total_memory * 2**20, 1)}
        started = set(psutil.Process().children(recursive=True)) - before
    assert len(started) > 2 and not psutil.wait_procs(started, timeout=60)[1]
    assert [path.name for path in tmp_path.iterdir()] == ["gpus.sh"]


def test_an_embedded_pool_ends_with_a_program_that_is_killed(project):
    source = "from ebbtide.dask import Cluster\nc = Cluster(max_replicas=1)\nprint()\ninput()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    program = project.spawn(sys.executable, "-u", "-c", source, **pipes)
    assert program.stdout.readline() and len(project.descendants()) > 2
    program.kill()
    until(lambda: not project.descendants())


def test_bad_input_is_refused_in_words(etl):
    with pytest.raises(BadInput, match="did you mean 'merge_conflicts'"):
        Cluster(max_replicas=1, merge_conflict=True)
    for key, value in {"profile": "gpu", "profiles": [GPU], "env": "A=1"}.items():
        with pytest.raises(BadInput, match=f"{key} must be a"):
            Cluster(max_replicas=1, **{key: value})
    with pytest.raises(TypeError, match=r"a builder ends with \.build"):
        with_resources(where, ResourceProfileBuilder())
    with pytest.raises(TypeError, match="not list"):
        with_resources([1], GPU)
    with pytest.raises(ValueError, match="'stage' or 'step'"):
        with_resources(where, GPU, scope="job")
    with pytest.raises(EbbtideError, match="only in a task"):
        task_resources()
    etl.write(profiles={"gpus": {"max_replicas": 1}})
    assert "did you mean 'gpu'" in etl.project.run("validate", "ebbtide.yaml", code=2)
