"""What Redis keys show `target_wait`.

A stream counts its entries. A list counts nothing, but its items move along as others are pushed.
So while an item of the last read is still in the list, its place tells how many have arrived.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from ebbtide.model.flow import Flow, Totals
from ebbtide.model.reading import Unavailable
from ebbtide.support.text import quoted

MOST_FOLLOWED = 100
"""Arrivals are counted in this many keys at most, since each takes a query."""
_FARTHEST = 10_000
"""How far from its end of the list an item is looked for."""
_LARGEST_ITEM = 64 * 1024

Transact = Callable[[list[tuple[str, ...]]], Awaitable[list[Any]]]


class StreamBacklog(NamedTuple):
    unread: int
    pending: int


class RedisFlow:
    """Owns the items that were at the ends of each list, and the count of the lists' arrivals."""

    def __init__(self, name: str, transact: Transact, *, keeps_running: bool) -> None:
        """`keeps_running` says that a task may stay in a sorted set while it runs, as in arq."""
        self._name = name
        self._transact = transact
        self._kept_while_running = {"hash", "zset"} if keeps_running else {"hash"}
        self._ends: dict[str, tuple[str, str]] = {}
        self._arrived = 0
        self._has_list = False
        """Beside a list, a sorted set is a schedule whose tasks only move to that list."""

    async def flow(
        self,
        types: Mapping[str, str],
        sizes: Mapping[str, int],
        streams: Mapping[str, StreamBacklog],
        *,
        had_traffic: bool,
    ) -> Flow | Unavailable:
        """`sizes` has the keys that exist, and `streams` those that are read for a group."""
        waiting, taken, totals, counted = 0, list[int](), dict[str, Totals](), list[bool]()
        before, self._ends = self._ends, {}
        self._has_list |= "list" in types.values()
        for number, key in enumerate(sorted(sizes)):
            kind, size, is_counted = types[key], sizes[key], False
            if kind == "stream":
                if key not in streams:
                    return Unavailable(
                        f"{quoted(key)} is a stream, which keeps what has been read; add 'group'"
                    )
                size, pending = streams[key]
                taken.append(pending)
                if number < MOST_FOLLOWED and (added := await self._added(key)) is not None:
                    totals[f"{self._name} {key}"], is_counted = Totals(arrived=added), True
            elif not size:  # A schedule may have nothing that is due.
                continue
            elif kind in self._kept_while_running and not self._has_list:
                taken.append(size)
                size = 0
            elif kind == "list" and number < MOST_FOLLOWED:
                size, is_counted = await self._follow(key, before.get(key))
            waiting += size
            counted.append(is_counted)
        self._arrived += had_traffic and not taken
        if self._ends or not counted:
            totals[self._name] = Totals(arrived=self._arrived)
        counts_all = bool(counted) and all(counted) and before.keys() <= self._ends.keys()
        return Flow(waiting, sum(taken) if taken else None, totals=totals, counts_all=counts_all)

    async def _added(self, key: str) -> int | None:
        """How many entries the stream has ever had. Redis says so from 7.0 on."""
        [info] = await self._transact([("XINFO STREAM", key)])
        added = info.get("entries-added") if isinstance(info, dict) else None
        return added if isinstance(added, int) else None

    async def _follow(self, key: str, ends: tuple[str, str] | None) -> tuple[int, bool]:
        """Counts a list's arrivals. Returns its length, and whether none can have been missed."""
        commands: list[tuple[str, ...]] = [
            ("LLEN", key),
            ("LINDEX", key, "0"),
            ("LINDEX", key, "-1"),
        ]
        for item, rank in zip(ends or (), ("1", "-1"), strict=False):
            commands.append(("LPOS", key, item, "RANK", rank, "MAXLEN", str(_FARTHEST)))
        length, first, last, *places = await self._transact(commands)
        if isinstance(length, Exception):
            raise length
        if all(isinstance(item, str) and len(item) <= _LARGEST_ITEM for item in (first, last)):
            self._ends[key] = first, last
        if not places or any(isinstance(place, Exception) for place in places):
            return length, False
        # Either end may be the one to which items are pushed. An equal item can only be found too
        # soon from that end, so the lower count is never more than have really arrived.
        left, right = places
        moved = [left, None if right is None else length - 1 - right]
        if found := [count for count in moved if count is not None]:
            self._arrived += min(found)
        else:
            self._arrived += min(length, _FARTHEST)
        return length, bool(found)
