"""Reading signals. A team's rules that would read the same thing share one reader."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from ebbtide.control.confined import ConfinedCredentials
from ebbtide.control.credentials import CredentialCache
from ebbtide.model.errors import describe
from ebbtide.model.reading import UNREAD, Reading, Unavailable, Value
from ebbtide.model.settings import FrozenDict
from ebbtide.model.signal import (
    DerivedRule,
    Event,
    Events,
    PoolWorkers,
    Signal,
    SignalContext,
    SignalRule,
)
from ebbtide.model.team import qualified
from ebbtide.scaling.derive import enough, with_derived
from ebbtide.scaling.queues.traffic import Traffic
from ebbtide.support.pacing import paced
from ebbtide.support.secrets import Redactor
from ebbtide.support.text import duration, number, plural
from ebbtide.support.waker import Waker, earliest

log = logging.getLogger(__name__)

RETRY_INTERVAL = 5.0
"""The wait after a failed read of a signal that is not polled."""
NOTIFY_BATCH = 25
"""How many subscribers are notified before the event loop gets a turn. There may be thousands."""


@dataclass(eq=False, slots=True)
class Subscription:
    pool: str
    rule: SignalRule
    changed: Callable[[], None]
    reading: Reading = UNREAD
    enough: float = math.inf
    finished: int = 0
    """The workers that have finished their work and exited since the last read."""
    follower: Callable[[str, Reading], None] | None = None
    """Takes the rule's name and every reading, with its flow."""
    has_workers: Callable[[], bool] = lambda: False

    def remaining(self) -> Reading:
        """The reading without the work of the `finished` workers, so that it starts no new ones."""
        reading, target = self.reading, self.finished and self.rule.per_worker()
        if not (target and isinstance(reading, Value) and reading.value):
            return reading
        left = max(Fraction(repr(reading.value)) - self.finished * target, Fraction(0))
        note = f"it leaves out the share of {plural(self.finished, 'worker')} that finished"
        return Value(float(left), f"{note} since it was read")

    def notify(self, reading: Reading) -> None:
        before, self.reading = self.reading, reading
        finished, self.finished = self.finished, 0
        if self.follower:
            self.follower(self.rule.name, reading)
        if reading == before and not finished:
            return
        # Log once for each outage, since the cause may differ with every read.
        failed_before = isinstance(before, Unavailable) and before is not UNREAD
        about = {"pool": self.pool}
        if isinstance(reading, Unavailable) and reading is not UNREAD and not failed_before:
            log.warning("rule %s is unavailable: %s", self.rule.name, reading.cause, extra=about)
        elif failed_before and not isinstance(reading, Unavailable):
            log.info("rule %s can be read again", self.rule.name, extra=about)
        self.changed()


def note_finished(subscriptions: Sequence[Subscription]) -> None:
    """Counts a finished worker against each reading that a later poll will bring up to date."""
    polled = [s for s in subscriptions if s.rule.poll_interval() and not s.rule.reads_workers]
    derived = [s for s in subscriptions if polled and isinstance(s.rule, DerivedRule)]
    for subscription in polled + derived:
        subscription.finished += 1


class Readings:
    """Owns one reader for each distinct source, and the subscriptions to it."""

    def __init__(
        self, context: SignalContext, redact: Redactor, credentials: CredentialCache
    ) -> None:
        self._context = context
        self.redact = redact
        self.credentials = credentials
        self._readers: dict[Hashable, _Reader] = {}
        self._sources: dict[Subscription, Hashable] = {}
        self._confined: dict[str, Readings] = {}

    def confined_to(self, namespace: str) -> "Readings":
        """A namespace's own readers. Sharing the file's would give resources its rights."""
        if namespace not in self._confined:
            # If others' secrets were hidden in a team's output, it could test guesses at them.
            context, redact = self._context, Redactor(tells=self.redact)
            credentials = ConfinedCredentials(context.clock, context.shared, redact, namespace)
            self._confined[namespace] = Readings(context, redact, credentials)
        return self._confined[namespace]

    def subscribe_all(
        self,
        pool: str,
        rules: Sequence[SignalRule],
        changed: Callable[[], None],
        maximum: int,
        pool_workers: Callable[[], PoolWorkers] | None = None,
        *,
        team: str | None = None,
        followers: Mapping[str, Callable[[str, Reading], None]] = FrozenDict(),
        has_workers: Callable[[], bool] = lambda: False,
    ) -> list[Subscription]:
        """`maximum` is the highest count that the rules could ever bring about.

        `followers` has the `Subscription.follower` of some of the rules, by their names.
        """

        def derive_and_notify() -> None:
            known = with_derived(rules, {each.rule.name: each.reading for each in read})
            for each in derived:
                each.notify(known[each.rule.name])
                # A formula is only as fresh as the oldest reading beside it.
                each.finished = max((other.finished for other in read), default=0)
            changed()

        notify = derive_and_notify if any(isinstance(r, DerivedRule) for r in rules) else changed
        every = [
            Subscription(pool, rule, changed, enough=enough(rule, rules, maximum)) for rule in rules
        ]
        derived = [each for each in every if isinstance(each.rule, DerivedRule)]
        read = [each for each in every if each not in derived]
        for subscription in read:
            subscription.changed, subscription.has_workers = notify, has_workers
            subscription.follower = followers.get(subscription.rule.name)
            workers = pool_workers if subscription.rule.reads_workers else None
            self._subscribe(subscription, workers, team)
        if derived:
            notify()
        return every

    async def read_once(self, rule: SignalRule) -> Reading:
        reader = _Reader(rule, self._context, self.redact, self.credentials)
        try:
            return await reader.read(rule.read_timeout())
        finally:
            await reader.close()

    async def unsubscribe(self, subscription: Subscription) -> None:
        if (source := self._sources.pop(subscription, None)) is None:
            return
        reader = self._readers[source]
        reader.remove(subscription)
        if not reader.subscriptions:
            del self._readers[source]
            await reader.close()

    def _subscribe(
        self,
        subscription: Subscription,
        pool_workers: Callable[[], PoolWorkers] | None,
        team: str | None,
    ) -> None:
        rule = subscription.rule
        self._sources[subscription] = source = rule.source(), pool_workers, team
        if source not in self._readers:
            events = _TeamEvents(self._context.events, team)
            context = replace(self._context, pool_workers=pool_workers, events=events)
            self._readers[source] = _Reader(rule, context, self.redact, self.credentials)
        self._readers[source].add(subscription)


