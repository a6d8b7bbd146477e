"""Held workers, while everything around them is restarted or taken away."""

import asyncio
import contextlib
import json
import signal
import sqlite3

import psutil
import pytest

from ebbtide.backends.yarn.link import MasterAddress, MasterLink
from ebbtide.model.errors import NotReady
from ebbtide.support.certificates import Authority
from tests.support.controllers import Pair
from tests.support.project import Project
from tests.support.servers import Postgres
from tests.support.waiting import until
from tests.support.yarn import GPU_NODE, HOST
from tests.yarn.pools import ONE_CLUSTER, PORT, facts, held, pool, says, up, write

pytestmark = ONE_CLUSTER


def test_containers_outlive_the_controller_the_master_and_the_resource_manager(site, project):
    write(project, {name: pool(project, site, name) for name in ("p", "other")})
    project.touch("p.busy")
    up(project)
    project.client.event("p", 1)
    [worker] = held(project, "p")
    [before] = facts(project, "p")
    [application] = site.applications()
    project.client.event("p", 0)

    def is_working(others):
        project.client.event("other", others)
        project.wait_for(others, "other", state="ready")
        assert [each["id"] for each in project.workers()] == [worker["id"]]
        assert psutil.pid_exists(before["pid"])
        assert [each["id"] for each in site.applications()] == [application["id"]]

    # An application would by default end with its second master.
    for others in (1, 2):
        site.master(application).kill()
        is_working(others)

    site.tool("kill", "manager")
    site.tool("start", "manager")
    is_working(3)

    # A worker dies while neither a controller nor a master is there to hear of it.
    project.stop(signal.SIGKILL)
    site.master(application).kill()
    victim = next(each for each, its in site.processes() if its.get("EBBTIDE_POOL") == "other")
    victim.parent().kill()
    up(project)
    until(lambda: " has stopped" in project.log)
    is_working(3)
    assert facts(project, "p") == [before]

    (project.directory / "p.busy").unlink()
    project.wait_for(0)
    assert "finished its work" in project.run("logs", "p")
    until(lambda: len(site.containers(application)) == 3)

    site.kill(application)
    until(lambda: f"{application['id']} has ended as KILLED" in project.log)
    until(
        lambda: len(site.applications("RUNNING")) == 1 and len(site.workers("other") - {"?"}) == 3
    )
    project.wait_for(3, "other", state="ready")


def test_a_decommissioned_node_and_a_preemption_notice_start_drains(site, project):
    pools = {name: pool(project, site, name, profile=name) for name in ("licensed", "large")}
    write(project, pools, licensed={"resources": {"solver": 2}}, large={"memory": "40g"})
    up(project)
    for name in pools:
        project.touch(f"{name}.busy")
        project.client.event(name, 1)
    [licensed], [large] = held(project, "licensed"), held(project, "large")

    site.tool("decommission", GPU_NODE)
    try:
        assert held(project, "licensed", state="draining")[0]["id"] == licensed["id"]
        assert project.workers("large")[0]["state"] == "ready"
    finally:
        site.tool("decommission")
    project.client.event("licensed", 0)
    (project.directory / "licensed.busy").unlink()
    project.wait_for(0, "licensed")
    assert "finished its work" in project.run("logs", "licensed")

    (directory := project.directory / "rival").mkdir()
    with contextlib.closing(Project(directory)) as rival:
        urgent = pool(rival, site, "p", {"queue": "urgent"}, profile="large")
        write(rival, {"p": urgent}, large={"memory": "40g"})
        up(rival, port=PORT + 1)
        rival.client.event("p", 1)
        assert held(project, "large", state="draining")[0]["id"] == large["id"]
        project.client.event("large", 0)
        (project.directory / "large.busy").unlink()
        rival.wait_for(1, state="ready")
    assert "finished its work" in project.run("logs", "large")


def test_a_paused_leader_is_replaced_and_gives_no_more_orders(site, tmp_path):
    with Postgres() as postgres, Pair(tmp_path, postgres.new_store(), HOST) as pair:
        first = pair.members[0]
        keys = pool(first, site, "p", {"files": [str(first.directory / "worker.py")]})
        pair.write(backend="yarn", pools={"p": keys})
        first.touch("p.busy")
        for member in pair.members:
            member.start()
        leader, follower = pair.roles()
        follower.client = pair.client
        pair.client.event("p", 1)
        [worker] = held(follower, "p")

        with pair.without(leader):
            leader.pause()
            until(lambda: "leading as" in follower.log)
            pair.client.event("p", 2)
            workers = held(follower, "p", 2)
            leader.resume()
            assert pair.roles() == [follower, leader]
        assert worker["id"] in {each["id"] for each in workers}
        assert len(site.applications()) == 1
        until(lambda: site.workers("p") == {each["id"] for each in workers})


def test_the_master_obeys_only_the_newest_controller_that_has_its_secret(site, project):
    pools = {
        "p": pool(project, site, "p"),
        "queue": pool(project, site, "queue", {"queue": "misspelt"}),
        "jars": pool(project, site, "jars", {"queue": "urgent", "classpath": ["/nowhere/*"]}),
        "url": pool(project, site, "url", {"url": "http://127.0.0.1:1"}),
    }
    write(project, pools)
    up(project)
    project.client.event("p", 1)
    project.wait_for(1, state="ready")
    says(project, "queue", "unknown queue: misspelt")
    says(project, "jars", "package org.apache.hadoop")
    says(project, "url", "reach YARN at 127.0.0.1:1")
    project.stop(signal.SIGKILL)

    [application] = [each for each in site.applications() if each["queue"] == "root.default"]
    with contextlib.closing(sqlite3.connect(project.state / "state.db")) as store:
        rows = store.execute("SELECT value FROM records WHERE key LIKE 'application/%'").fetchall()
    [record] = [it for (row,) in rows if (it := json.loads(row))["id"] == application["id"]]
    host, port = application["amRPCAddress"].split(":")
    master = MasterAddress(host, int(port), record["certificate"], record["secret"])
    [container] = site.containers(application)

    async def answer(master, *greeting):
        async with contextlib.aclosing(await MasterLink.open(master, *greeting)) as link:
            link.send("release", container)
            return await link.receive()

    async def impostors():
        for secret in ("guess", record["reader_secret"]):
            assert await answer(master._replace(secret=secret), "lead", 99) == ["denied"]
        with pytest.raises(NotReady, match="certificate verify failed"):
            await answer(master._replace(certificate=Authority.generate().certificate), "lead", 99)
        async with contextlib.aclosing(await MasterLink.open(master, "lead", 50)) as old:
            assert await old.receive() == ["following"]
            async with contextlib.aclosing(await MasterLink.open(master, "lead", 51)) as new:
                assert await new.receive() == ["following"]
                old.send("release", container)
                assert await answer(master, "lead", 51) == ["stale", "51"]
                with pytest.raises(NotReady):
                    while True:
                        await old.receive()

    asyncio.run(impostors())
    # The store's count is now behind the master's, as after a restored backup.
    write(project, {"p": pools["p"]})
    up(project)
    project.client.event("p", 2)
    project.wait_for(2, state="ready")
    assert container in site.containers(application)
    logs = [*site.directory.glob("*.log"), *site.directory.glob("*/logs/*/*/*")]
    assert not [path for path in logs if record["secret"] in path.read_text()]
