"""Reaching a controller behind an address that also leads to dead ones."""

import contextlib
import itertools
import socket

import pytest

from ebbtide.client import _transport
from tests.support.servers import free_port

SERVICE = _transport.Endpoint("http://service:7311")


@pytest.fixture
def places():
    with contextlib.ExitStack() as stack:
        live = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # Once its queue is full it answers nothing, like a machine that is lost.
        lost = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0))
        stack.enter_context(socket.create_connection(lost.getsockname()))
        closed = "127.0.0.1", free_port()
        yield {"live": live.getsockname(), "lost": lost.getsockname(), "closed": closed}


@pytest.fixture
def resolve(places, monkeypatch):
    """Makes look-ups give these lists of places in turn."""

    def resolve(*answers):
        turns = itertools.cycle(answers)
        kind = socket.AF_INET, socket.SOCK_STREAM, 0, ""
        monkeypatch.setattr(
            socket, "getaddrinfo", lambda *_, **__: [(*kind, places[each]) for each in next(turns)]
        )

    return resolve


@pytest.mark.parametrize(
    "answers",
    [[["lost", "closed", "live"]], [["lost"], ["closed"], ["lost"], ["live"]]],
    ids=["a name with several addresses", "a balancer that picks anew for each connection"],
)
def test_an_address_that_also_leads_to_dead_controllers_reaches_the_live_one(
    answers, places, resolve
):
    resolve(*answers)
    connection, _ = _transport._connect(SERVICE, 600)
    with contextlib.closing(connection):
        assert connection.sock.getpeername() == places["live"]
        assert connection.sock.gettimeout() == 600


@pytest.mark.parametrize(
    ("place", "timeout", "cause"), [("closed", 600, "refused"), ("lost", 0.3, "timed out")]
)
def test_an_address_with_no_live_controller_is_unreachable(place, timeout, cause, resolve):
    resolve([place])
    with pytest.raises(_transport.Unreachable, match=cause):
        _transport._connect(SERVICE, timeout)
