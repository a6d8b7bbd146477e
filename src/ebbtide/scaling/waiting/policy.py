"""The policy as a kind sees it: observations in, a demand out."""

import math
from collections.abc import Iterator
from typing import Any

from ebbtide.model.decision import Demand
from ebbtide.model.worker import Worker
from ebbtide.scaling.decide import MAX_PROPOSAL
from ebbtide.scaling.waiting import clauses, sizing
from ebbtide.scaling.waiting.bursts import BurstMemory, Step
from ebbtide.scaling.waiting.clauses import Cause
from ebbtide.scaling.waiting.cycles import Forecast
from ebbtide.scaling.waiting.keeping import (
    ADOPTED_KEPT_FOR,
    RecentNeeds,
    idle_timeout,
    keeping_time,
)
from ebbtide.scaling.waiting.lessons import Lessons, dump, load
from ebbtide.scaling.waiting.observed import REPORT_INTERVAL, Backlog, Goal, Tally
from ebbtide.scaling.waiting.rate import Rate
from ebbtide.scaling.waiting.reach import Feasibility, Obstacle
from ebbtide.scaling.waiting.sizing import Estimates, SlotSupply
from ebbtide.scaling.waiting.workers import WorkerTracker

_CALM_STEP = 2.0
"""The least time between two plans. While work waits, the policy checks sooner."""
_FEW_TIMED = 30
_LEAST_TIMED, _SURELY_TIMED = 8, 200
"""The durations that must be known before a burst can be sized."""
_LONGEST_STEP = 10.0
_QUIET_STEP = 60.0
"""The longest time between two plans, while nothing at all happens."""
_MIN_IDLE_TIMEOUT = 60.0
_ADVICE_MARGIN = 1.25


