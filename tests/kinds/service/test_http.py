"""What passes through the proxy, byte by byte."""

import asyncio
import ssl
import subprocess

import pytest

from ebbtide.proxy import downstream
from tests.support.servers import program
from tests.support.waiting import eventually

CHUNKED = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
SPOOFED = (
    "X-Forwarded-For: 10.0.0.1",
    "X-Forwarded-Proto: https",
    "X-Forwarded-Host: outer",
    "Forwarded: for=10.0.0.1",
    "X-Real-IP: 10.0.0.1",
    "X-Forwarded-Client-Cert: admin",
    "x-forwarded: 1",
    "X_Forwarded_For: 10.0.0.2",
    "X-Forwarded_User: admin",
    "X.Forwarded.Host: other",
    "X_Real_IP: 10.0.0.2",
)


async def test_hop_by_hop_fields_stop_here_in_both_directions(rig):
    await rig.start("a")
    hops = ("Connection: keep-alive, X-Hop, Host", "X-Hop: 1", "Keep-Alive: 5", "TE: trailers")
    client = await rig.get(
        "/a%2Fb//../c?d=%20", *hops, "Proxy-Authorization: x", "X-End: 1", *SPOOFED
    )
    worker = await rig.worker()
    line, fields = await worker.head()
    assert line == "GET /a%2Fb//../c?d=%20 HTTP/1.1"
    assert fields.pop("via") == "1.1 ebbtide"
    assert fields.pop("x-forwarded-port") == rig.report.url.rpartition(":")[2]
    assert fields == {
        "host": "h",
        "x-end": "1",
        "x-forwarded-for": "127.0.0.1",
        "x-forwarded-proto": "http",
        "x-forwarded-host": "h",
    }
    worker.send("HTTP/1.1 302 Over There\r\nSet-Cookie: a\r\nSet-Cookie: b\r\nX-Hop: 1\r\n")
    worker.send("Connection: X-Hop, Content-Length\r\nContent-Length: 2\r\n\r\nhi")
    assert await client.message() == (
        "HTTP/1.1 302 Over There",
        {"set-cookie": "a|b", "content-length": "2"},
        "hi",
    )


async def test_behind_another_proxy_its_fields_are_kept(rig):
    await rig.start("a", trust_forwarded=True)
    await rig.get("/", *SPOOFED)
    _, fields = await (await rig.worker()).head()
    assert (fields["x-forwarded-proto"], fields["x-forwarded-host"]) == ("https", "outer")
    assert fields["forwarded"] == "for=10.0.0.1, for=127.0.0.1"
    assert fields["x-forwarded-for"] == "10.0.0.1, 127.0.0.1"
    assert (fields["x-forwarded-client-cert"], fields["x-real-ip"]) == ("admin", "10.0.0.1")
    assert "x-forwarded-port" not in fields
    assert not [name for name in fields if "_" in name or "." in name]


async def test_a_trailer_cannot_say_who_the_client_is_either(rig):
    await rig.start("a")
    client = await rig.get("/", "Transfer-Encoding: chunked", method="POST")
    client.send("\r\n".join(["0", *SPOOFED, "Sum: 1", "", ""]))
    await (worker := await rig.worker()).head()
    assert await worker.until("\r\n\r\n") == "0\r\nSum: 1\r\n\r\n"


