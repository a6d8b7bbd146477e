"""From readings, history and the time to a count."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Self

from ebbtide.model.decision import Adjustment, Bounds, Decision, Demand, Limit, Override, Proposal
from ebbtide.model.pool import PoolSettings
from ebbtide.model.reading import UNREAD, Reading, Unavailable
from ebbtide.model.signal import SignalRule
from ebbtide.scaling.recent import RecentCounts

_DEFAULT_STEP_INTERVAL = 10.0
# A reading may be 1e308. Counts must still fit in JSON and in a database's integer.
MAX_PROPOSAL = 10**9


@dataclass(frozen=True, slots=True)
class Inputs:
    bounds: Bounds
    proposals: Sequence[Proposal] = ()
    demand: Demand | None = None
    spare_replicas: int = 0
    override: Override | None = None

    @property
    def demand_is_unknown(self) -> bool:
        return self.demand is not None and not self.demand.is_known


@dataclass(frozen=True, slots=True)
class Memory:
    """What one decision hands to the next."""

    desired: int = 0
    level: int = 0
    """The count before the bounds. Because the delays work on this, bounds apply at once."""
    changed_at: float = -math.inf
    recent: RecentCounts = field(default_factory=RecentCounts)
    dormant: int = 0
    """The count before a restart that left no workers. It returns if a rule's first read fails."""

    @classmethod
    def adopting(cls, running: int, desired: int) -> Self:
        """Treats the running workers as wanted until now, so that they get one full delay."""
        return cls(desired=desired, level=running, recent=RecentCounts(running))


def replicas_for(value: float, target: Fraction) -> int:
    # In binary, 1.1 / 0.1 is a little over 11. Divide the decimals that the user sees.
    return min(math.ceil(Fraction(repr(value)) / target), MAX_PROPOSAL)


def propose(
    rule: SignalRule, reading: Reading, holds: int = 0, reached: int | None = None, taken: int = 0
) -> Proposal:
    """`reached` is the last proposal, from which a rule with a direction does not go back.

    `taken` is the work that the reading is known to leave out, which counts without `add_holds`.
    """
    holds, target = max(holds if rule.add_holds else 0, taken), rule.per_worker()
    if target is None:
        return Proposal(rule.name, reading, None, 0, 0, 0)
    if isinstance(reading, Unavailable):
        fallback = None if reading is UNREAD else rule.fallback
        return Proposal(rule.name, reading, float(target), rule.activation, holds, fallback)
    value = reading.value + holds
    count = kept = replicas_for(value, target) if value > rule.activation else 0
    if reached is not None and (direction := rule.direction()):
        kept = max(count, reached) if direction == "up" else min(count, reached)
    instead_of = None if kept == count else count
    return Proposal(rule.name, reading, float(target), rule.activation, holds, kept, instead_of)


