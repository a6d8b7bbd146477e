"""Bugs to plant in the real code, which show that each invariant can fail."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

from sqlalchemy.exc import OperationalError

from ebbtide.backends.kubernetes.guard.removals import Removals
from ebbtide.backends.kubernetes.steering import Steering
from ebbtide.control.allocator import Allocator
from ebbtide.control.declared import DeclaredHolds
from ebbtide.control.group import Group
from ebbtide.control.poller import Poller
from ebbtide.control.updates import Updates
from ebbtide.kinds.dask.processes import Processes
from ebbtide.kinds.jobs import outcomes
from ebbtide.kinds.service.kind import Service
from ebbtide.kinds.shards.membership import Member
from ebbtide.kinds.shards.ownership import Ownership
from ebbtide.model.leadership import Term
from ebbtide.model.worker import WorkerState
from ebbtide.scaling import acting, claims, judging
from ebbtide.scaling.error_rate import ErrorRate
from ebbtide.scaling.trial import Finding
from ebbtide.store.database import Database
from ebbtide.store.state import Store

BUGS = {}


class Bug(NamedTuple):
    invariant: str
    """The one that it breaks."""
    needs: set[str]
    """It is looked for in the schedules that have these features."""
    plant: Callable


def _instead_of(owner, name, invariant, *needs):
    """The function is given the real one, and then its arguments."""

    def register(faulty):
        def plant():
            real = getattr(owner, name)
            return mock.patch.object(owner, name, lambda *args, **keys: faulty(real, *args, **keys))

        BUGS[faulty.__name__.replace("_", "-")] = Bug(invariant, set(needs), plant)

    return register


@_instead_of(DeclaredHolds, "load", "holds", "declared", "crash_controller")
async def restart_forgets_holds(real, self):
    pass


@_instead_of(Poller, "_hold_for", "holds", "polled", "failing_signals", "drain_worker")
def failed_poll_is_idle(real, self, activity, since):
    hold = real(self, activity, since)
    return None if hold and hold.assumed else hold


@_instead_of(Service, "holds", "holds", "service", "drain_worker")
def only_one_proxy_holds(real, self, group, worker):
    with mock.patch.object(self, "_proxies", dict(list(self._proxies.items())[:1])):
        return real(self, group, worker)


@_instead_of(Processes, "holds", "holds", "dask", "drain_worker")
def scheduler_need_not_confirm(real, *args):
    return [hold for hold in real(*args) if not hold.assumed]


@_instead_of(acting.OrderPlanner, "_ceiling", "bounds", "declared", "drain_worker")
def draining_take_no_room(real, self):
    draining = sum(worker.state is WorkerState.DRAINING for worker in self._workers)
    return (ceiling := real(self)) + draining * (ceiling > 1)


@_instead_of(claims, "_costs", "budget", "declared", "budget")
def draining_cost_nothing(real, workers, snapshot):
    return real([each for each in workers if each.state is not WorkerState.DRAINING], snapshot)


@_instead_of(Database, "_transaction", "jobs", "jobs", "store_outage")
def failed_commit_is_acknowledged(real, self, operations):
    results = []
    with contextlib.suppress(OperationalError):
        real(self, [lambda db, each=each: results.append(each(db)) for each in operations])
    return results


@_instead_of(outcomes, "after_exit", "jobs", "jobs")
def finished_job_is_due_again(real, attempt, definition, code, timed_out, now, problem=None):
    return real(attempt, definition, code, timed_out, now, problem)._replace(not_before=now + 1)


@_instead_of(Ownership, "_revoke", "exclusive", "exclusive", "drain_worker")
def handoff_does_not_wait(real, self, seat, vreplica):
    real(self, seat, vreplica)
    self._release(seat, list(seat.revoked))


@_instead_of(Member, "renew", "exclusive", "exclusive", "cut_off_peer")
def lease_ends_early(real, self, lease, now):
    real(self, lease, now)
    self.timeout = lease / 3


@_instead_of(Allocator, "notify", "converges", "workers", "budget")
def freed_budget_wakes_nobody(real, self, acted=None):
    pass


@_instead_of(Group, "_give", "converges", "workers", "failing_calls")
async def failed_order_is_not_repeated(real, self, orders):
    gist = orders.size, orders.stop, orders.kill
    if self.problem is None or gist != getattr(self, "last_gist", None):
        self.last_gist = gist
        await real(self, orders)


@_instead_of(Steering, "_note", "holds", "steered")
def count_falls_before_costs_are_seen(real, self, pods, leaving, now):
    real(self, pods, leaving, now)
    self._cheap_at = dict.fromkeys(self._cheap_at, -math.inf)


@_instead_of(Group, "published_count", "holds", "autoscaled")
def autoscaler_is_told_the_decision(real, self):
    return min(real(self), self.desired)


@_instead_of(Removals, "_may_go", "holds", "guarded", "declared")
def guard_lets_a_draining_pod_go(real, self, removal):
    return real(self, removal) or removal.pod.uid in self._draining


@_instead_of(Store, "save_override", "converges", "workers", "pause", "crash_controller")
async def restart_forgets_pause(real, self, pool, replicas):
    pass


@_instead_of(acting, "stops_due", "holds", "workers", "drain_timeout")
def drain_timeout_runs_from_the_start(real, settings, workers, *args):
    return real(settings, [replace(w, since=w.instance.started_at) for w in workers], *args)


@_instead_of(acting, "stops_due", "timeout", "declared", "drain_timeout")
def drain_timeout_sets_no_timer(real, *args):
    stops = real(*args)
    return stops if stops.free else replace(stops, wake_at=None)


@_instead_of(acting, "may_be_busy", "holds", "declared", "default_stop_timeout")
def no_hold_is_taken_for_idle(real, *args):
    return False


@_instead_of(Term, "check", "leader", "standby")
def deposed_leader_gives_orders(real, self):
    pass


@_instead_of(Database, "__init__", "leader", "standby", "freeze_controller")
def deposed_leader_writes(real, self, engine, executor, fence):
    real(self, engine, executor)


@_instead_of(judging._Judge, "check", "converges", "workers", "update_in_outage")
def rollback_needs_no_check(real, self, suspicion):
    return replace(self._trial, finding=Finding.WORSE)


@_instead_of(Updates, "_recalled", "converges", "workers", "restart_in_update")
def restart_forgets_good_version(real, self, version):
    return None


@_instead_of(ErrorRate, "is_worse_than", "converges", "failing_version")
def errors_do_not_count(real, self, other):
    return False
