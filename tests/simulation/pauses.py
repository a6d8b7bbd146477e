"""An operator who pauses and resumes one pool, and repeats each command until it is answered."""

import asyncio
import contextlib
import math
from functools import partial

from ebbtide.model.errors import EbbtideError, NotReady
from tests.simulation.host import request
from tests.simulation.invariants import UNDER_WAY
from tests.simulation.kinds.base import RETRY_INTERVAL, Peer
from tests.simulation.schedule import KEEP, MOST_PAUSED, RESUME


class Operator(Peer):
    """Owns the last command, and what its answer promised."""

    def __init__(self, world, pool):
        super().__init__(world, f"the operator of {pool}")
        self.command = RESUME
        """`RESUME`, `KEEP` for a plain pause, or a count."""
        self._pool = pool
        self._answered_at = -math.inf
        self._kept = self._sending = None

    @property
    def is_waiting(self):
        return self._answered_at == math.inf

    def order(self, command):
        self.command, self._answered_at = command, math.inf
        self._sending = self._sending or self.spawn(self._send())

    def maximum(self, in_the_file):
        """The most workers that the pool may be given, surge aside."""
        since, host = self._answered_at, self.world.host
        is_under_way = self.loop.now <= since + UNDER_WAY + host.trouble_since(since)
        if is_under_way or self.command == KEEP:
            return max(in_the_file, MOST_PAUSED)
        return in_the_file if self.command == RESUME else max(in_the_file, self.command)

    def due(self, unpaused, running):
        """The count at which the pool must come to rest."""
        if self.command != KEEP:
            return unpaused if self.command == RESUME else self.command
        # A pause keeps what the pool has, and the budget or a removal can take that away.
        files = self.world.schedule.files()
        is_safe = all(self._pool in file.pools and not file.budget for file in files)
        return self._kept if is_safe and self._kept is not None else running

    async def _send(self):
        while self.is_waiting:
            with contextlib.suppress(EbbtideError):
                kept = await request(self, partial(self._serve, command := self.command), 5)
                if command == self.command:
                    self.note(f"is answered: {command}, at {kept}")
                    self._kept, self._answered_at = kept, self.loop.now
                    break
            await asyncio.sleep(2 * RETRY_INTERVAL)
        self._sending = None

    async def _serve(self, command, host, is_connected):
        if not is_connected():  # Or a late command would undo its successor.
            raise NotReady("the operator has given up")
        pool = host.controller.pool(self._pool)
        await (
            pool.resume() if command == RESUME else pool.pause(None if command == KEEP else command)
        )
        group = pool.groups.get("default")
        # Just after a restart, the count to keep depends on the first reading.
        is_known = group and group.decision and not group.state.memory.dormant
        return group.decision.desired if is_known else None