class _Trail:
    """Owns a count, and the adjustments that led to it."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.adjustments: list[Adjustment] = []

    def adjust(self, limit: Limit, count: int, until: float | None = None) -> None:
        if count != self.count:
            self.force(limit, count, until)

    def force(self, limit: Limit, count: int, until: float | None = None) -> None:
        self.adjustments.append(Adjustment(limit, self.count, count, until))
        self.count = count


def decide(
    settings: PoolSettings, inputs: Inputs, memory: Memory, now: float
) -> tuple[Decision, Memory]:
    bids = [(proposal.rule, proposal.replicas) for proposal in inputs.proposals]
    if inputs.demand:
        bids.append((inputs.demand.name, inputs.demand.replicas))
    wanted = max((count for _, count in bids if count is not None), default=0)
    winner = next((name for name, count in bids if count and count == wanted), None)
    blind = inputs.demand_is_unknown or any(count is None for _, count in bids)
    memory = _after_restart(memory, inputs)

    trail = _Trail(wanted)
    if wanted and settings.scale == "on_off":
        trail.adjust(Limit.ON_OFF, max(wanted, inputs.bounds.maximum))
    trail.adjust(Limit.SPARE_REPLICAS, trail.count + inputs.spare_replicas)
    if blind:
        # Only the part that demand accounted for is remembered. What a minimum or an
        # override added is restored below, or the delay would later cling to it.
        trail.adjust(Limit.UNAVAILABLE, max(trail.count, min(memory.desired, memory.level)))

    recent = memory.recent.record(
        trail.count, now, settings.upscale_delay, settings.downscale_delay
    )
    _delay(trail, settings, memory, recent, inputs.demand.ceiling if inputs.demand else None)
    bounds = inputs.bounds
    before = _clamp(memory.level, bounds)
    _step(trail, settings, memory, before, bounds, now)
    level = trail.count
    changed_at = now if _clamp(level, bounds) != before else memory.changed_at

    trail.adjust(Limit.MIN_REPLICAS, max(trail.count, bounds.minimum))
    if blind:
        trail.adjust(Limit.UNAVAILABLE, max(trail.count, memory.desired))
    trail.adjust(Limit.MAX_REPLICAS, min(trail.count, bounds.maximum))
    if override := inputs.override:
        count = memory.desired if override.replicas is None else override.replicas
        trail.force(override.limit, count)

    decision = Decision(
        desired=trail.count,
        wanted=wanted,
        winner=winner,
        proposals=tuple(inputs.proposals),
        demand=inputs.demand,
        bounds=bounds,
        adjustments=tuple(trail.adjustments),
    )
    return decision, Memory(trail.count, level, changed_at, recent, memory.dormant)


def _after_restart(memory: Memory, inputs: Inputs) -> Memory:
    if not memory.dormant:
        return memory
    # A rule that `target_wait` reads proposes nothing itself, and leaves the demand unknown.
    is_blind = inputs.demand_is_unknown
    silent = [
        each.reading
        for each in inputs.proposals
        if each.replicas is None
        or (is_blind and each.target is None and isinstance(each.reading, Unavailable))
    ]
    if any(reading is not UNREAD for reading in silent):
        count = max(memory.dormant, memory.desired)
        return replace(memory, desired=count, level=max(count, memory.level), dormant=0)
    return memory if silent else replace(memory, dormant=0)


def _clamp(count: int, bounds: Bounds) -> int:
    return min(max(count, bounds.minimum), bounds.maximum)


def _delay(
    trail: _Trail, settings: PoolSettings, memory: Memory, recent: RecentCounts, ceiling: int | None
) -> None:
    """A delay lets go when the last of the counts that hold it has left the window."""
    if trail.count > memory.level and memory.desired > 0 and recent.troughs:
        count = max(memory.level, recent.lowest)
        last = max(past.until for past in recent.troughs if past.replicas <= count)
        trail.adjust(Limit.UPSCALE_DELAY, count, last + settings.upscale_delay)
    elif trail.count < memory.level and recent.peaks:
        count = min(memory.level, recent.highest)
        if ceiling is not None:
            count = min(count, max(ceiling, trail.count))
        last = max(past.until for past in recent.peaks if past.replicas >= count)
        trail.adjust(Limit.DOWNSCALE_DELAY, count, last + settings.downscale_delay)


def _step(
    trail: _Trail, settings: PoolSettings, memory: Memory, before: int, bounds: Bounds, now: float
) -> None:
    """Steps are measured within the bounds, since only there does a change move workers."""
    change = _clamp(trail.count, bounds) - before
    if change == 0:
        return
    if change > 0:
        limit, step, sign = Limit.MAX_UPSCALE_STEP, settings.max_upscale_step, 1
    else:
        limit, step, sign = Limit.MAX_DOWNSCALE_STEP, settings.max_downscale_step, -1
    interval = settings.step_interval
    if interval is None:
        interval = _DEFAULT_STEP_INTERVAL if step else 0.0

    waking = change > 0 and before == 0
    if memory.changed_at + interval > now and not waking:
        trail.adjust(Limit.STEP_INTERVAL, memory.level, memory.changed_at + interval)
    elif step and abs(change) > step:
        trail.adjust(limit, before + sign * step, now + interval)
