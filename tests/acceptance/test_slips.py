"""Ordinary slips in the file: a typo in a name, a broken pool, a broken file at a restart."""

import json
import signal
import socket

import pytest

from ebbtide.model.errors import NotFound
from tests.support.waiting import until

FOLLOWER = "from ebbtide.worker import assignments\nfor each in assignments(): pass"


def names(project):
    return [pool["name"] for pool in project.client.pools()]


def test_tenants_survive_a_typo_and_another_file_until_they_are_forgotten(project):
    pool = {"kind": "shards", "run": project.script(FOLLOWER), "capacity": 9, "max_replicas": 1}
    good = json.dumps({"pools": {"consumers": pool}})
    project.write(good)
    project.up()
    project.client.set_tenant("consumers", "orders", 2, config={"topic": "x"})
    assert "is in the file" in project.run("forget", "consumers", code=2)

    def orders():
        until(lambda: names(project) == ["consumers"])
        tenant = project.client.tenant("consumers", "orders")
        return tenant["vreplicas"], tenant["config"]

    project.write(good.replace("consumers", "consumer"))
    until(lambda: names(project) == ["consumer"])
    project.write(good)
    assert orders() == (2, {"topic": "x"})

    project.stop()
    project.run("init", "other.yaml")
    project.up("other.yaml")
    until(lambda: "consumers" not in names(project))
    project.stop()
    project.up()
    assert orders() == (2, {"topic": "x"})

    project.write("pools: {}")
    until(lambda: names(project) == [])
    assert "did you mean 'consumers'" in project.run("forget", "consumerss", code=2)
    project.run("forget", "consumers")
    project.write(good)
    with pytest.raises(NotFound, match="no tenant"):
        orders()


def test_pools_that_cannot_open_fail_alone_also_at_the_next_start(project):
    pools = {"p": {"run": "sleep 600", "min_replicas": 1, "max_replicas": 2}}
    project.write(json.dumps({"pools": pools}))
    project.up()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        pools["api"] = {"kind": "service", "run": "x", "listen": listen, "max_replicas": 1}
        pools["pods"] = {"backend": "kubernetes", "context": "no", "image": "x", "max_replicas": 1}
        pools["p"]["min_replicas"] = 2
        project.write(json.dumps({"pools": pools}))
        project.wait_for(2)
        project.stop(signal.SIGKILL)
        project.up()
        assert len(project.workers()) == 2
        status = project.run("status")
        assert "Pool pods cannot open" in status and listen in status


@pytest.mark.parametrize("slip", [("max_replicas", "max_replica"), ("}}", "}")])
def test_a_controller_restarts_from_the_last_good_file(project, store_url, slip):
    store = f"store: {store_url}\n" if store_url else ""
    good = store + "pools: {p: {run: sleep 600, min_replicas: 1, max_replicas: 1}}"
    project.write(broken := good.replace(*slip))
    assert "ebbtide.yaml:" in project.run("up", code=2)
    project.write(good)
    project.up("--keep-workers")
    [worker] = project.wait_for(1)
    project.stop()

    project.write(broken)
    project.write(broken, "other.yaml")
    assert "other.yaml:" in project.run("up", "other.yaml", code=2)
    if store_url and slip[0] == "}}":  # The store's address cannot be read from such a file.
        assert "ebbtide.yaml:" in project.run("up", code=2)
        return
    project.up()
    assert [each["id"] for each in project.workers()] == [worker["id"]]
    assert "The file is broken" in project.client.status()["problems"][0]
    project.write(good)
    until(lambda: project.client.status()["problems"] == [])
