"""Joining a caller's WebSocket to one that the controller has opened for it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import WSMsgType, hdrs, web

MAX_MESSAGE = 32 * 2**20
"""The largest message from the far end. A dashboard sends its whole history in one."""

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def wants_socket(request: web.Request) -> bool:
    handshake = web.WebSocketResponse(protocols=subprotocols(request))
    return request.method == "GET" and handshake.can_prepare(request).ok


def subprotocols(request: web.Request) -> list[str]:
    offered = request.headers.get(hdrs.SEC_WEBSOCKET_PROTOCOL, "").split(",")
    return [name for each in offered if (name := each.strip())]


async def relay(
    request: web.Request,
    far: aiohttp.ClientWebSocketResponse,
    *,
    until: Callable[[], Awaitable[object]] = asyncio.Future,
    pace: Callable[[int], Awaitable[None]] | None = None,
) -> web.StreamResponse:
    """Passes messages on until either end closes or `until` returns. `pace` gets each one's size.

    Open `far` without `autoping`. Pings pass through, so each end notices if the other is silent.
    """
    chosen = [far.protocol] if far.protocol else []
    near = web.WebSocketResponse(autoping=False, compress=False, timeout=1, protocols=chosen)

    async def pump(source: _Socket, sink: _Socket) -> None:
        with contextlib.suppress(OSError, aiohttp.ClientError):
            async for message in source:
                if message.type is WSMsgType.ERROR:
                    return
                data = message.data.encode() if message.type is WSMsgType.TEXT else message.data
                await sink.send_frame(bytes(data), message.type)
                if pace:
                    await pace(len(data))

    tasks: list[asyncio.Future[object]] = []
    try:
        await near.prepare(request)
        tasks += map(asyncio.ensure_future, (pump(near, far), pump(far, near), until()))
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(near.close(), far.close())
    except asyncio.CancelledError:  # The reply has begun, so hanging up is all that is left.
        if request.transport:
            request.transport.close()
    finally:
        for task in tasks:
            task.cancel()
    return near
