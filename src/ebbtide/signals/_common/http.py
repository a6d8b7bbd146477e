"""The settings and the client of the rules that speak HTTP."""

import asyncio
import base64
import json
import os
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from ebbtide.kube.proxy import proxy_for
from ebbtide.model.address import http_parts
from ebbtide.model.credentials import CredentialHeaders, Referable, Reference
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.settings import FrozenDict, HeaderText, SettingError, Text
from ebbtide.signals._common.server import ServerSource
from ebbtide.signals._common.tls import ClientTls
from ebbtide.support import egress
from ebbtide.support.text import quoted

if TYPE_CHECKING:
    from aiohttp import ClientError, ClientResponse, ClientSession
    from yarl import URL

MAX_REPLY = 16 * 2**20
"""The largest reply, in bytes after decompression."""
MAX_REDIRECTS = 5
SMALL_REPLY = 64 * 1024
"""A reply larger than this is parsed off the event loop."""

REDIRECTS = (301, 302, 303, 307, 308)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def http_url(url: str) -> str:
    if http_parts(url):
        return url
    raise ValueError("is not an HTTP URL; write http://HOST:PORT/PATH or https://...")


HttpUrl = Annotated[Text, AfterValidator(http_url), Referable]


class HttpSource(ServerSource):
    safe_keys = "url token headers"

    url: HttpUrl = Field(repr=False)
    """The rule reads from this http:// or https:// URL."""
    token: Annotated[HeaderText, Referable] | None = Field(None, repr=False)
    """This bearer token is sent with each request."""
    headers: CredentialHeaders = Field(FrozenDict(), repr=False)
    """These headers are sent with each request. Each value may be a credential."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for name in self.headers:
            if not _HEADER_NAME.fullmatch(name):
                raise SettingError("is not a header's name; use letters and '-'", "headers", name)
        has_header = "authorization" in map(str.lower, self.headers)
        if has_header + bool(self.token) + bool(self.username or self.password) > 1:
            raise ValueError(
                "has several logins; keep one of 'username', 'token' and an Authorization header"
            )
        if not isinstance(self.url, Reference):
            self._check_tls("https")
        return self

    def client(self) -> "HttpClient":
        self.require_variables()
        return HttpClient(
            self.url,
            username=self.username,
            password=self.password,
            headers={**self.headers, "Authorization": f"Bearer {self.token}"}
            if self.token
            else self.headers,
            tls=self.tls,
        )


class ReplyTooLarge(EbbtideError):
    """The server has answered, but with more than the limit."""


class HttpReply(NamedTuple):
    server: str
    """HOST:PORT of the server that answered, after any redirects."""
    status: int
    content_type: str
    body: bytes
    date: str
    """The Date header, or nothing."""

    def checked(self) -> Self:
        if 200 <= self.status < 300:
            return self
        hint = "; check the credentials" if self.status in (401, 403) else ""
        is_page = self.content_type == "text/html"
        text = "" if is_page else " ".join(self.body[:4096].decode(errors="replace").split())
        # Quote the body whole or not at all: a truncated secret would escape redaction.
        said = f": {text}" if text and len(text) <= 300 and text.isprintable() else ""
        raise EbbtideError(f"{self.server} answered HTTP {self.status}{said}{hint}")

    async def json(self) -> Any:
        try:
            if len(self.body) <= SMALL_REPLY:
                return json.loads(self.body)
            return await asyncio.to_thread(json.loads, self.body)
        except (ValueError, RecursionError):
            what = f"is not JSON (its type is {quoted(self.content_type)})"
            raise EbbtideError(f"the reply {what if self.body else 'is empty'}") from None


class HttpClient:
    """Owns an HTTP session, which it opens on first use. The caller sets the timeout."""

    def __init__(
        self,
        url: str,
        *,
        username: str | None = None,
        password: str | None = None,
        headers: Mapping[str, str] | None = None,
        tls: ClientTls | None = None,
    ) -> None:
        self._url = url
        self._login = username, password
        self._headers = headers or {}
        self._tls = tls
        self._session: ClientSession | None = None

    async def get(self, path: str = "", query: Mapping[str, str] | None = None) -> HttpReply:
        """Returns the reply, whatever its status. `path` must already be percent-encoded."""
        from aiohttp import ClientError
        from yarl import URL

        session, given = await self._opened(), URL(self._url)
        first = url = given.with_user(None)
        if path:
            url = url.with_path(url.raw_path.rstrip("/") + path, encoded=True, keep_query=True)
        url = url.update_query(query or {})
        headers = self._headers_for(given)
        for _ in range(MAX_REDIRECTS + 1):
            server = f"{url.host_subcomponent}:{url.port}"
            try:
                async with session.get(
                    url, headers=headers, allow_redirects=False, proxy=_proxy(url)
                ) as response:
                    location = response.headers.get("Location")
                    if response.status not in REDIRECTS or not location:
                        body = await body_of(response, MAX_REPLY)
                        date = response.headers.get("Date", "")
                        return HttpReply(server, response.status, response.content_type, body, date)
                url = url.join(URL(location))
            except ClientError as error:
                raise EbbtideError(cause_of(error, server)) from None
            if url.scheme not in (first.scheme, "https"):
                raise EbbtideError(f"{server} redirects to a URL that is not https://")
            # Any header may be a credential, and aiohttp would drop only the usual ones.
            if (url.scheme, url.host, url.port) != (first.scheme, first.host, first.port):
                headers = {}
        raise EbbtideError(f"more than {MAX_REDIRECTS} redirects")

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _opened(self) -> "ClientSession":
        import aiohttp

        if self._session is None:
            tls = await asyncio.to_thread(self._tls.context) if self._tls else None
            self._session = self._session or aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=tls or True),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(),
            )
        return self._session

    def _headers_for(self, url: "URL") -> Mapping[str, str]:
        username, password = self._login[0] or url.user, self._login[1] or url.password
        if not (username or password) or "authorization" in map(str.lower, self._headers):
            return self._headers
        login = base64.b64encode(f"{username or ''}:{password or ''}".encode()).decode()
        return {**self._headers, "Authorization": f"Basic {login}"}


def _proxy(url: "URL") -> str | None:
    """The proxy for a URL. aiohttp's own look-up would also send the logins in ~/.netrc."""
    if egress.is_restricted():  # The proxy is the controller's, and would connect unchecked.
        return None
    return proxy_for(f"{url.scheme}://{url.host_subcomponent}:{url.port}")