@pytest.mark.parametrize("host", ["my_host.example.:8080", "[::1]:80", "10.0.0.1", ""])
async def test_any_valid_host_is_kept(rig, host):
    await rig.start("a")
    await rig.client(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n")
    assert (await (await rig.worker()).head())[1]["host"] == host


async def test_a_rare_method_passes_and_the_next_request_keeps_its_own(rig):
    await rig.start("a")
    client = (await rig.get("/a", "Content-Length: 2", method="VERSION-CONTROL")).send("hi")
    line, _, body = await (worker := await rig.worker()).message()
    assert (line, body) == ("VERSION-CONTROL /a HTTP/1.1", "hi")
    worker.ok()
    assert await client.status() == 200
    client.send("GET /b HTTP/1.1\r\nHost: h\r\n\r\n")
    assert (await (await rig.worker()).head())[0] == "GET /b HTTP/1.1"


async def test_chunks_from_an_old_client_end_its_connection(rig):
    await rig.start("a")
    head = "POST / HTTP/1.0\r\nConnection: keep-alive\r\nTransfer-Encoding: chunked\r\n\r\n"
    client = await rig.client(f"{head}0\r\n\r\n")
    await (worker := await rig.worker()).until("0\r\n\r\n")
    worker.ok()
    assert (await client.message())[1]["connection"] == "close"


async def test_a_demand_to_upgrade_names_its_protocol(rig):
    await rig.start("a")
    client = await rig.get()
    offer = "Connection: Upgrade\r\nUpgrade: websocket\r\nContent-Length: 0"
    (await rig.worker()).send(f"HTTP/1.1 426 Upgrade Required\r\n{offer}\r\n\r\n")
    assert (await client.head())[1]["upgrade"] == "websocket"


@pytest.mark.parametrize(("says", "status"), [("HTTP/1.1 413 No\r\n\r\n", "413"), ("", "100")])
async def test_the_worker_says_whether_an_upload_may_begin_unless_it_is_silent(rig, says, status):
    await rig.start("a")
    client = await rig.get("/", "Content-Length: 9", "Expect: 100-continue", method="POST")
    (await rig.worker()).send(says)
    assert (await client.head())[0].split()[1] == status


async def test_an_absolute_target_names_only_the_host_field(rig):
    await rig.start("a")
    await rig.get("http://me@elsewhere:81?q=/1")
    line, fields = await (await rig.worker()).head()
    assert (line, fields["host"]) == ("GET /?q=/1 HTTP/1.1", "elsewhere:81")


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ("nonsense\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a/b?\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a@b\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a b\r\n\r\n", 400),
        ("GET http://a:b/ HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost : a\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: a\nX: b\r\n\r\n", 400),
        ("POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400),
        (
            "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
            400,
        ),
        ("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        ("POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", 501),
        ("CONNECT h:443 HTTP/1.1\r\nHost: h\r\n\r\n", 405),
        pytest.param(f"GET / HTTP/1.1\r\nHost: h\r\nX: {'x' * 70_000}\r\n\r\n", 431, id="large"),
        pytest.param(f"GET /{'x' * 500_000}", 431, id="endless"),
    ],
)
async def test_a_request_that_could_be_read_two_ways_reaches_no_worker(rig, request_, status):
    await rig.start("a")
    client = await rig.client(request_)
    assert await client.status() == status
    assert await client.rest() == ""
    assert rig.arrivals.empty()


async def test_both_bodies_stream_at_once_with_their_trailers(rig):
    await rig.start("a")
    client = await rig.get("/", "Transfer-Encoding: chunked", "Expect: 100-continue", method="POST")
    worker = await rig.worker()
    assert (await worker.head())[1]["expect"] == "100-continue"
    worker.send("HTTP/1.1 100 Continue\r\n\r\n")
    assert (await client.head())[0] == "HTTP/1.1 100 Continue"
    worker.send("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + CHUNKED)
    assert await client.head() == ("HTTP/1.1 103 Early Hints", {"link": "</a>"})
    await client.head()
    for sender, receiver in ((client, worker), (worker, client)) * 2:
        sender.send("3\r\nabc\r\n")
        assert await receiver.until("abc\r\n") == "3\r\nabc\r\n"
    for sender, receiver in ((client, worker), (worker, client)):
        sender.send("0\r\nSum: 1\r\n\r\n")
        assert await receiver.until("\r\n\r\n") == "0\r\nSum: 1\r\n\r\n"


async def test_a_request_that_comes_a_byte_at_a_time_is_whole(rig):
    await rig.start("a")
    client = await rig.client()
    for byte in "PUT /path HTTP/1.1\r\nHost: host\r\nX-Name: value\r\nContent-Length: 3\r\n\r\nabc":
        client.send(byte)
        for _ in range(3):
            await asyncio.sleep(0)
    line, fields, body = await (await rig.worker()).message()
    assert (line, fields["x-name"], body) == ("PUT /path HTTP/1.1", "value", "abc")


async def test_pipelined_requests_are_answered_in_order_over_one_connection(rig, monkeypatch):
    monkeypatch.setattr("ebbtide.proxy.pool_proxy.KEEP_ALIVE", 600)
    await rig.start("a")
    client = await rig.client(
        "".join(f"{m} /{m} HTTP/1.1\r\nHost: h\r\n\r\n" for m in ("HEAD", "PUT", "GET"))
    )
    worker = await rig.worker()
    for reply in (
        "200 OK\r\nContent-Length: 9\r\n\r\n",
        "204 None\r\n\r\n",
        "200 OK\r\nContent-Length: 1\r\n\r\nx",
    ):
        await worker.head()
        worker.send(f"HTTP/1.1 {reply}")
    assert await client.head() == ("HTTP/1.1 200 OK", {"content-length": "9"})
    assert await client.head() == ("HTTP/1.1 204 None", {})
    assert (await client.message())[2] == "x"


@pytest.mark.parametrize(("version", "body"), [("1.1", "2\r\nhi\r\n0\r\n\r\n"), ("1.0", "hi")])
async def test_a_reply_that_ends_with_its_connection_is_framed_for_the_client(rig, version, body):
    await rig.start("a")
    client = await rig.client(f"GET / HTTP/{version}\r\nHost: h\r\nConnection: close\r\n\r\n")
    worker = await rig.worker()
    await worker.head()
    worker.send("HTTP/1.0 200 OK\r\n\r\nhi").writer.close()
    await client.head()
    assert await client.rest() == body


@pytest.mark.parametrize(
    "begun", [CHUNKED + "2\r\nhi\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhi"]
)
async def test_half_a_reply_never_looks_whole(rig, begun):
    await rig.start("a", "b")
    client = await rig.get()
    worker = await rig.worker()
    await worker.head()
    worker.send(begun).writer.close()
    assert await client.rest() == begun
    assert rig.arrivals.empty()


async def test_a_worker_that_says_too_much_is_not_asked_again_on_that_connection(rig):
    await rig.start("a")
    client = await rig.get()
    worker = await rig.worker()
    await worker.head()
    worker.send("HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na" * 2)
    assert (await client.message())[2] == "a"
    client.send("GET / HTTP/1.1\r\nHost: h\r\n\r\n")
    (await rig.worker()).ok("b")
    assert (await client.message())[2] == "b"


async def test_an_early_refusal_reaches_a_client_that_is_still_sending(rig):
    await rig.start("a")
    client = await rig.get("/", "Content-Length: 9999999", method="POST")
    worker = await rig.worker()
    await worker.head()
    worker.send("HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
    await eventually(lambda: not rig.report.active)
    await client.send(b"x" * 2**21).writer.drain()
    assert await client.head() == (
        "HTTP/1.1 413 Too Large",
        {"content-length": "0", "connection": "close"},
    )


async def test_an_upgrade_becomes_a_tunnel_that_counts_until_it_closes(rig):
    await rig.start("a")
    client = (await rig.get("/", "Connection: keep-alive, Upgrade", "Upgrade: websocket")).send(
        "early."
    )
    worker = await rig.worker()
    assert (await worker.head())[1]["upgrade"] == "websocket"
    worker.send("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nhello.")
    assert await client.head() == (
        "HTTP/1.1 101 Switching",
        {"connection": "Upgrade", "upgrade": "websocket"},
    )
    client.send("later.")
    assert (await client.until("."), await worker.until("later.")) == ("hello.", "early.later.")
    assert rig.report.in_flight == {"a": 1}
    worker.send("bye").writer.close()
    assert await client.rest() == "bye"


async def test_nothing_gets_through_behind_an_upgrade_that_was_refused(rig):
    await rig.start("a")
    client = await rig.get("/", "Connection: Upgrade", "Upgrade: websocket")
    client.send("GET /hidden HTTP/1.1\r\nHost: h\r\n\r\n")
    worker = await rig.worker()
    await worker.head()
    worker.ok()
    assert await client.status() == 200
    assert (await client.rest(), await worker.rest()) == ("", "")


@pytest.mark.parametrize("body", ["", "abc"])
async def test_an_offer_of_h2c_is_passed_over_and_its_body_kept(rig, body):
    await rig.start("a")
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: x")
    client = (await rig.get("/", *offer, f"Content-Length: {len(body)}", method="POST")).send(body)
    worker = await rig.worker()
    _, fields, received = await worker.message()
    assert (received, {"upgrade", "http2-settings"} & fields.keys()) == (body, set())
    worker.ok()
    assert await client.message() == ("HTTP/1.1 200 OK", {"content-length": "2"}, "ok")


@pytest.mark.parametrize("upwards", [True, False])
async def test_a_slow_reader_slows_the_sender_and_gets_everything(rig, upwards):
    size = 96 * 2**20
    await rig.start("a")
    client = await rig.get("/", f"Content-Length: {size * upwards}", method="POST")
    worker = await rig.worker()
    await worker.head()
    if not upwards:
        worker.send(f"HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n")
        await client.head()
    sender, receiver = (client, worker) if upwards else (worker, client)

    async def send():
        for _ in range(size >> 20):
            await sender.send(bytes(2**20)).writer.drain()

    sending = asyncio.create_task(send())
    [ours] = rig.proxy.port.clients
    upstream = ours.exchanges[0].upstream
    source, sink = (ours, upstream) if upwards else (upstream, ours)
    await eventually(lambda: not source.transport.is_reading())
    assert (sending.done(), sink.transport.get_write_buffer_size() < 2**20) == (False, True)
    while size:
        size -= len(await receiver.reader.read(2**20))
    await sending


async def test_a_client_that_stalls_and_a_worker_that_is_silent_are_given_up(rig, monkeypatch):
    monkeypatch.setattr(downstream, "IDLE_TIMEOUT", 1)
    await rig.start("a", stream_timeout=2)
    mute, waiting = await rig.client("GET / HT"), await rig.get()
    slow = await rig.get("/", "Content-Length: 5", method="POST")
    assert (await mute.rest(), await slow.status(), await waiting.status()) == ("", 408, 504)


async def test_tls_is_served_and_a_renewed_certificate_is_taken_up(rig, tmp_path, monkeypatch):
    monkeypatch.setattr("ebbtide.proxy.listener.CERTIFICATE_INTERVAL", 0.05)
    pem, draft = tmp_path / "pem", tmp_path / "draft"

    def renew():
        openssl = [program("openssl", "openssl"), "req", "-x509", "-nodes", "-subj", "/CN=test"]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", "-"]
        command = [*openssl, *key, "-addext", "subjectAltName=IP:127.0.0.1"]
        draft.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
        return ssl.create_default_context(cafile=draft.replace(pem))

    trust = renew()
    await rig.start("a", tls={"cert_file": pem})
    client = await rig.client("GET / HTTP/1.1\r\nHost: h\r\n\r\n", ssl=trust)
    worker = await rig.worker()
    assert (await worker.head())[1]["x-forwarded-proto"] == "https"
    trust = renew()
    async with asyncio.timeout(60):
        while not isinstance(
            (await asyncio.gather(rig.client(ssl=trust), return_exceptions=True))[0], type(client)
        ):
            pass
    worker.ok()
    assert await client.status() == 200
