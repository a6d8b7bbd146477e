"""Finding a JetStream consumer's counts at the monitoring endpoint of NATS."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from ebbtide.model.errors import EbbtideError
from ebbtide.signals._common.http import HttpClient
from ebbtide.signals._common.server import ServerSource
from ebbtide.support.text import quoted

MAX_PEERS = 64


class _NotLeader(EbbtideError):
    """The server is in a cluster, and another of its members may lead the consumer."""


class NatsMonitor:
    """Owns the HTTP clients of the given server and of the consumer's last known leader.

    In a cluster only the consumer's leader counts its waiting messages. The others report 0.
    """

    def __init__(self, source: ServerSource, account: str, stream: str, consumer: str) -> None:
        self._url = urlsplit(source.url)
        self._tls = source.tls
        self._account, self._stream, self._consumer = account, stream, consumer
        self._given = HttpClient(
            source.url, username=source.username, password=source.password, tls=source.tls
        )
        self._leader: HttpClient | None = None

    async def consumer_info(self) -> dict[str, Any]:
        # Forget the leader until it has answered, or one that hangs would be asked for ever.
        leader, self._leader = self._leader, None
        if leader and (info := await self._try_peer(leader)):
            return info
        try:
            return await self._from_leader(self._given)
        except _NotLeader:
            if info := await self._search():
                return info
            raise

    async def close(self) -> None:
        for client in filter(None, (self._given, self._leader)):
            await client.close()

    async def _search(self) -> dict[str, Any] | None:
        """Asks all peers at once, since any of them may hang. They get no login."""
        urls = list(dict.fromkeys(self._peers(await _get(self._given, "/varz"))))[:MAX_PEERS]
        tries = [asyncio.create_task(self._try_peer(HttpClient(u, tls=self._tls))) for u in urls]
        try:
            for finished in asyncio.as_completed(tries):
                if info := await finished:
                    return info
            return None
        finally:
            for each in tries:
                each.cancel()
            await asyncio.gather(*tries, return_exceptions=True)

    async def _try_peer(self, peer: HttpClient) -> dict[str, Any] | None:
        """Keeps the client if its server is the leader, and closes it otherwise."""
        try:
            with contextlib.suppress(EbbtideError):
                info = await self._from_leader(peer)
                self._leader = self._leader or peer
                return info
            return None
        finally:
            if self._leader is not peer:
                await peer.close()

    async def _from_leader(self, server: HttpClient) -> dict[str, Any]:
        state = await _get(server, "/jsz", acc=self._account, consumers="true", config="true")
        info = next(self._consumers(state), None)
        subject = f"consumer {quoted(self._consumer)} of the stream {quoted(self._stream)}"
        is_clustered = "meta_cluster" in state
        if not info:
            missing = f"found no {subject} in the account {quoted(self._account)}"
            raise (_NotLeader if is_clustered else EbbtideError)(missing)
        if is_clustered:
            identity = await _get(server, "/varz")
            # Behind a load balancer, the two replies may come from different servers.
            wanted = state["server_id"], info.get("cluster", {}).get("leader")
            if (identity["server_id"], identity.get("server_name")) != wanted:
                raise _NotLeader(
                    f"cannot reach the leader of the {subject}; a nats:// 'url' finds it by itself"
                )
        return info

    def _consumers(self, state: dict[str, Any]) -> Iterator[dict[str, Any]]:
        return (
            consumer
            for account in state.get("account_details") or ()
            if self._account in (account.get("id"), account.get("name"))
            for stream in account.get("stream_detail") or ()
            if stream.get("name") == self._stream
            for consumer in stream.get("consumer_detail") or ()
            if consumer.get("name") == self._consumer
        )

    def _peers(self, identity: dict[str, Any]) -> Iterator[str]:
        """The URLs at which the cluster's members may listen, all on the given server's port."""
        given, port = self._url.hostname or "", f":{self._url.port}" if self._url.port else ""
        routes = identity.get("cluster", {}).get("urls") or ()
        for address in identity.get("connect_urls") or routes:
            host = address.rpartition(":")[0]
            yield f"{self._url.scheme}://{host}{port}"
            # A route such as nats-1.nats-headless resolves only in the servers' own namespace.
            pod, _, service = host.partition(".")
            if service[:1].isalpha() and given.partition(".")[0] == service.partition(".")[0]:
                yield f"{self._url.scheme}://{pod}.{given}{port}"


async def _get(server: HttpClient, path: str, **query: str) -> dict[str, Any]:
    reply = await (await server.get(path, query)).checked().json()
    if not (isinstance(reply, dict) and "server_id" in reply):
        raise EbbtideError("the reply is not from NATS; is 'url' its monitoring endpoint's?")
    return reply
