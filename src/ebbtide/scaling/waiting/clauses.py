"""What the policy has learnt, and what it wants, in words."""

import math
from enum import Enum, auto

from ebbtide.scaling.waiting.cycles import Forecast
from ebbtide.scaling.waiting.lessons import Lessons
from ebbtide.scaling.waiting.observed import Backlog, Goal
from ebbtide.support.text import duration, listing, number, plural


class Cause(Enum):
    NOTHING = auto()
    UNTIMED = auto()
    WORK = auto()
    FORECAST = auto()
    BURSTS = auto()
    HOURLY = auto()
    LULL = auto()
    RECENT = auto()
    IN_USE = auto()
    ADOPTED = auto()


_CAUSES = {
    Cause.UNTIMED: "none has been timed yet, so it begins with a few workers",
    Cause.WORK: "{aim}",
    Cause.FORECAST: "{aim}, at the rate that is forecast",
    Cause.BURSTS: "{aim}, also in another burst",
    Cause.HOURLY: "{aim}, also in a burst like the one at this time of an earlier hour",
    Cause.LULL: "{aim}, and the next would be late if it had to wait for a start",
    Cause.RECENT: "it keeps the workers that it needed a moment ago",
    Cause.IN_USE: "it keeps the workers that are in use",
    Cause.ADOPTED: "it keeps the workers that it found, until it has seen their load",
}


def reason(name: str, goal: Goal, backlog: Backlog, cause: Cause) -> str:
    if cause is Cause.NOTHING:
        return f"there are no {name}"
    aim = f"{goal.on_time * 100:.10g}% are to begin within {duration(goal.wait)}"
    why = _CAUSES[cause].format(aim=aim)
    waiting = plural(backlog.waiting, name.removesuffix("s"))
    verb = "is" if backlog.waiting == 1 else "are"
    return f"{waiting} {verb} waiting and {backlog.running} running; {why}"


def learnt(name: str, goal: Goal, lessons: Lessons, rate: float, forecast: Forecast) -> list[str]:
    clauses = []
    if lessons.lulls.last_arrival is not None:
        clauses.append(f"{name} arrive at {_rate(rate)}")
    if service := lessons.service.mean:
        spread = service * math.sqrt(lessons.service.spread)
        if lessons.service.finished:
            clauses.append(f"they take {_time(service)}, give or take {_time(spread)}")
    if (delay := lessons.start.usual) is not None:
        clauses.append(f"a worker takes {duration(delay)} to start")
    if slots := lessons.reserve.least_reserve(1 - goal.on_time):
        workers = plural(math.ceil(slots / goal.slots), "worker")
        clauses.append(f"its bursts so far would have been on time with {workers} ready")
    if minutes := lessons.hourly.repeating(lessons.wall):
        clauses.append(f"a burst comes every hour at {listing([f':{n:02}' for n in minutes], 4)}")
    if (share := lessons.headroom.on_time_share) is not None:
        deviations = lessons.headroom.deviations(goal.on_time)
        clauses.append(
            f"{math.floor(share * 1000) / 10:g}% began on time lately, "
            f"and the headroom is {deviations:.1f} standard deviations"
        )
    if forecast.chosen:
        less = 1 - forecast.error_ratio
        clauses.append(f"a {forecast.chosen} forecast has {less:.0%} less error than none")
    return clauses


def _rate(rate: float) -> str:
    for seconds, unit in ((1, "a second"), (60, "a minute"), (3600, "an hour")):
        if rate * seconds >= 1:
            return f"{number(float(f'{rate * seconds:.3g}'))} {unit}"
    return "under 1 an hour"


def _time(seconds: float) -> str:
    return duration(seconds) if seconds >= 0.001 else f"{seconds * 1000:.2f}ms"
