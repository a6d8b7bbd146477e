"""Asking a worker over HTTP."""

import asyncio
import socket
from typing import NamedTuple

import aiohttp
from yarl import URL

from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.probe import Probe
from ebbtide.model.worker import Instance
from ebbtide.support.text import duration

_MAX_BODY = 64 * 1024


class PortClosed(EbbtideError):
    def __init__(self, worker: Instance) -> None:
        super().__init__(f"nothing listens on port {worker.port}")


class ProbeReply(NamedTuple):
    status: int
    text: str


async def listens(worker: Instance, timeout: float) -> bool:
    if worker.host is None or worker.port is None:
        return False
    family = socket.AF_INET6 if ":" in worker.host else socket.AF_INET
    try:
        with socket.socket(family) as probe:
            probe.setblocking(False)
            async with asyncio.timeout(timeout):
                await asyncio.get_running_loop().sock_connect(probe, (worker.host, worker.port))
    except OSError:
        return False
    return True


async def ask(probe: Probe, worker: Instance) -> ProbeReply:
    """Sends the probe's request, following no redirects. Raises `EbbtideError` without a reply."""
    if worker.host is None or worker.port is None:
        raise EbbtideError("the worker has no address yet")
    origin = URL.build(scheme="http", host=worker.host, port=worker.port)
    try:
        # Use a new connection each time, since an open one would block a single-threaded server.
        async with aiohttp.request(
            "GET" if probe.post_data is None else "POST",
            f"{origin}{probe.path}",
            json=probe.post_data,
            headers=probe.headers,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=probe.timeout),
        ) as response:
            body = b""
            while len(body) < _MAX_BODY and (chunk := await response.content.read(_MAX_BODY)):
                body += chunk
            return ProbeReply(response.status, body.decode(errors="replace"))
    except TimeoutError:
        raise EbbtideError(f"no answer within {duration(probe.timeout)}") from None
    except aiohttp.ClientConnectorError:
        raise PortClosed(worker) from None
    except (aiohttp.ClientError, ValueError) as error:
        raise EbbtideError(describe(error)) from None
