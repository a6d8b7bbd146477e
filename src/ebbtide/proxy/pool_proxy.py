"""One pool's proxy: it admits requests, measures them, and reports."""

import asyncio
import contextlib
import logging
import math
from collections import Counter
from collections.abc import Callable
from typing import cast

from ebbtide.listening.limits import allow_more_descriptors
from ebbtide.model.clock import Clock
from ebbtide.proxy.balancer import Balancer
from ebbtide.proxy.binding import Binding, OwnBinding
from ebbtide.proxy.exchange import Exchange
from ebbtide.proxy.messages import ProxyAssignment, ProxyReport, RefusalCause
from ebbtide.proxy.meter import TICK, RequestMeter
from ebbtide.proxy.port import Port
from ebbtide.proxy.recorder import Recorder
from ebbtide.proxy.settings import ProxySettings, Uncounted
from ebbtide.proxy.target import Target
from ebbtide.support.text import duration

log = logging.getLogger(__name__)

KEEP_ALIVE = 0.5
"""How long an idle connection to a worker is kept: less than servers do, so that we close first."""
OVERDUE_AFTER = 60.0
"""A worker that is still on a request this long after its client left is reported."""
CLOSE_TIMEOUT = 30.0
"""How long the requests of a removed pool are given to finish."""
_URGENT_INTERVAL = 0.02
_FAILURE_LOG_INTERVAL = 10.0
_STOPPING = "the service is stopping"
FAILING_START_TIMEOUT = 5.0
"""How long a request waits while workers fail to start, in case the next one does not."""


