"""Asking a worker's gRPC health check. A single call does not justify the gRPC library."""

import asyncio
import contextlib
import struct

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.exceptions import ProtocolError

from ebbtide.model.address import Address
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.probe import HEALTH_CHECK, SERVING, ReadinessProbe
from ebbtide.model.worker import Instance
from ebbtide.probes.http import PortClosed
from ebbtide.support.text import duration, quoted

_NOT_FOUND, _UNIMPLEMENTED = b"5", b"12"
_NOT_GRPC = "it does not answer in gRPC"


async def check_health(probe: ReadinessProbe, worker: Instance) -> str | None:
    """Why the worker's answer is not SERVING, or None. Raises `EbbtideError` without an answer."""
    if worker.host is None or worker.port is None:
        raise EbbtideError("the worker has no address yet")
    try:
        async with asyncio.timeout(probe.timeout):
            try:
                reader, writer = await asyncio.open_connection(worker.host, worker.port)
            except OSError:
                raise PortClosed(worker) from None
            with contextlib.closing(writer):
                connection = _calling(Address(worker.host, worker.port), probe.service)
                status, message = await _reply(connection, reader, writer)
    except TimeoutError:
        raise EbbtideError(f"no answer within {duration(probe.timeout)}") from None
    except OSError as error:
        raise EbbtideError(describe(error)) from None
    except ProtocolError:
        raise EbbtideError(_NOT_GRPC) from None
    if status == _UNIMPLEMENTED:
        return "it has no gRPC health service; add one, or remove the probe"
    if status == _NOT_FOUND:
        return f"its health check knows no service {quoted(probe.service)}"
    if status != b"0":
        return f"gRPC status {int(status)}" if status.isdigit() and len(status) < 3 else _NOT_GRPC
    return None if message == SERVING else "its health check does not say SERVING"


def _calling(address: Address, service: str) -> H2Connection:
    # The request's only field is the name, which is short enough for a length of one byte.
    request = b"\x0a%c%b" % (len(service), service.encode()) if service else b""
    connection = H2Connection(H2Configuration(client_side=True))
    connection.initiate_connection()
    head = {":method": "POST", ":scheme": "http", ":authority": str(address)}
    head |= {":path": HEALTH_CHECK.decode(), "content-type": "application/grpc", "te": "trailers"}
    connection.send_headers(1, list(head.items()))
    connection.send_data(1, struct.pack(">BI", 0, len(request)) + request, end_stream=True)
    return connection


async def _reply(
    connection: H2Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[bytes, bytes]:
    """The call's status and its body. The window is never renewed, which bounds the body."""
    status = body = b""
    while True:
        writer.write(connection.data_to_send())
        await writer.drain()
        if not (data := await reader.read(65_536)):
            raise EbbtideError(_NOT_GRPC)
        for event in connection.receive_data(data):
            if isinstance(event, events.ResponseReceived | events.TrailersReceived):
                status = dict(event.headers).get(b"grpc-status", b"")
            elif isinstance(event, events.DataReceived):
                body += event.data
            elif isinstance(event, events.StreamEnded | events.StreamReset):
                return status, body
