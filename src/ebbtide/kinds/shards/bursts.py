"""Deciding when to plan for tenants that change in quick succession. Pure."""

import math

QUIET = 0.25
"""A burst ends once no tenant has changed for this long."""
_FEW_TENANTS = 100
_FEW_CHANGES = 20
_SHARE_IN_ONE_PLAN = 0.1
_LONGEST_WAIT = 1.0
_FURTHER_WAIT_PER_TENANT = 0.0001


class Bursts:
    """Owns the count and the times of the latest changes.

    Planning and telling the workers costs more the larger the pool is, so a plan for each change
    would be quadratic. In a burst, each plan takes a number of changes that grows with the pool.
    """

    def __init__(self) -> None:
        self.due_at: float | None = None
        """When to plan for the changes that have been put off, if there are any."""
        self._length = 0
        self._busy_at = -math.inf
        self._put_off = 0
        self._latest = math.inf

    def puts_off(self, tenants: int, now: float) -> bool:
        """Records a change. Returns whether planning for it can wait until `due_at`."""
        self._length = self._length + 1 if now - self._busy_at < QUIET else 1
        self._busy_at = now
        self._put_off += 1
        if tenants <= _FEW_TENANTS or self._length <= _FEW_CHANGES:
            return False
        self._latest = min(self._latest, now + _LONGEST_WAIT + tenants * _FURTHER_WAIT_PER_TENANT)
        self.due_at = min(now + QUIET, self._latest)
        return self._put_off < tenants * _SHARE_IN_ONE_PLAN

    def plan_begins(self) -> None:
        self.due_at, self._put_off, self._latest = None, 0, math.inf

    def waited(self, now: float) -> None:
        """Records that a client waited for a plan until now, which does not end its burst."""
        self._busy_at = now
