"""The REST APIs of the ResourceManager and of the nodes."""

import asyncio
import getpass
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp

from ebbtide.backends.yarn import kerberos
from ebbtide.backends.yarn.settings import Yarn
from ebbtide.client._transport import trusting
from ebbtide.model.errors import EbbtideError, NotFound, NotReady, describe

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_JSON = "application/json"
_LOG_HEADER = re.compile(rb"LogLength:(\d+)\nLogContents:\n")


class LogTail(NamedTuple):
    data: bytes
    size: int
    """The length of the whole file."""


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Rest:
    """Owns the connections to one cluster, and knows which ResourceManager answered last.

    `NotReady` means that no answer came, and `NotFound` that YARN itself knows of no such thing.
    """

    def __init__(self, settings: Yarn) -> None:
        self._urls = list(settings.url)
        self._scheme = urlsplit(self._urls[0]).scheme
        self._user = settings.user or getpass.getuser()
        self._uses_kerberos = False
        self.trust(settings)
        self._session = aiohttp.ClientSession(timeout=_TIMEOUT, cookie_jar=aiohttp.DummyCookieJar())

    def trust(self, settings: Yarn) -> None:
        try:
            self._tls = trusting(str(settings.ca_file) if settings.ca_file else None)
        except OSError as error:
            raise EbbtideError(f"cannot use {settings.ca_file}: {describe(error)}") from None

    async def manager(
        self, path: str, method: str = "GET", body: bytes | None = None, **query: str
    ) -> Any:
        """Asks whichever ResourceManager is active. The body is XML."""
        path, failures = f"/ws/v1/cluster/{path}", []
        for url in list(self._urls):
            try:
                reply = await self._request(method, url + path, query, body)
                # A standby names the active one. Secrets must not follow it out of TLS.
                active = urlsplit(reply.headers.get("Location", ""))
                if reply.status == 307 and active.scheme == self._scheme:
                    target = f"{active.scheme}://{active.netloc}{path}"
                    reply = await self._request(method, target, query, body)
                else:
                    self._urls.sort(key=url.__ne__)
                return _parsed(_checked(reply, url), url)
            except NotReady as error:
                failures.append(str(error))
        raise NotReady("; ".join(failures))

    async def log(self, node: str, container: str, file: str, most: int) -> LogTail:
        """The last bytes of a container's file, from the web address of its node."""
        url = f"{self._scheme}://{node}"
        path = f"/ws/v1/node/containers/{container}/logs/{file}"
        reply = await self._request("GET", url + path, {"size": str(-most)}, accept="*/*")
        if reply.status in (307, 404):  # A node redirects to the log server for what it has lost.
            raise NotFound(f"{node} has no log of {container}")
        if (header := _LOG_HEADER.search(_checked(reply, url))) is None:
            raise NotReady(f"{node} does not answer as a NodeManager does")
        size = int(header[1])
        return LogTail(reply.body[header.end() :][: min(size, most)], size)

    async def close(self) -> None:
        await self._session.close()

    async def _request(
        self,
        method: str,
        url: str,
        query: Mapping[str, str],
        body: bytes | None = None,
        accept: str = _JSON,
    ) -> Reply:
        parts, headers = urlsplit(url), {"Accept": accept, "Content-Type": "application/xml"}
        if self._uses_kerberos:
            host = parts.hostname or ""
            headers["Authorization"] = await asyncio.to_thread(kerberos.authorization, host)
        try:
            async with self._session.request(
                method,
                url,
                params={"user.name": self._user, **query},
                data=body,
                headers=headers,
                ssl=self._tls,
                allow_redirects=False,
            ) as response:
                reply = Reply(response.status, response.headers, await response.read())
        except aiohttp.ClientConnectorCertificateError as error:
            why = describe(error.certificate_error)
            message = f"the certificate of {parts.netloc} is not trusted: {why}"
            raise NotReady(f"{message}; check 'yarn.ca_file'") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise NotReady(f"cannot reach YARN at {parts.netloc}: {describe(error)}") from None
        is_challenge = "negotiate" in reply.headers.get("WWW-Authenticate", "").lower()
        if reply.status == 401 and is_challenge and "Authorization" not in headers:
            self._uses_kerberos = True
            return await self._request(method, url, query, body, accept)
        return reply


def _checked(reply: Reply, server: str) -> bytes:
    if reply.status < 300:
        return reply.body
    try:
        message = json.loads(reply.body)["RemoteException"]["message"]
    except (ValueError, KeyError, TypeError):
        message = None
    # A proxy's 404 has no such message, and must not pass for an application that has gone.
    if reply.status == 404 and message:
        raise NotFound(message)
    text = f"{server} answered {reply.status}" + (f": {summary(message)}" if message else "")
    raise (EbbtideError if 400 <= reply.status < 500 else NotReady)(text)


def _parsed(body: bytes, server: str) -> Any:
    try:
        return json.loads(body or b"{}")
    except ValueError:
        raise NotReady(f"{server} does not answer as YARN does; check 'yarn.url'") from None


def listed(reply: Any, *path: str) -> list[Any]:
    """A list in a reply. Hadoop writes an empty one as null, and may write one of one bare."""
    for key in path:
        reply = (reply or {}).get(key)
    return reply if isinstance(reply, list) else [reply] if reply else []


def summary(diagnostics: str) -> str:
    """YARN's diagnostics on one line, without their stack traces."""
    lines = (line for line in diagnostics.splitlines() if not line.startswith("\t"))
    return " ".join(" ".join(lines).split())[:600]
