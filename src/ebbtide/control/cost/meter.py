"""Counting the time of one group's workers."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ebbtide.model.abilities import RecallsStops
from ebbtide.model.backend import FleetView
from ebbtide.model.clock import Clock
from ebbtide.model.cost import SECONDS_IN_AN_HOUR, Account, Spending, WorkerTime
from ebbtide.model.worker import GroupId
from ebbtide.store.cost import Period, periods_of

Activity = Literal["busy", "idle", "unknown"]


class Tariff(NamedTuple):
    """How a group's workers are charged at present."""

    team: str = ""
    project: str = ""
    """The project that has the group to itself, and so pays for its idle time too."""
    price: float | None = None
    size: str = ""
    """A fingerprint of the workers' resources. The price is that of a worker of this size."""


class Occupation(NamedTuple):
    """What a worker is doing."""

    activity: Activity
    projects: tuple[str, ...] = ()
    """The project of each piece of work. They share the worker's time equally."""


class _Stint(NamedTuple):
    """A worker's time that has not been counted yet."""

    since: float
    tariff: Tariff
    occupation: Occupation


class _Vanished(NamedTuple):
    """A worker that ended at an unknown time between its stint's beginning and `missed_at`."""

    stint: _Stint
    missed_at: float
    peak: int


@dataclass(slots=True)
class PoolTotals:
    """What one pool has used under this controller, for the metrics."""

    workers: int = 0
    """How many workers are being counted, in all of the pool's groups."""
    team: str = ""
    whole: Spending | None = None
    groups: dict[str, Spending] = field(default_factory=dict)

    def add(self, group: str, spending: Spending) -> None:
        self.whole = _plus(self.whole, spending)
        self.groups[group] = _plus(self.groups.get(group), spending)


