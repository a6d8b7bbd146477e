"""Reading and checking what a request sent, and writing the reply."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel, ValidationError

from ebbtide.model.errors import BadInput
from ebbtide.model.settings import keys_at
from ebbtide.model.text import quoted, suggest

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

QUICK_BODY = 64 * 1024


async def read(request: web.Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise web.HTTPRequestEntityTooLarge(
                limit, len(body), text=f"the body is larger than {limit >> 20} MiB"
            )
    return bytes(body)


async def sized(size: int, work: Callable[[], T]) -> T:
    """Work on a large body is done off the event loop."""
    return await asyncio.to_thread(work) if size > QUICK_BODY else work()


def parse(model: type[M], body: bytes) -> M:
    """Whatever its content type, since `curl -d` sends the wrong one."""
    with checking(model):
        return model.model_validate_json(body.removeprefix(b"\xef\xbb\xbf").strip() or b"{}")


@contextlib.contextmanager
def checking(model: type[BaseModel]) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] == "extra_forbidden":
            advice = suggest(str(first["loc"][-1]), keys_at(model, first["loc"][:-1]))
            raise BadInput(f"unknown key {quoted(key)}; {advice}") from None
        below = getattr(first.get("ctx", {}).get("error"), "path", ())
        key = ".".join(map(str, (*first["loc"], *below)))
        cause = first["msg"].removeprefix("Value error, ")
        raise BadInput(f"{key or 'the body'}: {cause[:1].lower()}{cause[1:]}") from None


def reply(model: BaseModel) -> web.Response:
    return web.json_response(text=model.model_dump_json(), headers={"Cache-Control": "no-store"})
