"""What Celery's brokers have in common: tasks, and the messages of its remote control.

Celery's own client blocks, and waits out its whole timeout unless it knows how many will answer.
"""

import asyncio
import json
import re
import uuid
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


class Task(NamedTuple):
    id: str
    name: str
    exchange: str
    routing_key: str
    eta: float = 0
    acknowledged: bool = False
    pid: int | None = None


class Route(NamedTuple):
    exchange: str
    routing_key: str
    queue: str


class Reply(NamedTuple):
    command: str
    node: str
    body: Any


class Backlog(NamedTuple):
    unlisted: int
    """How many tasks there are besides `taken`."""
    taken: Collection[Task]
    """Those that workers hold."""
    notes: list[str]


Hear = Callable[[Reply], bool]
"""Takes a reply, and says whether that was the last one needed."""


class Broker(Protocol):
    async def backlog(self, queues: Sequence[str]) -> Backlog: ...

    async def ask(self, commands: Sequence[str], hear: Hear) -> None:
        """Sends the commands to every worker, and listens for a short while."""

    async def close(self) -> None: ...


class Broadcast:
    """Some commands to every worker, and the tickets that their replies will carry."""

    def __init__(self, control_exchange: str, reply_key: str, commands: Sequence[str]) -> None:
        self._reply_to = {"exchange": reply_exchange(control_exchange), "routing_key": reply_key}
        self._commands = {str(uuid.uuid4()): command for command in commands}
        self.unreadable = False

    def requests(self) -> Iterator[bytes]:
        for ticket, command in self._commands.items():
            # Safe: without the tasks' arguments, where the command can leave them out.
            asked = {"method": command, "arguments": {"safe": True} if command == "active" else {}}
            yield json.dumps({**asked, "ticket": ticket, "reply_to": self._reply_to}).encode()

    async def replies(self, ticket: object, content_type: object, body: bytes) -> list[Reply]:
        """Nothing for an earlier broadcast's. A pickle is never loaded: that would run its code."""
        if (command := self._commands.get(str(ticket))) is None:
            return []
        nodes = await parsed(body) if content_type == JSON else None
        if not isinstance(nodes, dict):
            self.unreadable = True
            return []
        return [Reply(command, node, answer) for node, answer in nodes.items()]


def request_exchange(control_exchange: str) -> str:
    return f"{control_exchange}.pidbox"


def reply_exchange(control_exchange: str) -> str:
    return f"reply.{request_exchange(control_exchange)}"


async def parsed(data: bytes | str) -> Any:
    """None for what is not JSON."""
    try:
        return json.loads(data) if len(data) < _SMALL else await asyncio.to_thread(json.loads, data)
    except (ValueError, RecursionError):
        return None


def timestamp(eta: object) -> float:
    """0, which is due, for anything but a time."""
    try:
        time = datetime.fromisoformat(str(eta))
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        return 0


def tasks_in(reply: Reply) -> Iterator[Task]:
    """Of an answer to `active`, `reserved` or `scheduled`."""
    for entry in reply.body if isinstance(reply.body, list) else ():
        request: Any = entry.get("request", entry) if isinstance(entry, dict) else None
        match request:
            case {"id": str(id), "name": str(name), "delivery_info": dict(route)}:
                pid = request.get("worker_pid")
                yield Task(
                    id,
                    name,
                    str(route.get("exchange") or ""),
                    str(route.get("routing_key") or ""),
                    timestamp(entry.get("eta")),
                    bool(request.get("acknowledged")),
                    pid if isinstance(pid, int) and 0 < pid <= _MAX_PID else None,
                )


def owner_of(reply: Reply, fleet: Fleet, pid: int | None = None) -> str | None:
    """The worker that has this process of the node, or else the one in an answer to `stats`."""
    match pid or reply.body:
        case int(found) | {"pid": int(found)} if found > 0:
            return owner_of_process(fleet, reply.node.rpartition("@")[2], found)
    return None


def in_queues(
    tasks: Iterable[Task], queues: Collection[str], routes: Iterable[Route]
) -> list[Task]:
    """A task does not know its queue, only where it was sent."""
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
