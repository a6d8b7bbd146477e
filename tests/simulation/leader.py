"""The lease of a controller that has a standby. `Term` is real, and the election is modelled."""

import asyncio
import sqlite3

from ebbtide.model.leadership import Deposed, Term

LEASE = 7.0
_RENEWAL = 1.0
"""The time between renewals. The leader also gives up this much at the end of its lease."""
_CLOSING = 15.0
"""A deposed controller's loops run on for this long, so that only its fences can stop them."""


class Lease:
    """Owns one controller's term, and the time at which the standby may take over."""

    def __init__(self, host):
        self._host, self._world = host, host.world
        self._expires_at = host.loop.now + LEASE
        self.term = Term(host.name, 1, self._expires_at - _RENEWAL)
        self.term.followers = ["the standby"]
        host.spawn(self._keep())
        self._world.spawn(self._stand_by())

    def fence(self, connection):
        """Begins each transaction, as the check of the epoch does in PostgreSQL."""
        if self._is_cut_off:
            raise sqlite3.OperationalError("the store is out of reach")
        if self._host is not self._world.host:
            raise Deposed

    @property
    def _is_cut_off(self):
        return self._host.loop.now < self._host.cut_until

    async def _keep(self):
        while not self.term.is_over:
            if not self._is_cut_off:
                self._expires_at = self._host.loop.now + LEASE
                self.term.valid_until = self._expires_at - _RENEWAL
            await asyncio.sleep(_RENEWAL)
        self._host.stop_serving()
        await asyncio.sleep(_CLOSING)
        self._host.die()

    async def _stand_by(self):
        host = self._host
        while (left := self._expires_at - host.loop.now) > 0:
            await asyncio.sleep(left + 0.001)
        if host.alive:
            self._world.note("the lease runs out, and the standby takes over")
            host.stop_serving()
            self._world.start_controller()
