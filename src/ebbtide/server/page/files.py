"""Serving the page's files, which are open since they hold nothing of the controller's."""

import asyncio
import hashlib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from aiohttp import web

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    # With these, a browser refuses to turn any string into markup or code.
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


class _File(NamedTuple):
    content: bytes
    type: str
    tag: str


def add_to(router: web.UrlDispatcher) -> None:
    router.add_get("/", _serve)
    router.add_get("/page/{name}", _serve)


async def _serve(request: web.Request) -> web.Response:
    file = (await asyncio.to_thread(_files)).get(request.match_info.get("name", "index.html"))
    if file is None:
        raise web.HTTPNotFound
    headers = {**_HEADERS, "ETag": file.tag}
    if request.headers.get("If-None-Match") == file.tag:
        return web.Response(status=304, headers=headers)
    return web.Response(body=file.content, content_type=file.type, charset="utf-8", headers=headers)


@cache
def _files() -> dict[str, _File]:
    """All at once, so that an upgrade on disk cannot mix two versions of the page."""
    found = {}
    for path in files(__package__).joinpath("static").iterdir():
        if type := _TYPES.get(path.name.rpartition(".")[2]):
            content = path.read_bytes()
            found[path.name] = _File(content, type, f'"{hashlib.sha256(content).hexdigest()[:16]}"')
    return found
