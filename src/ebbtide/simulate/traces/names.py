"""What a column's name says about it."""

import re

_UNITS = {
    "ns": "ns nanos nanoseconds nsec",
    "us": "us micros microseconds usec",
    "ms": "ms millis milliseconds msec msecs",
    "s": "s sec secs second seconds",
    "m": "min mins minute minutes",
    "h": "h hr hour hours",
}
UNIT_OF = {word: unit for unit, words in _UNITS.items() for word in words.split()}

# Whole names, without their units. For each role, a later group yields to an earlier one.
_NAMES = {
    "time": (
        "arrival arrivaltime arrived arrivedat arrivaltimestamp submittime submitted submittedat "
        "enqueuedat enqueued queuedat receivedat requestedat",
        "timestamp createdat created startutc",
        "time ts t datetime start starttime startedat started begin timelocal timeiso8601 epoch "
        "unixtime offset when periodstart zeit zeitstempel zeitpunkt",
        "date day datum",
    ),
    "duration": (
        "duration servicetime service dur",
        "requesttime runtime executiontime exectime processingtime work dauer laufzeit",
        "elapsed elapsedtime took timetaken responsetime rt",
        "latency",
    ),
    "count": (
        "count requests arrivals requestcount numrequests hits jobs invocations anzahl anfragen",
        "calls events messages tasks queries cnt reqs",
    ),
    "rate": ("rate qps rps tps rpm requestrate arrivalrate throughput",),
    "period": ("period periodlength",),
}
_RANKS = {
    name: (role, rank)
    for role, groups in _NAMES.items()
    for rank, group in enumerate(groups)
    for name in group.split()
}
_LAST_WORDS = {
    "time": {"timestamp", "datetime", "ts"},
    "duration": {"duration", "latency", "runtime"},
    "count": {"requests"},
}
_WORD = re.compile(r"[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[0-9]+")
# U+FFFD is what remains of a micro sign from a Windows code page.
_MICRO = re.compile("[\u00b5\u03bc\ufffd](?=s)")
_RATE_QUERY = re.compile(r"(?:sum\b[^{\[]*?\(\s*)?i?rate\(")
"""Grafana names a column by its query."""
_BEGUN = {"start", "started", "begin", "began"}
_ENDED = {"end", "ended", "finish", "finished", "completed", "completion"}
LOWEST = 9


def words_of(name: str) -> list[str]:
    words = [word.lower() for word in _WORD.findall(_MICRO.sub("u", name[:200]))]
    return ["minimum", *words[1:]] if words[:1] == ["min"] and words[1:] else words


def unit_in(name: str) -> str | None:
    """The unit of `duration_ms`, `Latency (s)` or `requests/min`."""
    if _RATE_QUERY.match(name):
        return "s"
    words = words_of(name)
    if words[-1:] == ["rpm"]:
        return "m"
    return next((UNIT_OF[word] for word in reversed(words) if word in UNIT_OF), None)


def role_of(name: str) -> tuple[str, int] | None:
    """The role that a name suggests, and a rank that is lower for a surer name."""
    if _RATE_QUERY.match(name):
        return "rate", 0
    words = [word for word in words_of(name) if word not in UNIT_OF and word not in ("in", "per")]
    plain = [word for word in words if word not in ("utc", "unix", "epoch", "mean", "avg")]
    if found := _RANKS.get("".join(words)) or _RANKS.get("".join(plain)):
        return ("rate", 1) if found[0] == "count" and unit_in(name) else found
    roles = (role for role, last in _LAST_WORDS.items() if last.intersection(plain[-1:]))
    return next(((role, LOWEST) for role in roles), None)


def names_time(name: str) -> bool:
    return (role_of(name) or ("",))[0] == "time"


def names_start(name: str) -> bool:
    return not _BEGUN.isdisjoint(words_of(name))


def names_end(name: str) -> bool:
    return not _ENDED.isdisjoint(words_of(name))
