"""Serving the page's files. They need no token, since they hold none of the controller's data."""

import asyncio
import hashlib
from collections.abc import Mapping
from functools import cached_property
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import NamedTuple

from aiohttp import web

from ebbtide.api.callers import Caller, Owner, Permission
from ebbtide.api.routes import Routes

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    # These directives make a browser refuse to turn any string into markup or code.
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


class Files:
    """Owns the page's files and the kinds' modules.

    All are read at once on first use, so that an upgrade on disk cannot mix two versions.
    """

    def __init__(self, modules: Mapping[str, Traversable]) -> None:
        self._modules = {module_name(kind): path for kind, path in modules.items()}

    @cached_property
    def by_name(self) -> dict[str, _File]:
        own = {path.name: path for path in files(__package__).joinpath("static").iterdir()}
        found = {}
        for name, path in (self._modules | own).items():
            if (type := _TYPES.get(name.rpartition(".")[2])) and path.is_file():
                content = path.read_bytes()
                found[name] = _File(content, type, f'"{hashlib.sha256(content).hexdigest()[:16]}"')
        return found


routes = Routes[Files]()


def module_name(kind: str) -> str:
    return f"kind-{kind}.js"


@routes.add_raw("GET", "/", needs=Permission.PUBLIC, touches=Owner.CONTROLLER)
@routes.add_raw("GET", "/page/{name}", needs=Permission.PUBLIC, touches=Owner.CONTROLLER)
async def _serve(page: Files, request: web.Request, caller: Caller) -> web.Response:
    name = request.match_info.get("name", "index.html")
    if (file := await asyncio.to_thread(lambda: page.by_name.get(name))) is None:
        raise web.HTTPNotFound
    headers = {**_HEADERS, "ETag": file.tag}
    if request.headers.get("If-None-Match") == file.tag:
        return web.Response(status=304, headers=headers)
    return web.Response(body=file.content, content_type=file.type, charset="utf-8", headers=headers)
