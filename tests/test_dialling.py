import contextlib
import socket

from ebbtide import _transport
from tests.support.servers import free_port


def test_an_address_that_also_leads_to_dead_controllers_reaches_the_live_one(monkeypatch):
    with contextlib.ExitStack() as stack:
        live = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # Once its queue is full it answers nothing, like a machine that is lost.
        lost = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        stack.enter_context(socket.create_connection(lost.getsockname()))
        places = lost.getsockname(), ("127.0.0.1", free_port()), live.getsockname()
        choices = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", each) for each in places]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: choices)
        with _transport._dial(("service", 7311), 60) as line:
            assert line.getpeername() == live.getsockname()
