import json
import os
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest
from redis import Redis

from ebbtide import EbbtideError
from ebbtide.kinds.shards.planning import LARGE_POOL
from tests.support.project import ROOT
from tests.support.shards import CONSUMER, History
from tests.support.waiting import until


@pytest.fixture
def history(project):
    return History(project.directory / "history")


def start(project, **keys):
    pool = {"kind": "shards", "run": project.script(CONSUMER), "env": {"HISTORY": "history"}}
    pool |= {"capacity": 4, "max_replicas": 6, "downscale_delay": 0, **keys}
    project.write(json.dumps({"pools": {"p": pool}}))
    project.up()
    return project.client


def runs(project, name, count, pool="p"):
    until(lambda: project.client.tenant(pool, name)["running"] == count)
    return project.client.tenant(pool, name)


def test_the_example_works_as_it_says(project):
    shutil.copytree(ROOT / "examples/shards", project.directory, dirs_exist_ok=True)
    project.environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    project.up()
    config = '{"topic": "clicks", "password": "hunter22", "credentials": {"pin": 1}}'
    project.run("tenants", "set", "consumers", "clicks", "--vreplicas=12", "--config", config)
    project.run("event", "lag", "700")
    runs(project, "orders", 7, "consumers")
    until(lambda: "a=4, b=4, c=4" in project.run("tenants"))
    assert runs(project, "clicks", 12, "consumers")["config"] == {
        "topic": "clicks",
        "password": "***",
        "credentials": "***",
    }
    assert len(project.workers("consumers")) == 6
    assert "100 for each vreplica" in project.run("explain", "consumers", "--tenant", "orders")
    assert "reading clicks, part 11" in project.run("logs", "consumers")
    assert "is in the file" in project.run("tenants", "remove", "consumers", "orders", code=2)
    assert project.stop() == 0


def test_a_large_pool_is_planned_in_another_process_whose_death_moves_nothing(project):
    def planners():
        children = psutil.Process(project.process.pid).children()
        return [each for each in children if "planner_process" in " ".join(each.cmdline())]

    run = [sys.executable, "-c", "import ebbtide.worker as w\nfor _ in w.assignments(): pass"]
    client = start(project, run=run, capacity=LARGE_POOL, min_replicas=2, max_replicas=2)
    project.wait_for(2, state="ready")
    client.set_tenant("p", "small", 3)
    placed = runs(project, "small", 3)["placed"]
    assert planners() == []

    client.set_tenant("p", "large", LARGE_POOL)
    runs(project, "large", LARGE_POOL)
    assert client.tenant("p", "small")["placed"] == placed
    [first] = planners()
    first.kill()
    client.set_tenant("p", "large", LARGE_POOL + 1)
    runs(project, "large", LARGE_POOL + 1)
    assert (client.tenant("p", "small")["placed"], "is moving" in project.log) == (placed, False)
    assert "It has 3 of 3" in project.run("explain", "p", "--tenant", "small")

    [second] = planners()
    project.stop(signal.SIGKILL)
    until(lambda: second not in project.descendants())


def test_exclusive_owners_never_overlap_through_growth_a_restart_and_compaction(project, history):
    client = start(project, handoff="exclusive", zones=["a", "b"])
    reply = client.set_tenant("p", "a", 8)
    assert (reply["placed"], reply["pending"]) == ({}, 8)
    runs(project, "a", 8)
    client.set_tenant("p", "b", 6)
    runs(project, "b", 6)
    client.drain("p", min(client.tenant("p", "a")["placed"]))
    project.stop(signal.SIGKILL)
    project.up()
    client.set_tenant("p", "a", 2)
    project.wait_for(2)
    assert (runs(project, "a", 2)["zones"], runs(project, "b", 6)["zones"]) == (
        {"a": 1, "b": 1},
        {"a": 3, "b": 3},
    )
    assert max(history.starts().values()) > 1
    for name in "ab":
        client.remove_tenant("p", name)
    project.wait_for(0)
    assert history.check_one_owner() == {}


@pytest.mark.parametrize("hangs", [False, True])
def test_an_exclusive_owner_stops_when_its_lease_runs_out(project, history, hangs):
    client = start(project, handoff="exclusive", lease="5s")
    client.set_tenant("p", "a", 2)
    runs(project, "a", 2)
    [worker] = project.workers()
    if hangs:
        project.touch("hang")
    project.stop(signal.SIGKILL)
    if hangs:
        until(lambda: worker["pid"] not in {each.pid for each in project.descendants()})
        assert "the lease ran out" in project.read(project.state / f"logs/p/{worker['id']}.log")
    else:
        until(lambda: not history.check_one_owner())
    project.up()
    until(lambda: min(history.starts().values()) >= 2)


def test_a_queues_lag_sets_a_tenants_vreplicas(project, redis_server, history):
    client = start(project)
    rule = {"type": "redis", "url": redis_server.url, "key": "lag", "target": 10}
    client.set_tenant("p", "a", rules=[rule], max_vreplicas=5, downscale_delay=0)
    with Redis.from_url(redis_server.url) as redis:
        redis.rpush("lag", *range(25))
        runs(project, "a", 3)
        project.stop(signal.SIGKILL)
        project.up()
        redis.rpush("lag", *range(99))
        assert runs(project, "a", 5)["rules"][0]["value"] == 124
        redis.delete("lag")
    project.wait_for(0)
    assert set(history.starts().values()) == {1}


def test_a_bad_tenant_is_refused_with_its_cause(project, history):
    client = start(project)
    event = {"type": "event", "target": 1}
    for keys, cause in [
        ({}, "has no 'vreplicas'"),
        ({"vreplicas": -1}, "vreplicas: cannot be negative"),
        ({"vreplica": 1}, "did you mean 'vreplicas'"),
        ({"vreplicas": 1, "config": [1]}, "config: must be a map"),
        ({"vreplicas": 1, "config": {"a": "x" * 20000}}, "larger than 16 KiB"),
        ({"rules": [event]}, "no 'max_vreplicas'"),
        ({"rules": [{"type": "evnt"}], "max_vreplicas": 1}, "rules.0.type: .*did you mean 'event'"),
        ({"rules": [{**event, "targt": 1}], "max_vreplicas": 1}, "unknown key 'targt'"),
        ({"rules": [{**event, "target": 0}], "max_vreplicas": 1}, "rules.0.target: must be more"),
    ]:
        with pytest.raises(EbbtideError, match=cause):
            client.set_tenant("p", "a", **keys)
    assert client.tenants("p") == []
    reply = client.set_tenant("p", "a/b ü", 1, node_selector={"disk": "ssd"})
    assert reply["pending"] == 1
    assert "has no tenant 'x'" in project.run("explain", "p", "--tenant=x", code=2)
