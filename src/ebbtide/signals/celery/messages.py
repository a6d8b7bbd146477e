"""What Celery's brokers have in common: tasks, and the messages of its remote control.

Celery's own client blocks, and waits out its whole timeout unless it knows how many will answer.
"""

import asyncio
import json
import re
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, Protocol

from ebbtide.model.abilities import owner_of_process
from ebbtide.model.backend import Fleet

JSON = "application/json"
UNREADABLE = "workers answer in another format than JSON, so the tasks that they run are not seen"
_SMALL = 64 * 1024
_MAX_PID = 2**22
"""In place of a pid, a gevent or eventlet pool gives a greenlet's address, which is far larger."""
_DELAYING_EXCHANGE = re.compile(r"celery_delayed_(\d+|delivery)")
_DELAY = re.compile(r"^(([01]\.){28})+")
"""On quorum queues, a task with a countdown has the delay's binary digits before its key."""


class CeleryTask(NamedTuple):
    id: str
    name: str
    exchange: str
    routing_key: str
    eta: float = 0
    acknowledged: bool = False
    pid: int | None = None
    node: str = ""
    """The worker that has said that it holds the task, if any has."""
    is_prefetched: bool = False
    """The task waits in that worker for a free slot."""


class QueueBinding(NamedTuple):
    exchange: str
    routing_key: str
    queue: str


class CeleryReply(NamedTuple):
    command: str
    node: str
    body: Any


class CeleryBacklog(NamedTuple):
    unlisted: int
    """How many tasks there are besides `taken`."""
    taken: Collection[CeleryTask]
    """The tasks that workers hold."""
    notes: list[str]
    stats: Sequence[CeleryReply] = ()
    """If they were asked for, the replies to `stats` of the workers that consume the queues."""
    silent: int = 0
    """How many of `unlisted` stand for consumers that did not answer."""


OnReply = Callable[[CeleryReply], bool]
"""Handles a reply, and returns whether it was the last one needed."""


class Broker(Protocol):
    async def backlog(
        self, queues: Sequence[str], *, with_stats: bool = False
    ) -> CeleryBacklog: ...

    async def ask(self, commands: Sequence[str], on_reply: OnReply) -> None:
        """Sends the commands to every worker, and listens for a short while."""

    async def close(self) -> None: ...


class ControlBroadcast:
    """Owns the tickets that match workers' replies to one round of commands."""

    def __init__(self, control_exchange: str, reply_key: str, commands: Sequence[str]) -> None:
        self._reply_to = {"exchange": reply_exchange(control_exchange), "routing_key": reply_key}
        self._commands = {str(uuid.uuid4()): command for command in commands}
        self.unreadable = False

    def requests(self) -> Iterator[bytes]:
        for ticket, command in self._commands.items():
            # `safe` leaves out the tasks' arguments, and only `active` accepts it.
            asked = {"method": command, "arguments": {"safe": True} if command == "active" else {}}
            yield json.dumps({**asked, "ticket": ticket, "reply_to": self._reply_to}).encode()

    async def replies(self, ticket: object, content_type: object, body: bytes) -> list[CeleryReply]:
        """Parses a reply to this broadcast. A pickle is never loaded, since it could run code."""
        if (command := self._commands.get(str(ticket))) is None:
            return []
        nodes = await parsed(body) if content_type == JSON else None
        if not isinstance(nodes, dict):
            self.unreadable = True
            return []
        return [CeleryReply(command, node, answer) for node, answer in nodes.items()]


def request_exchange(control_exchange: str) -> str:
    return f"{control_exchange}.pidbox"


def reply_exchange(control_exchange: str) -> str:
    return f"reply.{request_exchange(control_exchange)}"


async def parsed(data: bytes | str) -> Any:
    """Parses JSON, or returns None if the data is not JSON."""
    try:
        return json.loads(data) if len(data) < _SMALL else await asyncio.to_thread(json.loads, data)
    except (ValueError, RecursionError):
        return None


def timestamp(eta: object) -> float:
    """An ETA as a Unix time. Anything else gives 0, so that the task counts as due."""
    try:
        time = datetime.fromisoformat(str(eta))
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return 0


def tasks_in(reply: CeleryReply) -> Iterator[CeleryTask]:
    """The tasks in a reply to `active`, `reserved` or `scheduled`."""
    for entry in reply.body if isinstance(reply.body, list) else ():
        request: Any = entry.get("request", entry) if isinstance(entry, dict) else None
        match request:
            case {"id": str(id), "name": str(name), "delivery_info": dict(route)}:
                pid = request.get("worker_pid")
                yield CeleryTask(
                    id,
                    name,
                    str(route.get("exchange") or ""),
                    str(route.get("routing_key") or ""),
                    timestamp(entry.get("eta")),
                    bool(request.get("acknowledged")),
                    pid if isinstance(pid, int) and 0 < pid <= _MAX_PID else None,
                    reply.node,
                    is_prefetched=reply.command == "reserved",
                )


def prefetched_beyond(target: float, tasks: Collection[CeleryTask]) -> float:
    """Counts the tasks that wait inside workers which already hold `target` tasks."""
    held = Counter(task.node for task in tasks)
    waiting = Counter(task.node for task in tasks if task.is_prefetched)
    return sum(min(count, max(0, held[node] - target)) for node, count in waiting.items())


def stats_of_consumers(
    replies: Sequence[CeleryReply], queues: Collection[str]
) -> list[CeleryReply]:
    """The replies to `stats` of the nodes whose `active_queues` include one of these."""
    nodes = {
        reply.node
        for reply in replies
        if reply.command == "active_queues" and isinstance(reply.body, list)
        if any(isinstance(queue, dict) and queue.get("name") in queues for queue in reply.body)
    }
    return [reply for reply in replies if reply.command == "stats" and reply.node in nodes]


def owner_of(reply: CeleryReply, fleet: Fleet, pid: int | None = None) -> str | None:
    """The worker that owns this pid on the reply's node, or else the pid in a `stats` reply."""
    match pid or reply.body:
        case int(found) | {"pid": int(found)} if found > 0:
            return owner_of_process(fleet, reply.node.rpartition("@")[2], found)
    return None


def in_queues(
    tasks: Iterable[CeleryTask], queues: Collection[str], routes: Iterable[QueueBinding]
) -> list[CeleryTask]:
    """The tasks that belong to these queues. A task names only its exchange and routing key."""
    ours = {route for route in routes if route.queue in queues}
    known: dict[tuple[str, str], bool] = {("", queue): True for queue in queues}

    def is_ours(exchange: str, key: str) -> bool:
        if (exchange, key) not in known:
            was_delayed = _DELAYING_EXCHANGE.fullmatch(exchange)
            sent_to = _DELAY.sub("", key) if was_delayed else key
            known[exchange, key] = any(
                (was_delayed or route.exchange == exchange)
                and fnmatchcase(sent_to, route.routing_key.replace("#", "*"))
                for route in ours
            )
        return known[exchange, key]

    return [task for task in tasks if is_ours(task.exchange, task.routing_key)]
