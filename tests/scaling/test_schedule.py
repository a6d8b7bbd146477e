from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from ebbtide.model.cron import CronRule
from ebbtide.scaling.schedule import bounds_at

MINUTE = timedelta(minutes=1)


def cron(start, end=None, name="cron", **keys):
    keys = keys if "max_replicas" in keys else {"min_replicas": 3, **keys}
    return CronRule(type="cron", name=name, start=start, end=end, **keys)


def stamp(text):
    return datetime.fromisoformat(text).timestamp()


def at(text, *rules):
    return bounds_at(1, 10, rules, stamp(text))


def span(text, *rules):
    bounds = at(text, *rules)
    return bounds.minimum, bounds.maximum


def test_without_rules_the_pools_bounds_stand():
    bounds = at("2026-01-05T12:00Z")
    assert (bounds.minimum, bounds.maximum, bounds.until) == (1, 10, None)


@pytest.mark.parametrize(
    ("time", "minimum", "until"),
    [
        ("2026-01-05T07:59:59.999Z", 1, "2026-01-05T08:00Z"),
        ("2026-01-05T08:00Z", 3, "2026-01-05T16:00Z"),
        ("2026-01-05T15:59:59.999Z", 3, "2026-01-05T16:00Z"),
        ("2026-01-09T16:00Z", 1, "2026-01-12T08:00Z"),
        ("2026-07-06T07:00Z", 3, "2026-07-06T15:00Z"),
    ],
)
def test_a_window_includes_its_start_and_not_its_end(time, minimum, until):
    bounds = at(time, cron("0 9 * * 1-5", "0 17 * * 1-5", timezone="Europe/Berlin"))
    assert (bounds.minimum, bounds.until) == (minimum, stamp(until))


def test_a_window_forces_zero_only_while_it_lasts():
    saturday = cron("0 0 * * 6", "0 0 * * 0", max_replicas=0)
    assert at("2026-01-10T12:00Z", saturday).maximum == 0
    assert span("2026-01-09T12:00Z", saturday) == span("2026-01-11T12:00Z", saturday) == (1, 10)


def test_a_rule_may_lower_the_minimum_and_raise_the_maximum():
    night = cron("0 22 * * *", "0 6 * * *", min_replicas=0, max_replicas=50)
    assert span("2026-01-05T03:00Z", night) == (0, 50)


def test_overlapping_rules_give_the_highest_minimum_and_the_lowest_maximum():
    a = cron("0 8 * * *", "0 18 * * *", "a", min_replicas=2, max_replicas=6)
    b = cron("0 9 * * *", "0 17 * * *", "b", min_replicas=4, max_replicas=8)
    bounds = at("2026-01-05T12:00Z", a, b)
    assert (bounds.minimum, bounds.minimum_from) == (4, "b")
    assert (bounds.maximum, bounds.maximum_from) == (6, "a")


def test_of_the_rules_without_an_end_the_last_to_fire_is_active():
    day, night = cron("0 8 * * *", name="day"), cron("0 20 * * *", name="night")
    lunch = cron("0 12 * * *", "0 13 * * *", "lunch")
    assert at("2026-01-05T07:59Z", day, night, lunch).active == ("night",)
    assert at("2026-01-05T12:30Z", day, night, lunch).active == ("day", "lunch")


def test_a_rule_that_fires_every_four_years_is_found():
    bounds = at("2027-06-01T00:00Z", cron("0 0 29 2 *", "0 0 1 3 *"))
    assert (bounds.active, bounds.until) == ((), stamp("2028-02-29T00:00Z"))


def test_a_skipped_time_fires_when_the_gap_ends():
    rule = cron("30 2 * * *", "0 5 * * *", timezone="Europe/Berlin")
    assert at("2026-03-29T00:59:59Z", rule).until == stamp("2026-03-29T01:00Z")
    assert at("2026-03-29T01:00Z", rule).active == ("cron",)


def test_a_window_that_the_gap_swallows_does_not_stay_open_all_day():
    assert not at(
        "2026-03-29T12:00Z", cron("30 2 * * *", "0 3 * * *", timezone="Europe/Berlin")
    ).active


def test_a_repeated_time_fires_once():
    rule = cron("15 2 * * *", "45 2 * * *", timezone="Europe/Berlin")
    assert at("2026-10-25T00:30Z", rule).active == ("cron",)
    second_pass = at("2026-10-25T01:30Z", rule)
    assert (second_pass.active, second_pass.until) == ((), stamp("2026-10-26T01:15Z"))


def firings(expression, zone, minutes):
    """Walks the clock. Each local minute fires when the clock first reaches or passes it."""
    minute, hour = expression.split()[:2]
    reached, fired = minutes[0].astimezone(zone).replace(tzinfo=None), []
    for instant in minutes:
        while reached < instant.astimezone(zone).replace(tzinfo=None):
            reached += MINUTE
            if str(reached.minute) in minute.split(",") and hour in ("*", str(reached.hour)):
                fired.append((instant, reached))
    return fired


CLOCK_CHANGES = [
    ("Europe/Berlin", "2026-03-29T01:00Z"),
    ("Europe/Berlin", "2026-10-25T01:00Z"),
    ("Australia/Lord_Howe", "2026-10-03T15:30Z"),  # by half an hour
    ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
    ("America/Santiago", "2026-09-06T04:00Z"),  # at midnight
    ("America/Santiago", "2026-04-05T03:00Z"),
    ("Pacific/Apia", "2011-12-30T10:00Z"),  # by a whole day
]
PAIRS = [
    ("15 2", "45 2"),
    ("30 2", "0 3"),
    ("0 3", "30 2"),
    ("15 2", "30 2"),
    ("45 1", "10 2"),
    ("30 23", "15 0"),
    ("10,40 *", "0,25 *"),
]


@pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES)
def test_schedules_agree_with_walking_the_clock_through_a_change(zone, change):
    change = datetime.fromisoformat(change).astimezone(UTC)
    minutes = [change + count * MINUTE for count in range(-1600, 1700)]
    for first, second in PAIRS:
        first, second = f"{first} * * *", f"{second} * * *"
        rules = [
            cron(first, second, "window", timezone=zone),
            cron(first, name="first", timezone=zone),
            cron(second, name="second", timezone=zone),
        ]
        starts, ends = (firings(each, ZoneInfo(zone), minutes) for each in (first, second))
        edges = {instant for instant, _ in starts + ends if abs(instant - change) < 100 * MINUTE}
        instants = {*minutes[1520:1700:15], *edges, *(edge - MINUTE / 120 for edge in edges)}
        for now in instants:
            start, end = (max(f for f in each if f[0] <= now) for each in (starts, ends))
            bounds = bounds_at(0, 9, rules, now.timestamp())
            assert bounds.active == (("window", "first") if start > end else ("second",)), now
            assert bounds.until == min(t for t, _ in starts + ends if t > now).timestamp(), now