class WaitPolicy:
    """Owns what one group has learnt about its load, and turns that into a count of workers."""

    def __init__(self, goal: Goal, name: str = "requests") -> None:
        """`name` names the demand, and is the plural noun for the work in its reason."""
        self.goal = goal
        """The goal may be replaced at any time. What has been learnt is kept."""
        self._name = name
        self._workers = WorkerTracker()
        self._recent_needs = RecentNeeds()
        self._feasibility = Feasibility()
        self._take_up(Lessons(format=1))
        self._tallies: list[Tally] = []
        self._began_at = math.inf
        self._planned_at = self._check_at = self._due = self._active_at = -math.inf
        self._planned_for: Goal | None = None
        self._running = self._count = self._lingering = 0
        self._moved_at = 0.0
        self._has_moved = False
        self._step = REPORT_INTERVAL
        self._estimates: Estimates | None = None
        self._is_quiet = True
        self._obstacle = Obstacle.START
        self._excused_until = -math.inf
        self._demand = Demand(name, 0, "")

    def observe(self, tally: Tally) -> None:
        if tally.arrived or tally.started or tally.finished:
            self._tallies.append(tally)
            self._has_moved |= tally.started > 0

    def observe_worker(self, worker: Worker, now: float) -> None:
        if (seconds := self._workers.observe(worker, now, self._began_at)) is not None:
            self._lessons.start.learn(seconds)
            self._start_delay = self._lessons.start.usual

    def demand(self, backlog: Backlog, now: float, wall: float) -> Demand:
        if self._planned_for is None:
            self._began_at = self._planned_at = self._active_at = now
        if self._has_moved:
            self._moved_at, self._has_moved = now, False
        if (
            now >= self._due
            or (self._is_quiet and (self._tallies or backlog[:2] != (0, self._running)))
            or self.goal != self._planned_for
        ):
            self._plan(backlog, now, wall)
        elif now >= self._check_at and (backlog.waiting or self._demand.waiting):
            if backlog.waiting and self._falls_short(backlog, now):
                self._plan(backlog, now, wall)
            else:
                self._answer(self._demand.reason, backlog, now)
        return self._demand

    def learnt(self) -> list[str]:
        """Clauses for `explain`, such as "a worker takes 12s to start"."""
        goal, rate = self.goal, self._rate.value
        known = clauses.learnt(self._name, goal, self._lessons, rate, self._forecast)
        verdict = self._feasibility.verdict(goal, self._start_delay)
        return [*known, verdict] if verdict else known

    def figures(self) -> dict[str, float | None]:
        """What has been learnt, as numbers. A value is None until it is known."""
        lessons, service = self._lessons, self._lessons.service
        return {
            "arrival_rate": self._rate.value,
            "service_time": service.mean if service.finished else None,
            "service_time_cv": math.sqrt(service.spread) if service.finished else None,
            "start_delay": self._start_delay,
            "burst_reserve": self._bursts.reserve / self.goal.slots,
            "headroom": lessons.headroom.deviations(self.goal.on_time),
            "on_time_share": lessons.headroom.on_time_share,
        }

    def save(self, wall: float) -> dict[str, Any]:
        """The lessons as JSON data, some tens of kilobytes at most. Save about once a minute."""
        return dump(self._lessons) | {"wall": min(self._lessons.wall, wall)}

    def restore(self, saved: object, wall: float) -> bool:
        """Call this before the first `demand`. Unusable data changes nothing, and gives False."""
        if lessons := load(saved, wall):
            self._take_up(lessons)
        return lessons is not None

    def _take_up(self, lessons: Lessons) -> None:
        self._lessons = lessons
        self._start_delay = lessons.start.usual
        self._rate = Rate(lessons.averages)
        self._bursts = BurstMemory(lessons.reserve, lessons.hourly)
        self._forecast = Forecast(lessons.cycles)

    def _plan(self, backlog: Backlog, now: float, wall: float) -> None:
        goal = self._planned_for = self.goal
        start_delay = self._start_delay
        if start_delay is None:
            start_delay = now - next(iter(self._workers.starting.values()), now)
        step = min(max(goal.wait, start_delay) / 20, goal.wait / 4, _LONGEST_STEP)
        step = self._step = max(step, REPORT_INTERVAL)
        delay = start_delay + step + goal.lag
        keep_for = keeping_time(start_delay, is_blind=sizing.blind_for(delay, goal.wait) > 0)

        tally = Tally(*map(sum, zip(*self._tallies, strict=True)))
        self._is_quiet = not self._tallies and not backlog.waiting
        self._tallies.clear()
        elapsed = self._learn(tally, backlog, now, wall, delay, keep_for)
        for_rate, slots, cause = self._need(tally, backlog, now, delay)
        recent = self._recent_needs.highest(
            self._whole(for_rate), self._whole(slots), now, keep_for
        )
        self._record(tally.arrived, elapsed, self._whole(for_rate))
        if (reserve := self._reserve()) > slots:
            slots, cause = reserve, Cause.HOURLY if self._bursts.is_hourly else Cause.BURSTS
        needed = 0 if cause is Cause.LULL else self._whole(slots)
        self._count, cause = self._keep(self._whole(slots), cause, recent, backlog, now)
        self._lingering = self._count - needed

        if not self._is_quiet:
            self._active_at = now
        idling = min((now - self._active_at) / 4, _QUIET_STEP)
        self._due = now + max(step, goal.lag, _CALM_STEP, idling)
        if self._is_quiet and (ahead := self._until_forecast(delay)) is not None:
            self._due = min(self._due if self._count else math.inf, now + max(ahead, step))
        elif self._is_quiet and not self._count:
            self._due = math.inf
        self._answer(clauses.reason(self._name, goal, backlog, cause), backlog, now)

    def _answer(self, reason: str, backlog: Backlog, now: float) -> None:
        self._check_at = now + self._step
        due = min(self._due, self._check_at) if backlog.waiting else self._due
        until = None if due == math.inf else due
        lingering = 0 if backlog.waiting else self._lingering
        self._demand = Demand(
            self._name, self._count, reason, until, waiting=backlog.waiting, lingering=lingering
        )

    def _falls_short(self, backlog: Backlog, now: float) -> bool:
        if self._estimates is None or self._lessons.service.finished < _FEW_TIMED:
            return True
        return self._for_backlog(self._estimates, backlog, now) > self._count * self.goal.slots

    def _learn(
        self, tally: Tally, backlog: Backlog, now: float, wall: float, delay: float, keep_for: float
    ) -> float:
        """Returns the seconds over which the tally's requests arrived."""
        lessons, elapsed = self._lessons, max(now - self._planned_at, 0.0)
        self._planned_at, lessons.wall = now, wall
        lessons.clock += elapsed
        worked = lessons.service.learn(tally, self._running, backlog.running, elapsed)
        self._running = backlog.running
        self._recent_needs.work(worked, elapsed, keep_for)
        self._forecast.learn(tally.arrived, elapsed, wall)
        self._feasibility.count(tally.started, elapsed, self.goal.on_time, self._workers.size)
        if tally.arrived:
            lessons.lulls.learn(tally.arrived, lessons.clock, self.goal.on_time)
            lately = max(REPORT_INTERVAL, self.goal.lag)
            if elapsed > _LONGEST_STEP + lately + 1:  # The policy was asleep until these arrivals.
                self._rate.add(0, elapsed - lately)
                self._record(0, elapsed - lately, 0)
                elapsed = lately
        self._rate.add(tally.arrived, elapsed)
        horizon = max(sizing.LEAD * delay / 2, self.goal.wait / 2, 3 * _CALM_STEP)
        self._rate.update(lessons.clock, horizon, self._bursts.seen_at)
        if tally.started:
            lessons.headroom.count(tally.started, tally.late)
        self._steer(tally, backlog, delay)
        return elapsed

    def _steer(self, tally: Tally, backlog: Backlog, delay: float) -> None:
        """Adjusts the headroom, except for lateness from a limit, a cold start or the reserve."""
        workers, lessons, bursts = self._workers, self._lessons, self._bursts
        is_limited = workers.size < self._count
        if is_limited or not workers.ready or not lessons.service.finished:
            self._obstacle = Obstacle.LIMIT if is_limited else Obstacle.START
            self._excused_until = lessons.clock + sizing.CATCH_UP * delay
        if lessons.clock <= self._excused_until:
            if tally.late or backlog.longest_wait > self.goal.wait:
                self._excused_until = max(self._excused_until, lessons.clock + delay)
            self._blame(self._obstacle, tally.late)
            return
        lessons.headroom.charge(tally.started, tally.late, self.goal.on_time)
        if bursts.is_above_usual or bursts.seen_at > lessons.clock - delay:
            self._blame(Obstacle.START, tally.late)
        if tally.started and not bursts.is_above_usual:
            clump = self._rate.usual * max(delay, _LONGEST_STEP)
            lessons.headroom.steer(tally.started, tally.late, clump, self.goal.on_time)

    def _blame(self, obstacle: Obstacle, late: int) -> None:
        if late and (estimates := self._estimates):
            load = estimates.rate * estimates.service
            since_burst = self._lessons.clock - self._bursts.seen_at
            is_burst = obstacle is Obstacle.START and since_burst < 2 * estimates.delay
            # The rehearsal smooths arrivals and durations, so a real burst needs somewhat more.
            burst = _ADVICE_MARGIN * self._bursts.needed if is_burst else 0
            needed = self._whole(max(load + math.sqrt(load), burst))
            self._feasibility.blame(obstacle, late, self._workers.size, needed)

    def _need(
        self, tally: Tally, backlog: Backlog, now: float, delay: float
    ) -> tuple[float, float, Cause]:
        """The slots for the arrival rate alone, those for the backlog too, and why."""
        goal, lessons, clock = self.goal, self._lessons, self._lessons.clock
        blind = sizing.blind_for(delay, goal.wait)
        forecast = self._forecast.rate(lessons.wall, sizing.LEAD * delay) if blind else 0.0
        estimates = self._estimates = Estimates(
            max(self._rate.value, forecast),
            self._rate.scatter,
            lessons.service.mean or goal.wait,
            lessons.service.spread,
            delay,
            goal.wait,
            lessons.headroom.deviations(goal.on_time),
        )
        if lessons.service.mean is None:
            # Requests may take a millisecond or an hour. The first to run will soon show which.
            return 0.0, backlog.running + math.sqrt(backlog.waiting), Cause.UNTIMED

        cause = Cause.FORECAST if forecast > self._rate.value else Cause.WORK
        is_active = backlog.waiting or backlog.running or tally.arrived or forecast
        if not is_active and lessons.lulls.silence(clock) >= self._idle_timeout(delay):
            return 0.0, 0.0, cause
        for_rate = sizing.standing(estimates, backlog.running)
        slots = max(for_rate, self._for_backlog(estimates, backlog, now), min(tally.arrived, 1))
        return for_rate, slots, cause if is_active or slots > goal.slots else Cause.LULL

    def _record(self, arrived: int, elapsed: float, planned: int) -> None:
        lessons, slots = self._lessons, planned * self.goal.slots
        step = Step(lessons.clock, lessons.wall, elapsed, arrived, self._rate.usual, slots)
        self._bursts.record(step)

    def _reserve(self) -> float:
        """The slots to keep ready for the next burst."""
        estimates = self._estimates
        # While most of the requests that have begun are still running, their mean is a guess.
        enough = min(max(2 * self._running, _LEAST_TIMED), _SURELY_TIMED)
        if not estimates or not sizing.blind_for(estimates.delay, self.goal.wait):
            self._bursts.release()
        elif self._lessons.service.finished >= enough:
            self._bursts.review(estimates, self.goal)
        return self._bursts.reserve

    def _whole(self, slots: float) -> int:
        """The workers that have this many slots."""
        return math.ceil(min(slots / self.goal.slots, MAX_PROPOSAL))

    def _idle_timeout(self, delay: float) -> float:
        """How long a silence must last before the last worker may go."""
        if delay <= self.goal.wait:
            return 0.0
        return idle_timeout(self._lessons.lulls.longest, max(5 * delay, _MIN_IDLE_TIMEOUT))

    def _for_backlog(self, estimates: Estimates, backlog: Backlog, now: float) -> float:
        present = backlog.waiting + backlog.running
        return max(
            sizing.catching_up(estimates, present, self._supply(estimates.delay, now)),
            sizing.rescuing(estimates, backlog, now - self._moved_at, 1 - self.goal.on_time),
        )

    def _supply(self, delay: float, now: float) -> Iterator[SlotSupply]:
        slots, start_delay = self.goal.slots, delay - self._step - self.goal.lag
        yield SlotSupply(len(self._workers.ready) * slots, 0.0)
        for launched in self._workers.starting.values():
            yield SlotSupply(slots, max(launched + start_delay - now, 0.0))
        yield SlotSupply(math.inf, delay)

    def _keep(
        self, count: int, cause: Cause, recent: int, backlog: Backlog, now: float
    ) -> tuple[int, Cause]:
        """Turns the workers needed now into those to ask for, keeping any recently needed."""
        workers, each = self._workers, self.goal.slots
        # Cap this at the last count, or spare replicas would be added again and again.
        in_use = math.ceil(
            min(self._recent_needs.in_use(backlog) / each, self._count, workers.size)
        )
        adopted = (
            min(workers.adopted, workers.size) if now < self._began_at + ADOPTED_KEPT_FOR else 0
        )
        for kept, why in (
            (recent, Cause.RECENT),
            (in_use, Cause.IN_USE),
            (adopted, Cause.ADOPTED),
        ):
            if kept > count:
                count, cause = kept, why
        return count, cause if count else Cause.NOTHING

    def _until_forecast(self, delay: float) -> float | None:
        """The seconds until workers must be started for the next work that is expected."""
        wall, ahead = self._lessons.wall, sizing.LEAD * delay
        if not sizing.blind_for(delay, self.goal.wait):
            return None
        times = (
            self._forecast.next_work(wall + ahead),
            self._lessons.hourly.next_burst(wall + ahead),
        )
        return min((time - wall - ahead for time in times if time is not None), default=None)
