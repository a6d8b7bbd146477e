"""Pods at work while their controllers are paused, cut off and killed."""

import contextlib
import json
import signal
from urllib.request import urlopen

import pytest

from tests.support.browser import Browser
from tests.support.clocks import Clocks
from tests.support.controllers import Pair
from tests.support.pods import RUN, WORKER, tell
from tests.support.project import EBBTIDE
from tests.support.relay import Relay
from tests.support.servers import Postgres, free_port
from tests.support.shards import CONSUMER, History
from tests.support.waiting import until

JOB = {
    "project": "a",
    "task_definition": "t",
    "command": ["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.2; done"],
}


def pools(cluster, history, clocks, port):
    pod = {"image": cluster.image(bare=True), "max_replicas": 2, "downscale_delay": 0}
    server = {**pod, "run": RUN, "readiness_probe": {"path": "/ready", "timeout": 10}}
    volume = {"name": "history", "hostPath": {"path": str(history.path)}}
    mount = {"name": "history", "mountPath": "/history"}
    return {
        "p": {**server, "rules": [{"type": "event", "name": "load", "target": 1}]},
        "web": {
            **server,
            **clocks.run_in_pods(WORKER),
            "kind": "service",
            "listen": f"127.0.0.1:{port}",
            "min_replicas": 1,
        },
        "jobs": {"kind": "jobs", "max_replicas": 1},
        "shards": {
            **pod,
            "kind": "shards",
            "run": ["python", "-c", CONSUMER],
            "env": {"HISTORY": "/history"},
            "capacity": 4,
            "max_replicas": 1,
            "handoff": "exclusive",
            "pod_template": {
                "spec": {"volumes": [volume], "containers": [{"volumeMounts": [mount]}]}
            },
        },
    }


@pytest.mark.timeout(400)
def test_work_goes_on_and_a_deposed_leaders_late_pod_is_removed(cluster, tmp_path):
    history, clocks, port = History(tmp_path / "history"), Clocks(tmp_path / "clocks"), free_port()
    with (
        Postgres() as postgres,
        Pair(tmp_path, postgres.new_store(), cluster.host) as pair,
        Relay((cluster.host, pair.service.port)) as forwarded,
        Relay((cluster.host, 6443), host=cluster.host) as to_kubernetes,
        contextlib.closing(Browser(tmp_path / "chromium")) as page,
    ):
        first, second = pair.members
        pair.write(backend="kubernetes", pools=pools(cluster, history, clocks, port))
        slow = cluster.kubeconfig.read_text().replace(":6443", f":{to_kubernetes.port}")
        first.write(slow, "kubeconfig")
        first.environment["KUBECONFIG"] = str(first.directory / "kubeconfig")
        for each in pair.members:
            each.environment["EBBTIDE_IMAGE"] = cluster.image(bare=True)
        first.start("--no-proxy")
        client = first.client = pair.client
        first.spawn(EBBTIDE, "proxy")

        def pods():
            found = cluster.get("pods", None, "--selector=ebbtide/pool=p")
            heads = (pod["metadata"] for pod in found)
            return {head["name"] for head in heads if "deletionTimestamp" not in head}

        client.event("load", 1)
        client.set_tenant("shards", "t", 2)
        [job] = client.submit([JOB])
        until(lambda: len(cluster.get("pods")) == 4)

        # Alone and without its store, it gives no orders, and goes on serving.
        first.line.stall()
        until(lambda: "no worker is started or stopped" in " ".join(client.status()["problems"]))
        first.line.flow()
        until(lambda: not client.status()["problems"])
        second.start("--no-proxy")
        assert pair.roles() == [first, second]
        assert client.status()["leader"]["epoch"] == 1

        [held] = first.wait_for(1, state="ready")
        assert tell(held, "hold") == "done"
        first.wait_for(1, "web", state="ready")
        until(lambda: client.job(job)["state"] == "running" and len(history.starts()) == 2)

        # Its request for a second pod is on its way when it is paused.
        until(lambda: "ebbtide/held" in json.dumps(cluster.get("pods", held["id"])))
        to_kubernetes.stall()
        client.event("load", 2)
        until(lambda: to_kubernetes.withheld > len(json.dumps(RUN)))
        first.pause()
        with pair.without(first):
            first.wait_for(2)
            to_kubernetes.flow()
            until(lambda: len(pods()) == 3)
            first.resume()
            until(lambda: "standing by" in first.log)
        assert pair.roles() == [second, first]
        until(lambda: len(pods()) == 2)
        assert held["id"] in pods()

        # The page is reached as through a forwarded port, and stays open through the next takeover.
        page.open(f"http://127.0.0.1:{forwarded.port}/#/pools/p")
        page.focus("#token")
        page.type(first.token)
        page.press("Enter")
        page.shows("work", ".hold")
        second.stop(signal.SIGKILL)
        cluster.kubectl("exec", client.job(job)["worker"], "--", "sh", "-c", ": > /tmp/go")
        assert urlopen(f"http://127.0.0.1:{port}/ready", timeout=30).status == 200
        assert client.wait([job], 60) == {job: "succeeded"}
        assert client.job(job)["attempts"] == 1
        assert [each["id"] for each in first.workers(holds=["work"])] == [held["id"]]
        until(lambda: client.pool("web")["details"]["proxies"] == 1)
        client.set_tenant("shards", "t", 3)
        until(lambda: len(history.check_one_owner()) == 3)
        assert set(history.starts().values()) == {1}
        assert "fell silent, so no worker is stopped" in client.status()["problems"][0]
        page.shows("fell silent, so no worker is stopped", "[aria-label=Problems]")
        page.shows("Live", ".pulse")
        assert page.row(held["id"])[-1].startswith("work")
        assert page.keys("main")["Decided"] == "2"
        page.use("[aria-label=Workers] a", held["id"])
        page.shows(f"Log of {held['id']}", "dialog")
        until(lambda: page.texts("dialog .output") or "written nothing" in page.texts("dialog")[0])
        assert clocks.check(client, "web")["estimated_seconds"] == 0