async def body_of(response: "ClientResponse", limit: int) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_chunked(SMALL_REPLY):
        body += chunk
        if len(body) > limit:
            raise ReplyTooLarge(f"the reply is larger than {limit >> 20} MiB")
    return bytes(body)


def cause_of(error: "ClientError", server: str) -> str:
    """Describes a failure without the URL, which may hold a secret."""
    import aiohttp

    match error:
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", "it is invalid").rstrip(".")
            return f"the certificate of {server} is not trusted: {why}; check 'tls.ca_file'"
        case aiohttp.ClientSSLError():
            why = getattr(error.os_error, "reason", None) or describe(error.os_error)
            return f"TLS with {server} failed: {why}"
        case aiohttp.ClientConnectorDNSError():
            return f"cannot find the host {error.host}"
        case aiohttp.ClientConnectorError():
            why = os.strerror(error.errno) if error.errno else describe(error.os_error)
            return f"cannot connect to {error.host}:{error.port}: {why}"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered HTTP {error.status}"
        case aiohttp.ClientResponseError():
            return f"{server} does not answer in HTTP"
        case aiohttp.ClientPayloadError():
            return f"the reply of {server} is cut short or damaged"
        case aiohttp.InvalidURL():
            return f"the URL for {server} is not valid"
        case aiohttp.ServerDisconnectedError():
            return f"{server} closed the connection without an answer"
    return f"the connection to {server} failed: {describe(error)}"
