"""The controller's side of a service: what the proxies report, and what they are given."""

import logging
import math
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ebbtide.kinds.history import History
from ebbtide.kinds.learning import Learning
from ebbtide.kinds.service.failures import RecentFailures
from ebbtide.kinds.service.gateway import Gateway
from ebbtide.kinds.service.metrics import RequestTotals
from ebbtide.kinds.service.protocols import Protocols
from ebbtide.kinds.service.proxy_state import ProxyState
from ebbtide.kinds.service.settings import Load, ServiceSettings
from ebbtide.kinds.service.slots import Need, share_slots
from ebbtide.kinds.service.starts import FailingStarts
from ebbtide.kinds.session import SilenceTimer
from ebbtide.model.decision import Demand
from ebbtide.model.kind import GroupSpec, KindContext, KindReport, PoolPhase, PoolSpec
from ebbtide.model.problem import ProblemType, StatusProblem
from ebbtide.model.worker import DEFAULT_GROUP, Hold, Instance, Outcomes, Worker, WorkerState
from ebbtide.proxy.messages import UNLIMITED, ProxyAssignment, ProxyReport, RequestStats, SlotGrant
from ebbtide.proxy.pool_proxy import OVERDUE_AFTER
from ebbtide.proxy.settings import ProxySettings
from ebbtide.scaling.waiting import Backlog, Goal, Tally
from ebbtide.support.text import duration, plural
from ebbtide.support.waker import Waker, earliest

log = logging.getLogger(__name__)

FORGET_AFTER = 15.0
"""A proxy that has been out of touch for this long loses its slots and its demand."""
SILENT_HOLDS = 600.0
"""How long a silent proxy's last reported requests stay holds. Workers may still run them."""
_RETURN_WITHIN = 2.0
"""How long proxies get to reconnect after a restart. Until then, their slots are unknown."""


