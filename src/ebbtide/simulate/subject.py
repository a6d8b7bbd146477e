"""What a replay needs to know of a pool, and which pools it cannot replay."""

from dataclasses import dataclass

from ebbtide.kinds.jobs.settings import JobsSettings, slots
from ebbtide.kinds.service.settings import ServiceSettings
from ebbtide.kinds.target_wait import WaitSettings
from ebbtide.model.errors import BadInput
from ebbtide.model.kind import PoolSpec
from ebbtide.model.signal import DerivedRule, SignalRule
from ebbtide.model.text import quoted
from ebbtide.scaling.waiting import DEFAULT_ON_TIME, Goal
from ebbtide.simulate.line import Capacity

_READ_THE_CLUSTER = ("node_based", "kubernetes_pods")


@dataclass(frozen=True, slots=True)
class Subject:
    pool: PoolSpec
    capacity: Capacity
    group_maximum: int | None = None
    queue: SignalRule | None = None
    """The rule that reads the trace's work, in a pool whose kind does not."""

    @property
    def maximum(self) -> int:
        return min(most := self.pool.settings.max_replicas, self.group_maximum or most)

    @property
    def minimum(self) -> int:
        return min(self.pool.settings.min_replicas, self.maximum)

    @property
    def on_time(self) -> float:
        return self.goal.on_time if self.goal else DEFAULT_ON_TIME

    @property
    def goal(self) -> Goal | None:
        settings, profile = self.pool.settings, self.pool.template.profile
        return settings.goal(profile) if isinstance(settings, WaitSettings) else None


def subject_of(pool: PoolSpec) -> Subject:
    settings, cannot = pool.settings, f"pool {quoted(pool.name)} cannot be replayed"
    for rule in pool.rules:
        if rule.reads_workers or rule.type in _READ_THE_CLUSTER:
            what = "its own workers" if rule.reads_workers else "the cluster"
            raise BadInput(
                f"{cannot}: rule {quoted(rule.name)} reads {what}, of which a trace says nothing; "
                "remove the rule from a copy of the file"
            )
    if isinstance(settings, ServiceSettings):
        capacity = Capacity(settings.concurrency, settings.max_queue, settings.queue_timeout)
        return Subject(pool, capacity)
    if isinstance(settings, JobsSettings):
        capacity = Capacity(slots(pool.template.profile))
        return Subject(pool, capacity, settings.max_replicas_per_group)
    if pool.kind != "workers":
        raise BadInput(
            f"{cannot}: the demand of a {pool.kind} pool is not arriving work; "
            "choose a pool of kind service, jobs or workers"
        )
    sources = (rule for rule in pool.rules if not isinstance(rule, DerivedRule))
    queue = next(sources, None)
    if queue and getattr(queue, "measure", None) == "bytes":
        raise BadInput(
            f"{cannot}: rule {quoted(queue.name)} reads bytes, of which a trace says nothing; "
            "let it count objects in a copy of the file"
        )
    return Subject(pool, Capacity(), queue=queue)
