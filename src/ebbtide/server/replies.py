"""Writing replies."""

from collections.abc import Mapping

from aiohttp import web
from pydantic import BaseModel

_HEADERS: Mapping[int, Mapping[str, str]] = {
    401: {"WWW-Authenticate": "Bearer"},
    503: {"Retry-After": "1"},
}


def success(model: BaseModel) -> web.Response:
    return web.json_response(text=model.model_dump_json(), headers={"Cache-Control": "no-store"})


def failure(status: int, message: str, **more: object) -> web.Response:
    body = {"error": message, **more}
    return web.json_response(body, status=status, headers=_HEADERS.get(status))


def broken_body() -> web.Response:
    return failure(400, "the body is incomplete, or wrongly encoded")


def closing(response: web.Response) -> web.Response:
    """Makes the connection close after this response."""
    response.force_close()
    return response


async def healthy(request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})