@dataclass(frozen=True, slots=True)
class _TeamEvents:
    """The events as one team's signals see them."""

    events: Events
    team: str | None

    def listen(
        self, name: str, ttl: float | None, changed: Callable[[], None]
    ) -> Callable[[], None]:
        return self.events.listen(qualified(self.team, name), ttl, changed)

    def latest(self, name: str) -> Event | None:
        return self.events.latest(qualified(self.team, name))


def _timing(rule: SignalRule) -> tuple[float, float | None]:
    return rule.read_timeout(), rule.poll_interval()


class _Reader:
    """Owns one signal, its last reading, and the timer for its next read."""

    def __init__(
        self,
        rule: SignalRule,
        context: SignalContext,
        redact: Redactor,
        credentials: CredentialCache,
    ) -> None:
        self._credentials = credentials
        self.subscriptions: set[Subscription] = set()
        self._timings: Counter[tuple[float, float | None]] = Counter()
        self._enoughs: Counter[float] = Counter()
        self._rule = rule
        self._redact = redact
        self._reading: Reading = UNREAD
        self._waker = Waker(context.clock, self._step)
        self._traffic = Traffic()
        self._context = replace(
            context, changed=self._waker.wake, enough=self._enough, wants_flow=self._wants_flow
        )
        self._signal: Signal | None = None
        try:
            self._signal = credentials.signal(rule, self._context)
        except Exception:  # The first read opens the signal again, and reports the failure.
            self._signal = None

    def add(self, subscription: Subscription) -> None:
        timing = _timing(subscription.rule)
        needs_more = timing not in self._timings or subscription.enough not in self._enoughs
        self.subscriptions.add(subscription)
        self._timings += Counter([timing])
        self._enoughs[subscription.enough] += 1
        subscription.reading = self._reading
        # Each read notifies every subscriber, so a read for each new one would be quadratic.
        if needs_more or len(self.subscriptions) <= NOTIFY_BATCH:
            self._waker.wake()

    def remove(self, subscription: Subscription) -> None:
        self.subscriptions.remove(subscription)
        self._timings -= Counter([_timing(subscription.rule)])
        self._enoughs[subscription.enough] -= 1
        if not self._enoughs[subscription.enough]:
            del self._enoughs[subscription.enough]

    async def close(self) -> None:
        await self._waker.close()
        try:
            if self._signal:
                await asyncio.wait_for(self._signal.close(), self._rule.read_timeout())
        except Exception as error:
            log.warning("cannot close rule %s: %s", self._rule.name, describe(error))

    async def read(self, timeout: float) -> Reading:
        return self._redacted(await self._read(timeout))

    def _enough(self) -> float:
        return max(self._enoughs, default=math.inf)

    def _wants_flow(self) -> bool:
        """The counters of an empty queue show whether a pool's workers are only keeping up."""
        is_empty = self._traffic.is_empty
        return any(s.follower or (is_empty and s.has_workers()) for s in self.subscriptions)

    async def _step(self) -> float | None:
        clock = self._context.clock
        began = clock.now()
        if not self.subscriptions:  # The signal pushed a change, but has no subscriber.
            return None
        reading = await self.read(max(timeout for timeout, _ in self._timings))
        self._reading = reading = self._traffic.marked(reading, clock.now())
        async for subscription in paced(self.subscriptions, NOTIFY_BATCH):
            if subscription in self.subscriptions:
                subscription.notify(reading)

        interval = earliest(*(interval for _, interval in self._timings))
        if interval is not None:
            return began + interval
        if isinstance(reading, Unavailable):
            return clock.now() + RETRY_INTERVAL
        return None if reading.valid_for is None else clock.now() + reading.valid_for

    async def _read(self, timeout: float) -> Reading:
        try:
            self._signal = self._signal or self._credentials.signal(self._rule, self._context)
            async with asyncio.timeout(timeout):
                reading = await self._signal.read()
        except TimeoutError:
            return Unavailable(f"no answer within {duration(timeout)}")
        except Exception as error:
            return Unavailable(describe(error))
        if isinstance(reading, Unavailable) or 0 <= reading.value < math.inf:
            return reading
        return Unavailable(f"it read {number(reading.value)}, but must be finite and not negative")

    def _redacted(self, reading: Reading) -> Reading:
        if isinstance(reading, Unavailable):
            return reading if reading is UNREAD else Unavailable(self._redact(reading.cause))
        if isinstance(reading.flow, Unavailable):
            reading = replace(reading, flow=Unavailable(self._redact(reading.flow.cause)))
        return replace(reading, note=self._redact(reading.note)) if reading.note else reading
