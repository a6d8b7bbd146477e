"""Reading and checking what a request sent."""

import asyncio
import zlib
from collections.abc import Callable
from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel

from ebbtide.api.routes import checking
from ebbtide.model.errors import BadInput

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_QUICK_BODY = 64 * 1024
MAX_VALUES = 500_000
"""A parsed value takes up to a hundred times its size in the body, and parsing holds the GIL."""
TIMEOUT_PER_MIB = 30.0
"""The seconds allowed for each MiB of a body to arrive."""


async def read(request: web.Request, limit: int) -> bytes:
    """Reads and decompresses the body. The limit applies both before and after decompression."""
    coding = request.headers.get("Content-Encoding", "").strip().lower() or "identity"
    if coding not in ("identity", "gzip", "deflate"):
        raise web.HTTPUnsupportedMediaType(text="send the body as it is, or with gzip or deflate")
    _check_size(request.content_length or 0, limit)
    body = await read_raw(request, limit)
    if coding == "identity" or not body:
        return body
    return await asyncio.to_thread(_inflated, body, limit)


async def read_raw(request: web.Request, limit: int) -> bytes:
    body, began = bytearray(), asyncio.get_running_loop().time()
    try:
        async with asyncio.timeout(
            None if request.content.is_eof() else TIMEOUT_PER_MIB
        ) as timeout:
            async for chunk in request.content.iter_any():
                body += chunk
                _check_size(len(body), limit)
                if mebibytes := len(body) >> 20:
                    timeout.reschedule(began + TIMEOUT_PER_MIB * (1 + mebibytes))
    except TimeoutError:
        raise web.HTTPRequestTimeout(text="the body took too long to arrive") from None
    return bytes(body)


def _inflated(packed: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # Accept a gzip or a zlib header.
    try:
        body = inflater.decompress(packed, limit + 1)
    except zlib.error as error:
        raise web.RequestPayloadError from error
    _check_size(len(body), limit)
    if not inflater.eof or inflater.unused_data:
        raise web.RequestPayloadError
    return body


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        text = f"the body is larger than {limit >> 20} MiB"
        raise web.HTTPRequestEntityTooLarge(limit, size, text=text)


async def off_loop_if_large(size: int, work: Callable[[], T]) -> T:
    return await asyncio.to_thread(work) if size > _QUICK_BODY else work()


def parse(model: type[M], body: bytes) -> M:
    """Parses the body as JSON whatever its content type, since `curl -d` sends the wrong one."""
    if len(body) > MAX_VALUES and _has_too_many_values(body):
        raise BadInput(f"the body has more than {MAX_VALUES} values; split it")
    with checking(model):
        return model.model_validate_json(_text(body).strip() or "{}")


def _text(body: bytes) -> str:
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput("the body is not UTF-8 text; send the JSON as UTF-8") from None


def _has_too_many_values(body: bytes) -> bool:
    """Counts without parsing: every value but the outermost follows a comma or a bracket."""

    def count(text: bytes) -> int:
        return sum(map(text.count, (b",", b"[", b"{")))

    if count(body) <= MAX_VALUES:
        return False
    body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    if body.count(b'"') > 4 * MAX_VALUES:  # A key and its value have at most four quotes.
        return True
    return count(b"".join(body.split(b'"')[::2])) > MAX_VALUES
