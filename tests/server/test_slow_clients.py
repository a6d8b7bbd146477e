"""Clients that are slow, silent or gone, in greater numbers than the controller has descriptors."""

import contextlib
import socket

import pytest

from ebbtide.listening.limits import SHARE_OF_ALL_PORTS, SHARE_OF_KEDA, allow_more_descriptors
from tests.keda.client import Keda
from tests.server.live import DESCRIPTORS, PROXY_TOKEN
from tests.support.waiting import until

CROWD = DESCRIPTORS + 200
OWN_DESCRIPTORS = 100
HTTP_2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


def head(line, *fields):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: h", *fields, "", ""]).encode()


@contextlib.contextmanager
def crowd(live, port, *openings, size=CROWD, inner=False):
    """Each says one of these things, and then neither sends nor reads.

    An `inner` one begins while another is still being let in, so it has no count to return to.
    The outermost one checks that the descriptors of all come back.
    """
    allow_more_descriptors()
    before = live.process.num_fds()
    with contextlib.ExitStack() as stack:
        for number in range(size):
            line = stack.enter_context(socket.socket())
            line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            line.connect(("127.0.0.1", live.ports[port]))
            with contextlib.suppress(ConnectionError):
                line.sendall(openings[number % len(openings)])
        yield
        share = SHARE_OF_ALL_PORTS + SHARE_OF_KEDA
        assert live.process.num_fds() < DESCRIPTORS * share + OWN_DESCRIPTORS
    if not inner:
        until(lambda: live.process.num_fds() < before + 20)


def strangers():
    signed = "X-Hub-Signature-256: sha256=0", "Content-Length: 1000"
    return (
        b"",
        b"GET /healthz HTTP/1.1\r\nHost: h\r\nSlow: ",
        head("POST /v1/events/hook", *signed) + b"{",
        head("POST /v1/jobs", "Content-Length: 1000") + b"{",
        head("GET /healthz"),
    )


def test_strangers_on_every_port_at_once_keep_nobody_out(live):
    with contextlib.ExitStack() as stack:
        keda = stack.enter_context(Keda(f"127.0.0.1:{live.ports['keda']}", pool="plain"))
        keda.reads(2)
        stack.enter_context(crowd(live, "keda", b"", HTTP_2[:9], HTTP_2))
        stack.enter_context(crowd(live, "service", b"", b"GET / HTTP/1.1\r\nSlow: ", inner=True))
        stack.enter_context(crowd(live, "api", *strangers(), inner=True))

        live.acts_on_an_event()
        assert live.send("GET", "/", port="service")[0] == 200
        assert keda.poll() == 2
    assert "idle ones are closed" in live.project.log


def test_a_workers_connection_outlasts_any_number_of_strangers(live):
    _, token = live.worker("plain")
    drop = head("DELETE /v1/holds/none", f"Authorization: Bearer {token}")
    with live.connect() as kept:
        kept.sendall(drop)
        assert kept.recv(1000).startswith(b"HTTP/1.1 200")
        with crowd(live, "api", b"", size=400):
            assert live.send("GET", "/healthz")[0] == 200
            kept.sendall(drop)
            assert kept.recv(1000).startswith(b"HTTP/1.1 200")


def test_those_with_a_token_who_stop_sending_or_reading_make_way_too(live):
    name, _ = live.worker("plain")
    with (live.project.state / "logs" / "plain" / f"{name}.log").open("a") as log:
        log.write(("x" * 999 + "\n") * 1000)
    admin = f"Authorization: Bearer {live.admin}"
    follow = head(f"GET /v1/pools/plain/workers/{name}/logs?lines=1000", admin) * 8
    upload = head("POST /v1/jobs", admin, "Content-Length: 1000") + b"{"
    idle = head("GET /v1/proxies", f"Authorization: Bearer {PROXY_TOKEN}")
    with crowd(live, "api", follow, size=5), crowd(live, "api", upload, idle):
        live.acts_on_an_event()


def test_strangers_who_never_read_or_never_finish_are_given_little_memory(live):
    """Together these are more than the controller may have."""
    fields = (f"Field-{number}: {'x' * 8000}" for number in range(120))
    endless = head("GET /healthz", *fields)[:-2]
    upload = head("POST /v1/events/hook", "X-Hub-Signature-256: 0", "Content-Length: 1000001")
    unread = head("GET /openapi.json") * 100, head("GET /metrics") * 100
    with crowd(live, "api", *unread, size=20), contextlib.ExitStack() as stack:
        lines = [stack.enter_context(live.connect()) for _ in range(100)]
        for number, line in enumerate(lines):
            with contextlib.suppress(ConnectionError):
                line.sendall(endless if number % 2 else upload + b" " * 1_000_000)
        live.acts_on_an_event()
        until(lambda: sum(map(is_closed, lines)) >= 30)


def is_closed(line):
    line.setblocking(False)
    try:
        return not line.recv(1, socket.MSG_PEEK)
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


@pytest.mark.parametrize(
    "opening",
    [head("GET /large") * 200, head("PUT /", "Content-Length: 1000") + b"x"],
    ids=["never reading", "never finishing"],
)
def test_a_service_full_of_stalled_requests_leaves_the_controller_at_work(live, opening):
    with crowd(live, "service", opening, size=DESCRIPTORS):
        until(lambda: live.client.pool("web")["details"]["waiting"] > 100)
        live.acts_on_an_event()
    assert live.send("GET", "/", port="service")[0] == 200
