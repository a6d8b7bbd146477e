"""What a seed stands for: a file, and what will go wrong when. This does no I/O.

`EXTRAS` are drawn from a second random stream, so that the earlier seeds keep their histories.
"""

import random
from dataclasses import dataclass, field, replace
from typing import NamedTuple

HOUR = 3600
LEASE = 12
CAPACITY = 3
CONCURRENCY = 2
PROFILES = {"small": {"cores": 1}, "large": {"cores": 2}, "gpu": {"cores": 1, "gpu": 1}}
STYLES = {
    "workers": ("declared", "declared", "polled", "graceful"),
    "jobs": ("job", "job", "deployment", "statefulset"),
    "shards": ("exclusive", "exclusive", "overlap"),
    "service": ("limited", "unlimited"),
    "dask": ("lanes",),
}
FAULTS = (
    *("crash_worker", "hang_worker", "cut_off_peer", "evict_worker", "slow_starts", "bad_starts"),
    *("failing_signals", "lagging_signals", "lossy_network"),
    *("failing_calls", "unanswered_calls", "repeated_calls", "lagging_views", "backend_outage"),
    *("crash_controller", "freeze_controller"),
    *("store_outage", "broken_commits", "slow_store", "jump_clock", "drain_worker"),
)
FIRST_EXTENDED = 1000
"""The seeds before this one have none of `EXTRAS`."""
EXTRAS = (
    *("steered", "autoscaled", "autoscaler_outage", "pause", "drain_timeout"),
    *("default_stop_timeout", "standby", "cut_off_leader", "teams"),
    *("guarded", "delete_pod"),
    *("crashing_version", "failing_version", "update_in_outage", "restart_in_update"),
)
GOOD_VERSION, LAST_VERSION = 4, 5
KEEP, RESUME = "pause", "resume"
MOST_PAUSED = 6
"""No pause, and no file that has faults, allows more workers than this."""


@dataclass(frozen=True)
class Pool:
    name: str
    kind: str
    style: str
    backend: str
    profile: str
    minimum: int
    maximum: int
    surge: int
    priority: int
    delay: int
    scheduled_maximum: int | None
    """In even hours."""
    version: int = 1
    drain_timeout: int | None = field(default=None, repr=False)
    stop_timeout: int | None = field(default=4, repr=False)
    team: str | None = None

    def __str__(self):
        return " ".join([repr(self), *self.timeouts()])

    def timeouts(self):
        if self.drain_timeout:
            yield "drain_timeout"
        if self.stop_timeout is None:
            yield "default_stop_timeout"

    def bounds(self, wall):
        is_scheduled = self.scheduled_maximum is not None and wall // HOUR % 2 == 0
        maximum = self.scheduled_maximum if is_scheduled else self.maximum
        return min(self.minimum, maximum), maximum

    def keys(self):
        keys = {
            "kind": self.kind,
            "team": self.team,
            "backend": self.backend,
            "profile": self.profile,
            "min_replicas": self.minimum,
            "max_replicas": self.maximum,
            "max_surge": self.surge,
            "priority": self.priority,
            "downscale_delay": self.delay,
            "env": {"VERSION": str(self.version)},
            "rules": [],
        }
        if self.version < GOOD_VERSION:  # A long window's timer would hide a lost wake-up.
            keys["rollback_window"] = 3
        timeouts = {"stop_timeout": self.stop_timeout, "drain_timeout": self.drain_timeout}
        keys |= {key: seconds for key, seconds in timeouts.items() if seconds}
        if self.kind not in ("jobs", "dask"):
            keys["run"] = f"work --version {self.version}"
        keys |= self._of_its_kind()
        if self.scheduled_maximum is not None:
            hours = {"start": "0 0-22/2 * * *", "end": "0 1-23/2 * * *"}
            keys["rules"].append({"type": "cron", **hours, "max_replicas": self.scheduled_maximum})
        return keys

    def _of_its_kind(self):
        match self.kind, self.style:
            case "workers", style:
                keys = {"rules": [{"type": "gauge", "pool": self.name, "target": 1, "interval": 3}]}
                if style != "declared":
                    keys["busy_probe"] = {"run": "is-busy", "interval": 4, "timeout": 2}
                return keys | {"finishes_on_sigterm": style == "graceful"}
            case "jobs", "job":
                return {"lease": LEASE, "applications": [self.name]}
            case "jobs", mode:
                return {"lease": LEASE, "mode": mode, "application": self.name}
            case "shards", handoff:
                keys = {"lease": LEASE, "handoff": handoff, "capacity": CAPACITY}
                return keys | {"readiness_probe": {"tcp": True, "deadline": 40}}
            case "service", style:
                key = "concurrency" if style == "limited" else "target_concurrency"
                return {"listen": "127.0.0.1:0", key: CONCURRENCY}
        return {}


