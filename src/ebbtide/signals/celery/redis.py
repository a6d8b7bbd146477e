"""Celery on Redis, where the broker also shows what workers have taken and not acknowledged."""

import asyncio
import base64
import contextlib
import json
import uuid
from collections.abc import Sequence
from typing import Any

from ebbtide.model.errors import EbbtideError
from ebbtide.signals._common.redis import RedisSource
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
    parsed,
    reply_exchange,
    request_exchange,
    stats_of_consumers,
    tasks_in,
    timestamp,
)
from ebbtide.support.text import listing, quoted

SEPARATOR = "\x06\x16"
MAX_UNACKNOWLEDGED = 100_000
_PRIORITIES = range(1, 10)
"""The priorities that any `priority_steps` may use. Priority 0 uses the queue's own name."""
_PAGE = 200


class RedisBroker:
    """Owns the Redis client, the list for workers' replies, and a cache of unacknowledged tasks."""

    def __init__(
        self,
        source: RedisSource,
        prefix: str,
        separator: str,
        control: str,
        reply_timeout: float | None,
    ) -> None:
        self._redis: Any = source.client()
        self._prefix = prefix
        self._separator = separator
        self._control = control
        self._reply_timeout = reply_timeout
        # Behind sentinels, workers with a kombu before 5.4 leave the placeholder in the topic.
        databases = [source.database(), *(["{db}"] if source.sentinel else [])]
        self._topics = [f"{prefix}/{each}.{request_exchange(control)}" for each in databases]
        self._reply_key = f"ebbtide-{uuid.uuid4()}"
        self._inbox = f"{self._reply_key}.{reply_exchange(control)}"
        self._is_bound = False
        self._unreadable = False
        self._seen: set[str] = set()
        self._unacknowledged: dict[str, CeleryTask | None] = {}

    async def backlog(self, queues: Sequence[str], *, with_stats: bool = False) -> CeleryBacklog:
        # Ask the workers first: a task acknowledged by now cannot also be in the broker later.
        held: dict[str, CeleryTask] = {}
        about: list[CeleryReply] = []

        def on_reply(reply: CeleryReply) -> bool:
            about.append(reply)
            held.update((task.id, task) for task in tasks_in(reply))
            return False

        await self.ask(["reserved", "active", *["stats", "active_queues"] * with_stats], on_reply)
        queued, tags = await self._snapshot(queues)
        tasks = {task.id: task for task in held.values() if task.acknowledged}
        for task in await self._describe(tags):
            said = held.get(task.id, task)
            tasks[task.id] = task._replace(node=said.node, is_prefetched=said.is_prefetched)
        routes = await self._routes({task.exchange for task in tasks.values()} - {""})
        taken = in_queues(tasks.values(), queues, routes)

        notes = [UNREADABLE] if self._unreadable else []
        self._seen.update(task.routing_key for task in taken if not task.exchange)
        if unknown := [quoted(queue) for queue in queues if queue not in self._seen]:
            notes.append(f"no read has ever found {listing(unknown)}; check the name")
        return CeleryBacklog(queued, taken, notes, stats_of_consumers(about, queues))

    async def ask(self, commands: Sequence[str], on_reply: OnReply) -> None:
        if self._reply_timeout is None:
            return
        asked = ControlBroadcast(self._control, self._reply_key, commands)
        self._is_bound = True
        pipeline = self._redis.pipeline(transaction=False)
        pipeline.sadd(*self._binding())
        for request in asked.requests():
            envelope = self._envelope(request)
            for topic in self._topics:
                pipeline.publish(topic, envelope)
        # PUBLISH returns how many workers received each command.
        awaited = sum((await pipeline.execute())[1:])

        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._reply_timeout
        while awaited > 0 and (left := deadline - loop.time()) > 0.01:
            if not (popped := await self._redis.brpop(self._prefix + self._inbox, round(left, 3))):
                break
            match message := await parsed(popped[1]):
                case {"headers": {"ticket": ticket}, "body": str(body)}:
                    kind = message.get("content-type")
                    replies = await asked.replies(ticket, kind, base64.b64decode(body))
                    awaited = 0 if any(map(on_reply, replies)) else awaited - len(replies)
        self._unreadable = asked.unreadable
        await self._unbind()

    async def close(self) -> None:
        try:
            if self._is_bound:
                with contextlib.suppress(Exception):
                    await self._unbind()
        finally:
            await self._redis.aclose()

    async def _snapshot(self, queues: Sequence[str]) -> tuple[int, list[str]]:
        """Atomically reads the number of queued tasks, and the tags of unacknowledged ones."""
        unacknowledged = f"{self._prefix}unacked"
        if await self._redis.hlen(unacknowledged) > MAX_UNACKNOWLEDGED:
            raise EbbtideError(f"workers hold more than {MAX_UNACKNOWLEDGED} unacknowledged tasks")
        pipeline = self._redis.pipeline(transaction=True)
        for queue in queues:
            pipeline.exists(self._table(queue))
            for suffix in ("", *(f"{self._separator}{priority}" for priority in _PRIORITIES)):
                pipeline.llen(f"{self._prefix}{queue}{suffix}")
        pipeline.hkeys(unacknowledged)
        replies, queued = iter(await pipeline.execute()), 0
        for queue in queues:
            is_declared = next(replies)
            queued += (length := sum(next(replies) for _ in range(len(_PRIORITIES) + 1)))
            if is_declared or length:
                self._seen.add(queue)
        return queued, next(replies)

    async def _describe(self, tags: list[str]) -> list[CeleryTask]:
        """The tasks with these tags. Each is fetched only once, as its arguments may be large."""
        known = self._unacknowledged
        new = [tag for tag in tags if tag not in known]
        for start in range(0, len(new), _PAGE):
            page = new[start : start + _PAGE]
            entries = await self._redis.hmget(f"{self._prefix}unacked", page)
            for tag, entry in zip(page, entries, strict=True):
                if entry is not None:
                    known[tag] = _task(tag, await parsed(entry))
        self._unacknowledged = {tag: known[tag] for tag in tags if tag in known}
        return [task for task in self._unacknowledged.values() if task]

    async def _routes(self, exchanges: set[str]) -> list[QueueBinding]:
        routes = []
        for exchange in exchanges:
            for member in await self._redis.smembers(self._table(exchange)):
                parts = member.split(self._separator)
                routes.append(QueueBinding(exchange, parts[0], parts[-1]))
        return routes

    async def _unbind(self) -> None:
        """Removes the reply list after a broadcast, so that late replies do not pile up."""
        pipeline = self._redis.pipeline(transaction=False)
        await pipeline.srem(*self._binding()).delete(self._prefix + self._inbox).execute()
        self._is_bound = False

    def _table(self, exchange: str) -> str:
        return f"{self._prefix}_kombu.binding.{exchange}"

    def _binding(self) -> tuple[str, str]:
        member = self._separator.join((self._reply_key, "", self._inbox))
        return self._table(reply_exchange(self._control)), member

    def _envelope(self, body: bytes) -> str:
        properties = {
            "body_encoding": "base64",
            "delivery_tag": str(uuid.uuid4()),
            "delivery_info": {"exchange": request_exchange(self._control), "routing_key": ""},
        }
        return json.dumps(
            {
                "body": base64.b64encode(body).decode(),
                "content-type": JSON,
                "content-encoding": "utf-8",
                "headers": {},
                "properties": properties,
            }
        )


def _task(tag: str, entry: object) -> CeleryTask | None:
    match entry:
        case [{"headers": headers}, exchange, key]:
            # Celery's first protocol has the id, name and ETA in the body, not in the headers.
            said = headers if isinstance(headers, dict) else {}
            id, name, eta = said.get("id") or tag, said.get("task"), timestamp(said.get("eta"))
            return CeleryTask(str(id), str(name), str(exchange or ""), str(key or ""), eta)
    return None
