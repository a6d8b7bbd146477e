"""The `redis` rule: the size of lists, sets, sorted sets, hashes and streams."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from ebbtide.model.reading import Reading, Unavailable, Value
from ebbtide.model.settings import Flag
from ebbtide.model.signal import HoldProbe, Signal, SignalContext
from ebbtide.model.template import fingerprint
from ebbtide.model.trigger import Trigger
from ebbtide.signals._triggers.redis import TRIGGERS, redis_keys
from ebbtide.signals.redis.flow import RedisFlow, StreamBacklog
from ebbtide.signals.redis.keys import PAGE, RedisKeys
from ebbtide.signals.redis.pending import LOST_PENDING_TIMEOUT
from ebbtide.signals.redis.probe import RedisProbe
from ebbtide.signals.redis.watch import MAX_WATCHED_KEYS, KeyWatch
from ebbtide.support.text import listing, quoted

if TYPE_CHECKING:
    from redis.asyncio import Redis, RedisCluster

_MAX_COUNTED_ENTRIES = 100_000
_MAX_WATCHES = 8
"""In a cluster, each slot's keys need a connection of their own to be watched."""
_SIZE = {"list": "LLEN", "set": "SCARD", "zset": "ZCARD", "hash": "HLEN", "stream": "XLEN"}
_PER_SECOND = {"seconds": 1, "milliseconds": 1000}


class RedisRule(RedisKeys):
    """Reads the summed size of Redis keys."""

    keda_triggers: ClassVar[tuple[str, ...]] = TRIGGERS
    infers_holds: ClassVar[bool] = True
    shows_flow: ClassVar[bool] = True
    safe_keys = "due find_holds"

    due: Literal["seconds", "milliseconds"] | None = None
    """Scores in sorted sets are Unix times in this unit, and only members that are due count."""
    find_holds: Flag = True
    """Ebbtide asks Redis which workers have a task. They have a hold, and their tasks count."""

    @classmethod
    def from_keda(cls, trigger: Trigger) -> Mapping[str, object]:
        return redis_keys(trigger)

    def open(self, context: SignalContext) -> Signal:
        return _RedisSignal(self, context)

    def open_probe(self) -> HoldProbe | None:
        return RedisProbe(self, is_schedule=bool(self.due)) if self.find_holds else None


