"""Requests, watches and writes against the real API server."""

import asyncio
import contextlib

import pytest

from ebbtide.kube import listing
from ebbtide.kube.api import KubeError
from ebbtide.kube.resources import DEPLOYMENTS, NODES, PODS
from ebbtide.kube.selector import Selector
from ebbtide.model.errors import EbbtideError
from tests.kube.objects import MAPS, config_map, ignore, names, pod
from tests.support.cluster import ALONE
from tests.support.waiting import eventually

OURS = Selector.of({"ours": "yes"})


async def synced(kube, resource, selector=OURS, **options):
    selection = kube.select(resource, kube.namespace, selector, ignore, **options)
    await eventually(lambda: selection.in_sync)
    return selection


async def running(kube, body):
    pods = await synced(kube, PODS, Selector(), keep_deleted=True)
    created = await kube.create(PODS, kube.namespace, body)
    name = created["metadata"]["name"]
    await eventually(lambda: pods.items[name]["status"]["phase"] == "Running")
    return pods, created["metadata"]["uid"]


async def test_kinds_are_discovered(cluster, connect):
    kube = connect()
    assert await kube.discover("apps/v1", "Deployment") == DEPLOYMENTS
    assert await kube.discover("v1", "Node") == NODES
    with pytest.raises(KubeError, match="did you mean 'Deployment'"):
        await kube.discover("apps/v1", "deployment")
    with pytest.raises(KubeError, match=r"does not serve 'example\.com/v1'"):
        await kube.discover("example.com/v1", "Widget")


async def test_an_edit_from_an_old_view_is_refused(cluster, connect):
    kube, path = connect(), "/metadata/labels/n"
    old = await kube.create(MAPS, kube.namespace, config_map("a", n="1"))
    assert (await kube.edit(MAPS, old, path, (path, "2")))["metadata"]["labels"]["n"] == "2"
    with pytest.raises(KubeError) as changed:
        await kube.edit(MAPS, old, path, (path, "3"))
    await kube.delete(MAPS, kube.namespace, "a", uid=old["metadata"]["uid"])
    await kube.create(MAPS, kube.namespace, config_map("a", n="1"))
    with pytest.raises(KubeError) as replaced:
        await kube.edit(MAPS, old, path, (path, "3"))
    assert changed.value.status == replaced.value.status == 422


async def test_selectors_agree_with_the_server_across_pages(cluster, connect, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 2)
    kube = connect()
    for name, labels in {"a": {"n": "1"}, "b": {"n": "5"}, "c": {"n": ""}, "d": {}}.items():
        await kube.create(MAPS, kube.namespace, config_map(name, **labels))
    texts = ["", "n", "!n", "n=", "n==5", "n!=1", "n in (1,)", "n notin (1, 5)", "n>1", "ours,n<5"]
    for text in texts:
        selector = Selector.parse(text)
        theirs = await kube.api.request(
            "GET", MAPS.path(kube.namespace), query={"labelSelector": text}
        )
        listed = await kube.list(MAPS, kube.namespace, selector)
        selection = await synced(kube, MAPS, selector)
        assert names(theirs["items"]) == names(listed) == sorted(selection.items), text


async def test_a_selection_follows_other_writers(cluster, connect):
    kube = connect()
    maps = await synced(kube, MAPS, keep_deleted=True)
    everywhere = kube.select(MAPS, None, OURS, ignore)
    nodes = kube.select(NODES, kube.namespace, Selector(), ignore, fields="metadata.name=node-2")
    for name in "ab":
        cluster.apply({"apiVersion": "v1", "kind": "ConfigMap", **config_map(name)})
    await eventually(lambda: len(maps.items) == 2 and f"{kube.namespace}/b" in everywhere.items)
    assert "managedFields" not in maps.items["a"]["metadata"]

    cluster.kubectl("label", "configmap", "a", "ours-")
    cluster.kubectl("delete", "configmap", "b")
    await eventually(lambda: not maps.items)
    assert names(maps.take_deleted()) == ["b"]
    assert maps.take_deleted() == []
    await eventually(lambda: nodes.in_sync)
    assert [(name, node["kind"]) for name, node in nodes.items.items()] == [("node-2", "Node")]


