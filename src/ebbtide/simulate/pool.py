"""What a replay needs to know of a pool. Only this file tells one kind from another."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ebbtide.kinds.jobs.settings import JobsSettings
from ebbtide.kinds.service.settings import ServiceSettings
from ebbtide.kinds.workers import WorkersSettings
from ebbtide.model.errors import BadInput
from ebbtide.model.kind import PoolSpec
from ebbtide.model.signal import DerivedRule, SignalRule
from ebbtide.proxy.meter import TICK
from ebbtide.scaling.waiting import DEFAULT_ON_TIME, Goal
from ebbtide.simulate.feeds import Feed, ServiceFeed, jobs_feed
from ebbtide.simulate.queue import Capacity, Queue
from ebbtide.support.text import quoted

_READ_THE_CLUSTER = ("node_based", "kubernetes_pods")


@dataclass(frozen=True, slots=True)
class SimulatedPool:
    spec: PoolSpec
    capacity: Capacity
    feed: Callable[[Queue], Feed] = lambda queue: lambda now: (0, math.inf)
    """Computes the kind's demand. It is not used if the pool has a `target_wait`."""
    goal: Goal | None = None
    queue_rule: SignalRule | None = None
    """The rule that reads the trace's work, in a pool whose kind does not."""
    group_maximum: int | None = None
    ends_with_work: bool = False
    """Whether the group exists only while it has work."""
    target_concurrency: float | None = None
    target_qps: float | None = None

    @property
    def maximum(self) -> int:
        return min(most := self.spec.settings.max_replicas, self.group_maximum or most)

    @property
    def minimum(self) -> int:
        return min(self.spec.settings.min_replicas, self.maximum)

    @property
    def on_time(self) -> float:
        return self.goal.on_time if self.goal else DEFAULT_ON_TIME


def simulated(spec: PoolSpec) -> SimulatedPool:
    """Raises `BadInput` for a pool that cannot be replayed."""
    settings, profile = spec.settings, spec.template.profile
    cannot = f"pool {quoted(spec.name)} cannot be replayed"
    for rule in spec.rules:
        if rule.reads_workers or rule.type in _READ_THE_CLUSTER:
            what = "its own workers" if rule.reads_workers else "the cluster"
            raise BadInput(
                f"{cannot}: rule {quoted(rule.name)} reads {what}, of which a trace says nothing; "
                "remove the rule from a copy of the file"
            )
    if isinstance(settings, ServiceSettings):
        return SimulatedPool(
            spec,
            Capacity(settings.concurrency, settings.max_queue, settings.queue_timeout),
            partial(ServiceFeed, settings),
            settings.goal(profile),
            target_concurrency=settings.target_concurrency,
            target_qps=settings.target_qps_per_replica,
        )
    if isinstance(settings, JobsSettings):
        return SimulatedPool(
            spec,
            Capacity(settings.slots(profile)),
            partial(jobs_feed, settings, profile),
            settings.goal(profile),
            group_maximum=settings.max_replicas_per_group,
            ends_with_work=settings.is_per_definition,
        )
    if spec.kind != "workers":
        raise BadInput(
            f"{cannot}: the demand of a {spec.kind} pool is not arriving work; "
            "choose a pool of kind service, jobs or workers"
        )
    if isinstance(settings, WorkersSettings) and (goal := settings.goal(profile)):
        interval = max(rule.poll_interval() or TICK for rule in spec.queue_rules)
        polled = goal._replace(lag=interval)
        return SimulatedPool(
            spec, Capacity(goal.slots), goal=polled, queue_rule=spec.queue_rules[0]
        )
    sources = (rule for rule in spec.rules if not isinstance(rule, DerivedRule))
    first = next(sources, None)
    if first and getattr(first, "measure", None) == "bytes":
        raise BadInput(
            f"{cannot}: rule {quoted(first.name)} reads bytes, of which a trace says nothing; "
            "let it count objects in a copy of the file"
        )
    return SimulatedPool(spec, Capacity(), queue_rule=first)
