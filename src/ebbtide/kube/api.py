"""Requests to one API server."""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from ebbtide.kube.credentials import Credentials
from ebbtide.kube.kubeconfig import KubeContext
from ebbtide.kube.pod_exec import PROTOCOL, read_result
from ebbtide.kube.resources import ACCESS_REVIEWS, PODS, TOKEN_REVIEWS, Json
from ebbtide.model.backend import Completed
from ebbtide.model.errors import EbbtideError, NotReady
from ebbtide.model.leadership import Deposed
from ebbtide.support.text import duration

Query = Mapping[str, str | int | Sequence[str]]
Fence = Callable[[], None]
"""Raises `Deposed` while this controller may change nothing."""
_T = TypeVar("_T")

TIMEOUT = 15.0
MAX_REQUESTS = 32
_MAX_COMMANDS = 32
_MAX_TEXT = 1024 * 1024
_MAX_LINE = 64 * 1024 * 1024
_LARGE = 128 * 1024
_BUSY_RETRIES = 3
_AGENT = f"ebbtide/{version('ebbtide')}"


class KubeError(NotReady):
    """The API server refused, or did not answer. A write without an answer may have happened."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status, or 0 if there was no answer."""
        self.retry_after: float | None = None


class Api:
    """Owns the HTTP session with one API server, its credentials, and the limits on requests."""

    def __init__(self, context: KubeContext, fence: Fence | None = None) -> None:
        self.server = context.server
        self._context = context
        self._fence = fence
        self._credentials = Credentials(context)
        # Watches take no slot and commands have their own, so neither can hold up a write.
        self._requests = asyncio.Semaphore(MAX_REQUESTS)
        self._commands = asyncio.Semaphore(_MAX_COMMANDS)
        self._session = aiohttp.ClientSession(
            # Close idle connections before load balancers drop them, which is after a minute.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=45),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": _AGENT, "Accept": "application/json, */*"},
            middlewares=[self._fenced, _raise_refusals],
        )

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Query | None = None,
        content_type: str = "application/json",
        timeout: float = TIMEOUT,
    ) -> Json:
        if method in ("POST", "PUT", "PATCH"):
            query = {"fieldManager": "ebbtide", **(query or {})}
        url, payload = self._url(path, query), None
        if body is not None:
            payload = aiohttp.BytesPayload(json.dumps(body).encode(), content_type=content_type)
        async with (
            self._within(timeout) as deadline,
            self._requests,
            await self._send(self._session.request, deadline, method, url, data=payload) as reply,
        ):
            data = await reply.read()
        return await self._parse(data)

    async def text(self, path: str, query: Query | None = None) -> str:
        """Fetches a reply that is not JSON, such as a pod's log. Keeps only its last MiB."""
        data = bytearray()
        async with (
            self._within(TIMEOUT) as deadline,
            self._requests,
            await self._send(self._session.get, deadline, self._url(path, query)) as response,
        ):
            async for chunk in response.content.iter_any():
                data += chunk
                del data[:-_MAX_TEXT]
        return data.decode(errors="replace")

    async def execute(
        self,
        namespace: str,
        pod: str,
        container: str,
        argv: Sequence[str],
        timeout: float,
        *,
        lasts: bool = False,
    ) -> Completed:
        """Runs a command in a pod. Kubernetes cannot end it, so it runs on after a timeout.

        A command that `lasts` takes no slot, or a few of them would keep all probes waiting.
        """
        query = {"command": list(argv), "stdout": "true", "stderr": "true", "container": container}
        url = self._url(PODS.path(namespace, pod, "exec"), query)
        options = {"protocols": [PROTOCOL], "timeout": aiohttp.ClientWSTimeout(ws_close=1)}
        async with (
            self._within(timeout, f"pod {pod}") as deadline,
            contextlib.nullcontext() if lasts else self._commands,
            await self._send(self._session.ws_connect, deadline, url, **options) as socket,
        ):
            return await read_result(socket)

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, query: Query, timeout: float
    ) -> AsyncIterator[AsyncIterator[Json]]:
        """Yields the events of a watch, which must end within the timeout."""
        async with self._within(TIMEOUT) as deadline:
            response = await self._send(self._session.get, deadline, self._url(path, query))
        async with self._within(timeout), response:
            yield self._lines(response.content)

    async def close(self) -> None:
        await self._session.close()
        await self._credentials.close()

    async def _fenced(
        self, request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Refuses writes once deposed. A middleware runs after any wait for a slot or a login."""
        reviews = TOKEN_REVIEWS.path(), ACCESS_REVIEWS.path()
        changes = request.method != "GET" and not request.url.path.endswith(reviews)
        if changes and self._fence:
            try:
                self._fence()
            except Deposed as error:
                raise KubeError(str(error)) from None
        return await handler(request)

    def _url(self, path: str, query: Query | None) -> URL:
        suffix = f"?{urlencode(query, doseq=True)}" if query else ""
        return URL(self.server + path + suffix, encoded=True)

    async def _send(
        self, call: Callable[..., Awaitable[_T]], deadline: float, *args: Any, **options: Any
    ) -> _T:
        """Sends a request. Retries only after a 401 or a 429, which the server did not act on."""
        context, renewed, retries = self._context, False, 0
        identity = await _logging_in(self._credentials.current())
        while True:
            if self._session.closed:
                raise KubeError(f"the connection to {self.server} is closed")
            headers = list(context.impersonation)
            if identity.token:
                headers.append(("Authorization", f"Bearer {identity.token}"))
            try:
                return await call(
                    *args,
                    headers=headers,
                    ssl=identity.tls,
                    server_hostname=context.server_name if "https:" in self.server else None,
                    proxy=context.proxy,
                    **options,
                )
            except KubeError as error:
                pause, left = error.retry_after, deadline - asyncio.get_running_loop().time()
                if error.status == 401 and not renewed:
                    renewed = True
                    refused = identity
                    identity = await _logging_in(self._credentials.replace(refused))
                    if identity == refused:
                        raise
                elif pause is not None and pause < left and retries < _BUSY_RETRIES:
                    retries += 1
                    await asyncio.sleep(pause)
                else:
                    raise

    @contextlib.asynccontextmanager
    async def _within(self, seconds: float, awaited: str = "") -> AsyncIterator[float]:
        """Yields the deadline, and turns every way of getting no answer into a `KubeError`."""
        server = f"the Kubernetes API at {self.server}"
        try:
            async with asyncio.timeout(seconds) as limit:
                yield limit.when() or 0.0
        except TimeoutError:
            awaited = self._credentials.awaited or awaited or server
            message = f"no answer from {awaited} within {duration(seconds)}"
            raise KubeError(message) from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            message = f"cannot reach {server}: {_cause(error)}"
            raise KubeError(message) from None

    async def _lines(self, content: aiohttp.StreamReader) -> AsyncIterator[Json]:
        # Split the lines here, since readline's limit is far below the size of a large object.
        rest = bytearray()
        async for chunk in content.iter_any():
            *ends, start = chunk.split(b"\n")
            for end in ends:
                line, rest = rest + end, bytearray()
                if line.strip():
                    yield await self._parse(line)
            rest += start
            if len(rest) > _MAX_LINE:
                break
        if rest.strip():
            yield await self._parse(rest)

    async def _parse(self, data: bytes | bytearray) -> Json:
        with contextlib.suppress(ValueError, RecursionError):
            if len(data) > _LARGE:
                # Without a hook written in Python, the parser would never release the GIL.
                value = await asyncio.to_thread(json.loads, data, object_hook=lambda each: each)
            else:
                value = json.loads(data or b"{}")
            if isinstance(value, dict):
                return value
        raise KubeError(f"{self.server} did not answer as a Kubernetes API")


async def _logging_in(step: Awaitable[_T]) -> _T:
    try:
        return await step
    except EbbtideError as error:
        raise KubeError(f"cannot log in to Kubernetes: {error}") from None


async def _raise_refusals(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Raises on an error status, before a WebSocket handshake can redirect or drop the body."""
    response = await handler(request)
    if response.status < 300:
        return response
    body = b""
    async with response:
        while len(body) < _LARGE and (chunk := await response.content.readany()):
            body += chunk
    try:
        message = " ".join(json.loads(body)["message"].split())
    except (ValueError, KeyError, TypeError, AttributeError):
        message = f"{request.url.origin()} answered {response.status} {response.reason}"
        # The kubelet says in plain text why it cannot run a command.
        if response.status == 500 and request.url.path.endswith("/exec") and body.strip():
            message += ": " + " ".join(body.decode(errors="replace").split())
    if response.status == 401:
        message = f"{request.url.origin()} did not accept the credentials: {message}"
    # A gateway that refuses a token may quote it.
    if token := request.headers.get("Authorization", "").removeprefix("Bearer "):
        message = message.replace(token, "***")
    error = KubeError(message[:1000], response.status)
    if response.status == 429 and (pause := response.headers.get("Retry-After", "")).isdecimal():
        error.retry_after = float(pause)
    raise error


def _cause(error: Exception) -> str:
    """Describes a failure without aiohttp's text, which may quote headers or a proxy's password."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", "it cannot be verified")
            return f"its certificate is not trusted: {why}"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientConnectorDNSError():
            return f"the name {error.host} is not found"
        case aiohttp.ClientSSLError():
            return f"TLS failed: {getattr(error.os_error, 'reason', 'no handshake')}"
        case aiohttp.ClientProxyConnectionError():
            return f"the proxy at {error.host}:{error.port} does not answer"
        case aiohttp.ClientConnectorError() if error.errno:
            return os.strerror(error.errno).lower()
        case OSError() if "SSL" in str(error.strerror):
            return f"TLS failed: {error.strerror}"
        case aiohttp.ClientResponseError():
            return "its answer is not the expected HTTP"
        case ValueError():
            return "an address or header in the kubeconfig is not valid"
    return "the connection was lost"
