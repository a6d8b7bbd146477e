"""The workers of one group on a cluster."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from ebbtide.api.launchers import LauncherOrders, LauncherReport
from ebbtide.backends.processes.logs import LAST_LINES
from ebbtide.backends.remote.cluster import RemoteCluster
from ebbtide.backends.remote.scheduler import AllocationPhase, RemoteSettings
from ebbtide.backends.remote.submitter import Submitter
from ebbtide.backends.remote.worker import RemoteWorker
from ebbtide.model.address import Connection
from ebbtide.model.backend import Completed, FleetView, LogChunk, Orders, Traits
from ebbtide.model.errors import EbbtideError, NotFound
from ebbtide.model.probe import ReadinessProbe
from ebbtide.model.settings import Command
from ebbtide.model.template import Shape, Template
from ebbtide.model.worker import Exit, GroupId, Instance, LongestWork
from ebbtide.probes import readiness
from ebbtide.support.tasks import BackgroundTasks

BATCH = 50
"""The most workers to submit before the loop gets another look at the demand."""
_LOG_TIMEOUT = 2.0


def work_key(group: GroupId) -> str:
    return f"work/{group.pool}/{group.name}"


class RemoteFleet:
    """Owns a group's workers, the tasks that probe them, and their unreported exits."""

    def __init__(
        self,
        cluster: RemoteCluster,
        group: GroupId,
        settings: RemoteSettings,
        template: Template,
        changed: Callable[[], None],
        longest_work: LongestWork | None,
    ) -> None:
        self._cluster = cluster
        self._context = cluster.context
        self._group = group
        self._changed = changed
        self._submitter = Submitter(cluster, group, settings, template)
        self._workers: dict[str, RemoteWorker] = {}
        self._instances: dict[str, Instance] = {}
        self._ended: list[tuple[Instance, Exit]] = []
        self._tasks = BackgroundTasks()
        self._busy: frozenset[str] = frozenset()
        self._is_short = False
        self._last_state: object = None
        self._heard_again_at = -math.inf
        self._longest_work = longest_work

    @property
    def traits(self) -> Traits:
        is_ordinal = self._submitter.template.shape is Shape.ORDINAL
        return Traits(removes_highest_ordinal=is_ordinal, signals_once=True)

    @property
    def survey_interval(self) -> float:
        return self._submitter.settings.survey_interval()

    def adopt(self, worker: RemoteWorker) -> None:
        # An older version's probe is no longer known, and the new one might not suit it.
        if worker.record.revision == self._submitter.revision:
            worker.template = self._submitter.template
        if worker.probing:  # The pool has failed to open once, and its first fleet is not used.
            worker.probing.cancel()
        worker.probing, worker.verdict = None, readiness.Verdict()
        self._add(worker)
        if not worker.record.unready:
            self._probe(worker)
        self._update_instance(worker)

    def configure(self, settings: RemoteSettings, template: Template) -> None:
        before = self._submitter
        if (settings, template) != (before.settings, before.template):
            self._submitter = Submitter(self._cluster, self._group, settings, template)
        # An older version's workers keep their own stop signal, which may be another program's.
        for worker in self._workers.values():
            record = worker.record
            is_current = record.revision == self._submitter.revision
            if is_current and record.stop_signal != template.stop_signal:
                record.stop_signal = template.stop_signal
                self._cluster.save(worker)

    def observe(self) -> FleetView:
        cluster, ended = self._cluster, list[tuple[Instance, Exit]]()
        if cluster.has_surveyed:
            ended, self._ended = self._ended, []
        # Launchers keep the view true while the scheduler is down, so it stays synced.
        return FleetView(
            instances=list(self._instances.values()),
            revision=self._submitter.revision,
            new_exits=ended,
            synced=cluster.has_surveyed,
            problems=[each] if (each := cluster.outage or self._submitter.obstacle) else [],
            refused_hold_at=self._heard_again_at,
            longest_work=self._longest_work,
        )

    async def apply(self, orders: Orders) -> None:
        self._busy = orders.busy
        self._remember(orders.longest_work)
        for name in (orders.stop | orders.kill) & self._workers.keys():
            self._stop(self._workers[name], kill=name in orders.kill)
        # An exit that the loop has not seen yet may call for a back-off, not a replacement.
        unseen = [*self._instances.values(), *(instance for instance, _ in self._ended)]
        missing = orders.size - sum(not instance.stopping for instance in unseen)
        self._is_short, submitter = missing > 0, self._submitter
        if not self._is_short:
            submitter.obstacle = None
        # Allocations that are on their way out still count, or the queue would show too many.
        elif (room := missing - self._cluster.lingering(self._group)) > 0:
            if submitter.must_wait:
                return
            try:
                count, others = min(room, BATCH), list(self._workers.values())
                await submitter.submit(count, others, self._add, self._drop)
            finally:
                self._update_instances()
        self._notify_if_changed()

    async def on_report(self, worker: str, report: LauncherReport) -> LauncherOrders:
        known = self._workers.get(worker)
        if known is None or known.record.launcher not in (None, report.session):
            return LauncherOrders(leave=True)
        was_silent = known.is_silent
        if not known.link.take(report):
            return LauncherOrders()
        if was_silent:
            self._heard_again_at = self._context.clock.now()
        known.silent_since = self._context.clock.now()
        if report.is_signalled and not known.record.signalled:
            known.record.signalled = True
            self._cluster.save(known)
        if report.exit_code is not None:
            self.finish(known, Exit(report.exit_code))
        elif report.has_started:
            self._probe(known)
            self._update_instance(known)
            return await known.link.orders(report)
        else:
            return await self._admit(known, report)
        return LauncherOrders()

    def finish(self, worker: RemoteWorker, exit: Exit) -> None:
        """Removes a worker that has ended, and reports its exit to the loop."""
        instance = replace(
            worker.instance(), holds=(), ended_at=worker.ended_at(self._context.clock)
        )
        if self._workers.pop(instance.name, None) is None:
            return
        if worker.probing:
            worker.probing.cancel()
        has_gone = (
            worker.allocation is not None and worker.allocation.phase is AllocationPhase.ENDED
        )
        self._cluster.forget(worker, may_linger=not has_gone)
        if instance.stopping or (exit.code == 0 and instance.ready):
            self._report(instance, exit)
        else:
            self._instances[instance.name] = instance
            self._tasks.start(self._report_with_output(instance, exit))

    def refresh(self) -> None:
        """Brings the instances up to date after a survey."""
        self._update_instances()
        self._notify_if_changed()
        if self._is_short:
            self._changed()

    def owner(self, hostname: str | None, pid: int) -> str | None:
        for name, worker in self._workers.items():
            report = worker.link.report
            if report and report.hostname == hostname and pid in report.pids:
                return name
        return None

    async def owners(self, connections: Collection[Connection]) -> Mapping[Connection, str]:
        reports = ((name, worker.link.report) for name, worker in self._workers.items())
        names = {address: name for name, report in reports if report for address in report.sockets}
        return {each: names[each.client] for each in connections if each.client in names}

    async def execute(self, worker: str, command: Command, timeout: float) -> Completed:
        if (known := self._workers.get(worker)) is None or not known.is_admitted:
            raise NotFound(f"{worker} is not running")
        return await known.link.execute(command, timeout)

    async def logs(self, worker: str, lines: int, cursor: str | None) -> LogChunk:
        settings = self._submitter.settings
        try:
            return await self._cluster.scheduler.logs(settings, self._group, worker, lines, cursor)
        except NotFound:
            if worker in self._workers and not self._workers[worker].is_admitted:
                return LogChunk("", "0")
            raise

    async def release(self) -> None:
        await self.close()
        if self._cluster.fleets.get(self._group) is self:
            del self._cluster.fleets[self._group]
        if self._longest_work and not self._context.dry_run:
            await self._context.records.delete([work_key(self._group)])

    async def close(self) -> None:
        await self._tasks.close()

    def _add(self, worker: RemoteWorker) -> None:
        self._workers[worker.record.name] = self._cluster.workers[worker.record.name] = worker
        worker.link.fell_silent = lambda: self._on_silence(worker)

    def _on_silence(self, worker: RemoteWorker) -> None:
        self._update_instance(worker)
        # While a launcher is in touch, surveys neither cancel it nor believe an end without an exit
        # code. Survey again now, or a dead worker would count until the next regular survey.
        self._cluster.survey_soon()

    def _drop(self, worker: RemoteWorker) -> None:
        """Forgets a worker that was never submitted."""
        if self._workers.pop(worker.record.name, None):
            self._instances.pop(worker.record.name, None)
            self._cluster.forget(worker, may_linger=False)

    async def _admit(self, worker: RemoteWorker, report: LauncherReport) -> LauncherOrders:
        record = worker.record
        record.launcher, record.host, record.port = report.session, str(report.host), report.port
        record.admitted_at = self._context.clock.now()
        self._update_instance(worker)
        self._cluster.survey_soon()  # The survey gives its node and its time limit.
        # Save the address before the worker runs, or a restart would take it for a queued one.
        await self._cluster.save(worker)
        return LauncherOrders(leave=worker.is_stopping)

    def _stop(self, worker: RemoteWorker, *, kill: bool) -> None:
        if not worker.is_admitted:
            # Without its token, a launcher that is just starting will run no worker.
            worker.record.signalled = True
            self.finish(worker, Exit(None))
            return
        if not worker.is_stopping:
            worker.link.stop(worker.record.stop_signal)
        if kill:
            worker.link.kill()  # Repeat the order, since a link drops it when it loses touch.
        if kill and not worker.is_to_be_killed:
            worker.is_to_be_killed = True
            self._cluster.survey_soon()  # The scheduler ends a worker whose launcher is silent.
        self._update_instance(worker)

    def _remember(self, work: LongestWork | None) -> None:
        """Stores the figure only when it has changed by a tenth, since it may grow at each step."""
        stored = self._longest_work or LongestWork()
        if work and abs(work.seconds - stored.seconds) > max(stored.seconds / 10, 1):
            self._longest_work = work
            self._context.records.save({work_key(self._group): list(work)})

    def _update_instance(self, worker: RemoteWorker) -> None:
        name = worker.record.name
        is_hidden = worker.submitted_by == math.inf and not worker.is_admitted
        if name in self._workers and not is_hidden:
            before, self._instances[name] = self._instances.get(name), worker.instance()
            if before != self._instances[name]:
                self._changed()

    def _update_instances(self) -> None:
        for worker in self._workers.values():
            self._update_instance(worker)

    def _notify_if_changed(self) -> None:
        state = self._cluster.has_surveyed, self._cluster.outage, self._submitter.obstacle
        if state != self._last_state:
            self._last_state = state
            self._changed()

    def _report(self, instance: Instance, exit: Exit) -> None:
        self._instances.pop(instance.name, None)
        self._ended.append((instance, exit))
        self._changed()

    async def _report_with_output(self, instance: Instance, exit: Exit) -> None:
        output = ""
        with contextlib.suppress(EbbtideError, TimeoutError):
            chunk = await asyncio.wait_for(self.logs(instance.name, LAST_LINES, None), _LOG_TIMEOUT)
            output = chunk.text[-2000:].rstrip()
        self._report(instance, replace(exit, output="\n".join(filter(None, (output, exit.output)))))

    def _probe(self, worker: RemoteWorker) -> None:
        """Begins to follow the readiness of a worker that has started."""
        if worker.probing or worker.verdict != readiness.Verdict():
            return
        if worker.template and (probe := worker.template.readiness_probe):
            worker.probing = self._tasks.start(self._follow_readiness(worker, probe))
        elif worker.template or not worker.record.unready:
            self._judge(worker, readiness.Verdict(ready=True))
        else:
            unhealthy = "it was not ready when the last controller ended, and is out of date"
            self._judge(worker, readiness.Verdict(unhealthy=unhealthy))

    async def _follow_readiness(self, worker: RemoteWorker, probe: ReadinessProbe) -> None:
        await readiness.follow(
            probe,
            check=lambda: readiness.check_once(probe, worker.instance(), self),
            report=lambda verdict: self._judge(worker, verdict),
            busy=lambda: worker.record.name in self._busy,
        )

    def _judge(self, worker: RemoteWorker, verdict: readiness.Verdict) -> None:
        worker.verdict = verdict
        self._update_instance(worker)
        if worker.record.unready == verdict.ready and not self._context.dry_run:
            worker.record.unready = not verdict.ready
            self._cluster.save(worker)
