"""A Kafka client that checks the address of each connection, for a `Pool` resource.

Brokers advertise further brokers, and librdkafka connects to those from its own threads. It has a
callback for that, which its Python binding does not offer, so this module sets it through ctypes.
"""

import ctypes
import errno
import socket
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import cimpl

from ebbtide.support import egress

Client = TypeVar("Client")

_POINTER, _INT = ctypes.c_void_p, ctypes.c_int
_ConnectCallback = ctypes.CFUNCTYPE(_INT, _INT, _POINTER, _INT, _POINTER, _POINTER)
_ADDRESS_BYTES = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}

# Looking a symbol up in the binding also searches the librdkafka that it is linked with.
_library = ctypes.CDLL(cimpl.__file__)
_library.rd_kafka_conf.restype = _POINTER


@_ConnectCallback  # type: ignore[untyped-decorator]
def _connect(descriptor: int, address: int, length: int, broker: int, opaque: int) -> int:
    """Starts to connect, and returns an errno. It is EACCES if the address fails the check."""
    try:
        raw = ctypes.string_at(address, length)
        with socket.socket(fileno=socket.dup(descriptor)) as duplicate:
            host = socket.inet_ntop(duplicate.family, raw[_ADDRESS_BYTES[duplicate.family]])
            egress.check(host)
            duplicate.setblocking(False)
            failure = duplicate.connect_ex((host, int.from_bytes(raw[2:4])))
    except Exception:  # An exception would make ctypes return an arbitrary number.
        return errno.EACCES
    return 0 if failure == errno.EINPROGRESS else failure


def checking_client(make: Callable[[dict[str, Any]], Client], options: dict[str, Any]) -> Client:
    # Name the brokers only after the callback is set, since the client connects at once.
    client = make({**options, "bootstrap.servers": ""})
    # The binding's object begins with librdkafka's handle, right after Python's own header.
    handle = _POINTER.from_address(id(client) + object.__basicsize__)
    _library.rd_kafka_conf_set_connect_cb(_POINTER(_library.rd_kafka_conf(handle)), _connect)
    _library.rd_kafka_brokers_add(handle, options["bootstrap.servers"].encode())
    return client
