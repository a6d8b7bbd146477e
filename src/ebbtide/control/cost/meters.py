"""Every group's meter, and storing what they have counted."""

import asyncio
import contextlib
import json
import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import Any

from ebbtide.control.cost.meter import GroupMeter, PoolTotals
from ebbtide.model.clock import Clock
from ebbtide.model.cost import Account, Spending
from ebbtide.model.errors import NotReady
from ebbtide.model.worker import GroupId
from ebbtide.store import cost
from ebbtide.store.state import Store
from ebbtide.support.pacing import paced
from ebbtide.support.waker import Waker

WRITE_INTERVAL = 60.0
"""How often the time of running workers is stored. Nothing is written while none runs."""
_PAUSE = 1.0
"""The least time between two writes that workers' starts and ends bring about."""
_METERS_IN_A_BATCH = 100
_GONE_GROUPS_KEPT_FOR = 3600.0
"""How long the metrics go on showing a group that is gone, so that a scrape sees its last value."""


class Meters:
    """Owns the meters, each pool's totals, and the batches that the store has yet to confirm."""

    def __init__(self, clock: Clock, store: Store, has_pool: Callable[[str], bool]) -> None:
        self.totals: dict[str, PoolTotals] = defaultdict(PoolTotals)
        self.stored_until = -math.inf
        """The time on the wall clock up to which the store has every running worker's time."""
        self._clock = clock
        self._store = store
        self._has_pool = has_pool
        self._meters: dict[GroupId, GroupMeter] = {}
        self._changed: dict[GroupMeter, None] = {}
        self._counting: dict[GroupMeter, None] = {}
        self._gone: dict[GroupId, float] = {}
        self._writer, self._batches = secrets.token_hex(8), 0
        self._unconfirmed: list[cost.Batch] = []
        self._all_written_at = clock.now()
        self._writing = asyncio.Lock()
        self._waker = Waker(clock, self._step)

    async def load(self) -> None:
        for key, checkpoint in (await self._store.records(cost.CHECKPOINTS).load()).items():
            self._open(GroupId(*json.loads(key)), checkpoint)

    def of(self, group: GroupId, fleet: object) -> GroupMeter:
        meter = self._meters.get(group)
        meter = meter if meter and not meter.is_released else self._open(group, None)
        meter.fleet = fleet
        return meter

    def release_all_but(self, groups: Container[GroupId], pools: Container[str]) -> None:
        """Ends the meters that an earlier controller left, and that no group will take up."""
        for group, meter in self._meters.items():
            if not (group in groups or group.pool in pools):
                meter.release()

    def catch_up(self, group: GroupId) -> None:
        if (meter := self._meters.get(group)) and meter.is_counting:
            meter.catch_up()

    async def write_all(self) -> None:
        """Stores what has been counted until now, unless the store fails."""
        with contextlib.suppress(NotReady):
            await self._write(interval=_PAUSE)

    async def close(self) -> None:
        """Queues a last write, which the store carries out before it closes."""
        await self._waker.close()
        if meters := self._changed | self._counting:
            self._add_batch(meters)
        if self._unconfirmed:
            self._send()

    def _open(self, group: GroupId, checkpoint: dict[str, Any] | None) -> GroupMeter:
        meter = GroupMeter(self._clock, group, self.totals[group.pool], checkpoint, self._note)
        self._meters[group] = meter
        self._gone.pop(group, None)
        return meter

    def _note(self, meter: GroupMeter) -> None:
        self._changed[meter] = None
        self._waker.wake()

    async def _step(self) -> float | None:
        try:
            await self._write(interval=WRITE_INTERVAL)
        except NotReady:
            await asyncio.sleep(_PAUSE)
            return self._clock.now() + _PAUSE
        await asyncio.sleep(_PAUSE)
        if self._counting:
            return self._all_written_at + WRITE_INTERVAL
        return min(self._gone.values()) + _GONE_GROUPS_KEPT_FOR if self._gone else None

    async def _write(self, interval: float) -> None:
        """Writes the meters that have changed, and all that count if the interval has passed."""
        async with self._writing:
            await self._confirm()
            now, wall = self._clock.now(), self._clock.wall()
            has_all = now >= self._all_written_at + interval or not self._counting
            due = list(self._changed | self._counting if has_all else self._changed)
            async for start in paced(range(0, len(due), _METERS_IN_A_BATCH), 1):
                meters = due[start : start + _METERS_IN_A_BATCH]
                await _estimate_ends(meters)
                self._add_batch(meters)
                await self._confirm()
            if has_all:
                self._all_written_at, self.stored_until = now, wall
            self._forget_what_is_gone(now)

    def _add_batch(self, meters: Iterable[GroupMeter]) -> None:
        spent: dict[tuple[cost.Period, Account], Spending] = {}
        checkpoints = {}
        for meter in meters:
            own, checkpoint = meter.hand_over()
            for key, more in own.items():  # A group may have gone and come back since the last one.
                spent[key] = Spending.total((spent[key], more)) if key in spent else more
            self._changed.pop(meter, None)
            self._counting.pop(meter, None)
            if meter.is_counting:
                self._counting[meter] = None
            if self._meters.get(meter.group) is meter:
                checkpoints[json.dumps(meter.group)] = checkpoint
                if meter.is_released:
                    del self._meters[meter.group]
                    self._gone[meter.group] = self._clock.now()
        self._batches += 1
        self._unconfirmed.append(cost.Batch(self._batches, spent, checkpoints))

    async def _confirm(self) -> None:
        if self._unconfirmed:
            await self._send()
            self._unconfirmed = []

    def _send(self) -> asyncio.Future[None]:
        batches, now = tuple(self._unconfirmed), self._clock.wall()
        write = partial(cost.add, writer=self._writer, batches=batches, now=now)
        return self._store.database.run(write)

    def _forget_what_is_gone(self, now: float) -> None:
        for group in [g for g, at in self._gone.items() if now >= at + _GONE_GROUPS_KEPT_FOR]:
            del self._gone[group]
            self.totals[group.pool].groups.pop(group.name, None)
        if removed := {pool for pool in self.totals if not self._has_pool(pool)}:
            for pool in removed - {group.pool for group in (*self._meters, *self._gone)}:
                del self.totals[pool]


async def _estimate_ends(meters: Sequence[GroupMeter]) -> None:
    # More workers may be found missing while the fleets answer.
    while waiting := [meter for meter in meters if meter.has_ends_to_estimate]:
        await asyncio.gather(*(meter.estimate_ends() for meter in waiting))
