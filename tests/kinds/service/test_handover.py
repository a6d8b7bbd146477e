"""One proxy takes a port over from another, and no request is lost or misdirected."""

import asyncio
import contextlib
import socket
import ssl
import subprocess

from ebbtide.kinds.service import proxy_process
from ebbtide.kinds.service.proxy_state import ProxyState
from ebbtide.model.clock import Clock
from ebbtide.proxy.channel import Serve
from ebbtide.proxy.settings import ProxySettings
from tests.support.servers import program
from tests.support.waiting import eventually

REQUEST = "GET /narrow HTTP/1.1\r\nHost: h\r\n\r\n"


class Reports(list):
    """Stands for a service, and keeps what a proxy reports to it."""

    def join(self, name, send, report, *, is_own):
        return ProxyState(name, send)

    def on_report(self, proxy, report):
        self.append(report)

    def on_proxy_died(self, proxy):
        pass


async def test_a_new_proxy_takes_no_connection_until_it_has_every_route(tmp_path):
    wide, narrow = Reports(), Reports()
    with contextlib.ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listen = f"127.0.0.1:{port.getsockname()[1]}"
        stack.enter_context(socket.create_connection(port.getsockname())).sendall(REQUEST.encode())
        process = proxy_process.start(tmp_path, Clock(), lambda: None)
        for step in (process.child.wait, process.child.kill, process.channel.close):
            stack.callback(step)

        async def serve(name, reports, **route):
            settings = ProxySettings(listen=listen, route=route)
            for _ in range(5):  # Each round trip gives the proxy time to accept too early.
                reports.clear()
                process.serve(reports, Serve(pool=name, settings=settings, listen=listen), [port])
                await eventually(lambda: reports)

        await serve("wide", wide)
        await serve("narrow", narrow, path="/narrow")
        process.start_accepting()
        await eventually(lambda: wide[-1].waiting + narrow[-1].waiting)
        assert (wide[-1].waiting, narrow[-1].waiting) == (0, 1)


async def test_a_proxy_that_leaves_serves_a_client_that_is_in_its_handshake(
    rig, tmp_path, monkeypatch
):
    monkeypatch.setattr("ebbtide.listening.accepting.HANDSHAKE_TIMEOUT", 600)
    monkeypatch.setattr("ebbtide.proxy.downstream.LINGER", 600)
    command = "req -x509 -nodes -subj /CN=test -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key -out cert"
    subprocess.run([program("openssl", "openssl"), *command.split()], cwd=tmp_path, check=True)
    await rig.start("a", tls={"cert_file": tmp_path / "cert", "key_file": tmp_path / "key"})
    client = await rig.client()
    await eventually(lambda: rig.proxy.port.limit.sockets)

    closing = asyncio.create_task(rig.proxy.close(None, expect_workers=True))
    await eventually(lambda: not rig.proxy.is_serving)
    trust = ssl.create_default_context(cafile=tmp_path / "cert")
    await client.writer.start_tls(trust, server_hostname="127.0.0.1")
    assert not closing.done()
    client.send(REQUEST)
    await (worker := await rig.worker()).head()
    worker.ok()
    assert await client.status() == 200
    await closing
