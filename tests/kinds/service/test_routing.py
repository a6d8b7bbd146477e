"""Several pools on one port, and affinity within one."""

import asyncio
import json
from collections import Counter
from types import SimpleNamespace

import pytest

from ebbtide.model.clock import Clock
from ebbtide.proxy import dispatcher, model_api
from ebbtide.proxy.affinity import digest
from ebbtide.proxy.balancer import Balancer
from ebbtide.proxy.messages import UNLIMITED, ProxyAssignment, SlotGrant
from ebbtide.proxy.pool_proxy import PoolProxy
from ebbtide.proxy.settings import ProxySettings
from tests.support.frames import FramePeer
from tests.support.servers import free_port
from tests.support.waiting import eventually


@pytest.fixture
async def pools(rig):
    """Opens pools on the rig's port. Each has one worker, of its own name."""
    opened, listen = {}, f"127.0.0.1:{free_port()}"

    async def open_pools(**routes):
        await rig.start(*routes, listen=listen, route={"host": "rig", "model": "rig"})
        for name, route in routes.items():
            proxy = opened.setdefault(name, PoolProxy(name, Clock(), lambda: None))
            await proxy.listen(settings := ProxySettings(listen=listen, route=route))
            grant = SlotGrant(host="127.0.0.1", port=rig.ports[name], slots=UNLIMITED)
            proxy.assign(ProxyAssignment(version=1, settings=settings, workers={name: grant}))
        return opened

    yield open_pools
    for proxy in opened.values():
        await proxy.close(0, expect_workers=False)


async def send(rig, path="/", *lines, host="h", body=""):
    head = [f"POST {path} HTTP/1.1", f"Host: {host}", f"Content-Length: {len(body)}", *lines]
    return await rig.client("\r\n".join([*head, "", body]))


async def served_by(rig, *request, body="", **options):
    client = await send(rig, *request, body=body, **options)
    worker = await rig.worker()
    assert (await worker.message())[2] == body
    worker.ok()
    assert await client.status() == 200
    return worker.worker


async def test_the_narrowest_route_wins(rig, pools):
    await pools(
        rest={},
        wild={"host": "*.example"},
        site={"host": ["a.example", "B.example"]},
        api={"host": "a.example", "path": "/v1/"},
        tagged={"host": "a.example", "path": "/v1", "headers": {"X-Tier": "*"}},
        gold={"host": "a.example", "path": "/v1", "headers": {"x-tier": "gold"}},
    )
    for host, request, expected in (
        ("example", ["/v1"], "rest"),
        ("x.y.example", ["/v1"], "wild"),
        ("b.EXAMPLE.:8080", ["/v1"], "site"),
        ("a.example", ["/v10"], "site"),
        ("a.example", ["/v1?x"], "api"),
        ("other", ["http://a.example/v1/chat"], "api"),
        ("a.example", ["/v1/", "X-TIER: tin"], "tagged"),
        ("a.example", ["/v1/chat", "X-Tier: gold"], "gold"),
    ):
        assert await served_by(rig, *request, host=host) == expected


async def test_the_model_in_the_body_chooses_the_pool(rig, pools):
    await pools(small={"model": "small"}, large={"model": ["org/large", "big"]})
    decoy = {"messages": [{"model": "small", "content": '"model": "small"' * 20_000}]}
    assert await served_by(rig, body=json.dumps({**decoy, "model": "big"})) == "large"
    form = '--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nsmall\r\n--b--\r\n'
    multipart = "Content-Type: multipart/form-data; boundary=b"
    assert await served_by(rig, "/", multipart, body=form) == "small"
    unnamed = form.replace('"model"', '"file"')
    assert await served_by(rig, "/?model=big", multipart, body=unnamed) == "large"
    assert await served_by(rig, "/v1/realtime?model=org%2Flarge") == "large"

    client = await rig.get("/", "Expect: 100-continue", "Content-Length: 16", method="POST")
    assert (await client.head())[0] == "HTTP/1.1 100 Continue"
    first, _, body = await client.send('{"model": "nil"}').message()
    assert (first.split()[1], json.loads(body)["error"]["code"]) == ("404", "model_not_found")
    for body in ("{broken", '{"model": 1}', '{"a":' + "[" * 50_000):
        assert await (await send(rig, body=body)).status() == 400

    listed = json.loads((await (await rig.get("/v1/models")).message())[2])
    assert [each["id"] for each in listed["data"]] == ["big", "org/large", "small"]
    one = json.loads((await (await rig.get("/v1/models/org%2Flarge")).message())[2])
    assert (one["id"], rig.arrivals.empty()) == ("org/large", True)

    client = FramePeer(await rig.client())
    stream = client.request(method="POST", body=b'{"model": "small", "pad": "', end=False)
    for _ in range(20):
        await eventually(lambda: client.h2.local_flow_control_window(stream) > 10_000)
        client.send(stream, body=b"x" * 10_000, end=False)
    client.send(stream, body=b'"}')
    worker = await rig.worker()
    assert len((await worker.message())[2]) > 200_000
    assert (worker.ok().worker, (await client.whole(stream)).body) == ("small", b"ok")