class File(NamedTuple):
    pools: dict[str, Pool]
    budget: dict[str, int]

    def tree(self):
        profiles = {
            name: {"executor": {"cores": has["cores"], "resources": _but_cores(has)}}
            for name, has in PROFILES.items()
        }
        pools = {name: pool.keys() for name, pool in self.pools.items()}
        teams = {
            pool.team: {"budget": self.guarantee(pool.team) or None, "trusted": True}
            for pool in self.in_teams()
        }
        return {"budget": self.budget or None, "teams": teams, "profiles": profiles, "pools": pools}

    def in_teams(self):
        return [pool for pool in self.pools.values() if pool.team]

    def guarantee(self, team):
        """Team x has the larger half of the budget, team y a third of it, and any other nothing."""
        part = {"x": lambda limit: limit - limit // 2, "y": lambda limit: limit // 3}.get(team)
        return {name: part(limit) for name, limit in self.budget.items()} if part else {}

    def __str__(self):
        pools = "".join(f"\n{' ' * 14}{pool}" for pool in self.pools.values())
        return f"budget {self.budget or 'none'}{pools}"

    def roomy(self):
        """With nothing in the way of any work."""
        pools = self.pools.items()
        return File({n: replace(p, maximum=12, scheduled_maximum=None) for n, p in pools}, {})


class Event(NamedTuple):
    at: float
    what: str
    argument: object
    """The new file, the pool whose demand changes, a pool and a command, or a fault's seconds."""


class Schedule(NamedTuple):
    file: File
    pools: list[Pool]
    """Also those that are added later."""
    events: list[Event]
    seconds: float
    has_standby: bool = False
    """Another controller takes over when the leader's lease runs out."""
    is_extended: bool = False
    update: tuple[str, str] | None = None
    """A pool, and the trouble that its last update has. See `updates.py`."""
    has_restart_in_update: bool = False

    def files(self):
        return [self.file, *(event.argument for event in self.events if event.what == "reload")]

    def features(self):
        pools = self.file.pools.values()
        of_pools = (word for p in pools for word in (p.kind, p.style, p.backend, *p.timeouts()))
        standby = ["standby"] * self.has_standby
        budget = ["budget"] * bool(self.file.budget and len(self.file.pools) > 1)
        budget += ["teams"] * bool(budget and self.file.in_teams())
        update = [*(self.update or ())[1:], *["restart_in_update"] * self.has_restart_in_update]
        return {*of_pools, *budget, *standby, *update, *(event.what for event in self.events)}


def schedule_for(seed, seconds):
    schedule = _basic(seed, seconds)
    if seed < FIRST_EXTENDED:
        return schedule
    schedule = _extended(random.Random(f"extras {seed}"), schedule)
    is_steered = any(pool.backend == "steered" for pool in schedule.pools)
    if is_steered and (dice := random.Random(f"guard {seed}")).random() < 0.5:
        schedule = _with_guard(dice, schedule)
    if (dice := random.Random(f"update {seed}")).random() < 0.15:
        schedule = _with_update(dice, schedule)
    dice = random.Random(f"teams {seed}")
    return _with_teams(dice, schedule) if dice.random() < 0.4 else schedule


def _with_update(dice, schedule):
    # A pool that runs one worker for each job can have no minimum.
    if not (pools := [p for p in schedule.files()[-1].pools.values() if p.style != "job"]):
        return schedule
    pool = dice.choice(pools)
    of_requests = ["failing_version"] * 3 * (pool.kind == "service")
    trouble = dice.choice(["crashing_version", "update_in_outage", *of_requests])
    restarts = trouble != "update_in_outage" and dice.random() < 0.5
    return schedule._replace(update=(pool.name, trouble), has_restart_in_update=restarts)


def _with_guard(dice, schedule):
    def guarded(pool):
        return replace(pool, backend="guarded") if pool.backend == "steered" else pool

    count = 3 * sum(pool.backend == "steered" for pool in schedule.pools)
    deletions = [Event(dice.uniform(2, schedule.seconds), "delete_pod", 0) for _ in range(count)]
    events = sorted([*schedule.events, *deletions], key=lambda event: event.at)
    # A ReplicaSet replaces a deleted worker before it has gone, whatever the budget says.
    return _with_pools(guarded, schedule._replace(events=events), budget={})


def _with_teams(dice, schedule):
    # The model of jobs submits them for no team.
    teams = {
        p.name: dice.choice(["x", "x", "y", "z", None]) for p in schedule.pools if p.kind != "jobs"
    }

    return _with_pools(lambda pool: replace(pool, team=teams.get(pool.name)), schedule)


def _with_pools(change, schedule, **keys):
    def changed(file):
        return file._replace(pools={n: change(pool) for n, pool in file.pools.items()}, **keys)

    events = [
        e._replace(argument=changed(e.argument)) if e.what == "reload" else e
        for e in schedule.events
    ]
    pools = list(map(change, schedule.pools))
    return schedule._replace(file=changed(schedule.file), pools=pools, events=events)


def _basic(seed, seconds):
    dice = random.Random(f"schedule {seed}")
    kinds = list(STYLES)
    # Seeds take the kinds in turn, so that any few of them cover all.
    first = kinds[seed % len(kinds)]
    others = [
        dice.choice([first, "workers", "workers", *kinds]) for _ in range(dice.choice([0, 1, 1, 2]))
    ]
    pools = [_pool(dice, name, kind) for name, kind in zip("abc", [first, *others], strict=False)]
    present = pools[: -1 if others and dice.random() < 0.3 else None]
    file = start = _file({pool.name: pool for pool in present}, _budget(dice))

    # Only some faults in each run: with all of them at once, the rare ones hide each other.
    faults = dice.sample(FAULTS, dice.randint(2, 7)) + ["crash_controller"] * dice.randint(0, 1)
    events, at = [], 2.0
    # In bursts, so that one often comes while the last is still being dealt with.
    while (at := at + dice.uniform(0, dice.choice([0.1, 1, 4]))) < seconds:
        if (roll := dice.random()) < 0.4:
            events.append(Event(at, "demand", dice.choice(pools).name))
        elif roll < 0.55:
            events.append(Event(at, "reload", file := _edited(dice, file, pools)))
        else:
            events.append(Event(at, dice.choice(faults), dice.choice([0.5, 2, 6, 12, 25])))
    return Schedule(start, pools, events, seconds)


def _extended(dice, basic):
    changes = {pool.name: _extra_keys(dice, pool) for pool in basic.pools}
    pools = [replace(pool, **changes[pool.name]) for pool in basic.pools]
    is_autoscaled = any(pool.backend == "autoscaled" for pool in pools)

    def changed(file):
        # An autoscaler that is late starts workers on a count that the budget has since lowered.
        budget = {} if is_autoscaled else file.budget
        return File({name: replace(p, **changes[name]) for name, p in file.pools.items()}, budget)

    def add(what, argument):
        events.append(Event(dice.uniform(2, basic.seconds), what, argument))

    events = [
        e._replace(argument=changed(e.argument)) if e.what == "reload" else e for e in basic.events
    ]
    if any(pool.drain_timeout for pool in pools):
        # The store has the time of day at which a drain began, so a jump moves its deadline.
        events = [event for event in events if event.what != "jump_clock"]
    for pool in pools:
        for _ in range(2 if changes[pool.name] else 0):  # These features show when a pool shrinks.
            add("demand", pool.name)
        for _ in range(dice.choice([0, 0, 0, 1, 3])):
            add("pause", (pool.name, dice.choice([KEEP, KEEP, RESUME, 0, 1, 3, MOST_PAUSED])))
    if is_autoscaled and dice.random() < 0.5:
        add("autoscaler_outage", dice.choice([3, 10, 80]))
    if has_standby := dice.random() < 0.25:
        add(dice.choice(["freeze_controller", "cut_off_leader"]), dice.choice([6, 8, 12, 25]))
    events.sort(key=lambda event: event.at)
    return Schedule(
        changed(basic.file), pools, events, basic.seconds, has_standby, is_extended=True
    )


def _extra_keys(dice, pool):
    keys = {}
    if pool.style in ("declared", "polled") and dice.random() < 0.5:
        keys["backend"] = dice.choice(["steered", "autoscaled"])
    # Where workers leave from the top, one whose time has run out still waits for those above it.
    is_unordered = pool.kind in ("workers", "service") or pool.style in ("job", "deployment")
    if is_unordered and dice.random() < 0.3:
        keys["drain_timeout"] = dice.choice([2, 8])
    if pool.kind == "workers" and dice.random() < 0.25:
        keys["stop_timeout"] = None
    return keys


def _pool(dice, name, kind):
    style = dice.choice(STYLES[kind])
    is_counted = kind == "shards" or style in ("deployment", "statefulset", "declared", "polled")
    maximum = dice.randint(2, 4)
    return Pool(
        name=name,
        kind=kind,
        style=style,
        backend=dice.choice(["processes", "pods", *["replicas"] * is_counted]),
        profile=dice.choice(["small", "small", "large", "gpu"]),
        minimum=0 if style == "job" else dice.choice([0, 0, 1]),
        maximum=maximum,
        surge=dice.choice([0, 1, 1, 2]),
        priority=dice.choice([0, 0, 1]),
        delay=dice.choice([0, 0, 3]),
        scheduled_maximum=dice.choice([None, None, None, 1, maximum + 1]),
    )


def _budget(dice):
    budget = {"cores": dice.randint(2, 7), "gpu": dice.randint(1, 3)}
    return {name: limit for name, limit in budget.items() if dice.random() < 0.6}


def _file(pools, budget):
    """A budget below the minimums would be refused at load."""

    def needed(name):
        return sum(pool.minimum * PROFILES[pool.profile].get(name, 0) for pool in pools.values())

    return File(pools, {name: max(limit, needed(name)) for name, limit in budget.items()})


def _edited(dice, file, every_pool):
    pools, budget = dict(file.pools), file.budget
    first = dice.choice(every_pool)
    edit = dice.choice(["command", "command", "profile", "bounds", "budget", "remove"])
    if (pool := pools.get(first.name)) is None:
        pools[first.name] = first
    elif edit == "command":
        pools[pool.name] = replace(pool, version=pool.version % 3 + 1)
    elif edit == "profile":
        pools[pool.name] = replace(pool, profile=dice.choice(list(PROFILES)))
    elif edit == "bounds":
        minimum = 0 if pool.style == "job" else dice.randint(0, 1)
        pools[pool.name] = replace(pool, minimum=minimum, maximum=dice.randint(1, 5))
    elif edit == "remove" and len(pools) > 1:
        del pools[pool.name]
    else:
        budget = _budget(dice)
    return _file(pools, budget)


def _but_cores(amounts):
    return {name: amount for name, amount in amounts.items() if name != "cores"}
