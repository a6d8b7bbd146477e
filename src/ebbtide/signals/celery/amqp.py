"""Celery on RabbitMQ, where only the workers can tell what they have taken."""

import asyncio
import json
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ebbtide.model.errors import EbbtideError
from ebbtide.signals._common.amqp import Amqp
from ebbtide.signals.celery.messages import (
    JSON,
    UNREADABLE,
    CeleryBacklog,
    CeleryReply,
    CeleryTask,
    ControlBroadcast,
    OnReply,
    QueueBinding,
    in_queues,
    reply_exchange,
    request_exchange,
    stats_of_consumers,
    tasks_in,
)
from ebbtide.support.text import plural

if TYPE_CHECKING:
    from aiormq.abc import AbstractChannel, DeliveredMessage

# The commands follow a task's path through a worker, so that no task slips between two replies.
_COMMANDS = ("scheduled", "reserved", "active", "active_queues")


class AmqpBroker:
    """Owns the connection to RabbitMQ, and the queue on which workers' replies arrive."""

    def __init__(self, amqp: Amqp, control: str, reply_timeout: float | None) -> None:
        self._amqp = amqp
        self._control = control
        self._reply_timeout = reply_timeout
        self._listening: AbstractChannel | None = None
        self._reply_key = ""
        self._inbox: asyncio.Queue[DeliveredMessage] | None = None
        self._unreadable = False

    async def backlog(self, queues: Sequence[str], *, with_stats: bool = False) -> CeleryBacklog:
        before = {queue: await self._amqp.depth(queue) for queue in queues}
        if not any(depth.consumers for depth in before.values()):
            return CeleryBacklog(sum(depth.ready for depth in before.values()), (), [])

        tasks: dict[str, CeleryTask] = {}
        partial: defaultdict[str, list[CeleryTask]] = defaultdict(list)
        routes: set[QueueBinding] = set()
        answered: Counter[str] = Counter()
        about: list[CeleryReply] = []

        def on_reply(reply: CeleryReply) -> bool:
            about.append(reply)
            if reply.command == "active_queues":
                routes.update(found := set(routes_in(reply)))
                answered.update({route.queue for route in found})
                # Count a node's tasks only after its last reply, or it could also count as silent.
                theirs = partial.pop(reply.node, ())
                # A draining worker consumes no queue, and its tasks call for no other worker.
                tasks.update((task.id, task) for task in theirs if found)
            else:
                partial[reply.node] += tasks_in(reply)
            return all(answered[queue] >= before[queue].consumers for queue in queues)

        await self.ask([*_COMMANDS[:-1], *["stats"] * with_stats, _COMMANDS[-1]], on_reply)
        # Read the queues again, or a task that was taken meanwhile would also count as ready.
        after = {queue: await self._amqp.depth(queue) for queue in queues}
        silent = max(
            0, *(min(before[q].consumers, after[q].consumers) - answered[q] for q in queues)
        )
        notes = [UNREADABLE] if self._unreadable else []
        if self._reply_timeout is None:
            silent, notes = 0, ["'inspect' is off, so the tasks that workers hold are left out"]
        elif silent:
            notes.append(
                f"{plural(silent, 'consumer')} did not answer, as when a solo pool is busy or "
                "workers share a node name; each counts as one task"
            )
        ready = sum(depth.ready for depth in after.values())
        taken = in_queues(tasks.values(), queues, routes)
        return CeleryBacklog(
            ready + silent, taken, notes, stats_of_consumers(about, queues), silent
        )

    async def ask(self, commands: Sequence[str], on_reply: OnReply) -> None:
        if self._reply_timeout is None:
            return
        self._inbox = asyncio.Queue()
        try:
            async with self._amqp.channel() as channel:
                await self._listen(channel)
                asked = ControlBroadcast(self._control, self._reply_key, commands)
                for request in asked.requests():
                    await self._publish(channel, request)
                await self._collect(asked, self._inbox, on_reply)
                self._unreadable = asked.unreadable
        finally:
            self._inbox = None

    async def send(self, node: str, command: str, **arguments: str) -> None:
        """Sends a command to one worker, and waits for no answer."""
        request = {"method": command, "arguments": arguments, "destination": [node]}
        async with self._amqp.channel() as channel:
            await self._publish(channel, json.dumps(request).encode())

    async def is_shared(self, node: str) -> bool:
        """Whether several workers have this node name, and so take turns at its commands."""
        try:
            depth = await self._amqp.depth(f"{node}.{request_exchange(self._control)}")
        except EbbtideError as error:
            if "RESOURCE_LOCKED" in str(error):  # An exclusive queue has only one worker.
                return False
            raise
        return depth.consumers > 1

    async def close(self) -> None:
        await self._amqp.close()

    async def _publish(self, channel: "AbstractChannel", request: bytes) -> None:
        from aiormq import spec

        properties = spec.Basic.Properties(
            content_type=JSON,
            content_encoding="utf-8",
            headers={"clock": 0},
            expiration=f"{(self._reply_timeout or 0) * 1000:.0f}",
        )
        exchange = request_exchange(self._control)
        await channel.basic_publish(request, exchange=exchange, properties=properties)

    async def _listen(self, channel: "AbstractChannel") -> None:
        if channel is self._listening:
            return
        # Declare the exchanges as Celery does: publishing to a missing one closes the channel.
        replies = reply_exchange(self._control)
        await channel.exchange_declare(request_exchange(self._control), exchange_type="fanout")
        await channel.exchange_declare(replies, exchange_type="direct")
        self._reply_key = f"ebbtide-{uuid.uuid4()}"
        queue = f"{self._reply_key}.{replies}"
        await channel.queue_declare(queue, exclusive=True, auto_delete=True)
        await channel.queue_bind(queue, replies, self._reply_key)
        await channel.basic_consume(queue, self._receive, no_ack=True)
        self._listening = channel

    async def _receive(self, message: "DeliveredMessage") -> None:
        if self._inbox:
            self._inbox.put_nowait(message)

    async def _collect(
        self, asked: ControlBroadcast, inbox: "asyncio.Queue[DeliveredMessage]", on_reply: OnReply
    ) -> None:
        try:
            async with asyncio.timeout(self._reply_timeout):
                while True:
                    message = await inbox.get()
                    about = message.header.properties
                    ticket = (about.headers or {}).get("ticket")
                    replies = await asked.replies(ticket, about.content_type, message.body)
                    if any(map(on_reply, replies)):
                        return
        except TimeoutError:
            return


def routes_in(reply: CeleryReply) -> Iterator[QueueBinding]:
    for queue in reply.body if isinstance(reply.body, list) else ():
        match queue:
            case {"name": str(name)}:
                yield QueueBinding("", name, name)
                for binding in (queue, *(queue.get("bindings") or ())):
                    match binding:
                        case {"exchange": {"name": str(exchange)}, "routing_key": str(key)}:
                            yield QueueBinding(exchange, key, name)
