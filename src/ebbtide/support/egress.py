"""Keeping the rules of `Pool` resources away from what only the controller's own machine reaches.

The check is made on the address of each connection as it is opened, so it also covers names,
redirects and the addresses that a broker advertises. An audit hook makes it for every library that
uses Python's sockets. A library with sockets of its own must call `check` or `resolve`, and one
that connects from threads of its own is not covered, since those do not inherit the context.
"""

import contextlib
import socket
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any

_RESTRICTED: ContextVar[bool] = ContextVar("restricted", default=False)
_FORBIDDEN = {
    ip_network(network): what
    for what, networks in {
        # To connect to an unspecified address is to connect to this machine.
        "the controller's own": ("127.0.0.0/8", "0.0.0.0/8", "::1", "::"),
        "link-local": ("169.254.0.0/16", "fe80::/10"),
        # These are Alibaba's, Azure's, Oracle's, Amazon's and Google's.
        "a cloud's metadata service": (
            *("100.100.100.200", "168.63.129.16", "192.0.0.192"),
            *("fd00:ec2::/32", "fd20:ce::254"),
        ),
    }.items()
    for network in networks
}
_ENDING_IN_IPV4 = tuple(
    map(ip_network, ("::/96", "::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48"))
)
_SENDING = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg"})


class ForbiddenAddress(OSError):
    """An `OSError`, so that a client treats it like any connection that fails."""

    def __init__(self, what: str) -> None:
        super().__init__(f"a Pool resource may not connect to {what}")


@contextlib.contextmanager
def restricted(is_on: bool = True) -> Iterator[None]:
    """Checks the connections of this block, and of the tasks that it starts."""
    _install_hook()
    token = _RESTRICTED.set(is_on)
    try:
        yield
    finally:
        _RESTRICTED.reset(token)


def is_restricted() -> bool:
    return _RESTRICTED.get()


def check(host: str) -> None:
    """Raises `ForbiddenAddress` unless the text is an IP address that a resource may reach."""
    try:
        address = ip_address(host)
    except ValueError:  # A name could resolve to another address after the check.
        raise ForbiddenAddress(f"{host}, which is not an IP address") from None
    for each in (address, *_embedded(address)):
        for network, what in _FORBIDDEN.items():
            if each in network:
                raise ForbiddenAddress(f"{host}, which is {what}")


def resolve(host: str) -> list[str]:
    """The host's addresses, all checked. This blocks. Connect to one of them, never to the name."""
    found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(str(each[4][0]) for each in found))
    for address in addresses:
        check(address)
    return addresses


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this before a socket sends to an address, and an exception prevents that."""
    if event in _SENDING and _RESTRICTED.get() and arguments[1] is not None:
        if arguments[0].family not in (socket.AF_INET, socket.AF_INET6):
            raise ForbiddenAddress("a socket file")
        check(str(arguments[1][0]))


@cache
def _install_hook() -> None:
    sys.addaudithook(audit)


def _embedded(address: IPv4Address | IPv6Address) -> Iterator[IPv4Address]:
    """The IPv4 addresses to which a kernel or a gateway may translate an IPv6 one."""
    if isinstance(address, IPv6Address):
        if any(address in network for network in _ENDING_IN_IPV4):
            yield IPv4Address(address.packed[-4:])
        if address.sixtofour:
            yield address.sixtofour
