"""Ebbtide's own loop, on the simulated queue."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ebbtide.kinds.jobs.settings import JobsSettings
from ebbtide.kinds.service.settings import ServiceSettings
from ebbtide.model.decision import Bounds, Demand, Proposal
from ebbtide.model.signal import DerivedRule
from ebbtide.model.text import duration, listing, plural, quoted
from ebbtide.scaling.decide import Inputs, Memory, decide
from ebbtide.scaling.schedule import bounds_at
from ebbtide.simulate.feeds import Feed, JobsFeed, NoFeed, RuleFeed, ServiceFeed, WaitFeed
from ebbtide.simulate.fleet import Fleet
from ebbtide.simulate.line import Line
from ebbtide.simulate.subject import Subject

# As the live loop's timers do. One that fired a hair early would find its deadline still ahead.
_MARGIN = 0.001


class Loop:
    is_woken = True

    def __init__(self, subject: Subject, line: Line, fleet: Fleet, start: float) -> None:
        self._subject = subject
        self._settings = subject.pool.settings
        self._fleet = fleet
        self._start = start
        self.feed = _feed(subject, line, fleet, start)
        rules = subject.pool.rules
        self._rules = RuleFeed(rules, subject.queue, line) if rules else None
        self._bounds, self._edge = self._bounds_at(0.0)
        self._memory = Memory()
        settings = self._settings
        self._ends_with_work = isinstance(settings, JobsSettings) and settings.is_per_definition
        self._asked: tuple[int, list[int | None]] | None = None
        self._wake_at = math.inf
        self.setup = _setup(subject)
        idle = max(self._bounds.minimum, self._settings.spare_replicas)
        self.initial = min(idle, self._bounds.maximum)

    def step(self, now: float) -> float:
        wanted, due = self.feed.read(now)
        proposals: Sequence[Proposal] = ()
        if self._rules:
            proposals, poll_at = self._rules.read(now)
            due = min(due, poll_at)
        if now >= self._edge:
            self._bounds, self._edge = self._bounds_at(now)
            self._asked = None
        # Until `wake_at`, the same inputs give the same decision.
        asked = wanted, [each.replicas for each in proposals] if proposals else []
        if asked != self._asked or now >= self._wake_at:
            self._asked = asked
            if self._ends_with_work and not wanted:
                self._memory = Memory()  # The group is gone, and its delays with it.
            demand = Demand("work", wanted, "")
            inputs = Inputs(self._bounds, proposals, demand, self._settings.spare_replicas)
            decision, self._memory = decide(self._settings, inputs, self._memory, now)
            self._wake_at = math.inf if (time := decision.wake_at) is None else time + _MARGIN
            self._fleet.scale_to(decision.desired, now)
        return min(due, self._wake_at, self._edge)

    def _bounds_at(self, now: float) -> tuple[Bounds, float]:
        settings, subject = self._settings, self._subject
        wall = self._start + now
        bounds = bounds_at(
            settings.min_replicas, settings.max_replicas, subject.pool.schedules, wall
        )
        if subject.group_maximum is not None and subject.group_maximum < bounds.maximum:
            bounds = replace(bounds, maximum=subject.group_maximum)
        return bounds, math.inf if bounds.until is None else bounds.until - self._start + _MARGIN


def _feed(subject: Subject, line: Line, fleet: Fleet, start: float) -> Feed:
    settings = subject.pool.settings
    if goal := subject.goal:
        return WaitFeed(goal, line, fleet, start)
    if isinstance(settings, ServiceSettings):
        return ServiceFeed(settings, line)
    if isinstance(settings, JobsSettings):
        return JobsFeed(settings, subject.pool.template.profile, line)
    return NoFeed()


def _setup(subject: Subject) -> str:
    slots = subject.capacity.slots
    clauses = [
        f"{plural(slots, 'request')} at once for each worker"
        if slots
        else "without 'concurrency' a worker takes any number of requests, so none waits for a slot"
    ]
    if goal := subject.goal:
        clauses.insert(0, f"target_wait {duration(goal.wait)}")
    if subject.queue:
        clauses.append(f"rule {quoted(subject.queue.name)} reads the trace's queue")
    if silent := [
        quoted(rule.name)
        for rule in subject.pool.rules
        if rule is not subject.queue and not isinstance(rule, DerivedRule)
    ]:
        clauses.append(f"the reading of {listing(silent)} stays 0")
    return "; ".join(clauses)