class Service:
    """Owns the pool's proxies, and decides which slots of which workers each may use."""

    def __init__(self, context: KindContext, gateway: Gateway | None = None) -> None:
        self.closed: list[Callable[[], None]] = []
        """The callbacks to call when the pool is gone."""
        self.goal: Goal | None = None
        self.totals = RequestTotals()
        journal = context.records
        self.history = History(journal, context.clock)
        self._learning = Learning(
            journal, context.clock, "requests", lambda group: context.workers(group).values()
        )
        self._context = context
        self._gateway = gateway
        self._pool = ""
        self._settings: ServiceSettings
        self._for_proxies = ProxySettings()
        self._groups: dict[str, GroupSpec] = {}
        self._busy_since: dict[str, float] = {}
        self._proxies: dict[str, ProxyState] = {}
        # Start at random, since a proxy may still have a version from the previous controller.
        self._version = secrets.randbits(48)
        self._workers_known = False
        self._inherited: set[str] = set()
        self._inherited_until = 0.0
        self._phase = PoolPhase.RUNNING
        self._outcomes: dict[str, Outcomes] = {}
        self._starts = FailingStarts()
        self._failures = RecentFailures()
        self._charts_failures = False
        self._protocols = Protocols(journal)
        self._worker_version = ""
        self._waker = Waker(context.clock, self._assign)

    async def configure(self, spec: PoolSpec[ServiceSettings]) -> None:
        await self._protocols.load()
        if goal := spec.settings.goal(spec.template.profile):
            await self._learning.load(goal)
        self._learning.follow(DEFAULT_GROUP, goal, spec.template.revision)
        self._pool, self._settings, self.goal = spec.name, spec.settings, goal
        keys = {key: getattr(spec.settings, key) for key in ProxySettings.model_fields}
        self._for_proxies = ProxySettings.model_construct(**keys)
        self._groups = {DEFAULT_GROUP: GroupSpec(spec.template)}
        self._worker_version = spec.version
        self._follow_protocol()
        if self._gateway:
            await self._gateway.serve(spec.name, self._for_proxies, self)
        self._waker.wake()

    def groups(self) -> Mapping[str, GroupSpec]:
        return self._groups

    def demand(self, group: str, now: float) -> Demand:
        demand = self._demand_of_load(group, now)
        # A worker that fails its probe during a request is kept, but can take no other requests.
        workers = self._context.workers(group).values()
        unready = {worker.name for worker in workers if worker.state is WorkerState.STARTING}
        if not (blocked := unready & self._busy_since.keys()):
            return demand
        reports = [proxy.report for proxy in self._proxies.values()]
        others = sum(r.active - sum(r.in_flight.get(name, 0) for name in blocked) for r in reports)
        if others <= 0 or (demand.replicas or 0) > len(blocked):
            return demand
        reason = f"{demand.reason}, and {plural(len(blocked), 'worker')} can take no more"
        return replace(demand, replicas=len(blocked) + 1, reason=reason)

    def _demand_of_load(self, group: str, now: float) -> Demand:
        if not self._learning.follows(group):
            return self._settings.demand(self._load())
        reports = [proxy.report for proxy in self._proxies.values()]
        running, tunnels = sum(r.running for r in reports), sum(r.tunnels for r in reports)
        # The reports' `waiting` would include requests that do not count as demand.
        waiting = max(sum(r.active for r in reports) - running - tunnels, 0)
        longest = max(r.longest_wait for r in reports) if waiting else 0.0
        demand = self._learning.demand(group, Backlog(waiting, running, longest), now)
        if not tunnels:
            return demand
        # WebSockets keep their slots for an unknown time, so add workers for those slots.
        taken = math.ceil(tunnels / self._settings.slots(None))
        reason = f"{demand.reason}, and {plural(tunnels, 'slot')} must stay with WebSockets"
        return replace(demand, replicas=(demand.replicas or 0) + taken, reason=reason)

    def observe(self, group: str, worker: Worker) -> None:
        self._learning.observe_worker(group, worker)
        self._starts.observe(worker)
        if worker.state.has_ended:
            self._outcomes.pop(worker.name, None)
        self._waker.wake()

    def adopted(self, group: str) -> None:
        # Before adoption, an assignment would have been empty and taken the proxies' workers away.
        self._workers_known = True
        self._follow_protocol()
        self._inherited = set(self._ready())
        self._inherited_until = self._context.clock.now() + _RETURN_WITHIN
        self._waker.wake()

    def holds(self, group: str, worker: str) -> Sequence[Hold]:
        now, proxies = self._context.clock.now(), self._proxies.values()
        if count := sum(proxy.report.in_flight.get(worker, 0) for proxy in proxies):
            since = self._busy_since.get(worker, now)
            return [Hold("requests", since, f"{count} in flight", may_block=True)]
        # Only a proxy that has heard of the drain can say that no request will follow.
        is_ready = _takes_requests(self._context.workers(group).get(worker))
        if not is_ready and (late := [p for p in proxies if p.claim(worker)]):
            since = late[0].silence.since if late[0].silence else now
            detail = f"proxy {late[0].name} has yet to confirm"
            return [Hold("proxy", since, detail, assumed=True)]
        return ()

    def outcomes(self, group: str, worker: str) -> Outcomes:
        return self._outcomes.get(worker, Outcomes())

    def report(self) -> KindReport:
        load, proxies = self._load(), self._proxies.values()
        gateway = self._gateway if self._gateway and self._gateway.serves else None
        urls = [gateway.url(self._pool) if gateway else None, *(p.report.url for p in proxies)]
        details = {
            "url": next(filter(None, urls), None),
            "qps": load.qps,
            **self._failures.rates(self._context.clock.now()),
            "in_flight": sum(sum(proxy.report.in_flight.values()) for proxy in proxies),
            "waiting": load.waiting,
            "longest_wait": round(max((p.report.longest_wait for p in proxies), default=0), 3),
            "proxies": sum(proxy.send is not None for proxy in proxies),
            **(self._learning.details() if self._settings.target_wait else {}),
        }
        return KindReport(details, list(dict.fromkeys(self._problems(gateway))))

    def _problems(self, gateway: Gateway | None) -> Iterator[StatusProblem]:
        now, proxies = self._context.clock.now(), self._proxies.values()
        texts = gateway.problems(self._pool) if gateway else []
        texts = texts or [proxy.report.problem for proxy in proxies if proxy.report.problem]
        texts += [f"proxy {proxy.name} is out of touch" for proxy in proxies if proxy.silence]
        if not (proxies or gateway) and now > self._inherited_until > 0:
            texts.append("no proxy is connected; run 'ebbtide proxy', or set the chart's proxy")
        yield from (StatusProblem(ProblemType.PROXY, text) for text in texts)
        overdue = sum((Counter(proxy.report.overdue) for proxy in proxies), Counter[str]())
        for worker, count in overdue.items():
            yield StatusProblem(
                ProblemType.WORKER,
                f"{worker} has not finished {plural(count, 'request')} that nobody has waited for "
                f"in {duration(OVERDUE_AFTER)}; if it is stuck, end it with "
                "'ebbtide drain --force'",
            )
        yield from self._failures.problems(now)

    def expect(self, phase: PoolPhase) -> None:
        self._phase = phase
        self._waker.wake()

    async def close(self) -> None:
        await self._waker.close()
        for notify in self.closed:
            notify()
        if self._gateway:
            has_workers = bool(self._context.workers(DEFAULT_GROUP))
            has_ended = self._phase is not PoolPhase.RUNNING and not has_workers
            await self._gateway.release(self._pool, has_ended=has_ended, has_workers=has_workers)
        self._learning.close()
        self.history.write()

    def join(
        self,
        name: str,
        send: Callable[[ProxyAssignment], None],
        report: ProxyReport,
        *,
        is_own: bool = False,
    ) -> ProxyState:
        """Adds a proxy. One that reconnects replaces its earlier record."""
        before = self._proxies.get(name)
        self._proxies[name] = proxy = ProxyState(name, send, is_own=is_own)
        self._log(proxy, "is back" if before else "has joined")
        # The first report covers all the time that the proxy was away. Keep it from the wait
        # policy, which would take it for a burst.
        if report.news:
            self._record(report.news)
        self.on_report(proxy, report.model_copy(update={"news": None}))
        return proxy

    def on_report(self, proxy: ProxyState, report: ProxyReport) -> None:
        proxy.report, now = report, self._context.clock.now()
        if report.news:
            self._record(report.news)
            self._learning.observe(DEFAULT_GROUP, _tally(report.news))
        busy = {worker for each in self._proxies.values() for worker in each.report.in_flight}
        self._busy_since = {worker: self._busy_since.get(worker, now) for worker in busy}
        self._changed()

    def leave(self, proxy: ProxyState, *, for_good: bool, silently: bool = False) -> None:
        if self._proxies.get(proxy.name) is proxy:
            proxy.send, proxy.silence = None, SilenceTimer(self._context.clock.now())
            proxy.fell_silent = silently
            if for_good:
                del self._proxies[proxy.name]
            self._log(proxy, "has left" if for_good else "is out of touch")
            self._changed()

    def on_proxy_died(self, proxy: ProxyState) -> None:
        """Frees a dead proxy's slots. Requests that workers may still be running stay holds."""
        in_flight = {} if self._settings.cancel_on_disconnect else proxy.report.in_flight
        proxy.sent, proxy.report = None, ProxyReport(in_flight=in_flight)
        self.leave(proxy, for_good=not in_flight)

    def _log(self, proxy: ProxyState, change: str) -> None:
        if not proxy.is_own:
            log.info("proxy %s %s", proxy.name, change, extra={"pool": self._pool})

    def _record(self, stats: RequestStats) -> None:
        self.history.add(stats.history())
        self.totals.add(stats)
        self._failures.add(stats, self._context.clock.now())
        for worker in stats.outcomes.keys() & self._context.workers(DEFAULT_GROUP).keys():
            (good, failed), before = stats.outcomes[worker], self.outcomes(DEFAULT_GROUP, worker)
            self._outcomes[worker] = Outcomes(before.good + good, before.failed + failed)

    def _follow_protocol(self) -> None:
        if self._workers_known:
            workers = self._context.workers(DEFAULT_GROUP).values()
            self._protocols.follow(self._worker_version, self._settings.protocol, workers)

    def _changed(self) -> None:
        self._context.changed(DEFAULT_GROUP)
        self._waker.wake()

    def _ready(self) -> dict[str, Instance]:
        workers = self._context.workers(DEFAULT_GROUP).values()
        return {worker.name: worker.instance for worker in workers if _takes_requests(worker)}

    def _load(self) -> Load:
        reports = [proxy.report for proxy in self._proxies.values()]
        return Load(
            qps=round(sum(report.qps for report in reports), 6),
            concurrency=round(sum(report.concurrency for report in reports), 6),
            active=sum(report.active for report in reports),
            waiting=sum(report.waiting for report in reports),
        )

    async def _assign(self) -> float | None:
        now = self._context.clock.now()
        for proxy in list(self._proxies.values()):
            if proxy.silence and proxy.silence.due_at(_timeout(proxy), now) <= now:
                self._write_off(proxy)
        ready = self._ready()
        present = [proxy for proxy in self._proxies.values() if proxy.send]
        for proxy, share in zip(present, self._shares(present, list(ready)), strict=True):
            # Send one assignment at a time, so that the last two bound what the proxy may be doing.
            if self._workers_known and proxy.is_up_to_date:
                self._give(proxy, share, ready)
        times = [p.silence.due_at(_timeout(p), now) for p in self._proxies.values() if p.silence]
        times += [self._inherited_until, rates_end_at := self._failures.rates_end_at()]
        # No report says that failures have ended, and the charts are sampled only on a change.
        if self._charts_failures and now >= rates_end_at:
            self._context.changed(DEFAULT_GROUP)
        self._charts_failures = now < rates_end_at
        return earliest(*(time for time in times if time > now))

    def _write_off(self, proxy: ProxyState) -> None:
        # A proxy's death closes its connections, which stops only a server that cancels on that.
        may_go_on = proxy.fell_silent or not self._settings.cancel_on_disconnect
        if may_go_on and proxy.report.in_flight and not proxy.only_holds:
            proxy.only_holds, proxy.sent = True, None
            self.on_report(proxy, ProxyReport(in_flight=proxy.report.in_flight))
        else:
            self.leave(proxy, for_good=True)

    def _shares(self, proxies: Sequence[ProxyState], workers: list[str]) -> list[dict[str, int]]:
        if (limit := self._settings.concurrency) is None:
            return [dict.fromkeys(workers, UNLIMITED) for _ in proxies]
        needs = [Need(r.active, r.longest_wait, r.in_flight) for r in (p.report for p in proxies)]
        return share_slots(workers, limit, needs)

    def _give(
        self, proxy: ProxyState, share: Mapping[str, int], ready: Mapping[str, Instance]
    ) -> None:
        workers = {}
        is_early = self._context.clock.now() < self._inherited_until and not proxy.is_own
        unsure = self._inherited if is_early else set()
        for name, slots in share.items():
            if (limit := self._settings.concurrency) is not None:
                # A slot moves only once the proxy that had it has let go.
                others = (p for p in self._proxies.values() if p is not proxy and not p.only_holds)
                slots = max(0, min(slots, limit - sum(other.claim(name) for other in others)))
                if name in unsure:
                    slots = min(slots, proxy.claim(name))
            instance = ready[name]
            workers[name] = SlotGrant(
                host=instance.host,
                port=instance.port,
                slots=slots,
                protocol=self._protocols.of(instance),
            )
        terms: dict[str, Any] = {
            "settings": self._for_proxies,
            "workers": workers,
            "expect_workers": self._phase is PoolPhase.RUNNING,
            "failure": None if ready else self._starts.cause(self._context),
            "target_wait": self._settings.target_wait,
        }
        if proxy.sent and all(getattr(proxy.sent, key) == terms[key] for key in terms):
            return
        self._version += 1
        proxy.sent = ProxyAssignment(version=self._version, **terms)
        assert proxy.send
        proxy.send(proxy.sent)


def _tally(stats: RequestStats) -> Tally:
    seconds = stats.history()
    return Tally(
        arrived=sum(each.arrived for each in seconds),
        started=stats.started,
        late=stats.late,
        finished=sum(each.finished for each in seconds),
        work=sum(each.work for each in seconds),
        work_squared=stats.work_squared,
    )


def _takes_requests(worker: Worker | None) -> bool:
    if worker is None or worker.state is not WorkerState.READY:
        return False
    return bool(worker.instance.host and worker.instance.port)


def _timeout(proxy: ProxyState) -> float:
    return SILENT_HOLDS if proxy.only_holds else FORGET_AFTER