class PoolProxy:
    """Owns a service's place on a port, and its requests, also those whose clients have left."""

    def __init__(
        self,
        pool: str,
        clock: Clock,
        reported: Callable[[], None],
        binding: Binding | None = None,
    ) -> None:
        """`reported` is called when there is something new for `take_report`."""
        allow_more_descriptors()
        self._loop = asyncio.get_running_loop()
        self.now = self._loop.time
        self.settings = ProxySettings()
        self.name = pool
        self.binding = binding or OwnBinding()
        self.port: Port
        self.is_closing = False
        self.recorder = Recorder(self.now, clock.wall)
        self._clock = clock
        self._is_on_port = False
        self._reported = reported
        self._balancer = Balancer(self.report_soon)
        self._meter = RequestMeter(self.now())
        self._orphaned: dict[Exchange, float] = {}
        """The requests whose clients have left, with the time at which each did."""
        self._is_closed = False
        self._version = 0
        self._expect_workers = True
        self._failure: str | None = None
        self._last = ProxyReport()
        self._reported_at = self._failure_logged_at = -_FAILURE_LOG_INTERVAL
        self._urgent: asyncio.TimerHandle | None = None
        self._ticker: asyncio.TimerHandle | None = None
        self._has_ended = asyncio.Event()

    @property
    def is_serving(self) -> bool:
        return self._is_on_port and self.port.url(self) is not None

    @property
    def is_leaving(self) -> bool:
        return not self._expect_workers

    @property
    def awaits_workers(self) -> bool:
        """Whether a request keeps its slot after its client has left, until the worker is done."""
        return not (self.settings.cancel_on_disconnect or self._is_closed)

    async def listen(self, settings: ProxySettings) -> None:
        self.settings = settings
        self._balancer.round_robin = settings.balance == "round_robin"
        if self.is_closing:
            return
        before = self.port if self._is_on_port else None
        self.port, self._is_on_port = Port.find(self, self._clock, before), True
        if before and before is not self.port:
            await before.leave(self)  # The old socket may block the new one.
        await self.port.join(self)

    def assign(self, assignment: ProxyAssignment) -> None:
        self._version, self._failure = assignment.version, assignment.failure
        self.recorder.target_wait = assignment.target_wait or math.inf
        self._balancer.assign(assignment.workers)
        self._expect(assignment.expect_workers)
        self._loop.call_soon(self._report)

    def report(self) -> ProxyReport:
        balancer, meter = self._balancer, self._meter
        in_flight: Counter[str] = Counter()
        for target in (*balancer.targets, *balancer.leaving):
            in_flight[target.name] += target.load
        oldest = next(iter(balancer.waiting), None)
        long_ago = self.now() - OVERDUE_AFTER
        overdue = (each.target for each, since in self._orphaned.items() if since < long_ago)
        return ProxyReport.model_construct(
            version=self._version,
            slots={target.name: target.slots for target in balancer.targets},
            in_flight=dict(+in_flight),
            overdue=dict(Counter(target.name for target in overdue if target)),
            qps=meter.qps,
            concurrency=meter.concurrency,
            active=meter.active,
            running=self.recorder.running,
            tunnels=self.recorder.tunnels,
            waiting=len(balancer.waiting),
            longest_wait=self.now() - oldest.arrived_at if oldest else 0.0,
            url=self.port.url(self) if self._is_on_port else None,
            problem=self.port.problem(self) if self._is_on_port else None,
        )

    def take_report(self) -> ProxyReport:
        """The report, with the recorder's statistics, which are then reset."""
        report = self.report()
        if self.recorder.has_stats:
            return report.model_copy(update={"news": self.recorder.take()})
        return report

    def expect_close(self) -> None:
        """Call this on all pools that are to close together, before any does. They then keep their
        routes to the end, or one would get another's last requests.
        """
        self.is_closing = True

    async def close(self, timeout: float | None, *, expect_workers: bool) -> None:
        """Takes no more requests, and waits for those that it has."""
        self.is_closing = True
        if not self._is_on_port:
            return
        closes_port = not self.port.is_needed
        try:
            self._expect(expect_workers and self._expect_workers)
            if closes_port:
                await self.port.stop(at_once=not self._expect_workers)
            else:
                await self.port.leave(self)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    if closes_port:
                        if self._expect_workers:
                            await self.port.finish_handshakes()
                        await self.port.until_empty()
                    while self._has_requests:
                        self._has_ended.clear()
                        await self._has_ended.wait()
        finally:
            self._is_closed = True
            self._cut_off_requests(closes_port)
            self._reported = lambda: None

    def admit(self, exchange: Exchange) -> None:
        exchange.start(self)
        if self._ticker is None:
            self._ticker = self._loop.call_later(TICK, self._tick)
        exchange.arrived_at = now = self.now()
        balancer = self._balancer
        uncounted = self._uncounted(exchange.path) if self.settings.uncounted else None
        if uncounted is None:
            exchange.is_counted = True
            self._meter.change(1, now)
            self.recorder.arrived(exchange)
        if not balancer.waiting and (target := balancer.take(exchange)):
            exchange.begin(target)
        elif uncounted and not balancer.targets:
            exchange.reply(uncounted.status, uncounted.body, uncounted.content_type)
        elif len(balancer.waiting) < self.settings.max_queue:
            self._queue(exchange, first=False)
        elif target := balancer.take(exchange, limit_connecting=False):
            exchange.begin(target)
        else:
            self.report_soon()
            self._refuse(exchange, "queue_full", "too many requests are waiting")

    def connected(self, target: Target) -> None:
        """Notes that an attempt to connect to the worker has ended, in success or failure."""
        target.connecting -= 1
        self._balancer.dispatch()

    def try_again(self, exchange: Exchange, *, refused: bool) -> None:
        balancer, target = self._balancer, exchange.target
        assert target
        exchange.target, exchange.failed_at = None, target
        # A worker may close an idle connection at any time, which is no failure of its own.
        if exchange.is_counted and not exchange.has_reused:
            self.recorder.attempt_failed(target.name)
        if refused:
            self.note_failure(exchange, f"{target.name} does not accept connections")
            balancer.cool(target)
        uncounted = None if exchange.is_counted else self._uncounted(exchange.path)
        is_late = refused and self.now() > exchange.arrived_at + self.settings.queue_timeout
        if not is_late and (other := balancer.take(exchange)):
            exchange.begin(other)
        elif uncounted and not balancer.targets:
            exchange.reply(uncounted.status, uncounted.body, uncounted.content_type)
        else:
            self._queue(exchange, first=True)
        balancer.release(target)

    def orphaned(self, exchange: Exchange) -> None:
        self._orphaned[exchange] = self.now()
        self.port.limit.left_behind += 1
        if exchange.is_counted and exchange.target:
            self.recorder.replied(exchange, exchange.target.name)

    def ended(self, exchange: Exchange) -> None:
        if exchange.is_orphaned:
            del self._orphaned[exchange]
            self.port.limit.left_behind -= 1
        elif exchange.is_counted:
            self.recorder.replied(exchange, exchange.target.name if exchange.target else None)
        if exchange.is_counted:
            self._meter.change(-1, now := self.now())
            self.recorder.ended(exchange, now)
        if target := exchange.target:
            self._balancer.release(target)
        else:
            self._balancer.waiting.pop(exchange, None)
        if self.is_closing:
            self._has_ended.set()

    def note_failure(self, exchange: Exchange, cause: str) -> None:
        # Never log the request's path, which may hold a secret.
        if (now := self.now()) > self._failure_logged_at + _FAILURE_LOG_INTERVAL:
            self._failure_logged_at = now
            where = f" at {exchange.target.name}" if exchange.target else ""
            log.warning("a request attempt failed%s: %s", where, cause, extra={"pool": self.name})

    def report_soon(self) -> None:
        """Reports soon, and at once after a quiet spell, since this wakes a sleeping service."""
        if self._urgent is None:
            self._urgent = self._loop.call_at(self._reported_at + _URGENT_INTERVAL, self._report)

    @property
    def _has_requests(self) -> bool:
        balancer = self._balancer
        return bool(balancer.waiting or balancer.leaving or any(t.load for t in balancer.targets))

    def _cut_off_requests(self, closes_port: bool) -> None:
        self._balancer.assign({})
        if closes_port:
            self.port.drop_clients()
        else:
            for exchange in [each for client in self.port.clients for each in client.requests()]:
                if exchange.is_started and exchange.pool is self and not exchange.is_over:
                    exchange.reply(503, f"{_STOPPING}\n")
        for exchange in list(self._orphaned):
            exchange.end()

    def _queue(self, exchange: Exchange, *, first: bool) -> None:
        timeout = self.settings.queue_timeout
        deadline = exchange.arrived_at + timeout
        cause = f"no worker was free within {duration(timeout)}"
        if not self._expect_workers and not self._balancer.targets:
            self._refuse(exchange, "stopping", _STOPPING)
        elif deadline <= self.now():
            self._refuse(exchange, "queue_timeout", cause)
        else:
            exchange.timer = self._loop.call_at(
                deadline, self._refuse, exchange, "queue_timeout", cause
            )
            self._balancer.enqueue(exchange, first=first)
            self.report_soon()

    def _expect(self, expected: bool) -> None:
        before, self._expect_workers = self._expect_workers, expected
        if expected != before and self._is_on_port:
            self.port.review_routes()
        waiting = self._balancer.waiting
        while waiting and not expected and not self._balancer.targets:
            self._refuse(cast(Exchange, next(iter(waiting))), "stopping", _STOPPING)

    def _refuse_if_workers_fail(self, now: float) -> None:
        waiting = self._balancer.waiting
        while (
            self._failure
            and waiting
            and next(iter(waiting)).arrived_at <= now - FAILING_START_TIMEOUT
        ):
            self._refuse(cast(Exchange, next(iter(waiting))), "workers_failing", self._failure)

    def _refuse(self, exchange: Exchange, cause: RefusalCause, message: str) -> None:
        if exchange.is_counted:
            self.recorder.refused(cause)
        exchange.reply(503, f"{message}\n")

    def _uncounted(self, target: bytes) -> Uncounted | None:
        path = target.partition(b"?")[0].decode("latin-1")
        for each in self.settings.uncounted:
            if path.startswith(each.path[:-1]) if each.path.endswith("*") else path == each.path:
                return each
        return None

    def _report(self) -> None:
        if self._urgent:
            self._urgent.cancel()
            self._urgent = None
        if (report := self.report()) != self._last or self.recorder.has_stats:
            self._last, self._reported_at = report, self.now()
            self._reported()

    def _tick(self) -> None:
        self._ticker, now = None, self.now()
        targets = self._balancer.targets
        is_connected = any(target.idle or target.multiplexed for target in targets)
        if is_connected or self._has_requests or not self._meter.is_at_rest:
            self._ticker = self._loop.call_later(TICK, self._tick)
        if not self._meter.is_at_rest:
            self._meter.tick(now, self.settings.qps_window)
        self._refuse_if_workers_fail(now)
        for target in targets:
            target.close_idle(now - KEEP_ALIVE)
        self.recorder.trim()
        self._report()