class GroupMeter:
    """Owns a group's running stints, and the time that it has counted and not handed over.

    While the backend cannot say what runs, as before a controller has adopted its workers, nothing
    is counted. That time is made up when it can, as time in which the activity is unknown. If a
    worker has vanished meanwhile, its end is estimated.
    """

    def __init__(
        self,
        clock: Clock,
        group: GroupId,
        totals: PoolTotals,
        checkpoint: Mapping[str, Any] | None,
        changed: Callable[["GroupMeter"], None],
    ) -> None:
        """`changed` is called when the checkpoint should be stored soon."""
        self.group = group
        self.is_released = False
        self.fleet: object = None
        """The fleet that is asked about vanished workers, if it `RecallsStops`."""
        self._clock = clock
        self._totals = totals
        self._changed = changed
        self._tariff: Tariff | None = None
        self._stints: dict[str, _Stint] = {}
        self._vanished: dict[str, _Vanished] = {}
        self._spent: dict[tuple[Period, Account], Spending] = {}
        self._is_blind = True
        self._counted_until = clock.now()
        """A worker that is not known yet is counted from no earlier than this."""
        if checkpoint:
            self._restore(checkpoint)
        else:
            changed(self)

    @property
    def is_counting(self) -> bool:
        return bool(self._stints) and not self._is_blind

    @property
    def has_ends_to_estimate(self) -> bool:
        return bool(self._vanished)

    def configure(self, tariff: Tariff | None) -> None:
        """Without a tariff, the workers are not counted."""
        if tariff == self._tariff:
            return
        self.catch_up()
        self._tariff, totals = tariff, self._totals
        if tariff and tariff.team != totals.team:  # A team must not see what another has used.
            totals.team, totals.whole, totals.groups = tariff.team, None, {}
        if self._stints:
            self._changed(self)

    def follow(self, view: FleetView, occupied: Callable[[str], Occupation]) -> None:
        """Takes in a view. `occupied` says what the worker with a given uid is doing."""
        if not view.synced:
            if self.is_counting:
                self.catch_up()
                self._changed(self)
            self._is_blind = True
            return
        now, before = self._clock.now(), set(self._stints)
        earlier = view.ended_earlier if self._is_blind else ()
        listed = [*earlier, *(instance for instance, _ in view.new_exits), *view.instances]
        ends = {each.uid: each.ended_at for each in listed if each.ended_at is not None}
        placed = (each.uid for each in view.instances if each.placed_since < math.inf)
        live = {uid for uid in placed if self._tariff and uid not in ends}
        usual_end = -math.inf if self._is_blind else now
        if self._is_blind:
            for uid, stint in self._stints.items():
                unknown = stint.occupation._replace(activity="unknown")
                self._stints[uid] = stint._replace(occupation=unknown)
        for each in listed:
            start = max(each.placed_since, self._counted_until)
            is_new = each.uid not in self._stints and start <= ends.get(each.uid, math.inf)
            if self._tariff and is_new and start < math.inf:
                doing = Occupation("unknown") if self._is_blind else occupied(each.uid)
                self._stints[each.uid] = _Stint(min(start, now), self._tariff, doing)

        gone = {uid: min(ends.get(uid, usual_end), now) for uid in self._stints.keys() - live}
        peak = max(self._totals.workers, 1)
        ended = []
        for uid, end in gone.items():
            if self._is_blind and end == -math.inf:
                self._vanished[uid] = _Vanished(self._stints.pop(uid), now, peak)
            else:
                ended.append((self._stints.pop(uid), end))
        self._count(ended, peak)
        self._totals.workers += len(self._stints) - len(before)
        self._follow_changes(occupied, now)
        if gone or self._stints.keys() != before or (self._is_blind and before):
            self._changed(self)
        self._is_blind, self._counted_until = False, now

    def catch_up(self) -> None:
        """Counts the running workers' time until now."""
        if not self._is_blind:
            self._counted_until = now = self._clock.now()
            self._count(((each, now) for each in self._stints.values()), self._totals.workers)
            self._stints = {uid: each._replace(since=now) for uid, each in self._stints.items()}

    async def estimate_ends(self) -> None:
        """Counts the vanished workers' last stints, with what the platform remembers of them."""
        uids, stops = list(self._vanished), None
        if isinstance(self.fleet, RecallsStops):
            stops = await self.fleet.stopped_at(uids)
        self._count_vanished(uids, stops or {})

    def release(self) -> None:
        """The group is gone. Any workers that it leaves running are somebody else's."""
        self.catch_up()
        self._totals.workers -= len(self._stints)
        self._stints, self.is_released = {}, True
        self._changed(self)

    def hand_over(self) -> tuple[dict[tuple[Period, Account], Spending], dict[str, Any] | None]:
        """Returns the time that has been counted, and a checkpoint to store together with it."""
        self.catch_up()
        self._count_vanished(list(self._vanished), {})
        spent, self._spent = self._spent, {}
        if self.is_released:
            return spent, None
        alike: dict[tuple[Tariff, tuple[str, ...]], list[str]] = {}
        for uid, stint in self._stints.items():
            alike.setdefault((stint.tariff, stint.occupation.projects), []).append(uid)
        return spent, {
            "until": self._counted_until + self._wall_offset(),
            "workers": [
                {"tariff": tariff._asdict(), "projects": projects, "uids": uids}
                for (tariff, projects), uids in alike.items()
            ],
        }

    def _restore(self, checkpoint: Mapping[str, Any]) -> None:
        # The clock of the controller that wrote the checkpoint may have been ahead of this one.
        since = min(checkpoint["until"] - self._wall_offset(), self._counted_until)
        for alike in checkpoint["workers"]:
            doing = Occupation("unknown", tuple(alike["projects"]))
            stint = _Stint(since, Tariff(**alike["tariff"]), doing)
            self._stints |= dict.fromkeys(alike["uids"], stint)
        self._counted_until = since
        self._totals.workers += len(self._stints)

    def _follow_changes(self, occupied: Callable[[str], Occupation], now: float) -> None:
        """Begins a new stint for each worker whose occupation or tariff has changed."""
        over = []
        for uid, stint in self._stints.items():
            tariff = self._tariff or stint.tariff
            if tariff.size != stint.tariff.size:  # The worker is one of an earlier profile.
                tariff = stint.tariff._replace(team=tariff.team)
            if (tariff, doing := occupied(uid)) != stint[1:]:
                over.append((stint, now))
                self._stints[uid] = _Stint(now, tariff, doing)
        self._count(over, self._totals.workers)

    def _count_vanished(self, uids: Iterable[str], stops: Mapping[str, float]) -> None:
        """Without a time in `stops`, the middle of the unwatched time has the least error."""
        for uid in uids:
            stint, missed_at, peak = self._vanished.pop(uid)
            end = min(stops.get(uid, (stint.since + missed_at) / 2), missed_at)
            self._count([(stint, end)], peak, is_estimated=True)

    def _count(
        self, stints: Iterable[tuple[_Stint, float]], peak: int, *, is_estimated: bool = False
    ) -> None:
        """Counts each stint until the time that comes with it."""
        for ((since, tariff, doing), until), workers in Counter(stints).items():
            if until <= since:
                continue
            rate = WorkerTime(**{doing.activity: 1.0})
            if tariff.price is not None:
                rate = rate._replace(priced=1.0, cost=tariff.price / SECONDS_IN_AN_HOUR)
            offset, shares = self._wall_offset(), doing.projects or (tariff.project,)
            start, end = since + offset, until + offset
            if tariff.team == self._totals.team:
                whole = Spending(rate.times(workers * (end - start)), peak, start, end)
                self._totals.add(self.group.name, whole)
            for project, count in Counter(shares).items():
                account = Account(
                    self.group.pool, tariff.team, self.group.name, project, is_estimated
                )
                self._add(account, rate.times(workers * count / len(shares)), peak, start, end)

    def _add(self, account: Account, rate: WorkerTime, peak: int, start: float, end: float) -> None:
        for period in periods_of(start, end, self._clock.wall()):
            first, last = max(start, period.start), min(end, period.start + period.width)
            part, key = Spending(rate.times(last - first), peak, first, last), (period, account)
            self._spent[key] = _plus(self._spent.get(key), part)

    def _wall_offset(self) -> float:
        return self._clock.wall() - self._clock.now()


def _plus(known: Spending | None, more: Spending) -> Spending:
    return Spending.total((known, more)) if known else more
