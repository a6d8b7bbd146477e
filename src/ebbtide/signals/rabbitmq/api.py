"""RabbitMQ's management API."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from ebbtide.model.address import Connection, client_address
from ebbtide.model.errors import EbbtideError
from ebbtide.signals._common.http import HttpClient
from ebbtide.signals._common.server import ServerSource
from ebbtide.support.text import quoted

MAX_QUEUES = 10_000
LIVE_QUEUES = 100
"""Live counts query every queue of the vhost, so a vhost with more is read from statistics."""
_PAGE = 500
_LONGEST_FILTER = 2000
_COUNTS = ("messages_ready", "messages_unacknowledged")
_MESSAGE_STATS = ("publish", "ack", "deliver_no_ack")
_OUT_OF_ORDER = ("down", "crashed", "stopped", "minority")
_CHANNEL_COLUMNS = "name,node,connection_details,messages_unacknowledged,message_stats"


class Queue(NamedTuple):
    ready: int
    unacknowledged: int
    is_live: bool
    """False if the counts are statistics, which are some seconds old."""


class QueueStatistics(NamedTuple):
    """A queue's counts since it was made, which are some seconds old."""

    published: int
    acknowledged: int
    pushed_without_ack: int


class Channel(NamedTuple):
    """A channel's statistics."""

    name: str
    node: str
    connection: Connection
    unacknowledged: int
    """The channel reports this now and then, so it is older than the counts below."""
    delivered: int
    acknowledged: int
    delivered_without_ack: int


class ManagementApi:
    """Owns the HTTP client, and knows whether the vhost is small enough for live counts."""

    def __init__(self, source: ServerSource, vhost: str | None, token: str | None) -> None:
        parts = urlsplit(source.url)
        prefix, _, last = parts.path.rpartition("/")
        self.vhost = vhost or unquote(last) or "/"
        self._http = HttpClient(
            parts._replace(path=prefix).geturl(),
            username=source.username,
            password=source.password,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            tls=source.tls,
        )
        self._is_small: bool | None = None

    async def matching(self, pattern: str) -> dict[str, Queue]:
        found = await self._listed(pattern)
        return {name: self._queue(name, each) for name, each in found.items()}

    async def named(self, names: Sequence[str]) -> dict[str, Queue]:
        """Leaves out the queues that do not exist."""
        if not names:
            return {}
        found = await self._listed(_filter_for(names))
        # The server disregards case.
        return {name: self._queue(name, found[name]) for name in names if name in found}

    async def statistics(self, names: Collection[str]) -> dict[str, QueueStatistics]:
        """Leaves out the queues that have none, as before their first message."""
        found, keys = await self._listed(_filter_for(names), wants_statistics=True), _MESSAGE_STATS
        return {
            name: QueueStatistics(*(int(stats.get(key) or 0) for key in keys))
            for name in names
            if isinstance(stats := found.get(name, {}).get("message_stats"), dict)
        }

    async def channels(self) -> list[Channel]:
        """The channels that this user may see. There are none if statistics are turned off."""
        path = f"/api/vhosts/{quote(self.vhost, safe='')}/channels"
        reply = await self._http.get(path, {"columns": _CHANNEL_COLUMNS})
        if reply.status in (400, 401, 403):
            return []
        if not isinstance(rows := await reply.checked().json(), list):
            raise EbbtideError("the reply is not a list of channels")
        return [*filter(None, map(_channel, rows))]

    async def close(self) -> None:
        await self._http.close()

    async def _listed(
        self, pattern: str, *, wants_statistics: bool = False
    ) -> dict[str, dict[str, Any]]:
        queues: dict[str, dict[str, Any]] = {}
        for number in range(1, MAX_QUEUES // _PAGE + 1):
            page = await self._page(pattern, number, wants_statistics)
            queues |= {queue["name"]: queue for queue in page["items"]}
            if number >= page["page_count"]:
                return queues
        raise EbbtideError(f"more than {MAX_QUEUES} queues match; narrow the pattern")

    async def _page(self, pattern: str, number: int, wants_statistics: bool = False) -> Any:
        # Use the list route: a single queue's route has only statistics, which start out empty.
        query = {
            "name": pattern,
            "use_regex": "true",
            "sort": "name",
            "page": str(number),
            "page_size": str(_PAGE),
            "columns": ",".join(("name", "type", "state", *_COUNTS)),
            "enable_queue_totals": "true",
        }
        if wants_statistics:
            query["columns"] = "name,message_stats"
        elif self._is_small:
            query["disable_stats"] = "true"
        reply = await self._http.get(f"/api/queues/{quote(self.vhost, safe='')}", query)
        if reply.status == 404:
            raise EbbtideError(f"{reply.server} has no vhost {quoted(self.vhost)}, or no such API")
        match page := await reply.checked().json():
            case {"items": [*items], "page_count": int(), "total_count": int(total)} if all(
                isinstance(item, dict) and isinstance(item.get("name"), str) for item in items
            ):
                is_first, self._is_small = self._is_small is None, total <= LIVE_QUEUES
                return await self._page(pattern, number) if is_first and self._is_small else page
        raise EbbtideError("the reply is not a list of queues; is 'url' the management API's?")

    def _queue(self, name: str, queue: dict[str, Any]) -> Queue:
        if (state := queue.get("state")) in _OUT_OF_ORDER:
            raise EbbtideError(f"the state of the queue {quoted(name)} is {state!r}")
        if queue.get("type") == "stream":
            raise EbbtideError(
                f"{quoted(name)} is a stream, whose length does not fall as it is read"
            )
        counts: list[Any] = [queue.get(key) for key in _COUNTS]
        if not all(type(count) is int and count >= 0 for count in counts):
            raise EbbtideError(f"RabbitMQ has no counts for the queue {quoted(name)} yet")
        is_live = bool(self._is_small) and queue.get("type") == "classic"
        return Queue(counts[0], counts[1], is_live)


def _filter_for(names: Collection[str]) -> str:
    exact = f"^({'|'.join(map(re.escape, names))})$"
    return exact if len(quote(exact)) <= _LONGEST_FILTER else "."


def _channel(row: Any) -> Channel | None:
    """None for a channel whose statistics have yet to be collected."""
    match row:
        case {
            "name": str(name),
            "node": str(node),
            "connection_details": {"name": str(id), "peer_host": str(host), "peer_port": int(port)},
        }:
            stats = row.get("message_stats") or {}
            return Channel(
                name,
                node,
                Connection(client_address(host, port), id),
                unacknowledged=row.get("messages_unacknowledged") or 0,
                delivered=stats.get("deliver", 0) + stats.get("get", 0),
                acknowledged=stats.get("ack", 0),
                delivered_without_ack=stats.get("deliver_no_ack", 0) + stats.get("get_no_ack", 0),
            )
    return None
