"""Reading signals. Rules that would read the same thing share one reader."""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from ebbtide.model.errors import describe
from ebbtide.model.reading import UNREAD, Reading, Unavailable
from ebbtide.model.secrets import Redactor
from ebbtide.model.signal import Signal, SignalContext, SignalRule
from ebbtide.model.text import duration, number
from ebbtide.model.waker import Waker, earliest

log = logging.getLogger(__name__)

RETRY_INTERVAL = 5.0
"""For a signal that is not polled, and whose read failed."""


@dataclass(eq=False, slots=True)
class Subscription:
    pool: str
    rule: SignalRule
    changed: Callable[[], None]
    reading: Reading = UNREAD

    def tell(self, reading: Reading) -> None:
        before, self.reading = self.reading, reading
        if reading == before:
            return
        # Once for each outage: a cause may differ with every read.
        failed_before = isinstance(before, Unavailable) and before is not UNREAD
        about = {"pool": self.pool}
        if isinstance(reading, Unavailable) and not failed_before:
            log.warning("rule %s is unavailable: %s", self.rule.name, reading.cause, extra=about)
        elif failed_before and not isinstance(reading, Unavailable):
            log.info("rule %s can be read again", self.rule.name, extra=about)
        self.changed()


class Readings:
    def __init__(self, context: SignalContext, redact: Redactor) -> None:
        self._context = context
        self._redact = redact
        self._readers: dict[str, _Reader] = {}

    def subscribe(self, pool: str, rule: SignalRule, changed: Callable[[], None]) -> Subscription:
        if (source := rule.source()) not in self._readers:
            self._readers[source] = _Reader(rule, self._context, self._redact)
        subscription = Subscription(pool, rule, changed)
        self._readers[source].add(subscription)
        return subscription

    async def unsubscribe(self, subscription: Subscription) -> None:
        reader = self._readers[source := subscription.rule.source()]
        reader.subscriptions.remove(subscription)
        if not reader.subscriptions:
            del self._readers[source]
            await reader.close()


class _Reader:
    def __init__(self, rule: SignalRule, context: SignalContext, redact: Redactor) -> None:
        self.subscriptions: set[Subscription] = set()
        self._rule = rule
        self._redact = redact
        self._reading: Reading = UNREAD
        self._waker = Waker(context.clock, self._step)
        self._context = replace(context, changed=self._waker.wake)
        self._signal: Signal | None = None
        try:
            self._signal = rule.open(self._context)
        except Exception:  # The first read opens it again, and reports the failure.
            self._signal = None

    def add(self, subscription: Subscription) -> None:
        self.subscriptions.add(subscription)
        subscription.reading = self._reading
        self._waker.wake()  # It may want reads more often than the others.

    async def close(self) -> None:
        await self._waker.close()
        try:
            if self._signal:
                await asyncio.wait_for(self._signal.close(), self._rule.read_timeout())
        except Exception as error:
            log.warning("cannot close rule %s: %s", self._rule.name, describe(error))

    async def _step(self) -> float | None:
        clock = self._context.clock
        began = clock.now()
        self._reading = reading = self._redacted(await self._read())
        for subscription in self.subscriptions:
            subscription.tell(reading)

        interval = earliest(*(each.rule.poll_interval() for each in self.subscriptions))
        if interval is not None:
            return began + interval
        if isinstance(reading, Unavailable):
            return clock.now() + RETRY_INTERVAL
        return None if reading.valid_for is None else clock.now() + reading.valid_for

    async def _read(self) -> Reading:
        timeout = max(each.rule.read_timeout() for each in self.subscriptions)
        try:
            self._signal = self._signal or self._rule.open(self._context)
            async with asyncio.timeout(timeout):
                reading = await self._signal.read()
        except TimeoutError:
            return Unavailable(f"no answer within {duration(timeout)}")
        except Exception as error:
            return Unavailable(describe(error))
        if isinstance(reading, Unavailable) or 0 <= reading.value < math.inf:
            return reading
        return Unavailable(f"it read {number(reading.value)}, which is no amount of work")

    def _redacted(self, reading: Reading) -> Reading:
        if isinstance(reading, Unavailable):
            return reading if reading is UNREAD else Unavailable(self._redact(reading.cause))
        return replace(reading, note=self._redact(reading.note)) if reading.note else reading
