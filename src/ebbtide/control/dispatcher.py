"""Passing a group's orders to its fleet, and backing off when they fail."""

import logging

from ebbtide.control.context import Context
from ebbtide.model.abilities import Dismissing
from ebbtide.model.backend import Fleet, Orders
from ebbtide.model.errors import CannotStart, EbbtideError, describe
from ebbtide.model.kind import Kind
from ebbtide.model.leadership import Deposed
from ebbtide.model.worker import GroupId
from ebbtide.scaling.backoff import Backoff

log = logging.getLogger(__name__)


class Dispatcher:
    """Owns the last failure of a group's orders, and the time at which to try them again."""

    def __init__(
        self, context: Context, group: GroupId, kind: Kind, fleet: Fleet, *, needs_lease: bool
    ) -> None:
        """Local workers need no lease, since no other controller can take them over."""
        self.problem: str | None = None
        """Why the last orders failed."""
        self.is_applying = False
        self._context = context
        self._group = group
        self._kind = kind
        self._fleet = fleet
        self._needs_lease = needs_lease
        self._backoff = Backoff()
        self._blames_template = False

    @property
    def refusals(self) -> int:
        """How many times in a row the fleet has refused to start a worker of this version."""
        return self._backoff.failures if self._blames_template else 0

    @property
    def is_fenced(self) -> bool:
        """Whether this controller has lost its lease, and so may give no orders."""
        try:
            self._fence()
        except Deposed:
            return True
        return False

    def reset_backoff(self) -> None:
        self._backoff = Backoff()

    async def apply(self, orders: Orders) -> float | None:
        """Returns when to try again, or None if the fleet took the orders."""
        self.is_applying = True
        try:
            self._fence()
            if orders.stop and isinstance(self._kind, Dismissing):
                for name in orders.stop:
                    self._kind.dismiss(self._group.name, name)
            await self._fleet.apply(orders)
        except EbbtideError as error:
            return self.fail(error)
        finally:
            self.is_applying = False
        self.problem, self._backoff = None, Backoff()
        return None

    async def release(self) -> float | None:
        """Returns when to try again, or None if the fleet has been released."""
        try:
            self._fence()
            await self._fleet.release()
        except EbbtideError as error:
            return self.fail(error)
        return None

    def fail(self, error: EbbtideError) -> float:
        """Records the failure, and returns when to try again."""
        problem, now = self._context.redact(describe(error)), self._context.clock.now()
        if problem != self.problem:
            log.error("%s", problem, extra={"pool": self._group.pool})
        self.problem, self._blames_template = problem, isinstance(error, CannotStart)
        if now >= self._backoff.until:  # An attempt that came early must not put off the next.
            self._backoff = self._backoff.after_failure(now, now)
        return self._backoff.until

    def _fence(self) -> None:
        if self._needs_lease:
            self._context.fence()
