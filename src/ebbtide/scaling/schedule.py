"""The bounds that cron rules set at a given time."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ebbtide.model.cron import CronRule, firings
from ebbtide.model.decision import Bounds


class _Firing(NamedTuple):
    at: float
    order: float
    """Orders the firings that a clock change has pushed onto one instant."""


def bounds_at(minimum: int, maximum: int, rules: Sequence[CronRule], now: float) -> Bounds:
    active = _active(rules, now)
    minimum, minimum_from = max(
        ((rule.min_replicas, rule.name) for rule in active if rule.min_replicas is not None),
        default=(minimum, None),
    )
    maximum, maximum_from = min(
        ((rule.max_replicas, rule.name) for rule in active if rule.max_replicas is not None),
        default=(maximum, None),
    )
    edges = [
        _next(expression, ZoneInfo(rule.timezone), now).at
        for rule in rules
        for expression in (rule.start, rule.end)
        if expression
    ]
    return Bounds(
        minimum=minimum,
        maximum=maximum,
        minimum_from=minimum_from,
        maximum_from=maximum_from,
        active=tuple(rule.name for rule in active),
        until=min(edges, default=None),
    )


def _active(rules: Sequence[CronRule], now: float) -> list[CronRule]:
    starts = [_latest(rule.start, ZoneInfo(rule.timezone), now) for rule in rules]
    open_ended = [start for rule, start in zip(rules, starts, strict=True) if not rule.end]
    return [
        rule
        for rule, start in zip(rules, starts, strict=True)
        if (
            start > _latest(rule.end, ZoneInfo(rule.timezone), now)
            if rule.end
            else start == max(open_ended)
        )
    ]


# croniter only ever sees local times without a zone. Given a zone, it would fire twice in the
# hour that is repeated in autumn.


def _latest(expression: str, zone: ZoneInfo, now: float) -> _Firing:
    local = datetime.fromtimestamp(now, zone)
    # In the second pass through a repeated hour, later local times have already fired.
    repeated = timedelta(seconds=local.timestamp() - local.replace(fold=0).timestamp())
    after = local.replace(tzinfo=None, fold=0, microsecond=0) + repeated + timedelta(minutes=1)
    times = firings(expression, after)
    while (firing := _firing(times.get_prev(datetime), zone)).at > now:
        pass
    return firing


def _next(expression: str, zone: ZoneInfo, now: float) -> _Firing:
    local = datetime.fromtimestamp(now, zone)
    times = firings(expression, local.replace(tzinfo=None, fold=0, microsecond=0))
    while (firing := _firing(times.get_next(datetime), zone)).at <= now:
        pass
    return firing


def _firing(local: datetime, zone: ZoneInfo) -> _Firing:
    nominal = local.replace(tzinfo=zone, fold=0).timestamp()
    early, late = int(local.replace(tzinfo=zone, fold=1).timestamp()), int(nominal)
    if early >= late:
        return _Firing(nominal, nominal)
    # The clock skips this time. The gap ends somewhere between its two possible readings.
    order = early  # 02:30 comes before 03:00, also when both fire at 03:00.
    offset = datetime.fromtimestamp(late, zone).utcoffset()
    while late - early > 1:
        middle = (early + late) // 2
        if datetime.fromtimestamp(middle, zone).utcoffset() == offset:
            late = middle
        else:
            early = middle
    return _Firing(late, order)
