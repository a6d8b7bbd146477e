"""A decision, with every input and each limit that shaped it."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from ebbtide.model.reading import Reading


@dataclass(frozen=True, slots=True)
class Demand:
    """The workers that a kind wants for its own work, whatever the rules say."""

    name: str
    replicas: int | None
    """None while the kind does not know. The count is then kept."""
    reason: str
    """A clause, such as "12 jobs are pending"."""
    valid_until: float | None = None
    weight: int = 1
    """The group's weight, when the pool's groups want more workers than the pool may have."""
    party: str | None = None
    """Groups of one party share one weight between them."""
    waiting: int | None = None
    """How much of the work has yet to start, if the kind counts that."""
    learnt: str | None = None
    """What `target_wait` has learnt of the work, as a clause."""
    ceiling: int | None = None
    """The most workers that `downscale_delay` may keep, once a user has asked for fewer."""
    optional: int = 0
    """How many of the replicas give way, in a full pool or budget, to other groups' work."""
    lingering: int = 0
    """How many of the replicas are wanted only because there was work a moment ago."""
    is_partial: bool = False
    """Some of the work cannot be seen, so the count may rise to `replicas` but must not fall."""

    @property
    def is_known(self) -> bool:
        return self.replicas is not None and not self.is_partial


@dataclass(frozen=True, slots=True)
class Proposal:
    rule: str
    reading: Reading
    target: float | None
    """None if the rule only supplies a value to another."""
    activation: float
    holds: int
    """Work in progress that was added to the reading."""
    replicas: int | None
    """None if the reading is unavailable and no fallback applies."""
    instead_of: int | None = None
    """What the reading calls for, if the rule may not move that way."""


@dataclass(frozen=True, slots=True)
class Bounds:
    minimum: int
    maximum: int
    minimum_from: str | None = None
    """The cron rule that set the minimum, if one did."""
    maximum_from: str | None = None
    active: tuple[str, ...] = ()
    """The cron rules that are active."""
    until: float | None = None
    """The next time, on the wall clock, at which a cron rule fires."""

    @property
    def lowest(self) -> int:
        """The minimum in effect: a maximum beats a minimum."""
        return min(self.minimum, self.maximum)


class Limit(StrEnum):
    """The steps after the proposals, in the order in which they apply."""

    ON_OFF = "on_off"
    SPARE_REPLICAS = "spare_replicas"
    UNAVAILABLE = "unavailable"
    UPSCALE_DELAY = "upscale_delay"
    DOWNSCALE_DELAY = "downscale_delay"
    STEP_INTERVAL = "step_interval"
    MAX_UPSCALE_STEP = "max_upscale_step"
    MAX_DOWNSCALE_STEP = "max_downscale_step"
    MIN_REPLICAS = "min_replicas"
    MAX_REPLICAS = "max_replicas"
    PAUSE = "pause"
    OVERRIDE = "override"
    REMOVED = "removed"
    SHUTDOWN = "shutdown"
    SHARE = "share"
    BUDGET = "budget"
    DEVICES = "devices"

    @property
    def is_by_operator(self) -> bool:
        return self in (Limit.PAUSE, Limit.OVERRIDE)

    @property
    def outlasts_controller(self) -> bool:
        """Whether the limit overrides the readings, even once the controller has ended."""
        return self.is_by_operator or self is Limit.REMOVED

    @property
    def is_imposed(self) -> bool:
        """Whether the limit fixes the count whatever the readings say."""
        return self.outlasts_controller or self is Limit.SHUTDOWN


@dataclass(frozen=True, slots=True)
class Override:
    limit: Limit
    replicas: int | None = None
    """None keeps the previous decision."""


@dataclass(frozen=True, slots=True)
class Adjustment:
    limit: Limit
    before: int
    after: int
    until: float | None = None
    """When the limit next eases, if that is a matter of time."""


@dataclass(frozen=True, slots=True)
class Decision:
    desired: int
    wanted: int
    """The largest proposal, before any adjustment."""
    winner: str | None
    proposals: tuple[Proposal, ...]
    demand: Demand | None
    bounds: Bounds
    adjustments: tuple[Adjustment, ...]

    def lowered(self, limit: Limit, count: int) -> Self:
        if count >= self.desired:
            return self
        adjustments = (*self.adjustments, Adjustment(limit, self.desired, count))
        return replace(self, desired=count, adjustments=adjustments)

    @property
    def wake_at(self) -> float | None:
        """When the same inputs may give another decision. Schedules are in `bounds.until`."""
        times = [step.until for step in self.adjustments]
        times.append(self.demand.valid_until if self.demand else None)
        return min((time for time in times if time is not None), default=None)