async def test_writes_show_at_once(cluster, connect, monkeypatch):
    kube = connect()
    stream = kube.api.stream

    @contextlib.asynccontextmanager
    async def deaf(*args):
        async with stream(*args) as events:
            yield (event async for event in events if False)

    monkeypatch.setattr(kube.api, "stream", deaf)
    maps, here = await synced(kube, MAPS, keep_deleted=True), kube.namespace
    created = (await kube.create(MAPS, here, config_map("a")))["metadata"]
    assert created["managedFields"][0]["manager"] == "ebbtide"
    assert "managedFields" not in maps.items["a"]["metadata"]
    await kube.patch(MAPS, here, "a", {"data": {"k": "v"}})
    assert maps.items["a"]["data"] == {"k": "v"}

    for stale in ({"uid": "other"}, {"uid": created["uid"], "version": created["resourceVersion"]}):
        with pytest.raises(KubeError) as caught:
            await kube.delete(MAPS, here, "a", **stale)
        assert caught.value.status == 409
    assert "a" in maps.items
    for _ in range(2):
        await kube.delete(MAPS, here, "a", uid=created["uid"])
        assert not maps.items

    uid = (await kube.create(MAPS, here, config_map("b")))["metadata"]["uid"]
    await kube.patch(MAPS, here, "b", {"metadata": {"finalizers": ["example.com/wait"]}})
    await kube.delete(MAPS, here, "b", uid=uid)
    assert "deletionTimestamp" in maps.items["b"]["metadata"]
    await kube.patch(MAPS, here, "b", {"metadata": {"finalizers": None}})
    assert not maps.items
    assert names(maps.take_deleted()) == ["a", "b"]

    # A pod that has no node is removed outright, though the reply has a deletionTimestamp.
    pods = await synced(kube, PODS, Selector())
    homeless = await kube.create(PODS, here, pod("p", nodeSelector={"no": "where"}))
    await kube.delete(PODS, here, "p", uid=homeless["metadata"]["uid"])
    assert not pods.items


async def test_a_running_pod_stays_through_its_grace(cluster, connect):
    kube = connect()
    pods, uid = await running(kube, pod("p"))
    await kube.delete(PODS, kube.namespace, "p", uid=uid, grace=300)
    assert pods.items["p"]["metadata"]["deletionGracePeriodSeconds"] == 300
    await kube.delete(PODS, kube.namespace, "p", uid=uid, grace=0)
    assert not pods.items
    assert names(pods.take_deleted()) == ["p"]


async def test_commands_and_logs(cluster, connect):
    kube = connect()
    await running(
        kube, pod("p", "yes $(seq -s, 300) | head -n 1500; echo end; touch /up; sleep 600")
    )

    def execute(*argv, name="p", timeout=60):
        return kube.api.execute(kube.namespace, name, "main", argv, timeout)

    assert await execute("sh", "-c", "until [ -e /up ]; do sleep 0.1; done") == (0, "", "")
    assert await execute("echo", "a b&c=+é") == (0, "a b&c=+é\n", "")
    assert await execute("sh", "-c", "echo out; echo err >&2; exit 3") == (3, "out\n", "err\n")
    with pytest.raises(EbbtideError, match=r"cannot run the command.*nothing"):
        await execute("nothing")
    with pytest.raises(KubeError, match='pods "other" not found'):
        await execute("true", name="other")
    with pytest.raises(EbbtideError, match="no answer from pod p within 300ms"):
        await execute("sleep", "600", timeout=0.3)
    with pytest.raises(EbbtideError, match="more than 64 KiB"):
        await execute("seq", "100000")

    path = PODS.path(kube.namespace, "p", "log")
    await eventually(lambda: cluster.kubectl("logs", "p", "--tail=1") == "end\n")
    assert await kube.api.text(path, {"tailLines": 1}) == "end\n"
    log = await kube.api.text(path, {})
    assert len(log) == 1024 * 1024
    assert log.endswith("300\nend\n")


@ALONE
async def test_watches_outlive_the_api_server(whole_cluster, connect, monkeypatch, caplog):
    """One client sees the outage. The other sleeps through it, and wakes to a 410."""
    awake, asleep = connect(), connect()
    for name in "ab":
        await awake.create(MAPS, awake.namespace, config_map(name))
    maps = await synced(awake, MAPS, keep_deleted=True)
    stream, wake, statuses = asleep.api.stream, asyncio.Event(), []

    @contextlib.asynccontextmanager
    async def late(*args):
        await wake.wait()
        try:
            async with stream(*args) as events:
                yield events
        except KubeError as error:
            statuses.append(error.status)
            raise

    monkeypatch.setattr(asleep.api, "stream", late)
    old = asleep.select(MAPS, asleep.namespace, OURS, ignore, keep_deleted=True)
    await eventually(lambda: old.items)
    whole_cluster.kubectl("label", "configmap", "a", "moved=on")

    await asyncio.to_thread(whole_cluster.stop_apiserver)
    await eventually(lambda: "connection refused" in (maps.problem or ""))
    assert (maps.in_sync, sorted(maps.items)) == (False, ["a", "b"])
    with pytest.raises(KubeError, match=r"cannot reach the Kubernetes API at https://10\.") as gone:
        await awake.api.request("GET", "/version")
    assert gone.value.status == 0

    # These block the loop, so the deletion falls into the gap.
    whole_cluster.start_apiserver()
    whole_cluster.kubectl("delete", "configmap", "b")
    await eventually(lambda: maps.in_sync and list(maps.items) == ["a"])
    assert (maps.problem, names(maps.take_deleted())) == (None, ["b"])
    assert len(caplog.messages) == 1

    wake.set()
    await eventually(lambda: old.in_sync and list(old.items) == ["a"])
    assert 410 in statuses
    assert names(old.take_deleted()) == ["b"]
