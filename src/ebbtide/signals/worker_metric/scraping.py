"""Scraping the Prometheus endpoints of a pool's own workers."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from ebbtide.model.credentials import CredentialHeaders, Referable
from ebbtide.model.errors import EbbtideError, describe
from ebbtide.model.reading import Unavailable
from ebbtide.model.settings import FrozenDict, HeaderText
from ebbtide.model.signal import PolledRule
from ebbtide.model.units import Period, PositiveCount
from ebbtide.model.worker import Instance
from ebbtide.signals._common.blocking import OneThread
from ebbtide.signals._common.http import MAX_REDIRECTS, REDIRECTS, body_of, cause_of
from ebbtide.support.text import duration

if TYPE_CHECKING:
    from aiohttp import ClientSession
    from yarl import URL

MAX_PAGE = 4 * 2**20
"""The largest page of metrics, in bytes after decompression."""
_PAGES_AT_ONCE = 8
"""This bounds the memory. A worker that has not begun to answer does not take a turn."""
_SLACK = 5.0

Endpoint = tuple[str, int]


class NotListening(Unavailable):
    """The worker's port is closed, as it is while the worker starts."""


def _path(path: str) -> str:
    # Without the slash, the text could go on to name another host.
    if not (path.startswith("/") and path.isprintable()):
        raise ValueError("must start with '/', as in /metrics")
    return path


class ScrapedSource(PolledRule):
    safe_keys = "path port token headers interval timeout"

    path: Annotated[str, AfterValidator(_path)] = "/metrics"
    """Each worker serves its metrics at this path."""
    port: Annotated[PositiveCount, Field(le=65535)] | None = None
    """Each pod serves its metrics at this port. By default it is the worker's own $PORT."""
    token: Annotated[HeaderText, Referable] | None = Field(None, repr=False)
    """This bearer token is sent with each request."""
    headers: CredentialHeaders = Field(FrozenDict(), repr=False)
    """These headers are sent with each request."""
    interval: Period = 5.0
    """The workers are scraped this often."""
    timeout: Period = 5.0
    """A worker that takes longer than this to answer is not measured."""

    def read_timeout(self) -> float:
        # Each worker has its own timeout, so that a hung worker does not fail the others' answers.
        return self.timeout + _SLACK


class Scraper:
    """Owns the thread in which pages are parsed. No connection stays open between scrapes."""

    def __init__(self, source: ScrapedSource, parse: Callable[[str], float]) -> None:
        self._source = source
        self._parse = parse
        self._thread = OneThread()
        self._turns = asyncio.Semaphore(_PAGES_AT_ONCE)

    async def scrape(self, workers: Sequence[Instance]) -> list[float | Unavailable]:
        """For each worker, the number on its page, or why there is none."""
        import aiohttp

        source = self._source
        source.require_variables()
        endpoints = [self._endpoint(worker) for worker in workers]
        sharers = Counter(endpoints)

        async def answer(endpoint: Endpoint | Unavailable) -> float | Unavailable:
            if isinstance(endpoint, Unavailable):
                return endpoint
            if sharers[endpoint] > 1:
                return Unavailable(f"several workers share port {endpoint[1]}; remove 'port'")
            return await self._answer(session, endpoint)

        async with aiohttp.ClientSession(
            # An open connection would block a single-threaded server.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            headers={
                "Accept": "text/plain;version=0.0.4,*/*;q=0.1",
                **({"Authorization": f"Bearer {source.token}"} if source.token else {}),
                **source.headers,
            },
        ) as session:
            return await asyncio.gather(*map(answer, endpoints))

    def _endpoint(self, worker: Instance) -> Endpoint | Unavailable:
        if worker.host is None:
            return NotListening("the worker has no address yet")
        if (port := self._source.port or worker.port) is None:
            return Unavailable("the worker declares no port; give the rule 'port'")
        return worker.host, port

    async def _answer(self, session: "ClientSession", endpoint: Endpoint) -> float | Unavailable:
        import aiohttp
        from yarl import URL

        origin = URL.build(scheme="http", host=endpoint[0], port=endpoint[1])
        try:
            async with asyncio.timeout(self._source.timeout):
                return await self._number_at(session, URL(f"{origin}{self._source.path}"))
        except TimeoutError:
            return Unavailable(f"no answer within {duration(self._source.timeout)}")
        except aiohttp.ClientError as error:
            is_closed = isinstance(getattr(error, "os_error", None), ConnectionRefusedError)
            cause = cause_of(error, f"{origin.host_subcomponent}:{origin.port}")
            return NotListening(cause) if is_closed else Unavailable(cause)
        except (EbbtideError, ValueError) as error:
            return Unavailable(describe(error))

    async def _number_at(self, session: "ClientSession", first: "URL") -> float:
        from yarl import URL

        url = first
        for _ in range(MAX_REDIRECTS + 1):
            async with session.get(url, allow_redirects=False) as response:
                if response.status == 200:
                    async with self._turns:
                        page = (await body_of(response, MAX_PAGE)).decode("utf-8-sig", "replace")
                        return await self._thread.run(partial(self._parse, page))
                if response.status not in REDIRECTS or "Location" not in response.headers:
                    raise EbbtideError(f"{first.path} answered HTTP {response.status}")
            # A mounted application redirects to its path with a slash, so that much is followed.
            url = url.join(URL(response.headers["Location"]))
            if (url.scheme, url.host, url.port) != (first.scheme, first.host, first.port):
                raise EbbtideError(f"{first.path} redirects away from the worker")
        raise EbbtideError(f"more than {MAX_REDIRECTS} redirects")