class _RedisSignal:
    """Owns a Redis client, each key's last known type, and the names that no read has found."""

    def __init__(self, rule: RedisRule, context: SignalContext) -> None:
        self._clock = context.clock
        self._enough = context.enough
        self._rule = rule
        self._redis = rule.keys_client()
        # Redis deletes an empty key, so a misspelt one looks just like an idle queue.
        self._never_seen = {*rule.key, *([rule.pattern] if rule.pattern else [])}
        self._last_types: dict[str, str] = {}
        self._nodes: dict[str, Redis] = {}
        self._recent_keys: list[str] = []
        self._watch = KeyWatch()
        self._wants_flow = context.wants_flow
        self._flow = RedisFlow(
            fingerprint(rule.source()), self._transact, keeps_running=bool(rule.due)
        )

    async def read(self) -> Reading:
        rule = self._rule
        matched = await rule.matches(self._redis)
        types: dict[str, str] = {}
        sizes: dict[str, int] = {}
        for keys in self._transactions({*rule.key, *matched}):
            some_types, some_sizes = await self._measure(keys)
            types |= some_types
            sizes |= some_sizes
        self._last_types = {key: kind for key, kind in self._last_types.items() if key in types}
        for key in rule.key:
            if types[key] not in (*_SIZE, "none"):
                return Unavailable(f"{quoted(key)} is a {types[key]}, which has no items to count")
        # A hash that only matches the pattern is usually a job's record, and not a queue.
        sizes = {key: sizes[key] for key in sizes if types[key] != "hash" or key in rule.key}

        notes = []
        streams = {}
        for key in sorted(sizes):
            if types[key] == "stream" and rule.group:
                backlog = await self._backlog(key, rule.group)
                if backlog is None:
                    notes.append(f"{quoted(key)} has no such group yet, so all of it counts")
                streams[key] = backlog or StreamBacklog(sizes[key], 0)
                sizes[key] = sum(streams[key])
        total = sum(sizes.values())
        recent = dict.fromkeys([*rule.key, *sizes, *self._recent_keys])
        self._recent_keys = list(recent)[:MAX_WATCHED_KEYS]
        # A change to a schedule may only be a task for later, which needs no worker yet.
        had_traffic = not rule.due and await self._had_traffic(total)
        if had_traffic and len(rule.key) == 1:
            self._never_seen.discard(rule.key[0])
        self._never_seen -= sizes.keys()
        if sizes.keys() & matched:
            self._never_seen.discard(rule.pattern)
        if self._never_seen:
            names = listing(map(quoted, sorted(self._never_seen)))
            notes.insert(0, f"no read has ever found {names}; check the name")
        flow = None
        if self._wants_flow():
            flow = await self._flow.flow(types, sizes, streams, had_traffic=had_traffic)
        return Value(total, "; ".join(notes[:3]) or None, had_traffic=had_traffic, flow=flow)

    async def _had_traffic(self, total: int) -> bool:
        """Whether items came and went between two reads that found none."""
        has_changed = await self._watch.end()
        if total:
            return False
        for keys in self._transactions(self._recent_keys)[:_MAX_WATCHES]:
            await self._watch.begin(await self._owner(keys[0]), keys)
        return has_changed

    async def close(self) -> None:
        await self._watch.close()
        for client in (*self._nodes.values(), self._redis):
            await client.aclose()
        self._nodes.clear()

    async def _transact(self, commands: list[tuple[str, ...]]) -> list[Any]:
        """Runs commands on the keys of one slot. A failed command's reply is its error."""
        from redis import RedisError

        async def run() -> list[Any]:
            pipeline = (await self._owner(commands[0][1])).pipeline(transaction=True)
            for command in commands:
                pipeline.execute_command(*command)
            return await pipeline.execute(raise_on_error=False)

        try:
            return await run()
        except RedisError:
            if not self._nodes:
                raise
        await self.close()  # The slot may have moved, so find the cluster's nodes again.
        return await run()

    async def _owner(self, key: str) -> "Redis":
        """A plain client of the server that has the key.

        redis-py runs a cluster's transactions in a thread, and blocks the event loop meanwhile.
        No timeout reaches that thread, and no check on a resource's addresses.
        """
        if not self._rule.cluster:
            return self._redis
        cluster = await cast("RedisCluster", self._redis).initialize()
        node = cluster.get_node_from_key(key)
        assert node
        if node.name not in self._nodes:
            self._nodes[node.name] = self._rule.node_client(node.host, int(node.port))
        return self._nodes[node.name]

    def _transactions(self, keys: Collection[str]) -> list[list[str]]:
        """In a cluster, a transaction spans only the keys of one slot."""
        from redis.crc import key_slot

        slots = defaultdict(list)
        for key in keys:
            slot = key_slot(key.encode(errors="surrogateescape")) if self._rule.cluster else 0
            slots[slot].append(key)
        return list(slots.values())

    async def _measure(self, keys: list[str]) -> tuple[dict[str, str], dict[str, int]]:
        """The types, and the sizes of the keys that have one, all at the same instant.

        Otherwise an item that moves into an empty key, as from a queue to a list of work in
        progress, would be counted in neither.
        """
        while True:
            guessed = {key: self._last_types[key] for key in keys if key in self._last_types}
            commands = [self._size_command(key, kind) for key, kind in guessed.items()]
            replies = await self._transact([*commands, *(("TYPE", key) for key in keys)])
            sizes = dict(zip(guessed, replies, strict=False))
            types = dict(zip(keys, replies[len(guessed) :], strict=True))
            sized = {key: kind for key, kind in types.items() if kind in _SIZE}
            self._last_types |= sized
            # A size command may fail because its type was guessed wrongly. Other errors count.
            right = {key: sizes[key] for key in sized if guessed.get(key) == sized[key]}
            for reply in (*types.values(), *right.values()):
                if isinstance(reply, Exception):
                    raise reply
            if len(right) == len(sized):
                return types, right

    def _size_command(self, key: str, kind: str) -> tuple[str, ...]:
        if kind == "zset" and self._rule.due:
            return "ZCOUNT", key, "-inf", str(self._clock.wall() * _PER_SECOND[self._rule.due])
        return _SIZE[kind], key

    async def _backlog(self, key: str, name: str) -> StreamBacklog | None:
        groups, length = replies = await self._transact([("XINFO GROUPS", key), ("XLEN", key)])
        for error in (reply for reply in replies if isinstance(reply, Exception)):
            raise error
        group = next((group for group in groups if group["name"] == name), None)
        if group is None:
            return None
        lag, pending = group.get("lag"), int(group["pending"])
        # The lag is right only while the stream still has every entry that it ever had.
        if lag is not None and lag + (group.get("entries-read") or 0) == length:
            return StreamBacklog(int(lag), pending)
        # Redis has no lag before 7.0, nor after entries were deleted from the unread part.
        limit = _MAX_COUNTED_ENTRIES if lag is None else min(_MAX_COUNTED_ENTRIES, self._enough())
        unread, last = 0, group["last-delivered-id"]
        while page := await self._redis.xrange(key, min=f"({last}", count=PAGE):
            unread, last = unread + len(page), page[-1][0]
            if len(page) == PAGE and unread >= limit:
                unread = max(unread, min(lag or 0, length))
                break
        return StreamBacklog(
            unread, pending and max(0, pending - await self._lost_pending(key, name))
        )

    async def _lost_pending(self, key: str, group: str) -> int:
        """Counts the old pending entries that were trimmed or deleted, and so cannot be retried."""
        idle, start, lost = round(LOST_PENDING_TIMEOUT * 1000), "-", 0
        for _ in range(_MAX_COUNTED_ENTRIES // PAGE):
            page = await self._redis.xpending_range(key, group, start, "+", PAGE, idle=idle)
            if not page:
                break
            pipeline = self._redis.pipeline(transaction=False)
            for entry in page:
                pipeline.xrange(key, entry["message_id"], entry["message_id"])
            lost += sum(not found for found in await pipeline.execute())
            start = f"({page[-1]['message_id']!s}"
        return lost
