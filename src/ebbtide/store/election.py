"""Leader election: following the lease's holder, taking a free lease, and renewing it."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace

from ebbtide.model.errors import BadInput, EbbtideError
from ebbtide.model.leadership import Term, uptime
from ebbtide.store.database import StoreError
from ebbtide.store.lease import ControllerInfo, Lease, LeaseState
from ebbtide.support.text import listing

log = logging.getLogger(__name__)

LEASE = 7.0
_RENEWALS = 7
"""Renewals per lease. The leader stops acting one interval early, so that its orders can land."""
_POLL_INTERVAL = 0.1
_ONLY_ONE = "the local backend allows only one, since no other could take over its processes"


class Election:
    """Owns this controller's part in the election, and what it knows of the current leader."""

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.leader: ControllerInfo | None = None
        """The other controller that leads, or the last known one while the store is unreachable."""
        self.shared_token: str | None = None
        self.failure: str | None = None
        """Why the store is unreachable, if it is."""
        self._interval = lease.seconds / _RENEWALS
        self._heartbeat_at = -math.inf
        self._others_seen_since = math.inf

    async def win(
        self, following: Callable[[], Awaitable[None]] | None = None, *, stands: bool = True
    ) -> Term:
        """Waits for the lease, calling `following` between tries. Only follows unless `stands`."""
        while True:
            try:
                term = await self._try(stands)
                self._report(None)
                if term:
                    self.leader = None
                    return term
            except StoreError as error:
                self._report(error)
            if following:
                await following()
            await asyncio.sleep(self._interval / 2 if self.failure else _POLL_INTERVAL)

    async def keep(self, term: Term) -> None:
        """Renews the lease until the term is over."""
        renewing = asyncio.create_task(self._renew(term))
        try:
            while not term.is_over:
                with contextlib.suppress(TimeoutError):
                    left = term.valid_until - uptime()
                    async with asyncio.timeout(left if left > 0 else self._interval):
                        await term.ended.wait()
        finally:
            renewing.cancel()
            await asyncio.wait([renewing])

    async def resign(self, *, for_good: bool) -> None:
        """Releases the lease. If the store is unreachable, the lease expires by itself."""
        with contextlib.suppress(StoreError, TimeoutError):
            async with asyncio.timeout(1):
                await self.lease.release(for_good=for_good)

    async def go_alone(self, *, leads: bool) -> None:
        """Claims the store for this controller alone, when the file gains its first local pool."""
        if not self.lease.card.alone:
            if not leads or (await self.lease.others()).present:
                raise BadInput(f"another controller is using the store; {_ONLY_ONE}")
            # This is never undone, because local workers can outlive their pool's place in the
            # file.
            self.lease.card = replace(self.lease.card, alone=True, token=None)

    async def _try(self, stands: bool) -> Term | None:
        lease, me = self.lease, self.lease.card
        state = await lease.look()
        other = state.card if state.card and state.card.id != me.id else None
        if (me.alone or (other and other.alone)) and not await self._is_only_controller(
            state, other
        ):
            return None
        if other and other.token:
            self.shared_token = other.token
        self.leader = other if state.is_leased else None
        if uptime() >= self._heartbeat_at + self._interval:
            await lease.heartbeat()
            self._heartbeat_at = uptime()
        if self.leader or not stands:
            return None

        asked_at = uptime()
        if not await lease.take(state.epoch):
            return None
        await lease.evict_writer()
        term = Term(me.name, state.epoch + 1, self._valid_until(asked_at))
        await self._note_others(term)
        return term

    async def _is_only_controller(self, state: LeaseState, other: ControllerInfo | None) -> bool:
        """Whether no other controller is present. Raises once one has proved to be alive."""
        # A paused controller keeps its lock, and one that has just died looks alive for a moment.
        if other and state.holder and await self.lease.has_writer():
            others, is_certain = [other.name], True
        else:
            others = (await self.lease.others()).present if self.lease.card.alone else []
            self._others_seen_since = min(self._others_seen_since, uptime()) if others else math.inf
            is_certain = uptime() > self._others_seen_since + self.lease.seconds / 2
        if is_certain:
            raise EbbtideError(
                f"another controller ({listing(others)}) is using the store; {_ONLY_ONE}"
            )
        return not others and not (other and state.is_leased)

    async def _renew(self, term: Term) -> None:
        while True:
            await asyncio.sleep(self._interval / (2 if self.failure else 1))
            asked_at = uptime()
            try:
                if term.is_over or not await self.lease.renew(term.epoch) or term.is_over:
                    term.ended.set()
                    return
                had_lapsed, term.valid_until = term.has_lapsed, self._valid_until(asked_at)
                if had_lapsed:
                    term.resumed()
                await self._note_others(term)
            except StoreError as error:
                self._report(error)
            else:
                self._report(None)

    async def _note_others(self, term: Term) -> None:
        term.followers, term.missing = (
            ((), ()) if self.lease.card.alone else await self.lease.others()
        )

    def _valid_until(self, asked_at: float) -> float:
        return asked_at + self.lease.seconds - self._interval

    def _report(self, error: StoreError | None) -> None:
        if error and not self.failure:
            log.warning("cannot reach the leader's lease: %s", error)
        elif self.failure and not error:
            log.info("can reach the leader's lease again")
        self.failure = str(error) if error else None