async def test_the_bodies_that_are_read_for_a_model_are_limited(rig, pools, monkeypatch):
    monkeypatch.setattr(model_api, "MAX_BODY", 200_000)
    await pools(small={"model": "small"}, rest={})
    assert await (await send(rig, body='{"x": "' + "x" * 200_000)).status() == 413
    assert await served_by(rig, body="no JSON" * 100_000) == "rest"
    monkeypatch.setattr(dispatcher, "MAX_HELD", 100_000)
    body = json.dumps({"model": "small", "x": "x" * 80_000})
    assert [await served_by(rig, body=body) for _ in range(2)] == ["small"] * 2
    await rig.client(f"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 99999\r\n\r\n{body}")
    await eventually(lambda: rig.proxy.port._dispatcher._total_held == len(body) and body)
    assert await (await send(rig, body=body)).status() == 503


async def test_pools_come_change_and_go_without_disturbing_the_others(rig, pools):
    opened = await pools(a={"host": "h", "path": "/a"}, b={"host": "h", "path": "/b"})
    kept = await rig.get("/b")
    await (worker := await rig.worker()).head()

    await pools(c={"host": "h", "path": "/a"})
    assert "with pool a: both take the same requests" in opened["c"].report().problem
    assert await served_by(rig, "/a") == "a"
    old = opened["a"]
    old.assign(ProxyAssignment(version=2, settings=old.settings, workers={}, expect_workers=False))
    assert (await served_by(rig, "/a"), opened["c"].report().problem) == ("c", None)
    await old.close(None, expect_workers=False)
    assert await (await rig.get("/nowhere")).status() == 404

    await opened["c"].listen(ProxySettings(listen="127.0.0.1:0"))
    assert opened["c"].report().url not in (None, rig.report.url)
    assert await (await rig.get("/a")).status() == 404
    worker.ok()
    assert await kept.status() == 200


async def test_pools_that_close_together_keep_their_routes_to_the_end(rig, pools):
    opened = await pools(narrow={"host": "h"}, wide={})
    client = await rig.client()
    await eventually(lambda: rig.proxy.port.clients)
    everyone = [*opened.values(), rig.proxy]
    for each in everyone:
        each.expect_close()
    closing = asyncio.gather(*(each.close(None, expect_workers=True) for each in everyone))
    await eventually(lambda: not rig.proxy.is_serving)
    client.send("GET / HTTP/1.1\r\nHost: h\r\n\r\n")
    await (worker := await rig.worker()).head()
    assert (worker.ok().worker, await client.status()) == ("narrow", 200)
    await closing


def chat(session, turn):
    messages = [{"role": "user", "content": [{"type": "text", "text": f"session {session}. "}]}]
    return json.dumps({"messages": [*messages, {"role": "user", "content": f"turn {turn}"}]})


@pytest.mark.parametrize(
    ("affinity", "request_"),
    [
        ({"header": "X-Session"}, lambda key, turn: (f"x-session: {key}", "")),
        ({"cookie": "id"}, lambda key, turn: (f"Cookie: grid={turn}; id={key}; z={turn}", "")),
        ({"prompt_prefix": 11}, lambda key, turn: ("X: y", chat(key, turn))),
    ],
)
async def test_requests_with_one_key_go_to_one_worker(rig, affinity, request_):
    await rig.start(*"abc", affinity=affinity)
    chosen = {key: set() for key in range(8)}
    for turn in range(3):
        for key, workers in chosen.items():
            line, body = request_(key, turn)
            workers.add(await served_by(rig, "/", line, body=body))
    assert {len(workers) for workers in chosen.values()} == {1}
    assert len(set().union(*chosen.values())) > 1
    assert {await served_by(rig) for _ in range(3)} == {*"abc"}


def balancer_of(count, slots=UNLIMITED):
    balancer = Balancer(lambda: None)
    balancer.assign({f"p-{n}": SlotGrant(host="h", port=1, slots=slots) for n in range(count)})
    return balancer


def take(balancer, key):
    waiter = SimpleNamespace(affinity_key=digest(b"%d" % key), failed_at=None, may_reuse=True)
    return balancer.take(waiter)


async def test_keys_spread_evenly_and_only_a_new_workers_share_moves():
    def homes(count):
        balancer, names = balancer_of(count), []
        for key in range(4000):
            balancer.release(target := take(balancer, key))
            names.append(target.name)
        return names

    before, after = homes(7), homes(8)
    assert all(400 < share < 600 for share in Counter(after).values())
    assert {new for old, new in zip(before, after, strict=True) if old != new} == {"p-7"}


async def test_affinity_yields_to_load_and_to_the_limit_of_concurrency():
    balancer = balancer_of(4)
    names = [take(balancer, 1).name for _ in range(100)]
    assert (len(set(names[:5])), max(Counter(names).values())) == (1, 35)
    balancer = balancer_of(2, slots=1)
    assert ({take(balancer, 1).name for _ in range(2)}, take(balancer, 1)) == ({"p-0", "p-1"}, None)
